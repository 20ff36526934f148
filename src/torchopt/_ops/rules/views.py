"""Ops that show the same elements in another shape or order."""

from __future__ import annotations

import math
from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.shapes import (
    from_the_start,
    if_negative,
    replaced,
    slice_bounds,
    view_sizes,
    window_count,
)
from torchopt._core.facts.sizes import at_most, larger, product, smaller
from torchopt._core.facts.types import TensorType, format_shape, tensor_type
from torchopt._ops.rules.common import (
    Int,
    Ints,
    Shape,
    at_least,
    axes,
    axis,
    differ,
    dtype_of,
    expanded_to,
    known,
    numel,
    positive,
    quotient,
    ranked,
    shape_of,
    size_of,
    unified,
)


def identical(x: TensorType, *_: Any) -> TensorType:
    return tensor_type(x.sizes, x.dtype)


def _reshaped(shape: Shape, sizes: Ints) -> Shape:
    if sizes.count(-1) > 1:
        raise TypeConflict(f"only one size may be -1 in {format_shape(sizes)}")
    wanted = [-1 if size == -1 else size_of(size) for size in sizes]
    fixed = [size for size in wanted if isinstance(size, int) and size >= 0]
    count, given, unknowns = product(shape), math.prod(fixed), len(wanted) - len(fixed)
    if not isinstance(count, int):
        fits = bool(unknowns) or given % math.prod(size for size in shape if isinstance(size, int)) == 0
    elif unknowns and given:
        fits = count % given == 0
        if unknowns == 1 or count == given:
            wanted = [size if size in fixed else count // given for size in wanted]
    else:
        fits = count == given
    if not fits:
        raise TypeConflict(f"cannot view {format_shape(shape)} as {format_shape(sizes)}: the element counts differ")
    return view_sizes(count, wanted)


def view(x: TensorType, sizes: Ints, *_: Any) -> TensorType:
    return x.with_shape(_reshaped(x.sizes, sizes))


def view_as(x: TensorType, other: TensorType) -> TensorType:
    return view(x, other.sizes)


def view_dtype(x: TensorType, code: Int) -> TensorType:
    dtype = dtype_of(code)
    old, new = max(x.dtype.bits, 8), max(dtype.bits, 8)
    if old == new:
        return x.with_dtype(dtype)
    *outer, last = at_least(x, 1)
    size = product([last, old // new]) if old > new else quotient(last, new // old, "the last size")
    return tensor_type((*outer, size), dtype)


def view_as_real(x: TensorType) -> TensorType:
    return tensor_type((*x.sizes, 2), dtypes.real_of(x.dtype))


def view_as_complex(x: TensorType) -> TensorType:
    if differ(at_least(x, 1)[-1], 2):
        raise TypeConflict(f"the last size must be 2, but the shape is {format_shape(x.sizes)}")
    return tensor_type(x.sizes[:-1], dtypes.complex_of(x.dtype))


def flatten(x: TensorType, start: Int, end: Int) -> TensorType:
    first, last = axis(start, x.rank), axis(end, x.rank)
    if first > last:
        raise TypeConflict(f"cannot flatten {format_shape(x.sizes)} from dimension {first} back to {last}")
    return x.with_shape((*x.sizes[:first], product(x.sizes[first : last + 1]), *x.sizes[last + 1 :]))


def ravel(x: TensorType) -> TensorType:
    return x.with_shape([numel(x)])


def unflatten(x: TensorType, dim: Int, sizes: Ints) -> TensorType:
    index = axis(dim, x.rank)
    return x.with_shape(replaced(x.sizes, index, *_reshaped(x.sizes[index : index + 1], sizes)))


def split_dim(x: TensorType, dim: Int, outer: Int) -> TensorType:
    return unflatten(x, dim, [outer, -1])


def unsqueeze(x: TensorType, dim: Int) -> TensorType:
    index = axis(dim, x.rank + 1)
    return x.with_shape((*x.sizes[:index], 1, *x.sizes[index:]))


def squeeze_dims(x: TensorType, dims: Ints) -> TensorType:
    chosen = axes(dims, x.rank)
    for index, size in enumerate(x.sizes):
        if index in chosen and not (isinstance(size, int) or at_most(2, size)):
            raise Undecidable(f"whether dimension {index} of {x.describe()} has size 1 is known only at run time")
    return x.with_shape(size for index, size in enumerate(x.sizes) if size != 1 or index not in chosen)


def squeeze_dim(x: TensorType, dim: Int) -> TensorType:
    return squeeze_dims(x, [dim])


def squeeze(x: TensorType) -> TensorType:
    return squeeze_dims(x, range(x.rank))


def drop_dims(x: TensorType, dims: Ints) -> TensorType:
    chosen = axes(dims, x.rank)
    return x.with_shape(size for index, size in enumerate(x.sizes) if index not in chosen)


def atleast_1d(x: TensorType) -> TensorType:
    return x.with_shape(x.sizes or (1,))


def atleast_2d(x: TensorType) -> TensorType:
    return x.with_shape((1,) * (2 - x.rank) + x.sizes)


def permute(x: TensorType, dims: Ints) -> TensorType:
    shape = x.sizes
    if len(dims) != len(shape):
        raise TypeConflict(f"cannot permute {format_shape(shape)} by {format_shape(dims)}: the lengths differ")
    return x.with_shape([shape[index] for index in axes(dims, len(shape))])


def transpose(x: TensorType, dim0: Int, dim1: Int) -> TensorType:
    sizes = list(x.sizes)
    a, b = axis(dim0, len(sizes)), axis(dim1, len(sizes))
    if a != b:
        sizes[a], sizes[b] = sizes[b], sizes[a]
    return x.with_shape(sizes)


def matrix_transpose(x: TensorType) -> TensorType:
    return x.with_shape(ranked(x, 0, 1, 2)[::-1])


def reverse_dims(x: TensorType) -> TensorType:
    return x.with_shape(x.sizes[::-1])


def transpose_last(x: TensorType) -> TensorType:
    return transpose(x, -2, -1) if x.rank else identical(x)


def move_dims(x: TensorType, sources: Ints, destinations: Ints) -> TensorType:
    if len(sources) != len(destinations):
        raise TypeConflict(f"cannot move the dimensions {format_shape(sources)} to {format_shape(destinations)}")
    moved = dict(zip(axes(destinations, x.rank), axes(sources, x.rank)))
    others = (index for index in range(x.rank) if index not in moved.values())
    return x.with_shape([x.sizes[moved[index] if index in moved else next(others)] for index in range(x.rank)])


def move_dim(x: TensorType, source: Int, destination: Int) -> TensorType:
    return move_dims(x, [source], [destination])


def expand(x: TensorType, sizes: Ints, *_: Any) -> TensorType:
    extra = len(sizes) - x.rank
    wanted = [
        size_of(if_negative(known(size), x.sizes[at - extra], known(size)) if at >= extra >= 0 else size)
        for at, size in enumerate(sizes)
    ]
    return x.with_shape(expanded_to(x.sizes, tuple(wanted)))


def expand_as(x: TensorType, other: TensorType) -> TensorType:
    return x.with_shape(expanded_to(x.sizes, other.sizes))


def with_sizes(x: TensorType, sizes: Ints, *_: Any) -> TensorType:
    return x.with_shape(shape_of(sizes))


def select(x: TensorType, dim: Int, index: Int) -> TensorType:
    at = axis(dim, len(at_least(x, 1)))
    size = x.sizes[at]
    if isinstance(size, int) and isinstance(index, int) and not -size <= index < size:
        raise TypeConflict(f"index {index} is out of range for dimension {at} of {format_shape(x.sizes)}")
    return x.with_shape(replaced(x.sizes, at))


def slice_(x: TensorType, dim: Int, start: Int | None, end: Int | None, step: Int) -> TensorType:
    at = axis(dim, len(at_least(x, 1)))
    first, last = (None if index is None else known(index) for index in (start, end))
    return x.with_shape(replaced(x.sizes, at, slice_bounds(x.sizes[at], first, last, positive(step, "the step"))[1]))


def narrow(x: TensorType, dim: Int, start: Int, length: Int) -> TensorType:
    at = axis(dim, len(at_least(x, 1)))
    size, first, count = x.sizes[at], start if isinstance(start, int) else 0, size_of(length)
    if isinstance(size, int) and (first < -size or at_most(size + 1, from_the_start(first, size) + count)):
        raise TypeConflict(f"cannot take {count} from {first} on in dimension {at} of {format_shape(x.sizes)}")
    return x.with_shape(replaced(x.sizes, at, count))


def diagonal(x: TensorType, offset: Int, dim1: Int, dim2: Int) -> TensorType:
    chosen = axes([dim1, dim2], len(at_least(x, 2)))
    rows, columns = (x.sizes[index] for index in chosen)
    shift = known(offset)
    length = larger(smaller(rows + smaller(shift, 0), columns - larger(shift, 0)), 0)
    return x.with_shape((*drop_dims(x, chosen).sizes, length))


def unfold(x: TensorType, dim: Int, size: Int, step: Int) -> TensorType:
    at, window, stride = axis(dim, x.rank), size_of(size), positive(step, "the step")
    length = x.sizes[at] if x.rank else 1
    if isinstance(length, int) and isinstance(window, int) and window > length:
        raise TypeConflict(f"a window of {window} does not fit dimension {at} of {format_shape(x.sizes)}")
    count = window_count(length, window, stride, 1, 0, 0, False)
    return x.with_shape((*replaced(x.sizes, at, count), window) if x.rank else (window,))


def _written(x: TensorType, part: TensorType, source: TensorType) -> TensorType:
    unified(source.sizes, part.sizes, "cannot write {} into a part of shape {}")
    return identical(x)


def slice_scatter(x: TensorType, source: TensorType, *where: Any) -> TensorType:
    return _written(x, slice_(x, *where), source)


def select_scatter(x: TensorType, source: TensorType, *where: Any) -> TensorType:
    return _written(x, select(x, *where), source)


def diagonal_scatter(x: TensorType, source: TensorType, *where: Any) -> TensorType:
    return _written(x, diagonal(x, *where), source)


def as_strided_scatter(x: TensorType, source: TensorType, *where: Any) -> TensorType:
    return _written(x, with_sizes(x, *where), source)
