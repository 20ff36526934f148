"""The array language on builtin scalars: the bodies of `linalg` ops, and run-time ints, floats and bools.

An array of rank 0 holds either a tensor or a scalar. An elementwise operation on scalars alone is an `arith` or
`math` op. On anything else it is a `map` of itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from torchopt._backends.arrays import iree_math
from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.arrays.erf import erf
from torchopt._backends.builtin import element_text
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType, widened
from torchopt._core.facts.sizes import Dim
from torchopt._core.facts.types import Type, parse_type
from torchopt._core.ir.graph import Attr, Value, exact_key
from torchopt._core.ir.literals import dense_attribute
from torchopt._core.rewrite.decompositions import Declined

INDEX = DType("index", -1, "index", "int", 64)
# The op for floats, for signed integers and for unsigned ones.
_BINARY = {
    "add": "arith.addf arith.addi arith.addi", "sub": "arith.subf arith.subi arith.subi",
    "mul": "arith.mulf arith.muli arith.muli", "div": "arith.divf arith.divsi arith.divui",
    "rem": "arith.remf arith.remsi arith.remui", "floordiv": "- arith.floordivsi arith.divui",
    "min": "arith.minimumf arith.minsi arith.minui", "max": "arith.maximumf arith.maxsi arith.maxui",
    "and": "- arith.andi arith.andi", "or": "- arith.ori arith.ori", "xor": "- arith.xori arith.xori",
    "shl": "- arith.shli arith.shli", "shr": "- arith.shrsi arith.shrui",
    "pow": "math.powf - -", "atan2": "math.atan2 - -", "copysign": "math.copysign - -",
}  # fmt: skip
_PREDICATES = {"eq": (1, 0, 0), "ne": (13, 1, 1), "lt": (4, 2, 6), "le": (5, 3, 7), "gt": (2, 4, 8), "ge": (3, 5, 9)}
_ON_FLOATS = {"neg": "arith.negf", "abs": "math.absf", "round": "math.roundeven"}


@cache
def scalar_type(dtype: DType) -> Type:
    return parse_type("index" if dtype is INDEX else element_text(dtype))


def is_scalar(x: Array) -> bool:
    return not x.shape and (x.value is None or not x.value.type.text.startswith("tensor"))


def _column(dtype: DType) -> int:
    return 0 if dtype.is_float else 1 if dtype.signed else 2


def _number_attribute(value: Any, dtype: DType) -> Attr:
    if dtype is BOOL:
        return Attr("true" if value else "false")
    if not dtype.is_float:
        return Attr(f"{value} : {scalar_type(dtype)}")
    if math.isfinite(value):
        return Attr(f"{value:.17e} : {dtype}")
    stored = dense_attribute([value], (), dtype).split('"')[1]
    return Attr(f"0x{bytes.fromhex(stored[2:])[::-1].hex()} : {dtype}")


class Scalars(Emitter):
    title = "linalg"
    keeps_unsigned = False
    has_empty_tensors = True
    has_dynamic_kernels = True
    has_dynamic_windows = True
    has_dynamic_padding = True
    has_assertions = True
    # While a kernel is built, what it must check, by message. IREE drops an assertion inside one.
    kernel_checks: dict[str, Array] | None = None

    def scalar(self, x: Any, dtype: DType | None = None) -> Value:
        """The builtin scalar of an array of rank 0, or of a number or `Size` in `dtype`."""
        x = x if dtype is None else self.array(x, dtype)
        if x.value is None:
            return self.once((exact_key(x.splat), x.dtype), lambda: self._number(x.splat, x.dtype))
        return x.value if is_scalar(x) else self.scalar(self.extract(x, []))

    def _number(self, value: Any, dtype: DType) -> Value:
        if dtype.is_complex:
            parts = [float(value.real), float(value.imag)]
            attribute = Attr(f"[{', '.join(_number_attribute(part, dtypes.real_of(dtype)) for part in parts)}]")
            return self.builder.create("complex.constant", (), [scalar_type(dtype)], {"value": attribute}).result
        attributes = {"value": _number_attribute(value, dtype)}
        return self.builder.create("arith.constant", (), [scalar_type(dtype)], attributes).result

    def element(self, name: str, operands: Sequence[Array | Value], dtype: DType, **attributes: Any) -> Array:
        """An op that gives one scalar."""
        values = [self.scalar(x) if type(x) is Array else x for x in operands]
        return Array(self, self.builder.create(name, values, [scalar_type(dtype)], attributes).results[0], (), dtype)

    def extract(self, x: Array, position: Sequence[Any]) -> Array:
        if x.value is None:
            return self.array(x.splat, x.dtype)
        if is_scalar(x):
            return x
        return self.element("tensor.extract", [x.value, *(self.scalar(at, INDEX) for at in position)], x.dtype)

    def as_number(self, x: Array) -> Array:
        return x if is_scalar(x) else self.extract(x, []).counting_to(x.largest)

    def emit_assertion(self, condition: Array, message: str) -> None:
        if self.kernel_checks is not None:
            earlier = self.kernel_checks.get(message)
            self.kernel_checks[message] = condition if earlier is None else earlier & condition
            return
        if not is_scalar(condition):
            condition = self.reduce("min", condition, range(condition.rank), keep=False)
        self.builder.create("cf.assert", [self.scalar(condition)], (), {"msg": message})

    def emit_convert(self, x: Array, dtype: DType) -> Array:
        if not is_scalar(x):
            return self.map(lambda value: value.to(dtype), x)
        source = x.dtype
        if source.is_complex or dtype.is_complex:
            raise Declined("")
        if INDEX in (source, dtype):
            return self._cast_index(x, dtype)
        if source.is_float and dtype.is_float:
            if FLOAT32 not in (source, dtype):
                return x.to(FLOAT32).to(dtype)
            if source is dtypes.BFLOAT16:
                return iree_math.from_bfloat16(x)
            return self.element("arith.extf" if dtype.bits > source.bits else "arith.truncf", [x], dtype)
        if source.is_float:  # through i64, so that a value out of range wraps as it does in PyTorch
            x = x.to(widened(source))
            whole = self.element("arith.fptosi", [x], INT64).to(dtype)
            return (x < 0).where(whole, self.element("arith.fptoui", [x], dtype)) if dtype is UINT64 else whole
        if dtype.is_float:
            return self.element("arith.sitofp" if source.signed else "arith.uitofp", [x], widened(dtype)).to(dtype)
        if source.bits == dtype.bits:
            return Array(self, x.value, (), dtype)
        extend = "arith.extsi" if source.signed else "arith.extui"
        return self.element(extend if dtype.bits > source.bits else "arith.trunci", [x], dtype)

    def bitcast(self, x: Array, dtype: DType) -> Array:
        return self.element("arith.bitcast", [x], dtype)

    def _cast_index(self, x: Array, dtype: DType) -> Array:
        if INT64 not in (x.dtype, dtype):
            return x.to(INT64).to(dtype)
        producer = self.scalar(x).producer
        if producer is not None and producer.name == "arith.index_cast":
            return Array(self, producer.operands[0], (), dtype)
        return self.element("arith.index_cast", [x], dtype)

    def emit_unary(self, kind: str, x: Array) -> Array:
        if not is_scalar(x):
            return self.map(lambda value: value.apply(kind), x)
        if kind == "not":
            return x ^ -1
        if not x.dtype.is_float:
            return 0 - x if kind == "neg" else self.element("math.absi", [x], x.dtype)
        if kind == "erf" and x.dtype is FLOAT64:
            return erf(x)
        wide = x.to(widened(x.dtype))
        if kind in ("reciprocal", "sigmoid"):
            return (1 / (wide if kind == "reciprocal" else (-wide).apply("exp") + 1)).to(x.dtype)
        return iree_math.unary(kind, wide, self._function).to(x.dtype)

    def _function(self, kind: str, x: Array) -> Array:
        return self.element(_ON_FLOATS.get(kind, "math." + kind), [x], x.dtype)

    def emit_binary(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        if not (is_scalar(a) and is_scalar(b)):
            return self.map(lambda x, y: self.binary(kind, x, y), a, b)
        dtype = a.dtype
        if (wide := widened(dtype)) is not dtype:
            return self.binary(kind, a.to(wide), b.to(wide)).to(dtype)
        if kind == "pow" and dtype.is_integral:
            return self._integer_power(a, b)
        if kind in ("pow", "atan2") and dtype.is_float:
            function = iree_math.power if kind == "pow" else iree_math.arctangent
            return function(a, b, partial(self._arithmetic, kind))
        if kind in ("shl", "shr"):
            return self._shift(kind, a, b)
        if kind in ("div", "rem", "floordiv") and dtype.is_integral and dtype is not INDEX:
            self.check(lambda: b.ne(0), "an integer is divided by zero")
            b = b.eq(0).where(1, b)  # in a kernel, the check comes afterwards
            if dtype.signed and b.splat in (None, -1):  # the smallest integer over -1 traps, where its negation wraps
                flips = b.eq(-1)
                a, b = flips.where(-a, a), flips.where(1, b) if b.value else self.array(1, dtype)
        return self._arithmetic(kind, a, b)

    def _arithmetic(self, kind: str, a: Array, b: Array) -> Array:
        name = _BINARY[kind].split()[_column(a.dtype)]
        if name == "-" or a.dtype.is_complex:
            raise Declined(f"it is not defined for {a.dtype}")
        return self.element(name, [a, b], a.dtype)

    def _shift(self, kind: str, x: Array, by: Array) -> Array:
        """PyTorch shifts everything out where the amount is out of range; `arith` leaves that undefined."""
        in_range = (by >= 0) & (by < x.dtype.bits)
        if kind == "shr" and x.dtype.signed:
            return self._arithmetic(kind, x, in_range.where(by, x.dtype.bits - 1))
        return in_range.where(self._arithmetic(kind, x, by), 0)

    def _integer_power(self, base: Array, exponent: Array) -> Array:
        """Squares and multiplies, since few backends lower `math.ipowi`."""

        def step(_bit: Array, total: Array, square: Array, rest: Array) -> list[Array]:
            return [(rest & 1).ne(0).where(total * square, total), square * square, self.binary("shr", rest, 1)]

        total = self.count(base.dtype.bits, [self.array(1, base.dtype), base, exponent], step)[0]
        return ((exponent < 0) & base.ne(1) & base.ne(-1)).where(self.array(0, base.dtype), total)

    def count(self, trips: Dim, initial: Sequence[Array], step: Any) -> list[Array]:
        """An `scf.for` from 0. `step(index, *carried)` returns what is carried next."""
        raise NotImplementedError

    def emit_compare(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        if not (is_scalar(a) and is_scalar(b)):
            return self.map(lambda x, y: self.compare(kind, x, y), a, b)
        name, operands = "arith.cmpf" if a.dtype.is_float else "arith.cmpi", [x.to(widened(x.dtype)) for x in (a, b)]
        return self.element(name, operands, BOOL, predicate=_PREDICATES[kind][_column(a.dtype)])

    def emit_select(self, condition: Array, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        if not all(map(is_scalar, (condition, a, b))):
            return self.map(self.select, condition, a, b)
        return self.element("arith.select", [condition, a, b], a.dtype)

    def truncate(self, x: Array) -> Array:
        return x.apply("trunc")

    def floor_divide(self, a: Array, b: Array) -> Array:
        return self.binary("floordiv", a, b)
