"""Counts and sums by bin."""

from __future__ import annotations

import math
from typing import Any

from torchopt._ops.common.numeric import Number, filled, iota, part, sum_over
from torchopt._ops.rules import indexing
from torchopt.api import Builder, Declined, Tensor, dtypes, op
from torchopt.api.shapes import as_tensor, flatten, select


def _tally(bins: Number, index: Tensor, weights: Tensor) -> Tensor:
    aten = index.builder
    return aten.op("aten.scatter_reduce.two", aten.full([bins], 0, dtype=weights.dtype), 0, index, weights, "sum", True)


@op("aten.bincount", type_rule=indexing.bincount, on_demand=True)
def bincount(aten: Builder, x: Tensor, weights: Tensor | None, min_length: Number) -> Tensor:
    index = x.to(dtypes.INT64)
    length = aten.cat([index + 1, aten.full([1], min_length, dtype=dtypes.INT64)], 0).amax([0])
    if weights is None or x.shape == (0,):
        weights = filled(index, 1)
    elif weights.dtype is not dtypes.FLOAT32:
        weights = weights.to(dtypes.FLOAT64)
    return _tally(aten.op("aten.Int.Tensor", length), index, weights)


def _outer_edges(x: Tensor, given: list[Number] | None) -> tuple[Tensor, Tensor]:
    if given is None and x.shape == (0,):
        given = [0.0, 1.0]
    low, high = (x.amin([0]), x.amax([0])) if given is None else (as_tensor(x.builder, end, x.dtype) for end in given)
    return low, high


@op("aten.histc", type_rule=indexing.histc)
def histc(aten: Builder, x: Tensor, bins: Number, low: Number, high: Number) -> Tensor:
    if not x.dtype.is_float:
        raise Declined("PyTorch has it only for floating tensors on the CPU")
    x = flatten(x)
    first, last = _outer_edges(x, None if float(low) == float(high) else [low, high])
    margin = first.eq(last).to(x.dtype)
    first, last = first - margin, last + margin
    inside = (x >= first) & (x <= last)
    index = select(inside, (x - first) * bins / (last - first), 0.0).to(dtypes.INT64).clamp(0, bins - 1)
    return _tally(bins, index, inside.to(dtypes.INT32)).to(x.dtype)


def _histogram(columns: list[Tensor], edges: list[Tensor], weight: Tensor | None, density: bool) -> Tensor:
    sizes = [axis_edges.size(0) - 1 for axis_edges in edges]
    weights = filled(columns[0], 1.0) if weight is None else flatten(weight)
    index = filled(columns[0], 0, dtypes.INT64)
    for column, axis_edges, size in zip(columns, edges, sizes):
        # The last bin includes its right edge, so only the inner edges count.
        passed = column.unsqueeze(1) >= part(axis_edges, 0, 1, size)
        index = index * size + sum_over(passed.to(dtypes.INT64), [1])
        weights = select((column >= part(axis_edges, 0, 0, 1)) & (column <= part(axis_edges, 0, size)), weights, 0.0)
    counts = _tally(math.prod(sizes), index, weights).view(sizes)
    if density:
        counts = counts / sum_over(counts, range(counts.rank))
        for axis, (axis_edges, size) in enumerate(zip(edges, sizes)):
            widths = part(axis_edges, 0, 1) - part(axis_edges, 0, 0, size)
            counts = counts / widths.view([size] + [1] * (len(sizes) - 1 - axis))
    return counts


def _even_edges(x: Tensor, bins: int, ends: list[Number] | None) -> Tensor:
    low, high = _outer_edges(x, ends)
    margin = low.eq(high).to(x.dtype) * 0.5
    low, high = low - margin, high + margin
    position, step = iota(x.builder, bins + 1, dtype=x.dtype), (high - low) / bins
    return select(position < (bins + 1) // 2, low + step * position, high - step * (bins - position))


@op("aten.histogram.bins_tensor")
def histogram(aten: Builder, x: Tensor, edges: Tensor, weight: Tensor | None, density: bool) -> tuple[Tensor, Tensor]:
    return _histogram([flatten(x)], [edges], weight, density), edges


@op("aten.histogram.bin_ct")
def even_histogram(
    aten: Builder, x: Tensor, bins: int, ends: list[Number] | None, weight: Tensor | None, density: bool
) -> tuple[Tensor, Tensor]:
    return histogram(aten, x, _even_edges(flatten(x), bins, ends), weight, density)


def _columns(x: Tensor, count: int) -> list[Tensor]:
    return [flatten(part(x, -1, at, at + 1)) for at in range(count)]


@op("aten._histogramdd_from_bin_tensors")
def histogramdd(aten: Builder, x: Tensor, edges: list[Tensor], weight: Tensor | None, density: bool) -> Tensor:
    return _histogram(_columns(x, len(edges)), edges, weight, density)


@op("aten.histogramdd.TensorList_bins")
def histogramdd_with_edges(
    aten: Builder, x: Tensor, edges: list[Tensor], ends: list[Number] | None, weight: Tensor | None, density: bool
) -> tuple[Tensor, list[Tensor]]:
    return histogramdd(aten, x, edges, weight, density), edges


@op("aten._histogramdd_from_bin_cts")
def even_histogramdd(aten: Builder, x: Tensor, *settings: Any) -> Tensor:
    return even_histogramdd_with_edges(aten, x, *settings)[0]


@op("aten.histogramdd")
def even_histogramdd_with_edges(
    aten: Builder, x: Tensor, bins: list[int], ends: list[Number] | None, weight: Tensor | None, density: bool
) -> tuple[Tensor, list[Tensor]]:
    columns = _columns(x, len(bins))
    edges = [_even_edges(column, bins[at], ends and ends[2 * at : 2 * at + 2]) for at, column in enumerate(columns)]
    return _histogram(columns, edges, weight, density), edges
