"""Elementwise ops: each is one `linalg.generic`, with promotion and broadcasting inside."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from torchopt._backends.linalg.broadcasting import broadcast_compute, common_sizes
from torchopt._backends.linalg.emitter import Array, Emitter
from torchopt._backends.linalg.numbers import Num, maximum, minimum, select, widened
from torchopt._backends.linalg.registry import lowering
from torchopt._backends.promotion import operand_dtype
from torchopt._facts import dtypes
from torchopt._rewrite.decompositions import Declined

_MATH = (
    "sqrt", "rsqrt", "exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos",
    "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf",
)  # fmt: skip
_COMPLEX_MATH = ("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh")
_ROUNDING = {"floor": "floor", "ceil": "ceil", "round": "roundeven", "trunc": "trunc"}
_COMPARISONS = {"eq": Num.eq, "ne": Num.ne, "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def map_elements(emit: Emitter, function: Callable[..., Any], *operands: Any) -> Array:
    """The op's result, for which `function` gets an element of each tensor, and the other operands as they are."""
    arrays = [operand for operand in operands if type(operand) is Array]

    def body(*elements: Num) -> Any:
        given = iter(elements)
        return function(*(next(given) if type(operand) is Array else operand for operand in operands))

    return broadcast_compute(emit, arrays, common_sizes(emit, arrays), emit.result.dtype, body)


def _pointwise(arity: int, function: Callable[..., Any], *names: str) -> None:
    """Registers ops that compute in their result's dtype. Operands after the first `arity` are options."""

    @lowering(*names)
    def lower(emit: Emitter, *operands: Any) -> Array:
        dtype = widened(emit.result.dtype)
        options = operands[arity:]
        return map_elements(
            emit, lambda *xs: function(*(emit.number(x, dtype) for x in xs), *options), *operands[:arity]
        )


def _forms(base: str) -> tuple[str, str]:
    return f"{base}.Tensor", f"{base}.Scalar"


def _math(name: str, x: Num) -> Num:
    if x.dtype.is_complex and name not in _COMPLEX_MATH:
        raise Declined(f"the complex dialect has no {name}")
    return x.op(f"{'complex' if x.dtype.is_complex else 'math'}.{name}")


def _rounded(name: str, x: Num) -> Num:
    return x.op("math." + name) if x.dtype.is_float else x


def _scaled(x: Num, alpha: Any) -> Num:
    return x if alpha == 1 else x * alpha


def _divide(a: Num, b: Num, mode: str | None = None) -> Num:
    if mode is None:
        return a / b
    if mode == "floor":
        return a // b
    if mode != "trunc":
        raise Declined("the rounding mode must be the constant 'floor', 'trunc' or None")
    return (a / b).op("math.trunc") if a.dtype.is_float else a.signed_op("div", b)


def _shift_left(x: Num, count: Num) -> Num:
    return select((count < 0) | (count >= x.dtype.bits), 0, x << count)


def _shift_right(x: Num, count: Num) -> Num:
    return select((count < 0) | (count >= x.dtype.bits), x >> x.dtype.bits - 1 if x.dtype.signed else 0, x >> count)


def _gelu(x: Num, approximate: str) -> Num:
    if approximate == "tanh":
        return x * 0.5 * (1 + _math("tanh", (x + x * x * x * 0.044715) * 0.7978845608028654))
    if approximate != "none":
        raise Declined("`approximate` must be the constant 'none' or 'tanh'")
    return x * 0.5 * (1 + _math("erf", x * 0.7071067811865476))


for _name in _MATH:
    _pointwise(1, partial(_math, _name), _name)
for _name, _op in _ROUNDING.items():
    _pointwise(1, partial(_rounded, _op), _name)
for _name, _function in _BITWISE.items():
    _pointwise(2, _function, *_forms("bitwise_" + _name))
_pointwise(2, lambda a, b, alpha: a + _scaled(b, alpha), *_forms("add"))
_pointwise(2, lambda a, b, alpha: a - _scaled(b, alpha), *_forms("sub"))
_pointwise(2, lambda a, b, alpha: b - _scaled(a, alpha), *_forms("rsub"))
_pointwise(2, operator.mul, *_forms("mul"))
_pointwise(2, maximum, "maximum")
_pointwise(2, minimum, "minimum")
_pointwise(2, lambda a, b: a.op("math.atan2", b), "atan2")
_pointwise(2, lambda a, b: a.op("math.copysign", b), *_forms("copysign"))
_pointwise(2, _shift_left, "bitwise_left_shift.Tensor", "bitwise_left_shift.Tensor_Scalar", *_forms("__lshift__"))
_pointwise(2, _shift_right, "bitwise_right_shift.Tensor", "bitwise_right_shift.Tensor_Scalar", *_forms("__rshift__"))
_pointwise(1, operator.neg, "neg")
_pointwise(1, operator.invert, "bitwise_not")
_pointwise(1, lambda x: 1 / x, "reciprocal")
_pointwise(1, lambda x: maximum(x, 0), "relu")
_pointwise(1, lambda x: 1 / (1 + _math("exp", -x)), "sigmoid")
_pointwise(1, _gelu, "gelu")


