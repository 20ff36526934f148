"""Constants, casts, and ops that work on each element alone."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._core.ir.literals import round_to
from torchopt._importers.onnx.node import Maybe, Node, chosen, dtype_for, stored_dtype_for, type_of_attribute
from torchopt._ops.common.numeric import float_format
from torchopt.api import Declined, DType, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    as_tensor,
    expand,
    filled,
    reshape,
    select,
    unhalved,
)

_UNARY = {
    **{name: name.lower() for name in "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log".split()},
    **{name: name.lower() for name in "Neg Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Tan Tanh IsNaN".split()},
    "Not": "logical_not", "BitwiseNot": "bitwise_not", "HardSwish": "hardswish", "Softplus": "softplus",
    "Mish": "mish", "Expm1": "expm1", "Log1p": "log1p",
}  # fmt: skip
_FOLDED = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Max": "maximum", "Min": "minimum", "Equal": "eq",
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


def plus(x: Tensor, other: Maybe) -> Tensor:
    return x if other is None else x + other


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


@onnx_op("Sign")
def sign(node: Node, x: Tensor) -> Tensor:
    return select(x.isnan(), x, x.sign()) if x.dtype.is_float else x.sign()


@onnx_op("Div")
def divide(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return a.div(b, rounding_mode="trunc") if a.dtype.is_integral else a / b


@onnx_op("Mod")
def modulo(node: Node, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a % b


@onnx_op("Pow")
def power(node: Node, base: Tensor, exponent: Tensor) -> Tensor:
    known = node.constants(exponent) if exponent.type.numel == 1 and exponent.rank <= base.rank else None
    if not base.dtype.is_float:
        dtype = dtypes.FLOAT64 if exponent.dtype.is_float else base.dtype
    elif exponent.dtype is base.dtype or (known and round_to(known[0], base.dtype) == known[0]):
        dtype = base.dtype
    else:
        dtype = dtypes.FLOAT64 if exponent.dtype is dtypes.FLOAT64 else widened(base.dtype)
    wide = base.to(dtype)
    if known and round_to(known[0], dtype) == known[0] and (dtype.is_float or known[0] >= 0):
        return (wide ** known[0]).to(base.dtype)
    if dtype.is_float and exponent.dtype.is_integral:  # as a float, a large odd exponent would be even
        magnitude = wide.abs() ** exponent.to(dtype)
        return select((exponent & 1).ne(0), magnitude.copysign(wide), magnitude).to(base.dtype)
    return (wide ** exponent.to(dtype)).to(base.dtype)


@onnx_op("Sum")
def sum_(node: Node, *inputs: Tensor) -> Tensor:
    return reduce(operator.add, map(unhalved, inputs) if len(inputs) > 2 else inputs).to(inputs[0].dtype)


@onnx_op("Mean")
def mean(node: Node, *inputs: Tensor) -> Tensor:
    return (reduce(operator.add, map(unhalved, inputs)) / len(inputs)).to(inputs[0].dtype)


@onnx_op("BitShift")
def shift(node: Node, x: Tensor, by: Tensor, *, direction: str) -> Tensor:
    side = chosen("direction", direction, {"LEFT": "left", "RIGHT": "right"})
    return node.aten.op(f"aten.bitwise_{side}_shift.Tensor", x, by)


@onnx_op("Where")
def where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return select(condition, a, b)


@onnx_op("Clip")
def clip(node: Node, x: Tensor, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    limits = [old if new is None else (node.constants(new) or [new])[0] for new, old in ((low, min), (high, max))]
    if x.dtype.is_float and None in limits:  # a missing limit is finite, and before opset 11 that of float32
        largest = round_to(float_format(x.dtype if node.opset >= 11 else dtypes.FLOAT32).largest, x.dtype)
        limits = [usual if limit is None else limit for limit, usual in zip(limits, (-largest, largest))]
    if not any(isinstance(limit, Tensor) for limit in limits):
        return x if limits == [None, None] else x.clamp(*limits)
    return x.clamp(*(None if limit is None else reshape(as_tensor(node.aten, limit, x.dtype), []) for limit in limits))


@onnx_op("IsInf")
def is_infinite(node: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.eq(math.inf) if detect_positive else x.eq(math.nan)) | x.eq(-math.inf if detect_negative else math.nan)


def converted(x: Tensor, dtype: DType, saturate: int = 1, bits: int | None = None) -> Tensor:
    if dtype is dtypes.FLOAT8_E8M0FNU and x.dtype is not dtype:
        raise Declined("a cast to float8e8m0 is not supported")
    if bits:  # the nearest integer, and of that the lowest bits
        whole, sign = (unhalved(x).round() if x.dtype.is_float else x).to(dtypes.INT32), 1 << bits - 1
        x = ((whole + sign) & 2 * sign - 1) - sign if dtype.signed else whole & 2 * sign - 1
    if dtype.is_float and dtype.bits == 8 and x.dtype is not dtype:
        x = x.to(dtypes.FLOAT32)
        if dtype is dtypes.FLOAT8_E4M3FN:
            x = x if saturate else select(x.abs() > 464, math.nan, x)
        elif saturate and dtype in _LARGEST_FLOAT8:
            x = x.clamp(-_LARGEST_FLOAT8[dtype], _LARGEST_FLOAT8[dtype])
    return x.to(dtype)


@onnx_op("Cast")
def cast(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype, bits = stored_dtype_for(to, x.dtype)
    return converted(x, dtype, saturate, bits)


@onnx_op("CastLike")
def cast_like(node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype, saturate, node.narrow_width(1))


@onnx_op("BitCast")
def bit_cast(node: Node, x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_for(to)
    return x.to(dtype) if dtypes.BOOL in (x.dtype, dtype) else node.aten.op("aten.view.dtype", x, dtype)
