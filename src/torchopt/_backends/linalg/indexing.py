"""Reductions and indexing as `linalg.generic`; scan, scatter and sort as `tm_tensor` ops or `scf` loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.sequences import comes_first
from torchopt._backends.buffers import apart_from, in_memory, in_memory_together
from torchopt._backends.linalg.loops import mixed_array, segments
from torchopt._backends.linalg.movement import Movement
from torchopt._backends.linalg.scalars import INDEX
from torchopt._core.facts.dtypes import FLOAT64, INT32, INT64
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim


class Indexing(Movement):
    use_tm_tensor = True

    def emit_reduce(self, kind: str, x: Array, dims: Sequence[int]) -> Array:
        kept = [dim for dim in range(x.rank) if dim not in dims]
        start = self.full([x.shape[dim] for dim in kept], self.identity(kind, x.dtype), x.dtype)
        return self.generic([(x, range(x.rank))], [(start, kept)], lambda a, b: self.binary(kind, a, b), dims)[0]

    def for_a_long_sum(self, x: Array) -> Array:
        return x.to(FLOAT64)

    def position_of(self, kind: str, x: Array, dim: int) -> Array:
        def body(value: Array, best: Array, best_at: Array) -> list[Array]:
            wins = value > best if kind == "max" else value < best
            if x.dtype.is_float:
                wins = wins | (value.is_nan() & best.eq(best))
            return [wins.where(value, best), wins.where(self.position([dim])[0].to(INT64), best_at)]

        shape, kept = replaced(x.shape, dim), replaced(range(x.rank), dim)
        starts = [self.full(shape, self.extreme(kind, x.dtype), x.dtype), self.full(shape, 0, INT64)]
        return self.generic([(x, range(x.rank))], [(start, kept) for start in starts], body, [dim])[1]

    def within(self, index: Array, size: Array) -> Array:
        """An index that is safe to read at. IREE may run a kernel before the assertion that is in front of it."""
        return self.element("arith.minui", [index.to(INDEX), size - 1], INDEX)

    def take(self, x: Array, dim: int, index: Array) -> Array:
        shape, end, limit = replaced(x.shape, dim, *index.shape), dim + index.rank, self.array(x.shape[dim], INDEX)

        def element(at: Array) -> Array:
            before, after = self.position(range(dim)), self.position(range(end, len(shape)))
            return self.extract(x, [*before, self.within(at, limit), *after])

        return self.compute(shape, [(index, range(dim, end))], element)

    def gather(self, x: Array, dim: int, index: Array) -> Array:
        limit = self.array(x.shape[dim], INDEX)

        def element(at: Array) -> Array:
            return self.extract(x, replaced(self.position(range(x.rank)), dim, self.within(at, limit)))

        return self.compute(index.shape, [(index, range(x.rank))], element)

    def _tm_tensor(self, name: str, inputs: list[Array], outputs: list[Array], block: Any, **attributes: Any) -> Any:
        attributes |= segments(len(inputs), len(outputs))
        return self.op_like("tm_tensor." + name, [*inputs, *outputs], outputs, attributes, [block])

    def scan(self, kind: str, x: Array, dim: int) -> Array:
        if not self.use_tm_tensor:
            return self.scan_by_doubling(kind, x, dim)
        outputs = [self.full(shape, 0, x.dtype) for shape in (x.shape, replaced(x.shape, dim))]
        block = self.body([x.dtype] * 2, "tm_tensor.yield", lambda a, b: self.binary(kind, a, b))[0]
        return self._tm_tensor("scan", [x], outputs, block, dimension=dim, inclusive=True)[0]

    def sort(self, x: Array, dim: int, descending: bool) -> Sequence[Array]:
        if not self.use_tm_tensor:
            return self.sort_by_network(x, dim, descending)
        order = self.compute(x.shape, [], lambda: self.position([dim])[0].to(INT64))
        arguments = [x.dtype, x.dtype, INT64, INT64]
        block = self.body(arguments, "tm_tensor.yield", lambda a, b, i, j: comes_first(a, b, i, j, descending))[0]
        return in_memory_together(*self._tm_tensor("sort", [], [x, order], block, dimension=dim))

    def sorted_integers(self, x: Array, dim: int, descending: bool) -> Array:
        block = self.body([x.dtype] * 2, "tm_tensor.yield", lambda a, b: a > b if descending else a < b)[0]
        return self._tm_tensor("sort", [], [self.copy(x)], block, dimension=dim)[0]

    def scatter(self, kind: str | None, x: Array, dim: int, index: Array, updates: Array) -> Array:
        limit = self.array(x.shape[dim], INDEX)

        def combine(new: Array, old: Array) -> Array:
            return new if kind is None else self.binary(kind, new, old)

        def destination(position: list[Array]) -> Sequence[Array]:
            return replaced(position, dim, self.within(self.extract(index, position), limit))

        def step(flat: Array, result: Array) -> Array:
            position = self._unravel(flat, index.shape)
            there = destination(position)
            new = combine(self.extract(updates, position), self.extract(result, there))
            operands = [self.scalar(new), result, *map(self.scalar, there)]
            return self.op("tensor.insert", operands, x.shape, x.dtype)  # type: ignore[arg-type]

        if not self.use_tm_tensor:
            return self.count(index.numel, [x], step)[0]
        block = self.body([x.dtype] * 2, "tm_tensor.yield", combine)[0]
        # Where the index does not vary behind `dim`, whole slices move, and so it has fewer coordinates.
        source = self.broadcasts.get(index.value)
        is_constant_behind = source is not None and all(
            n == 1 for n in source.shape[max(source.rank - x.rank + dim + 1, 0) :]
        )
        if source is not None and is_constant_behind and index.shape[dim + 1 :] == x.shape[dim + 1 :]:
            leading = source.reshape(source.shape[: max(source.rank - x.rank + dim + 1, 0)])
            index = leading.broadcast(index.shape[: dim + 1])
        depth, behind = index.rank, x.shape[index.rank :]

        def coordinate() -> Array:
            *position, which = self.position(range(depth + 1))
            chosen, *others = destination(position)
            for other_dim, other in enumerate(others, 1):
                chosen = which.eq(other_dim).where(other, chosen)
            return chosen.to(INT32)

        coordinates = self.compute([*index.shape, depth], [], coordinate).reshape([index.numel, depth])
        updates = in_memory(updates, index.reshape([*index.shape, *[1] * len(behind)]))
        # IREE needs each slice to have the rank of the tensor.
        slices = updates.reshape([index.numel, *[1] * depth, *behind] if behind else [index.numel])
        attributes = {"dimension_map": mixed_array(range(depth)), "unique_indices": False}
        return self._tm_tensor("scatter", [slices, coordinates], [apart_from(slices, x)], block, **attributes)[0]

    def _unravel(self, flat: Array, shape: Sequence[Dim]) -> list[Array]:
        position = []
        for size in reversed(shape[1:]):
            position.append(flat.fmod(size))
            flat = flat / size
        return [flat, *reversed(position)]
