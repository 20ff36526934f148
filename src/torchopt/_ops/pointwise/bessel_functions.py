"""Bessel and Airy functions: power series near zero, and fitted envelopes of their asymptotic forms elsewhere."""

from __future__ import annotations

import math
from collections.abc import Callable

from torchopt._ops.common.numeric import INF, NAN, alias, float_op
from torchopt._ops.common.series import fitted, power_series
from torchopt._ops.rules import elementwise
from torchopt.api import Builder, Tensor, declare
from torchopt.api.shapes import select

_EULER = 0.5772156649015329
# Where each family changes from its series to its asymptotic form.
_REACH_J, _REACH_I, _REACH_K, _REACH_AIRY = 4, 10, 1.8, 2

alias("aten.special_i0", "aten.i0")
alias("aten.special_modified_bessel_i0", "aten.i0")
alias("aten.special_modified_bessel_i1", "aten.special_i1")


def _series(x: Tensor, order: int, sign: int, reach: float, weight: Callable[[int], float] = lambda k: 1) -> Tensor:
    """The sum over k of weight(k) sign^k (x/2)^(2k + order) / (k! (k + order)!)."""

    def coefficient(k: int) -> float:
        return weight(k) * (sign * reach**2 / 4) ** k / (math.factorial(k) * math.factorial(k + order) * 2**order)

    total = power_series(x * x / reach**2, coefficient, 1)
    return total * x if order else total


def _logarithmic_series(x: Tensor, order: int, sign: int, reach: float) -> Tensor:
    """The series of the second solution: pi Y / 2 for sign -1, and for sign 1, -K0 or K1."""

    def mean_digamma(k: int) -> float:
        return sum(1 / j for count in (k, k + order) for j in range(1, count + 1)) / 2 - _EULER

    total = (x.log() - math.log(2)) * _series(x, order, sign, reach) - _series(x, order, sign, reach, mean_digamma)
    return total + sign / x if order else total


def _wave(x: Tensor, envelope: str, phase: float) -> Tensor:
    """P cos(x - phase) - Q sin(x - phase). The phase is not subtracted from x, which would round it."""
    inverse = x.reciprocal()
    p, q = fitted(f"p{envelope}", inverse), fitted(f"q{envelope}", inverse) * inverse
    cos, sin = math.cos(phase), math.sin(phase)
    return (p * cos + q * sin) * x.cos() + (p * sin - q * cos) * x.sin()


def _register(order: int) -> None:
    def with_parity(x: Tensor, value: Tensor) -> Tensor:
        return select(x < 0, -value, value) if order else value

    def far_wave(x: Tensor, quarter_turns: int) -> Tensor:
        return _wave(x, str(order), (order + quarter_turns + 0.5) * math.pi / 2) * x.rsqrt() * math.sqrt(2 / math.pi)

    def envelope(family: str, x: Tensor) -> Tensor:
        return fitted(f"{family}{order}", x.reciprocal()) * x.rsqrt()

    def near_k(x: Tensor) -> Tensor:
        near = _logarithmic_series(x, order, 1, _REACH_K)
        return select(x.eq(0), INF, near if order else -near)

    @float_op(f"aten.special_bessel_j{order}")
    def bessel_j(aten: Builder, x: Tensor) -> Tensor:
        size = x.abs()
        return select(size <= _REACH_J, _series(x, order, -1, _REACH_J), with_parity(x, far_wave(size, 0)))

    @float_op(f"aten.special_bessel_y{order}")
    def bessel_y(aten: Builder, x: Tensor) -> Tensor:
        near = _logarithmic_series(x, order, -1, _REACH_J) * (2 / math.pi)
        return select(x.eq(0), -INF, select(x <= _REACH_J, near, far_wave(x, 1)))

    @float_op("aten.special_i1" if order else "aten.i0")
    def bessel_i(aten: Builder, x: Tensor) -> Tensor:
        size = x.abs()
        return select(
            size <= _REACH_I, _series(x, order, 1, _REACH_I), with_parity(x, envelope("i", size) * size.exp())
        )

    @float_op(f"aten.special_i{order}e")
    def scaled_bessel_i(aten: Builder, x: Tensor) -> Tensor:
        size = x.abs()
        near = _series(x, order, 1, _REACH_I) * (-size).exp()
        return select(size <= _REACH_I, near, with_parity(x, envelope("i", size)))

    @float_op(f"aten.special_modified_bessel_k{order}")
    def bessel_k(aten: Builder, x: Tensor) -> Tensor:
        return select(x <= _REACH_K, near_k(x), envelope("k", x) * (-x).exp())

    @float_op(f"aten.special_scaled_modified_bessel_k{order}")
    def scaled_bessel_k(aten: Builder, x: Tensor) -> Tensor:
        return select(x <= _REACH_K, near_k(x) * x.exp(), envelope("k", x))


_register(0)
_register(1)


@float_op("aten.special_spherical_bessel_j0", type_rule=elementwise.unary_floating)
def spherical_bessel_j0(aten: Builder, x: Tensor) -> Tensor:
    return select(x.eq(0), 1.0, select(x.abs().eq(INF), 0.0, x.sin() / x))


@float_op("aten.special_airy_ai", type_rule=elementwise.unary_floating)
def airy_ai(aten: Builder, x: Tensor) -> Tensor:
    def branch(offset: float) -> Tensor:
        def coefficient(k: int) -> float:
            return 1 / (3 ** (2 * k + offset) * math.factorial(k) * math.gamma(k + offset))

        return power_series(x * x * x, coefficient, _REACH_AIRY**3)

    size = x.abs()
    root = size.sqrt()
    phase = size * root * (2 / 3)
    decaying = fitted("k_third", phase.reciprocal()) * (-phase).exp() / math.sqrt(math.tau)
    far = select(x > 0, decaying, _wave(phase, "_third", math.pi / 4)) * (root * math.pi).rsqrt()
    return select(size <= _REACH_AIRY, branch(2 / 3) - x * branch(4 / 3), select(size.eq(INF), NAN, far))


declare(
    "aten.i0", "aten.special_bessel_j0", "aten.special_bessel_j1", "aten.special_bessel_y0", "aten.special_bessel_y1",
    "aten.special_i0e", "aten.special_i1", "aten.special_i1e", "aten.special_modified_bessel_i0",
    "aten.special_modified_bessel_i1", "aten.special_modified_bessel_k0", "aten.special_modified_bessel_k1",
    "aten.special_scaled_modified_bessel_k0", "aten.special_scaled_modified_bessel_k1",
    type_rule=elementwise.unary_floating,
)  # fmt: skip
