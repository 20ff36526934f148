"""The array language as TOSA ops: elementwise ops and reductions.

TOSA's integers have no sign, and most of its ops take none narrower than 32 bits, so narrow ones are widened first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import widened
from torchopt._backends.builtin import element_text
from torchopt._backends.tosa import functions
from torchopt._backends.tosa.movement import Movement, axis_attribute
from torchopt._facts.dtypes import BOOL, INT8, INT32, INT64, DType
from torchopt._facts.shapes import replaced
from torchopt._facts.sizes import Dim, broadcast_shapes
from torchopt._ir.graph import Attr
from torchopt._ir.literals import dense_attribute
from torchopt._rewrite.decompositions import Declined

_NAMES = {"min": "minimum", "max": "maximum", "div": "intdiv", "shl": "logical_left_shift"}
_REDUCTIONS = {"add": "sum", "mul": "product", "max": "max", "min": "min", "or": "any", "and": "all"}


def roomy(dtype: DType) -> DType:
    """A signed integer type that TOSA computes with and that holds every value of `dtype`."""
    if not dtype.is_integral or (dtype.signed and dtype.bits >= 32):
        return dtype
    if dtype.bits == 64:
        raise Declined("TOSA has no unsigned 64-bit integers")
    return INT32 if dtype.bits < 32 else INT64


class Elementwise(Movement):
    def _broadcasting(
        self, name: str, operands: Sequence[Array], shape: Sequence[Dim], dtype: DType, *extra: Array, **attributes: Any
    ) -> Array:
        aligned = [self.with_rank(x, len(shape)) for x in operands]
        if any(x.value is not None and x.shape == tuple(shape) for x in aligned):
            aligned = [x if x.value is not None else self.full([1] * x.rank, x.splat, x.dtype) for x in aligned]
        return self.op("tosa." + name, [*aligned, *extra], shape, dtype, attributes)

    def _cast(self, x: Array, dtype: DType) -> Array:
        if element_text(x.dtype) == element_text(dtype):
            return self.wrap(self.value_of(x), x.shape, dtype)
        return self.op("tosa.cast", [x], x.shape, dtype)

    def emit_convert(self, x: Array, dtype: DType) -> Array:
        source = x.dtype
        if source is BOOL:
            return x.where(self.array(1, dtype), 0)
        if source.kind == "int" and not source.signed and (dtype.is_float or dtype.bits > source.bits):
            return (self._cast(x, roomy(source)) & (1 << source.bits) - 1).to(dtype)
        if source.is_float and dtype.kind == "int":  # TOSA's cast rounds and saturates, PyTorch's truncates and wraps
            return self._cast(self.truncate(x.to(widened(source))), INT64 if dtype.bits == 64 else roomy(dtype)).to(
                dtype
            )
        return self._cast(x, dtype)

    def emit_unary(self, kind: str, x: Array) -> Array:
        if kind == "not":
            return self.op("tosa.logical_not" if x.dtype is BOOL else "tosa.bitwise_not", [x], x.shape, x.dtype)
        if kind == "neg" and x.dtype.is_integral:
            return 0 - x
        if kind == "neg":
            zero = self.full([1], 0, x.dtype)
            return self.op("tosa.negate", [x, zero, zero], x.shape, x.dtype)
        if kind in functions.UNARY:
            return functions.UNARY[kind](x.to(widened(x.dtype))).to(x.dtype)
        return self.op("tosa." + kind, [x.to(roomy(x.dtype))], x.shape, roomy(x.dtype)).to(x.dtype)

    def emit_binary(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        dtype = a.dtype
        if kind in ("and", "or", "xor"):
            return self._broadcasting(("logical_" if dtype is BOOL else "bitwise_") + kind, [a, b], shape, dtype)
        if kind in ("shl", "shr"):
            return self._shift(kind, a.to(roomy(dtype)), b.to(roomy(dtype)), dtype.bits).to(dtype)
        built = (functions.ON_FLOATS if dtype.is_float else functions.ON_INTEGERS).get(kind)
        if (wide := widened(dtype) if built and dtype.is_float else roomy(dtype)) is not dtype:
            return self.emit_binary(kind, a.to(wide), b.to(wide), shape).to(dtype)
        if built:
            return built(a, b).broadcast(shape)
        if kind != "mul":
            return self.native(_NAMES.get(kind, kind), a, b, shape=shape)
        if dtype.is_float and 0 in (a.splat, b.splat):  # the library would fold it to zero, and lose a NaN
            other = b if a.splat == 0 else a
            return self.native("sub", other, other).broadcast(shape)
        return self._broadcasting("mul", [a, b], shape, dtype, self.full([1], 0, INT8))

    def native(self, name: str, a: Array, b: Array, shape: Sequence[Dim] | None = None, **attributes: Any) -> Array:
        shape = broadcast_shapes(a.shape, b.shape) if shape is None else shape
        return self._broadcasting(name, [a, b], shape, a.dtype, **attributes)

    def _shift(self, kind: str, x: Array, by: Array, bits: int) -> Array:
        """PyTorch shifts everything out where the amount is out of range; TOSA leaves that undefined."""
        last = x.dtype.bits - 1
        in_range = (by >= 0) & (by < bits)
        by = in_range.where(by, last)
        if kind == "shl":
            return in_range.where(self.native("logical_left_shift", x, by), 0)
        return self.native("arithmetic_right_shift", x, by, round=False)

    def emit_compare(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        if kind == "ne":
            return ~self.emit_compare("eq", a, b, shape)
        operands = [x.to(roomy(x.dtype)) for x in ((b, a) if kind in ("lt", "le") else (a, b))]
        name = "equal" if kind == "eq" else "greater" if kind in ("lt", "gt") else "greater_equal"
        return self._broadcasting(name, operands, shape, BOOL)

    def emit_select(self, condition: Array, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        return self._broadcasting("select", [condition, a, b], shape, a.dtype)

    def clamp(self, x: Array, low: Array | None, high: Array | None) -> Array:
        limits = [self.extreme(kind, x.dtype) if y is None else y.splat for kind, y in (("max", low), ("min", high))]
        are_numbers = all(y is None or not y.rank for y in (low, high)) and None not in limits
        if not (x.dtype.is_float and are_numbers and limits[0] <= limits[1]):
            return super().clamp(x, low, high)
        low_text, high_text = (_float_attribute(limit, x.dtype) for limit in limits)
        return self.op("tosa.clamp", [x], x.shape, x.dtype, {"min_val": low_text, "max_val": high_text})

    def divide_precisely(self, a: Array, b: Array) -> Array:
        if not a.dtype.is_float:
            return a / b
        # Multiplying by the reciprocal can miss a whole quotient by a bit, as in 49 * (1 / 49).
        wide_a, wide_b = a.to(widened(a.dtype)), b.to(widened(a.dtype))
        quotient = wide_a / wide_b
        whole = (quotient + 0.5).apply("floor")
        return ((whole * wide_b).eq(wide_a) & whole.ne(0) & (abs(wide_a) < math.inf)).where(whole, quotient).to(a.dtype)

    def emit_reduce(self, kind: str, x: Array, dims: Sequence[int]) -> Array:
        result = x if x.dtype is BOOL else x.to(roomy(x.dtype))
        for dim in reversed(dims):
            if result.shape[dim] != 1:
                shape = replaced(result.shape, dim, 1)
                result = self.op("tosa.reduce_" + _REDUCTIONS[kind], [result], shape, result.dtype, axis_attribute(dim))
        if kind in ("max", "min") and x.dtype.is_float and self.allow_non_finites:
            # Lowerings of TOSA start from the largest finite value, which hides a row of infinities.
            limit = self.extreme(kind, x.dtype)
            result = self.emit_reduce("and", x.eq(limit), dims).where(self.array(limit, x.dtype), result)
        return result.to(x.dtype)

    def position_of(self, kind: str, x: Array, dim: int) -> Array:
        x = x.to(roomy(x.dtype))
        if kind == "min":
            x = -x if x.dtype.is_float else ~x
        return self.op("tosa.argmax", [x], replaced(x.shape, dim), INT32, axis_attribute(dim)).to(INT64)


def _float_attribute(value: float, dtype: DType) -> Attr:
    stored = dense_attribute([value], (), dtype).split('"')[1]
    return Attr(f"0x{bytes.fromhex(stored[2:])[::-1].hex()} : {dtype.name}")
