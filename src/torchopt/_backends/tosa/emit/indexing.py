"""The array language as TOSA ops: gather, scatter and sort."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._backends.arrays.array import Array
from torchopt._backends.tosa.emit.elementwise import Elementwise
from torchopt._core.facts.dtypes import BOOL, INT8, INT32, INT64
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import at_most, product

_MOST_PAIRS = 1 << 20


def _as_rows(x: Array, dim: int) -> Array:
    """A matrix with a row for each line along `dim`."""
    return x.move(dim, -1).reshape([product(replaced(x.shape, dim)), x.shape[dim]])


def _from_rows(rows: Array, like: Array, dim: int) -> Array:
    return rows.reshape([*replaced(like.shape, dim), like.shape[dim]]).move(like.rank - 1, dim)


class Indexing(Elementwise):
    def _gather(self, values: Array, index: Array) -> Array:
        if values.dtype is BOOL:
            return self._gather(values.to(INT8), index).to(BOOL)
        return self.op(
            "tosa.gather", [values, self._index_for(values, index)], [*index.shape, values.shape[2]], values.dtype
        )

    def _index_for(self, values: Array, index: Array) -> Array:
        return index.to(INT64 if self.conforms and self.stored(values.dtype) is INT64 else INT32)

    def take(self, x: Array, dim: int, index: Array) -> Array:
        before, after = x.shape[:dim], x.shape[dim + 1 :]
        shape = [*before, *index.shape, *after]
        if x.value is None:
            return self.full(shape, x.splat, x.dtype)
        if x.rank == 2 and dim == 0 and index.rank == 2 and not any(type(size) is int for size in index.shape):
            # The batch dimension spares a reshape with two dynamic sizes.
            return self._gather(x.broadcast([index.shape[0], *x.shape]), index)
        batches = product(before)
        lines = index.to(INT32).reshape([1, index.numel]).broadcast([batches, index.numel])
        return self._gather(x.reshape([batches, x.shape[dim], product(after)]), lines).reshape(shape)

    def _gather_rows(self, rows: Array, index: Array) -> Array:
        return self._gather(rows.unsqueeze(2), index).squeeze(2)

    def gather(self, x: Array, dim: int, index: Array) -> Array:
        for other, size in enumerate(index.shape):
            x = x if other == dim else x.narrow(other, 0, size)
        return _from_rows(self._gather_rows(_as_rows(x, dim), _as_rows(index, dim)), index, dim)

    def scatter(self, kind: str | None, x: Array, dim: int, index: Array, updates: Array) -> Array:
        if x.dtype is BOOL:
            return self.scatter(kind and {"add": "max"}.get(kind, kind), x.to(INT8), dim, index, updates.to(INT8)).to(
                BOOL
            )
        for other, size in enumerate(index.shape):
            if other != dim and size != x.shape[other]:  # the index covers only a corner of `x`
                corner = self.scatter(kind, x.narrow(other, 0, size), dim, index, updates)
                return self.overwrite(x, other, 0, corner)
        rows, at, new = _as_rows(x, dim), _as_rows(index.to(INT32), dim), _as_rows(updates, dim)
        length, count = rows.shape[1], at.shape[1]
        if count != 1 and (kind is not None or self.conforms or not at_most(count, length)):
            at, new, is_last = self._merge_duplicates(kind, at, new)
        else:
            is_last = None
        if kind is not None:
            new = self.binary(kind, self._gather_rows(rows, at), new)
        if is_last is not None:
            # TOSA forbids two writes to one place, so each write that lost gets a spare place of its own.
            rows, at = rows.pad(1, 0, count), is_last.where(at, self.iota(count, INT32) + length)
        written = self.op(
            "tosa.scatter", [rows.unsqueeze(2), self._index_for(rows, at), new.unsqueeze(2)], [*rows.shape, 1], x.dtype
        )
        return _from_rows(written.squeeze(2).narrow(1, 0, length), x, dim)

    def _merge_duplicates(self, kind: str | None, at: Array, new: Array) -> tuple[Array, Array, Array]:
        """Sorts each row of writes by place. The last write to a place, which is marked, then stands for them all."""
        if at.is_static and at.numel * at.shape[1] <= _MOST_PAIRS:  # type: ignore[operator]
            return self._merge_by_pairs(kind, at, new)
        at, order = self.sort_by_network(at, 1, descending=False)
        new = self._gather_rows(new, order)
        if kind is not None:
            new = self.scan_by_doubling(kind, new, 1, segments=at)
        following = at.pad(1, 0, 1, -1).narrow(1, 1, at.shape[1])
        return at, new, at.ne(following)

    def _merge_by_pairs(self, kind: str | None, at: Array, new: Array) -> tuple[Array, Array, Array]:
        """The same without a loop, by comparing each write with every other."""
        is_same, order = at.unsqueeze(2).eq(at.unsqueeze(1)), self.iota(at.shape[1], INT32)
        is_overwritten = self.reduce("max", is_same & (order.along(2, 3) > order.along(1, 3)), [2], keep=False)
        if kind is not None:
            new = self.reduce(kind, is_same.where(new.unsqueeze(1), self.identity(kind, new.dtype)), [2], keep=False)
        return at, new, ~is_overwritten

    def sort(self, x: Array, dim: int, descending: bool) -> Sequence[Array]:
        values, order = self.sort_by_network(_as_rows(x, dim), 1, descending)
        return _from_rows(values, x, dim), _from_rows(order, x, dim).to(INT64)
