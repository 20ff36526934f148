"""The array language as TOSA ops: reductions, scans and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.tosa.emit import ranks
from torchopt._backends.tosa.emit.elementwise import roomy
from torchopt._backends.tosa.emit.shapes import axis_attribute
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import BOOL, INT8, INT32, INT64
from torchopt._core.facts.shapes import replaced
from torchopt._core.rewrite.decompositions import Declined

if TYPE_CHECKING:
    from torchopt._backends.tosa.emitter import TosaEmitter

_REDUCTIONS = {"add": "sum", "mul": "product", "max": "max", "min": "min", "or": "any", "and": "all"}


def reduce(emit: TosaEmitter, kind: str, x: Array, dims: Sequence[int]) -> Array:
    if emit.is_flat(x.shape):
        return ranks.along(x, dims, lambda line, _: emit.reduce(kind, line, [1], keep=True))
    result = x if x.dtype is BOOL else x.to(roomy(x.dtype))
    for dim in reversed(dims):
        if kind == "mul" and x.dtype.is_integral and emit.conforms:  # only floats have a product
            result = emit.scan(kind, result, dim).narrow(dim, result.shape[dim] - 1, 1)
        elif result.shape[dim] != 1:
            shape = replaced(result.shape, dim, 1)
            result = emit.op("tosa.reduce_" + _REDUCTIONS[kind], [result], shape, result.dtype, axis_attribute(dim))
    if kind in ("max", "min") and x.dtype.is_float and emit.allow_non_finites:
        # Lowerings of TOSA start from the largest finite value, which hides a row of infinities.
        limit = emit.extreme(kind, x.dtype)
        result = emit.emit_reduce("and", x.eq(limit), dims).where(emit.array(limit, x.dtype), result)
    return result.to(x.dtype)


def position_of(emit: TosaEmitter, kind: str, x: Array, dim: int) -> Array:
    if emit.is_flat(x.shape):
        return position_of(emit, kind, ranks.around(x, dim), 1).reshape(replaced(x.shape, dim))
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
        return Emitter.scan_by_doubling(emit, kind, x, dim, segments)
    while distance < length:
        later = emit.binary(kind, x.narrow(dim, 0, length - distance), x.narrow(dim, distance, length - distance))
        x, distance = emit.concat([x.narrow(dim, 0, distance), later], dim), 2 * distance
    return x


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
