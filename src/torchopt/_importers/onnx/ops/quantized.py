"""Quantization, in the standard's ops and in those that ONNX Runtime's quantizer writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Maybe, Node, checked_axis, chosen, dtype_for, stored_dtype_for
from torchopt._importers.onnx.ops.activations import leaky_relu
from torchopt._importers.onnx.ops.elementwise import converted, plus
from torchopt._importers.onnx.ops.layers import along_rows, gemm
from torchopt._importers.onnx.ops.recurrent import lstm
from torchopt._importers.onnx.ops.windows import (
    Window,
    average_pool,
    convolution,
    global_average_pool,
    padded,
    with_channels_first,
)
from torchopt._ops.common.numeric import sum_over
from torchopt.api import Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    broadcast_sizes,
    ceil_div,
    expand,
    join,
    merge_axes,
    move_axes,
    narrow,
    pad_axes,
    repeat_each,
    reshape,
    select,
    split_axis,
    swap_axes,
    unhalved,
    value_range,
)

_CARRIED = (dtypes.INT8, dtypes.UINT8, dtypes.INT16, dtypes.INT32)  # by PyTorch's ops, which `integer-kernels` finds


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point, in a shape that broadcasts against `x`."""
    if block_size:
        axis = checked_axis(axis, x.rank)
        return narrow(repeat_each(parameter, axis, block_size), axis, 0, x.size(axis))
    if parameter.type.numel == 1:
        return reshape(parameter, [])
    return parameter if parameter.rank > 1 else along(parameter, checked_axis(axis, x.rank), x.rank)


def _one_pair(node: Node, scale: Tensor, zero: Maybe) -> tuple[float, int] | None:
    scales, zeros = node.constants(scale), [0] if zero is None else node.constants(zero)
    return (
        (scales[0], zeros[0])
        if scales and zeros and len(scales) == len(zeros) == 1 and scale.dtype is dtypes.FLOAT32
        else None
    )


