"""Convolution, pooling and resampling: ops over the spatial dimensions of an image."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torchopt._facts.dtypes import INT64
from torchopt._facts.shapes import (
    window_count,
)
from torchopt._facts.sizes import Dim, product
from torchopt._facts.types import TensorType, Type, format_shape, tensor_type
from torchopt._rules.choices import rule
from torchopt._rules.common import (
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
    unknown,
)
from torchopt._rules.products import product_dtype
from torchopt._rules.registry import TypeConflict

Results = tuple[TensorType, ...]


def _each(values: Ints, count: int, what: str, check: Callable[[Int, str], Dim] | None = None) -> list[Dim]:
    """One value for each spatial dimension, where a single one stands for all."""
    if len(values) not in (1, count):
        raise TypeConflict(f"{what} {format_shape(values)} must have one value, or one for each of {count} dimensions")
    return [check(value, what) if check else known(value) for value in values] * (count // len(values))


def _positions(plane: Shape, kernel: Shape, stride: Ints, padding: Ints, dilation: Ints, ceil: bool = False) -> Shape:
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


@rule("convolution _convolution _convolution.deprecated")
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
        plane = _positions(plane, tuple(kernel), stride, padding, dilation)
    if differ(channels, wanted):
        problem = f"the weight {format_shape(weight.sizes)} takes {wanted} channels"
        raise TypeConflict(f"{problem}, but the input {format_shape(shape)} has {channels}")
    if bias is not None:
        (biases,) = ranked(bias, 1, what="the bias")
        if differ(biases, features):
            raise TypeConflict(f"the bias {format_shape(bias.sizes)} does not fit {features} output channels")
        features = biases if isinstance(biases, int) else features
    return tensor_type((*batch, 0 if channels == 0 else features, *plane), product_dtype(x, weight))


@rule("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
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


@rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def conv_transpose(x: TensorType, weight: TensorType, bias: Any, *settings: Any) -> TensorType:
    stride, padding, output_padding, groups, dilation = settings
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@rule("convolution_backward")
def convolution_backward(grad: TensorType, x: TensorType, weight: TensorType, *_: Any) -> Results:
    return grad.with_shape(x.sizes), grad.with_shape(weight.sizes), grad.with_shape(grad.sizes[1:2])


@rule("conv_tbc")
def conv_tbc(x: TensorType, weight: TensorType, _bias: TensorType, pad: Int) -> TensorType:
    (time, batch, _), (width, _, features) = ranked(x, 3), ranked(weight, 3, what="the weight")
    return x.with_shape((*_positions((time,), (width,), [1], [pad], [1]), batch, features))


@rule("conv_tbc_backward")
def conv_tbc_backward(grad: TensorType, x: TensorType, weight: TensorType, bias: TensorType, _pad: Int) -> Results:
    return tuple(grad.with_shape(operand.sizes) for operand in (x, weight, bias))


def _with_indices(values: TensorType) -> Results:
    return values, values.with_dtype(INT64)


def _register_pooling(count: int) -> None:
    def resized(x: TensorType, plane: Shape) -> TensorType:
        return x.with_shape(ranked(x, count + 1, count + 2)[:-count] + plane)

    @rule(f"max_pool{count}d")
    def max_pool(x: TensorType, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: Flag) -> TensorType:
        plane, window = ranked(x, count + 1, count + 2)[-count:], tuple(_each(kernel, count, "the kernel", positive))
        return resized(x, _positions(plane, window, stride or kernel, padding, dilation, flag(ceil)))

    @rule(f"avg_pool{count}d")
    def avg_pool(x: TensorType, kernel: Ints, stride: Ints, padding: Ints, ceil: Flag, *_: Any) -> TensorType:
        return max_pool(x, kernel, stride, padding, [1], ceil)

    @rule(f"adaptive_avg_pool{count}d" + (f" _adaptive_avg_pool{count}d" if count > 1 else ""))
    def adaptive_pool(x: TensorType, sizes: Ints) -> TensorType:
        shape_of(sizes)
        return resized(x, tuple(_each(sizes, count, "the output size")))

    rule(f"max_pool{count}d_with_indices")(lambda *operands: _with_indices(max_pool(*operands)))
    rule(f"adaptive_max_pool{count}d")(lambda *operands: _with_indices(adaptive_pool(*operands)))


for _count in (1, 2, 3):
    _register_pooling(_count)


@rule(
    "avg_pool2d_backward avg_pool3d_backward max_pool2d_with_indices_backward max_pool3d_with_indices_backward "
    "_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward"
)
def pooling_backward(_grad: TensorType, x: TensorType, *_: Any) -> TensorType:
    return x.with_shape(x.sizes)


@rule("max_unpool2d max_unpool3d")
def max_unpool(x: TensorType, _indices: TensorType, sizes: Ints, *_: Any) -> TensorType:
    return x.with_shape(x.sizes[: max(x.rank - len(sizes), 0)] + shape_of(sizes))


_RESAMPLERS = (
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d "
    "_upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d "
    "_upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_lanczos2d_aa"
)


@rule(_RESAMPLERS)
def resample(x: TensorType, sizes: Ints, *_: Any) -> TensorType:
    return x.with_shape(ranked(x, len(sizes) + 2)[:2] + shape_of(sizes))


def _scaled(size: Dim, scale: Number) -> Dim:
    if isinstance(scale, Type):
        return unknown()
    if isinstance(size, int):
        return math.floor(size * scale)
    numerator, denominator = float(scale).as_integer_ratio()
    return size * numerator // denominator if denominator <= 1024 else unknown()  # else the product in f64 rounds


@rule("__interpolate.size_list_scale_list")
def interpolate(x: TensorType, sizes: Ints | None, scales: list[Number] | None, *_: Any) -> TensorType:
    if sizes is not None:
        return resample(x, sizes)
    if scales is None:
        raise TypeConflict("it needs either the output size or the scale factors")
    shape = ranked(x, len(scales) + 2)
    plane = map(_scaled, shape[2:], scales)
    return x.with_shape((*shape[:2], *plane))


@rule(" ".join(name + ".vec" for name in _RESAMPLERS.split()))
def resample_by_either(x: TensorType, sizes: Ints | None, *rest: Any) -> TensorType:
    return interpolate(x, sizes, rest[-1])


@rule("upsample_nearest2d_backward")
def resample_backward(grad: TensorType, _output_size: Ints, input_size: Ints, *_: Any) -> TensorType:
    return grad.with_shape(shape_of(input_size))


@rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(x: TensorType, grid: TensorType, *_: Any) -> TensorType:
    shape, points = ranked(x, 4, 5), ranked(grid, x.rank, what="the grid")
    return x.with_shape((*unified(shape[:1], points[:1], "the batch sizes {} and {} differ"), shape[1], *points[1:-1]))


@rule("im2col")
def im2col(x: TensorType, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> TensorType:
    *batch, channels, height, width = ranked(x, 3, 4)
    window = tuple(_each(kernel, 2, "the kernel", positive))
    places = _positions((height, width), window, stride, padding, dilation)
    return x.with_shape((*batch, product([channels, *window]), product(places)))


@rule("col2im")
def col2im(x: TensorType, sizes: Ints, kernel: Ints, *_: Any) -> TensorType:
    *batch, rows, _places = ranked(x, 2, 3)
    channels = quotient(rows, product(_each(kernel, 2, "the kernel", positive)), "the number of rows")
    return x.with_shape((*batch, channels, *_each(sizes, 2, "the output size", positive)))
