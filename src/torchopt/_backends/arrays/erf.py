"""The error function, which StableHLO lacks, and which MLIR cannot lower in f64."""

from __future__ import annotations

import math
from functools import cache

from torchopt._backends.arrays.array import Array
from torchopt._core.facts.dtypes import FLOAT32, FLOAT64

# A minimax fit of erf(x) = tanh(x * P(x^2)) on [0, 4], highest power first. Its relative error is below 1e-7.
_UNDER_TANH = (
    1.41852898e-07,
    -5.66848772e-06,
    8.76374037e-05,
    -6.19784868e-04,
    -1.91830552e-04,
    0.102769056,
    1.12837927,
)
_F32_SATURATES, _F64_SATURATES = 4.0, 6.0
_F64_TERMS = 44


def erf(x: Array) -> Array:
    return _in_f64(x) if x.dtype is FLOAT64 else _in_f32(x.to(FLOAT32)).to(x.dtype)


def _in_f32(x: Array) -> Array:
    x = x.maximum(-_F32_SATURATES).minimum(_F32_SATURATES)
    square = x * x
    total = square * _UNDER_TANH[0] + _UNDER_TANH[1]
    for coefficient in _UNDER_TANH[2:]:
        total = total * square + coefficient
    return (x * total).apply("tanh")


def _in_f64(x: Array) -> Array:
    """Clenshaw's recurrence for the Chebyshev series of erf(x) / x in x^2."""
    twice = x * x * (4 / _F64_SATURATES**2) - 2
    first, *rest = _chebyshev_coefficients()
    current = previous = x.emitter.array(0, x.dtype)
    for coefficient in reversed(rest):
        current, previous = twice * current - previous + coefficient, current
    inside = x * (twice * 0.5 * current - previous + first / 2)
    return (x >= _F64_SATURATES).where(1, (x <= -_F64_SATURATES).where(-1, inside))


@cache
def _chebyshev_coefficients() -> list[float]:
    angles = [math.pi * (node + 0.5) / _F64_TERMS for node in range(_F64_TERMS)]
    samples = [math.erf(x) / x for x in (_F64_SATURATES * math.cos(angle / 2) for angle in angles)]
    return [
        math.fsum(sample * math.cos(term * angle) for sample, angle in zip(samples, angles)) * 2 / _F64_TERMS
        for term in range(_F64_TERMS)
    ]
