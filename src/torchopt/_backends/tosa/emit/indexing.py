"""The array language as TOSA ops: gather, scatter and sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.arrays.sequences import comes_first
from torchopt._backends.tosa.ranges import counts_to
from torchopt._core.facts.dtypes import BOOL, INT8, INT32, INT64
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import at_most, product

if TYPE_CHECKING:
    from torchopt._backends.tosa.emitter import TosaEmitter

_MOST_PAIRS = 1 << 20


def _as_rows(x: Array, dim: int) -> Array:
    """A matrix with a row for each line along `dim`."""
    return x.move(dim, -1).reshape([product(replaced(x.shape, dim)), x.shape[dim]])


def _from_rows(rows: Array, like: Array, dim: int) -> Array:
    return rows.reshape([*replaced(like.shape, dim), like.shape[dim]]).move(like.rank - 1, dim)


def _gather(emit: TosaEmitter, values: Array, index: Array) -> Array:
    if values.dtype is BOOL:
        return _gather(emit, values.to(INT8), index).to(BOOL)
    return emit.op(
        "tosa.gather", [values, _index_for(emit, values, index)], [*index.shape, values.shape[2]], values.dtype
    )


def _index_for(emit: TosaEmitter, values: Array, index: Array) -> Array:
    return index.to(INT64 if emit.conforms and emit.stored(values.dtype) is INT64 else INT32)


def take(emit: TosaEmitter, x: Array, dim: int, index: Array) -> Array:
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    shape = [*before, *index.shape, *after]
    if x.value is None:
        return emit.full(shape, x.splat, x.dtype)
    if x.rank == 2 and dim == 0 and index.rank == 2 and not any(type(size) is int for size in index.shape):
        # The batch dimension spares a reshape with two dynamic sizes.
        return _gather(emit, x.broadcast([index.shape[0], *x.shape]), index)
    batches = product(before)
    lines = index.to(INT32).reshape([1, index.numel]).broadcast([batches, index.numel])
    return _gather(emit, x.reshape([batches, x.shape[dim], product(after)]), lines).reshape(shape)


def _gather_rows(emit: TosaEmitter, rows: Array, index: Array) -> Array:
    return _gather(emit, rows.unsqueeze(2), index).squeeze(2)


def gather(emit: TosaEmitter, x: Array, dim: int, index: Array) -> Array:
    for other, size in enumerate(index.shape):
        x = x if other == dim else x.narrow(other, 0, size)
    return _from_rows(_gather_rows(emit, _as_rows(x, dim), _as_rows(index, dim)), index, dim)


def scatter(emit: TosaEmitter, kind: str | None, x: Array, dim: int, index: Array, updates: Array) -> Array:
    if x.dtype is BOOL:
        return emit.scatter(kind and {"add": "max"}.get(kind, kind), x.to(INT8), dim, index, updates.to(INT8)).to(BOOL)
    for other, size in enumerate(index.shape):
        if other != dim and size != x.shape[other]:  # the index covers only a corner of `x`
            corner = emit.scatter(kind, x.narrow(other, 0, size), dim, index, updates)
            return emit.overwrite(x, other, 0, corner)
    rows, at, new = _as_rows(x, dim), _as_rows(index.to(INT32), dim), _as_rows(updates, dim)
    length, count = rows.shape[1], at.shape[1]
    if count != 1 and (kind is not None or emit.conforms or not at_most(count, length)):
        at, new, is_last = _merge_duplicates(emit, kind, at, new)
    else:
        is_last = None
    if kind is not None:
        new = emit.binary(kind, _gather_rows(emit, rows, at), new)
    if is_last is not None:
        # TOSA forbids two writes to one place, so each write that lost gets a spare place of its own.
        rows, at = rows.pad(1, 0, count), is_last.where(at, emit.iota(count, INT32) + length)
    written = emit.op(
        "tosa.scatter", [rows.unsqueeze(2), _index_for(emit, rows, at), new.unsqueeze(2)], [*rows.shape, 1], x.dtype
    )
    return _from_rows(written.squeeze(2).narrow(1, 0, length), x, dim)


def _merge_duplicates(emit: TosaEmitter, kind: str | None, at: Array, new: Array) -> tuple[Array, Array, Array]:
    """Sorts each row of writes by place. The last write to a place, which is marked, then stands for them all."""
    if at.is_static and at.numel * at.shape[1] <= _MOST_PAIRS:  # type: ignore[operator]
        return _merge_by_pairs(emit, kind, at, new)
    at, order = emit.sort_by_network(at, 1, descending=False)
    new = _gather_rows(emit, new, order)
    if kind is not None:
        new = emit.scan_by_doubling(kind, new, 1, segments=at)
    following = at.pad(1, 0, 1, -1).narrow(1, 1, at.shape[1])
    return at, new, at.ne(following)


def _merge_by_pairs(emit: TosaEmitter, kind: str | None, at: Array, new: Array) -> tuple[Array, Array, Array]:
    """The same without a loop, by comparing each write with every other."""
    is_same, order = at.unsqueeze(2).eq(at.unsqueeze(1)), emit.iota(at.shape[1], INT32)
    is_overwritten = emit.reduce("max", is_same & (order.along(2, 3) > order.along(1, 3)), [2], keep=False)
    if kind is not None:
        new = emit.reduce(kind, is_same.where(new.unsqueeze(1), emit.identity(kind, new.dtype)), [2], keep=False)
    return at, new, ~is_overwritten


def sort(emit: TosaEmitter, x: Array, dim: int, descending: bool) -> Sequence[Array]:
    values, order = emit.sort_by_network(_as_rows(x, dim), 1, descending)
    if emit.conforms and x.dtype.is_integral:
        emit.within(values, emit.range_of(x))
    emit.within(order, counts_to(x.shape[dim])._replace(is_data=True))
    return _from_rows(values, x, dim), _from_rows(order, x, dim).to(INT64)


def sort_by_network(emit: TosaEmitter, x: Array, dim: int, descending: bool) -> Sequence[Array]:
    """`x` is a matrix of rows. With shape ops, each element of a dynamic row counts those before it, in no loop."""
    if isinstance(x.shape[dim], int) or not emit.has_shape_ops:
        return Emitter.sort_by_network(emit, x, dim, descending)
    places = emit.iota(x.shape[1], INT32)
    rows, columns = places.along(1, 3), places.along(2, 3)
    is_before = comes_first(x.unsqueeze(2), x.unsqueeze(1), rows, columns, descending)
    ranks = emit.reduce("add", is_before.to(INT32), [1], keep=True)
    order = emit.reduce("add", ranks.eq(rows).where(columns, 0), [2], keep=False)
    return _gather_rows(emit, x, order), order
