"""Polynomial approximations, with as many terms as the dtype needs."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from torchopt._ops.common.numeric import float_format
from torchopt.api import Tensor, dtypes


def polynomial(x: Tensor, coefficients: list[float] | tuple[float, ...]) -> Tensor:
    """Horner's rule. The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def fitted(name: str, x: Tensor) -> Tensor:
    """One of the functions that `tools/fit_special_functions.py` defines. It holds only on that one's interval."""
    from torchopt._ops.common.fits import FITS

    low, high, single, double = FITS[name]
    return polynomial(
        x * (2 / (high - low)) - (high + low) / (high - low), double if x.dtype is dtypes.FLOAT64 else single
    )


def power_series(x: Tensor, coefficient: Callable[[int], float], reach: float) -> Tensor:
    """The series of an entire function for |x| <= reach, up to the first term that is lost in rounding."""
    terms, largest = [], 0.0
    for power in itertools.count():
        size = abs(coefficient(power))
        largest = max(largest, size * reach**power)
        if power > 1 and size * reach**power < largest * float_format(x.dtype).epsilon / 4:
            break
        terms.append(coefficient(power))
    return polynomial(x, terms)
