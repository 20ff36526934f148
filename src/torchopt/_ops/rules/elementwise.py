"""Ops that work on each element alone, after broadcasting."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.promotion import result_type
from torchopt._core.facts.types import TensorType, tensor_type
from torchopt._ops.rules.common import Flag, Int, axis, broadcast_all, dtype_of, expanded_to, flag, floating, same_dtype


def unchanged(x: TensorType, *_: Any) -> TensorType:
    return tensor_type(x.sizes, x.dtype)


def unary_floating(x: TensorType, *_: Any) -> TensorType:
    return tensor_type(x.sizes, floating(x.dtype))


def polygamma(_order: Int, x: TensorType) -> TensorType:
    return unary_floating(x)


def real_valued(x: TensorType) -> TensorType:
    return tensor_type(x.sizes, dtypes.real_of(x.dtype))


def angle(x: TensorType) -> TensorType:
    return real_valued(unary_floating(x))


def square(x: TensorType) -> TensorType:
    return promoting(x, 2)


def predicate(x: TensorType) -> TensorType:
    return tensor_type(x.sizes, dtypes.BOOL)


def promoting(x: Any, other: Any, *_: Any) -> TensorType:
    if x is other and type(x) is TensorType and not x.mutable:
        return x
    return tensor_type(broadcast_all((x, other)), result_type(x, other))


def binary_floating(x: Any, other: Any) -> TensorType:
    operands = [operand if isinstance(operand, TensorType | complex) else 1.0 for operand in (x, other)]
    return tensor_type(broadcast_all(operands), floating(result_type(*operands)))


def divide(x: Any, other: Any, rounding_mode: str | None) -> TensorType:
    if rounding_mode not in (None, "floor", "trunc"):
        raise TypeConflict(f"the rounding mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    return promoting(x, other) if rounding_mode else binary_floating(x, other)


def ldexp(x: TensorType, exponent: TensorType) -> TensorType:
    if x.dtype.is_float and exponent.dtype.is_integral:
        return tensor_type(broadcast_all((x, exponent)), x.dtype)
    return promoting(x, unary_floating(exponent))


def float_power(x: Any, exponent: Any) -> TensorType:
    found = binary_floating(x, exponent)
    return found.with_dtype(dtypes.COMPLEX128 if found.dtype.is_complex else dtypes.FLOAT64)


def comparison(x: Any, other: Any, *_: Any) -> TensorType:
    return tensor_type(broadcast_all((x, other)), dtypes.BOOL)


def ternary(x: TensorType, first: Any, second: Any, *_: Any) -> TensorType:
    return tensor_type(broadcast_all((x, first, second)), result_type(x, first, second))


def where(condition: TensorType, x: Any, other: Any) -> TensorType:
    if condition.dtype not in (dtypes.BOOL, dtypes.UINT8):
        raise TypeConflict(f"the condition must be i1, not {condition.dtype}")
    return tensor_type(broadcast_all((condition, x, other)), result_type(x, other))


def masked_fill(x: TensorType, mask: TensorType, _value: Any) -> TensorType:
    return tensor_type(broadcast_all((x, mask)), x.dtype)


def make_complex(first: TensorType, second: TensorType) -> TensorType:
    return tensor_type(broadcast_all((first, second)), dtypes.complex_of(same_dtype(first, second)))


def dropout_backward(grad: TensorType, mask: TensorType, _scale: Any) -> TensorType:
    return binary_floating(grad, mask)


def elu_backward(grad: TensorType, *rest: Any) -> TensorType:
    return promoting(grad, rest[-1])


def frexp(x: TensorType) -> tuple[TensorType, ...]:
    return unchanged(x), x.with_dtype(dtypes.INT32)


def unchanged_pair(x: TensorType, *_: Any) -> tuple[TensorType, ...]:
    return unchanged(x), unchanged(x)


def with_mask(x: TensorType, *_: Any) -> tuple[TensorType, ...]:
    return unchanged(x), predicate(x)


def copy(x: TensorType, source: Any, _non_blocking: Flag) -> TensorType:
    return tensor_type(expanded_to(broadcast_all([source]), x.sizes), x.dtype)


def to_dtype(x: TensorType, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type(x.sizes, dtype_of(dtype, x.dtype))


def to_device(x: TensorType, _device: Any, dtype: Int | None, *_: Any) -> TensorType:
    return to_dtype(x, dtype)


def to_other(x: TensorType, other: TensorType, *_: Any) -> TensorType:
    return tensor_type(x.sizes, other.dtype)


def cast_float(x: TensorType, _non_blocking: Flag) -> TensorType:
    return x.with_dtype(dtypes.FLOAT32)


def cast_long(x: TensorType, _non_blocking: Flag) -> TensorType:
    return x.with_dtype(dtypes.INT64)


def softmax(x: TensorType, dim: Int, dtype: Int | None) -> TensorType:
    axis(dim, x.rank)
    return to_dtype(x, dtype)


def widening_softmax(x: TensorType, dim: Int, half_to_float: Flag) -> TensorType:
    return softmax(x, dim, dtypes.FLOAT32.code if flag(half_to_float) else None)


def softmax_backward(grad: TensorType, output: TensorType, _dim: Int, input_dtype: Int) -> TensorType:
    narrows = grad.dtype is dtypes.FLOAT32 and input_dtype == dtypes.FLOAT16.code
    return tensor_type(broadcast_all((grad, output)), dtypes.FLOAT16 if narrows else grad.dtype)


_STORAGE = {
    dtypes.QUINT8: dtypes.UINT8,
    dtypes.QINT8: dtypes.INT8,
    dtypes.dtype_named("!torch.qint16"): dtypes.INT16,
    dtypes.QINT32: dtypes.INT32,
}


def to_last_operand(x: TensorType, *rest: Any) -> TensorType:
    return x.with_dtype(dtype_of(rest[-1]))


def quantize_groups(x: TensorType, *rest: Any) -> TensorType:
    return x.with_dtype(dtype_of(rest[-2]))


def dequantize_integers(x: TensorType, *rest: Any) -> TensorType:
    return x.with_dtype(dtype_of(rest[-1], dtypes.FLOAT32))


def dequantize(x: TensorType) -> TensorType:
    return x.with_dtype(dtypes.FLOAT32)


def reinterpret(x: TensorType, *_: Any) -> TensorType:
    for quantized, storage in _STORAGE.items():
        if x.dtype is storage:
            return x.with_dtype(quantized)
    raise TypeConflict(f"no quantized dtype is stored as {x.dtype}")


def int_repr(x: TensorType) -> TensorType:
    if x.dtype not in _STORAGE:
        raise TypeConflict(f"the input must be quantized, but it is {x.dtype}")
    return x.with_dtype(_STORAGE[x.dtype])


# Each element of the result is one of the first operand's, so these work on the integers of a quantized tensor.
PICKS_ELEMENTS = (
    "view", "permute", "transpose.int", "unsqueeze", "squeeze.dim", "slice.Tensor", "select.int", "broadcast_to",
    "flip", "index_select", "upsample_nearest2d", "max_pool1d", "max_pool2d", "max_pool3d",
)  # fmt: skip
