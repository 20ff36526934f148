"""Constants, casts, and ops that work on each element alone."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

from torchopt._importers.onnx.node import Node, dtype_for, type_of_attribute
from torchopt.api import Declined, DType, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    as_tensor,
    expand,
    filled,
    reshape,
    select,
)

_UNARY = {
    **{name: name.lower() for name in "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log".split()},
    **{name: name.lower() for name in "Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh IsNaN".split()},
    "Not": "logical_not", "BitwiseNot": "bitwise_not", "HardSwish": "hardswish", "Softplus": "softplus",
    "Mish": "mish",
}  # fmt: skip
_FOLDED = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Sum": "add", "Max": "maximum", "Min": "minimum", "Equal": "eq",
    "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge", "And": "logical_and",
    "Or": "logical_or", "Xor": "logical_xor", "BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}  # fmt: skip
_LARGEST_FLOAT8 = {dtypes.FLOAT8_E5M2: 57344.0, dtypes.FLOAT8_E5M2FNUZ: 57344.0, dtypes.FLOAT8_E4M3FNUZ: 240.0}


def _register_unary(op_type: str, name: str) -> None:
    @onnx_op(op_type)
    def unary(node: Node, x: Tensor) -> Tensor:
        result = node.aten.call("aten." + name, x)
        return result if result.dtype is dtypes.BOOL else result.to(x.dtype)


def _register_folded(op_type: str, name: str) -> None:
    @onnx_op(op_type)
    def folded(node: Node, first: Tensor, *rest: Tensor) -> Tensor:
        return reduce(partial(node.aten.call, "aten." + name), rest, first)


for _op_type, _name in _UNARY.items():
    _register_unary(_op_type, _name)
for _op_type, _name in _FOLDED.items():
    _register_folded(_op_type, _name)


def literal(node: Node, attribute: Any) -> Tensor:
    if isinstance(attribute, str):
        raise Declined("strings are not supported")
    type_ = type_of_attribute(attribute)
    return node.aten.wrap(node.aten.create("torch.vtensor.literal", [], [type_], {"value": attribute}).result)


@onnx_op("Constant")
def constant(node: Node, **given: Any) -> Tensor:
    ((name, value),) = given.items()
    if name == "value":
        return literal(node, value)
    if "string" in name:
        raise Declined("strings are not supported")
    return node.aten.constant(value, dtypes.FLOAT32 if "float" in name else dtypes.INT64)


@onnx_op("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor, *, value: Any = None) -> Tensor:
    element = node.aten.constant(0.0, dtypes.FLOAT32) if value is None else literal(node, value)
    sizes, known = node.numbers(shape) or [], node.constants(element)
    return filled(node.aten, sizes, known[0], element.dtype) if known else expand(reshape(element, []), sizes)


@onnx_op("Div")
def divide(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return a.div(b, rounding_mode="trunc") if a.dtype.is_integral else a / b


@onnx_op("Mod")
def modulo(node: Node, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a % b


@onnx_op("Pow")
def power(node: Node, base: Tensor, exponent: Tensor) -> Tensor:
    dtype = base.dtype if base.dtype.is_float or exponent.dtype.is_integral else dtypes.FLOAT64
    known = node.constants(exponent) if exponent.type.numel == 1 and exponent.rank <= base.rank else None
    return (base.to(dtype) ** (known[0] if known and (dtype.is_float or known[0] >= 0) else exponent.to(dtype))).to(
        base.dtype
    )


@onnx_op("Mean")
def mean(node: Node, *inputs: Tensor) -> Tensor:
    return reduce(operator.add, inputs) / len(inputs)


@onnx_op("BitShift")
def shift(node: Node, x: Tensor, by: Tensor, *, direction: str) -> Tensor:
    return node.aten.op(f"aten.bitwise_{direction.lower()}_shift.Tensor", x, by)


@onnx_op("Where")
def where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return select(condition, a, b)


@onnx_op("Clip")
def clip(node: Node, x: Tensor, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    limits = [old if new is None else (node.constants(new) or [new])[0] for new, old in ((low, min), (high, max))]
    if not any(isinstance(limit, Tensor) for limit in limits):
        return x if limits == [None, None] else x.clamp(*limits)
    return x.clamp(*(None if limit is None else reshape(as_tensor(node.aten, limit, x.dtype), []) for limit in limits))


@onnx_op("IsInf")
def is_infinite(node: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.eq(math.inf) if detect_positive else x.eq(math.nan)) | x.eq(-math.inf if detect_negative else math.nan)


def converted(x: Tensor, dtype: DType, saturate: int = 1) -> Tensor:
    if dtype.is_float and dtype.bits == 8 and x.dtype is not dtype:
        x = x.to(dtypes.FLOAT32)
        if dtype is dtypes.FLOAT8_E4M3FN:
            x = x if saturate else select(x.abs() > 464, math.nan, x)
        elif saturate and dtype in _LARGEST_FLOAT8:
            x = x.clamp(-_LARGEST_FLOAT8[dtype], _LARGEST_FLOAT8[dtype])
    return x.to(dtype)


@onnx_op("Cast")
def cast(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if dtype_for(to) is dtypes.FLOAT8_E8M0FNU:
        raise Declined("a cast to float8e8m0 is not supported")
    return converted(x, dtype_for(to), saturate)


@onnx_op("CastLike")
def cast_like(node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype, saturate)


@onnx_op("BitCast")
def bit_cast(node: Node, x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_for(to)
    return x.to(dtype) if dtypes.BOOL in (x.dtype, dtype) else node.aten.op("aten.view.dtype", x, dtype)


@onnx_op("LeakyRelu")
def leaky_relu(node: Node, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.leaky_relu(alpha)


@onnx_op("PRelu")
def parametric_relu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return select(x < 0, x * slope, x)


@onnx_op("Elu")
def elu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.elu(alpha)


@onnx_op("Selu")
def selu(
    node: Node, x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875
) -> Tensor:
    return x.elu(alpha, gamma)


@onnx_op("HardSigmoid")
def hard_sigmoid(node: Node, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@onnx_op("Gelu")
def gelu(node: Node, x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.gelu(approximate=approximate)


@onnx_op("Dropout")
def dropout(
    node: Node,
    x: Tensor,
    rate: Tensor | None = None,
    training: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    if training is None or node.constants(training) == [False] or node.constants(rate) == [0]:
        return x, filled(node.aten, x.sizes(), True, dtypes.BOOL if node.opset >= 10 else x.dtype)
    dropped = select(training, as_tensor(node.aten, ratio if rate is None else rate, dtypes.FLOAT32), 0)
    kept = filled(node.aten, x.sizes(), 0, dtypes.FLOAT32).uniform(0.0, 1.0) >= dropped
    return select(kept, (x / (1 - dropped)).to(x.dtype), 0), kept


def _random(node: Node, like: Tensor | None, shape: Any, dtype: int | None) -> Tensor:
    return filled(
        node.aten,
        shape if like is None else like.sizes(),
        0,
        dtype_for(dtype, dtypes.FLOAT32 if like is None else like.dtype),
    )


@onnx_op("RandomUniform", "RandomUniformLike")
def uniform(
    node: Node,
    like: Tensor | None = None,
    *,
    shape: Any = None,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
) -> Tensor:
    return _random(node, like, shape, dtype).uniform(low, high)


@onnx_op("RandomNormal", "RandomNormalLike")
def normal(
    node: Node,
    like: Tensor | None = None,
    *,
    shape: Any = None,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
) -> Tensor:
    return _random(node, like, shape, dtype).normal_functional(mean, scale)


@onnx_op("Multinomial")
def multinomial(node: Node, x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float = 0.0) -> Tensor:
    return x.softmax(-1).multinomial(sample_size, True).to(dtype_for(dtype))
