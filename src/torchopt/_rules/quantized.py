"""Conversions between float and quantized tensors."""

from __future__ import annotations

from typing import Any

from torchopt._facts import dtypes
from torchopt._facts.types import TensorType
from torchopt._rules.choices import rule
from torchopt._rules.common import dtype_of
from torchopt._rules.elementwise import unchanged, with_mask
from torchopt._rules.registry import TypeConflict

_STORAGE = {
    dtypes.QUINT8: dtypes.UINT8,
    dtypes.QINT8: dtypes.INT8,
    dtypes.dtype_named("!torch.qint16"): dtypes.INT16,
    dtypes.QINT32: dtypes.INT32,
}

rule("fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams fake_quantize_per_channel_affine")(
    unchanged
)
rule(
    "fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask "
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams"
)(with_mask)


@rule(
    "quantize_per_tensor quantize_per_tensor.tensor_qparams quantize_per_channel "
    "quantized_decomposed.quantize_per_tensor quantized_decomposed.quantize_per_tensor.tensor "
    "quantized_decomposed.quantize_per_channel quantized_decomposed.dequantize_per_channel_group"
)
def to_last_operand(x: TensorType, *rest: Any) -> TensorType:
    return x.with_dtype(dtype_of(rest[-1]))


@rule("quantized_decomposed.quantize_per_channel_group")
def quantize_groups(x: TensorType, *rest: Any) -> TensorType:
    return x.with_dtype(dtype_of(rest[-2]))


@rule(
    "quantized_decomposed.dequantize_per_tensor quantized_decomposed.dequantize_per_tensor.tensor "
    "quantized_decomposed.dequantize_per_channel"
)
def dequantize_integers(x: TensorType, *rest: Any) -> TensorType:
    return x.with_dtype(dtype_of(rest[-1], dtypes.FLOAT32))


@rule("dequantize.self dequantize.tensor")
def dequantize(x: TensorType) -> TensorType:
    return x.with_dtype(dtypes.FLOAT32)


@rule("_make_per_tensor_quantized_tensor _make_per_channel_quantized_tensor")
def reinterpret(x: TensorType, *_: Any) -> TensorType:
    for quantized, storage in _STORAGE.items():
        if x.dtype is storage:
            return x.with_dtype(quantized)
    raise TypeConflict(f"no quantized dtype is stored as {x.dtype}")


@rule("int_repr")
def int_repr(x: TensorType) -> TensorType:
    if x.dtype not in _STORAGE:
        raise TypeConflict(f"the input must be quantized, but it is {x.dtype}")
    return x.with_dtype(_STORAGE[x.dtype])
