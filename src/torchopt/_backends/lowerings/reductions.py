"""Reductions, scans, sorting and indexing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Site, axis, known, lowers
from torchopt._core.facts.dtypes import BOOL, INT32, INT64, widened
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, product
from torchopt._core.ir.graph import Value
from torchopt._core.ir.import_attributes import MAY_BE_EMPTY
from torchopt._core.rewrite.decompositions import Declined

_LONGEST_SUM, _BLOCK = 2048, 256
_SCATTER_KINDS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _at_least_1d(x: Array) -> Array:
    return x if x.rank else x.reshape([1])


@lowers("sum.dim_IntList", "add")
@lowers("prod.dim_int", "mul")
@lowers("amax", "max")
@lowers("amin", "min")
def _reduce(kind: str, site: Site, x: Array, dims: Any, keep: bool, *_: Any) -> Array:
    dims = dims if isinstance(dims, list) or dims is None else [dims]
    axes = [axis(dim, x.rank) for dim in dims] if dims and x.rank else range(x.rank)
    if kind in ("max", "min") and MAY_BE_EMPTY not in site.op.attributes:
        _expect_elements(x, axes)
    x, keep = x.to(site.dtype).to(widened(site.dtype) if kind in ("add", "mul") else site.dtype), known(keep, "keepdim")
    shape = [1 if dim in axes else size for dim, size in enumerate(x.shape) if keep or dim not in axes]
    if kind == "add" and x.dtype.is_float and not x.is_empty:
        x = _summed_in_blocks(x, sorted(axes))
    return site.emit.reduce(kind, x, axes, keep).to(site.dtype).reshape(shape)


def _summed_in_blocks(x: Array, dims: Sequence[int]) -> Array:
    """Partial sums of `x`, few enough to be added in a row: a long float sum drifts, and PyTorch's does not."""
    emit = x.emitter
    for dim in reversed(dims):
        while is_long_sum([length := x.shape[dim]]):
            block = next((n for n in range(_BLOCK, _BLOCK // 8, -1) if length % n == 0), _BLOCK)
            blocks = x.pad(dim, 0, -length % block).reshape(replaced(x.shape, dim, -(-length // block), block))
            x = emit.reduce("add", blocks, [dim + 1], keep=False)
        if is_long_sum([x.shape[other] for other in dims]):
            x = emit.reduce("add", x, [dim], keep=True)
    is_endless = not emit.holds("le", product(x.shape[dim] for dim in dims), _LONGEST_SUM)
    return emit.for_a_long_sum(x) if is_endless else x


def is_long_sum(lengths: Sequence[Any]) -> bool:
    return math.prod(length for length in lengths if type(length) is int) > _LONGEST_SUM


def _expect_elements(x: Array, dims: Sequence[int]) -> None:
    for dim in dims:
        x.emitter.expect("gt", x.shape[dim], 0, "an empty dimension has no largest or smallest element")


@lowers("argmax", "max")
@lowers("argmin", "min")
def _position(kind: str, site: Site, x: Array, dim: Any, keep: bool) -> Array:
    if dim is None or not x.rank:
        return _position_along(kind, x.reshape([x.numel]), 0).reshape([1] * len(site.shape))
    dim = axis(dim, x.rank)
    position = _position_along(kind, x, dim)
    return position.unsqueeze(dim) if known(keep, "keepdim") else position


def _position_along(kind: str, x: Array, dim: int) -> Array:
    _expect_elements(x, [dim])
    if x.shape[dim] == 1 or x.value is None:
        return x.emitter.full(replaced(x.shape, dim), 0, INT64)
    return x.emitter.position_of(kind, x.to(INT32) if x.dtype is BOOL else x, dim).counting_to(_last(x, dim))


def _last(x: Array, dim: int) -> int | None:
    return size - 1 if isinstance(size := x.shape[dim], int) else None


@lowers("cumsum", "add")
@lowers("cumprod", "mul")
def _scan(kind: str, site: Site, x: Array, dim: Any, *_: Any) -> Array:
    x, dim = x.to(site.dtype), axis(dim, x.rank)
    if not x.rank or x.shape[dim] == 1:
        return x
    x = x.to(widened(x.dtype))
    if x.dtype.is_float and not site.emit.holds("le", x.shape[dim], _LONGEST_SUM):
        x = site.emit.for_a_long_sum(x)
    return site.emit.scan(kind, x, dim).to(site.dtype)


@lowers("sort")
def _sort(site: Site, x: Array, dim: Any, descending: bool) -> Sequence[Array]:
    dim = axis(dim, x.rank)
    if not x.rank or x.shape[dim] == 1:
        return x, site.emit.full(x.shape, 0, INT64)
    values, indices = site.emit.sort(x.to(INT32) if x.dtype is BOOL else x, dim, known(descending, "the direction"))
    return values.to(x.dtype), indices.to(INT64).counting_to(_last(x, dim))


@lowers("sort.stable")
def _sort_stably(site: Site, x: Array, stable: Any, dim: Any, descending: bool) -> Sequence[Array]:
    return _sort(site, x, dim, descending)


def expect_in_range(site: Site, operand: Value, index: Array, lowest: Dim, end: Dim) -> None:
    """Proves that `index`, the array of `operand`, lies in the range. Else it is checked apart from its use."""
    emit = site.emit
    if not emit.has_assertions or index.is_empty:
        return
    limits = None if index.largest is None else (0, index.largest)
    if index.value is None:
        limits = index.splat, index.splat
    elif (values := emit.builder.values_of(operand)) is not None:
        limits = min(values), max(values)
    if not (limits and emit.holds("ge", limits[0], lowest) and emit.holds("lt", limits[1], end)):
        low, high = emit.array(lowest, INT64), emit.array(end, INT64)
        inside = partial(emit.map, lambda at: (at.to(INT64) >= low) & (at.to(INT64) < high), emit.unbroadcast(index))
        emit.check(inside, "an index is out of range")


def _expect_along(site: Site, at: int, index: Array, x: Array, dim: Any) -> None:
    expect_in_range(site, site.op.operands[at], index, 0, x.shape[axis(dim, x.rank)] if x.rank else 1)


@lowers("index_select")
def _index_select(site: Site, x: Array, dim: Any, index: Array) -> Array:
    _expect_along(site, 2, index, x, dim)
    return site.emit.take(x, axis(dim, x.rank), _at_least_1d(index)) if x.rank else x


@lowers("embedding")
def _embedding(site: Site, table: Array, index: Array, *_: Any) -> Array:
    _expect_along(site, 1, index, table, 0)
    return site.emit.take(table, 0, index)


@lowers("gather")
def _gather(site: Site, x: Array, dim: Any, index: Array, *_: Any) -> Array:
    _expect_within(index, x, axis(dim, x.rank))
    _expect_along(site, 2, index, x, dim)
    return site.emit.gather(_at_least_1d(x), axis(dim, x.rank), _at_least_1d(index)).reshape(index.shape)


def _expect_within(index: Array, x: Array, but_for: int | None) -> None:
    if max(index.rank, 1) != max(x.rank, 1):
        raise Declined("the index has another rank than the tensor")
    for dim, (size, limit) in enumerate(zip(index.shape, x.shape)):
        if dim != but_for:
            x.emitter.expect("le", size, limit, "the index is larger than the tensor")


@lowers("scatter.src", None)
@lowers("scatter_add", "add")
def _scatter(kind: str | None, site: Site, x: Array, dim: Any, index: Array, source: Array) -> Array:
    if index.is_empty:
        return x
    _expect_within(index, x, axis(dim, x.rank))
    _expect_within(index, source, None)
    _expect_along(site, 2, index, x, dim)
    index, source = _at_least_1d(index), _at_least_1d(source)
    for at, size in enumerate(index.shape):
        source = source.narrow(at, 0, size)
    dtype = widened(x.dtype) if kind in ("add", "mul") else x.dtype
    result = site.emit.scatter(kind, _at_least_1d(x).to(dtype), axis(dim, x.rank), index, source.to(dtype))
    return result.to(x.dtype).reshape(x.shape)


@lowers("scatter_reduce.two")
def _scatter_reduce(site: Site, x: Array, dim: Any, index: Array, source: Array, how: str, include_self: bool) -> Array:
    if how not in _SCATTER_KINDS or include_self is not True:
        raise Declined("")
    return _scatter(_SCATTER_KINDS[how], site, x, dim, index, source)
