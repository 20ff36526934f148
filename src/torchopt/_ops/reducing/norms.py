"""Vector norms and the distances that they define."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import (
    INF,
    Number,
    axes_of,
    axis_of,
    dtype_or,
    float_op,
    iota,
    max_over,
    min_over,
    sum_over,
)
from torchopt._ops.pointwise.complex_numbers import squared_magnitude
from torchopt._ops.rules import reductions
from torchopt.api import Builder, Tensor, dtypes, op
from torchopt.api.shapes import broadcast_sizes, expand, select


def _power_sum(x: Tensor, p: float, axes: Sequence[int], keepdim: bool) -> Tensor:
    return sum_over(squared_magnitude(x) if p == 2 else x.abs() if p == 1 else x.abs() ** p, axes, keepdim)


def norm_over(x: Tensor, order: Number, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    p = 2.0 if order is None else float(order)
    if p == 0:
        return sum_over(x.ne(0).to(dtypes.real_of(x.dtype)), axes, keepdim)
    if all(x.shape[axis] == 1 for axis in axes):
        p = 1.0  # every norm of one number is its magnitude
    if abs(p) == INF and 0 not in (x.shape[axis] for axis in axes):
        return (max_over if p > 0 else min_over)(x.abs(), axes, keepdim)
    total = _power_sum(x, p, axes, keepdim)
    return total.sqrt() if p == 2 else total if p in (1, INF) else total ** (1 / p)


@op("aten.linalg_vector_norm", type_rule=reductions.norm, on_demand=True)
@op("aten.norm.Scalar", type_rule=reductions.spread_of_all, on_demand=True)
def vector_norm(
    aten: Builder, x: Tensor, p: Number, dim: list[int] | None = None, keepdim: bool = False, dtype: int | None = None
) -> Tensor:
    result = dtype_or(dtype, x.dtype)
    wide = widened(dtypes.complex_of(result) if x.dtype.is_complex else result)
    return norm_over(x.to(wide), p, axes_of(dim, x.rank), keepdim).to(dtypes.real_of(result))


@op("aten.norm.ScalarOpt_dim", "aten.norm.ScalarOpt_dim_dtype", type_rule=reductions.norm)
def norm(aten: Builder, x: Tensor, p: Number, dim: list[int] | None, keepdim: bool, dtype: int | None = None) -> Tensor:
    return aten.op("aten.linalg_vector_norm", x, 2 if p is None else p, dim or None, keepdim, dtype)


@op("aten.norm.ScalarOpt_dtype")
def norm_in_dtype(aten: Builder, x: Tensor, p: Number, dtype: int) -> Tensor:
    return norm(aten, x, p, None, False, dtype)


@op("aten.frobenius_norm.dim", type_rule=reductions.frobenius_norm, on_demand=True)
def frobenius_norm(aten: Builder, x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    return vector_norm(aten, x, 2, dim, keepdim)


@op("aten.linalg__powsum")
def power_sum(aten: Builder, x: Tensor, p: Number, dim: list[int] | None, keepdim: bool, dtype: int | None) -> Tensor:
    result = dtype_or(dtype, x.dtype)
    return _power_sum(x.to(widened(result)), float(p), axes_of(dim, x.rank), keepdim).to(dtypes.real_of(result))


@op("aten.linalg_norm", "aten.linalg_norm.ord_str", type_rule=reductions.norm)
def linalg_norm(aten: Builder, x: Tensor, p: Number, dim: list[int] | None, keepdim: bool, dtype: int | None) -> Tensor:
    if p is not None and (x.rank if dim is None else len(dim)) == 2:
        return aten.linalg_matrix_norm(x, p, dim or [0, 1], keepdim, dtype)
    return norm(aten, x, p, dim, keepdim, dtype)


@float_op("aten.renorm", type_rule=reductions.renorm, takes_complex=True)
def renorm(aten: Builder, x: Tensor, p: Number, dim: int, limit: Number) -> Tensor:
    size = norm_over(x, p, [axis for axis in range(x.rank) if axis != axis_of(dim, x.rank)], True)
    return x * select(size > limit, limit / (size + 1e-7), 1.0)


@float_op("aten.cosine_similarity", type_rule=reductions.cosine_similarity)
def cosine_similarity(aten: Builder, a: Tensor, b: Tensor, dim: int, eps: Number) -> Tensor:
    sizes = broadcast_sizes(a.sizes(), b.sizes())
    axes = axes_of(dim, len(sizes))
    a, b = (x / norm_over(x, 2, axes, True).clamp(eps) for x in (expand(a, sizes), expand(b, sizes)))
    return sum_over(a * b, axes)


@float_op("aten.dist", type_rule=reductions.distance, takes_complex=True)
def dist(aten: Builder, a: Tensor, b: Tensor, p: Number) -> Tensor:
    gap = a - b
    return norm_over(gap, p, range(gap.rank))


@op("aten.pairwise_distance", widen_halves=True)
def pairwise_distance(aten: Builder, a: Tensor, b: Tensor, p: Number, eps: Number, keepdim: bool) -> Tensor:
    gap = a - b + eps
    return norm_over(gap, p, axes_of(-1, gap.rank), keepdim)


@float_op("aten.cdist", "aten._cdist_forward", "aten._euclidean_dist")
def cdist(aten: Builder, a: Tensor, b: Tensor, p: Number = 2, compute_mode: int | None = None) -> Tensor:
    # Always from differences: the faster form with a matrix product cancels for points that are close.
    gap = a.unsqueeze(a.rank - 1) - b.unsqueeze(b.rank - 2)
    return norm_over(gap, p, [gap.rank - 1])


@float_op("aten.pdist", "aten._pdist_forward")
def pdist(aten: Builder, x: Tensor, p: Number) -> Tensor:
    count = x.size(0)
    pair, row = iota(aten, count * (count - 1) // 2), iota(aten, count)
    pairs_before = row * (2 * count - 1 - row) // 2
    first = sum_over((pairs_before <= pair.unsqueeze(1)).to(dtypes.INT64), [1]) - 1
    second = pair - pairs_before.index_select(0, first) + first + 1
    return norm_over(x.index_select(0, first) - x.index_select(0, second), p, [1])
