"""Tensors of a higher rank than the level allows. Each is stored flat, and an op sees its dimensions merged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.interface import Padding
from torchopt._backends.tosa.emit.windows import Windows
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, product
from torchopt._core.facts.types import Type
from torchopt._core.ir.graph import Value
from torchopt._core.rewrite.decompositions import Declined

LARGEST_RANK = 6


def _around(x: Array, dim: int) -> Array:
    return x.reshape([product(x.shape[:dim]), x.shape[dim], product(x.shape[dim + 1 :])])


def _along(x: Array, dim: int, function: Callable[[Array], Array]) -> Array:
    """`function` works on the middle one of three dimensions."""
    result = function(_around(x, dim))
    return result.reshape(replaced(x.shape, dim, *result.shape[1:-1]))


class Ranks(Windows):
    def _is_flat(self, shape: Sequence[Any]) -> bool:
        return len(shape) > LARGEST_RANK and self.options.has_limits

    def stored_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        return shape if not self._is_flat(shape) else [None if None in shape else product(shape)]

    def type_of(self, shape: Sequence[Dim | None], dtype: DType) -> Type:
        return super().type_of(self.stored_shape(shape), dtype)

    def wrap(self, value: Value, shape: Sequence[Any], dtype: DType) -> Array:
        if not self._is_flat(shape):
            return super().wrap(value, shape, dtype)
        if None in shape:
            raise Declined(f"level 8k allows no rank above {LARGEST_RANK}")
        return Array(self, value, shape, dtype)

    def constant(self, values: Sequence[Any], shape: Sequence[Any], dtype: DType) -> Array:
        flat = super().constant(values, self.stored_shape(shape), dtype)
        return self.wrap(self.value_of(flat), shape, dtype) if self._is_flat(shape) else flat

    def _broadcasting(
        self, name: str, operands: Sequence[Array], shape: Sequence[Dim], dtype: DType, *extra: Array, **attributes: Any
    ) -> Array:
        if not self._is_flat(shape):
            return super()._broadcasting(name, operands, shape, dtype, *extra, **attributes)
        flat = [x.reshape([1]) if x.numel == 1 else x.broadcast(shape).reshape([product(shape)]) for x in operands]
        return super()._broadcasting(name, flat, [product(shape)], dtype, *extra, **attributes).reshape(shape)

    def emit_broadcast(self, x: Array, shape: Sequence[Dim]) -> Array:
        x = self.with_rank(x, len(shape))
        if not self._is_flat(shape):
            return self.tile(x, shape)
        for dim, size in enumerate(shape):
            if x.shape[dim] != size:
                line = _around(x, dim)
                x = self.tile(line, replaced(line.shape, 1, size)).reshape(replaced(x.shape, dim, size))
        return x

    def emit_permute(self, x: Array, order: Sequence[int], shape: Sequence[Dim]) -> Array:
        if not self._is_flat(shape):
            return super().emit_permute(x, order, shape)
        waiting, placed = [dim for dim in range(x.rank) if x.shape[dim] != 1], 1
        sizes = x.shape
        for dim in filter(waiting.__contains__, order):  # each moves in front of those that still wait
            at = waiting.index(dim)
            before, after = (product(sizes[other] for other in part) for part in (waiting[:at], waiting[at + 1 :]))
            x = x.reshape([placed, before, sizes[dim], after]).move(2, 1) if at else x
            placed *= sizes[waiting.pop(at)]  # type: ignore[assignment]
        return x.reshape(shape)

    def emit_narrow(self, x: Array, dim: int, start: Dim, length: Dim, step: Dim) -> Array:
        if self._is_flat(x.shape):
            return _along(x, dim, lambda line: line.narrow(1, start, length, step))
        return self.slice(x, dim, start, length, step)

    def emit_concat(self, parts: Sequence[Array], dim: int, shape: Sequence[Dim]) -> Array:
        if self._is_flat(shape):
            return self.concat([_around(x, dim) for x in parts], 1).reshape(shape)
        return super().emit_concat(parts, dim, shape)

    def emit_reverse(self, x: Array, dims: Sequence[int]) -> Array:
        if not self._is_flat(x.shape):
            return super().emit_reverse(x, dims)
        for dim in dims:
            x = _along(x, dim, lambda line: self.reverse(line, [1]))
        return x

    def emit_pad(self, x: Array, padding: Padding, fill: Array, shape: Sequence[Dim]) -> Array:
        if not self._is_flat(shape):
            return super().emit_pad(x, padding, fill, shape)
        for dim, amounts in enumerate(padding):
            padded = _around(x, dim).pad(1, amounts[0], amounts[1], fill)
            x = padded.reshape(replaced(x.shape, dim, shape[dim]))
        return x

    def emit_reduce(self, kind: str, x: Array, dims: Sequence[int]) -> Array:
        if not self._is_flat(x.shape):
            return super().emit_reduce(kind, x, dims)
        for dim in dims:
            x = _along(x, dim, lambda line: self.reduce(kind, line, [1], keep=True))
        return x

    def position_of(self, kind: str, x: Array, dim: int) -> Array:
        if not self._is_flat(x.shape):
            return super().position_of(kind, x, dim)
        return super().position_of(kind, _around(x, dim), 1).reshape(replaced(x.shape, dim))
