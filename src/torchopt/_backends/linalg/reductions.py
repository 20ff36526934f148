"""Reductions along any axes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from torchopt._backends.linalg.emitter import Access, Array, Emitter, Size, axis_of
from torchopt._backends.linalg.movement import reshape, size_list
from torchopt._backends.linalg.numbers import Num, extreme, maximum, minimum, select, widened
from torchopt._backends.linalg.registry import lowering
from torchopt._facts import dtypes
from torchopt._facts.dtypes import DType


def _axes(x: Array, dims: Any) -> list[int]:
    """None and the empty list mean every axis."""
    dims = [] if dims is None else [dims] if type(dims) in (int, Num) else size_list(dims)
    return sorted({axis_of(dim, x.rank) for dim in dims} if dims and x.rank else range(x.rank))


def _start(emit: Emitter, x: Array, axes: list[int], value: Any, dtype: DType) -> tuple[Array, Access]:
    kept = [axis for axis in range(x.rank) if axis not in axes]
    return emit.full([emit.size(x, axis) for axis in kept], value, dtype), kept


def _restore_axes(emit: Emitter, result: Array, x: Array, axes: list[int]) -> Array:
    """Puts the reduced axes back as 1, if the op's result has them."""
    if emit.result.rank == result.rank:
        return result
    return reshape(emit, result, [1 if axis in axes else size for axis, size in enumerate(emit.sizes(x))])


def _reduce(emit: Emitter, x: Array, dims: Any, start: Any, dtype: DType, combine: Callable[[Num, Num], Num]) -> Array:
    axes, wanted = _axes(x, dims), emit.result.dtype
    total, kept = _start(emit, x, axes, start, dtype)
    if 0 not in x.shape:
        inputs = [(x, range(x.rank))]
        total = emit.generic(inputs, [(total, kept)], lambda v, acc: combine(v.to(wanted).to(dtype), acc), axes)[0]
    return _restore_axes(emit, emit.convert(total, wanted), x, axes)


@lowering("sum.dim_IntList")
def total(emit: Emitter, x: Array, dims: Any, *_options: Any) -> Array:
    return _reduce(emit, x, dims, 0, widened(emit.result.dtype), operator.add)


@lowering("prod.dim_int")
def product(emit: Emitter, x: Array, dim: Any, *_options: Any) -> Array:
    return _reduce(emit, x, dim, 1, widened(emit.result.dtype), operator.mul)


def _require_elements(emit: Emitter, x: Array, axes: list[int]) -> None:
    for axis in axes:
        emit.require(emit.size(x, axis) > 0, "an empty dimension has no largest or smallest element")


def _extremum(largest: bool, emit: Emitter, x: Array, dims: Any = None, _keep: bool = False) -> Array:
    _require_elements(emit, x, _axes(x, dims))
    start = extreme(x.dtype, not largest, emit.shared.finite_only)
    return _reduce(emit, x, dims, start, x.dtype, maximum if largest else minimum)


def beats(value: Num, best: Num, largest: bool) -> Num:
    """Whether `value` takes the place of an earlier `best`. The first NaN wins."""
    value, best = value.to(widened(value.dtype)), best.to(widened(best.dtype))
    better = value > best if largest else value < best
    return better | (value.is_nan() & best.eq(best)) if value.dtype.is_float else better


def _with_index(largest: bool, emit: Emitter, x: Array, dim: Any, _keep: bool) -> list[Array]:
    axes = _axes(x, dim)
    _require_elements(emit, x, axes)
    sizes = emit.sizes(x)

    def body(value: Num, best: Num, best_at: Num) -> list[Num]:
        at: Size = 0
        for axis in axes:
            at = emit.index(axis) + at * sizes[axis] if axis != axes[0] else emit.index(axis)
        wins = beats(value, best, largest)
        return [select(wins, value, best), select(wins, emit.number(at, dtypes.INT64), best_at)]

    start = extreme(x.dtype, not largest, emit.shared.finite_only)
    outputs = [_start(emit, x, axes, start, x.dtype), _start(emit, x, axes, 0, dtypes.INT64)]
    return [_restore_axes(emit, found, x, axes) for found in emit.generic([(x, range(x.rank))], outputs, body, axes)]


def _index_only(largest: bool, emit: Emitter, x: Array, dim: Any, keep: bool) -> Array:
    return _with_index(largest, emit, x, dim, keep)[1]


for _name, _largest in (("max", True), ("min", False)):
    lowering(_name, "a" + _name)(partial(_extremum, _largest))
    lowering(_name + ".dim")(partial(_with_index, _largest))
    lowering("arg" + _name)(partial(_index_only, _largest))
