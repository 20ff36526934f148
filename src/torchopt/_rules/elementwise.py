"""Ops that work on each element alone, after broadcasting."""

from __future__ import annotations

from typing import Any

from torchopt._facts import dtypes
from torchopt._facts.types import TensorType, tensor_type
from torchopt._rules.choices import rule
from torchopt._rules.common import (
    Flag,
    Int,
    axis,
    broadcast_all,
    dtype_of,
    expanded_to,
    flag,
    floating,
    result_type,
    same_dtype,
)
from torchopt._rules.registry import TypeConflict


@rule(
    "neg negative positive relu relu6 floor ceil round round.decimals trunc fix frac sign sgn bitwise_not gelu silu "
    "mish elu selu celu leaky_relu hardtanh hardsigmoid hardswish hardshrink softshrink softplus threshold log_sigmoid "
    "rrelu nan_to_num dropout feature_dropout alpha_dropout feature_alpha_dropout prelu _prelu_kernel conj _conj "
    "conj_physical _conj_physical resolve_conj resolve_neg _neg_view"
)
def unchanged(x: TensorType, *_: Any) -> TensorType:
    return tensor_type(x.sizes, x.dtype)


@rule(
    "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p logit sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh erf erfc erfinv sigmoid deg2rad rad2deg sinc lgamma digamma i0 special_expm1 special_erfcx "
    "special_entr special_ndtr special_ndtri special_log_ndtr special_i0e special_i1 special_i1e special_airy_ai "
    "special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 special_modified_bessel_i0 "
    "special_modified_bessel_i1 special_modified_bessel_k0 special_modified_bessel_k1 special_spherical_bessel_j0 "
    "special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1 prims.sqrt"
)
def unary_floating(x: TensorType, *_: Any) -> TensorType:
    return tensor_type(x.sizes, floating(x.dtype))


@rule("polygamma")
def polygamma(_order: Int, x: TensorType) -> TensorType:
    return unary_floating(x)


@rule("abs absolute prim.abs real imag")
def real_valued(x: TensorType) -> TensorType:
    return tensor_type(x.sizes, dtypes.real_of(x.dtype))


@rule("angle")
def angle(x: TensorType) -> TensorType:
    return real_valued(unary_floating(x))


@rule("square")
def square(x: TensorType) -> TensorType:
    return promoting(x, 2)


@rule("isnan isinf isfinite isneginf isposinf isreal signbit logical_not")
def predicate(x: TensorType) -> TensorType:
    return tensor_type(x.sizes, dtypes.BOOL)


@rule(
    "add.Tensor add.Scalar sub.Tensor sub.Scalar rsub.Tensor rsub.Scalar mul.Tensor mul.Scalar remainder.Tensor "
    "remainder.Scalar remainder.Scalar_Tensor fmod.Tensor fmod.Scalar floor_divide floor_divide.Scalar "
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar minimum maximum min.other max.other fmin fmax clamp_min clamp_max "
    "clamp_min.Tensor clamp_max.Tensor bitwise_and.Tensor bitwise_and.Scalar bitwise_or.Tensor bitwise_or.Scalar "
    "bitwise_xor.Tensor bitwise_xor.Scalar __and__.Tensor __and__.Scalar __or__.Tensor __or__.Scalar __xor__.Tensor "
    "__xor__.Scalar bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor "
    "bitwise_right_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar __rshift__.Tensor __rshift__.Scalar "
    "heaviside gcd lcm hypot nextafter logaddexp logaddexp2 igamma igammac lerp.Scalar sigmoid_backward tanh_backward "
    "gelu_backward hardtanh_backward leaky_relu_backward softplus_backward threshold_backward log_sigmoid_backward "
    "rrelu_with_noise_backward"
)
def promoting(x: Any, other: Any, *_: Any) -> TensorType:
    if x is other and type(x) is TensorType and not x.mutable:
        return x
    return tensor_type(broadcast_all((x, other)), result_type(x, other))


@rule(
    "div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar atan2 copysign.Tensor copysign.Scalar xlogy.Tensor "
    "xlogy.Scalar_Self xlogy.Scalar_Other special_xlog1py special_zeta special_chebyshev_polynomial_t "
    "special_chebyshev_polynomial_u special_chebyshev_polynomial_v special_chebyshev_polynomial_w "
    "special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u "
    "special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w special_hermite_polynomial_h "
    "special_hermite_polynomial_he special_laguerre_polynomial_l special_legendre_polynomial_p"
)
def binary_floating(x: Any, other: Any) -> TensorType:
    operands = [operand if isinstance(operand, TensorType | complex) else 1.0 for operand in (x, other)]
    return tensor_type(broadcast_all(operands), floating(result_type(*operands)))


