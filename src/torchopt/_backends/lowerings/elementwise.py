"""Elementwise ops, with PyTorch's promotion."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Site, known, lowers
from torchopt._backends.promotion import operand_dtype
from torchopt._core.facts.dtypes import BOOL, widened
from torchopt._core.facts.sizes import broadcast_shapes
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op
from torchopt._core.ir.literals import round_to
from torchopt._core.rewrite.decompositions import Declined

_FUNCTIONS = "neg reciprocal sqrt rsqrt exp expm1 log log1p sin cos tanh erf sigmoid".split()
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_STEPS = ("floor", "ceil", "round", "trunc", "frac", "fmod", "remainder", "floor_divide", "sign", "histc")
_BLURS = ("mm", "bmm", "matmul", "convolution", "exp")  # after these, the last bit is not PyTorch's anyway
_FOLLOWED_OPS = 16
_LARGEST_UNROLLED_POWER = 8


def _is_ranked(x: Any) -> bool:
    return isinstance(x, Array) and (bool(x.shape) or x.is_element)


def promoted(site: Site, *operands: Any, wide: bool = False) -> list[Array]:
    """The operands in the result's dtype. With `wide`, halves then become f32, and scalars keep f32's precision."""
    dtype = widened(site.dtype) if wide else site.dtype
    return [site.emit.array(x.to(site.dtype) if _is_ranked(x) else x, dtype) for x in operands]


def _needs_f32(site: Site, *operands: Any) -> bool:
    """True if a scalar operand of an op on halves would lose precision as a half."""
    if widened(site.dtype) is site.dtype:
        return False
    for x in operands:
        value = x.splat if isinstance(x, Array) else x
        if _is_ranked(x) or (isinstance(x, Array) and x.dtype is site.dtype):
            continue
        if not isinstance(value, int | float) or round_to(value, site.dtype) != value:
            return True
    return False


def float_function(kind: str, site: Site, x: Array) -> Array:
    return x.to(site.dtype).apply(kind)


def _rounding(kind: str, site: Site, x: Array) -> Array:
    if x.dtype.is_integral:
        return x
    return site.emit.truncate(x) if kind == "trunc" else x.apply(kind)


def _plain_binary(kind: str, site: Site, a: Any, b: Any) -> Array:
    return site.emit.binary(kind, *promoted(site, a, b))


def _logical(kind: str, site: Site, a: Array, b: Array) -> Array:
    return site.emit.binary(kind, a.to(BOOL), b.to(BOOL))


def _comparison(kind: str, site: Site, a: Any, b: Any) -> Array:
    dtype = operand_dtype(site.op.operands)
    return site.emit.compare(kind, site.emit.array(a, dtype), site.emit.array(b, dtype))


for _kind in _FUNCTIONS:
    lowers.pointwise(_kind, _kind)(float_function)
for _kind in ("floor", "ceil", "round", "trunc"):
    lowers.pointwise(_kind, _kind)(_rounding)
for _kind in _COMPARISONS:
    lowers.pointwise(f"{_kind}.Tensor {_kind}.Scalar", _kind)(_comparison)
for _kind in ("and", "or", "xor"):
    lowers.pointwise(f"logical_{_kind}", _kind)(_logical)
    lowers.pointwise(f"bitwise_{_kind}.Tensor bitwise_{_kind}.Scalar bitwise_{_kind}.Scalar_Tensor", _kind)(
        _plain_binary
    )
    lowers.pointwise(f"__{_kind}__.Tensor __{_kind}__.Scalar", _kind)(_plain_binary)
for _kind, _side in (("shl", "left"), ("shr", "right")):
    for _overload in ("Tensor", "Tensor_Scalar", "Scalar_Tensor"):
        lowers.pointwise(f"bitwise_{_side}_shift.{_overload}", _kind)(_plain_binary)
    lowers.pointwise(f"__{_side[0]}shift__.Scalar __{_side[0]}shift__.Tensor", _kind)(_plain_binary)
lowers.pointwise("minimum", "min")(_plain_binary)
lowers.pointwise("maximum", "max")(_plain_binary)
lowers.pointwise("atan2", "atan2")(_plain_binary)
lowers.pointwise("fmod.Tensor fmod.Scalar", "rem")(_plain_binary)


@lowers.pointwise("abs")
def _abs(site: Site, x: Array) -> Array:
    return abs(x) if x.dtype.signed else x


@lowers.pointwise("logical_not")
def _logical_not(site: Site, x: Array) -> Array:
    return ~x.to(BOOL)


@lowers.pointwise("bitwise_not")
def _bitwise_not(site: Site, x: Array) -> Array:
    return ~x


@lowers.pointwise("add.Tensor add.Scalar", "add")
@lowers.pointwise("sub.Tensor sub.Scalar", "sub")
def _add(kind: str, site: Site, a: Any, b: Any, alpha: Any) -> Array:
    a, b, scale = promoted(site, a, b, alpha, wide=alpha != 1)
    return site.emit.binary(kind, a, b * scale).to(site.dtype)


@lowers.pointwise("rsub.Tensor rsub.Scalar")
def _rsub(site: Site, a: Any, b: Any, alpha: Any) -> Array:
    return _add("sub", site, b, a, alpha)


@lowers.pointwise("mul.Tensor mul.Scalar")
def _mul(site: Site, a: Any, b: Any) -> Array:
    a, b = promoted(site, a, b, wide=_needs_f32(site, a, b))
    return (a * b).to(site.dtype)


def needs_precise_quotient(division: Op) -> bool:
    """True if the result is soon rounded or compared, which shows its last bit. A lone number may be a scale."""
    found = [division]
    for op in islice(found, _FOLLOWED_OPS):
        for user in op.result.users:
            name = user.name.removeprefix("torch.aten.").partition(".")[0]
            result = user.results[0].type if len(user.results) == 1 else None
            if not (isinstance(result, TensorType) and result.dtype.is_float) or name in _STEPS:
                # No last bit makes a number zero or infinite.
                is_blunt = name in _COMPARISONS and user.operands[1] in (0, math.inf, -math.inf)
                if not (is_blunt or user.name == "func.return" or name in ("size", "sym_size")):
                    return True
            elif name not in _BLURS and user not in found:
                found.append(user)
    return division.result.tensor_type.shape == ()


@lowers.pointwise("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _div(site: Site, a: Any, b: Any, mode: str | None = None) -> Array:
    emit = site.emit
    if known(mode, "the rounding mode") is None:
        precise = a.dtype.is_integral or needs_precise_quotient(site.op)
        a, b = promoted(site, a, b, wide=_needs_f32(site, a, b))
        return (emit.divide_precisely(a, b) if precise else a / b).to(site.dtype)
    a, b = promoted(site, a, b, wide=True)
    if not site.dtype.is_float:
        return emit.floor_divide(a, b) if mode == "floor" else a / b
    if mode == "trunc":
        return emit.truncate(emit.divide_precisely(a, b).to(site.dtype))
    # Taking the remainder away first keeps a quotient just below an integer from rounding up to it.
    rest = a.fmod(b)
    quotient = (a - rest) / b - _has_the_wrong_sign(rest, b).to(a.dtype)
    whole = quotient.apply("floor")
    return b.eq(0).where(a / b, whole + (quotient - whole > 0.5).to(a.dtype)).to(site.dtype)


@lowers.pointwise("floor_divide floor_divide.Scalar")
def _floor_divide(site: Site, a: Any, b: Any) -> Array:
    return _div(site, a, b, "floor")


def _has_the_wrong_sign(rest: Array, divisor: Array) -> Array:
    if divisor.value is None:
        return rest > 0 if divisor.splat < 0 else rest < 0
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


@lowers.pointwise("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def _remainder(site: Site, a: Any, b: Any) -> Array:
    return remainder(*promoted(site, a, b))


def remainder(a: Array, b: Array) -> Array:
    """Python's `%`."""
    rest = a.fmod(b)
    return _has_the_wrong_sign(rest, b).where(rest + b, rest) if a.dtype.signed else rest


