"""Ops on Python values. PyTorch's own versions would work on copies of the lists and dicts, or do not exist."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import torch

from torchopt._compat.pytorch import make_quantized_tensor
from torchopt._runtime.interpreter.errors import ProgramFailed


def _in_place(method: Callable[..., Any]) -> Callable[..., Any]:
    def run(container: Any, *arguments: Any) -> Any:
        method(container, *arguments)
        return container

    return run


def _identity(value: Any) -> Any:
    return value


def _raise(message: str, kind: str | None = None) -> None:
    raise ProgramFailed(f"the program raised {(kind or 'an exception').removeprefix('builtins.')}: {message}")


def _is(left: Any, right: Any) -> bool:
    return left is right or (type(left) is type(right) and isinstance(left, int | float | str) and left == right)


def _format(template: str, *values: Any) -> str:
    first, *rest = template.split("{}")
    return first + "".join(f"{value}{text}" for value, text in zip(values, rest))


def _sort(items: list[Any], reverse: bool = False) -> None:
    items.sort(reverse=reverse)


def _quantize(tensor: torch.Tensor, scale: float, zero_point: int) -> torch.Tensor:
    return make_quantized_tensor(tensor, scale, zero_point)


def _overwrite(value: torch.Tensor, target: torch.Tensor) -> None:
    (target if target.shape == value.shape else target.resize_(value.shape)).copy_(value)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


# By the op's full name, without `torch.`.
BUILT_IN: dict[str, Callable[..., Any]] = {
    "constant.none": lambda: None,
    "prim.Uninitialized": lambda: None,
    "prim.ListConstruct": lambda *items: list(items),
    "prim.TupleConstruct": lambda *items: items,
    "prim.DictConstruct": lambda *items: dict(zip(items, items[len(items) // 2 :])),
    "prim.TupleIndex": operator.getitem,
    "prim.RaiseException": _raise,
    "prim.Print": lambda *values: print(*values, file=sys.stderr),
    "prim.tolist": lambda tensor, *_: tensor.tolist(),
    "prim.device": lambda _: "cpu",
    "prim.type": lambda _: "cpu",
    "prim.unchecked_cast": _identity,
    "prim.unchecked_unwrap_optional": _identity,
    "aten._unwrap_optional": _identity,
    "aten.__is__": _is,
    "aten.__isnot__": lambda left, right: not _is(left, right),
    "aten.format": _format,
    "aten.str": str,
    "aten.warn": lambda *_: None,
    "aten.is_grad_enabled": lambda: False,
    "aten.set_grad_enabled": lambda _: None,
    "derefine": _identity,
    "tensor_static_info_cast": _identity,
    "copy.to_tensor": _copy,
    "copy.to_vtensor": torch.clone,
    "overwrite.tensor.contents": _overwrite,
    "per_tensor_affine.create": _quantize,
    "linear_params.create": lambda weight, bias=None: torch.ops.quantized.linear_prepack(weight, bias),
    # They only describe shapes.
    "symbolic_int": lambda: None,
    "bind_symbolic_shape": lambda *_: None,
}

# By the op's name without its overload, for a first operand that is a list or a dict.
ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    "aten.__getitem__": operator.getitem,
    "aten.__contains__": operator.contains,
    "aten._set_item": _in_place(operator.setitem),
    "aten.Delete": operator.delitem,
    "aten.len": len,
    "aten.add": operator.add,
    "aten.add_": operator.iadd,
    "aten.mul": operator.mul,
    "aten.mul_": operator.imul,
    "aten.slice": lambda items, start=None, end=None, step=1: items[start:end:step],
    "aten.list": list,
    "aten.dict": dict,
    "aten.copy": lambda container: container.copy(),
    "aten.append": _in_place(list.append),
    "aten.extend": list.extend,
    "aten.insert": list.insert,
    "aten.remove": list.remove,
    "aten.reverse": list.reverse,
    "aten.sort": _sort,
    "aten.pop": lambda container, *arguments: container.pop(*arguments),
    "aten.clear": lambda container: container.clear(),
    "aten.keys": list,
    "aten.values": lambda mapping: list(mapping.values()),
    "aten.items": lambda mapping: list(mapping.items()),
    "aten.get": dict.get,
    "aten.setdefault": dict.setdefault,
    "aten.update": dict.update,
    "aten.popitem": dict.popitem,
}
