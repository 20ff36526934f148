"""Functions that TOSA lacks, built from those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.tosa.ranges import spanning
from torchopt._core.facts.sizes import broadcast_shapes


def _native(name: str, a: Array, b: Any, **attributes: Any) -> Array:
    emit: Any = a.emitter
    return emit.native(name, a, emit.array(b, a.dtype), **attributes)


def _like(x: Array, value: float) -> Array:
    return x.emitter.array(value, x.dtype)


def _is_negative(x: Array) -> Array:
    """The sign bit, which is set for -0.0 too."""
    return (x < 0) | (x.apply("reciprocal") < 0)


def _is_odd(whole: Array) -> Array:
    half = whole * 0.5
    return (half - half.apply("floor")).eq(0.5)


def _sqrt(x: Array) -> Array:
    is_plain = (x > 0) & (x < math.inf)
    return is_plain.where(_native("pow", is_plain.where(x, 1), 0.5), (x < 0).where(math.nan, x))


def _expm1(x: Array) -> Array:
    # The ratio undoes what rounding `exp(x)` lost.
    power = x.apply("exp")
    return power.eq(1).where(x, (abs(x) < 1).where((power - 1) * (x / power.apply("log")), power - 1))


def _log1p(x: Array) -> Array:
    # The ratio undoes what rounding `1 + x` lost.
    rounded = x + 1
    log = rounded.apply("log")
    return rounded.eq(1).where(x, (x > 1).where(log, log * (x / (rounded - 1))))


def _round(x: Array) -> Array:
    below = x.apply("floor")
    fraction = x - below
    return ((fraction > 0.5) | (fraction.eq(0.5) & _is_odd(below))).where(x.apply("ceil"), below)


def _divide(a: Array, b: Array) -> Array:
    if b.value is None and b.splat:
        return a * b.emitter.full(b.shape, 1 / b.splat, b.dtype)
    return b.apply("reciprocal") * a


def _power_of_magnitude(base: Array, exponent: Array) -> Array:
    """TOSA's `pow` is undefined for infinities and NaN, and for most powers of zero."""
    is_plain = (base > 0) & (base < math.inf) & (exponent > -math.inf) & (exponent < math.inf)
    is_finite = exponent.value is None and math.isfinite(exponent.splat)
    power = _native("pow", is_plain.where(base, 1), exponent if is_finite else is_plain.where(exponent, 1))
    limit = (exponent.eq(0) | base.eq(1)).where(1, (base.apply("log") * exponent).apply("exp"))
    return is_plain.where(power, limit)


def _power(base: Array, exponent: Array) -> Array:
    """TOSA's `pow` takes no negative base."""
    result = _power_of_magnitude(base if base.value is None and base.splat > 0 else abs(base), exponent)
    if base.value is None and base.splat > 0:
        return result
    has_no_root = (base < 0) & (base > -math.inf)
    if exponent.value is None and math.isfinite(exponent.splat):
        if not exponent.splat.is_integer():
            return has_no_root.where(math.nan, result)
        return _is_negative(base).where(-result, result) if exponent.splat % 2 else result
    signed = (_is_negative(base) & _is_odd(exponent)).where(-result, result)
    return (has_no_root & exponent.apply("floor").ne(exponent)).where(math.nan, signed)


def _atan2(y: Array, x: Array) -> Array:
    rise, run = abs(y), abs(x)
    low, high = rise.minimum(run), rise.maximum(run)
    slope = high.eq(0).where(0, low.eq(high).where(1, low / high))
    is_steep = slope > math.sqrt(2) - 1
    small = is_steep.where((slope - 1) / (slope + 1), slope)
    square, series = small * small, _like(small, 0)
    for term in reversed(range(21 if x.dtype.bits == 64 else 9)):
        coefficient = (-1) ** term / (2 * term + 1)
        series = _like(small, coefficient) if series.splat == 0 else series * square + coefficient
    angle = small * series
    angle = is_steep.where(angle + math.pi / 4, angle)
    angle = (rise > run).where(math.pi / 2 - angle, angle)
    angle = _is_negative(x).where(math.pi - angle, angle)
    return _is_negative(y).where(-angle, angle)


def _float_remainder(a: Array, b: Array) -> Array:
    """C's `fmod`, exactly: long division, in which every step is free of rounding."""
    emit = a.emitter
    if b.value is None and math.frexp(abs(b.splat))[0] == 0.5 and abs(b.splat) >= 1:
        return a - emit.truncate(a / b) * b
    shape = broadcast_shapes(a.shape, b.shape)
    divisor = abs(b)
    is_defined = (abs(a) < math.inf) & (divisor > 0)
    dividend = is_defined.where(abs(a), 0).broadcast(shape)
    divisor = is_defined.where(divisor, 1).broadcast(shape)

    def double(multiple: Array) -> list[Array]:
        return [(multiple + multiple <= dividend).where(multiple + multiple, multiple)]

    def subtract(rest: Array, multiple: Array) -> list[Array]:
        return [(rest >= multiple).where(rest - multiple, rest), (multiple * 0.5).maximum(divisor)]

    (largest,) = emit.repeat(lambda multiple: emit.any(multiple + multiple <= dividend), double, [divisor])
    rest, _ = emit.repeat(lambda rest, _: emit.any(rest >= divisor), subtract, [dividend, largest])
    return is_defined.where(_is_negative(a).where(-rest, rest), math.nan)


def _integer_remainder(a: Array, b: Array) -> Array:
    emit: Any = a.emitter
    rest = _native("sub", a, a / b * b)
    if not emit.conforms:
        return rest
    dividends, divisors = emit.range_of(a), emit.range_of(b)
    size = min(dividends.magnitude, divisors.magnitude)
    return emit.within(rest, spanning([-size if dividends.low < 0 else 0, size], dividends, divisors))


def _integer_power(base: Array, exponent: Array) -> Array:
    emit, shape = base.emitter, broadcast_shapes(base.shape, exponent.shape)

    def step(result: Array, square: Array, bits: Array) -> list[Array]:
        halved = _native("logical_right_shift", bits, 1)
        return [(bits & 1).eq(1).where(result * square, result), square * square, halved]

    # Only the powers of 1 and -1 are whole for a negative exponent, and they depend on its last bit alone.
    bits = (exponent < 0).where(exponent & 1, exponent)
    start = [x.broadcast(shape) for x in (_like(base, 1), base, bits)]
    result = emit.repeat(lambda _result, _square, bits: emit.any(bits > 0), step, start)[0]
    return ((exponent < 0) & abs(base).ne(1)).where(0, result)


UNARY: dict[str, Callable[[Array], Array]] = {"sqrt": _sqrt, "expm1": _expm1, "log1p": _log1p, "round": _round}
ON_FLOATS = {"div": _divide, "pow": _power, "atan2": _atan2, "rem": _float_remainder}
ON_INTEGERS = {"rem": _integer_remainder, "pow": _integer_power}
