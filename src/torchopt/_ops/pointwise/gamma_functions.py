"""The gamma function's logarithm and its derivatives, the Hurwitz zeta function, and incomplete gamma functions."""

from __future__ import annotations

import math
from typing import Any

from torchopt._ops.common.numeric import (
    INF,
    NAN,
    alias,
    any_holds,
    filled,
    float_format,
    float_op,
    iota,
    is_nan,
    sum_over,
)
from torchopt._ops.common.series import fitted, polynomial
from torchopt._ops.pointwise.error_functions import erfc
from torchopt._ops.rules import elementwise
from torchopt.api import Builder, Tensor, Trait, dtypes
from torchopt.api.shapes import broadcast_sizes, expand, select

_DIGAMMA_ROOT = 1.4616321449683623
_EVEN_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)

for _name, _target in {
    "gammaln": "lgamma", "digamma": "digamma", "psi": "digamma", "polygamma": "polygamma",
    "multigammaln": "mvlgamma", "gammainc": "igamma", "gammaincc": "igammac",
}.items():  # fmt: skip
    alias(f"aten.special_{_name}", f"aten.{_target}")


def _stirling_rest(x: Tensor) -> Tensor:
    """What Stirling's formula leaves of lgamma(x), for x >= 3."""
    inverse = x.reciprocal()
    return fitted("lgamma_large", inverse) * inverse


def _positive_lgamma(x: Tensor) -> Tensor:
    # The zeros at 1 and 2 are factored out. Below 1, gamma(x) = gamma(x + 1) / x.
    low, log = x < 1, x.log()
    small = (x - 1) * select(low, x, x - 2) * fitted("lgamma_small", select(low, x + 1, x)) - select(low, log, 0.0)
    large = (x - 0.5) * (log - 1) + (math.log(math.tau) - 1) / 2 + _stirling_rest(x)
    return select(x < 3, small, large)


def _angle_to_integer(x: Tensor) -> Tensor:
    return (x - x.round()) * math.pi


@float_op("aten.lgamma", type_rule=elementwise.unary_floating)
def lgamma(aten: Builder, x: Tensor) -> Tensor:
    negative = x < 0
    direct = _positive_lgamma(select(negative, 1 - x, x))
    reflected = math.log(math.pi) - _angle_to_integer(x).sin().abs().log() - direct
    return select(negative, select(x.eq(x.floor()), INF, reflected), direct)


@float_op("aten.mvlgamma", traits=Trait.KEEPS_CONTIGUOUS)
def mvlgamma(aten: Builder, x: Tensor, p: int) -> Tensor:
    terms = lgamma(aten, x.unsqueeze(x.rank) - iota(aten, p, dtype=x.dtype) * 0.5)
    return sum_over(terms, [x.rank]) + p * (p - 1) * (math.log(math.pi) / 4)


@float_op("aten.digamma", type_rule=elementwise.unary_floating)
def digamma(aten: Builder, x: Tensor) -> Tensor:
    negative = x < 0
    y = select(negative, 1 - x, x)
    low, inverse = y < 1, y.reciprocal()
    shifted = select(low, y + 1, y)
    small = (shifted - _DIGAMMA_ROOT) / shifted * fitted("digamma_small", shifted) - select(low, inverse, 0.0)
    direct = select(y < 3, small, y.log() + fitted("digamma_large", inverse) * inverse)
    angle = _angle_to_integer(x)
    return select(negative, select(angle.eq(0), NAN, direct - angle.cos() / angle.sin() * math.pi), direct)


def _positive_zeta(s: Tensor, q: Tensor) -> Tensor:
    """Some terms of the sum, and the Euler-Maclaurin formula for the rest."""
    aten = s.builder
    count, orders = (9, 8) if s.dtype is dtypes.FLOAT64 else (5, 4)
    terms = (q.unsqueeze(q.rank) + iota(aten, count, dtype=q.dtype)) ** -s.unsqueeze(s.rank)
    edge = q + count
    correction: Any = None
    for k in range(orders, 0, -1):
        weight = _EVEN_BERNOULLI[k - 1] / math.factorial(2 * k)
        growth = (s + (2 * k - 1)) / edge * ((s + 2 * k) / edge)
        correction = aten.constant(weight, s.dtype) if correction is None else correction * growth + weight
    leading = edge ** (1 - s)
    rest = leading * ((s - 1).reciprocal() + (correction * s / edge + 0.5) / edge)
    return sum_over(terms, [terms.rank - 1]) + select(leading.eq(0), 0.0, rest)


@float_op("aten.special_zeta", type_rule=elementwise.binary_floating, operands=2)
@float_op("aten.special_zeta.self_scalar", "aten.special_zeta.other_scalar", operands=2)
def zeta(aten: Builder, s: Tensor, q: Tensor) -> Tensor:
    # The terms with a negative base are a difference of two more sums. One evaluation serves all three.
    q = expand(q, broadcast_sizes(s.sizes(), q.sizes()))
    floor, positive = q.floor(), q > 0
    starts = [select(positive, q, q - floor), floor + 1 - q, 1 - q]
    sums = _positive_zeta(s, aten.cat([start.unsqueeze(0) for start in starts], 0))
    upward, mirrored, beyond = (sums.select(0, at) for at in range(3))
    below_zero = select(s.eq(s.floor()), upward + (mirrored - beyond) * (1 - s % 2 * 2), NAN)
    result = select(positive, upward, select(q.eq(floor), INF, below_zero))
    return select(s.eq(1), INF, select(s < 1, NAN, result))


