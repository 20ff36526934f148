"""The array language as TOSA ops: elementwise ops.

TOSA's integers have no sign, and most of its ops take none narrower than 32 bits, so narrow ones are widened first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.builtin import element_text
from torchopt._backends.tosa.emit import functions, ranks
from torchopt._backends.tosa.ranges import combined, spanning
from torchopt._backends.tosa.types import NEEDS_INT64
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import BOOL, INT8, INT16, INT32, INT64, DType, widened
from torchopt._core.facts.sizes import Dim, broadcast_shapes, product
from torchopt._core.ir.graph import Attr
from torchopt._core.ir.literals import dense_attribute
from torchopt._core.rewrite.decompositions import Declined

if TYPE_CHECKING:
    from torchopt._backends.tosa.emitter import TosaEmitter

_NAMES = {"min": "minimum", "max": "maximum", "div": "intdiv", "shl": "logical_left_shift"}


def roomy(dtype: DType) -> DType:
    """A signed integer type that TOSA computes with and that holds every value of `dtype`."""
    if not dtype.is_integral or (dtype.signed and dtype.bits >= 32):
        return dtype
    if dtype.bits == 64:
        raise Declined("TOSA has no unsigned 64-bit integers")
    return INT32 if dtype.bits < 32 else INT64


def _less_product(total: Array, a: Array, b: Array) -> Array:
    """`total - a * b` with no rounding of the product: by Dekker's method, the halves of floats multiply exactly."""

    def halves(x: Array) -> tuple[Array, Array]:
        scaled = x * (2.0 ** (27 if x.dtype.bits == 64 else 12) + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return total - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low


def broadcasting(
    emit: TosaEmitter,
    name: str,
    operands: Sequence[Array],
    shape: Sequence[Dim],
    dtype: DType,
    *extra: Array,
    **attributes: Any,
) -> Array:
    if emit.is_flat(shape):
        flat = [x.reshape([1]) if x.numel == 1 else x.broadcast(shape).reshape([product(shape)]) for x in operands]
        return broadcasting(emit, name, flat, [product(shape)], dtype, *extra, **attributes).reshape(shape)
    aligned = [ranks.with_rank(x, len(shape)) for x in operands]
    if any(x.value is not None and x.shape == tuple(shape) for x in aligned):
        aligned = [x if x.value is not None else emit.full([1] * x.rank, x.splat, x.dtype) for x in aligned]
    return emit.op("tosa." + name, [*aligned, *extra], shape, dtype, attributes)


def _cast(emit: TosaEmitter, x: Array, dtype: DType) -> Array:
    source, wanted = emit.stored(x.dtype), emit.stored(dtype)
    if element_text(source) == element_text(wanted):
        return emit.wrap(emit.value_of(x), x.shape, dtype)
    if emit.conforms and INT64 in (source, wanted) and INT32 not in (source, wanted):
        return _cast_in_pieces(emit, x, dtype)
    return emit.op("tosa.cast", [x], x.shape, dtype)


def _cast_in_pieces(emit: TosaEmitter, x: Array, dtype: DType) -> Array:
    """The int64 extension casts only to and from int32."""
    if x.dtype.is_float:  # it is whole
        high = emit.truncate(x * 2.0**-31)
        upper, lower = (_cast(emit, _cast(emit, part, INT32), dtype) for part in (high, x - high * 2.0**31))
        return upper * 2**31 + lower
    if not dtype.is_float:
        return _cast(emit, _cast(emit, x, INT32), dtype)
    pieces = [emit.binary("shr", x, 32), emit.binary("shr", x, 16) & 0xFFFF, x & 0xFFFF]
    high, middle, low = (piece.to(INT32).to(widened(dtype)) for piece in pieces)
    return ((high * 65536 + middle) * 65536 + low).to(dtype)


def convert(emit: TosaEmitter, x: Array, dtype: DType) -> Array:
    source = x.dtype
    if dtypes.UINT32 in (source, dtype) and INT64 in emit.narrowed:
        raise Declined(f"uint32 is computed in int64, and {NEEDS_INT64}")
    if source is BOOL:
        return x.where(emit.array(1, dtype), 0)
    cast = emit.value_of(x).producer if source is INT64 else None
    if cast and cast.name == "tosa.cast" and cast.operands[0].type is emit.type_of(x.shape, INT32):
        return emit.wrap(cast.operands[0], x.shape, INT32).to(dtype)  # so an index that we computed is never an int64
    if source.kind == "int" and not source.signed and (dtype.is_float or dtype.bits > source.bits):
        return (_cast(emit, x, roomy(source)) & (1 << source.bits) - 1).to(dtype)
    if source.is_float and dtype.kind == "int":  # TOSA's cast rounds and saturates, PyTorch's truncates and wraps
        result = _cast(emit, emit.truncate(x.to(widened(source))), INT64 if dtype.bits == 64 else roomy(dtype))
    else:
        result = _cast(emit, x, dtype)
    if emit.narrows(dtype) and source.is_float != dtype.is_float and (x.rank or source.is_float):
        emit.suspect("cast", result, emit.range_of(x))
    return result.to(dtype)


def unary(emit: TosaEmitter, kind: str, x: Array) -> Array:
    if kind == "not":
        return emit.op("tosa.logical_not" if x.dtype is BOOL else "tosa.bitwise_not", [x], x.shape, x.dtype)
    if kind == "neg" and x.dtype.is_integral:
        return 0 - x
    if kind == "abs" and x.dtype.is_integral and (emit.wraps or not emit.options.allows("pro_int")):
        return (x < 0).where(0 - x, x)
    if kind == "neg":
        zero = emit.full([1], 0, x.dtype)
        return emit.op("tosa.negate", [x, zero, zero], x.shape, x.dtype)
    if kind in functions.UNARY:
        return functions.UNARY[kind](x.to(widened(x.dtype))).to(x.dtype)
    return emit.op("tosa." + kind, [x.to(roomy(x.dtype))], x.shape, roomy(x.dtype)).to(x.dtype)


def binary(emit: TosaEmitter, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
    if not emit.narrows(a.dtype):
        return _binary(emit, kind, a, b, shape)
    with emit.trusted():
        result = _binary(emit, kind, a, b, shape)
    if kind in ("add", "sub", "mul", "shl", "pow") or (kind == "div" and a.dtype.is_float):
        operands = emit.range_of(a), emit.range_of(b)
        exact = spanning([0], *operands) if a.dtype.is_float else combined(kind, *operands)
        emit.suspect(kind, result, exact, *operands)
        if a.dtype is INT64 and exact.fits(INT32):
            emit.within(result, exact)
    return result


def _binary(emit: TosaEmitter, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
    dtype = a.dtype
    if kind in ("and", "or", "xor"):
        return broadcasting(emit, ("logical_" if dtype is BOOL else "bitwise_") + kind, [a, b], shape, dtype)
    if kind in ("shl", "shr"):
        return _shift(emit, kind, a.to(roomy(dtype)), b.to(roomy(dtype)), dtype.bits).to(dtype)
    if kind == "div" and dtype.is_integral and a.value is None and b.value is None and a.splat >= 0 < b.splat:
        return emit.full(shape, a.splat // b.splat, dtype)
    if kind in ("min", "max") and dtype.is_integral and not emit.options.allows("pro_int"):
        return (a < b if kind == "min" else a > b).where(a, b)
    if kind in ("add", "sub") and emit.wraps and may_overflow(emit, kind, a, b):
        return _wrapping(emit, kind, a, b)
    built = (functions.ON_FLOATS if dtype.is_float else functions.ON_INTEGERS).get(kind)
    if (wide := widened(dtype) if built and dtype.is_float else roomy(dtype)) is not dtype:
        return _binary(emit, kind, a.to(wide), b.to(wide), shape).to(dtype)
    if built:
        return built(a, b).broadcast(shape)
    if kind == "div" and emit.conforms and _may_be_lowest_and_minus_one(emit, a, b):
        by_minus_one = b.eq(-1)  # TOSA forbids that quotient, but lets a product wrap around
        return emit.native("intdiv", a, by_minus_one.where(1, b)) * by_minus_one.where(b, 1)
    if kind != "mul":
        return emit.native(_NAMES.get(kind, kind), a, b, shape=shape)
    if dtype.is_float and 0 in (a.splat, b.splat):  # the library would fold it to zero, and lose a NaN
        other = b if a.splat == 0 else a
        return emit.native("sub", other, other).broadcast(shape)
    return broadcasting(emit, "mul", [a, b], shape, dtype, emit.full([1], 0, INT8))


def native(
    emit: TosaEmitter, name: str, a: Array, b: Array, shape: Sequence[Dim] | None = None, **attributes: Any
) -> Array:
    if name in ("add", "sub") and a.value is None and b.value is None:
        return emit.binary(name, a, b)  # which folds
    shape = broadcast_shapes(a.shape, b.shape) if shape is None else shape
    return broadcasting(emit, name, [a, b], shape, a.dtype, **attributes)


def may_overflow(emit: TosaEmitter, kind: str, a: Array, b: Array) -> bool:
    if a.dtype not in (INT32, INT64):
        return False
    return not combined(kind, emit.range_of(a), emit.range_of(b)).fits(emit.stored(a.dtype))


def _may_be_lowest_and_minus_one(emit: TosaEmitter, a: Array, b: Array) -> bool:
    dividends, divisors = emit.range_of(a), emit.range_of(b)
    is_lowest = dividends.low <= emit.extreme("max", a.dtype) or (dividends.is_assumed and dividends.low < 0)
    return is_lowest and divisors.low <= -1 <= divisors.high


def _wrapping(emit: TosaEmitter, kind: str, a: Array, b: Array) -> Array:
    """Works on the high and the low halves apart, which cannot overflow. Every profile has these shifts."""
    half = emit.stored(a.dtype).bits // 2
    start = len(emit.builder._created)
    (a_high, a_low), (b_high, b_low) = split(emit, a, half), split(emit, b, half)
    carry, low = split(emit, emit.native(kind, a_low, b_low), half)
    high = emit.native("add", emit.native(kind, a_high, b_high), carry)
    result = emit.native("add", emit.native("logical_left_shift", high, emit.array(half, a.dtype)), low)
    emit.wrapping_steps.update(emit.builder._created[start:])
    return result


def split(emit: TosaEmitter, x: Array, bits: int) -> tuple[Array, Array]:
    """The high bits, and these many low ones, as numbers that are not negative."""
    if x.value is None:
        high_bits, low_bits = divmod(x.splat % 2 ** emit.stored(x.dtype).bits, 2**bits)
        return emit.full(x.shape, high_bits, x.dtype), emit.full(x.shape, low_bits, x.dtype)
    high = emit.native("logical_right_shift", x, emit.array(bits, x.dtype))
    return high, emit.native("sub", x, emit.native("logical_left_shift", high, emit.array(bits, x.dtype)))


def _shift(emit: TosaEmitter, kind: str, x: Array, by: Array, bits: int) -> Array:
    """PyTorch shifts everything out where the amount is out of range; TOSA leaves that undefined."""
    last = emit.stored(x.dtype).bits - 1
    if kind == "shl" and by.value is None and last <= by.splat < bits and bits > last + 1:
        raise Declined(f"a shift by {by.splat} needs 64 bits; {NEEDS_INT64}")
    in_range = (by >= 0) & (by < min(bits, last + 1))
    by = in_range.where(by, last)
    if kind == "shl":
        return in_range.where(emit.native("logical_left_shift", x, by), 0)
    return emit.native("arithmetic_right_shift", x, by, round=False)


def compare(emit: TosaEmitter, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
    if kind == "ne":
        return ~emit.emit_compare("eq", a, b, shape)
    operands = [x.to(roomy(x.dtype)) for x in ((b, a) if kind in ("lt", "le") else (a, b))]
    if a.dtype.is_integral and not emit.options.allows("pro_int"):  # pro_fp subtracts integers, and casts them
        operands = [_difference(emit, *operands), emit.array(0, dtypes.FLOAT32)]
    name = "equal" if kind == "eq" else "greater" if kind in ("lt", "gt") else "greater_equal"
    return broadcasting(emit, name, operands, shape, BOOL)


def _difference(emit: TosaEmitter, a: Array, b: Array) -> Array:
    """A float with the sign of `a - b`."""
    if not may_overflow(emit, "sub", a, b):
        return _cast(emit, emit.native("sub", a, b), dtypes.FLOAT32)
    a_high, b_high = (x / 2**16 if x.value else emit.array(int(x.splat / 2**16), x.dtype) for x in (a, b))
    low = emit.native("sub", emit.native("sub", a, a_high * 2**16), emit.native("sub", b, b_high * 2**16))
    return _cast(emit, emit.native("sub", a_high, b_high), dtypes.FLOAT32) * 2**16 + _cast(emit, low, dtypes.FLOAT32)


def select(emit: TosaEmitter, condition: Array, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
    if a.dtype.kind == "int" and not emit.options.allows("pro_int"):
        is_a = _cast(emit, condition.where(emit.array(1, dtypes.FLOAT32), 0), roomy(a.dtype)).to(a.dtype)
        with emit.trusted():
            chosen = emit.native("add", (is_a * a).to(roomy(a.dtype)), ((1 - is_a) * b).to(roomy(a.dtype)))
        ranges = emit.range_of(a), emit.range_of(b)
        return emit.within(chosen, spanning([*ranges[0][:2], *ranges[1][:2]], *ranges)).to(a.dtype).broadcast(shape)
    return broadcasting(emit, "select", [condition, a, b], shape, a.dtype)


def clamp(emit: TosaEmitter, x: Array, low: Array | None, high: Array | None) -> Array:
    limits = [emit.extreme(kind, x.dtype) if y is None else y.splat for kind, y in (("max", low), ("min", high))]
    are_numbers = all(y is None or not y.rank for y in (low, high)) and None not in limits
    is_native = x.dtype.is_float or x.dtype is INT8 or (x.dtype is INT16 and "int16" in emit.options.extensions)
    if not (is_native and are_numbers and limits[0] <= limits[1]):
        return Emitter.clamp(emit, x, low, high)
    low_text, high_text = (_limit_attribute(limit, x.dtype) for limit in limits)
    return emit.op("tosa.clamp", [x], x.shape, x.dtype, {"min_val": low_text, "max_val": high_text})


def divide_precisely(emit: TosaEmitter, a: Array, b: Array) -> Array:
    if not a.dtype.is_float:
        return a / b
    # Multiplying by the reciprocal can miss the quotient by a bit, as in 49 * (1 / 49).
    wide_a, wide_b = a.to(widened(a.dtype)), b.to(widened(a.dtype))
    quotient = wide_a / wide_b
    with emit.trusted():
        corrected = quotient + _less_product(wide_a, quotient, wide_b) / wide_b
    result = ((abs(corrected) < math.inf) & quotient.ne(0)).where(corrected, quotient)
    return (emit.within(result, emit.range_of(quotient)) if emit.conforms else result).to(a.dtype)


def _limit_attribute(value: float, dtype: DType) -> Attr:
    if not dtype.is_float:
        return Attr(f"{value} : i{dtype.bits}")
    stored = dense_attribute([value], (), dtype).split('"')[1]
    return Attr(f"0x{bytes.fromhex(stored[2:])[::-1].hex()} : {dtype.name}")
