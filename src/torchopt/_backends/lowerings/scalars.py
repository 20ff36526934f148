"""Arithmetic on run-time ints, floats and bools, which are tensors of rank 0 on these targets."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Site, axis, known_length, lowers
from torchopt._backends.lowerings.elementwise import remainder
from torchopt._core.facts import sizes
from torchopt._core.facts.conditions import compare
from torchopt._core.facts.dtypes import BOOL, FLOAT64, INT64, DType
from torchopt._core.facts.shapes import from_the_start, range_length
from torchopt._core.facts.sizes import Dim, Size
from torchopt._core.facts.types import SCALAR_DTYPES
from torchopt._core.rewrite.decompositions import Declined

_OVERLOADS = ("", ".int", ".float", ".bool", ".float_int", ".int_float", ".Scalar_Scalar")


def dtype_of_scalar(*values: Any) -> DType:
    is_float = any(type(x) is float or (isinstance(x, Array) and x.dtype.is_float) for x in values)
    return FLOAT64 if is_float else INT64


def as_int(site: Site, value: Any) -> Dim:
    if isinstance(value, Array):
        held = value.to(INT64)
        return held.splat if held.value is None else held.as_size()
    return value if isinstance(value, Size) else int(value)


def _arithmetic(kind: str, site: Site, a: Any, b: Any) -> Any:
    if dtype_of_scalar(a, b) is INT64 and kind != "div":
        if kind not in sizes.ARITHMETIC:
            return site.emit.binary(kind, site.emit.array(a, INT64), b)
        if kind in ("floordiv", "remainder"):
            site.emit.expect("ne", as_int(site, b), 0, "an integer is divided by zero")
        return sizes.ARITHMETIC[kind](as_int(site, a), as_int(site, b))
    a, b = site.emit.array(a, FLOAT64), site.emit.array(b, FLOAT64)
    if kind == "remainder":
        return remainder(a, b)
    if kind == "floordiv":
        return ((a - remainder(a, b)) / b).apply("round")
    return site.emit.divide_precisely(a, b) if kind == "div" else site.emit.binary(kind, a, b)


def _comparison(kind: str, site: Site, a: Any, b: Any) -> Any:
    if isinstance(a, int | Size) and isinstance(b, int | Size):
        return site.emit.decide(compare(kind, a, b))
    dtype = dtype_of_scalar(a, b)
    return site.emit.compare(kind, site.emit.array(a, dtype), site.emit.array(b, dtype))


for _kind in ("add", "sub", "mul", "div", "floordiv", "remainder"):
    lowers(" ".join(_kind + overload for overload in _OVERLOADS), _kind)(_arithmetic)
for _kind in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(" ".join(_kind + overload for overload in _OVERLOADS), _kind)(_comparison)
for _kind in ("min", "max"):
    lowers(" ".join([f"sym_{_kind}", *(f"prim.{_kind}{overload}" for overload in _OVERLOADS)]), _kind)(_arithmetic)
lowers("__and__.int", "and")(_arithmetic)
lowers("__or__.int", "or")(_arithmetic)
lowers("__xor__.int", "xor")(_arithmetic)
lowers("__lshift__.int", "shl")(_arithmetic)
lowers("__rshift__.int", "shr")(_arithmetic)


@lowers("pow.int pow.float pow.int_float pow.float_int")
def _power(site: Site, a: Any, b: Any) -> Array:
    return site.emit.binary("pow", site.emit.array(a, FLOAT64), b)


@lowers("prim.min.self_int", "min")
@lowers("prim.max.self_int", "max")
def _extreme_of_list(kind: str, site: Site, items: list[Dim]) -> Dim:
    result = items[0]
    for item in items[1:]:
        result = sizes.ARITHMETIC[kind](result, item)
    return result


@lowers("__and__.bool", "and")
@lowers("__or__.bool", "or")
@lowers("__xor__.bool", "xor")
def _logic(kind: str, site: Site, a: Any, b: Any) -> Array:
    return site.emit.binary(kind, site.emit.array(a, BOOL), b)


@lowers("all.bool", "and")
@lowers("any.bool", "or")
def _logic_of_list(kind: str, site: Site, items: list[Any]) -> Any:
    result: Any = kind == "and"
    for item in items:
        result = _logic(kind, site, item, result)
    return result


@lowers("__not__")
def _not(site: Site, x: Any) -> Array:
    flag = site.emit.array(x, BOOL)
    return site.emit.decide(flag.condition.negated()) if flag.condition else ~flag


@lowers("neg.int neg.float neg.Scalar")
def _negate(site: Site, x: Any) -> Any:
    return -x


@lowers("prim.abs.Scalar prim.abs.int prim.abs.float")
def _magnitude(site: Site, x: Any) -> Any:
    return sizes.larger(x, -x) if isinstance(x, Size) else abs(x)


def number_function(kind: str, site: Site, x: Any) -> Any:
    if kind in ("ceil", "floor", "round") and dtype_of_scalar(x) is INT64:
        return x
    return site.emit.array(x, FLOAT64).apply(kind)


for _kind in "sqrt exp expm1 log log1p sin cos tanh erf ceil floor round".split():
    lowers(f"{_kind}.int {_kind}.float {_kind}.Scalar", _kind)(number_function)


@lowers("Int.float Int.bool Int.Scalar Float.int Float.bool Float.Scalar Bool.int Bool.float sym_float sym_int")
@lowers("torch.derefine prim.unchecked_cast")
def _same_number(site: Site, x: Any) -> Any:
    if site.op.result.type.kind not in (*SCALAR_DTYPES, "number"):
        raise Declined(f"{site.emit.title} has no run-time values of type {site.op.result.type}")
    return x  # a scalar result is converted to the type that the op declares


@lowers("torch.constant.number")
def _number(site: Site) -> Any:
    return site.op.attributes["value"].value


@lowers("item Int.Tensor Float.Tensor Bool.Tensor IntImplicit FloatImplicit ScalarImplicit")
@lowers("_local_scalar_dense is_nonzero")
def _only_element(site: Site, x: Array) -> Array:
    for size in x.shape:
        site.emit.expect("eq", size, 1, "the tensor must have exactly one element")
    return site.emit.as_number(site.emit.assume(x, [1] * x.rank).reshape(()).counting_to(x.largest))


@lowers("prim.NumToTensor.Scalar prim.NumToTensor.bool scalar_tensor tensor.int tensor.float tensor.bool")
def _to_tensor(site: Site, x: Any, *_: Any) -> Array:
    return site.emit.array(x, site.dtype)


@lowers("__getitem__.t")
def _item_at(site: Site, items: Any, index: Dim) -> Array:
    """Chooses among numbers by a run-time index."""
    if not known_length(items) or any(isinstance(item, Array) and item.rank for item in items):
        raise Declined("a list has no counterpart at run time")
    emit, dtype = site.emit, dtype_of_scalar(*items)
    emit.expect("ge", index, -len(items), "the index is out of range")
    emit.expect("lt", index, len(items), "the index is out of range")
    at, chosen = emit.array(from_the_start(index, len(items)), INT64), emit.array(items[0], dtype)
    for position, item in enumerate(items[1:], 1):
        chosen = at.eq(position).where(emit.array(item, dtype), chosen)
    return chosen


@lowers("eq.int_list", False)
@lowers("ne.int_list", True)
def _compare_lists(negated: bool, site: Site, a: Any, b: Any) -> Any:
    pairs = [_comparison("eq", site, *pair) for pair in zip(known_length(a), known_length(b))]
    return _logic("xor", site, _logic_of_list("and", site, [len(a) == len(b), *pairs]), negated)


@lowers("__derive_index")
def _derive_index(site: Site, index: Dim, start: Dim, step: Dim) -> Dim:
    return start + index * step


@lowers("__range_length")
def _range_length(site: Site, start: Dim, end: Dim, step: Dim) -> Dim:
    return sizes.larger(range_length(start, end, step), 0)


@lowers("size.int sym_size.int len.Tensor")
def _size(site: Site, x: Array, dim: Any = 0) -> Dim:
    return x.shape[axis(dim, x.rank)]


@lowers("numel sym_numel")
def _numel(site: Site, x: Array) -> Dim:
    return x.numel


@lowers("dim")
def _rank(site: Site, x: Array) -> int:
    return x.rank
