"""Records the ops that one of PyTorch's decompositions calls. Importing this module imports torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from torchopt._compat.pytorch import pytree, schema_of
from torchopt._compat.tracing import (
    TorchDispatchMode,
    decomposition_table,
    has_kernel,
    is_composite,
    unset_fake_temporarily,
)
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Device
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.pytorch import fake_tensors as fake

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMBERS = {value: number for table in fake.ENUMS.values() for number, value in table.items()}
_MAX_CALLS = 20_000


class Traced:
    """A tensor in a trace. `sizes` has ints and SymPy expressions, and `data` the elements of a constant."""

    def __init__(self, type: TensorType, sizes: list[Any], data: list[Any] | None = None) -> None:
        self.type = type
        self.sizes = sizes
        self.data = data


class Call(NamedTuple):
    name: str
    arguments: list[Any]  # operands, with `Traced` for tensors and SymPy expressions for run-time numbers
    keywords: dict[str, Any]
    results: Any


class Trace(NamedTuple):
    inputs: list[Any]
    calls: list[Call]
    results: Any
    assumptions: list[Any]  # equations between sizes, which PyTorch took for granted


def decompositions_of(name: str) -> list[Callable[..., Any]]:
    """PyTorch's ways to compute an op from others, the one that eager mode uses first."""
    overload = fake.find_overload(name)
    if overload is None or not has_kernel(overload):
        return []
    found = [overload.decompose] if is_composite(overload) else []
    return found + ([decomposition_table[overload]] if overload in decomposition_table else [])


def record(name: str, function: Callable[..., Any], arguments: list[Any]) -> Trace:
    """Traces `function` on a rule's arguments, with writes turned into values. Raises whatever PyTorch raises."""
    overload, recorder = fake.find_overload(name), _Recorder()
    with fake.fake_mode() as sizes:
        operands = fake.fake_arguments(overload, arguments, fake.symbols_from(sizes))
        inputs = recorder.define(operands)
        with recorder:
            results = torch.func.functionalize(lambda *values: fake.call(function, overload, list(values)))(*operands)
    checks = [check.expr for group in sizes.deferred_runtime_asserts.values() for check in group]
    return Trace(inputs, recorder.calls, recorder.use(results), [check for check in checks if check.is_Equality])


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.tensors: dict[int, tuple[Any, Traced]] = {}  # holds each tensor, so that its id is not used again

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, str(op).removesuffix(".default")
        results = op(*args, **kwargs)
        if name.startswith(("prim.", "aten.sym_")) or not any(map(_is_value, pytree.tree_leaves(results))):
            return results
        if schema_of(op).is_mutable:
            raise Declined(f"PyTorch computes it with {name}, which writes to a tensor")
        if "as_strided" in name and not (args[0].is_contiguous() and args[0].storage_offset() == 0):
            raise Declined("PyTorch computes it from the strides of a view")
        if len(self.calls) == _MAX_CALLS:
            raise Declined(f"PyTorch computes it with more than {_MAX_CALLS} ops")
        keywords = {key: self.use(value) for key, value in kwargs.items()}
        self.calls.append(Call(name, self.use(list(args)), keywords, self.define(results)))
        return results

    def define(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.define(item) for item in value]
        if isinstance(value, torch.Tensor):
            self.tensors[id(value)] = value, Traced(fake.type_of_fake(value), self.use(value.shape))
        return self.use(value)

    def use(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.use(item) for item in value]
        if isinstance(value, torch.Tensor):
            return self.tensors[id(value)][1] if id(value) in self.tensors else _constant(value)
        if isinstance(value, _SYMBOLIC):
            return value.node.expr
        if isinstance(value, torch.device):
            return Device("cpu")
        if isinstance(value, complex):
            raise Declined("PyTorch computes it with a complex number, which no operand can hold")
        return _NUMBERS[value] if isinstance(value, torch.dtype | torch.layout | torch.memory_format) else value


def _is_value(result: Any) -> bool:
    return isinstance(result, (torch.Tensor, *_SYMBOLIC))


def _constant(tensor: Any) -> Traced:
    real = getattr(tensor, "constant", tensor)
    if real is None or real.is_meta:
        raise Declined("PyTorch computes it from a tensor that tracing does not see")
    with unset_fake_temporarily():
        return Traced(fake.type_of_fake(real), list(real.shape), real.flatten().tolist())