@float_op("aten.polygamma", type_rule=elementwise.polygamma)
def polygamma(aten: Builder, order: int, x: Tensor) -> Tensor:
    if int(order) == 0:
        return digamma(aten, x)
    s = aten.constant(order + 1, x.dtype)
    if order == 1:  # at its poles PyTorch's is the large finite number that this reflection gives
        reflects, sine = x < 0.5, (x * math.pi).sin()
        direct = _positive_zeta(s, select(reflects, 1 - x, x))
        return select(reflects, math.pi**2 / (sine * sine) - direct, direct)
    return zeta(aten, s, x) * ((math.gamma(order + 1) if order < 171 else INF) * (1 if order % 2 else -1))


def _log_excess(a: Tensor, x: Tensor) -> Tensor:
    """d - log(1 + d), where 1 + d = x / a. Near d = 0 it is a series in d / (2 + d), since the difference cancels."""
    d, u = (x - a) / a, (x - a) / (x + a)
    count = 12 if a.dtype is dtypes.FLOAT64 else 5
    near = u * (d - u * u * polynomial(u * u, [2 / (2 * k + 3) for k in range(count)]))
    return select(u.abs() < 0.2, near, d - (x / a).log())


def _iterated(a: Tensor, x: Tensor, ascending: Tensor, wanted: Tensor) -> Tensor:
    """The power series of the lower function where `ascending`, else the continued fraction of the upper one.

    Both are summed term by term: the fraction by Steed's method, whose terms are differences of convergents.
    """
    aten, epsilon = a.builder, float_format(a.dtype).epsilon

    def unfinished(term: Tensor, total: Tensor) -> Tensor:
        return wanted & (term.abs() > total.abs() * (epsilon / 4))

    def step(n: Tensor, ratio: Tensor, term: Tensor, total: Tensor) -> list[Tensor]:
        numerator = n * (a - n)
        following = (x - a + (n * 2 + 1) + numerator * ratio).reciprocal()
        term = term * select(ascending, x / (a + n), -numerator * ratio * following)
        return [n + 1, following, term, total + term]

    ratio = (x - a + 1).reciprocal()
    first = select(ascending, filled(x, 1.0), ratio)
    initial = [aten.constant(1.0, a.dtype), ratio, first, first]
    return aten.loop_while(lambda n, ratio, *sums: any_holds(unfinished(*sums)), initial, step)[3]


def _incomplete_gamma(aten: Builder, a: Tensor, x: Tensor, upper: bool) -> Tensor:
    x = expand(x, broadcast_sizes(a.sizes(), x.sizes()))
    excess = _log_excess(a, x)
    huge = a > (1e8 if a.dtype is dtypes.FLOAT64 else 1e4)
    ascending = (x < a) | (x < 1)

    # x^a exp(-x) / gamma(a + 1), without subtracting large logarithms when a is large.
    gaussian = (-a * excess - _stirling_rest(a)).exp() / (a * math.tau).sqrt()
    factor = select(a < 3, (a * x.log() - x - _positive_lgamma(a + 1)).exp(), gaussian)
    nearer = _iterated(a, x, ascending, ~huge & (a > 0) & (x > 0) & (x < INF)) * select(ascending, factor, factor * a)

    # Iteration would take some sqrt(a) steps for huge a; there, two terms of Temme's expansion are enough.
    eta = (excess * 2).sqrt()
    skew = polynomial(select(ascending, -eta, eta).clamp(-1, 1), [-1 / 3, 1 / 12, -2 / 135, 1 / 864]) * gaussian
    nearer = select(huge, erfc(aten, (a * excess).sqrt()) * 0.5 + select(ascending, -skew, skew), nearer)

    nearer = select(x.eq(0) | a.eq(0) | x.eq(INF) | a.eq(INF), 0.0, nearer.clamp(None, 1))
    is_lower = ascending & (a > 0)
    result = select(is_lower, 1 - nearer, nearer) if upper else select(is_lower, nearer, 1 - nearer)
    undefined = (a < 0) | (x < 0) | (a.eq(x) & (a.eq(0) | a.eq(INF))) | is_nan(a) | is_nan(x)
    return select(undefined, NAN, result)


@float_op("aten.igamma", type_rule=elementwise.promoting)
def igamma(aten: Builder, a: Tensor, x: Tensor) -> Tensor:
    return _incomplete_gamma(aten, a, x, upper=False)


@float_op("aten.igammac", type_rule=elementwise.promoting)
def igammac(aten: Builder, a: Tensor, x: Tensor) -> Tensor:
    return _incomplete_gamma(aten, a, x, upper=True)
