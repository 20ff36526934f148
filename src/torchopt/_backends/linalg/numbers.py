"""Builtin scalars with Python's operators, so that the body of a `linalg.generic` reads as maths."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from torchopt._backends.builtin import element_text
from torchopt._facts import dtypes
from torchopt._facts.dtypes import DType
from torchopt._facts.types import Type, parse_type
from torchopt._ir.graph import Attr, Value
from torchopt._ir.literals import round_to
from torchopt._rewrite.builder import Builder
from torchopt._rewrite.decompositions import Declined

INDEX = DType("index", -1, "index", "int", 64)
# The bits of infinity, and the largest finite value.
_FLOAT_LIMITS = {
    dtypes.FLOAT16: (0x7C00, 65504.0),
    dtypes.BFLOAT16: (0x7F80, 3.3895313892515355e38),
    dtypes.FLOAT32: (0x7F800000, 3.4028234663852886e38),
    dtypes.FLOAT64: (0x7FF0 << 48, 1.7976931348623157e308),
}
# The predicate numbers of `arith.cmpf`, and of `arith.cmpi` with and without a sign.
_PREDICATES = {"eq": (1, 0, 0), "ne": (13, 1, 1), "lt": (4, 2, 6), "le": (5, 3, 7), "gt": (2, 4, 8), "ge": (3, 5, 9)}


@cache
def scalar_type(dtype: DType) -> Type:
    return parse_type("index" if dtype is INDEX else element_text(dtype))


def widened(dtype: DType) -> DType:
    """The dtype in which PyTorch computes: f32 for any narrower float."""
    return dtypes.FLOAT32 if dtype.is_float and dtype.bits < 32 else dtype


def extreme(dtype: DType, largest: bool, finite: bool) -> float:
    """The value that no other of this dtype lies beyond."""
    if dtype.is_float:
        bound = _FLOAT_LIMITS[dtype][1] if finite and dtype in _FLOAT_LIMITS else math.inf
        return bound if largest else -bound
    low = -(1 << (dtype.bits - 1)) if dtype.signed else 0
    return low + (1 << dtype.bits) - 1 if largest else low


def number(builder: Builder, value: Any, dtype: DType) -> Num:
    """A `Num` or a Python number, as a `Num` of this dtype."""
    if type(value) is Num:
        return value.to(dtype)
    if dtype.is_complex:
        real, imag = (number(builder, part, dtypes.real_of(dtype)) for part in (value.real, value.imag))
        return real.op("complex.create", imag, dtype=dtype)
    if dtype.is_float and dtype not in _FLOAT_LIMITS:
        return number(builder, value, dtypes.FLOAT32).to(dtype)
    attribute = Attr(_constant_text(value, dtype))
    return Num(builder, builder.create("arith.constant", (), [scalar_type(dtype)], {"value": attribute}).result, dtype)


def _constant_text(value: float, dtype: DType) -> str:
    if dtype.kind == "int" and not math.isfinite(value):
        raise Declined(f"{value} cannot be converted to {dtype}")
    value = round_to(value, dtype)
    if dtype is dtypes.BOOL:
        return "true" if value else "false"
    if not dtype.is_float:
        return f"{value} : {scalar_type(dtype)}"
    if math.isfinite(value):
        return f"{value:.17e} : {dtype}"
    infinity = _FLOAT_LIMITS[dtype][0]
    bits = infinity | infinity >> 1 if value != value else infinity | (value < 0) << (dtype.bits - 1)
    return f"0x{bits:X} : {dtype}"


def _arithmetic(names: dict[str, str], neutral: int | None, swapped: bool = False) -> Callable[[Num, Any], Num]:
    def method(self: Num, other: Any) -> Num:
        if type(other) is int and other == neutral and self.dtype.kind == "int":
            return self
        if self.dtype.kind not in names:
            raise Declined(f"it is not defined for {self.dtype}")
        left, right = (self.like(other), self) if swapped else (self, other)
        return left.op(names[self.dtype.kind], right)

    return method


def _comparison(name: str) -> Callable[[Num, Any], Num]:
    def method(self: Num, other: Any) -> Num:
        dtype = self.dtype
        if dtype.is_complex:
            if name not in ("eq", "ne"):
                raise Declined("complex numbers have no order")
            return self.op("complex.eq" if name == "eq" else "complex.neq", other, dtype=dtypes.BOOL)
        predicate = _PREDICATES[name][0 if dtype.is_float else 1 if dtype.signed else 2]
        return self.op("arith.cmpf" if dtype.is_float else "arith.cmpi", other, dtype=dtypes.BOOL, predicate=predicate)

    return method


_ADD = {"float": "arith.addf", "int": "arith.addi", "bool": "arith.ori", "complex": "complex.add"}
_SUB = {"float": "arith.subf", "int": "arith.subi", "complex": "complex.sub"}
_MUL = {"float": "arith.mulf", "int": "arith.muli", "bool": "arith.andi", "complex": "complex.mul"}
_DIV = {"float": "arith.divf", "complex": "complex.div"}


class Num:
    """A builtin scalar. Its dtype keeps the sign that the builtin type lacks. `==` compares objects: use `eq`."""

    __slots__ = ("builder", "dtype", "value")

    def __init__(self, builder: Builder, value: Value, dtype: DType) -> None:
        self.builder = builder
        self.value = value
        self.dtype = dtype

    def __bool__(self) -> bool:
        raise Declined("it needs a constant where there is a run-time value")

    def __index__(self) -> int:
        raise Declined("it needs a constant where there is a run-time value")

    def like(self, other: Any) -> Num:
        return number(self.builder, other, self.dtype)

    def op(self, name: str, *others: Any, dtype: DType | None = None, **attributes: Any) -> Num:
        """An op on this number and others of its dtype."""
        operands = [self.value, *(self.like(other).value for other in others)]
        dtype = dtype or self.dtype
        return Num(self.builder, self.builder.create(name, operands, [scalar_type(dtype)], attributes).result, dtype)

    def signed_op(self, stem: str, other: Any) -> Num:
        """`arith.STEMsi` or `arith.STEMui`."""
        return self.op(f"arith.{stem}{'si' if self.dtype.signed else 'ui'}", other)

    def to(self, dtype: DType) -> Num:
        source = self.dtype
        if source is dtype:
            return self
        if dtype is dtypes.BOOL:
            return self.to(widened(source)).ne(0)
        if source is INDEX or dtype is INDEX:
            return self._cast_index(dtype)
        if dtype.is_complex:
            real, imag = (part.to(dtypes.real_of(dtype)) for part in (self.real, self.imag))
            return real.op("complex.create", imag, dtype=dtype)
        if source.is_complex:
            return self.real.to(dtype)
        if source.is_float and dtype.is_float:
            if dtypes.FLOAT32 not in (source, dtype):  # PyTorch rounds twice too
                return self.to(dtypes.FLOAT32).to(dtype)
            return self.op("arith.extf" if dtype.bits > source.bits else "arith.truncf", dtype=dtype)
        if source.is_float:  # through i64, so that a value out of range wraps as it does in PyTorch
            return self.to(widened(source)).op("arith.fptosi", dtype=dtypes.INT64).to(dtype)
        if dtype.is_float:
            return self.op("arith.sitofp" if source.signed else "arith.uitofp", dtype=widened(dtype)).to(dtype)
        if source.bits == dtype.bits:
            return Num(self.builder, self.value, dtype)
        extend = "arith.extsi" if source.signed else "arith.extui"
        return self.op(extend if dtype.bits > source.bits else "arith.trunci", dtype=dtype)

    def _cast_index(self, dtype: DType) -> Num:
        if dtypes.INT64 not in (self.dtype, dtype):
            return self.to(dtypes.INT64).to(dtype)
        producer = self.value.producer
        if producer is not None and producer.name == "arith.index_cast":
            return Num(self.builder, producer.operands[0], dtype)
        return self.op("arith.index_cast", dtype=dtype)

    @property
    def real(self) -> Num:
        return self.op("complex.re", dtype=dtypes.real_of(self.dtype)) if self.dtype.is_complex else self

    @property
    def imag(self) -> Num:
        return self.op("complex.im", dtype=dtypes.real_of(self.dtype)) if self.dtype.is_complex else self.like(0)

    __add__ = __radd__ = _arithmetic(_ADD, 0)
    __mul__ = __rmul__ = _arithmetic(_MUL, 1)
    __sub__ = _arithmetic(_SUB, 0)
    __rsub__ = _arithmetic(_SUB, None, swapped=True)
    __truediv__ = _arithmetic(_DIV, None)
    __rtruediv__ = _arithmetic(_DIV, None, swapped=True)
    __and__ = __rand__ = _arithmetic(dict.fromkeys(("int", "bool"), "arith.andi"), None)
    __or__ = __ror__ = _arithmetic(dict.fromkeys(("int", "bool"), "arith.ori"), 0)
    __xor__ = __rxor__ = _arithmetic(dict.fromkeys(("int", "bool"), "arith.xori"), 0)
    eq = _comparison("eq")
    ne = _comparison("ne")
    __lt__ = _comparison("lt")
    __le__ = _comparison("le")
    __gt__ = _comparison("gt")
    __ge__ = _comparison("ge")

    def __neg__(self) -> Num:
        return 0 - self if self.dtype.is_integral else self.op("arith.negf" if self.dtype.is_float else "complex.neg")

    def __invert__(self) -> Num:
        return self ^ -1

    def __lshift__(self, other: Any) -> Num:
        return self.op("arith.shli", other)

    def __rshift__(self, other: Any) -> Num:
        return self.signed_op("shr", other)

    def __floordiv__(self, other: Any) -> Num:
        """Rounds down, as Python does."""
        if not self.dtype.is_float:
            if type(other) is int and other == 1:
                return self
            return self.op("arith.floordivsi" if self.dtype.signed else "arith.divui", other)
        # `floor(a / b)` is one too high where the quotient rounds up to a whole number, as for 1 // 0.1.
        divisor = self.like(other)
        quotient, rest = self / divisor, self.fmod(divisor)
        whole = (self - rest) / divisor
        whole = select(_signs_differ(rest, divisor), whole - 1, whole).op("math.roundeven")
        return select(divisor.eq(0), quotient, select(whole.eq(0), whole.op("math.copysign", quotient), whole))

    def __rfloordiv__(self, other: Any) -> Num:
        return self.like(other) // self

    def __mod__(self, other: Any) -> Num:
        """Has the divisor's sign, as in Python."""
        divisor = self.like(other)
        rest = self.fmod(divisor)
        return select(_signs_differ(rest, divisor), rest + divisor, rest) if self.dtype.signed else rest

    def fmod(self, other: Any) -> Num:
        return self.op("arith.remf", other) if self.dtype.is_float else self.signed_op("rem", other)

    def is_nan(self) -> Any:
        return self.ne(self) if self.dtype.is_float or self.dtype.is_complex else False


