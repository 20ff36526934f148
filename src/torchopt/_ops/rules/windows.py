"""Convolution, pooling and resampling: ops over the spatial dimensions of an image."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torchopt._core.facts.choices import unknown
from torchopt._core.facts.dtypes import INT64
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.shapes import (
    window_count,
)
from torchopt._core.facts.sizes import Dim, product
from torchopt._core.facts.types import TensorType, Type, format_shape, tensor_type
from torchopt._ops.rules.common import (
    Flag,
    Int,
    Ints,
    Number,
    Shape,
    at_least,
    differ,
    flag,
    known,
    positive,
    quotient,
    ranked,
    shape_of,
    unified,
)
from torchopt._ops.rules.products import product_dtype

Results = tuple[TensorType, ...]


def _each(values: Ints, count: int, what: str, check: Callable[[Int, str], Dim] | None = None) -> list[Dim]:
    """One value for each spatial dimension, where a single one stands for all."""
    if len(values) not in (1, count):
        raise TypeConflict(f"{what} {format_shape(values)} must have one value, or one for each of {count} dimensions")
    return [check(value, what) if check else known(value) for value in values] * (count // len(values))


def window_counts(
    plane: Shape, kernel: Shape, stride: Ints, padding: Ints, dilation: Ints, ceil: bool = False
) -> Shape:
    """How many places a window takes along each dimension of `plane`."""
    count = len(plane)
    found: list[Dim] = []
    steps, gaps = _each(stride, count, "the stride", positive), _each(dilation, count, "the dilation", positive)
    for size, width, step, pad, gap in zip(plane, kernel, steps, _each(padding, count, "the padding"), gaps):
        places = window_count(size, width, step, gap, pad, pad, ceil)
        if isinstance(places, int) and isinstance(size, int) and places <= 0 < size:
            raise TypeConflict(f"a window of {format_shape(kernel)} does not fit into {format_shape(plane)}")
        found.append(max(places, 0) if isinstance(places, int) else places)
    return tuple(found)


def _spread(plane: Shape, kernel: Shape, stride: Ints, padding: Ints, dilation: Ints, extra: Ints) -> Shape:
    """The result's sizes in a transposed convolution."""
    count, found = len(plane), []
    settings = zip((stride, padding, dilation, extra), ("stride", "padding", "dilation", "output padding"))
    columns: list[Any] = [_each(values, count, f"the {what}") for values, what in settings]
    for size, width, step, pad, gap, more in zip(plane, kernel, *columns):
        found.append((size - 1) * step - 2 * pad + gap * (width - 1) + more + 1)
    if any(isinstance(size, int) and size < 0 for size in found):
        raise TypeConflict(f"the padding {format_shape(padding)} is larger than the result")
    return tuple(found)


def convolution(
    x: TensorType,
    weight: TensorType,
    bias: TensorType | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: Flag,
    output_padding: Ints,
    groups: Int,
    *_: Any,
) -> TensorType:
    first, second, *kernel = at_least(weight, 3, "the weight")
    shape, group_count = ranked(x, weight.rank - 1, weight.rank), positive(groups, "the number of groups")
    batch, channels, plane = shape[: -len(kernel) - 1], shape[-len(kernel) - 1], shape[-len(kernel) :]
    quotient(first, group_count, "the weight's first size")
    if flag(transposed):
        wanted, features = first, product([second, group_count])
        plane = _spread(plane, tuple(kernel), stride, padding, dilation, output_padding)
    else:
        wanted, features = product([second, group_count]), first
        plane = window_counts(plane, tuple(kernel), stride, padding, dilation)
    if differ(channels, wanted):
        problem = f"the weight {format_shape(weight.sizes)} takes {wanted} channels"
        raise TypeConflict(f"{problem}, but the input {format_shape(shape)} has {channels}")
    if bias is not None:
        (biases,) = ranked(bias, 1, what="the bias")
        if differ(biases, features):
            raise TypeConflict(f"the bias {format_shape(bias.sizes)} does not fit {features} output channels")
        features = biases if isinstance(biases, int) else features
    return tensor_type((*batch, 0 if channels == 0 else features, *plane), product_dtype(x, weight))


def conv(
    x: TensorType, weight: TensorType, bias: Any, stride: Ints, padding: Ints | str, dilation: Ints, groups: Int
) -> TensorType:
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise TypeConflict(f"the padding must be 'same' or 'valid', not {padding!r}")
        if padding == "same":  # the sizes are those that a kernel of one element gives
            weight, stride, dilation = weight.with_shape(weight.sizes[:2] + (1,) * (weight.rank - 2)), [1], [1]
        padding = [0]
    return convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)


