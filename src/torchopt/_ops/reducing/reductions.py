"""Reductions: sums, products, extremes, means and variances."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import (
    INF,
    Number,
    alias,
    axes_of,
    axis_of,
    count_over,
    dtype_or,
    filled,
    float_op,
    iota,
    is_nan,
    max_over,
    mean_over,
    min_over,
    part,
    positions_along,
    product_along,
    sum_over,
    without_axes,
)
from torchopt._ops.pointwise.complex_numbers import squared_magnitude
from torchopt._ops.rules import arranging, reductions
from torchopt.api import Builder, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import as_tensor, flatten, select

Dims = int | list[int] | None
# Over more elements than this, the rounding error of a mean can outweigh a small spread around it.
_LONG_SUM = 4096


def _accumulated(x: Tensor, dtype: int | None) -> Tensor:
    return x.to(dtype_or(dtype, dtypes.INT64 if x.dtype.is_integral else x.dtype))


@op("aten.sum", type_rule=reductions.sum_all, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def sum_all(aten: Builder, x: Tensor, dtype: int | None) -> Tensor:
    return sum_over(_accumulated(x, dtype), range(x.rank))


@op("aten.prod", type_rule=reductions.sum_all, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def prod_all(aten: Builder, x: Tensor, dtype: int | None) -> Tensor:
    return aten.op("aten.prod.dim_int", flatten(x), 0, False, dtype)


@op("prims.sum", type_rule=reductions.primitive_sum, traits=Trait.KEEPS_CONTIGUOUS)
def prims_sum(aten: Builder, x: Tensor, dims: list[int] | None, dtype: int | None) -> Tensor:
    return sum_over(x.to(dtype_or(dtype, x.dtype)), [] if dims == [] else axes_of(dims, x.rank))


@op("prims.prod", type_rule=reductions.primitive_sum, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def prims_prod(aten: Builder, x: Tensor, dims: list[int] | None, dtype: int | None) -> Tensor:
    x = x.to(dtype_or(dtype, x.dtype))
    for axis in reversed([] if dims == [] else axes_of(dims, x.rank)):
        x = product_along(x, axis)
    return x


@op("aten.nansum", type_rule=reductions.sum_over)
def nansum(aten: Builder, x: Tensor, dim: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    numbers = x if x.dtype.is_integral else select(is_nan(x), 0.0, x)
    return sum_over(_accumulated(numbers, dtype), axes_of(dim, x.rank), keepdim)


@op("aten.max", type_rule=reductions.extreme, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def max_all(aten: Builder, x: Tensor) -> Tensor:
    return max_over(x, range(x.rank))


@op("aten.min", type_rule=reductions.extreme, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def min_all(aten: Builder, x: Tensor) -> Tensor:
    return min_over(x, range(x.rank))


@op("aten.aminmax", type_rule=reductions.extremes)
@op("aten._aminmax", "aten._aminmax.dim")
def aminmax(aten: Builder, x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    axes = axes_of(dim, x.rank)
    return min_over(x, axes, keepdim), max_over(x, axes, keepdim)


def _truth(x: Tensor, dim: Dims, keepdim: bool, every: bool) -> Tensor:
    axes = [] if dim == [] else axes_of(dim, x.rank)
    flags = x if x.dtype is dtypes.BOOL else x.ne(0)
    if all(x.shape[axis] for axis in axes):
        found = (min_over if every else max_over)(flags, axes, keepdim)
    else:  # there may be no elements, and those have no extreme
        count = sum_over((~flags if every else flags).to(dtypes.INT64), axes, keepdim)
        found = count.eq(0) if every else count > 0
    return found.to(dtypes.UINT8) if x.dtype is dtypes.UINT8 else found


def any_of(aten: Builder, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _truth(x, dim, keepdim, every=False)


def all_of(aten: Builder, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _truth(x, dim, keepdim, every=True)


op("aten.any", "aten.any.dim", "aten.any.dims", on_demand=True)(any_of)
op("aten.all", "aten.all.dim", on_demand=True)(all_of)
op("aten._is_any_true")(any_of)
op("aten.all.dims", "aten._is_all_true")(all_of)


@op("aten.count_nonzero", "aten.count_nonzero.dim_IntList", type_rule=reductions.position)
def count_nonzero(aten: Builder, x: Tensor, dim: Dims) -> Tensor:
    return sum_over(x.ne(0).to(dtypes.INT64), axes_of(dim, x.rank))


@op("aten.mean", type_rule=reductions.mean_all, traits=Trait.KEEPS_CONTIGUOUS)
def mean_all(aten: Builder, x: Tensor, dtype: int | None) -> Tensor:
    return mean(aten, x, None, False, dtype)


@op("aten.mean.dim", type_rule=reductions.mean_over, traits=Trait.KEEPS_CONTIGUOUS)
def mean(aten: Builder, x: Tensor, dim: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    result = dtype_or(dtype, x.dtype)
    return mean_over(x.to(widened(result)), axes_of(dim, x.rank), keepdim).to(result)


@op("aten.nanmean", type_rule=reductions.mean_over)
def nanmean(aten: Builder, x: Tensor, dim: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    result = dtype_or(dtype, x.dtype)
    x, axes = x.to(widened(result)), axes_of(dim, x.rank)
    present = x.eq(x)
    count = sum_over(present.to(dtypes.real_of(x.dtype)), axes, keepdim)
    return (sum_over(select(present, x, 0.0), axes, keepdim) / count).to(result)


def _variance_and_mean(x: Tensor, dim: Dims, correction: Number, keepdim: bool) -> tuple[Tensor, Tensor]:
    axes = axes_of(dim, x.rank)
    count = count_over(x, axes)
    center = mean_over(x, axes, True)
    deviation = x - center
    if not isinstance(count, int) or count > _LONG_SUM:
        deviation = deviation - mean_over(deviation, axes, True)
    total = sum_over(squared_magnitude(deviation), axes, keepdim)
    freedom = count - (1 if correction is None else correction)
    if isinstance(freedom, int | float):
        variance = total / max(freedom, 0)
    else:
        variance = total / as_tensor(x.builder, freedom, total.dtype).clamp(0)
    return variance, center if keepdim else without_axes(center, axes)


def _register_spread(name: str, root: bool, with_mean: bool) -> None:
    def corrected(aten: Builder, x: Tensor, dim: Dims, correction: Number, keepdim: bool) -> Any:
        variance, center = _variance_and_mean(x, dim, correction, keepdim)
        spread = variance.sqrt() if root else variance
        return (spread, center) if with_mean else spread

    def along(aten: Builder, x: Tensor, dim: Dims, unbiased: bool, keepdim: bool) -> Any:
        return corrected(aten, x, dim, 1 if unbiased else 0, keepdim)

    def overall(aten: Builder, x: Tensor, unbiased: bool) -> Any:
        return along(aten, x, None, unbiased, False)

    for suffix, function in ((".correction", corrected), (".dim", along), ("", overall)):
        float_op(name + suffix, takes_complex=True)(function)


_register_spread("aten.var", root=False, with_mean=False)
_register_spread("aten.std", root=True, with_mean=False)
_register_spread("aten.var_mean", root=False, with_mean=True)
_register_spread("aten.std_mean", root=True, with_mean=True)


@float_op("prims.var", type_rule=reductions.primitive_variance, traits=Trait.KEEPS_CONTIGUOUS, takes_complex=True)
def prims_var(aten: Builder, x: Tensor, dims: list[int] | None, correction: Number, dtype: int | None) -> Tensor:
    return _variance_and_mean(x, dims, correction, False)[0]


@float_op("aten.logsumexp", type_rule=reductions.logsumexp)
def logsumexp(aten: Builder, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = axes_of(dim, x.rank)
    if any(x.shape[axis] == 0 for axis in axes):
        return filled(sum_over(x, axes, keepdim), -INF)
    peak = max_over(x, axes, True)
    shift = select(peak.abs().eq(INF), 0.0, peak)
    total = sum_over((x - shift).exp(), axes, True).log() + shift
    return total if keepdim else without_axes(total, axes)


alias("aten.special_logsumexp", "aten.logsumexp")


@op("aten.trace", type_rule=reductions.trace)
def trace(aten: Builder, x: Tensor) -> Tensor:
    on_diagonal = positions_along(x, 0).eq(iota(aten, x.size(1)))
    return sum_over(select(on_diagonal, _accumulated(x, None), 0), [0, 1])


@op("aten.diff", type_rule=arranging.diff, traits=Trait.MAY_RETURN_INPUT)
def diff(aten: Builder, x: Tensor, n: int, dim: int, prepend: Tensor | None, append: Tensor | None) -> Tensor:
    axis = axis_of(dim, x.rank)
    if n and (prepend is not None or append is not None):
        x = aten.cat([piece for piece in (prepend, x, append) if piece is not None], axis)
    for _ in range(n):
        later, earlier = part(x, axis, 1), part(x, axis, 0, -1)
        x = later.ne(earlier) if x.dtype is dtypes.BOOL else later - earlier
    return x


declare(
    "aten.all", "aten.all.dim", "aten.all.dims", "aten.any", "aten.any.dim", "aten.any.dims",
    type_rule=reductions.truth,
)  # fmt: skip
declare("aten.std", "aten.var", type_rule=reductions.spread_of_all, traits=Trait.KEEPS_CONTIGUOUS)
declare(
    "aten.std.correction", "aten.std.dim", "aten.var.correction", "aten.var.dim", type_rule=reductions.spread,
    traits=Trait.KEEPS_CONTIGUOUS,
)  # fmt: skip
declare("aten.std_mean", "aten.var_mean", type_rule=reductions.spread_and_mean_of_all)
declare(
    "aten.std_mean.correction", "aten.std_mean.dim", "aten.var_mean.correction", "aten.var_mean.dim",
    type_rule=reductions.spread_and_mean,
)  # fmt: skip
declare("prims.amax", "prims.amin", type_rule=reductions.primitive_reduction, traits=Trait.KEEPS_CONTIGUOUS)
