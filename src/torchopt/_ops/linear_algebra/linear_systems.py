"""Triangular systems, the LU and Cholesky factorizations, and the solutions and determinants that they give."""

from __future__ import annotations

import math
from typing import Any

from torchopt._ops.common.matrices import (
    adjoint,
    batched_like,
    checked,
    column,
    column_numbers,
    diagonal,
    diagonal_length,
    exchange,
    first_failure,
    for_each_index,
    identity,
    lower_triangle,
    row,
    row_numbers,
    rows_in_order,
    transposed,
    upper_triangle,
)
from torchopt._ops.common.numeric import NAN, alias, iota, part, product_along, sum_over
from torchopt._ops.pointwise.complex_numbers import parts
from torchopt._ops.rules import products
from torchopt.api import Builder, Declined, Tensor, declare, dtypes, op
from torchopt.api.shapes import expand, select

Results = tuple[Tensor, ...]
_SINGULAR = "the matrix is singular"
_INDEFINITE = "the matrix is not positive-definite"

alias("aten.det", "aten.linalg_det")
alias("aten.slogdet", "aten.linalg_slogdet")


def substitute(a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """Solves a x = b, reading only one triangle of `a`."""
    numbers = row_numbers(b)

    def step(k: Tensor, x: Tensor) -> list[Tensor]:
        weights = column(a, k)
        solved = row(x, k) if unit else row(x, k) / row(weights, k)
        pending = numbers < k if upper else numbers > k
        return [select(pending, x - weights * solved, select(numbers.eq(k), solved, x))]

    return for_each_index(a.size(-1), [batched_like(b, a)], step, backward=bool(upper))[0]


@op("aten.linalg_solve_triangular")
def solve_triangular(aten: Builder, a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    if left:
        return substitute(a, b, upper, unit)
    return transposed(substitute(transposed(a), transposed(b), not upper, unit))


@op("aten.triangular_solve")
def triangular_solve(aten: Builder, b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool) -> Results:
    return substitute(transposed(a) if transpose else a, b, bool(upper) != bool(transpose), unit), batched_like(a, b)


def _factor(a: Tensor, pivot: bool = True) -> Results:
    """Gaussian elimination with LAPACK's choice of pivots: the packed factors, and the pivots counted from 1."""
    aten, rows, columns, count = a.builder, row_numbers(a), column_numbers(a), diagonal_length(a)

    def step(k: Tensor, a: Tensor, pivots: Tensor) -> list[Tensor]:
        chosen = k
        if pivot:
            candidates = column(a, k)
            size = aten.add(*(x.abs() for x in parts(candidates))) if a.dtype.is_complex else candidates.abs()
            chosen = select(rows >= k, size, -1.0).argmax(a.rank - 2, True)
            a = rows_in_order(a, exchange(rows, k, chosen))
        top = row(a, k)
        corner = column(top, k)
        multipliers = column(a, k) / select(corner.eq(0), 1.0, corner)
        eliminated = select(columns.eq(k), multipliers, a - multipliers * top)
        recorded = select(iota(aten, count, 1).eq(k), chosen + 1, pivots)
        return [select((rows > k) & (columns >= k), eliminated, a), recorded]

    packed, pivots = for_each_index(count, [a, aten.full([*a.sizes()[:-2], count, 1], 0, dtype=dtypes.INT64)], step)
    return packed, pivots.squeeze(a.rank - 1).to(dtypes.INT32)


def _row_order(pivots: Tensor, length: Any, undo: bool = False) -> Tensor:
    """The order of rows, as a column, that the pivots' swaps add up to; or the order that undoes them."""
    numbers = iota(pivots.builder, length, 1)
    partners = (pivots.to(dtypes.INT64) - 1).unsqueeze(pivots.rank)

    def step(k: Tensor, order: Tensor) -> list[Tensor]:
        return [rows_in_order(order, exchange(numbers, k, row(partners, k)))]

    return for_each_index(pivots.size(-1), [expand(numbers, [*pivots.sizes()[:-1], length, 1])], step, undo)[0]


@op("aten.linalg_lu_factor_ex")
def lu_factor_ex(aten: Builder, a: Tensor, pivot: bool, check: bool) -> Results:
    packed, pivots = _factor(a, pivot)
    return packed, pivots, checked(first_failure(diagonal(packed).eq(0)), check, _SINGULAR)


@op("aten._lu_with_info")
def lu_with_info(aten: Builder, a: Tensor, pivot: bool, check: bool) -> Results:
    return lu_factor_ex(aten, a, pivot, False)


@op("aten.linalg_lu_factor")
def lu_factor(aten: Builder, a: Tensor, pivot: bool) -> Results:
    return _factor(a, pivot)


@op("aten.lu_unpack")
def lu_unpack(aten: Builder, packed: Tensor, pivots: Tensor, unpack_data: bool, unpack_pivots: bool) -> Results:
    permutation = lower = upper = aten.full([0], 0, dtype=packed.dtype)
    if unpack_pivots:
        permutation = transposed(_row_order(pivots, packed.size(-2))).eq(row_numbers(packed)).to(packed.dtype)
    if unpack_data:
        count = diagonal_length(packed)
        lower, upper = part(packed, -1, 0, count), upper_triangle(part(packed, -2, 0, count))
        lower = select(row_numbers(lower).eq(column_numbers(lower)), 1.0, lower_triangle(lower))
    return permutation, lower, upper


@op("aten.linalg_lu")
def lu(aten: Builder, a: Tensor, pivot: bool) -> Results:
    packed, pivots = _factor(a, pivot)
    return lu_unpack(aten, packed, pivots, True, pivot)


@op("aten.linalg_lu_solve")
def lu_solve(aten: Builder, packed: Tensor, pivots: Tensor, b: Tensor, left: bool, use_adjoint: bool) -> Tensor:
    if not left:
        return adjoint(lu_solve(aten, packed, pivots, adjoint(b), True, not use_adjoint))
    order, b = _row_order(pivots, packed.size(-1), undo=bool(use_adjoint)), batched_like(b, packed)
    if not use_adjoint:
        return substitute(packed, substitute(packed, rows_in_order(b, order), upper=False, unit=True), upper=True)
    packed = adjoint(packed)
    x = substitute(packed, substitute(packed, b, upper=False), upper=True, unit=True)
    return rows_in_order(x, order)


@op("aten.lu_solve")
def old_lu_solve(aten: Builder, b: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
    return lu_solve(aten, packed, pivots, b, True, False)


@op("aten._linalg_solve_ex")
def solve_with_factors(aten: Builder, a: Tensor, b: Tensor, left: bool, check: bool) -> Results:
    packed, pivots, info = lu_factor_ex(aten, a, True, False)
    are_vectors = b.rank == 1 or b.shape == a.shape[:-1]
    pairs = list(zip(b.shape, a.shape)) if b.rank == a.rank - 1 > 1 else []
    if any(None in pair for pair in pairs) and all(None in pair or pair[0] == pair[1] for pair in pairs):
        raise Declined("whether `B` holds vectors or matrices depends on sizes known only at run time")
    x = lu_solve(aten, packed, pivots, b.unsqueeze(b.rank) if are_vectors else b, left, False)
    return x.squeeze(x.rank - 1) if are_vectors else x, packed, pivots, checked(info, check, _SINGULAR)


@op("aten.linalg_solve_ex")
def solve_ex(aten: Builder, a: Tensor, b: Tensor, left: bool, check: bool) -> Results:
    x, _, _, info = solve_with_factors(aten, a, b, left, check)
    return x, info


@op("aten.linalg_solve")
def solve(aten: Builder, a: Tensor, b: Tensor, left: bool) -> Tensor:
    return solve_with_factors(aten, a, b, left, False)[0]


@op("aten.linalg_inv_ex")
def inv_ex(aten: Builder, a: Tensor, check: bool) -> Results:
    return solve_ex(aten, a, identity(a), True, check)


@op("aten.linalg_inv", "aten.inverse")
def inv(aten: Builder, a: Tensor) -> Tensor:
    return inv_ex(aten, a, False)[0]


@op("aten.linalg_tensorinv")
def tensorinv(aten: Builder, a: Tensor, split: int) -> Tensor:
    leading, trailing = a.sizes()[:split], a.sizes()[split:]
    return inv(aten, a.view([math.prod(leading), math.prod(trailing)])).view([*trailing, *leading])


@op("aten.linalg_tensorsolve")
def tensorsolve(aten: Builder, a: Tensor, b: Tensor, last: list[int] | None) -> Tensor:
    moved = [dim % a.rank for dim in last or ()]
    a = a.permute([*(dim for dim in range(a.rank) if dim not in moved), *moved])
    unknowns = a.sizes()[b.rank :]
    return solve(aten, a.reshape([b.numel(), math.prod(unknowns)]), b.reshape([b.numel(), 1]), True).reshape(unknowns)


def _signed_diagonal(packed: Tensor, pivots: Tensor) -> Tensor:
    """Factors whose product is the determinant: each swap of rows negates one."""
    factors = diagonal(packed)
    return select(pivots.ne(column_numbers(pivots) + 1), -factors, factors)


def _factor_for_determinant(a: Tensor) -> Results:
    """PyTorch factors the transpose of a real, contiguous matrix, and its backward pass counts on that."""
    return _factor(a if a.dtype.is_complex else a.transpose(-1, -2))


@op("aten._linalg_det", type_rule=products.determinant_and_factors)
def det_with_factors(aten: Builder, a: Tensor) -> Results:
    packed, pivots = _factor_for_determinant(a)
    return product_along(_signed_diagonal(packed, pivots), a.rank - 2), packed, pivots


@op("aten.linalg_det", type_rule=products.determinant, on_demand=True)
def det(aten: Builder, a: Tensor) -> Tensor:
    return det_with_factors(aten, a)[0]


@op("aten._linalg_slogdet")
def slogdet_with_factors(aten: Builder, a: Tensor) -> Results:
    packed, pivots = _factor_for_determinant(a)
    factors = _signed_diagonal(packed, pivots)
    return product_along(factors.sgn(), a.rank - 2), sum_over(factors.abs().log(), [a.rank - 2]), packed, pivots


@op("aten.linalg_slogdet", type_rule=products.sign_and_logarithm)
def slogdet(aten: Builder, a: Tensor) -> Results:
    return slogdet_with_factors(aten, a)[:2]


@op("aten.logdet")
def logdet(aten: Builder, a: Tensor) -> Tensor:
    sign, magnitude = slogdet(aten, a)
    return sign.log() + magnitude if a.dtype.is_complex else select(sign < 0, NAN, magnitude)


@op("aten.linalg_cholesky_ex")
def cholesky_ex(aten: Builder, a: Tensor, upper: bool, check: bool) -> Results:
    columns = column_numbers(a)

    def step(k: Tensor, a: Tensor) -> list[Tensor]:
        current = column(a, k)
        corner = row(current, k)
        current = current / (parts(corner)[0] if a.dtype.is_complex else corner).sqrt()
        return [select(columns > k, a - current * adjoint(current), select(columns.eq(k), current, a))]

    factor = lower_triangle(for_each_index(a.size(-1), [adjoint(a) if upper else a], step)[0])
    info = first_failure(~(diagonal(factor).abs() > 0))
    return adjoint(factor) if upper else factor, checked(info, check, _INDEFINITE)


@op("aten.linalg_cholesky", "aten.cholesky")
def cholesky(aten: Builder, a: Tensor, upper: bool) -> Tensor:
    return cholesky_ex(aten, a, upper, False)[0]


@op("aten.cholesky_solve", "aten._cholesky_solve_helper")
def cholesky_solve(aten: Builder, b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = adjoint(factor) if upper else factor
    return substitute(adjoint(lower), substitute(lower, b, upper=False), upper=True)


@op("aten.cholesky_inverse")
def cholesky_inverse(aten: Builder, factor: Tensor, upper: bool) -> Tensor:
    return cholesky_solve(aten, identity(factor), factor, upper)


@op("aten._linalg_check_errors")
def check_errors(aten: Builder, info: Tensor, function: str, is_matrix: bool) -> Results:
    checked(info, True, f"{function}: the factorization could not be completed")
    return ()


declare("aten.det", type_rule=products.determinant)
declare("aten.slogdet", type_rule=products.sign_and_logarithm)