def conv_transpose(x: TensorType, weight: TensorType, bias: Any, *settings: Any) -> TensorType:
    stride, padding, output_padding, groups, dilation = settings
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def convolution_backward(grad: TensorType, x: TensorType, weight: TensorType, *_: Any) -> Results:
    return grad.with_shape(x.sizes), grad.with_shape(weight.sizes), grad.with_shape(grad.sizes[1:2])


def conv_tbc(x: TensorType, weight: TensorType, _bias: TensorType, pad: Int) -> TensorType:
    (time, batch, _), (width, _, features) = ranked(x, 3), ranked(weight, 3, what="the weight")
    return x.with_shape((*window_counts((time,), (width,), [1], [pad], [1]), batch, features))


def conv_tbc_backward(grad: TensorType, x: TensorType, weight: TensorType, bias: TensorType, _pad: Int) -> Results:
    return tuple(grad.with_shape(operand.sizes) for operand in (x, weight, bias))


def _with_indices(values: TensorType) -> Results:
    return values, values.with_dtype(INT64)


def _resized(count: int, x: TensorType, plane: Shape) -> TensorType:
    return x.with_shape(ranked(x, count + 1, count + 2)[:-count] + plane)


def max_pool(
    count: int, x: TensorType, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: Flag
) -> TensorType:
    plane, window = ranked(x, count + 1, count + 2)[-count:], tuple(_each(kernel, count, "the kernel", positive))
    return _resized(count, x, window_counts(plane, window, stride or kernel, padding, dilation, flag(ceil)))


def avg_pool(count: int, x: TensorType, kernel: Ints, stride: Ints, padding: Ints, ceil: Flag, *_: Any) -> TensorType:
    return max_pool(count, x, kernel, stride, padding, [1], ceil)


def adaptive_pool(count: int, x: TensorType, sizes: Ints) -> TensorType:
    shape_of(sizes)
    return _resized(count, x, tuple(_each(sizes, count, "the output size")))


def max_pool_with_indices(*operands: Any) -> Results:
    return _with_indices(max_pool(*operands))


def adaptive_pool_with_indices(*operands: Any) -> Results:
    return _with_indices(adaptive_pool(*operands))


def pooling_backward(_grad: TensorType, x: TensorType, *_: Any) -> TensorType:
    return x.with_shape(x.sizes)


def max_unpool(x: TensorType, _indices: TensorType, sizes: Ints, *_: Any) -> TensorType:
    return x.with_shape(x.sizes[: max(x.rank - len(sizes), 0)] + shape_of(sizes))


def resample(x: TensorType, sizes: Ints, *_: Any) -> TensorType:
    return x.with_shape(ranked(x, len(sizes) + 2)[:2] + shape_of(sizes))


def _scaled(size: Dim, scale: Number) -> Dim:
    if isinstance(scale, Type):
        return unknown()
    if isinstance(size, int):
        return math.floor(size * scale)
    numerator, denominator = float(scale).as_integer_ratio()
    return size * numerator // denominator if denominator <= 1024 else unknown()  # else the product in f64 rounds


def interpolate(x: TensorType, sizes: Ints | None, scales: list[Number] | None, *_: Any) -> TensorType:
    if sizes is not None:
        return resample(x, sizes)
    if scales is None:
        raise TypeConflict("it needs either the output size or the scale factors")
    shape = ranked(x, len(scales) + 2)
    plane = map(_scaled, shape[2:], scales)
    return x.with_shape((*shape[:2], *plane))


def resample_by_either(x: TensorType, sizes: Ints | None, *rest: Any) -> TensorType:
    return interpolate(x, sizes, rest[-1])


def resample_backward(grad: TensorType, _output_size: Ints, input_size: Ints, *_: Any) -> TensorType:
    return grad.with_shape(shape_of(input_size))


def grid_sampler(x: TensorType, grid: TensorType, *_: Any) -> TensorType:
    shape, points = ranked(x, 4, 5), ranked(grid, x.rank, what="the grid")
    return x.with_shape((*unified(shape[:1], points[:1], "the batch sizes {} and {} differ"), shape[1], *points[1:-1]))


def im2col(x: TensorType, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> TensorType:
    *batch, channels, height, width = ranked(x, 3, 4)
    window = tuple(_each(kernel, 2, "the kernel", positive))
    places = window_counts((height, width), window, stride, padding, dilation)
    return x.with_shape((*batch, product([channels, *window]), product(places)))


def col2im(x: TensorType, sizes: Ints, kernel: Ints, *_: Any) -> TensorType:
    *batch, rows, _places = ranked(x, 2, 3)
    channels = quotient(rows, product(_each(kernel, 2, "the kernel", positive)), "the number of rows")
    return x.with_shape((*batch, channels, *_each(sizes, 2, "the output size", positive)))