def _division(function: Callable[..., Num], emit: Emitter, dividend: Any, divisor: Any, *options: Any) -> Array:
    dtype = widened(emit.result.dtype)
    may_trap = dtype.is_integral and (type(divisor) in (Array, Num) or divisor in (0, -1))

    def element(*operands: Any) -> Num:
        a, b = (emit.number(operand, dtype) for operand in operands)
        if may_trap:
            emit.require(b.ne(0), "an integer is divided by zero")
        if may_trap and dtype.signed:  # the smallest integer over -1 traps, where its negation just wraps
            a, b = select(b.eq(-1), -a, a), select(b.eq(-1), 1, b)
        return function(a, b, *options)

    return map_elements(emit, element, dividend, divisor)


lowering(*_forms("div"), "div.Tensor_mode", "div.Scalar_mode")(partial(_division, _divide))
lowering(*_forms("remainder"), "remainder.Scalar_Tensor")(partial(_division, operator.mod))
lowering(*_forms("fmod"))(partial(_division, Num.fmod))


def _compare(test: Callable[[Num, Num], Num], emit: Emitter, a: Any, b: Any) -> Array:
    dtype = operand_dtype(emit.op.operands)
    return map_elements(emit, lambda *xs: test(*(emit.number(x, dtype).to(widened(dtype)) for x in xs)), a, b)


def _logical(combine: Callable[..., Num], emit: Emitter, *operands: Array) -> Array:
    return map_elements(emit, lambda *xs: combine(*(x.to(dtypes.BOOL) for x in xs)), *operands)


for _name, _function in _COMPARISONS.items():
    lowering(*_forms(_name))(partial(_compare, _function))
for _name, _function in _BITWISE.items():
    lowering("logical_" + _name)(partial(_logical, _function))
lowering("logical_not")(partial(_logical, operator.invert))


@lowering("abs")
def absolute(emit: Emitter, x: Array) -> Array:
    if x.dtype.is_complex:
        return map_elements(emit, lambda z: z.op("complex.abs", dtype=emit.result.dtype), x)
    name = "math.absf" if x.dtype.is_float else "math.absi"
    return map_elements(emit, lambda v: v.to(widened(x.dtype)).op(name), x) if x.dtype.signed else x


@lowering("signbit")
def signbit(emit: Emitter, x: Array) -> Array:
    def negative(value: Num) -> Num:
        if value.dtype.is_float:
            value = value.op("arith.bitcast", dtype=dtypes.dtype_named(f"si{value.dtype.bits}"))
        return value < 0

    return map_elements(emit, negative, x)


@lowering("clamp", "clamp.Tensor")
def clamp(emit: Emitter, x: Array, low: Any, high: Any) -> Array:
    def clamped(value: Num, low: Any, high: Any) -> Num:
        value = value.to(widened(emit.result.dtype))
        value = value if low is None else maximum(value, low)
        return value if high is None else minimum(value, high)

    return map_elements(emit, clamped, x, low, high)


@lowering("where.self")
def where(emit: Emitter, *operands: Array) -> Array:
    dtype = emit.result.dtype
    return map_elements(emit, lambda test, a, b: select(test.to(dtypes.BOOL), a.to(dtype), b.to(dtype)), *operands)


@lowering("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def power(emit: Emitter, base: Any, exponent: Any) -> Array:
    dtype = widened(emit.result.dtype)
    return map_elements(emit, lambda x, y: raise_to(emit, emit.number(x, dtype), y), base, exponent)


def raise_to(emit: Emitter, base: Num, exponent: Any) -> Any:
    if type(exponent) is not Num and exponent in (0, 1, 2, 3):
        return base.like(1) if exponent == 0 else base if exponent == 1 else base * raise_to(emit, base, exponent - 1)
    if base.dtype is dtypes.BOOL:
        return base | ~base.like(exponent)
    if base.dtype.is_integral:
        return _integer_power(emit, base, base.like(exponent))
    if type(exponent) is not Num and exponent in (0.5, -0.5):
        return _math("sqrt" if exponent > 0 else "rsqrt", base)
    return base.op("math.powf" if base.dtype.is_float else "complex.pow", exponent)


def _integer_power(emit: Emitter, base: Num, exponent: Num) -> Num:
    """Squares and multiplies, since few backends lower `math.ipowi`."""

    def step(_bit: Num, total: Num, square: Num, rest: Num) -> list[Num]:
        return [select((rest & 1).ne(0), total * square, total), square * square, rest >> 1]

    total = emit.loop(base.dtype.bits, [base.like(1), base, exponent], step)[0]
    return select((exponent < 0) & base.ne(1) & base.ne(-1), 0, total)


@lowering("to.dtype")
def to_dtype(emit: Emitter, x: Array, *_options: Any) -> Array:
    return emit.convert(x, emit.result.dtype)


@lowering("view.dtype")
def view_dtype(emit: Emitter, x: Array, _dtype: int) -> Array:
    dtype = emit.result.dtype
    if x.dtype.bits != dtype.bits or x.dtype.is_complex or dtype.is_complex:
        raise Declined(f"{x.dtype} and {dtype} are not real types of one width")
    if x.dtype.is_integral and dtype.is_integral:
        return x._replace(dtype=dtype)
    return map_elements(emit, lambda value: value.op("arith.bitcast", dtype=dtype), x)


@lowering("complex")
def make_complex(emit: Emitter, real: Array, imag: Array) -> Array:
    return map_elements(emit, lambda a, b: a.op("complex.create", b, dtype=emit.result.dtype), real, imag)


@lowering("real")
def real_part(emit: Emitter, z: Array) -> Array:
    return map_elements(emit, lambda value: value.real, z) if z.dtype.is_complex else z


@lowering("imag")
def imaginary_part(emit: Emitter, z: Array) -> Array:
    return map_elements(emit, lambda value: value.imag, z)
