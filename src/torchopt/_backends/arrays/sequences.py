"""Scans and sorts as loops of array operations, for where a target has no op for them."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._backends.arrays.array import Array
from torchopt._core.facts import dtypes


def comes_first(a: Array, b: Array, at_a: Array, at_b: Array, descending: bool) -> Array:
    """The order of a stable sort, in which NaN is the largest value."""
    low, high = (b, a) if descending else (a, b)
    before, ties = low < high, a.eq(b)
    if a.dtype.is_float:
        before, ties = before | (high.is_nan() & low.eq(low)), ties | (a.is_nan() & b.is_nan())
    return before | (ties & (at_a < at_b))


def scan_by_doubling(kind: str, x: Array, dim: int, segments: Array | None) -> Array:
    """A scan in log2(n) trips. With `segments`, which is sorted along `dim`, it starts again at each new value."""
    emitter, length = x.emitter, x.shape[dim]
    positions = emitter.iota(length, dtypes.INT32)

    def step(distance: Array, total: Array) -> list[Array]:
        earlier = (positions - distance).maximum(0)
        joins = (positions >= distance).along(dim, x.rank)
        if segments is not None:
            joins = joins & emitter.take(segments, dim, earlier).eq(segments)
        # Not `distance + distance`: XLA takes a counter's addend for a constant, and crashes.
        return [distance * 2, joins.where(emitter.binary(kind, emitter.take(total, dim, earlier), total), total)]

    reach = emitter.trips_for(length)
    return emitter.repeat(lambda distance, _: distance < reach, step, [emitter.array(1, dtypes.INT32), x])[1]


def sort_by_network(x: Array, dim: int, descending: bool) -> Sequence[Array]:
    """A bitonic network, one layer for each trip. Every comparator points one way, so any length works."""
    emitter, length = x.emitter, x.shape[dim]
    positions = emitter.iota(length, dtypes.INT32)

    def layer(run: Array, distance: Array, values: Array, order: Array) -> list[Array]:
        # Two sorted runs are merged by comparing mirror images, then at half the distance each time.
        partner = positions ^ distance.eq(run).where(run + run - 1, distance)
        partner = (partner < length).where(partner, positions)
        other, other_order = emitter.take(values, dim, partner), emitter.take(order, dim, partner)
        swaps = comes_first(other, values, other_order, order, descending) ^ (partner < positions).along(dim, x.rank)
        merged = distance.eq(1)
        run = merged.where(run + run, run)
        distance = merged.where(run, distance / 2)
        return [run, distance, swaps.where(other, values), swaps.where(other_order, order)]

    one, order = emitter.array(1, dtypes.INT32), positions.along(dim, x.rank).broadcast(x.shape)
    return emitter.repeat(lambda run, *_: run < length, layer, [one, one, x, order])[2:]
