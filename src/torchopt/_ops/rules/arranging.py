"""Ops that join, repeat, pad or shuffle elements into a new tensor."""

from __future__ import annotations

from functools import reduce
from typing import Any

from torchopt._core.facts.dtypes import INT64
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.promotion import result_type
from torchopt._core.facts.shapes import (
    replaced,
)
from torchopt._core.facts.sizes import larger, product
from torchopt._core.facts.types import TensorType, format_shape, join, tensor_type
from torchopt._ops.rules.common import (
    Int,
    Ints,
    at_least,
    axes,
    axis,
    known,
    numel,
    positive,
    quotient,
    ranked,
    shape_of,
    size_of,
    unified,
)
from torchopt._ops.rules.views import atleast_1d, atleast_2d, diagonal, identical, transpose, unsqueeze


def cat(tensors: list[TensorType], dim: Int) -> TensorType:
    if not tensors:
        raise TypeConflict("it needs at least one tensor")
    dtype, rank = result_type(*tensors), max(len(at_least(x, 1, "each tensor")) for x in tensors)
    # An empty tensor of rank 1 may be joined with tensors of any rank.
    shapes = [x.sizes for x in tensors if x.shape != (0,) and (rank == 1 or x.shape != (None,))]
    if not shapes:
        return tensor_type([0], dtype)
    at = axis(dim, rank)
    listed = ", ".join(map(format_shape, shapes))
    problem = f"cannot join {listed} along dimension {at}: the other sizes differ"
    if any(len(shape) != rank for shape in shapes):
        raise TypeConflict(problem)
    others = reduce(lambda a, b: unified(a, b, problem), (replaced(shape, at, 0) for shape in shapes))
    return tensor_type(replaced(others, at, sum(shape[at] for shape in shapes)), dtype)


def stack(tensors: list[TensorType], dim: Int) -> TensorType:
    shape = reduce(unified, (x.sizes for x in tensors)) if tensors else ()
    return cat([unsqueeze(x.with_shape(shape), dim) for x in tensors], dim)


def hstack(tensors: list[TensorType]) -> TensorType:
    return cat(list(map(atleast_1d, tensors)), 1 if tensors and tensors[0].rank > 1 else 0)


def vstack(tensors: list[TensorType]) -> TensorType:
    return cat(list(map(atleast_2d, tensors)), 0)


def column_stack(tensors: list[TensorType]) -> TensorType:
    return cat([x if x.rank > 1 else x.with_shape([numel(x), 1]) for x in tensors], 1)


def repeat(x: TensorType, repeats: Ints) -> TensorType:
    if len(repeats) < x.rank:
        raise TypeConflict(f"cannot repeat {format_shape(x.sizes)} by {format_shape(repeats)}: too few counts")
    return x.with_shape(map(product, zip((1,) * (len(repeats) - x.rank) + x.sizes, shape_of(repeats))))


def tile(x: TensorType, repeats: Ints) -> TensorType:
    return repeat(x, [*[1] * (x.rank - len(repeats)), *repeats])


def repeated_indices(repeats: TensorType, output_size: Int | None) -> TensorType:
    return repeats.with_shape([0 if repeats.sizes == (0,) else size_of(output_size)])


def repeat_interleave(x: TensorType, repeats: Int, dim: Int | None, output_size: Int | None) -> TensorType:
    shape = (numel(x),) if dim is None else at_least(x, 1)
    at = axis(dim or 0, len(shape))
    size = shape[at] * size_of(repeats)
    return x.with_shape(
        replaced(shape, at, size if isinstance(size, int) or output_size is None else size_of(output_size))
    )


def flip(x: TensorType, dims: Ints) -> TensorType:
    axes([dim for dim in dims if isinstance(dim, int)], x.rank)
    return identical(x)


def reordered(x: TensorType, *_: Any) -> TensorType:
    return identical(x)


def rot90(x: TensorType, turns: Int, dims: Ints) -> TensorType:
    if len(dims) != 2:
        raise TypeConflict(f"it rotates two dimensions, not {format_shape(dims)}")
    a, b = axes(dims, len(at_least(x, 2)))
    turned = transpose(x, a, b)
    return join(x, turned) if not isinstance(turns, int) else turned if turns % 2 else identical(x)


def pad(x: TensorType, amounts: Ints, *_: Any) -> TensorType:
    sizes = list(x.sizes)
    if len(amounts) % 2 or len(amounts) > 2 * len(sizes):
        raise TypeConflict(f"cannot pad {format_shape(sizes)} by {format_shape(amounts)}: give one pair a dimension")
    for index in range(len(amounts) // 2):
        size = sizes[-1 - index] = sizes[-1 - index] + sum(map(known, amounts[2 * index : 2 * index + 2]))
        if isinstance(size, int) and size < 0:
            raise TypeConflict(f"padding {format_shape(x.sizes)} by {format_shape(amounts)} gives a negative size")
    return x.with_shape(sizes)


def diag_embed(x: TensorType, offset: Int, dim1: Int, dim2: Int) -> TensorType:
    *batch, length = at_least(x, 1)
    chosen, side = axes([dim1, dim2], x.rank + 1), length + larger(known(offset), -known(offset))
    return x.with_shape([side if index in chosen else batch.pop(0) for index in range(x.rank + 1)])


def diag(x: TensorType, offset: Int) -> TensorType:
    return (diag_embed if len(ranked(x, 1, 2)) == 1 else diagonal)(x, offset, 0, 1)


def pixel_shuffle(x: TensorType, factor: Int) -> TensorType:
    *batch, channels, height, width = at_least(x, 3)
    scale = positive(factor, "the factor")
    channels = quotient(channels, product([scale, scale]), "the number of channels")
    return x.with_shape((*batch, channels, product([height, scale]), product([width, scale])))


def pixel_unshuffle(x: TensorType, factor: Int) -> TensorType:
    *batch, channels, height, width = at_least(x, 3)
    scale = positive(factor, "the factor")
    plane = quotient(height, scale, "the height"), quotient(width, scale, "the width")
    return x.with_shape((*batch, product([channels, scale, scale]), *plane))


def diff(x: TensorType, order: Int, dim: Int, before: TensorType | None, after: TensorType | None) -> TensorType:
    if order == 0:
        return identical(x)
    joined = cat([part for part in (before, x, after) if part is not None], dim)
    at = axis(dim, x.rank)
    return joined.with_shape(replaced(joined.sizes, at, larger(joined.sizes[at] - size_of(order), 0)))


def shape_as_tensor(x: TensorType) -> TensorType:
    return tensor_type([x.rank], INT64)