@lowers.pointwise("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _pow(site: Site, base: Any, exponent: Any) -> Array:
    is_scalar = not isinstance(exponent, Array)
    base, exponent = promoted(site, base, exponent, wide=True)
    if base.dtype is BOOL:
        return base | ~exponent
    power, shape = exponent.splat, broadcast_shapes(base.shape, exponent.shape)
    if type(power) is float and abs(power) == 0.5 and is_scalar:
        result = base.apply("sqrt" if power > 0 else "rsqrt")
    elif type(power) is int and power >= 0:
        result = _multiply_out(base, power)
    elif type(power) is float and power.is_integer() and abs(power) <= _LARGEST_UNROLLED_POWER:
        result = _multiply_out(base.apply("reciprocal") if power < 0 else base, abs(int(power)))
    else:
        result = site.emit.binary("pow", base, exponent)
    return result.broadcast(shape).to(site.dtype)


def _multiply_out(x: Array, power: int) -> Array:
    if power < 2:
        return x if power else x.emitter.full(x.shape, 1, x.dtype)
    root = _multiply_out(x, power // 2)
    return root * root * x if power % 2 else root * root


@lowers.pointwise("clamp clamp.Tensor")
@lowers.pointwise("clamp_min clamp_min.Tensor")
def _clamp(site: Site, x: Array, low: Any, high: Any = None) -> Array:
    return site.emit.clamp(x.to(site.dtype), *(None if y is None else promoted(site, y)[0] for y in (low, high)))


@lowers.pointwise("clamp_max clamp_max.Tensor")
def _clamp_max(site: Site, x: Array, high: Any) -> Array:
    return _clamp(site, x, None, high)


@lowers.pointwise("relu")
def _relu(site: Site, x: Array) -> Array:
    return _clamp(site, x, 0) if x.dtype.signed else x


@lowers.pointwise("gelu")
def _gelu(site: Site, x: Array, approximate: str) -> Array:
    if approximate not in ("none", "tanh"):
        raise Declined("`approximate` must be the constant 'none' or 'tanh'")
    x = x.to(widened(x.dtype))
    if approximate == "tanh":
        curve = ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("tanh")
    else:
        curve = (x * math.sqrt(0.5)).apply("erf")
    return (x * 0.5 * (curve + 1)).to(site.dtype)


@lowers.pointwise("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def _where(site: Site, condition: Array, a: Any, b: Any) -> Array:
    return condition.to(BOOL).where(*promoted(site, a, b))


@lowers.pointwise("to.dtype prims.convert_element_type")
def _to(site: Site, x: Array, *_: Any) -> Array:
    return x.to(site.dtype)


@lowers("signbit")
def signbit(site: Site, x: Array) -> Array:
    if x.value is None or x.dtype is BOOL:
        return site.emit.full(x.shape, x.value is None and math.copysign(1, x.splat) < 0, BOOL)
    if x.dtype.is_float:
        raise Declined("it has no way to read the sign of a NaN; compare with zero instead")
    return x < 0
