"""Reductions and indexing as `linalg.generic`; scan, scatter and sort as `tm_tensor` ops or `scf` loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.buffers import apart_from, in_memory, in_memory_together
from torchopt._backends.arrays.sequences import comes_first
from torchopt._backends.linalg.attributes import mixed_array, segments
from torchopt._backends.linalg.scalars import INDEX
from torchopt._core.facts.dtypes import FLOAT64, INT32, INT64
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim

if TYPE_CHECKING:
    from torchopt._backends.linalg.emitter import LinalgEmitter


def emit_reduce(emit: LinalgEmitter, kind: str, x: Array, dims: Sequence[int]) -> Array:
    kept = [dim for dim in range(x.rank) if dim not in dims]
    start = emit.full([x.shape[dim] for dim in kept], emit.identity(kind, x.dtype), x.dtype)
    return emit.generic([(x, range(x.rank))], [(start, kept)], lambda a, b: emit.binary(kind, a, b), dims)[0]


def for_a_long_sum(emit: LinalgEmitter, x: Array) -> Array:
    return x.to(FLOAT64)


def position_of(emit: LinalgEmitter, kind: str, x: Array, dim: int) -> Array:
    def body(value: Array, best: Array, best_at: Array) -> list[Array]:
        wins = value > best if kind == "max" else value < best
        if x.dtype.is_float:
            wins = wins | (value.is_nan() & best.eq(best))
        return [wins.where(value, best), wins.where(emit.position([dim])[0].to(INT64), best_at)]

    shape, kept = replaced(x.shape, dim), replaced(range(x.rank), dim)
    starts = [emit.full(shape, emit.extreme(kind, x.dtype), x.dtype), emit.full(shape, 0, INT64)]
    return emit.generic([(x, range(x.rank))], [(start, kept) for start in starts], body, [dim])[1]


def within(emit: LinalgEmitter, index: Array, size: Array) -> Array:
    """An index that is safe to read at. IREE may run a kernel before the assertion that is in front of it."""
    return emit.element("arith.minui", [index.to(INDEX), size - 1], INDEX)


def take(emit: LinalgEmitter, x: Array, dim: int, index: Array) -> Array:
    shape, end, limit = replaced(x.shape, dim, *index.shape), dim + index.rank, emit.array(x.shape[dim], INDEX)

    def element(at: Array) -> Array:
        before, after = emit.position(range(dim)), emit.position(range(end, len(shape)))
        return emit.extract(x, [*before, emit.within(at, limit), *after])

    return emit.compute(shape, [(index, range(dim, end))], element)


def gather(emit: LinalgEmitter, x: Array, dim: int, index: Array) -> Array:
    limit = emit.array(x.shape[dim], INDEX)

    def element(at: Array) -> Array:
        return emit.extract(x, replaced(emit.position(range(x.rank)), dim, emit.within(at, limit)))

    return emit.compute(index.shape, [(index, range(x.rank))], element)


def _tm_tensor(
    emit: LinalgEmitter, name: str, inputs: list[Array], outputs: list[Array], block: Any, **attributes: Any
) -> Any:
    attributes |= segments(len(inputs), len(outputs))
    return emit.op_like("tm_tensor." + name, [*inputs, *outputs], outputs, attributes, [block])


def scan(emit: LinalgEmitter, kind: str, x: Array, dim: int) -> Array:
    if not emit.use_tm_tensor:
        return emit.scan_by_doubling(kind, x, dim)
    outputs = [emit.full(shape, 0, x.dtype) for shape in (x.shape, replaced(x.shape, dim))]
    block = emit.body([x.dtype] * 2, "tm_tensor.yield", lambda a, b: emit.binary(kind, a, b))[0]
    return _tm_tensor(emit, "scan", [x], outputs, block, dimension=dim, inclusive=True)[0]


def sort(emit: LinalgEmitter, x: Array, dim: int, descending: bool) -> Sequence[Array]:
    if not emit.use_tm_tensor:
        return emit.sort_by_network(x, dim, descending)
    order = emit.compute(x.shape, [], lambda: emit.position([dim])[0].to(INT64))
    arguments = [x.dtype, x.dtype, INT64, INT64]
    block = emit.body(arguments, "tm_tensor.yield", lambda a, b, i, j: comes_first(a, b, i, j, descending))[0]
    return in_memory_together(*_tm_tensor(emit, "sort", [], [x, order], block, dimension=dim))


def sorted_integers(emit: LinalgEmitter, x: Array, dim: int, descending: bool) -> Array:
    block = emit.body([x.dtype] * 2, "tm_tensor.yield", lambda a, b: a > b if descending else a < b)[0]
    return _tm_tensor(emit, "sort", [], [emit.copy(x)], block, dimension=dim)[0]


def scatter(emit: LinalgEmitter, kind: str | None, x: Array, dim: int, index: Array, updates: Array) -> Array:
    limit = emit.array(x.shape[dim], INDEX)

    def combine(new: Array, old: Array) -> Array:
        return new if kind is None else emit.binary(kind, new, old)

    def destination(position: list[Array]) -> Sequence[Array]:
        return replaced(position, dim, emit.within(emit.extract(index, position), limit))

    def step(flat: Array, result: Array) -> Array:
        position = _unravel(emit, flat, index.shape)
        there = destination(position)
        new = combine(emit.extract(updates, position), emit.extract(result, there))
        operands = [emit.scalar(new), result, *map(emit.scalar, there)]
        return emit.op("tensor.insert", operands, x.shape, x.dtype)  # type: ignore[arg-type]

    if not emit.use_tm_tensor:
        return emit.count(index.numel, [x], step)[0]
    block = emit.body([x.dtype] * 2, "tm_tensor.yield", combine)[0]
    # Where the index does not vary behind `dim`, whole slices move, and so it has fewer coordinates.
    source = emit.broadcasts.get(index.value)
    is_constant_behind = source is not None and all(
        n == 1 for n in source.shape[max(source.rank - x.rank + dim + 1, 0) :]
    )
    if source is not None and is_constant_behind and index.shape[dim + 1 :] == x.shape[dim + 1 :]:
        leading = source.reshape(source.shape[: max(source.rank - x.rank + dim + 1, 0)])
        index = leading.broadcast(index.shape[: dim + 1])
    depth, behind = index.rank, x.shape[index.rank :]

    def coordinate() -> Array:
        *position, which = emit.position(range(depth + 1))
        chosen, *others = destination(position)
        for other_dim, other in enumerate(others, 1):
            chosen = which.eq(other_dim).where(other, chosen)
        return chosen.to(INT32)

    coordinates = emit.compute([*index.shape, depth], [], coordinate).reshape([index.numel, depth])
    updates = in_memory(updates, index.reshape([*index.shape, *[1] * len(behind)]))
    # IREE needs each slice to have the rank of the tensor.
    slices = updates.reshape([index.numel, *[1] * depth, *behind] if behind else [index.numel])
    attributes = {"dimension_map": mixed_array(range(depth)), "unique_indices": False}
    return _tm_tensor(emit, "scatter", [slices, coordinates], [apart_from(slices, x)], block, **attributes)[0]


def _unravel(emit: LinalgEmitter, flat: Array, shape: Sequence[Dim]) -> list[Array]:
    position = []
    for size in reversed(shape[1:]):
        position.append(flat.fmod(size))
        flat = flat / size
    return [flat, *reversed(position)]
