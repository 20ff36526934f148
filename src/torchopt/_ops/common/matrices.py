"""Batches of matrices inside loops. Every step works on whole matrices under masks, so their shapes never change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchopt._ops.common.numeric import Number, holds, iota, positions_along
from torchopt.api import Declined, Tensor, dtypes
from torchopt.api.shapes import broadcast_sizes, expand, select, smaller


def row_numbers(x: Tensor) -> Tensor:
    return positions_along(x, -2)


def column_numbers(x: Tensor) -> Tensor:
    return positions_along(x, -1)


def row(x: Tensor, k: Tensor) -> Tensor:
    return x.index_select(x.rank - 2, k)


def column(x: Tensor, k: Tensor) -> Tensor:
    return x.index_select(x.rank - 1, k)


def transposed(x: Tensor) -> Tensor:
    return x.transpose(x.rank - 2, x.rank - 1)


def adjoint(x: Tensor) -> Tensor:
    return transposed(x).conj_physical() if x.dtype.is_complex else transposed(x)


def diagonal_length(x: Tensor) -> Number:
    return smaller(x.size(-2), x.size(-1))


def diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, x.rank - 2, x.rank - 1)


def lower_triangle(x: Tensor) -> Tensor:
    return select(row_numbers(x) >= column_numbers(x), x, 0.0)


def upper_triangle(x: Tensor) -> Tensor:
    return select(row_numbers(x) <= column_numbers(x), x, 0.0)


def symmetric(a: Tensor, triangle: str = "L", hermitian: bool = True) -> Tensor:
    """The matrices that one triangle of `a` stands for."""
    if triangle not in ("L", "l", "U", "u"):
        raise Declined("its `UPLO` is not one of the constants that PyTorch has")
    rows, columns = row_numbers(a), column_numbers(a)
    whole = select(
        rows >= columns if triangle in "Ll" else rows <= columns, a, adjoint(a) if hermitian else transposed(a)
    )
    return select(rows.eq(columns), a.real().to(a.dtype), whole) if hermitian and a.dtype.is_complex else whole


def identity(like: Tensor, columns: Number = None) -> Tensor:
    """Identity matrices with the batch, the rows and the dtype of `like`."""
    columns = like.size(-2) if columns is None else columns
    ones = row_numbers(like).eq(iota(like.builder, columns)).to(like.dtype)
    return expand(ones, [*like.sizes()[:-1], columns])


def batched_like(x: Tensor, other: Tensor) -> Tensor:
    """`x` with its batch broadcast against that of `other`."""
    return expand(x, [*broadcast_sizes(x.sizes()[:-2], other.sizes()[:-2]), *x.sizes()[-2:]])


def rows_in_order(x: Tensor, order: Tensor) -> Tensor:
    """Row i of the result is row order[..., i, 0] of `x`."""
    return x.gather(x.rank - 2, expand(order, x.sizes()))


def exchange(numbers: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The order that swaps two positions."""
    return select(numbers.eq(first), second, select(numbers.eq(second), first, numbers))


def for_each_index(
    count: Number, initial: Sequence[Tensor], body: Callable[..., Sequence[Tensor]], backward: Any = False
) -> Sequence[Tensor]:
    """A loop whose `body(k, *carried)` gets its index as a tensor of one element."""
    aten = initial[0].builder
    if count == 0 or all(0 in x.shape for x in initial):
        return initial

    def step(_: Any, k: Tensor, *carried: Tensor) -> list[Tensor]:
        return [k + (-1 if backward else 1), *body(k, *carried)]

    return aten.loop(count, [aten.full([1], count - 1 if backward else 0, dtype=dtypes.INT64), *initial], step)[1:]


def first_failure(failed: Tensor) -> Tensor:
    """LAPACK's `info`: the position, counted from 1, of the first true element on the last axis, or 0."""
    last = failed.rank - 1
    flags = failed.to(dtypes.INT32).constant_pad_nd([1, 0])
    return flags.argmax(last).to(dtypes.INT32)


def checked(info: Tensor, check: bool, message: str) -> Tensor:
    if check:
        info.builder.require(holds(info.eq(0).all()), message)
    return info
