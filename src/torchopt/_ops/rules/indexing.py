"""Ops that read or write at positions given by a tensor, and those whose sizes depend on the data."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.choices import unknown
from torchopt._core.facts.dtypes import INT64
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.shapes import (
    replaced,
)
from torchopt._core.facts.types import TensorType, format_shape, tensor_type
from torchopt._ops.rules.common import (
    Flag,
    Int,
    Shape,
    axis,
    broadcast,
    constant,
    differ,
    expanded_to,
    flag,
    numel,
    ranked,
    size_of,
)


def _check_integers(index: TensorType) -> None:
    if not index.dtype.is_integral and index.numel not in (0, None):
        raise TypeConflict(f"indices must be integers, not {index.dtype}")


def _selected(x: TensorType, indices: list[TensorType | None]) -> Shape:
    """The shape of `x[indices]`."""
    indexed: list[int] = []
    common: Shape = ()
    at = 0
    for index in indices:
        if index is None:
            at += 1
            continue
        _check_integers(index)
        is_mask = index.dtype in (dtypes.BOOL, dtypes.UINT8)
        width = index.rank if is_mask else 1
        if is_mask and any(map(differ, index.sizes, x.sizes[at:])):
            raise TypeConflict(f"a mask of shape {format_shape(index.sizes)} does not fit {format_shape(x.sizes)}")
        common = broadcast(common, (0 if numel(index) == 0 else unknown(),) if is_mask else index.sizes)
        indexed += range(at, at + width)
        at += width
    if at > x.rank:
        raise TypeConflict(f"{at} indices are too many for {format_shape(x.sizes)}")
    kept = tuple(size for dim, size in enumerate(x.sizes) if dim not in indexed)
    # The new dimensions take the place of the indexed ones if those are adjacent, and else come first.
    place = indexed[0] if indexed and indexed[-1] - indexed[0] < len(indexed) else 0
    return kept[:place] + common + kept[place:]


def index(x: TensorType, indices: list[TensorType | None]) -> TensorType:
    return x.with_shape(_selected(x, indices))


def index_put(x: TensorType, indices: list[TensorType | None], values: TensorType, *_: Any) -> TensorType:
    expanded_to(values.sizes, _selected(x, indices))
    return x.with_shape(x.sizes)


def index_select(x: TensorType, dim: Int, index: TensorType) -> TensorType:
    at = axis(dim, x.rank)
    ranked(index, 0, 1, what="the index")
    _check_integers(index)
    return x.with_shape(replaced(x.sizes, at, numel(index)) if x.rank else ())


def gather(x: TensorType, dim: Int, index: TensorType, _sparse_grad: Flag) -> TensorType:
    axis(dim, x.rank)
    _check_integers(index)
    if max(x.rank, 1) != max(index.rank, 1) and index.numel not in (0, None):
        raise TypeConflict(f"the index {format_shape(index.sizes)} must have the rank of {format_shape(x.sizes)}")
    return x.with_shape(index.sizes)


def scatter(x: TensorType, dim: Int, index: TensorType, *_: Any) -> TensorType:
    gather(x, dim, index, False)
    return x.with_shape(x.sizes)


def write_slices(x: TensorType, dim: Int, index: TensorType, *_: Any) -> TensorType:
    index_select(x, dim, index)
    return x.with_shape(x.sizes)


def take(x: TensorType, index: TensorType) -> TensorType:
    return x.with_shape(index.sizes)


def put(x: TensorType, *_: Any) -> TensorType:
    return x.with_shape(x.sizes)


def embedding(weight: TensorType, indices: TensorType, *_: Any) -> TensorType:
    _check_integers(indices)
    return weight.with_shape((*indices.sizes, ranked(weight, 2, what="the weight")[1]))


def embedding_backward(grad: TensorType, _indices: TensorType, rows: Int, *_: Any) -> TensorType:
    return grad.with_shape((size_of(rows), *grad.sizes[-1:]))


def embedding_bag(weight: TensorType, indices: TensorType, offsets: TensorType, *rest: Any) -> tuple[TensorType, ...]:
    _scale_grad, mode, _sparse, _sample_weights, include_last_offset, *_ = rest
    (bags,), width = ranked(offsets, 1, what="the offsets"), ranked(weight, 2, what="the weight")[1]
    if bags != 0 and flag(include_last_offset):
        bags -= 1
    # The sizes of the three results that serve the backward pass depend on which kernel PyTorch picks.
    bookkeeping = tensor_type([None], dtypes.promote_types(indices.dtype, offsets.dtype))
    largest = bookkeeping.with_shape([bags, width]) if constant(mode) == 2 else bookkeeping
    return weight.with_shape([bags, width]), bookkeeping, bookkeeping, largest


def one_hot(x: TensorType, classes: Int) -> TensorType:
    return tensor_type((*x.sizes, None if classes == -1 else size_of(classes)), INT64)


def bucketize(x: TensorType, _boundaries: TensorType, out_int32: Flag, *_: Any) -> TensorType:
    return tensor_type(x.sizes, dtypes.INT32 if flag(out_int32) else INT64)


def searchsorted(boundaries: TensorType, x: TensorType, out_int32: Flag, *_: Any) -> TensorType:
    return bucketize(x, boundaries, out_int32)


def masked_select(x: TensorType, mask: TensorType) -> TensorType:
    return x.with_shape([0 if 0 in broadcast(x.sizes, mask.sizes) else None])


def nonzero(x: TensorType) -> TensorType:
    return tensor_type([0 if numel(x) == 0 else None, x.rank], INT64)


def nonzero_static(x: TensorType, size: Int, _fill: Int) -> TensorType:
    return tensor_type([size_of(size), x.rank], INT64)


def bincount(x: TensorType, weights: TensorType | None, minimum: Int) -> TensorType:
    if x.sizes == (0,):
        return tensor_type([size_of(minimum)], INT64)
    dtype = INT64 if weights is None else weights.dtype if weights.dtype is dtypes.FLOAT32 else dtypes.FLOAT64
    return tensor_type([None], dtype)


def histc(x: TensorType, bins: Int, *_: Any) -> TensorType:
    return x.with_shape([size_of(bins)])


def unique(x: TensorType, inverse: Flag, counts: Flag, dim: Int | None) -> tuple[TensorType, ...]:
    shapes: tuple[Any, ...]
    if dim is not None and x.rank:
        at = axis(dim, x.rank)
        shapes = replaced(x.sizes, at, None), x.sizes[at : at + 1], (None,)
    else:
        shapes = (None,), x.sizes if flag(inverse) else (0,), (None if flag(counts) else 0,)
    return x.with_shape(shapes[0]), tensor_type(shapes[1], INT64), tensor_type(shapes[2], INT64)


def unique_along(x: TensorType, dim: Int, _sorted: Flag, inverse: Flag, counts: Flag) -> tuple[TensorType, ...]:
    return unique(x, inverse, counts, dim)


def unique_elements(x: TensorType, _sorted: Flag, inverse: Flag, counts: Flag) -> tuple[TensorType, ...]:
    return unique(x, inverse, counts, None)
