"""Runs one Torch op on eager PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from torchopt._compat.pytorch import OpOverloadPacket, schema_of, takes_numbers_as_tensors
from torchopt._core.facts.dtypes import BY_CODE, COMPLEX128, FLOAT64
from torchopt._runtime.interpreter.errors import CannotRun

# Running a program must not touch the user's files.
_FILE_OPS = frozenset({"aten.save", "aten.from_file"})
_UNINITIALIZED = frozenset(
    f"aten.{name}"
    for name in ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
)
# They fail on some strides, and a value tensor has none.
_NEED_CONTIGUOUS = frozenset(
    {"aten.view", "aten._unsafe_view", "aten.view_as", "aten.view_copy", "aten.view_as_complex", "prims.collapse_view"}
)


def base_name(name: str) -> str:
    """`aten.add` for `aten.add.Tensor`."""
    return ".".join(name.split(".")[:2])


class Kernel:
    """One overload of a PyTorch operator, called with the op's operands."""

    def __init__(self, name: str, function: Callable[..., Any], schema: Any, copies_first: bool = False) -> None:
        self._function = function
        self._parameters = list(schema.arguments) if schema else []
        self._copies_first = copies_first
        self._needs_contiguous = base_name(name) in _NEED_CONTIGUOUS
        self._is_reshape = name == "aten._reshape_alias"
        self._is_convolution = name == "aten.convolution"
        self._written = [i for i, p in enumerate(self._parameters) if p.alias_info and p.alias_info.is_write]
        # Where PyTorch itself takes a number for a tensor, the number must keep its weak say in promotion.
        takes_numbers = takes_numbers_as_tensors(base_name(name).partition(".")[2])
        self._tensors = [i for i, p in enumerate(self._parameters) if str(p.type) == "Tensor" and not takes_numbers]
        self.is_uninitialized = base_name(name) in _UNINITIALIZED
        self.may_be_random = not name.startswith("aten.") or torch.Tag.nondeterministic_seeded in getattr(
            function, "tags", ()
        )

    def __call__(self, operands: list[Any], is_value_tensor: Sequence[bool]) -> Any:
        for index in self._written:
            if index < len(operands) and (is_value_tensor[index] or self._copies_first):
                operands[index] = operands[index].clone()
        for index in self._tensors:
            if index < len(operands) and isinstance(operands[index], bool | int | float):
                operands[index] = _wrap_number(operands[index])
        if self._needs_contiguous and is_value_tensor[0]:
            operands[0] = operands[0].clone(memory_format=torch.contiguous_format)
        if self._is_reshape and is_value_tensor[0]:
            return operands[0].reshape(operands[1])
        if self._is_convolution and not operands[7]:
            operands[7] = [0]  # the library leaves `output_padding` empty
        named = {p.name: value for p, value in zip(self._parameters, operands) if p.kwarg_only}
        return self._function(*operands[: len(operands) - len(named)], **named)

    def with_wide_dtypes(self, operands: list[Any]) -> list[Any]:
        widened = list(operands)
        for index, (parameter, code) in enumerate(zip(self._parameters, operands)):
            if "ScalarType" in str(parameter.real_type) and code in BY_CODE and BY_CODE[code].category >= 2:
                widened[index] = (COMPLEX128 if BY_CODE[code].is_complex else FLOAT64).code
        return widened


def extreme_of_any_count(largest: bool, x: torch.Tensor, dims: list[int], keep: bool) -> torch.Tensor:
    """Of no elements it is the far end of the dtype's range, where PyTorch refuses."""
    if x.numel():
        return x.amax(dims, keep) if largest else x.amin(dims, keep)
    low, high = (-math.inf, math.inf) if x.is_floating_point() else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return x.new_full(x.sum(dims, keep).shape, low if largest else high)


def _wrap_number(number: bool | int | float) -> torch.Tensor:
    return torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)


@cache
def find_kernel(name: str, operand_types: tuple[str, ...] | None = None) -> Kernel:
    """`operand_types` are given for a `torch.operator`, whose name may leave the overload open."""
    namespace, _, rest = name.removeprefix("valsem.").partition(".")
    base, _, overload = rest.partition(".")
    if base_name(name) in _FILE_OPS:
        raise CannotRun(f"`torch.{name}` is not run, because it reads or writes a file")
    packet = _packet(namespace, base)
    if packet is not None and not overload and operand_types is not None and len(packet.overloads()) > 1:
        overload = _closest_overload(packet, operand_types)
    # The dialect has forms without a trailing underscore that PyTorch lacks.
    for candidate, copies_first in ((packet, False), (_packet(namespace, base + "_"), True)):
        if candidate is not None and (overload or "default") in candidate.overloads():
            function = getattr(candidate, overload or "default")
            return Kernel(name, function, schema_of(function), copies_first)
    if packet is None:
        raise CannotRun(f"PyTorch has no operator `{name}`")
    return Kernel(name, packet, None)


def has_operator(name: str) -> bool:
    namespace, _, base = base_name(name).partition(".")
    return _packet(namespace, base) is not None


def _packet(namespace: str, base: str) -> Any:
    if namespace == "quantized_decomposed":
        from torchopt._compat.tracing import register_quantized_ops  # it takes a second to import

        register_quantized_ops()
    try:
        packet = getattr(getattr(torch.ops, namespace), base)
    except (AttributeError, RuntimeError):
        return None
    return packet if isinstance(packet, OpOverloadPacket) else None


_ACCEPTED_KINDS = {
    "TensorType": ("tensor",), "ListType": ("list",), "IntType": ("int",), "SymIntType": ("int",),
    "FloatType": ("float",), "BoolType": ("bool",), "StringType": ("str",),
    "NumberType": ("int", "float", "bool", "number"),
}  # fmt: skip


def _closest_overload(packet: Any, kinds: tuple[str, ...]) -> str:
    def accepts(type_: Any, kind: str) -> bool:
        if type_.kind() == "OptionalType":
            return kind in ("none", "optional") or accepts(type_.getElementType(), kind)
        return kind in _ACCEPTED_KINDS.get(type_.kind(), (kind,))

    def rank(overload: str) -> tuple[bool, int, int, bool]:
        parameters = schema_of(getattr(packet, overload)).arguments
        unfit = len(parameters) < len(kinds) or not all(p.has_default_value() for p in parameters[len(kinds) :])
        misfits = sum(not accepts(parameter.type, kind) for parameter, kind in zip(parameters, kinds))
        return unfit, misfits, len(parameters), overload != "default"

    return str(min(packet.overloads(), key=rank))
