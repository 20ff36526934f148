"""Reductions, scans, sorting and indexing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._backends.arrays.array import Array, replaced
from torchopt._backends.arrays.emitter import widened
from torchopt._backends.arrays.registry import Site, axis, known, lowers
from torchopt._facts.dtypes import BOOL, INT32, INT64
from torchopt._rewrite.decompositions import Declined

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
    x = x.to(site.dtype).to(widened(site.dtype) if kind in ("add", "mul") else site.dtype)
    return site.emit.reduce(kind, x, axes, known(keep, "keepdim")).to(site.dtype)


@lowers("argmax", "max")
@lowers("argmin", "min")
def _position(kind: str, site: Site, x: Array, dim: Any, keep: bool) -> Array:
    if dim is None or not x.rank:
        return _position_along(kind, x.reshape([x.numel]), 0).reshape([1] * len(site.shape))
    dim = axis(dim, x.rank)
    position = _position_along(kind, x, dim)
    return position.unsqueeze(dim) if known(keep, "keepdim") else position


def _position_along(kind: str, x: Array, dim: int) -> Array:
    if x.shape[dim] == 1 or x.value is None:
        return x.emitter.full(replaced(x.shape, dim), 0, INT64)
    return x.emitter.position_of(kind, x.to(INT32) if x.dtype is BOOL else x, dim)


@lowers("cumsum", "add")
@lowers("cumprod", "mul")
def _scan(kind: str, site: Site, x: Array, dim: Any, *_: Any) -> Array:
    x, dim = x.to(site.dtype), axis(dim, x.rank)
    if not x.rank or x.shape[dim] == 1:
        return x
    return site.emit.scan(kind, x.to(widened(x.dtype)), dim).to(site.dtype)


@lowers("sort")
def _sort(site: Site, x: Array, dim: Any, descending: bool) -> Sequence[Array]:
    dim = axis(dim, x.rank)
    if not x.rank or x.shape[dim] == 1:
        return x, site.emit.full(x.shape, 0, INT64)
    values, indices = site.emit.sort(x.to(INT32) if x.dtype is BOOL else x, dim, known(descending, "the direction"))
    return values.to(x.dtype), indices


@lowers("sort.stable")
def _sort_stably(site: Site, x: Array, stable: Any, dim: Any, descending: bool) -> Sequence[Array]:
    return _sort(site, x, dim, descending)


@lowers("index_select")
def _index_select(site: Site, x: Array, dim: Any, index: Array) -> Array:
    return site.emit.take(x, axis(dim, x.rank), _at_least_1d(index)) if x.rank else x


@lowers("embedding")
def _embedding(site: Site, table: Array, index: Array, *_: Any) -> Array:
    return site.emit.take(table, 0, index)


@lowers("gather")
def _gather(site: Site, x: Array, dim: Any, index: Array, *_: Any) -> Array:
    return site.emit.gather(_at_least_1d(x), axis(dim, x.rank), _at_least_1d(index)).reshape(index.shape)


@lowers("scatter.src", None)
@lowers("scatter_add", "add")
def _scatter(kind: str | None, site: Site, x: Array, dim: Any, index: Array, source: Array) -> Array:
    if index.is_empty:
        return x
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
