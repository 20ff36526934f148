"""Reductions, scans and sorting."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import INT64, DType, real_of
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.promotion import result_type
from torchopt._core.facts.shapes import (
    replaced,
)
from torchopt._core.facts.types import TensorType, format_shape, tensor_type
from torchopt._ops.rules.common import (
    Flag,
    Int,
    Ints,
    Number,
    Shape,
    axes,
    axis,
    broadcast,
    dtype_of,
    flag,
    floating,
    ranked,
    size_of,
)

Dims = Int | Ints | None
Pair = tuple[TensorType, TensorType]


def reduced(shape: Shape, dims: Dims, keepdim: Flag) -> Shape:
    """`shape` after a reduction. None or an empty list stands for all dimensions."""
    listed: Any = [] if dims is None else dims if isinstance(dims, list | tuple) else [dims]
    chosen = axes(listed, len(shape)) or range(len(shape))
    if flag(keepdim):
        return tuple(1 if index in chosen else size for index, size in enumerate(shape))
    return tuple(size for index, size in enumerate(shape) if index not in chosen)


def _accumulated(x: TensorType, dtype: Int | None) -> DType:
    return dtype_of(dtype, INT64 if x.dtype.is_integral else x.dtype)


def sum_over(x: TensorType, dims: Dims, keepdim: Flag, dtype: Int | None) -> TensorType:
    return tensor_type(reduced(x.sizes, dims, keepdim), _accumulated(x, dtype))


def sum_all(x: TensorType, dtype: Int | None) -> TensorType:
    return sum_over(x, None, False, dtype)


def trace(x: TensorType) -> TensorType:
    ranked(x, 2)
    return sum_all(x, None)


def mean_over(x: TensorType, dims: Dims, keepdim: Flag, dtype: Int | None) -> TensorType:
    return tensor_type(reduced(x.sizes, dims, keepdim), dtype_of(dtype, x.dtype))


def mean_all(x: TensorType, dtype: Int | None) -> TensorType:
    return mean_over(x, None, False, dtype)


def primitive_reduction(x: TensorType, dims: Ints | None, dtype: Int | None) -> TensorType:
    return tensor_type(x.sizes if dims == [] else reduced(x.sizes, dims, False), dtype_of(dtype, x.dtype))


def primitive_sum(x: TensorType, dims: Ints | None, dtype: Int | None) -> TensorType:
    return primitive_reduction(x, dims, None).with_dtype(_accumulated(x, dtype))


def primitive_variance(x: TensorType, dims: Ints | None, _correction: Number, dtype: Int | None) -> TensorType:
    return primitive_reduction(x.with_dtype(real_of(x.dtype)), dims, dtype)


def extreme(x: TensorType, dims: Dims = None, keepdim: Flag = False) -> TensorType:
    return x.with_shape(reduced(x.sizes, dims, keepdim))


def extremes(x: TensorType, dim: Int | None, keepdim: Flag) -> Pair:
    return extreme(x, dim, keepdim), extreme(x, dim, keepdim)


def position(x: TensorType, dims: Dims, keepdim: Flag = False) -> TensorType:
    return tensor_type(reduced(x.sizes, dims, keepdim), INT64)


def extreme_and_position(x: TensorType, dim: Int, keepdim: Flag) -> Pair:
    return extreme(x, dim, keepdim), position(x, dim, keepdim)


def kthvalue(x: TensorType, _k: Int, dim: Int, keepdim: Flag) -> Pair:
    return extreme_and_position(x, dim, keepdim)


def truth(x: TensorType, dims: Dims = None, keepdim: Flag = False) -> TensorType:
    shape = x.sizes if dims == [] else reduced(x.sizes, dims, keepdim)
    return tensor_type(shape, x.dtype if x.dtype is dtypes.UINT8 else dtypes.BOOL)


def logsumexp(x: TensorType, dims: Ints, keepdim: Flag) -> TensorType:
    return tensor_type(reduced(x.sizes, dims, keepdim), floating(x.dtype))


def spread(x: TensorType, dims: Dims, _correction: Any, keepdim: Flag) -> TensorType:
    return tensor_type(reduced(x.sizes, dims, keepdim), real_of(x.dtype))


def spread_of_all(x: TensorType, _setting: Any) -> TensorType:
    return spread(x, None, None, False)


def spread_and_mean(x: TensorType, dims: Dims, correction: Any, keepdim: Flag) -> Pair:
    return spread(x, dims, correction, keepdim), extreme(x, dims, keepdim)


def spread_and_mean_of_all(x: TensorType, unbiased: Flag) -> Pair:
    return spread_and_mean(x, None, unbiased, False)


def norm(x: TensorType, _order: Any, dims: Dims, keepdim: Flag, dtype: Int | None = None) -> TensorType:
    return tensor_type(reduced(x.sizes, dims, keepdim), real_of(dtype_of(dtype, x.dtype)))


def frobenius_norm(x: TensorType, dims: Ints, keepdim: Flag) -> TensorType:
    return norm(x, 2, dims, keepdim)


def distance(x: TensorType, other: TensorType, _order: Number) -> TensorType:
    broadcast(x.sizes, other.sizes)
    return tensor_type((), real_of(result_type(x, other)))


def cosine_similarity(x: TensorType, other: TensorType, dim: Int, _eps: Number) -> TensorType:
    return tensor_type(reduced(broadcast(x.sizes, other.sizes), dim, False), result_type(x, other))


def scan(x: TensorType, dim: Int, dtype: Int | None) -> TensorType:
    axis(dim, x.rank)
    return tensor_type(x.sizes, _accumulated(x, dtype))


def logcumsumexp(x: TensorType, dim: Int) -> TensorType:
    return sort(x, dim)[0]


def renorm(x: TensorType, _order: Number, dim: Int, _limit: Number) -> TensorType:
    return sort(x, dim)[0]


def sort(x: TensorType, dim: Int, *_: Any) -> Pair:
    axis(dim, x.rank)
    return x.with_shape(x.sizes), x.with_dtype(INT64)


def stable_sort(x: TensorType, _stable: Flag | None, dim: Int, _descending: Flag) -> Pair:
    return sort(x, dim)


def argsort(x: TensorType, dim: Int, _descending: Flag) -> TensorType:
    return sort(x, dim)[1]


def topk(x: TensorType, k: Int, dim: Int, *_: Any) -> Pair:
    at, count = axis(dim, x.rank), size_of(k)
    if not x.rank:
        return sort(x, dim)
    if isinstance(count, int) and isinstance(size := x.sizes[at], int) and count > size:
        raise TypeConflict(f"cannot take the top {count} in dimension {at} of {format_shape(x.sizes)}")
    return sort(x.with_shape(replaced(x.sizes, at, count)), at)
