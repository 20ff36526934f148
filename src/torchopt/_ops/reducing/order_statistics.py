"""What follows from sorted values: medians, quantiles, modes and unique elements."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.numeric import (
    NAN,
    axis_of,
    count_over,
    filled,
    iota,
    part,
    positions_along,
    sum_over,
    without_axes,
)
from torchopt._ops.rules import indexing, reductions
from torchopt.api import Builder, Declined, Tensor, dtypes, op
from torchopt.api.shapes import as_tensor, flatten, select

Pair = tuple[Tensor, Tensor]


def _sorted(x: Tensor, axis: int) -> Pair:
    return x.builder.op("aten.sort", x, axis, False)


def _number_count(x: Tensor, axis: int) -> Tensor:
    """How many elements are not NaN. Those come first when sorted."""
    return sum_over(x.eq(x).to(dtypes.INT64), [axis], True)


def _picked(pair: Pair, axis: int, position: Tensor, keepdim: bool) -> Any:
    return tuple(without_axes(x.gather(axis, position), [] if keepdim else [axis]) for x in pair)


def _median(x: Tensor, dim: int, keepdim: bool, skip_nan: bool) -> Pair:
    if x.rank == 0:
        return x, filled(x, 0, dtypes.INT64)
    axis = axis_of(dim, x.rank)
    count = _number_count(x, axis)
    middle = (count - 1).clamp(0) // 2
    position = middle if skip_nan else select(count < x.size(axis), count, middle)
    return _picked(_sorted(x, axis), axis, position, keepdim)


def _overall_median(x: Tensor, skip_nan: bool) -> Tensor:
    if 0 in x.shape and x.dtype.is_float:
        return x.builder.constant(NAN, x.dtype)
    return _median(flatten(x), 0, False, skip_nan)[0]


@op("aten.median.dim", type_rule=reductions.extreme_and_position)
def median_along(aten: Builder, x: Tensor, dim: int, keepdim: bool) -> Pair:
    return _median(x, dim, keepdim, skip_nan=False)


@op("aten.nanmedian.dim", type_rule=reductions.extreme_and_position)
def nanmedian_along(aten: Builder, x: Tensor, dim: int, keepdim: bool) -> Pair:
    return _median(x, dim, keepdim, skip_nan=True)


@op("aten.median", type_rule=reductions.extreme)
def median(aten: Builder, x: Tensor) -> Tensor:
    return _overall_median(x, skip_nan=False)


@op("aten.nanmedian", type_rule=reductions.extreme)
def nanmedian(aten: Builder, x: Tensor) -> Tensor:
    return _overall_median(x, skip_nan=True)


def _quantile(x: Tensor, q: Any, dim: int | None, keepdim: bool, method: str, skip_nan: bool) -> Tensor:
    aten = x.builder
    q = as_tensor(aten, q, x.dtype)
    axes = range(x.rank) if dim is None or not x.rank else [axis_of(dim, x.rank)]
    others = [axis for axis in range(x.rank) if axis not in axes]
    rows = x.permute([*others, *axes]) if len(axes) == 1 else flatten(x)
    last = rows.rank - 1
    ordered, count = _sorted(rows, last)[0], _number_count(rows, last)
    rank = flatten(q) * (count - 1).clamp(0).to(x.dtype)
    if not skip_nan:
        rank = select(count < rows.size(last), count, rank, x.dtype)

    def at(position: Tensor) -> Tensor:
        return ordered.gather(last, position.to(dtypes.INT64))

    if method in ("linear", "midpoint"):
        below = rank.floor()
        found = aten.lerp(at(below), at(rank.ceil()), rank - below if method == "linear" else 0.5)
    elif method in ("lower", "higher", "nearest"):
        found = at(rank.floor() if method == "lower" else rank.ceil() if method == "higher" else rank.round())
    else:
        raise Declined("its `interpolation` is not one of the constants that PyTorch has")
    found = found.permute([last, *range(last)])
    for axis in axes if keepdim else ():
        found = found.unsqueeze(axis + 1)
    return found if q.rank else found.squeeze(0)


@op("aten.quantile", "aten.quantile.scalar")
def quantile(aten: Builder, x: Tensor, q: Any, dim: int | None, keepdim: bool, method: str) -> Tensor:
    return _quantile(x, q, dim, keepdim, method, skip_nan=False)


@op("aten.nanquantile", "aten.nanquantile.scalar")
def nanquantile(aten: Builder, x: Tensor, q: Any, dim: int | None, keepdim: bool, method: str) -> Tensor:
    return _quantile(x, q, dim, keepdim, method, skip_nan=True)


def _differs_from_previous(x: Tensor, axis: int) -> Tensor:
    return x.ne(x.index_select(axis, (iota(x.builder, x.size(axis)) - 1).clamp(0)))


def _run_numbers(changes: Tensor, axis: int) -> Tensor:
    """Numbers the runs of equal elements from 0."""
    return (changes & (positions_along(changes, axis) > 0)).to(dtypes.INT64).cumsum(axis)


def _run_lengths(runs: Tensor, axis: int) -> Tensor:
    return runs.builder.op("aten.scatter_reduce.two", filled(runs, 0), axis, runs, filled(runs, 1), "sum", True)


@op("aten.mode", type_rule=reductions.extreme_and_position)
def mode(aten: Builder, x: Tensor, dim: int, keepdim: bool) -> Pair:
    if x.rank == 0:
        return x, filled(x, 0, dtypes.INT64)
    axis = axis_of(dim, x.rank)
    ordered = _sorted(x, axis)
    lengths = _run_lengths(_run_numbers(_differs_from_previous(ordered[0], axis), axis), axis)
    end_of_longest = lengths.cumsum(axis).gather(axis, lengths.argmax(axis, True)) - 1
    return _picked(ordered, axis, end_of_longest, keepdim)


def _lexicographic_order(rows: Tensor) -> Tensor:
    """Stable sorts by each column, from the last."""
    aten = rows.builder
    if rows.shape[1] == 1:
        return _sorted(rows.squeeze(1), 0)[1]

    def by_column(_: Any, column: Tensor, order: Tensor) -> list[Tensor]:
        keys = rows.index_select(1, column).squeeze(1).index_select(0, order)
        return [column - 1, order.index_select(0, _sorted(keys, 0)[1])]

    last_column = aten.full([1], rows.size(1) - 1, dtype=dtypes.INT64)
    return aten.loop(rows.size(1), [last_column, iota(aten, rows.size(0))], by_column)[1]


def _unique(x: Tensor, dim: int | None, consecutive: bool, inverse: bool, counts: bool) -> tuple[Tensor, ...]:
    aten = x.builder
    items, axis = (flatten(x), 0) if dim is None else (x, axis_of(dim, x.rank))
    length, nothing = items.size(axis), aten.full([0], 0, dtype=dtypes.INT64)
    if items.shape[axis] == 0:
        return items, filled(x, 0, dtypes.INT64) if inverse and dim is None else nothing, nothing
    others = [other for other in range(items.rank) if other != axis]
    rows = items.permute([axis, *others]).view([length, count_over(items, others)])
    order = iota(aten, length) if consecutive else _lexicographic_order(rows)
    runs = _run_numbers(_differs_from_previous(rows.index_select(0, order), 0).amax([1]), 0)
    lengths = _run_lengths(runs, 0)
    lengths = part(lengths, 0, 0, aten.op("aten.Int.Tensor", sum_over((lengths > 0).to(dtypes.INT64), [0])))
    values = items.index_select(axis, order.index_select(0, lengths.cumsum(0) - lengths))
    origins = runs if consecutive else runs.scatter(0, order, runs)
    if dim is not None:  # along a dimension, PyTorch returns both whether or not they were asked for
        return values, origins, lengths
    return values, origins.view(x.sizes()) if inverse else nothing, lengths if counts else nothing


@op("aten._unique2", type_rule=indexing.unique_elements)
def unique(aten: Builder, x: Tensor, is_sorted: bool, inverse: bool, counts: bool) -> tuple[Tensor, ...]:
    return _unique(x, None, False, inverse, counts)


@op("aten._unique")
def unique_without_counts(aten: Builder, x: Tensor, is_sorted: bool, inverse: bool) -> tuple[Tensor, ...]:
    return _unique(x, None, False, inverse, False)[:2]


@op("aten.unique_dim", type_rule=indexing.unique_along, on_demand=True)
def unique_dim(aten: Builder, x: Tensor, dim: int, is_sorted: bool, inverse: bool, counts: bool) -> tuple[Tensor, ...]:
    return _unique(x, dim, False, inverse, counts)


@op("aten.unique_consecutive", type_rule=indexing.unique, on_demand=True)
def unique_consecutive(aten: Builder, x: Tensor, inverse: bool, counts: bool, dim: int | None) -> tuple[Tensor, ...]:
    return _unique(x, None if dim == 0 and x.rank == 1 else dim, True, inverse, counts)


@op("aten.unique_dim_consecutive")
def unique_dim_consecutive(aten: Builder, x: Tensor, dim: int, inverse: bool, counts: bool) -> tuple[Tensor, ...]:
    return _unique(x, dim, True, inverse, counts)