def _signs_differ(rest: Num, divisor: Num) -> Num:
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


def select(condition: Any, chosen: Any, otherwise: Any, dtype: DType = INDEX) -> Any:
    """`dtype` is that of the result if both choices are Python numbers."""
    if type(condition) is not Num:
        return chosen if condition else otherwise
    builder = condition.builder
    dtype = next((x.dtype for x in (chosen, otherwise) if type(x) is Num), dtype)
    operands = [condition.value, *(number(builder, x, dtype).value for x in (chosen, otherwise))]
    return Num(builder, builder.create("arith.select", operands, [scalar_type(dtype)]).result, dtype)


def _extremum(stem: str, python: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def choose(a: Any, b: Any) -> Any:
        if type(a) is not Num:
            return choose(b, a) if type(b) is Num else python(a, b)
        if a.dtype.is_complex:
            raise Declined("complex numbers have no order")
        return a.op(f"arith.{stem}imumf", b) if a.dtype.is_float else a.signed_op(stem, b)

    return choose


maximum = _extremum("max", max)
minimum = _extremum("min", min)


def same(a: Any, b: Any) -> bool:
    """True if two sizes are known to be equal."""
    return a.value is b.value if type(a) is Num and type(b) is Num else a == b


def equal(a: Any, b: Any) -> Any:
    """Whether two sizes are equal: a bool if that is known, else a `Num`."""
    return same(a, b) or (a.eq(b) if type(a) is Num else b.eq(a) if type(b) is Num else False)


def as_index(value: Any) -> Any:
    return value.to(INDEX) if type(value) is Num else value
