"""Writes and reductions at given positions, in terms of `scatter.src` and `scatter_reduce.two`."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.positions import from_front
from torchopt._ops.rules import indexing
from torchopt.api import Builder, Declined, Tensor, Trait, dtypes, op
from torchopt.api.shapes import along, axis, expand, filled, flatten, reshape, sizes_with, value_range

_REDUCTIONS = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


def _reduce_into(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool) -> Tensor:
    aten, reduce = x.builder, _REDUCTIONS.get(reduce, reduce)
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise Declined(f"the reduction `{reduce}` is unknown")
    start = x
    if not include_self:
        neutral = value_range(x.dtype)[reduce == "amin"] if reduce in ("amax", "amin") else int(reduce == "prod")
        start = scatter_value(aten, x, dim, index, neutral)
    result = aten.op("aten.scatter_reduce.two", start, dim, index, source, reduce.replace("mean", "sum"), True)
    if reduce != "mean":
        return result
    counts = filled(aten, x.sizes(), int(include_self), dtypes.INT64)
    counts = _reduce_into(counts, dim, index, filled(aten, index.sizes(), 1, dtypes.INT64), "sum", True).clamp(1, None)
    return (result // counts).to(x.dtype) if x.dtype.is_integral else result / counts


@op("aten.scatter_reduce.two", traits=Trait.PRIMITIVE, type_rule=indexing.scatter, on_demand=True)
def scatter_reduce(
    aten: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if include_self and reduce in ("sum", "prod", "amax", "amin"):
        raise Declined("this form is a primitive")
    return _reduce_into(x, dim, index, source, reduce, include_self)


@op(
    "aten.scatter_add", "aten.scatter.reduce", type_rule=indexing.scatter, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True
)
def scatter_add(aten: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str = "add") -> Tensor:
    return _reduce_into(x, dim, index, source, reduce, True)


@op("aten.scatter.value", "aten.scatter.value_reduce", type_rule=indexing.scatter, traits=Trait.KEEPS_CONTIGUOUS)
def scatter_value(aten: Builder, x: Tensor, dim: int, index: Tensor, value: Any, reduce: str | None = None) -> Tensor:
    source = filled(aten, index.sizes(), value, x.dtype)
    if reduce is None:
        return aten.op("aten.scatter.src", x, dim, index, source)
    return _reduce_into(x, dim, index, source, reduce, True)


@op("aten.index_reduce", type_rule=indexing.write_slices)
def index_reduce(
    aten: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str | None, include_self: bool
) -> Tensor:
    if not x.rank:
        return reshape(index_reduce(aten, flatten(x), 0, index, source, reduce, include_self), [])
    dim, index = axis(dim, x.rank), flatten(index).to(dtypes.INT64)
    sizes = sizes_with(x, dim, index.size(0))
    index, source = expand(along(index, dim, x.rank), sizes), expand(source, sizes)
    if reduce is None:
        return aten.op("aten.scatter.src", x, dim, index, source)
    return _reduce_into(x, dim, index, source, reduce, include_self)


@op("aten.index_add", type_rule=indexing.write_slices)
def index_add(aten: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    source = source if alpha == 1 else source * filled(aten, [], alpha, x.dtype)
    return index_reduce(aten, x, dim, index, source, "sum", True)


@op("aten.index_copy", type_rule=indexing.write_slices)
def index_copy(aten: Builder, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_reduce(aten, x, dim, index, source, None, True)


@op("aten.index_fill.int_Scalar", "aten.index_fill.int_Tensor", type_rule=indexing.write_slices)
def index_fill(aten: Builder, x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    source = value.to(x.dtype) if isinstance(value, Tensor) else filled(aten, [], value, x.dtype)
    return index_copy(aten, x, dim, from_front(index, x.size(dim) if x.rank else 1), source)
