"""Tensors made from sizes and numbers, and copies in another dtype."""

from __future__ import annotations

import math
from typing import Any

from torchopt.api import Builder, Declined, DType, Scalar, Tensor, decomposition, dtypes

from ._numeric import dtype_or, select, widened
from ._positions import coordinates, true_positions
from ._shapes import Size, Sizes, are_static, expand, filled, flatten, iota, join, larger, reshape, stack

_DTYPE_OF_KIND = {"bool": dtypes.BOOL, "int": dtypes.INT64, "float": dtypes.FLOAT32}


def _dtype_of_number(number: Any) -> DType:
    kind = number.value.type.kind if isinstance(number, Scalar) else type(number).__name__
    if kind not in _DTYPE_OF_KIND:
        raise Declined(f"cannot tell the dtype of a tensor made from a {kind}")
    return _DTYPE_OF_KIND[kind]


@decomposition("aten.zeros", "aten.empty.memory_format", on_demand=True)
@decomposition("aten._efficientzerotensor")
def zeros(aten: Builder, sizes: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return filled(aten, sizes, 0, dtype_or(dtype, dtypes.FLOAT32))


@decomposition("aten.ones", on_demand=True)
def ones(aten: Builder, sizes: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return filled(aten, sizes, 1, dtype_or(dtype, dtypes.FLOAT32))


@decomposition("aten.empty_strided", "aten.empty_permuted", "prims.empty_strided", "prims.empty_permuted")
def empty_strided(aten: Builder, sizes: Sizes, _layout: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return zeros(aten, sizes, dtype)


@decomposition("aten.full_like", "prims.full_like")
def full_like(aten: Builder, x: Tensor, value: Any, dtype: int | None = None, *_: Any) -> Tensor:
    return filled(aten, x.sizes(), value, dtype_or(dtype, x.dtype))


@decomposition("aten.zeros_like", "aten.empty_like", "aten.zero")
def zeros_like(aten: Builder, x: Tensor, dtype: int | None = None, *_: Any) -> Tensor:
    return full_like(aten, x, 0, dtype)


@decomposition("aten.ones_like")
def ones_like(aten: Builder, x: Tensor, dtype: int | None, *_: Any) -> Tensor:
    return full_like(aten, x, 1, dtype)


@decomposition("aten.new_full")
def new_full(aten: Builder, x: Tensor, sizes: Sizes, value: Any, dtype: int | None, *_: Any) -> Tensor:
    return filled(aten, sizes, value, dtype_or(dtype, x.dtype))


@decomposition("aten.new_zeros", "aten.new_empty")
def new_zeros(aten: Builder, x: Tensor, sizes: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return new_full(aten, x, sizes, 0, dtype)


@decomposition("aten.new_ones")
def new_ones(aten: Builder, x: Tensor, sizes: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return new_full(aten, x, sizes, 1, dtype)


@decomposition("aten.new_empty_strided")
def new_empty_strided(aten: Builder, x: Tensor, sizes: Sizes, _strides: Sizes, dtype: int | None, *_: Any) -> Tensor:
    return new_full(aten, x, sizes, 0, dtype)


@decomposition("prims.full")
def prims_full(aten: Builder, sizes: Sizes, value: Any, dtype: int, *_: Any) -> Tensor:
    return filled(aten, sizes, value, dtypes.BY_CODE[dtype])


@decomposition("aten.fill.Scalar", on_demand=True)
@decomposition("prims.fill")
def fill(aten: Builder, x: Tensor, value: Any) -> Tensor:
    return full_like(aten, x, value)


@decomposition("aten.fill.Tensor", on_demand=True)
@decomposition("aten.copy")
def copy(aten: Builder, x: Tensor, source: Tensor, *_: Any) -> Tensor:
    return expand(source.to(x.dtype), x.sizes())


@decomposition("aten.scalar_tensor")
def scalar_tensor(aten: Builder, value: Any, dtype: int | None, *_: Any) -> Tensor:
    return filled(aten, [], value, dtype_or(dtype, dtypes.FLOAT32))


@decomposition(
    "aten.tensor", "aten.tensor.int", "aten.tensor.float", "aten.tensor.bool", "aten.as_tensor.list",
    "aten.as_tensor.int", "aten.as_tensor.float", "aten.as_tensor.bool", "prim.NumToTensor.bool",
)  # fmt: skip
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


@decomposition("aten._shape_as_tensor")
def shape_as_tensor(aten: Builder, x: Tensor) -> Tensor:
    return tensor(aten, x.sizes(), dtypes.INT64.code)


@decomposition("aten.arange")
def arange(aten: Builder, end: Any, *options: Any) -> Tensor:
    return aten.op("aten.arange.start_step", 0, end, 1, *options)


@decomposition("aten.arange.start")
def arange_from(aten: Builder, start: Any, end: Any, *options: Any) -> Tensor:
    return aten.op("aten.arange.start_step", start, end, 1, *options)


@decomposition("aten._dim_arange")
def dim_arange(aten: Builder, x: Tensor, dim: int) -> Tensor:
    return iota(aten, x.size(dim))


@decomposition("prims.iota")
def prims_iota(aten: Builder, length: Size, start: Size, step: Size, dtype: int, *_: Any) -> Tensor:
    return aten.op("aten.arange.start_step", start, start + length * step, step, dtype)


def _evenly_spaced(aten: Builder, start: Any, end: Any, steps: Size, dtype: DType) -> Tensor:
    first, last = (x.to(dtype) if isinstance(x, Tensor) else filled(aten, [], x, dtype) for x in (start, end))
    index = iota(aten, steps, dtypes.real_of(dtype))
    step = (last - first) / larger(steps - 1, 1)
    # Each half is counted from its own end, so that both ends are exact.
    return select(index < larger(steps // 2, 1), first + step * index, last - step * ((steps - 1) - index))


@decomposition(
    "aten.linspace", "aten.linspace.Tensor_Tensor", "aten.linspace.Tensor_Scalar", "aten.linspace.Scalar_Tensor"
)
def linspace(aten: Builder, start: Any, end: Any, steps: Size, dtype: int | None, *_: Any) -> Tensor:
    wanted = dtype_or(dtype, dtypes.FLOAT32)
    if wanted.is_integral:  # the ends are cut to integers first
        start, end = (x.to(wanted) if isinstance(x, Tensor) else filled(aten, [], x, wanted) for x in (start, end))
    return _evenly_spaced(aten, start, end, steps, dtypes.FLOAT64 if wanted.is_integral else widened(wanted)).to(wanted)


@decomposition(
    "aten.logspace", "aten.logspace.Tensor_Tensor", "aten.logspace.Tensor_Scalar", "aten.logspace.Scalar_Tensor"
)
def logspace(aten: Builder, start: Any, end: Any, steps: Size, base: Any, dtype: int | None, *_: Any) -> Tensor:
    wanted = dtype_or(dtype, dtypes.FLOAT32)
    if wanted.is_complex:
        raise Declined("complex results are not supported")
    if wanted.is_integral:
        start, end = (x.to(wanted) if isinstance(x, Tensor) else filled(aten, [], x, wanted) for x in (start, end))
    exponents = _evenly_spaced(aten, start, end, steps, dtypes.FLOAT64 if wanted.is_integral else widened(wanted))
    return (base**exponents).to(wanted)


@decomposition("aten.eye.m")
def eye(aten: Builder, rows: Size, columns: Size, dtype: int | None, *_: Any) -> Tensor:
    return iota(aten, rows).unsqueeze(1).eq(iota(aten, columns)).to(dtype_or(dtype, dtypes.FLOAT32))


@decomposition("aten.eye")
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


@decomposition("aten.tril_indices")
def tril_indices(aten: Builder, rows: Size, columns: Size, offset: Size, dtype: int | None, *_: Any) -> Tensor:
    return _triangle_indices(aten, rows, columns, offset, dtype, lower=True)


@decomposition("aten.triu_indices")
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


decomposition("aten.hann_window", "aten.hann_window.periodic")(_window(_raised_cosine, 0.5, 0.5))
decomposition(
    "aten.hamming_window", *(f"aten.hamming_window.periodic{more}" for more in ("", "_alpha", "_alpha_beta"))
)(_window(_raised_cosine, 0.54, 0.46))
decomposition("aten.blackman_window", "aten.blackman_window.periodic")(_window(_blackman))
decomposition("aten.bartlett_window", "aten.bartlett_window.periodic")(_window(lambda p: 1 - (p * 2 - 1).abs()))
decomposition("aten.kaiser_window", "aten.kaiser_window.periodic", "aten.kaiser_window.beta")(_window(_kaiser, 12.0))


@decomposition(
    "aten.alias", "aten.alias_copy", "aten.clone", "aten.contiguous", "aten.cpu", "aten.cuda", "aten.data",
    "aten.detach", "aten.detach_copy", "aten.lift", "aten.lift_fresh", "aten.lift_fresh_copy", "aten._lazy_clone",
    "aten.pin_memory", "prim.data", "prims.clone", "prims.copy_strided", "prims.device_put", "prims.view_of",
)  # fmt: skip
def same_values(aten: Builder, x: Tensor, *_: Any) -> Tensor:
    return x


@decomposition(
    "aten._to_copy", "aten.to.dtype_layout", "aten.to.prim_dtype", "aten.as_tensor", "prims.convert_element_type"
)
def to_dtype(aten: Builder, x: Tensor, dtype: int | None, *_: Any) -> Tensor:
    return x.to(dtype_or(dtype, x.dtype))


@decomposition("aten.to.device", "aten.to.prim_Device")
def to_device(aten: Builder, x: Tensor, _device: Any, dtype: int | None, *_: Any) -> Tensor:
    return x.to(dtype_or(dtype, x.dtype))


@decomposition("aten.to.other", "aten.type_as")
def to_other(aten: Builder, x: Tensor, other: Tensor, *_: Any) -> Tensor:
    return x.to(other.dtype)


def _cast_to(dtype: DType) -> Any:
    return lambda aten, x, _non_blocking: x.to(dtype)


for _name, _code in {"Byte": 0, "Char": 1, "Short": 2, "Int": 3, "Long": 4, "Half": 5, "Float": 6, "Double": 7}.items():
    decomposition(f"aten._cast_{_name}")(_cast_to(dtypes.BY_CODE[_code]))
