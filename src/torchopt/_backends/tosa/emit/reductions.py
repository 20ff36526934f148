"""The array language as TOSA ops: reductions, scans and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.tosa.emit import ranks
from torchopt._backends.tosa.emit.elementwise import roomy, split
from torchopt._backends.tosa.emit.shapes import axis_attribute
from torchopt._backends.tosa.ranges import combined, counts_to, spanning
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import BOOL, INT8, INT16, INT32, INT64
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import bounds
from torchopt._core.rewrite.decompositions import Declined

if TYPE_CHECKING:
    from torchopt._backends.tosa.emitter import TosaEmitter

_REDUCTIONS = {"add": "sum", "mul": "product", "max": "max", "min": "min", "or": "any", "and": "all"}


def reduce(emit: TosaEmitter, kind: str, x: Array, dims: Sequence[int]) -> Array:
    if emit.is_flat(x.shape):
        return ranks.along(x, dims, lambda line, _: emit.reduce(kind, line, [1], keep=True))
    is_native = x.dtype is BOOL or (kind in ("max", "min") and x.dtype in (INT8, INT16))
    result = x if is_native else x.to(roomy(x.dtype))
    for dim in reversed(dims):
        if kind == "mul" and x.dtype.is_integral and emit.conforms:  # only floats have a product
            result = emit.scan(kind, result, dim).narrow(dim, result.shape[dim] - 1, 1)
        elif kind == "add" and emit.conforms and result.shape[dim] != 1:
            result = _sum(emit, result, dim)
        elif result.shape[dim] != 1:
            result = _along(emit, kind, result, dim)
    if kind == "mul" and x.dtype.is_float and emit.narrows(x.dtype):
        emit.suspect(kind, result, *[emit.range_of(x)] * 3)
    if kind in ("max", "min") and x.dtype.is_float and emit.allow_non_finites:
        # Lowerings of TOSA start from the largest finite value, which hides a row of infinities.
        limit = emit.extreme(kind, x.dtype)
        result = emit.emit_reduce("and", x.eq(limit), dims).where(emit.array(limit, x.dtype), result)
    return result.to(x.dtype)


def _along(emit: TosaEmitter, kind: str, x: Array, dim: int) -> Array:
    return emit.op("tosa.reduce_" + _REDUCTIONS[kind], [x], replaced(x.shape, dim, 1), x.dtype, axis_attribute(dim))


def _sum(emit: TosaEmitter, x: Array, dim: int) -> Array:
    if x.dtype.is_float or not emit.wraps:
        return _along(emit, "add", x, dim)
    count = min(bounds(x.shape[dim])[1], 2**29)  # no level has a longer tensor of four-byte elements
    exact = combined(
        "mul", emit.range_of(x), counts_to(x.shape[dim]) if x.dtype in emit.narrowed else spanning([1, count])
    )
    if exact.fits(emit.stored(x.dtype)) or (exact.is_assumed and x.dtype in emit.narrowed):
        return _along(emit, "add", x, dim)
    result = _wrapping_sum(emit, x, dim, emit.stored(x.dtype).bits, count)
    if emit.narrows(x.dtype):
        emit.suspect("add", result, exact)
    return result


def _wrapping_sum(emit: TosaEmitter, x: Array, dim: int, bits: int, count: int) -> Array:
    """Adds up as many low bits at a time as cannot overflow. `x` has no more than `bits` bits."""
    width = emit.stored(x.dtype).bits - 1 - (count - 1).bit_length()
    if bits <= width:
        return _along(emit, "add", x, dim)
    high, low = split(emit, x, width)
    higher = emit.native(
        "logical_left_shift", _wrapping_sum(emit, high, dim, bits - width, count), emit.array(width, x.dtype)
    )
    with emit.trusted():
        return higher + _along(emit, "add", low, dim)


def position_of(emit: TosaEmitter, kind: str, x: Array, dim: int) -> Array:
    if emit.is_flat(x.shape):
        return position_of(emit, kind, ranks.around(x, dim), 1).reshape(replaced(x.shape, dim))
    if x.dtype is INT8 and emit.conforms:  # the Ethos-U55 searches only along the last axis
        if kind == "min":  # -1 - x
            x = emit.op("tosa.negate", [x, emit.full([1], 0, INT8), emit.full([1], -1, INT8)], x.shape, INT8)
        x = x.move(dim, -1)
        return emit.op("tosa.argmax", [x], x.shape[:-1], INT32, axis_attribute(x.rank - 1)).to(INT64)
    x = x.to(roomy(x.dtype))
    if kind == "min":
        x = -x if x.dtype.is_float else ~x
    if x.dtype.is_integral:  # ARGMAX takes no int32
        x = x.eq(emit.reduce("max", x, [dim], keep=True)).to(INT8 if emit.options.allows("pro_int") else dtypes.FLOAT32)
    return emit.op("tosa.argmax", [x], replaced(x.shape, dim), INT32, axis_attribute(dim)).to(INT64)


def scan_by_doubling(emit: TosaEmitter, kind: str, x: Array, dim: int, segments: Array | None = None) -> Array:
    """A static length needs no loop."""
    length, distance = x.shape[dim], 1
    if not isinstance(length, int) or segments is not None:
        return _scan_in_a_loop(emit, kind, x, dim, segments)
    while distance < length:
        later = emit.binary(kind, x.narrow(dim, 0, length - distance), x.narrow(dim, distance, length - distance))
        x, distance = emit.concat([x.narrow(dim, 0, distance), later], dim), 2 * distance
    return x


def _scan_in_a_loop(emit: TosaEmitter, kind: str, x: Array, dim: int, segments: Array | None) -> Array:
    if not (kind == "add" and x.dtype is INT64 and emit.narrows(INT64)):
        return Emitter.scan_by_doubling(emit, kind, x, dim, segments)
    with emit.trusted():
        result = Emitter.scan_by_doubling(emit, kind, x, dim, segments)
    exact = combined("mul", emit.range_of(x), counts_to(x.shape[dim]))
    emit.suspect(kind, result, exact)
    return emit.within(result, exact) if exact.fits(INT32) else result


def repeat(
    emit: TosaEmitter, test: Callable[..., Array], step: Callable[..., Sequence[Array]], initial: Sequence[Array]
) -> list[Array]:
    # Resolving shape ops folds, which pulls constants out of regions; so with them too, loops are unrolled.
    if not emit.options.allows("controlflow") or emit.has_shape_ops:
        while (goes_on := test(*initial)).value is None and goes_on.splat:
            initial = step(*initial)
        if goes_on.value is None:
            return list(initial)
    if not emit.options.allows("controlflow"):
        raise Declined("it needs a loop, and so the extension controlflow")
    return Emitter.repeat(emit, test, step, initial)
