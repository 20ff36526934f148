"""Ints, floats and bools at run time, with Python's rules."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from torchopt._backends.linalg.elementwise import raise_to
from torchopt._backends.linalg.emitter import Array, Emitter
from torchopt._backends.linalg.movement import size_list
from torchopt._backends.linalg.numbers import Num, maximum, minimum, select
from torchopt._backends.linalg.registry import lowering
from torchopt._facts import dtypes
from torchopt._rewrite.decompositions import Declined

_OVERLOADS = ("", ".int", ".float", ".bool", ".int_float", ".float_int", ".Scalar_Scalar")
_BINARY: dict[str, Callable[[Num, Num], Num]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul,
    "eq": Num.eq, "ne": Num.ne, "lt": operator.lt, "le": operator.le, "gt": operator.gt,
    "ge": operator.ge, "__and__": operator.and_, "__or__": operator.or_, "__xor__": operator.xor,
    "__lshift__": operator.lshift, "__rshift__": operator.rshift, "prim.max": maximum, "prim.min": minimum,
}  # fmt: skip
_MATH = ("sqrt", "exp", "log", "log10", "log1p", "expm1", "sin", "cos", "tan", "tanh", "asin", "acos", "atan", "erf")


def _is_float(value: Any) -> bool:
    return value.dtype.is_float if type(value) is Num else type(value) is float


def _promoted(emit: Emitter, *values: Any) -> list[Num]:
    if any(type(value) not in (Num, int, float, bool) for value in values):
        raise Declined("")
    dtype = dtypes.FLOAT64 if any(map(_is_float, values)) else dtypes.INT64
    return [emit.number(value, dtype) for value in values]


def _apply(function: Callable[..., Num], emit: Emitter, *values: Any) -> Num:
    return function(*_promoted(emit, *values))


def _divide(function: Callable[[Num, Num], Num], emit: Emitter, dividend: Any, divisor: Any) -> Num:
    a, b = _promoted(emit, dividend, divisor)
    if not b.dtype.is_float and (type(divisor) is Num or divisor == 0):
        emit.require(b.ne(0), "an integer is divided by zero")
    return function(a, b)


def _register(base: str, function: Callable[..., Any]) -> None:
    lowering(*(base + overload for overload in _OVERLOADS))(function)


def _unary(base: str, function: Callable[[Num], Num]) -> None:
    lowering(*(f"{base}.{kind}" for kind in ("int", "float", "bool", "Scalar")))(partial(_apply, function))


def _math(name: str, x: Num) -> Num:
    return x.to(dtypes.FLOAT64).op("math." + name)


def _rounded(name: str, x: Num) -> Num:
    return x.op("math." + name).to(dtypes.INT64) if x.dtype.is_float else x


for _name, _function in _BINARY.items():
    _register(_name, partial(_apply, _function))
for _name in _MATH:
    _unary(_name, partial(_math, _name))
_register("floordiv", partial(_divide, operator.floordiv))
_register("remainder", partial(_divide, operator.mod))
_register("div", partial(_apply, lambda a, b: a.to(dtypes.FLOAT64) / b))
_register("pow", lambda emit, base, exponent: raise_to(emit, emit.number(base, dtypes.FLOAT64), exponent))
_unary("ceil", partial(_rounded, "ceil"))
_unary("floor", partial(_rounded, "floor"))
_unary("round", partial(_math, "roundeven"))
_unary("neg", operator.neg)
_unary("prim.abs", lambda x: x.op("math.absf" if x.dtype.is_float else "math.absi"))
for _name in ("Int", "Float", "Bool"):
    _unary(_name, lambda x: x)  # a result is converted to the op's type anyway
lowering("__not__")(partial(_apply, lambda x: x.eq(0)))
lowering("sym_float", "sym_int")(partial(_apply, lambda x: x))
lowering("sym_max")(partial(_apply, maximum))
lowering("sym_min")(partial(_apply, minimum))
lowering("pow.int_to_int")(lambda emit, base, exponent: raise_to(emit, emit.number(base, dtypes.INT64), exponent))
lowering("prim.max.self_int")(lambda emit, items: reduce(maximum, size_list(items)))
lowering("prim.min.self_int")(lambda emit, items: reduce(minimum, size_list(items)))
lowering("any.bool")(lambda emit, items: reduce(operator.or_, _bools(emit, items), False))
lowering("all.bool")(lambda emit, items: reduce(operator.and_, _bools(emit, items), True))
lowering("numel", "sym_numel")(lambda emit, x: math.prod(emit.sizes(x)))
lowering("dim")(lambda emit, x: x.rank)
lowering("len.Tensor")(lambda emit, x: emit.size(x, 0))
lowering("__derive_index")(partial(_apply, lambda index, start, step: start + index * step))
lowering("__range_length")(partial(_apply, lambda start, end, step: maximum(-((start - end) // step), 0)))


def _bools(emit: Emitter, items: Any) -> list[Num]:
    return [emit.number(item, dtypes.BOOL) for item in size_list(items)]


@lowering("eq.int_list", "ne.int_list")
def compare_lists(emit: Emitter, a: Any, b: Any) -> Any:
    a, b = size_list(a), size_list(b)
    equal = reduce(operator.and_, (emit.number(x).eq(y) for x, y in zip(a, b)), len(a) == len(b))
    return equal ^ (emit.op.name == "torch.aten.ne.int_list")


@lowering("__getitem__.t")
def list_item(emit: Emitter, items: Any, position: Any) -> Any:
    """Chooses among scalars by a run-time position."""
    if not isinstance(items, list) or not items or any(type(item) is Array for item in items):
        raise Declined("a list has no counterpart at run time")
    at = emit.number(position)
    emit.require((at >= -len(items)) & (at < len(items)), "the index is out of range")
    at = select(at < 0, at + len(items), at)
    chosen, *others = _promoted(emit, *items)
    for index, item in enumerate(others, 1):
        chosen = select(at.eq(index), item, chosen)
    return chosen


@lowering("_assert_scalar")
def assert_scalar(emit: Emitter, condition: Any, message: str) -> list[Any]:
    emit.require(emit.number(condition, dtypes.BOOL), message)
    return []


@lowering("size.int", "sym_size.int")
def size(emit: Emitter, x: Array, dim: Any) -> Any:
    return list_item(emit, emit.sizes(x), dim) if type(dim) is Num else emit.size(x, dim)


@lowering(
    "item", "_local_scalar_dense", "Int.Tensor", "Float.Tensor", "Bool.Tensor", "IntImplicit", "FloatImplicit",
    "ScalarImplicit", "is_nonzero",
)  # fmt: skip
def item(emit: Emitter, x: Array) -> Num:
    if x.dtype.is_complex:
        raise Declined("the Torch dialect has no complex scalars")
    emit.require_equal(math.prod(emit.sizes(x)), 1, "the tensor must have exactly one element")
    return emit.extract(x, [0] * x.rank)
