"""Scan, scatter and sort, which no `linalg` op expresses: `tm_tensor` ops, or else `scf` loops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from torchopt._backends.linalg.emitter import Array, Emitter, Size, axis_of, int_array, replaced, segments
from torchopt._backends.linalg.indexing import at_least_1d, checked_index, require_within
from torchopt._backends.linalg.movement import reshape
from torchopt._backends.linalg.numbers import INDEX, Num, maximum, minimum, select, widened
from torchopt._backends.linalg.reductions import beats
from torchopt._backends.linalg.registry import lowering
from torchopt._facts import dtypes
from torchopt._rewrite.decompositions import Declined

Combine = Callable[[Num, Num], Num]
_REDUCTIONS: dict[str, Combine] = {"sum": operator.add, "prod": operator.mul, "amax": maximum, "amin": minimum}


def _uses_tm_tensor(emit: Emitter, x: Array) -> bool:
    return emit.shared.use_tm_tensor and not x.dtype.is_complex  # its verifiers take only integers and floats


def _unravel(flat: Num, sizes: list[Size]) -> list[Num]:
    position = []
    for size in reversed(sizes[1:]):
        position.append(flat.op("arith.remui", size))
        flat = flat.op("arith.divui", size)
    return [flat, *reversed(position)]


def _scan(combine: Combine, emit: Emitter, x: Array, dim: int, _dtype: Any) -> Array:
    dtype, axis = emit.result.dtype, axis_of(dim, x.rank)
    x = emit.convert(x, dtype)
    if not x.rank:
        return x
    x, sizes = emit.convert(x, widened(dtype)), emit.sizes(x)
    if _uses_tm_tensor(emit, x):
        outputs = [emit.full(shape, 0, x.dtype) for shape in (sizes, sizes[:axis] + sizes[axis + 1 :])]
        attributes = {"dimension": axis, "inclusive": True} | segments(1, 2)
        body = emit.region([x.dtype, x.dtype], "tm_tensor.yield", combine)
        return emit.convert(emit.updating("tm_tensor.scan", [x, *outputs], outputs, attributes, body)[0], dtype)

    def step(before: Num, totals: Array) -> Array:
        origin, layer = [0] * x.rank, replaced(sizes, axis, 1)
        layers = [(emit.slice(totals, replaced(origin, axis, at), layer), range(x.rank)) for at in (before, before + 1)]
        combined = emit.compute(layer, x.dtype, layers, combine)
        return emit.insert_slice(combined, totals, replaced(origin, axis, before + 1))

    return emit.convert(emit.loop(sizes[axis] - 1, [x], step)[0], dtype)


lowering("cumsum")(partial(_scan, operator.add))
lowering("cumprod")(partial(_scan, operator.mul))


def _scatter(emit: Emitter, whole: Array, dim: int, index: Array, source: Array, combine: Combine) -> Array:
    if 0 in index.shape:
        return whole
    x, index, source = (at_least_1d(emit, array) for array in (whole, index, source))
    axis, sizes = axis_of(dim, x.rank), emit.sizes(index)
    require_within(emit, index, x, axis)
    require_within(emit, index, source, None)
    count, limit = math.prod(sizes), emit.size(x, axis)

    def destination(position: list[Num]) -> list[Num]:
        return replaced(position, axis, checked_index(emit, emit.extract(index, position), limit))

    def coordinate(at: list[Num]) -> Num:
        chosen, *others = destination(_unravel(at[0], sizes))
        for other_axis, other in enumerate(others, 1):
            chosen = select(at[1].eq(other_axis), other, chosen)
        return chosen

    def step(flat: Num, result: Array) -> Array:
        position = _unravel(flat, sizes)
        there = destination(position)
        return emit.insert(combine(emit.extract(source, position), emit.extract(result, there)), result, there)

    if _uses_tm_tensor(emit, x):
        updates = emit.generate([count], x.dtype, lambda at: emit.extract(source, _unravel(at[0], sizes)))
        coordinates = emit.generate([count, x.rank], dtypes.INT32, coordinate)
        attributes = {"dimension_map": int_array(range(x.rank)), "unique_indices": False} | segments(2, 1)
        body = emit.region([x.dtype, x.dtype], "tm_tensor.yield", combine)
        x = emit.updating("tm_tensor.scatter", [updates, coordinates, x], [x], attributes, body)[0]
    else:
        x = emit.loop(count, [x], step)[0]
    return x if whole.rank else reshape(emit, x, [])


@lowering("scatter.src")
def scatter(emit: Emitter, x: Array, dim: int, index: Array, source: Array) -> Array:
    return _scatter(emit, x, dim, index, source, lambda update, _old: update)


@lowering("scatter_reduce.two")
def scatter_reduce(emit: Emitter, x: Array, dim: int, index: Array, source: Array, how: str, with_self: bool) -> Array:
    if how not in _REDUCTIONS or with_self is not True:
        raise Declined("")  # its decomposition leaves only the plain reductions
    wide, source = (emit.convert(array, widened(x.dtype)) for array in (x, source))
    return emit.convert(_scatter(emit, wide, dim, index, source, _REDUCTIONS[how]), x.dtype)


@lowering("sort.stable")
def stable_sort(emit: Emitter, x: Array, _stable: Any, dim: int, descending: Any) -> list[Array]:
    return sort(emit, x, dim, descending)


@lowering("sort")
def sort(emit: Emitter, x: Array, dim: int, descending: Any) -> list[Array]:
    axis, sizes = axis_of(dim, x.rank), emit.sizes(x)
    order = emit.generate(sizes, dtypes.INT64, lambda position: position[axis] if position else 0)
    if not x.rank:
        return [x, order]

    def precedes(a: Num, b: Num, a_at: Num, b_at: Num) -> Num:
        """NaN counts as the largest value, and equal values keep their order."""
        larger, smaller = beats(a, b, True), beats(b, a, True)
        return select(larger | smaller, select(descending, larger, smaller), a_at < b_at)

    if _uses_tm_tensor(emit, x):
        body = emit.region([x.dtype, x.dtype, dtypes.INT64, dtypes.INT64], "tm_tensor.yield", precedes)
        return emit.updating("tm_tensor.sort", [x, order], [x, order], {"dimension": axis} | segments(0, 2), body)
    return _bitonic_sort(emit, x, order, axis, precedes)


def _bitonic_sort(emit: Emitter, x: Array, order: Array, axis: int, precedes: Callable[..., Num]) -> list[Array]:
    """Every exchange puts the earlier element first, so a partner beyond the end can just be skipped."""
    sizes = emit.sizes(x)
    length = emit.number(sizes[axis])

    def exchange(mask: Num, *arrays: Array) -> list[Array]:
        def body(value: Num, origin: Num, *_outputs: Num) -> list[Num]:
            position = emit.position(x.rank)
            here = position[axis]
            partner = select(here ^ mask < length, here ^ mask, here)
            other, other_origin = (emit.extract(array, replaced(position, axis, partner)) for array in arrays)
            stays = precedes(value, other, origin, other_origin).eq(here < partner)
            return [select(stays, value, other), select(stays, origin, other_origin)]

        outputs = [(emit.empty(sizes, array.dtype), range(x.rank)) for array in arrays]
        return emit.generic([(array, range(x.rank)) for array in arrays], outputs, body)

    def merge(level: Num, *arrays: Array) -> list[Array]:
        def step(number: Num, *arrays: Array) -> list[Array]:
            half = emit.number(1) << level - number
            return exchange(select(number.eq(0), half * 2 - 1, half), *arrays)

        return emit.loop(level + 1, arrays, step)

    levels = (64 - maximum(length - 1, 0).to(dtypes.INT64).op("math.ctlz")).to(INDEX)
    return emit.loop(levels, [x, order], merge)
