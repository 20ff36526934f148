"""Orthogonal polynomials, by their three-term recurrences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchopt._ops.common.numeric import NAN, any_holds, filled, float_op, is_nan
from torchopt._ops.rules import elementwise
from torchopt.api import Builder, Tensor, declare, dtypes
from torchopt.api.shapes import broadcast_sizes, expand, select

# From x, the degree k, and the polynomials of degrees k - 1 and k, the one of degree k + 1.
Recurrence = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
Polynomial = Callable[[Tensor, Tensor], Tensor]


def _recur(x: Tensor, degree: Tensor, linear: Tensor, following: Recurrence) -> Tensor:
    """Runs up to the highest degree asked for. Elements that have reached theirs, or NaN, stand still."""
    aten = x.builder
    linear = expand(linear, broadcast_sizes(x.sizes(), degree.sizes()))

    def rising(k: Tensor, current: Tensor) -> Tensor:
        return (k < degree) & ~is_nan(current)

    def step(k: Tensor, previous: Tensor, current: Tensor) -> list[Tensor]:
        return [k + 1, current, select(rising(k, current), following(x, k.to(x.dtype), previous, current), current)]

    initial = [aten.constant(1, dtypes.INT64), filled(linear, 1.0), linear]
    last = aten.loop_while(lambda k, _, current: any_holds(rising(k, current)), initial, step)[2]
    return select(degree > 0, last, degree.eq(0))


def _register(name: str, polynomial: Polynomial) -> None:
    base = f"aten.special_{name}"

    @float_op(base, f"{base}.x_scalar", f"{base}.n_scalar", operands=2)
    def evaluate(aten: Builder, x: Tensor, degree: Tensor) -> Tensor:
        return polynomial(x, select(degree.abs() < 2.0**63, degree, -1.0).clamp(-1, 2**30).to(dtypes.INT64))


def _chebyshev(linear: Callable[[Tensor], Tensor], shifted: bool) -> Polynomial:
    def polynomial(x: Tensor, degree: Tensor) -> Tensor:
        x = x * 2 - 1 if shifted else x
        return _recur(x, degree, linear(x), lambda x, k, previous, current: x * 2 * current - previous)

    return polynomial


def _hermite(scale: int) -> Polynomial:
    def polynomial(x: Tensor, degree: Tensor) -> Tensor:
        # PyTorch gives up past these degrees.
        too_high = degree > (512 if x.dtype is dtypes.FLOAT64 else 128)
        degree = select(too_high, 0, degree)
        value = _recur(x, degree, x * scale, lambda x, k, previous, current: (x * current - k * previous) * scale)
        return select(too_high, NAN, value)

    return polynomial


def _laguerre(x: Tensor, degree: Tensor) -> Tensor:
    return _recur(x, degree, 1 - x, lambda x, k, before, current: ((k * 2 + 1 - x) * current - k * before) / (k + 1))


def _legendre(x: Tensor, degree: Tensor) -> Tensor:
    return _recur(x, degree, x, lambda x, k, before, current: ((k * 2 + 1) * x * current - k * before) / (k + 1))


_CHEBYSHEV_KINDS: dict[str, Callable[[Tensor], Any]] = {
    "t": lambda x: x, "u": lambda x: x * 2, "v": lambda x: x * 2 - 1, "w": lambda x: x * 2 + 1,
}  # fmt: skip
for _kind, _linear in _CHEBYSHEV_KINDS.items():
    _register(f"chebyshev_polynomial_{_kind}", _chebyshev(_linear, shifted=False))
    _register(f"shifted_chebyshev_polynomial_{_kind}", _chebyshev(_linear, shifted=True))
_register("hermite_polynomial_h", _hermite(2))
_register("hermite_polynomial_he", _hermite(1))
_register("laguerre_polynomial_l", _laguerre)
_register("legendre_polynomial_p", _legendre)


declare(
    "aten.special_chebyshev_polynomial_t", "aten.special_chebyshev_polynomial_u", "aten.special_chebyshev_polynomial_v",
    "aten.special_chebyshev_polynomial_w", "aten.special_hermite_polynomial_h", "aten.special_hermite_polynomial_he",
    "aten.special_laguerre_polynomial_l", "aten.special_legendre_polynomial_p",
    "aten.special_shifted_chebyshev_polynomial_t", "aten.special_shifted_chebyshev_polynomial_u",
    "aten.special_shifted_chebyshev_polynomial_v", "aten.special_shifted_chebyshev_polynomial_w",
    type_rule=elementwise.binary_floating,
)  # fmt: skip
