"""Tensors made from sizes and numbers, and copies in another dtype."""

from __future__ import annotations

import math
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import dtype_or
from torchopt._ops.common.positions import coordinates, true_positions
from torchopt._ops.rules import arranging, creation, elementwise, views
from torchopt.api import Builder, Declined, DType, Scalar, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    are_static,
    expand,
    filled,
    flatten,
    iota,
    join,
    larger,
    reshape,
    select,
    stack,
)

_DTYPE_OF_KIND = {"bool": dtypes.BOOL, "int": dtypes.INT64, "float": dtypes.FLOAT32}


def _dtype_of_number(number: Any) -> DType:
    kind = number.value.type.kind if isinstance(number, Scalar) else type(number).__name__
    if kind not in _DTYPE_OF_KIND:
        raise Declined(f"cannot tell the dtype of a tensor made from a {kind}")
    return _DTYPE_OF_KIND[kind]


@op("aten.zeros", "aten.empty.memory_format", type_rule=creation.filled, traits=Trait.CONTIGUOUS, on_demand=True)
@op("aten._efficientzerotensor")
def zeros(aten: Builder, sizes: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return filled(aten, sizes, 0, dtype_or(dtype, dtypes.FLOAT32))


@op("aten.ones", type_rule=creation.filled, traits=Trait.CONTIGUOUS, on_demand=True)
def ones(aten: Builder, sizes: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return filled(aten, sizes, 1, dtype_or(dtype, dtypes.FLOAT32))


@op("aten.empty_strided", type_rule=creation.filled_with_extra, traits=Trait.GIVEN_STRIDES)
@op("aten.empty_permuted", type_rule=creation.filled_with_extra)
@op("prims.empty_strided", "prims.empty_permuted")
def empty_strided(aten: Builder, sizes: Sizes, _layout: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return zeros(aten, sizes, dtype)


@op("aten.full_like", type_rule=creation.full_like, traits=Trait.LIKE_INPUT)
@op("prims.full_like", traits=Trait.LIKE_INPUT)
def full_like(aten: Builder, x: Tensor, value: Any, dtype: int | None = None, *_: Any) -> Tensor:
    return filled(aten, x.sizes(), value, dtype_or(dtype, x.dtype))


@op("aten.zeros_like", "aten.empty_like", type_rule=creation.like, traits=Trait.LIKE_INPUT)
@op("aten.zero", type_rule=views.identical)
def zeros_like(aten: Builder, x: Tensor, dtype: int | None = None, *_: Any) -> Tensor:
    return full_like(aten, x, 0, dtype)


@op("aten.ones_like", type_rule=creation.like, traits=Trait.LIKE_INPUT)
def ones_like(aten: Builder, x: Tensor, dtype: int | None, *_: Any) -> Tensor:
    return full_like(aten, x, 1, dtype)


@op("aten.new_full", type_rule=creation.new_with_extra, traits=Trait.CONTIGUOUS)
def new_full(aten: Builder, x: Tensor, sizes: Sizes, value: Any, dtype: int | None, *_: Any) -> Tensor:
    return filled(aten, sizes, value, dtype_or(dtype, x.dtype))


@op("aten.new_zeros", "aten.new_empty", type_rule=creation.new, traits=Trait.CONTIGUOUS)
def new_zeros(aten: Builder, x: Tensor, sizes: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return new_full(aten, x, sizes, 0, dtype)


@op("aten.new_ones", type_rule=creation.new, traits=Trait.CONTIGUOUS)
def new_ones(aten: Builder, x: Tensor, sizes: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return new_full(aten, x, sizes, 1, dtype)


@op("aten.new_empty_strided", type_rule=creation.new_with_extra, traits=Trait.GIVEN_STRIDES)
def new_empty_strided(aten: Builder, x: Tensor, sizes: Sizes, _strides: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return new_full(aten, x, sizes, 0, dtype)


@op("prims.full", traits=Trait.CONTIGUOUS)
def prims_full(aten: Builder, sizes: Sizes, value: Any, dtype: int, *_: Any) -> Tensor:
    return filled(aten, sizes, value, dtypes.BY_CODE[dtype])


@op("aten.fill.Scalar", type_rule=views.identical, on_demand=True)
@op("prims.fill")
def fill(aten: Builder, x: Tensor, value: Any) -> Tensor:
    return full_like(aten, x, value)


@op("aten.fill.Tensor", type_rule=views.identical, on_demand=True)
@op("aten.copy", type_rule=elementwise.copy)
def copy(aten: Builder, x: Tensor, source: Tensor, *_: Any) -> Tensor:
    return expand(source.to(x.dtype), x.sizes())


@op("aten.scalar_tensor", type_rule=creation.scalar_tensor, traits=Trait.CONTIGUOUS)
def scalar_tensor(aten: Builder, value: Any, dtype: int | None, *_: Any) -> Tensor:
    return filled(aten, [], value, dtype_or(dtype, dtypes.FLOAT32))


@op(
    "aten.tensor",
    "aten.tensor.int",
    "aten.tensor.float",
    "aten.tensor.bool",
    type_rule=creation.from_data,
    traits=Trait.CONTIGUOUS,
)
@op(
    "aten.as_tensor.list",
    "aten.as_tensor.int",
    "aten.as_tensor.float",
    "aten.as_tensor.bool",
    type_rule=creation.from_data,
)
@op("prim.NumToTensor.bool", type_rule=creation.number_to_tensor, traits=Trait.CONTIGUOUS)
def tensor(aten: Builder, data: Any, dtype: int | None = None, *_: Any) -> Tensor:
    sizes, items = [], [data]
    while items and isinstance(items[0], list):
        sizes.append(len(items[0]))
        if any(not isinstance(row, list) or len(row) != sizes[-1] for row in items):
            raise Declined("the rows of the list differ in length")
        items = [item for row in items for item in row]
    if not items:
        return filled(aten, sizes, 0, dtype_or(dtype, dtypes.FLOAT32))
    natural = _dtype_of_number(items[0])
    wanted = dtype_or(dtype, natural)
    if len(items) == 1:
        return filled(aten, sizes, items[0], wanted)
    if are_static(*items):
        exact = dtypes.FLOAT64 if natural.is_float and wanted is not natural else natural
        return aten.constant(items, exact, sizes).to(wanted)
    return reshape(join([filled(aten, [1], item, wanted) for item in items], 0), sizes)


@op("aten._shape_as_tensor", type_rule=arranging.shape_as_tensor)
def shape_as_tensor(aten: Builder, x: Tensor) -> Tensor:
    return tensor(aten, x.sizes(), dtypes.INT64.code)


@op("aten.arange", type_rule=creation.arange_to, traits=Trait.CONTIGUOUS)
def arange(aten: Builder, end: Any, *options: Any) -> Tensor:
    return aten.op("aten.arange.start_step", 0, end, 1, *options)


@op("aten.arange.start", type_rule=creation.arange_from, traits=Trait.CONTIGUOUS)
def arange_from(aten: Builder, start: Any, end: Any, *options: Any) -> Tensor:
    return aten.op("aten.arange.start_step", start, end, 1, *options)


@op("aten._dim_arange")
def dim_arange(aten: Builder, x: Tensor, dim: int) -> Tensor:
    return iota(aten, x.size(dim))


@op("prims.iota", type_rule=creation.iota)
def prims_iota(aten: Builder, length: Size, start: Size, step: Size, dtype: int, *_: Any) -> Tensor:
    return aten.op("aten.arange.start_step", start, start + length * step, step, dtype)


def _evenly_spaced(aten: Builder, start: Any, end: Any, steps: Size, dtype: DType) -> Tensor:
    first, last = (x.to(dtype) if isinstance(x, Tensor) else filled(aten, [], x, dtype) for x in (start, end))
    index = iota(aten, steps, dtypes.real_of(dtype))
    step = (last - first) / larger(steps - 1, 1)
    # Each half is counted from its own end, so that both ends are exact.
    return select(index < larger(steps // 2, 1), first + step * index, last - step * ((steps - 1) - index))


@op("aten.linspace", type_rule=creation.linspace, traits=Trait.CONTIGUOUS)
@op(
    "aten.linspace.Tensor_Tensor", "aten.linspace.Tensor_Scalar", "aten.linspace.Scalar_Tensor", traits=Trait.CONTIGUOUS
)
def linspace(aten: Builder, start: Any, end: Any, steps: Size, dtype: int | None, *_: Any) -> Tensor:
    wanted = dtype_or(dtype, dtypes.FLOAT32)
    if wanted.is_integral:  # the ends are cut to integers first
        start, end = (x.to(wanted) if isinstance(x, Tensor) else filled(aten, [], x, wanted) for x in (start, end))
    return _evenly_spaced(aten, start, end, steps, dtypes.FLOAT64 if wanted.is_integral else widened(wanted)).to(wanted)


@op("aten.logspace", type_rule=creation.logspace)
@op("aten.logspace.Tensor_Tensor", "aten.logspace.Tensor_Scalar", "aten.logspace.Scalar_Tensor")
def logspace(aten: Builder, start: Any, end: Any, steps: Size, base: Any, dtype: int | None, *_: Any) -> Tensor:
    wanted = dtype_or(dtype, dtypes.FLOAT32)
    if wanted.is_complex:
        raise Declined("complex results are not supported")
    if wanted.is_integral:
        start, end = (x.to(wanted) if isinstance(x, Tensor) else filled(aten, [], x, wanted) for x in (start, end))
    exponents = _evenly_spaced(aten, start, end, steps, dtypes.FLOAT64 if wanted.is_integral else widened(wanted))
    return (base**exponents).to(wanted)


@op("aten.eye.m", type_rule=creation.eye_rectangular, traits=Trait.CONTIGUOUS)
def eye(aten: Builder, rows: Size, columns: Size, dtype: int | None, *_: Any) -> Tensor:
    return iota(aten, rows).unsqueeze(1).eq(iota(aten, columns)).to(dtype_or(dtype, dtypes.FLOAT32))


@op("aten.eye", type_rule=creation.eye, traits=Trait.CONTIGUOUS)
def square_eye(aten: Builder, size: Size, dtype: int | None, *_: Any) -> Tensor:
    return eye(aten, size, size, dtype)


def _triangle_indices(aten: Builder, rows: Size, columns: Size, offset: Size, dtype: int | None, lower: bool) -> Tensor:
    distance = iota(aten, columns) - iota(aten, rows).unsqueeze(1)
    count = None
    if are_static(rows, columns, offset):
        below = sum(min(max(row + offset + lower, 0), columns) for row in range(rows))
        count = below if lower else rows * columns - below
    positions = true_positions(flatten(distance <= offset if lower else distance >= offset), count)
    return stack(coordinates(positions, [rows, columns]), 0).to(dtype_or(dtype, dtypes.INT64))


@op("aten.tril_indices", type_rule=creation.tril_indices)
def tril_indices(aten: Builder, rows: Size, columns: Size, offset: Size, dtype: int | None, *_: Any) -> Tensor:
    return _triangle_indices(aten, rows, columns, offset, dtype, lower=True)


@op("aten.triu_indices", type_rule=creation.triu_indices)
def triu_indices(aten: Builder, rows: Size, columns: Size, offset: Size, dtype: int | None, *_: Any) -> Tensor:
    return _triangle_indices(aten, rows, columns, offset, dtype, lower=False)


def _window(shape: Any, *defaults: Any) -> Any:
    """A window function's decomposition, from `shape(phase, *parameters)` for a phase between 0 and 1."""

    def window(aten: Builder, length: Size, *operands: Any) -> Tensor:
        given, dtype = operands[:-4], dtype_or(operands[-4], dtypes.FLOAT32)
        periodic, *parameters = given + (True, *defaults)[len(given) :]
        phase = iota(aten, length, widened(dtype)) / larger(length if periodic else length - 1, 1)
        values = shape(phase, *parameters).to(dtype)
        if are_static(length):
            return filled(aten, [1], 1, dtype) if length == 1 else values
        return select(filled(aten, [], length, dtypes.INT64).eq(1), 1, values)

    return window


def _raised_cosine(phase: Tensor, alpha: Any, beta: Any) -> Tensor:
    return alpha - (phase * math.tau).cos() * beta


def _blackman(phase: Tensor) -> Tensor:
    return _raised_cosine(phase, 0.42, 0.5) + (phase * (2 * math.tau)).cos() * 0.08


def _kaiser(phase: Tensor, beta: Any) -> Tensor:
    peak = filled(phase.builder, [], beta, phase.dtype)
    return ((phase * (1 - phase)).sqrt() * (2 * peak)).i0() / peak.i0()


op("aten.hann_window", "aten.hann_window.periodic")(_window(_raised_cosine, 0.5, 0.5))
op("aten.hamming_window", *(f"aten.hamming_window.periodic{more}" for more in ("", "_alpha", "_alpha_beta")))(
    _window(_raised_cosine, 0.54, 0.46)
)
op("aten.blackman_window", "aten.blackman_window.periodic")(_window(_blackman))
op("aten.bartlett_window", "aten.bartlett_window.periodic")(_window(lambda p: 1 - (p * 2 - 1).abs()))
op("aten.kaiser_window", "aten.kaiser_window.periodic", "aten.kaiser_window.beta")(_window(_kaiser, 12.0))


@op(
    "aten.alias",
    "aten.alias_copy",
    "aten.contiguous",
    "aten.cpu",
    "aten.cuda",
    "aten.detach",
    "aten.detach_copy",
    "aten.lift_fresh",
    "aten.lift_fresh_copy",
    "prim.data",
    "prims.view_of",
    type_rule=views.identical,
)
@op("aten.clone", type_rule=views.identical, traits=Trait.LIKE_INPUT)
@op("aten.data", "aten.lift", traits=Trait.MAY_RETURN_INPUT)
@op("aten._lazy_clone", "aten.pin_memory", "prims.copy_strided", "prims.device_put")
@op("prims.clone", traits=Trait.LIKE_INPUT)
def same_values(aten: Builder, x: Tensor, *_: Any) -> Tensor:
    return x


@op("aten._to_copy", "aten.to.dtype_layout", type_rule=elementwise.to_dtype, traits=Trait.LIKE_INPUT)
@op("aten.to.prim_dtype", traits=Trait.LIKE_INPUT)
@op("aten.as_tensor")
@op("prims.convert_element_type", type_rule=elementwise.to_dtype)
def to_dtype(aten: Builder, x: Tensor, dtype: int | None, *_: Any) -> Tensor:
    return x.to(dtype_or(dtype, x.dtype))


@op("aten.to.device", "aten.to.prim_Device", type_rule=elementwise.to_device, traits=Trait.LIKE_INPUT)
def to_device(aten: Builder, x: Tensor, _device: Any, dtype: int | None, *_: Any) -> Tensor:
    return x.to(dtype_or(dtype, x.dtype))


@op("aten.to.other", type_rule=elementwise.to_other, traits=Trait.LIKE_INPUT)
@op("aten.type_as", type_rule=elementwise.to_other, traits=Trait.LIKE_INPUT | Trait.MAY_RETURN_INPUT)
def to_other(aten: Builder, x: Tensor, other: Tensor, *_: Any) -> Tensor:
    return x.to(other.dtype)


def _cast_to(dtype: DType) -> Any:
    return lambda aten, x, _non_blocking: x.to(dtype)


for _name, _code in {"Byte": 0, "Char": 1, "Short": 2, "Int": 3, "Long": 4, "Half": 5, "Float": 6, "Double": 7}.items():
    op(f"aten._cast_{_name}", traits=Trait.MAY_RETURN_INPUT)(_cast_to(dtypes.BY_CODE[_code]))


declare("aten._cast_Float", type_rule=elementwise.cast_float)
declare("aten._cast_Long", type_rule=elementwise.cast_long)
declare(
    "aten.bartlett_window", "aten.blackman_window", "aten.hamming_window", "aten.hann_window",
    type_rule=creation.window,
)  # fmt: skip
declare(
    "aten.bartlett_window.periodic", "aten.blackman_window.periodic", "aten.hamming_window.periodic",
    "aten.hann_window.periodic", type_rule=creation.periodic_window,
)  # fmt: skip
