"""Relatives of the error function, and their inverses."""

from __future__ import annotations

import math

from torchopt._ops.common.numeric import INF, float_op
from torchopt._ops.common.series import fitted
from torchopt._ops.rules import elementwise
from torchopt.api import Builder, Tensor
from torchopt.api.shapes import select

_ROOT_HALF = math.sqrt(0.5)


def _scaled_tail(size: Tensor) -> Tensor:
    """exp(x^2) erfc(x) for x >= 0."""
    return fitted("erfcx", (size + 3).reciprocal()) / (size + 0.5)


@float_op("aten.special_erfcx", type_rule=elementwise.unary_floating)
def erfcx(aten: Builder, x: Tensor) -> Tensor:
    tail = _scaled_tail(x.abs())
    return select(x < 0, (x * x).exp() * 2 - tail, tail)


@float_op("aten.erfc", type_rule=elementwise.unary_floating)
@float_op("aten.special_erfc")
def erfc(aten: Builder, x: Tensor) -> Tensor:
    tail = _scaled_tail(x.abs()) * (-x * x).exp()
    return select(x < 0, 2 - tail, tail)


@float_op("aten.special_ndtr", type_rule=elementwise.unary_floating)
def ndtr(aten: Builder, x: Tensor) -> Tensor:
    return ((x * _ROOT_HALF).erf() + 1) * 0.5


@float_op("aten.special_log_ndtr", type_rule=elementwise.unary_floating)
def log_ndtr(aten: Builder, x: Tensor) -> Tensor:
    half_tail, exponent = _scaled_tail(x.abs() * _ROOT_HALF) * 0.5, x * -0.5 * x
    return select(x < 0, half_tail.log() + exponent, (-half_tail * exponent.exp()).log1p())


def _inverse_erf(x: Tensor, complement: Tensor) -> Tensor:
    """`complement` is 1 - x^2, which the caller can compute without cancellation."""
    w = -complement.log()
    ratio = select(w <= 6.25, fitted("erfinv_center", w), fitted("erfinv_tail", w.rsqrt()) * w.sqrt())
    return x * select(complement.eq(0), INF, ratio)


@float_op("aten.erfinv", type_rule=elementwise.unary_floating, on_demand=True)
def erfinv(aten: Builder, x: Tensor) -> Tensor:
    return _inverse_erf(x, (1 - x) * (1 + x))


@float_op("aten.special_erfinv")
def special_erfinv(aten: Builder, x: Tensor) -> Tensor:
    return x.erfinv()


@float_op("aten.special_ndtri", type_rule=elementwise.unary_floating)
def ndtri(aten: Builder, p: Tensor) -> Tensor:
    return _inverse_erf(p * 2 - 1, p * 4 * (1 - p)) / _ROOT_HALF