@rule("div.Tensor_mode div.Scalar_mode")
def divide(x: Any, other: Any, rounding_mode: str | None) -> TensorType:
    if rounding_mode not in (None, "floor", "trunc"):
        raise TypeConflict(f"the rounding mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    return promoting(x, other) if rounding_mode else binary_floating(x, other)


@rule("ldexp.Tensor")
def ldexp(x: TensorType, exponent: TensorType) -> TensorType:
    if x.dtype.is_float and exponent.dtype.is_integral:
        return tensor_type(broadcast_all((x, exponent)), x.dtype)
    return promoting(x, unary_floating(exponent))


@rule("float_power.Tensor_Tensor float_power.Tensor_Scalar float_power.Scalar")
def float_power(x: Any, exponent: Any) -> TensorType:
    found = binary_floating(x, exponent)
    return found.with_dtype(dtypes.COMPLEX128 if found.dtype.is_complex else dtypes.FLOAT64)


@rule(
    "eq.Tensor eq.Scalar ne.Tensor ne.Scalar lt.Tensor lt.Scalar le.Tensor le.Scalar gt.Tensor gt.Scalar ge.Tensor "
    "ge.Scalar logical_and logical_or logical_xor isclose"
)
def comparison(x: Any, other: Any, *_: Any) -> TensorType:
    return tensor_type(broadcast_all((x, other)), dtypes.BOOL)


@rule("clamp clamp.Tensor clip clip.Tensor lerp.Tensor addcmul addcdiv")
def ternary(x: TensorType, first: Any, second: Any, *_: Any) -> TensorType:
    return tensor_type(broadcast_all((x, first, second)), result_type(x, first, second))


@rule("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def where(condition: TensorType, x: Any, other: Any) -> TensorType:
    if condition.dtype not in (dtypes.BOOL, dtypes.UINT8):
        raise TypeConflict(f"the condition must be i1, not {condition.dtype}")
    return tensor_type(broadcast_all((condition, x, other)), result_type(x, other))


@rule("masked_fill.Scalar masked_fill.Tensor masked_scatter")
def masked_fill(x: TensorType, mask: TensorType, _value: Any) -> TensorType:
    return tensor_type(broadcast_all((x, mask)), x.dtype)


@rule("complex polar")
def make_complex(first: TensorType, second: TensorType) -> TensorType:
    return tensor_type(broadcast_all((first, second)), dtypes.complex_of(same_dtype(first, second)))


@rule("native_dropout_backward")
def dropout_backward(grad: TensorType, mask: TensorType, _scale: Any) -> TensorType:
    return binary_floating(grad, mask)


@rule("elu_backward")
def elu_backward(grad: TensorType, *rest: Any) -> TensorType:
    return promoting(grad, rest[-1])


@rule("frexp.Tensor")
def frexp(x: TensorType) -> tuple[TensorType, ...]:
    return unchanged(x), x.with_dtype(dtypes.INT32)


@rule("log_sigmoid_forward rrelu_with_noise_functional")
def unchanged_pair(x: TensorType, *_: Any) -> tuple[TensorType, ...]:
    return unchanged(x), unchanged(x)


@rule("native_dropout")
def with_mask(x: TensorType, *_: Any) -> tuple[TensorType, ...]:
    return unchanged(x), predicate(x)


@rule("copy")
def copy(x: TensorType, source: Any, _non_blocking: Flag) -> TensorType:
    return tensor_type(expanded_to(broadcast_all([source]), x.sizes), x.dtype)


@rule("to.dtype to.dtype_layout _to_copy prims.convert_element_type")
def to_dtype(x: TensorType, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type(x.sizes, dtype_of(dtype, x.dtype))


@rule("to.device to.prim_Device")
def to_device(x: TensorType, _device: Any, dtype: Int | None, *_: Any) -> TensorType:
    return to_dtype(x, dtype)


@rule("to.other type_as")
def to_other(x: TensorType, other: TensorType, *_: Any) -> TensorType:
    return tensor_type(x.sizes, other.dtype)


@rule("_cast_Float")
def cast_float(x: TensorType, _non_blocking: Flag) -> TensorType:
    return x.with_dtype(dtypes.FLOAT32)


@rule("_cast_Long")
def cast_long(x: TensorType, _non_blocking: Flag) -> TensorType:
    return x.with_dtype(dtypes.INT64)


@rule("softmax.int log_softmax.int _safe_softmax")
def softmax(x: TensorType, dim: Int, dtype: Int | None) -> TensorType:
    axis(dim, x.rank)
    return to_dtype(x, dtype)


@rule("_softmax _log_softmax")
def widening_softmax(x: TensorType, dim: Int, half_to_float: Flag) -> TensorType:
    return softmax(x, dim, dtypes.FLOAT32.code if flag(half_to_float) else None)


@rule("_softmax_backward_data _log_softmax_backward_data")
def softmax_backward(grad: TensorType, output: TensorType, _dim: Int, input_dtype: Int) -> TensorType:
    narrows = grad.dtype is dtypes.FLOAT32 and input_dtype == dtypes.FLOAT16.code
    return tensor_type(broadcast_all((grad, output)), dtypes.FLOAT16 if narrows else grad.dtype)
