"""Cases for quantized ops."""

import numpy as np
from onnx import helper
from onnx_draws import BYTES, F16, F32, MICROSOFT, as_floats, ask, code_of, draws
from onnx_image_draws import channels_last, convolution_shapes, pooling
from onnx_layer_draws import product_shapes
from onnx_tensor_draws import FLOAT8, NARROW, indices, resized


def parameters(d, dtype, shape=(), kind=F32):
    """A scale and a zero point."""
    return d.static(d.between(shape, 0.05, 0.2, kind)), d.static(d.tensor(shape, np.dtype(dtype), 2))


def quantized(d, shape, dtype, per=()):
    return d.tensor(shape, np.dtype(dtype), 10), *parameters(d, dtype, per)


@draws("QuantizeLinear DequantizeLinear")
@draws("QuantizeLinear DequantizeLinear", MICROSOFT)
def quantization(d):
    opset = 13 if d.domain else d.opset
    inner = [*(FLOAT8 if opset >= 19 else ()), *(NARROW if opset >= 21 else ())]
    dtype = np.dtype(d.pick(*BYTES, *BYTES, *inner, *([np.int16] if opset >= 21 else [])))
    shape, kind = d.shape(1, empty=0), d.pick(F32, F32, F16) if opset >= 19 else F32
    axis, block = d.axis(len(shape)), d.maybe(2) if opset >= 21 else None
    per = d.pick([], [shape[axis]] if opset >= 13 else [])
    per = resized(shape, axis, -(-shape[axis] // block)) if block else per
    scale = d.static((2.0 ** d.between(per, -3, 1)).astype(kind))  # so that the quotient is exact in any precision
    zero = d.maybe(np.zeros(per, dtype) if dtype in FLOAT8 else d.static(d.tensor(per, dtype)))
    if d.op_type == "DequantizeLinear":
        x = d.tensor(shape, F32, 10).astype(dtype) if dtype in FLOAT8 else d.tensor(shape, dtype, 20)
        return d.node(x, scale, zero, axis=axis, block_size=block).but(runs_on_linalg=dtype not in FLOAT8)
    x = np.nan_to_num(d.spiced(d.tensor(shape, kind, d.pick(3, 100))), posinf=np.inf, neginf=-np.inf)
    named = code_of(dtype) if zero is None and opset >= 21 else None
    case = d.node(x, scale, zero, axis=axis, block_size=block, output_dtype=named)
    if dtype in NARROW and zero is not None and d.chance():
        case.nodes.insert(0, helper.make_node("Identity", ["x2"], ["zero"]))
        case.nodes[1].input[2] = "zero"
    return as_floats(case.but(runs_on_linalg=dtype not in FLOAT8)) if dtype in inner else case


@draws("DynamicQuantizeLinear")
def dynamic_quantization(d):
    x = d.tensor(d.shape(empty=0), F32, d.pick(0, 1, 1, 50))
    return d.node(np.asarray(d.pick(x, abs(x), -abs(x))), outputs=3).but(steps=1)


@draws("MatMulInteger QLinearMatMul")
@draws("MatMulIntegerToFloat DynamicQuantizeMatMul", MICROSOFT)
def integer_product(d):
    (left, right), dtype = product_shapes(d, 2), d.pick(*BYTES)
    a, a_scale, a_zero = quantized(d, left, dtype)
    b, b_scale, b_zero = quantized(d, right, d.pick(dtype, np.int8), d.pick([], right[-1:] if len(right) == 2 else []))
    bias = d.maybe(d.tensor(right[-1:]))
    inputs = {
        "MatMulInteger": (a, b, d.maybe(a_zero), d.maybe(b_zero)),
        "QLinearMatMul": (a, a_scale, a_zero, b, b_scale, b_zero, *parameters(d, dtype)),
        "MatMulIntegerToFloat": (a, b, a_scale, b_scale, d.maybe(a_zero), d.maybe(b_zero), bias),
        "DynamicQuantizeMatMul": (d.tensor(left), b, b_scale, d.maybe(b_zero), bias),
    }
    return d.node(*inputs[d.op_type]).but(steps=d.op_type == "QLinearMatMul")


@draws("QGemm", MICROSOFT)
def quantized_gemm(d):
    (rows, inner, columns), dtype, flips = d.counts(3, 1, 4), d.pick(*BYTES), (d.flag(), d.flag())
    a = quantized(d, [inner, rows] if flips[0] else [rows, inner], dtype)
    b = quantized(d, [columns, inner] if flips[1] else [inner, columns], np.int8, d.pick([], [columns]))
    bias = d.maybe(d.tensor(d.broadcastable([rows, columns]), np.dtype("int32"), 50))
    result = parameters(d, dtype) if d.chance() else ()
    return d.node(*a, *b, bias, *result, alpha=d.maybe(0.5), transA=flips[0], transB=flips[1]).but(steps=1)


@draws("ConvInteger QLinearConv")
@draws("QLinearConv", MICROSOFT)
def integer_convolution(d):
    (x, weight, settings), dtype = convolution_shapes(d), d.pick(*BYTES)
    x, x_scale, x_zero = quantized(d, x, dtype)
    weight, scale, zero = quantized(d, weight, dtype)
    if d.op_type == "ConvInteger":
        return d.node(x, weight, d.maybe(x_zero), d.maybe(zero), **settings)
    if d.chance():
        scale, zero = parameters(d, dtype, weight.shape[:1])[0], np.full(weight.shape[:1], zero)
    if d.domain and d.chance():
        x, settings["channels_last"] = channels_last(x), 1
    bias = d.maybe(d.tensor(weight.shape[:1], np.dtype("int32"), 50))
    result = d.setting(1.5, F32), d.setting(9, dtype)
    return d.node(x, x_scale, x_zero, weight, scale, zero, *result, bias, **settings).but(steps=1)


@draws("QLinearAdd QLinearMul QLinearLeakyRelu QLinearSigmoid", MICROSOFT)
def quantized_elementwise(d):
    shape, dtype, inputs = d.shape(1, empty=0), d.pick(*BYTES), []
    for _ in range(2 if d.op_type in ("QLinearAdd", "QLinearMul") else 1):
        x, scale, zero = quantized(d, d.broadcastable(shape), dtype)
        inputs += [x, scale, d.maybe(zero)]
    scale, zero = parameters(d, dtype)
    zero = zero if len(inputs) == 3 else d.maybe(zero)  # without it, the kernels of one input end the process
    return d.node(*inputs, scale, zero, alpha=d.maybe(0.3) if "Leaky" in d.op_type else None).but(steps=1)


@draws("QLinearSoftmax", MICROSOFT)
def quantized_softmax(d):
    shape, dtype = d.shape(2, empty=0), d.pick(*BYTES)
    result = d.fixed(np.array(1 / 256, F32)), d.fixed(np.array(np.iinfo(dtype).min, dtype))
    return d.node(*quantized(d, shape, dtype), *result, axis=d.maybe(d.axis(len(shape))), opset=d.pick(11, 13)).but(
        steps=1
    )


@draws("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def quantized_pool(d):
    (image, settings), dtype, is_last = pooling(d, 2, dilates=False), d.pick(*BYTES), d.count(0, 1)
    settings = {} if "Global" in d.op_type else settings | {"count_include_pad": d.flag()}
    inputs = quantized(d, [2, *image, 3] if is_last else [2, 3, *image], dtype)
    return d.node(*inputs, *parameters(d, dtype), channels_last=is_last, **settings).but(steps=1)


@draws("QLinearReduceMean", MICROSOFT)
def quantized_mean(d):
    inputs, result = quantized(d, [2, 3, 4], np.uint8), parameters(d, np.uint8)
    axes, keeps = d.axes(3), d.count(0, 1)
    mean = np.asarray(ask("DequantizeLinear", *inputs)[0].mean(tuple(axes), keepdims=bool(keeps)))
    return d.node(*inputs, *result, axes=axes, keepdims=keeps).but(
        expected=ask("QuantizeLinear", mean, *result), steps=1
    )


@draws("QLinearConcat QLinearWhere", MICROSOFT)
def quantized_choice(d):
    shape, dtype = d.shape(1, empty=0), d.pick(*BYTES)
    both, result = [*quantized(d, shape, dtype), *quantized(d, shape, dtype)], parameters(d, dtype)
    if d.op_type == "QLinearConcat":
        return d.node(*result, *both, axis=d.axis(len(shape))).but(steps=1)
    return d.node(d.tensor(d.broadcastable(shape), np.bool_), *both, *result).but(steps=1)


def octets(d, *shape):
    return d.fixed(d.between(shape, 0, 255, np.uint8))


@draws("MatMulNBits", MICROSOFT)
def narrow_product(d):
    dtype, bits, block, inner, columns = (
        d.dtype(),
        d.pick(2, 4, 4, 8),
        d.pick(16, 32),
        d.pick(16, 40, 96),
        d.count(1, 4),
    )
    blocks = -(-inner // block)
    scales = d.between(d.pick([columns, blocks], [columns * blocks]), 0.05, 0.2, dtype)
    zeros = d.maybe(octets(d, columns, -(-blocks * bits // 8)), d.between(scales.shape, 0, 3, dtype))
    groups = (
        d.pick(None, None, d.between([inner], 0, blocks - 1, np.int32)) if inner % block == 0 and bits == 4 else None
    )
    if zeros is not None and zeros.dtype == np.uint8:  # beside groups, onnxruntime drops packed zero points
        groups = None
    inputs = octets(d, columns, blocks, block * bits // 8), scales, zeros, groups, d.maybe(d.tensor([columns], dtype))
    x = d.tensor([*d.shape(1, 2, empty=0), inner], dtype)
    return d.node(x, *inputs, K=inner, N=columns, bits=bits, block_size=block, accuracy_level=d.maybe(0, 1))


@draws("MatMulBnb4", MICROSOFT)
def code_book_product(d):
    inner, columns, flip = d.pick(7, 16, 40), d.count(1, 5), d.flag()
    x = d.tensor([*d.shape(1, 2, empty=0), columns if flip == 0 else inner])
    inputs = octets(d, -(-inner * columns // 2)), d.between([-(-inner * columns // 16)], 0.5, 2, F32)
    settings = {"K": inner, "N": columns, "block_size": 16, "quant_type": d.count(0, 1)}
    case = d.node(x, *inputs, transB=flip, **settings)
    if flip == 0:  # the kernel for the CPU reads beyond its weights then
        case.expected = [x @ ask(d.op_type, np.eye(inner, dtype=F32), *inputs, domain=MICROSOFT, **settings)[0].T]
    return case


@draws("GatherBlockQuantized", MICROSOFT)
def gather_blocks(d):
    dtype, shape = d.pick(np.uint8, *NARROW), d.counts(d.count(2, 3), 2, 4)
    bits, axis, blocked = (d.pick(2, 4, 8), 0, -1) if dtype is np.uint8 else (4, d.axis(len(shape)), d.axis(len(shape)))
    shape[blocked] = d.pick(16, 40, 48)
    blocks = resized(shape, blocked, -(-shape[blocked] // 16))
    if dtype is np.uint8:
        table, zeros = (octets(d, *sizes[:-1], -(-sizes[-1] * bits // 8)) for sizes in (shape, blocks))
    else:
        table, zeros = (d.tensor(sizes, np.dtype(dtype), 3) for sizes in (shape, blocks))
    index, scales = indices(d, d.shape(0, 2), shape[axis] + 1), d.static(d.between(blocks, 0.5, 2, d.dtype()))
    return d.node(
        table, index, scales, d.maybe(zeros), bits=bits, block_size=16, gather_axis=axis, quantize_axis=blocked
    )
