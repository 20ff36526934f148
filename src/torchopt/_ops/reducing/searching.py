"""Sorting, selection by order, and search in sorted tensors."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.numeric import any_holds, promoted, sum_over
from torchopt._ops.rules import indexing, reductions
from torchopt.api import Builder, Tensor, Trait, dtypes, op
from torchopt.api.shapes import Size, axis, filled, flatten, narrow, reshape, select

Pair = tuple[Tensor, Tensor]


def _of_rank_zero(x: Tensor) -> Pair:
    return x, filled(x.builder, [], 0, dtypes.INT64)


@op("aten.sort.stable", type_rule=reductions.stable_sort, traits=Trait.KEEPS_CONTIGUOUS)
def stable_sort(aten: Builder, x: Tensor, _stable: bool | None, dim: int, descending: bool) -> Pair:
    return aten.op("aten.sort", x, axis(dim, x.rank), descending) if x.rank else _of_rank_zero(x)


@op("aten.argsort", type_rule=reductions.argsort)
@op("aten.argsort.stable")
def argsort(aten: Builder, x: Tensor, *operands: Any) -> Tensor:
    return stable_sort(aten, x, True, *operands[-2:])[1]


@op("aten.msort")
def msort(aten: Builder, x: Tensor) -> Tensor:
    return stable_sort(aten, x, True, 0, False)[0]


def _ranked(x: Tensor, dim: int, descending: bool, start: Size, count: Size) -> Pair:
    if not x.rank:
        return _of_rank_zero(x)
    values, indices = (
        narrow(each, axis(dim, x.rank), start, count) for each in stable_sort(x.builder, x, True, dim, descending)
    )
    return values, indices


@op("aten.topk", type_rule=reductions.topk, traits=Trait.KEEPS_CONTIGUOUS)
def topk(aten: Builder, x: Tensor, count: Size, dim: int, largest: bool, _sorted: bool) -> Pair:
    return _ranked(x, dim, largest, 0, count)


@op("aten.kthvalue", type_rule=reductions.kthvalue, on_demand=True)
def kthvalue(aten: Builder, x: Tensor, k: Size, dim: int, keepdim: bool) -> Pair:
    values, indices = _ranked(x, dim, False, k - 1, 1)
    return (values, indices) if keepdim or not x.rank else (values.squeeze(dim), indices.squeeze(dim))


def _ordered(x: Tensor) -> Tensor:
    return x.to(dtypes.INT8) if x.dtype is dtypes.BOOL else x


@op("aten.max.dim", type_rule=reductions.extreme_and_position, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def max_along(aten: Builder, x: Tensor, dim: int, keepdim: bool) -> Pair:
    return (x.amax([dim], keepdim), _ordered(x).argmax(dim, keepdim)) if x.rank else _of_rank_zero(x)


@op("aten.min.dim", type_rule=reductions.extreme_and_position, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def min_along(aten: Builder, x: Tensor, dim: int, keepdim: bool) -> Pair:
    return (x.amin([dim], keepdim), _ordered(x).argmin(dim, keepdim)) if x.rank else _of_rank_zero(x)


_MOST_EDGES_TO_COUNT = 512


def _bisect(edges: Tensor, values: Tensor, lies_before: Any) -> Tensor:
    """How many of each row's edges lie before each of that row's values."""
    aten, length = edges.builder, edges.size(-1)
    constants = aten.values_of(edges) if edges.type.numel in range(_MOST_EDGES_TO_COUNT) else None
    # Past a NaN the edges are not in order, and the answer then depends on which of them the search looks at.
    is_ordered = not edges.dtype.is_float or (constants is not None and all(edge == edge for edge in constants))
    if length == 0 or (is_ordered and (edges.shape[-1] is None or length <= _MOST_EDGES_TO_COUNT)):
        before = lies_before(edges.unsqueeze(-2), values.unsqueeze(-1))
        return sum_over(before.to(dtypes.INT64), [values.rank])

    def halve(low: Tensor, high: Tensor) -> Pair:
        middle = (low + high) // 2
        goes_right = lies_before(edges.gather(-1, middle.clamp(None, length - 1)), values) & (low < high)
        return select(goes_right, middle + 1, low), select(goes_right, high, middle)

    bounds = tuple(filled(aten, values.sizes(), bound, dtypes.INT64) for bound in (0, length))
    if edges.shape[-1] is None:
        return aten.loop_while(lambda low, high: any_holds(low < high), bounds, halve)[0]
    for _ in range(length.bit_length()):
        bounds = halve(*bounds)
    return bounds[0]


@op("aten.searchsorted.Tensor", type_rule=indexing.searchsorted)
@op("aten.searchsorted.Scalar")
def searchsorted(
    aten: Builder, edges: Tensor, values: Any, as_int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    edges, values = promoted(aten, edges if sorter is None else edges.gather(-1, sorter), values)
    right = right or side == "right"
    # Negated, so that a NaN is placed after all edges.
    counts = _bisect(
        edges, flatten(values) if edges.rank == 1 else values, lambda edge, x: ~(edge > x if right else edge >= x)
    )
    counts = counts if counts.rank == values.rank else reshape(counts, values.sizes())
    return counts.to(dtypes.INT32 if as_int32 else dtypes.INT64)


@op("aten.bucketize.Tensor", type_rule=indexing.bucketize)
@op("aten.bucketize.Scalar")
def bucketize(aten: Builder, values: Any, edges: Tensor, as_int32: bool, right: bool) -> Tensor:
    return searchsorted(aten, edges, values, as_int32, right, None, None)