@onnx_op("QuantizeLinear")
@onnx_op("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(node: Node, x: Tensor, scale: Tensor, zero: Maybe = None, **settings: int) -> Tensor:
    return quantize(node, x, scale, zero, None if zero is None else node.narrow_width(2), **settings)


def quantize(
    node: Node, x: Tensor, scale: Tensor, zero: Maybe = None, bits: int | None = None, *, axis: int = 1,
    block_size: int = 0, output_dtype: int = 0, saturate: int = 1, precision: int = 0,
) -> Tensor:  # fmt: skip
    dtype, bits = stored_dtype_for(output_dtype, dtypes.UINT8) if zero is None else (zero.dtype, bits)
    x = x.to(dtype_for(precision, scale.dtype if scale.dtype.is_float and scale.dtype.bits > 8 else dtypes.FLOAT32))
    if dtype.is_float:
        steps = x / _spread(scale.to(x.dtype), x, axis, block_size)
        return converted(
            steps if zero is None else steps + _spread(zero.to(x.dtype), x, axis, block_size), dtype, saturate
        )
    low, high = value_range(dtypes.dtype_named(f"{dtype.name[:2]}{bits}") if bits else dtype)
    if dtype in _CARRIED and (pair := _one_pair(node, scale, zero)):
        # ONNX divides, where PyTorch's op would multiply by the reciprocal.
        return node.aten.op("quantized_decomposed.quantize_per_tensor", x / pair[0], 1.0, pair[1], low, high, dtype)
    steps = unhalved((x / _spread(scale.to(x.dtype), x, axis, block_size)).round())
    return (steps if zero is None else steps + _spread(zero, x, axis, block_size)).clamp(low, high).to(dtype)


def _as_int64(node: Node, zero: Tensor) -> Tensor:
    """PyTorch's op subtracts its zero points as they are, so bytes would wrap around."""
    known = node.aten.array_of(zero)
    return zero.to(dtypes.INT64) if known is None else node.aten.constant(known.astype("int64"), dtypes.INT64)


@onnx_op("DequantizeLinear")
@onnx_op("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Maybe = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_for(output_dtype, scale.dtype)
    if x.dtype in _CARRIED and dtype is scale.dtype is dtypes.FLOAT32 and not block_size:
        limits = (*value_range(x.dtype), x.dtype)
        if pair := _one_pair(node, scale, zero):
            return node.aten.op("quantized_decomposed.dequantize_per_tensor", x, *pair, *limits)
        if scale.rank == 1 and scale.type.numel != 1:
            zero = None if zero is None else _as_int64(node, zero)
            return node.aten.op(
                "quantized_decomposed.dequantize_per_channel", x, scale, zero, checked_axis(axis, x.rank), *limits
            )
    wide = dtypes.FLOAT32 if x.dtype.is_float else dtypes.INT32
    steps = x.to(wide) if zero is None else x.to(wide) - _spread(zero.to(wide), x, axis, block_size)
    return (steps.to(dtypes.FLOAT32) * _spread(scale.to(dtypes.FLOAT32), x, axis, block_size)).to(dtype)


def _requantize(node: Node, x: Tensor, scale: Tensor, zero: Maybe, like: Tensor) -> Tensor:
    return quantize(node, x, scale, node.aten.constant(0, like.dtype) if zero is None else zero)


@onnx_op("DynamicQuantizeLinear")
def quantize_dynamically(node: Node, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.amin([]).clamp(None, 0), x.amax([]).clamp(0, None)
    scale = select(high.eq(low), 1, (high - low) / 255)
    zero = (-low / scale).clamp(0, 255).round()
    return ((x / scale).round() + zero).clamp(0, 255).to(dtypes.UINT8), scale, zero.to(dtypes.UINT8)


def _centered(x: Tensor, zero: Maybe, axis: int) -> Tensor:
    wide = x.to(dtypes.INT32)
    return wide if zero is None else wide - _spread(zero, x, axis, 0).to(dtypes.INT32)


@onnx_op("MatMulInteger")
def integer_product(node: Node, a: Tensor, b: Tensor, a_zero: Maybe = None, b_zero: Maybe = None) -> Tensor:
    return _centered(a, a_zero, -2) @ _centered(b, b_zero, -1)


@onnx_op("ConvInteger")
def integer_convolution(
    node: Node, x: Tensor, weight: Tensor, x_zero: Maybe = None, weight_zero: Maybe = None, **settings: Any
) -> Tensor:
    return convolution(node, _centered(x, x_zero, 1), _centered(weight, weight_zero, 0), **settings)


@onnx_op("QLinearMatMul")
def quantized_product(node: Node, *inputs: Tensor) -> Tensor:
    a, b = (dequantize(node, *inputs[at : at + 3], axis=axis, output_dtype=1) for at, axis in ((0, -2), (3, -1)))
    return quantize(node, a @ b, inputs[6].to(dtypes.FLOAT32), inputs[7], axis=-2)


def _bias(node: Node, inputs: Sequence[Any], bias: Maybe) -> Maybe:
    """It counts in steps of the input's scale times the weight's."""
    if bias is None:
        return None
    bias = expand(bias, broadcast_sizes(bias.sizes(), inputs[4].sizes()))
    scales = [node.aten.values_of(inputs[at]) for at in (1, 4)]
    known = scales[0] and scales[1] and node.aten.constant([scales[0][0] * each for each in scales[1]], dtypes.FLOAT32)
    return dequantize(node, bias, known if isinstance(known, Tensor) else inputs[1] * inputs[4], axis=-1)


@onnx_op("QLinearConv")
@onnx_op("QLinearConv", domain=MICROSOFT)
def quantized_convolution(node: Node, *inputs: Tensor, channels_last: int = 0, **settings: Any) -> Tensor:
    x, weight = dequantize(node, *inputs[:3]), dequantize(node, *inputs[3:6], axis=0)
    bias = _bias(node, inputs, inputs[8] if inputs[8:] else None)
    result = with_channels_first(x, channels_last, lambda y: convolution(node, y, weight, bias, **settings))
    return quantize(node, result, inputs[6], inputs[7])


@onnx_op("QGemm", domain=MICROSOFT)
def quantized_gemm(node: Node, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Tensor:
    bias, scale, zero = [*inputs[6:], None, None, None][:3]
    a, b = dequantize(node, *inputs[:3]), dequantize(node, *inputs[3:6], axis=0 if transB else 1)
    result = gemm(node, a, b, _bias(node, inputs, bias), alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return result if scale is None else _requantize(node, result, scale, zero, inputs[0])


def _register(op_type: str, count: int, function: Callable[..., Tensor]) -> None:
    """An op on `count` inputs, each with its scale and zero point, which the result's follow."""

    @onnx_op("QLinear" + op_type, domain=MICROSOFT)
    def through_floats(node: Node, *inputs: Any, channels_last: int = 0, **settings: Any) -> Tensor:
        first, *rest = (dequantize(node, *inputs[at : at + 3]) for at in range(0, 3 * count, 3))
        result = with_channels_first(first, channels_last, lambda x: function(node, x, *rest, **settings))
        scale, *zero = inputs[3 * count :]
        return _requantize(node, result, scale, zero[0] if zero else None, inputs[0])


def _softmax(node: Node, x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return along_rows(lambda y, dim: y.softmax(dim), x, axis, opset)


def _average_pool(
    node: Node, x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0, **settings: Any
) -> Tensor:
    """Unlike the standard's op, this one also counts what a last window in ceil mode has beyond the padding."""
    if count_include_pad and settings.get("ceil_mode"):
        window = Window(node.sizes(x)[2:], kernel_shape, **settings)
        x, settings = padded(x, window.pads_with_overhangs()), {"strides": window.strides}
    return average_pool(node, x, kernel_shape=kernel_shape, count_include_pad=count_include_pad, **settings)


_register("Add", 2, lambda node, a, b: a + b)
_register("Mul", 2, lambda node, a, b: a * b)
_register("Sigmoid", 1, lambda node, x: x.sigmoid())
_register("LeakyRelu", 1, leaky_relu)
_register("Softmax", 1, _softmax)
_register("AveragePool", 1, _average_pool)
_register("GlobalAveragePool", 1, global_average_pool)
_register("ReduceMean", 1, lambda node, x, axes, keepdims: x.mean(axes, bool(keepdims)))


@onnx_op("QLinearConcat", domain=MICROSOFT)
def quantized_concat(node: Node, scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = [dequantize(node, *inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return quantize(node, join(parts, checked_axis(axis, parts[0].rank)), scale, zero)


@onnx_op("QLinearWhere", domain=MICROSOFT)
def quantized_where(node: Node, condition: Tensor, *inputs: Tensor) -> Tensor:
    result = select(condition, dequantize(node, *inputs[:3]), dequantize(node, *inputs[3:6]))
    return quantize(node, result, inputs[6], inputs[7])


@onnx_op("MatMulIntegerToFloat", domain=MICROSOFT)
def scaled_integer_product(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Maybe = None,
    b_zero: Maybe = None,
    bias: Maybe = None,
) -> Tensor:
    result = integer_product(node, a, b, a_zero, b_zero).to(dtypes.FLOAT32)
    scales = _spread(unhalved(a_scale), a, -2, 0) * unhalved(b_scale)
    return plus(result * scales, bias).to(a_scale.dtype)


@onnx_op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_product(
    node: Node, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Maybe = None, bias: Maybe = None
) -> Tensor:
    steps, scale, zero = quantize_dynamically(node, a)
    return scaled_integer_product(node, steps, b, scale, b_scale, zero, b_zero, bias)


@onnx_op("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_lstm(
    node: Node, x: Tensor, weight: Tensor, recurrence: Tensor, *rest: Any, **settings: Any
) -> tuple[Tensor, ...]:
    def rounded(y: Tensor) -> Tensor:
        return dequantize(node, *quantize_dynamically(node, y))

    def restored(steps: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (reshape(each, [each.size(0), -1, 1]) for each in (scale, zero))
        return (swap_axes(steps, 1, 2).to(dtypes.FLOAT32) - zero.to(dtypes.FLOAT32)) * scale

    weights = restored(weight, *rest[5:7]), restored(recurrence, *rest[7:9])
    return lstm(node, x, *weights, *rest[:5], rounded=rounded, **settings)


def _digits(numbers: Tensor, radix: int, count: int) -> Tensor:
    """Each number along the last axis becomes `count` digits, the lowest first."""
    places = numbers.builder.constant([radix**at for at in range(count)], dtypes.INT64)
    return merge_axes(numbers.unsqueeze(numbers.rank) // places % radix, numbers.rank - 1, 2)


def _numbers(digits: Tensor, radix: int, count: int) -> Tensor:
    """The inverse of `_digits`. A last number that lacks digits gets zeros."""
    last, total = digits.rank - 1, ceil_div(digits.size(-1), count)
    groups = split_axis(pad_axes(digits, {last: (0, total * count - digits.size(-1))}), last, [total, count])
    return sum_over(groups * digits.builder.constant([radix**at for at in range(count)], dtypes.INT64), [last + 1])


def _bits_of_group(radix: int, group_size: int) -> int:
    if group_size * math.log2(radix) > 63:
        raise ValueError("a group needs more than 63 bits")
    return int(radix**group_size - 1).bit_length()


@onnx_op("Pack")
def pack(
    node: Node, x: Tensor, *, axis: int = -1, bits: int = 0, radix: int = 0, group_size: int = 1, output_type: int = 2
) -> Tensor:
    radix, dtype = radix or 2**bits, chosen("output_type", output_type, {2: dtypes.UINT8, 12: dtypes.UINT32})
    groups = _numbers(move_axes(x, [axis], [-1]).to(dtypes.INT64), radix, group_size)
    words = _numbers(_digits(groups, 2, _bits_of_group(radix, group_size)), 2, dtype.bits)
    return move_axes(words.to(dtype), [-1], [axis])


@onnx_op("Unpack")
def unpack(
    node: Node, x: Tensor, count: Tensor, *, axis: int = -1, bits: int = 0, radix: int = 0, group_size: int = 1
) -> Tensor:
    radix, stream = radix or 2**bits, _digits(move_axes(x, [axis], [-1]).to(dtypes.INT64), 2, x.dtype.bits)
    codes = _digits(_numbers(stream, 2, _bits_of_group(radix, group_size)), radix, group_size)
    return move_axes(narrow(codes, x.rank - 1, 0, node.number(count)).to(dtypes.UINT8), [-1], [axis])
