"""The QR factorization by Householder reflections, with LAPACK's signs, and products of such reflections."""

from __future__ import annotations

from torchopt._ops.common.matrices import (
    adjoint,
    column,
    column_numbers,
    diagonal_length,
    for_each_index,
    identity,
    row,
    row_numbers,
    upper_triangle,
)
from torchopt._ops.common.numeric import iota, part, sum_over
from torchopt._ops.pointwise.complex_numbers import conjugate, parts, squared_magnitude
from torchopt._ops.rules import products
from torchopt.api import Builder, Declined, Tensor, op
from torchopt.api.shapes import select

Pair = tuple[Tensor, Tensor]


def _reflected(x: Tensor, packed_column: Tensor, k: Tensor, weight: Tensor) -> Tensor:
    """(1 - weight v v^H) x, where v is 0 above row k, 1 in it, and `packed_column` below."""
    rows = row_numbers(packed_column)
    v = select(rows > k, packed_column, rows.eq(k))
    return x - weight * v * sum_over(conjugate(x.builder, v) * x, [x.rank - 2], True)


@op("aten.geqrf")
def geqrf(aten: Builder, a: Tensor) -> Pair:
    rows, columns, count, down = row_numbers(a), column_numbers(a), diagonal_length(a), [a.rank - 2]

    def step(k: Tensor, a: Tensor, weights: Tensor) -> list[Tensor]:
        current = select(rows >= k, column(a, k), 0.0)
        head = row(current, k)
        real_head = parts(head)[0] if a.dtype.is_complex else head
        scale = current.abs().amax(down, True)
        length = sum_over(squared_magnitude(current / scale), down, True).sqrt() * scale
        finished = (current.eq(0) | (rows.eq(k) & current.eq(real_head))).amin(down, True)
        is_negative = (real_head < 0) | (real_head.reciprocal() < 0)  # -0.0 too, without a bit cast
        new_head = select(finished, real_head, select(is_negative, length, -length))
        weight = select(finished, 0.0, (new_head - head) / new_head)
        below = select(finished, 0.0, current / (head - new_head))
        packed = select(rows > k, below, new_head)
        updated = select(columns > k, _reflected(a, below, k, conjugate(aten, weight)), a)
        recorded = select(iota(aten, count).eq(k), weight.squeeze(a.rank - 1), weights)
        return [select(columns.eq(k) & (rows >= k), packed, updated), recorded]

    packed, weights = for_each_index(count, [a, aten.full([*a.sizes()[:-2], count], 0, dtype=a.dtype)], step)
    return packed, weights


def _apply(packed: Tensor, weights: Tensor, x: Tensor, inverse: bool) -> Tensor:
    """Q x, or Q^H x."""
    weights = (conjugate(x.builder, weights) if inverse else weights).unsqueeze(weights.rank)

    def step(k: Tensor, x: Tensor) -> list[Tensor]:
        return [_reflected(x, column(packed, k), k, row(weights, k))]

    return for_each_index(weights.size(-2), [x], step, backward=not inverse)[0]


@op("aten.linalg_householder_product", "aten.orgqr")
def householder_product(aten: Builder, packed: Tensor, weights: Tensor) -> Tensor:
    return _apply(packed, weights, identity(packed, packed.size(-1)), inverse=False)


@op("aten.ormqr")
def ormqr(aten: Builder, packed: Tensor, weights: Tensor, x: Tensor, left: bool, transpose: bool) -> Tensor:
    if left:
        return _apply(packed, weights, x, transpose)
    return adjoint(_apply(packed, weights, adjoint(x), not transpose))


@op("aten.linalg_qr", type_rule=products.qr, on_demand=True)
def qr(aten: Builder, a: Tensor, mode: str) -> Pair:
    if mode not in ("reduced", "complete", "r"):
        raise Declined("its `mode` is not one of the constants that PyTorch has")
    packed, weights = geqrf(aten, a)
    inner = a.size(-2) if mode == "complete" else diagonal_length(a)
    q = aten.full([0], 0, dtype=a.dtype) if mode == "r" else _apply(packed, weights, identity(a, inner), inverse=False)
    return q, upper_triangle(part(packed, -2, 0, inner))


@op("aten.qr")
def old_qr(aten: Builder, a: Tensor, reduced: bool) -> Pair:
    return aten.linalg_qr(a, "reduced" if reduced else "complete")
