"""Keeps movement out of the output: it is merged, done to constants now, or put off until two transposes cancel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.interface import Padding
from torchopt._backends.tosa.emit.ranks import Ranks
from torchopt._backends.tosa.options import TosaOptions
from torchopt._core.facts.dtypes import BOOL, INT32, INT64, DType
from torchopt._core.facts.sizes import Dim
from torchopt._core.facts.types import tensor_type
from torchopt._core.ir import literals
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Attr, Value


def _to_last(items: Sequence[Any]) -> list[Any]:
    return [items[0], *items[2:], items[1]]


def _stored_dim(dim: int, rank: int) -> int:
    return _to_last(range(rank)).index(dim)


class TosaEmitter(Ranks):
    """TOSA's windows want channels last. What works on their results stays in that layout, and is transposed after."""

    def __init__(self, options: TosaOptions) -> None:
        super().__init__(options)
        self._permuted: dict[Value | None, tuple[Value, Sequence[int]]] = {}
        self._reshaped: dict[Value | None, Array] = {}
        self._widened: dict[Value | None, Array] = {}
        self._has_channels_last = False

    def with_channels_last(self, function: Callable[..., Array], *operands: Array) -> Array | None:
        """`function` of the operands with their channels last, if one of them is stored so."""
        rank = max(x.rank for x in operands)
        orders = [self._permuted[x.value][1] for x in operands if x.value in self._permuted]
        if rank < 4 or self._has_channels_last or [0, rank - 1, *range(1, rank - 1)] not in orders:
            return None
        self._has_channels_last = True
        try:
            return function(*(self.with_rank(x, rank).move(1, -1) for x in operands)).move(rank - 1, 1)
        finally:
            self._has_channels_last = False

    def _folded(self, x: Array, move: Callable[[Any], Any], shape: Sequence[Dim]) -> Array | None:
        """Without profiles, the library's passes do this."""
        source = x.value and x.value.producer
        if not (self.conforms and source and source.name == "tosa.const") or x.dtype is BOOL:
            return None
        import numpy as np

        context, attribute, dtype = self.builder._context, source.attributes["values"], self.stored(x.dtype)
        attribute = ir.Attribute.parse(str(attribute), context) if type(attribute) is Attr else attribute
        data = literals.read_bytes(attribute, tensor_type(x.shape, dtype))
        if data is None:
            return None
        elements = np.frombuffer(data, f"V{dtype.bits // 8}")
        data = data if elements.size == 1 else move(elements.reshape(cast(Any, x.shape))).tobytes()
        folded = literals.bytes_attribute(data, self.type_of(shape, x.dtype).text, context)
        return self.emit_constant(folded, shape, x.dtype)  # type: ignore[arg-type]

    def emit_permute(self, x: Array, order: Sequence[int], shape: Sequence[Dim]) -> Array:
        if x.value in self._permuted:
            value, first = self._permuted[x.value]
            source = self.wrap(value, [x.shape[first.index(dim)] for dim in range(x.rank)], x.dtype)
            return source.permute([first[dim] for dim in order])
        if folded := self._folded(x, lambda data: data.transpose(order), shape):
            return folded
        result = super().emit_permute(x, order, shape)
        self._permuted[result.value] = self.value_of(x), list(order)
        return result

    def emit_reshape(self, x: Array, shape: Sequence[Dim]) -> Array:
        if not all(type(size) is int for size in (*x.shape, *shape)):
            return self.reshape_as_stored(x, shape)
        if source := self._reshaped.get(x.value):
            return self.wrap(self.value_of(source), source.shape, x.dtype).reshape(shape)
        if folded := self._folded(x, lambda data: data, shape):
            return folded
        result = self.reshape_as_stored(x, shape)
        self._reshaped[result.value] = x
        return result

    def emit_reverse(self, x: Array, dims: Sequence[int]) -> Array:
        backwards = tuple(slice(None, None, -1 if dim in dims else 1) for dim in range(x.rank))
        return self._folded(x, lambda data: data[backwards], x.shape) or super().emit_reverse(x, dims)

    def emit_narrow(self, x: Array, dim: int, start: Dim, length: Dim, step: Dim) -> Array:
        if isinstance(start, int) and isinstance(length, int) and isinstance(step, int):
            part = (*[slice(None)] * dim, slice(start, start + length * step, step))
            shape = [*x.shape[:dim], length, *x.shape[dim + 1 :]]
            if folded := self._folded(x, lambda data: data[part], shape):
                return folded
        sunk = self.with_channels_last(lambda y: y.narrow(_stored_dim(dim, x.rank), start, length, step), x)
        return sunk or super().emit_narrow(x, dim, start, length, step)

    def emit_concat(self, parts: Sequence[Array], dim: int, shape: Sequence[Dim]) -> Array:
        sunk = self.with_channels_last(lambda *moved: self.concat(moved, _stored_dim(dim, len(shape))), *parts)
        return sunk or super().emit_concat(parts, dim, shape)

    def emit_pad(self, x: Array, padding: Padding, fill: Array, shape: Sequence[Dim]) -> Array:
        sunk = self.with_channels_last(lambda y: self.pad(y, _to_last(padding), fill), x)
        return sunk or super().emit_pad(x, padding, fill, shape)

    def emit_reduce(self, kind: str, x: Array, dims: Sequence[int]) -> Array:
        sunk = self.with_channels_last(lambda y: self.reduce(kind, y, [_stored_dim(d, x.rank) for d in dims], True), x)
        return sunk or super().emit_reduce(kind, x, dims)

    def emit_convert(self, x: Array, dtype: DType) -> Array:
        if narrow := self._widened.get(x.value):  # so an index that we computed is never an int64
            return self.wrap(self.value_of(narrow), x.shape, INT32).to(dtype) if dtype is not INT64 else x
        result = self.with_channels_last(lambda y: y.to(dtype), x) or super().emit_convert(x, dtype)
        if (x.dtype, self.stored(dtype)) == (INT32, INT64):
            self._widened[result.value] = x
        return result

    def emit_unary(self, kind: str, x: Array) -> Array:
        return self.with_channels_last(lambda y: y.apply(kind), x) or super().emit_unary(kind, x)

    def emit_binary(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        sunk = self.with_channels_last(lambda *moved: self.binary(kind, *moved), a, b)
        return sunk.broadcast(shape) if sunk else super().emit_binary(kind, a, b, shape)

    def emit_compare(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        sunk = self.with_channels_last(lambda *moved: self.compare(kind, *moved), a, b)
        return sunk or super().emit_compare(kind, a, b, shape)

    def emit_select(self, condition: Array, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        return self.with_channels_last(self.select, condition, a, b) or super().emit_select(condition, a, b, shape)

    def clamp(self, x: Array, low: Array | None, high: Array | None) -> Array:
        are_numbers = all(limit is None or not limit.rank for limit in (low, high))
        sunk = self.with_channels_last(lambda y: self.clamp(y, low, high), x) if are_numbers else None
        return sunk or super().clamp(x, low, high)
