"""Decompositions: functions that compute an op from other ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from torchopt._core.facts import dtypes
from torchopt._core.facts.records import record_of
from torchopt._core.ir.graph import Operand
from torchopt._core.rewrite.handles import RunTimeValue, Tensor

if TYPE_CHECKING:
    from torchopt._core.rewrite.builder import Builder


class Declined(Exception):
    """Says why a decomposition, a pattern or a lowering does not apply. Users see the reason."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class Decomposition(NamedTuple):
    function: Callable[..., Any]
    on_demand: bool
    widen_halves: bool

    def build(self, builder: Builder, operands: list[Operand]) -> Any:
        """Builds the op's results: a handle or a constant, or a tuple or list of them. Raises `Declined`."""
        arguments = builder.wrap(operands)
        try:
            if self.widen_halves and (half := _half_dtype(arguments)):
                results = self.function(builder, *_convert(arguments, half, dtypes.FLOAT32))
                return _convert(results, dtypes.FLOAT32, half)
            return self.function(builder, *arguments)
        except RunTimeValue as error:
            raise Declined(str(error)) from None


def find_decomposition(op_name: str) -> Decomposition | None:
    record = record_of(op_name)
    return record.decomposition and Decomposition(record.decomposition, record.on_demand, record.widen_halves)


def _half_dtype(arguments: list[Any]) -> dtypes.DType | None:
    flat = [item for argument in arguments for item in (argument if isinstance(argument, list) else [argument])]
    floats = {item.dtype for item in flat if isinstance(item, Tensor) and item.dtype.is_float}
    return floats.pop() if floats in ({dtypes.FLOAT16}, {dtypes.BFLOAT16}) else None


def _convert(value: Any, source: dtypes.DType, target: dtypes.DType) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_convert(item, source, target) for item in value)
    return value.to(target) if isinstance(value, Tensor) and value.dtype is source else value
