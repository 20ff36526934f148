"""Functions that IREE 3.14 computes wrongly on part of their range.

Each brings its operands into the part where IREE is right, and calls `native`, the target's own op, there.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from torchopt._backends.arrays.array import Array
from torchopt._core.facts.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT16, UINT32, UINT64

Unary = Callable[[str, Array], Array]
Binary = Callable[[Array, Array], Array]
# 1 / 2π in fixed point: the 64 bits before the point, and 192 after it.
_TURNS_PER_RADIAN = (0, 0x28BE60DB9391054A, 0x7F09D5F47D4D3770, 0x36D8A5664F10E410)
_QUARTER_TURN = 1 << 62


def unary(kind: str, x: Array, native: Unary) -> Array:
    """`x` is f32 or f64."""
    if x.dtype is FLOAT32 and kind in ("sin", "cos"):
        return _sine(x, kind == "cos", native)
    if x.dtype is FLOAT64 and kind == "log1p":  # IREE adds the 1 first; the quotient makes up for what that loses
        whole = x + 1
        return (whole.eq(1) | x.eq(math.inf)).where(x, native("log", whole) * (x / (whole - 1)))
    if x.dtype is FLOAT64 and kind == "expm1":
        whole = native("exp", x)
        return whole.eq(1).where(x, (abs(x) < 1).where((whole - 1) * (x / native("log", whole)), whole - 1))
    return native(kind, x)


def _sine(x: Array, is_cosine: bool, native: Unary) -> Array:
    """IREE takes multiples of π away in f32, and is exact only from 0 to π/2. This does it in integers."""
    emit, size = x.emitter, abs(x)
    turns = _turns(size) + (_QUARTER_TURN if is_cosine else 0)
    is_negative, half = turns >= 2 * _QUARTER_TURN, turns & (2 * _QUARTER_TURN - 1)
    quarter = half.minimum(2 * _QUARTER_TURN - half)
    high, low = (
        part.to(INT32).to(FLOAT32)
        for part in (emit.binary("shr", quarter, 32), emit.binary("shr", quarter, 8) & 0xFFFFFF)
    )
    angle = (high + low * 2.0**-24) * (2 * math.pi * 2.0**-32)
    if not is_cosine:
        angle, is_negative = (size < 1.5).where(size, angle), is_negative ^ has_sign_bit(x)
    result = native("sin", angle)
    return (size < math.inf).where(is_negative.where(-result, result), math.nan)


def _turns(size: Array) -> Array:
    """The fraction of `size / 2π` in 64 bits: its mantissa, times the bits of 1 / 2π that its exponent selects."""
    emit = size.emitter
    bits = emit.bitcast(size, UINT32)
    mantissa = ((bits & 0x7FFFFF) | 0x800000).to(UINT64)
    first_bit = (emit.binary("shr", bits, 23).maximum(86) - 86).to(UINT64)  # below that exponent, the turn is 0
    word, offset = emit.binary("shr", first_bit, 6), first_bit & 63

    def word_at(step: int) -> Array:
        choices = [emit.array(each, UINT64) for each in _TURNS_PER_RADIAN[step : step + 3]]
        return word.eq(0).where(choices[0], word.eq(1).where(choices[1], choices[2]))

    rest = emit.binary("shr", emit.binary("shr", word_at(1), 1), 63 - offset)
    return mantissa * (emit.binary("shl", word_at(0), offset) | rest)


def power(base: Array, exponent: Array, native: Binary) -> Array:
    """IREE computes `exp(exponent * log(base))`, which has no negative bases, and misses 2 ** 3."""
    if exponent.value is None and math.isfinite(exponent.splat) and not float(exponent.splat).is_integer():
        return native(base.eq(-math.inf).where(math.inf, base), exponent)
    size, count = abs(base), abs(exponent)
    is_whole, steps = exponent.apply("floor").eq(exponent), 8 if base.dtype is FLOAT32 else 11
    is_short = is_whole & (count < 2**steps)
    factors, square, product = is_short.where(count, 0).to(INT32), size, base.emitter.array(1, base.dtype)
    for step in range(steps):
        product = (factors & 1 << step).ne(0).where(product * square, product)
        square = square * square
    result = size.eq(1).where(1, is_short.where((exponent < 0).where(1 / product, product), native(size, exponent)))
    is_odd = is_whole & (exponent * 0.5).apply("floor").ne(exponent * 0.5)
    is_undefined = (base < 0) & (base > -math.inf) & ~is_whole
    return is_undefined.where(math.nan, (is_odd & has_sign_bit(base)).where(-result, result))


def arctangent(y: Array, x: Array, native: Binary) -> Array:
    """IREE divides first, which loses two zeros, two infinities, and the sign of a zero."""
    rise, run = abs(y), abs(x)
    angle = rise.eq(0).where(run.is_nan().where(run, 0), rise.eq(run).where(math.pi / 4, native(rise, run)))
    angle = has_sign_bit(x).where(math.pi - angle, angle)
    return has_sign_bit(y).where(-angle, angle)


def from_bfloat16(x: Array) -> Array:
    """In code that it does not vectorize, IREE drops the rounding to bf16 that comes before a plain conversion."""
    emit = x.emitter
    return emit.bitcast(emit.binary("shl", emit.bitcast(x, UINT16).to(UINT32), 16), FLOAT32)


def has_sign_bit(x: Array) -> Array:
    if x.value is None:
        return x.emitter.full(x.shape, math.copysign(1, x.splat) < 0, BOOL)
    return x.emitter.bitcast(x, INT32 if x.dtype is FLOAT32 else INT64) < 0
