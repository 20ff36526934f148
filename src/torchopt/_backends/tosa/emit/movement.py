"""The array language as TOSA ops: movement."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchopt._backends.arrays.array import Array, static_shape
from torchopt._backends.arrays.interface import Padding
from torchopt._backends.tosa.emit import ranks, rulers, shapes
from torchopt._backends.tosa.emit.shapes import LONGEST_IOTA_CONSTANT, axis_attribute
from torchopt._backends.tosa.ranges import SIZE
from torchopt._backends.tosa.types import LARGEST_RANK, LONGEST_LIST
from torchopt._core.facts.dtypes import INT8, INT16, INT32, INT64, DType
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, Size, bounds, follows_from_shapes, larger, product
from torchopt._core.ir.graph import Attr

if TYPE_CHECKING:
    from torchopt._backends.tosa.emitter import TosaEmitter


def retype(emit: TosaEmitter, x: Array, shape: Sequence[Dim | None]) -> Array:
    if emit.conforms:
        sizes = [new if type(new) is int else own for own, new in zip(x.shape, shape)]
        return emit.op("tosa.reshape", [x, shapes.operand(emit, emit.stored_shape(sizes))], shape, x.dtype)
    return emit.op("tensor.cast", [emit.result_value(x)], shape, x.dtype)


def reshape(emit: TosaEmitter, x: Array, shape: Sequence[Dim]) -> Array:
    static = static_shape(shape)
    if static.count(None) == 1 and static == static_shape(x.shape):
        return emit.assume(x, shape)
    if None in static and not emit.has_shape_ops:
        if static.count(None) > 1:
            return rulers.reshape(emit, x, shape)
        if x.is_static:  # the open size follows from the others
            open_ = static.index(None)
            shape = replaced(shape, open_, x.numel // product(replaced(shape, open_)))
    return emit.op("tosa.reshape", [x, shapes.operand(emit, emit.stored_shape(shape))], shape, x.dtype)


def permute(emit: TosaEmitter, x: Array, order: Sequence[int], shape: Sequence[Dim]) -> Array:
    if emit.is_flat(shape):
        return ranks.permute(x, order, shape)
    return emit.op("tosa.transpose", [x], shape, x.dtype, {"perms": Attr(f"array<i32: {str(list(order))[1:-1]}>")})


def broadcast(emit: TosaEmitter, x: Array, shape: Sequence[Dim]) -> Array:
    if 0 in shape and not emit.conforms:
        return rulers.empty(emit, shape, x.dtype)
    x = ranks.with_rank(x, len(shape))
    if emit.is_flat(shape):
        return ranks.along(x, range(x.rank), lambda line, dim: line.broadcast(replaced(line.shape, 1, shape[dim])))
    if emit.has_shape_ops:
        return _tile(emit, x, shape)
    if x.is_static:
        x = _tile(emit, x, [want if type(want) is int else have for have, want in zip(x.shape, shape)])
    for dim, want in enumerate(shape):
        if x.shape[dim] != want:
            x = rulers.stretch(emit, x, dim, want)
    return x


def _tile(emit: TosaEmitter, x: Array, shape: Sequence[Dim]) -> Array:
    if x.shape == tuple(shape):
        return x
    multiples = [want if have == 1 else want // have for have, want in zip(x.shape, shape)]
    return emit.op("tosa.tile", [x, shapes.operand(emit, multiples)], shape, x.dtype)


def size_of(emit: TosaEmitter, x: Array, dim: int) -> Array:
    if emit.has_shape_ops:
        ones = _tile(emit, emit.constant([1], [1], INT32), [x.shape[dim]])
    else:
        ones = rulers.ones_along(emit, x, dim)
    return emit.within(emit.reduce("add", ones, [0], keep=False), SIZE).to(INT64)


def narrow(emit: TosaEmitter, x: Array, dim: int, start: Dim, length: Dim, step: Dim) -> Array:
    if emit.is_flat(x.shape):
        return ranks.along(x, [dim], lambda line, _: line.narrow(1, start, length, step))
    size = x.shape[dim]
    is_constant = type(start) is int and (type(length) is int or length == size - start)
    if step == 1 and (is_constant or (emit.has_shape_ops and follows_from_shapes(start))):
        starts, shape = replaced([0] * x.rank, dim, start), replaced(x.shape, dim, length)
        return emit.op("tosa.slice", [x, shapes.operand(emit, starts), shapes.operand(emit, shape)], shape, x.dtype)
    if step == 1 and type(cut := size - length) is int and type(start) is int:
        # A slice can leave only its end open, so cut from the other side.
        tail = emit.reverse(emit.reverse(x, [dim]).narrow(dim, cut - start, length + start), [dim])
        return tail.narrow(dim, start, length)
    if all(type(n) is int for n in (start, length, step, size)):
        padded = x.pad(dim, 0, larger(start + length * step - size, 0)).narrow(dim, start, length * step)
        rows = padded.reshape(replaced(x.shape, dim, length, step))
        return rows.narrow(dim + 1, 0, 1).squeeze(dim + 1)
    return emit.take(x, dim, emit.iota(length, INT32) * step + start)


def concat(emit: TosaEmitter, parts: Sequence[Array], dim: int, shape: Sequence[Dim]) -> Array:
    if emit.is_flat(shape):
        return emit.concat([ranks.around(x, dim) for x in parts], 1).reshape(shape)
    if len(parts) > LONGEST_LIST:
        starts = range(0, len(parts), LONGEST_LIST)
        return emit.concat([emit.concat(parts[at : at + LONGEST_LIST], dim) for at in starts], dim)
    if emit.conforms and parts[0].dtype.bits == 16 and parts[0].dtype.is_integral:  # CONCAT takes it from 1.1 on
        return emit.concat([x.to(INT32) for x in parts], dim).to(parts[0].dtype)
    inferred = shape if all(type(x.shape[dim]) is int for x in parts) else replaced(shape, dim, None)
    return emit.assume(emit.op("tosa.concat", parts, inferred, parts[0].dtype, axis_attribute(dim)), shape)


def reverse(emit: TosaEmitter, x: Array, dims: Sequence[int]) -> Array:
    if emit.is_flat(x.shape):
        return ranks.along(x, dims, lambda line, _: emit.reverse(line, [1]))
    if emit.conforms and x.dtype in (INT8, INT16) and x.rank - 1 in dims and x.shape[-1] != 1 and x.rank < LARGEST_RANK:
        return emit.reverse(x.unsqueeze(x.rank), dims).squeeze(x.rank)  # the Ethos-U55 cannot reverse the last axis
    for dim in dims:
        x = emit.op("tosa.reverse", [x], x.shape, x.dtype, axis_attribute(dim))
    return x


def pad(emit: TosaEmitter, x: Array, padding: Padding, fill: Array, shape: Sequence[Dim]) -> Array:
    if emit.is_flat(shape):
        return ranks.along(x, range(x.rank), lambda line, dim: line.pad(1, *padding[dim], fill))
    amounts = shapes.operand(emit, [amount for pair in padding for amount in pair])
    return emit.op("tosa.pad", [x, amounts, fill.reshape([1])], shape, x.dtype)


def iota(emit: TosaEmitter, length: Dim, dtype: DType) -> Array:
    if isinstance(length, Size) and emit.has_shape_ops:
        return emit.within(shapes.iota(emit, length, min(bounds(length)[1], 2**31)), SIZE).to(dtype)
    if isinstance(length, Size):
        return rulers.iota(emit, length).to(dtype)
    if length <= LONGEST_IOTA_CONSTANT:
        return emit.constant(range(length), [length], dtype)
    # A longer one is put together from its digits, so that the IR does not grow with it.
    base = LONGEST_IOTA_CONSTANT
    rows = -(-length // base)
    grid = emit.iota(rows, INT32).along(0, 2) * base + emit.iota(base, INT32).along(1, 2)
    return grid.reshape([rows * base]).narrow(0, 0, length).to(dtype)
