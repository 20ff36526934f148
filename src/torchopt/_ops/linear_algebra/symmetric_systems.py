"""LDL factors of symmetric and Hermitian matrices, with Bunch and Kaufman's pivots in LAPACK's packed form."""

from __future__ import annotations

import math

from torchopt._ops.common.matrices import (
    batched_like,
    checked,
    column,
    column_numbers,
    diagonal,
    exchange,
    first_failure,
    for_each_index,
    lower_triangle,
    row,
    row_numbers,
    rows_in_order,
    symmetric,
    transposed,
)
from torchopt._ops.common.numeric import sum_over
from torchopt._ops.pointwise.complex_numbers import conjugate
from torchopt.api import Builder, Tensor, dtypes, op
from torchopt.api.shapes import select

_GROWTH_BOUND = (1 + math.sqrt(17)) / 8


def _magnitude(x: Tensor) -> Tensor:
    """As LAPACK measures a pivot."""
    return x.real().abs() + x.imag().abs() if x.dtype.is_complex else x.abs()


def _mirrored(x: Tensor, hermitian: bool) -> Tensor:
    """The entries across the diagonal from these."""
    return conjugate(x.builder, x) if hermitian else x


def _choose_pivot(rest: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """The row to bring up, and whether it joins row k in a block of two."""
    rows, down = row_numbers(rest), rest.rank - 2
    sizes = _magnitude(column(rest, k))
    own, below = row(sizes, k), select(rows > k, sizes, 0.0)
    rival, largest = below.argmax(down, True), below.amax([down], True)
    rival_sizes = sum_over(select(column_numbers(rest).eq(rival), _magnitude(rest), 0.0), [down + 1], True)
    rival_largest = select((rows >= k) & rows.ne(rival), rival_sizes, 0.0).amax([down], True)
    bound = largest * _GROWTH_BOUND
    stays = ~((own < bound) & (own < bound * (largest / rival_largest)))
    return select(stays, k, rival), ~stays & (rival_sizes.gather(down, rival) < rival_largest * _GROWTH_BOUND)


@op("aten.linalg_ldl_factor_ex")
def ldl_factor_ex(aten: Builder, a: Tensor, hermitian: bool, check: bool) -> tuple[Tensor, ...]:
    rows, columns, last = row_numbers(a), column_numbers(a), a.size(-1) - 1

    def step(k: Tensor, rest: Tensor, packed: Tensor, pivots: Tensor) -> list[Tensor]:
        chosen, pairs = _choose_pivot(rest, k)
        end, following = k + pairs.to(dtypes.INT64), (k + 1).clamp(None, last)
        order = exchange(rows, end, chosen)
        swapped = transposed(rows_in_order(transposed(rows_in_order(rest, order)), order))
        first, second = column(swapped, k), column(swapped, following)
        corner, coupling = row(first, k), row(first, following)
        across = _mirrored(coupling, hermitian)
        near, far = corner / across, row(second, following) / coupling
        divisor, alone = near * far - 1, first / select(corner.eq(0), 1.0, corner)
        by_first = select(pairs, (far * first - second) / (divisor * across), alone)
        by_second = select(pairs, (near * second - first) / (divisor * coupling), 0.0)
        factors = select(columns.eq(k), select(rows > end, by_first, first), select(rows > end, by_second, second))
        first_row, second_row = (transposed(_mirrored(x, hermitian)) for x in (first, second))
        reduced = swapped - by_first * first_row - by_second * second_row
        # The second column of a block was done with the first.
        pending = row(pivots, k).eq(0)
        return [
            select(pending, reduced, rest),
            select(pending & (columns >= k) & (columns <= end), factors, packed),
            select(pending & (rows >= k) & (rows <= end), select(pairs, -1 - chosen, chosen + 1), pivots),
        ]

    unset = aten.full([*a.sizes()[:-1], 1], 0, dtype=dtypes.INT64)
    _, packed, pivots = for_each_index(a.size(-1), [symmetric(a, hermitian=hermitian), a, unset], step)
    pivots = pivots.squeeze(a.rank - 1).to(dtypes.INT32)
    info = first_failure(diagonal(packed).eq(0) & (pivots > 0))
    return lower_triangle(packed), pivots, checked(info, check, "the matrix is singular")


@op("aten.linalg_ldl_factor")
def ldl_factor(aten: Builder, a: Tensor, hermitian: bool) -> tuple[Tensor, ...]:
    return ldl_factor_ex(aten, a, hermitian, False)[:2]


@op("aten.linalg_ldl_solve")
def ldl_solve(aten: Builder, packed: Tensor, pivots: Tensor, b: Tensor, hermitian: bool) -> Tensor:
    whole, rows, down = symmetric(packed, hermitian=hermitian), row_numbers(packed), packed.rank - 2
    pivots = pivots.to(dtypes.INT64).unsqueeze(pivots.rank)
    paired = pivots < 0
    opens = paired & (paired.to(dtypes.INT64).cumsum(down) % 2).eq(1)
    closes = paired & ~opens
    ends = rows + opens.to(dtypes.INT64)
    sources = select(closes, rows, pivots.abs() - 1)
    multipliers = select(rows > transposed(ends), packed, 0.0)

    def swapped(x: Tensor, k: Tensor) -> Tensor:
        return rows_in_order(x, exchange(rows, row(ends, k), row(sources, k)))

    def forward(k: Tensor, x: Tensor) -> list[Tensor]:
        x = swapped(x, k)
        return [x - column(multipliers, k) * row(x, k)]

    def backward(k: Tensor, x: Tensor) -> list[Tensor]:
        known = sum_over(_mirrored(column(multipliers, k), hermitian) * x, [x.rank - 2], True)
        return [swapped(select(rows.eq(k), x - known, x), k)]

    (x,) = for_each_index(packed.size(-1), [batched_like(b, packed)], forward)
    partner = ends - closes.to(dtypes.INT64)
    own, coupling = diagonal(packed).unsqueeze(down + 1), whole.gather(down + 1, partner)
    other = rows_in_order(own, partner) / coupling
    x = select(
        paired, (other * x - rows_in_order(x, partner)) / (own * other - _mirrored(coupling, hermitian)), x / own
    )
    return for_each_index(packed.size(-1), [x], backward, backward=True)[0]
