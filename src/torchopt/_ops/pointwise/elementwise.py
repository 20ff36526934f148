"""Exact elementwise ops: selection, signs, rounding, bits, tests of a number's class, and other names of ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import (
    INF,
    Number,
    alias,
    any_holds,
    filled,
    float_format,
    float_op,
    is_nan,
    promoted,
    result_dtype,
    scaled,
    sum_over,
)
from torchopt._ops.rules import elementwise
from torchopt.api import Builder, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import as_tensor, broadcast_sizes, expand, flatten, select

_OTHER_NAMES = {
    "absolute": "abs", "negative": "neg", "fix": "trunc", "clip": "clamp", "clip.Tensor": "clamp.Tensor",
    "max.other": "maximum", "min.other": "minimum", "special_round": "round.decimals",
    "divide.Tensor_mode": "div.Tensor_mode", "divide.Scalar_mode": "div.Scalar_mode",
}  # fmt: skip
_OTHER_BINARY_NAMES = {
    "divide": "div", "true_divide": "div", "multiply": "mul", "subtract": "sub", "greater": "gt",
    "greater_equal": "ge", "less": "lt", "less_equal": "le", "not_equal": "ne",
}  # fmt: skip
# Forms of a binary op that differ only in taking a number for one operand.
_FORMS = {
    "bitwise_and": ("__and__.Tensor", "__and__.Scalar", "bitwise_and.Scalar_Tensor"),
    "bitwise_or": ("__or__.Tensor", "__or__.Scalar", "bitwise_or.Scalar", "bitwise_or.Scalar_Tensor"),
    "bitwise_xor": ("__xor__.Tensor", "__xor__.Scalar", "bitwise_xor.Scalar", "bitwise_xor.Scalar_Tensor"),
    "bitwise_left_shift": (
        "__lshift__.Tensor", "__lshift__.Scalar", "bitwise_left_shift.Tensor_Scalar",
        "bitwise_left_shift.Scalar_Tensor",
    ),
    "bitwise_right_shift": (
        "__rshift__.Tensor", "__rshift__.Scalar", "bitwise_right_shift.Tensor_Scalar",
        "bitwise_right_shift.Scalar_Tensor",
    ),
    "remainder": ("remainder.Scalar_Tensor",),
}  # fmt: skip


def _on_tensors(target: str) -> Callable[..., Tensor]:
    def on_tensors(aten: Builder, a: Any, b: Any) -> Tensor:
        return aten.op(target, *promoted(aten, a, b))

    return on_tensors


for _name, _target in _OTHER_NAMES.items():
    alias(f"aten.{_name}", f"aten.{_target}")
for _name, _target in _OTHER_BINARY_NAMES.items():
    alias(f"aten.{_name}.Tensor", f"aten.{_target}.Tensor")
    alias(f"aten.{_name}.Scalar", f"aten.{_target}.Scalar")
for _target, _names in _FORMS.items():
    op(*(f"aten.{name}" for name in _names))(_on_tensors(f"aten.{_target}.Tensor"))
alias("prims.sqrt", "aten.sqrt")


@op("aten.where.Scalar", "aten.where.ScalarSelf", "aten.where.ScalarOther", type_rule=elementwise.where)
def where(aten: Builder, condition: Tensor, chosen: Any, other: Any) -> Tensor:
    return select(condition.to(dtypes.BOOL), chosen, other, result_dtype(chosen, other))


@op("aten.clamp_min", type_rule=elementwise.promoting)
def clamp_min(aten: Builder, x: Tensor, low: Number) -> Tensor:
    return aten.op("aten.clamp", x, low, None)


@op("aten.clamp_max", type_rule=elementwise.promoting)
def clamp_max(aten: Builder, x: Tensor, high: Number) -> Tensor:
    return aten.op("aten.clamp", x, None, high)


alias("aten.clamp_min.Tensor", "aten.maximum")
alias("aten.clamp_max.Tensor", "aten.minimum")


@op("aten.fmax", type_rule=elementwise.promoting)
def fmax(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(aten, a, b)
    return select((a >= b) | is_nan(b), a, b) if a.dtype.is_float else a.maximum(b)


@op("aten.fmin", type_rule=elementwise.promoting)
def fmin(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(aten, a, b)
    return select((a <= b) | is_nan(b), a, b) if a.dtype.is_float else a.minimum(b)


@op("aten.floor_divide", "aten.floor_divide.Scalar", type_rule=elementwise.promoting, traits=Trait.POINTWISE)
def floor_divide(aten: Builder, a: Tensor, b: Any) -> Tensor:
    return a // b


# Its second operand decides the order of the result, so the rule for pointwise ops does not hold.
@op("aten.rsub.Tensor", type_rule=elementwise.promoting, traits=Trait.POINTWISE | Trait.KEEPS_CONTIGUOUS)
def rsub(aten: Builder, a: Tensor, b: Tensor, alpha: Number) -> Tensor:
    return aten.op("aten.sub.Tensor", b, a, alpha)


@op("aten.square", type_rule=elementwise.square)
def square(aten: Builder, x: Tensor) -> Tensor:
    return x.to(dtypes.INT64) if x.dtype is dtypes.BOOL else x * x


@op("aten.addcmul", type_rule=elementwise.ternary)
def addcmul(aten: Builder, x: Tensor, a: Tensor, b: Tensor, value: Number) -> Tensor:
    dtype = result_dtype(x, a, b)
    x, a, b = (operand.to(widened(dtype)) for operand in (x, a, b))
    if dtype.is_integral and value != 1:
        value = as_tensor(aten, value, dtype)
    return (x + scaled(a, value) * b).to(dtype)


@float_op("aten.addcdiv", type_rule=elementwise.ternary, takes_complex=True)
def addcdiv(aten: Builder, x: Tensor, a: Tensor, b: Tensor, value: Number) -> Tensor:
    return x + scaled(a, value) / b


@float_op("aten.lerp.Scalar", type_rule=elementwise.promoting, takes_complex=True)
@float_op("aten.lerp.Tensor", type_rule=elementwise.ternary, takes_complex=True)
def lerp(aten: Builder, start: Tensor, end: Tensor, weight: Any) -> Tensor:
    # Going from the nearer end makes weights of 0 and 1 exact.
    span = end - start
    if isinstance(weight, int | float):
        return start + span * weight if abs(weight) < 0.5 else end + span * (weight - 1)
    weight = as_tensor(aten, weight, span.dtype)
    near_start = weight.abs() < 0.5
    return select(near_start, start, end) + span * select(near_start, weight, weight - 1)


@op("aten._add_relu.Tensor", "aten._add_relu.Scalar")
def add_relu(aten: Builder, a: Tensor, b: Any, alpha: Number) -> Tensor:
    return aten.add(a, b, alpha).relu()


@op("aten.trunc", type_rule=elementwise.unchanged)
def trunc(aten: Builder, x: Tensor) -> Tensor:
    return select(x < 0, x.ceil(), x.floor()) if x.dtype.is_float else x


@op("aten.frac", type_rule=elementwise.unchanged)
def frac(aten: Builder, x: Tensor) -> Tensor:
    return x - trunc(aten, x)


@op("aten.round.decimals", type_rule=elementwise.unchanged, widen_halves=True)
def round_decimals(aten: Builder, x: Tensor, decimals: int) -> Tensor:
    if not decimals or x.dtype.is_integral:
        return x.round() if x.dtype.is_float else x
    scale = aten.constant(10.0 ** min(abs(int(decimals)), 308), x.dtype)
    return (x * scale).round() / scale if decimals > 0 else (x / scale).round() * scale


@op("aten.sign", type_rule=elementwise.unchanged)
def sign(aten: Builder, x: Tensor) -> Tensor:
    positive = (x > 0).to(x.dtype)
    return positive - (x < 0).to(x.dtype) if x.dtype.signed else positive


@float_op("aten.copysign.Tensor", "aten.copysign.Scalar", type_rule=elementwise.binary_floating, operands=2)
def copysign(aten: Builder, x: Tensor, sign_source: Tensor) -> Tensor:
    magnitude = x.abs()
    return select(sign_source.signbit(), -magnitude, magnitude)


@op("aten.heaviside", type_rule=elementwise.promoting)
def heaviside(aten: Builder, x: Tensor, at_zero: Tensor) -> Tensor:
    x, at_zero = promoted(aten, x, at_zero)
    return select(x.eq(0), at_zero, x > 0)


@op("aten.isnan", type_rule=elementwise.predicate)
def isnan(aten: Builder, x: Tensor) -> Tensor:
    return filled(x, 0, dtypes.BOOL) if x.dtype.is_integral else is_nan(x)


@op("aten.isinf", type_rule=elementwise.predicate)
def isinf(aten: Builder, x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return isinf(aten, aten.real(x)) | isinf(aten, aten.imag(x))
    return filled(x, 0, dtypes.BOOL) if x.dtype.is_integral else x.abs().eq(INF)


@op("aten.isposinf", type_rule=elementwise.predicate)
def isposinf(aten: Builder, x: Tensor) -> Tensor:
    return filled(x, 0, dtypes.BOOL) if x.dtype.is_integral else x.eq(INF)


@op("aten.isneginf", type_rule=elementwise.predicate)
def isneginf(aten: Builder, x: Tensor) -> Tensor:
    return filled(x, 0, dtypes.BOOL) if x.dtype.is_integral else x.eq(-INF)


@op("aten.isfinite", type_rule=elementwise.predicate, on_demand=True)
def isfinite(aten: Builder, x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return isfinite(aten, aten.real(x)) & isfinite(aten, aten.imag(x))
    return filled(x, 1, dtypes.BOOL) if x.dtype.is_integral else x.abs() < INF


@op("aten.isclose", type_rule=elementwise.comparison, on_demand=True)
def isclose(aten: Builder, a: Tensor, b: Tensor, rtol: Number, atol: Number, equal_nan: bool) -> Tensor:
    same = a.eq(b)
    if a.dtype.is_integral:
        a, b = a.to(dtypes.FLOAT32), b.to(dtypes.FLOAT32)
    elif equal_nan:
        same = same | (is_nan(a) & is_nan(b))
    error = (a - b).abs()
    return same | ((error < INF) & (error <= (b * rtol).abs() + atol))


@op("aten.nan_to_num", type_rule=elementwise.unchanged)
def nan_to_num(aten: Builder, x: Tensor, nan: Number, posinf: Number, neginf: Number) -> Tensor:
    if x.dtype.is_integral:
        return x
    if x.dtype.is_complex:
        return aten.complex(*(nan_to_num(aten, p, nan, posinf, neginf) for p in (aten.real(x), aten.imag(x))))
    largest = float_format(x.dtype).largest
    result = select(x.eq(INF), largest if posinf is None else posinf, x)
    result = select(x.eq(-INF), -largest if neginf is None else neginf, result)
    return select(is_nan(x), 0.0 if nan is None else nan, result)


@op("aten.isin.Tensor_Tensor", "aten.isin.Tensor_Scalar", "aten.isin.Scalar_Tensor")
def isin(aten: Builder, elements: Any, candidates: Any, assume_unique: bool, invert: bool) -> Tensor:
    elements, candidates = promoted(aten, elements, candidates)
    matches = elements.unsqueeze(elements.rank).eq(flatten(candidates)).to(dtypes.INT32)
    count = sum_over(matches, [elements.rank])
    return count.eq(0) if invert else count > 0


@op("aten.gcd", type_rule=elementwise.promoting)
def gcd(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    sizes = broadcast_sizes(a.sizes(), b.sizes())

    def unfinished(_: Tensor, rest: Tensor) -> Any:
        return any_holds(rest.ne(0))

    def step(divisor: Tensor, rest: Tensor) -> list[Tensor]:
        done = rest.eq(0)
        return [select(done, divisor, rest), divisor.fmod(select(done, 1, rest))]

    return aten.loop_while(unfinished, [expand(x.abs(), sizes) for x in promoted(aten, a, b)], step)[0]


@op("aten.lcm", type_rule=elementwise.promoting)
def lcm(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(aten, a, b)
    divisor = gcd(aten, a, b)
    return (a.div(select(divisor.eq(0), 1, divisor), rounding_mode="trunc") * b).abs()


@op("aten.nextafter", type_rule=elementwise.promoting)
def nextafter(aten: Builder, x: Tensor, toward: Tensor) -> Tensor:
    # In arithmetic alone, after Rump, Zimmermann, Boldo and Melquiond: adding a little over half a unit in the last
    # place rounds to the neighbour. Small numbers are scaled up first, so that this amount does not underflow.
    x, toward = promoted(aten, x, toward)
    limits = float_format(x.dtype)
    unit = limits.epsilon / 2
    direction = select(toward > x, 1.0, -1.0, x.dtype)
    magnitude = x.abs()
    scale = select(magnitude < limits.smallest_normal / unit, 1 / unit, 1.0, x.dtype)
    neighbour = (x * scale + magnitude * scale * (unit + 2 * unit * unit) * direction) / scale
    subnormal = x + direction * (limits.smallest_normal * limits.epsilon)
    result = select(magnitude < 2 * limits.smallest_normal, subnormal, neighbour)
    result = select(magnitude.eq(INF), direction * -limits.largest, result)
    return select(x.eq(toward) | is_nan(toward), toward, result)


declare(
    "aten.__and__.Scalar", "aten.__and__.Tensor", "aten.__lshift__.Scalar", "aten.__lshift__.Tensor",
    "aten.__or__.Scalar", "aten.__or__.Tensor", "aten.__rshift__.Scalar", "aten.__rshift__.Tensor",
    "aten.__xor__.Scalar", "aten.__xor__.Tensor", "aten.bitwise_left_shift.Tensor_Scalar", "aten.bitwise_or.Scalar",
    "aten.bitwise_right_shift.Tensor_Scalar", "aten.bitwise_xor.Scalar", "aten.clamp_max.Tensor",
    "aten.clamp_min.Tensor", "aten.remainder.Scalar_Tensor", type_rule=elementwise.promoting,
)  # fmt: skip
declare(
    "aten._make_per_channel_quantized_tensor",
    "aten._make_per_tensor_quantized_tensor",
    type_rule=elementwise.reinterpret,
)
declare("aten.absolute", "prim.abs", type_rule=elementwise.real_valued)
declare("aten.clip", "aten.clip.Tensor", type_rule=elementwise.ternary)
declare("aten.fix", "aten.negative", type_rule=elementwise.unchanged)
declare("aten.max.other", "aten.min.other", type_rule=elementwise.promoting, traits=Trait.KEEPS_CONTIGUOUS)
declare("aten.true_divide.Scalar", "aten.true_divide.Tensor", type_rule=elementwise.binary_floating)
declare("prims.sqrt", type_rule=elementwise.unary_floating)
