"""Elementary functions, in forms that neither overflow early nor lose small arguments."""

from __future__ import annotations

import math
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import INF, Number, alias, float_format, float_op, inexact, is_nan, result_dtype
from torchopt._ops.rules import elementwise
from torchopt.api import Builder, Tensor, declare, dtypes, op
from torchopt.api.shapes import as_tensor, select

LN2 = math.log(2)
_SQUARE_ABSORBS_ONE = 2.0**28

for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"):
    alias(f"aten.arc{_name}", f"aten.a{_name}")
for _name in ("expm1", "exp2", "log1p", "logit", "sinc", "erf"):
    alias(f"aten.special_{_name}", f"aten.{_name}")
alias("aten.special_expit", "aten.sigmoid")


@float_op("aten.tan", type_rule=elementwise.unary_floating, on_demand=True, takes_complex=True)
def tan(aten: Builder, x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        turned = aten.complex(-aten.imag(x), aten.real(x)).tanh()
        return aten.complex(aten.imag(turned), -aten.real(turned))
    return x.sin() / x.cos()


@float_op("aten.asin", type_rule=elementwise.unary_floating, on_demand=True)
def asin(aten: Builder, x: Tensor) -> Tensor:
    return x.atan2(((1 - x) * (1 + x)).sqrt())


@float_op("aten.acos", type_rule=elementwise.unary_floating, on_demand=True)
def acos(aten: Builder, x: Tensor) -> Tensor:
    return ((1 - x) * (1 + x)).sqrt().atan2(x)


@float_op("aten.atan", type_rule=elementwise.unary_floating, on_demand=True)
def atan(aten: Builder, x: Tensor) -> Tensor:
    return x.atan2(aten.constant(1.0, x.dtype))


@float_op("aten.sinh", type_rule=elementwise.unary_floating, on_demand=True, takes_complex=True)
def sinh(aten: Builder, x: Tensor) -> Tensor:
    # From the half angle, since exp(x) overflows before sinh(x) does.
    up, down = (x * 0.5).expm1(), (x * -0.5).expm1()
    return (up - down) * ((up + down) * 0.5 + 1)


@float_op("aten.cosh", type_rule=elementwise.unary_floating, on_demand=True, takes_complex=True)
def cosh(aten: Builder, x: Tensor) -> Tensor:
    gap = (x * 0.5).exp() - (x * -0.5).exp()
    return gap * 0.5 * gap + 1


@float_op("aten.asinh", type_rule=elementwise.unary_floating, on_demand=True)
def asinh(aten: Builder, x: Tensor) -> Tensor:
    size, square = x.abs(), x * x
    moderate = (size + square / ((square + 1).sqrt() + 1)).log1p()
    magnitude = select(size > _SQUARE_ABSORBS_ONE, size.log() + LN2, moderate)
    return select(x < 0, -magnitude, magnitude)


@float_op("aten.acosh", type_rule=elementwise.unary_floating, on_demand=True)
def acosh(aten: Builder, x: Tensor) -> Tensor:
    excess = x - 1
    return select(x > _SQUARE_ABSORBS_ONE, x.log() + LN2, (excess + excess.sqrt() * (x + 1).sqrt()).log1p())


@float_op("aten.atanh", type_rule=elementwise.unary_floating, on_demand=True)
def atanh(aten: Builder, x: Tensor) -> Tensor:
    return (x.log1p() - (-x).log1p()) * 0.5


def _power(base: float, exponent: Tensor) -> Tensor:
    aten = exponent.builder
    return aten.op("aten.pow.Tensor_Tensor", aten.constant(base, exponent.dtype), exponent)


def _logarithm(x: Tensor, base: float) -> Tensor:
    estimate = x.log() / math.log(base)
    if x.dtype.is_complex:
        return estimate
    # Programs take the floor of a logarithm, so that of an exact power must be exact.
    whole = estimate.round()
    return select(_power(base, whole).eq(x) & (x >= 2**-126), whole, estimate)


@float_op("aten.log2", type_rule=elementwise.unary_floating, on_demand=True, takes_complex=True)
def log2(aten: Builder, x: Tensor) -> Tensor:
    return _logarithm(x, 2.0)


@float_op("aten.log10", type_rule=elementwise.unary_floating, on_demand=True, takes_complex=True)
def log10(aten: Builder, x: Tensor) -> Tensor:
    return _logarithm(x, 10.0)


@float_op("aten.exp2", type_rule=elementwise.unary_floating, takes_complex=True)
def exp2(aten: Builder, x: Tensor) -> Tensor:
    return (x * LN2).exp() if x.dtype.is_complex else _power(2.0, x)


@op(
    "aten.float_power.Tensor_Tensor",
    "aten.float_power.Tensor_Scalar",
    "aten.float_power.Scalar",
    type_rule=elementwise.float_power,
)
def float_power(aten: Builder, base: Any, exponent: Any) -> Tensor:
    dtype = dtypes.COMPLEX128 if result_dtype(base, exponent).is_complex else dtypes.FLOAT64
    return as_tensor(aten, base, dtype) ** as_tensor(aten, exponent, dtype)


def times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """x * 2**exponent for a whole `exponent`, even where that power alone is out of range."""
    reach = 3 * float_format(x.dtype).max_exponent - 3
    exponent = exponent.clamp(-reach, reach)
    third = (exponent / 3).round()
    factor = _power(2.0, third)
    return x * factor * factor * _power(2.0, exponent - third * 2)


@op("aten.ldexp.Tensor", type_rule=elementwise.ldexp)
def ldexp(aten: Builder, x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype.is_float and exponent.dtype.is_integral:
        wide = widened(x.dtype)
        return times_power_of_two(x.to(wide), exponent.to(wide)).to(x.dtype)
    return x * aten.exp2(exponent.to(inexact(result_dtype(x, exponent))) if exponent.dtype.is_integral else exponent)


def split_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    """A mantissa of magnitude in [0.5, 1), and the exponent as a float. Zeros, infinities and NaN have exponent 0."""
    size = x.abs()
    ordinary = (size > 0) & (size < INF)
    exponent = select(ordinary, (size.log() / LN2).round(), 0.0)
    mantissa = times_power_of_two(x, -exponent)
    too_large = ordinary & (mantissa.abs() >= 1)
    return select(too_large, mantissa * 0.5, mantissa), exponent + too_large.to(x.dtype)


@float_op("aten.frexp.Tensor", type_rule=elementwise.frexp)
def frexp(aten: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    mantissa, exponent = split_exponent(x)
    return mantissa, exponent.to(dtypes.INT32)


@float_op("aten.hypot", type_rule=elementwise.promoting)
def hypot(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    a, b = a.abs(), b.abs()
    large = a.maximum(b)
    ratio = select(a.eq(b), 1.0, a.minimum(b) / large)
    return select(a.eq(INF) | b.eq(INF), INF, large * (ratio * ratio + 1).sqrt())


def _minus_gap(a: Tensor, b: Tensor) -> Tensor:
    """-|a - b|, which is 0 for equal infinities."""
    return select(a.eq(b), 0.0, -(a - b).abs())


@float_op("aten.logaddexp", type_rule=elementwise.promoting)
def logaddexp(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + _minus_gap(a, b).exp().log1p()


@float_op("aten.logaddexp2", type_rule=elementwise.promoting)
def logaddexp2(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + (_minus_gap(a, b) * LN2).exp().log1p() / LN2


@float_op(
    "aten.xlogy.Tensor",
    "aten.xlogy.Scalar_Self",
    "aten.xlogy.Scalar_Other",
    type_rule=elementwise.binary_floating,
    operands=2,
)
@float_op("aten.special_xlogy", "aten.special_xlogy.self_scalar", "aten.special_xlogy.other_scalar", operands=2)
def xlogy(aten: Builder, x: Tensor, y: Tensor) -> Tensor:
    return select(x.eq(0) & ~is_nan(y), 0.0, x * y.log())


@float_op("aten.special_xlog1py", type_rule=elementwise.binary_floating, operands=2)
@float_op("aten.special_xlog1py.self_scalar", "aten.special_xlog1py.other_scalar", operands=2)
def xlog1py(aten: Builder, x: Tensor, y: Tensor) -> Tensor:
    return select(x.eq(0) & ~is_nan(y), 0.0, x * y.log1p())


@float_op("aten.special_entr", type_rule=elementwise.unary_floating)
def entr(aten: Builder, x: Tensor) -> Tensor:
    return select(x < 0, -INF, select(x.eq(0), 0.0, -x * x.log()))


@float_op("aten.logit", type_rule=elementwise.unary_floating, on_demand=True)
def logit(aten: Builder, x: Tensor, eps: Number) -> Tensor:
    if eps is not None and eps >= 0:
        low = aten.constant(eps, x.dtype)
        x = select(x < low, low, x.minimum(1 - low))
    return (x / (1 - x)).log()


@float_op("aten.sinc", type_rule=elementwise.unary_floating, takes_complex=True)
def sinc(aten: Builder, x: Tensor) -> Tensor:
    angle = x * math.pi
    return select(x.eq(0), 1.0, angle.sin() / angle)


@float_op("aten.deg2rad", type_rule=elementwise.unary_floating)
def deg2rad(aten: Builder, x: Tensor) -> Tensor:
    return x * (math.pi / 180)


@float_op("aten.rad2deg", type_rule=elementwise.unary_floating)
def rad2deg(aten: Builder, x: Tensor) -> Tensor:
    return x * (180 / math.pi)


declare("aten.special_expm1", type_rule=elementwise.unary_floating)
