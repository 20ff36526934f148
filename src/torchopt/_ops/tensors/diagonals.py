"""Diagonals, triangles and other strided patterns."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.numeric import scaled
from torchopt._ops.common.positions import place, spread, take, window_positions, windows
from torchopt._ops.rules import arranging, views
from torchopt.api import Builder, Declined, Tensor, Trait, dtypes, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    are_static,
    axis,
    expand,
    filled,
    flatten,
    iota,
    larger,
    merge_axes,
    move_axes,
    pad_axes,
    reshape,
    select,
    shifted,
    smaller,
)


def _distance(aten: Builder, rows: Size, columns: Size) -> Tensor:
    """Which diagonal each element of a matrix lies on."""
    return iota(aten, columns) - iota(aten, rows).unsqueeze(1)


@op("aten.tril", type_rule=arranging.reordered, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def tril(aten: Builder, x: Tensor, offset: Size) -> Tensor:
    return select(_distance(aten, x.size(-2), x.size(-1)) <= offset, x, 0)


@op("aten.triu", type_rule=arranging.reordered, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
def triu(aten: Builder, x: Tensor, offset: Size) -> Tensor:
    return select(_distance(aten, x.size(-2), x.size(-1)) >= offset, x, 0)


@op("aten.diagonal", type_rule=views.diagonal, on_demand=True)
@op("aten.diagonal_copy", type_rule=views.diagonal)
@op("aten.linalg_diagonal")
def diagonal(aten: Builder, x: Tensor, offset: Size, first: int, second: int) -> Tensor:
    rows, columns = x.size(first), x.size(second)
    top, left = larger(-offset, 0), larger(offset, 0)
    length = larger(smaller(rows - top, columns - left), 0)
    flat = merge_axes(move_axes(x, [first, second], [-2, -1]), x.rank - 2, 2)
    start, step = top * columns + left, columns + 1
    if are_static(start, step, length):
        return flat.slice(x.rank - 2, start, start + length * step, step)
    return take(flat, x.rank - 2, shifted(iota(aten, length) * step, start))


def _onto_diagonal(values: Tensor, rows: Size, columns: Size, offset: Size, elsewhere: Any) -> Tensor:
    top = smaller(larger(-offset, 0), rows)
    by_row = pad_axes(values, {values.rank - 1: (top, rows - top - values.size(-1))})
    return select(_distance(values.builder, rows, columns).eq(offset), by_row.unsqueeze(-1), elsewhere)


@op("aten.diag_embed", type_rule=arranging.diag_embed, on_demand=True)
def diag_embed(aten: Builder, x: Tensor, offset: Size, first: int, second: int) -> Tensor:
    size = x.size(-1) + larger(offset, -offset)
    return move_axes(_onto_diagonal(x, size, size, offset, 0), [-2, -1], [first, second])


@op("aten.diagonal_scatter", type_rule=views.diagonal_scatter)
def diagonal_scatter(aten: Builder, x: Tensor, values: Tensor, offset: Size, first: int, second: int) -> Tensor:
    matrices = move_axes(x, [first, second], [-2, -1])
    written = _onto_diagonal(values.to(x.dtype), x.size(first), x.size(second), offset, matrices)
    return move_axes(written, [-2, -1], [first, second])


@op("aten.diagonal_backward")
def diagonal_backward(aten: Builder, grad: Tensor, sizes: Sizes, *where: Any) -> Tensor:
    return diagonal_scatter(aten, filled(aten, sizes, 0, grad.dtype), grad, *where)


@op("aten.diag", type_rule=arranging.diag, traits=Trait.KEEPS_CONTIGUOUS)
def diag(aten: Builder, x: Tensor, offset: Size) -> Tensor:
    return aten.op("aten.diag_embed" if x.rank == 1 else "aten.diagonal", x, offset, 0, 1)


@op("aten.diagflat")
def diagflat(aten: Builder, x: Tensor, offset: Size) -> Tensor:
    return diag(aten, flatten(x), offset)


def _strided_positions(aten: Builder, sizes: Sizes, strides: Sizes, offset: Size | None) -> Tensor:
    positions = None if sizes else filled(aten, [], 0, dtypes.INT64)
    for size, stride in zip(sizes, strides):
        steps = scaled(iota(aten, size), stride)
        positions = steps if positions is None else positions.unsqueeze(-1) + steps
    assert positions is not None
    return shifted(positions, offset)


@op("aten.as_strided", "aten.as_strided_copy", type_rule=views.with_sizes)
def as_strided(aten: Builder, x: Tensor, sizes: Sizes, strides: Sizes, offset: Size | None) -> Tensor:
    """Reads `x` as if it were its own storage, in row-major order."""
    length = x.type.numel
    if length is not None and are_static(*sizes, *strides, offset) and 0 not in sizes:
        reach = (offset or 0) + sum((size - 1) * stride for size, stride in zip(sizes, strides))
        if reach >= length:
            raise Declined(f"it reads element {reach} of the storage, of which its input holds only {length}")
    return take(flatten(x), 0, _strided_positions(aten, sizes, strides, offset))


@op("aten.as_strided_scatter", type_rule=views.as_strided_scatter)
@op("prims.as_strided_scatter")
def as_strided_scatter(aten: Builder, x: Tensor, values: Tensor, *where: Any) -> Tensor:
    return reshape(place(flatten(x), 0, _strided_positions(aten, *where), values.to(x.dtype)), x.sizes())


@op("aten.unfold", type_rule=views.unfold, on_demand=True)
@op("aten.unfold_copy", type_rule=views.unfold)
def unfold(aten: Builder, x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    if not x.rank:
        return expand(x, [size])
    dim = axis(dim, x.rank)
    return move_axes(windows(x, dim, (x.size(dim) - size) // step + 1, size, step), [dim + 1], [-1])


@op("aten.unfold_backward")
def unfold_backward(aten: Builder, grad: Tensor, sizes: Sizes, dim: int, size: Size, step: Size) -> Tensor:
    if not sizes:
        return reshape(spread(grad, 0, iota(aten, size), 1), [])
    dim = axis(dim, len(sizes))
    positions = window_positions(grad, grad.size(dim), size, step)
    return spread(move_axes(grad, [-1], [dim + 1]), dim, positions, sizes[dim])
