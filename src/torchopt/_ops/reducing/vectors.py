"""Products of vectors, covariances, and integrals of sampled functions."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.matrices import adjoint, diagonal
from torchopt._ops.common.numeric import Number, axes_of, axis_of, iota, part, sum_over
from torchopt._ops.pointwise.complex_numbers import conjugate
from torchopt._ops.rules import products as products_rules
from torchopt.api import Builder, Declined, Tensor, dtypes, op
from torchopt.api.shapes import along, reshape, select


@op("aten.linalg_cross", type_rule=products_rules.cross, widen_halves=True)
def linalg_cross(aten: Builder, a: Tensor, b: Tensor, dim: int) -> Tensor:
    axis = axis_of(dim, a.rank)

    def rotated(x: Tensor, by: int) -> Tensor:
        return aten.cat([part(x, axis, by), part(x, axis, 0, by)], axis)

    return rotated(a * rotated(b, 1) - rotated(a, 1) * b, 1)


@op("aten.cross")
def cross(aten: Builder, a: Tensor, b: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        dim = next((axis for axis, size in enumerate(a.shape) if size in (3, None)), None)
        if dim is None or a.shape[dim] is None:
            raise Declined("which axis is the first of size 3 is not known; give `dim`")
    return aten.linalg_cross(a, b, dim)


@op("aten.linalg_vecdot", widen_halves=True)
def vecdot(aten: Builder, a: Tensor, b: Tensor, dim: int) -> Tensor:
    products = conjugate(aten, a) * b
    return sum_over(products, axes_of(dim, products.rank))


@op("aten.linalg_vander")
def vander(aten: Builder, x: Tensor, count: Number) -> Tensor:
    x = x if x.rank else x.unsqueeze(0)
    exponents = iota(aten, x.size(-1) if count is None else count)
    return select(exponents > 0, x.unsqueeze(x.rank), 1).cumprod(x.rank)


def _trapezoids(y: Tensor, spacing: Any, axis: int) -> Tensor:
    """`spacing` is a number, or the sample points."""
    if isinstance(spacing, Tensor):
        points = along(spacing, axis, y.rank) if spacing.rank == 1 else spacing
        points = reshape(points, [1] * (y.rank - points.rank) + points.sizes())
        spacing = part(points, axis, 1) - part(points, axis, 0, -1)
    return (part(y, axis, 0, -1) + part(y, axis, 1)) * spacing / 2.0


@op("aten.trapezoid.x", "aten.trapezoid.dx", "aten.trapz.x", "aten.trapz.dx")
def trapezoid(aten: Builder, y: Tensor, spacing: Any, dim: int) -> Tensor:
    axis = axis_of(dim, y.rank)
    return sum_over(_trapezoids(y, spacing, axis), [axis])


@op("aten.cumulative_trapezoid.x", "aten.cumulative_trapezoid.dx")
def cumulative_trapezoid(aten: Builder, y: Tensor, spacing: Any, dim: int) -> Tensor:
    axis = axis_of(dim, y.rank)
    return _trapezoids(y, spacing, axis).cumsum(axis)


def _covariance(x: Tensor, correction: Number, counts: Tensor | None, reliability: Tensor | None) -> Tensor:
    aten, rows = x.builder, x if x.rank == 2 else reshape(x, [1, x.numel()])
    rows = rows.to(dtypes.FLOAT32) if rows.dtype.is_integral else rows
    weights = aten.full([rows.size(1)], 1, dtype=dtypes.real_of(rows.dtype))
    for factor in (counts, reliability):
        weights = weights if factor is None else weights * factor
    total = sum_over(weights, [0])
    centered = rows - sum_over(rows * weights, [1], True) / total
    lost = correction if reliability is None else sum_over(weights * reliability, [0]) / total * correction
    return centered @ adjoint(centered * weights) / (total - lost).clamp(0)


def _number_if_single(matrix: Tensor) -> Tensor:
    if matrix.shape[0] is None:
        raise Declined("the result has rank 0 for a single variable, and their count is known only at run time")
    return reshape(matrix, []) if matrix.shape[0] == 1 else matrix


@op("aten.cov", widen_halves=True)
def cov(aten: Builder, x: Tensor, correction: Number, counts: Tensor | None, reliability: Tensor | None) -> Tensor:
    return _number_if_single(_covariance(x, correction, counts, reliability))


@op("aten.corrcoef", widen_halves=True)
def corrcoef(aten: Builder, x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        raise Declined("is not implemented for complex numbers")
    matrix = _covariance(x, 1, None, None)
    spread = diagonal(matrix).sqrt()
    return _number_if_single((matrix / spread.unsqueeze(1) / spread).clamp(-1, 1))
