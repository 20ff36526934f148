"""Quantization as arithmetic on plain tensors.

The ops on quantized tensors stay in backend form, where `torch-fuse-quantized-ops` can find them.
"""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.numeric import dtype_or
from torchopt._ops.rules import elementwise
from torchopt._ops.rules.elementwise import PICKS_ELEMENTS
from torchopt.api import Builder, Declined, DType, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import along, axis, filled, merge_axes, select, shifted, split_axis, unhalved, value_range


def _per_channel(x: Tensor, dim: int, *parameters: Tensor | None) -> list[Any]:
    return [None if each is None else along(each, axis(dim, x.rank), x.rank) for each in parameters]


def _in_dtype(parameter: Any, dtype: DType) -> Any:
    return parameter.to(dtype) if isinstance(parameter, Tensor) else parameter


def _levels(x: Tensor, scale: Any, zero: Any) -> Tensor:
    """The level that each element rounds to, as a float and not yet clamped."""
    x = unhalved(x)
    scale = scale.to(x.dtype) if isinstance(scale, Tensor) else filled(x.builder, [], scale, x.dtype)
    return shifted((x * scale.reciprocal()).round(), _in_dtype(zero, x.dtype))


def _quantized(x: Tensor, scale: Any, zero: Any, low: Any, high: Any, dtype: DType) -> Tensor:
    levels = _levels(x, scale, zero)
    if dtype.bits < 32:
        return levels.clamp(low, high).to(dtype)
    # float32 cannot hold the greatest int32, so the clamp must be repeated on integers.
    return levels.clamp(low, high).to(dtypes.INT64).clamp(low, high).to(dtype)


def _dequantized(levels: Tensor, scale: Any, zero: Any, dtype: DType = dtypes.FLOAT32) -> Tensor:
    wide = dtypes.FLOAT64 if dtype is dtypes.FLOAT64 else dtypes.FLOAT32
    levels = levels.to(wide)
    levels = levels if zero is None or zero == 0 else levels - _in_dtype(zero, wide)
    return (levels * _in_dtype(scale, wide)).to(dtype)


def _parts(quantized: Tensor) -> tuple[Tensor, Any, Any]:
    """The levels, scale and zero point of a quantized tensor. Its type has none, so they come from its maker."""
    aten, op = quantized.builder, quantized.value.producer
    if op is None or not op.operands:
        raise Declined("the scale and zero point of a quantized argument or constant are not in its type")
    name = op.name.removeprefix("torch.aten.")
    x, *operands = aten.wrap(op.operands)
    if name == "torch.tensor_static_info_cast":
        return _parts(x)
    if name.startswith(("quantize_per_", "_make_per_")):
        scale, zero = _per_channel(x, operands[2], *operands[:2]) if "channel" in name else operands[:2]
        if name.startswith("_make"):
            return x, scale, zero
        storage = elementwise.int_repr(quantized.type).dtype
        return _quantized(x, scale, zero, *value_range(storage), storage), scale, zero
    if name == "relu":
        levels, scale, zero = _parts(x)
        return levels.clamp(zero, None), scale, zero
    if name in PICKS_ELEMENTS:
        levels, scale, zero = _parts(x)
        if not any(isinstance(each, Tensor) and each.rank for each in (scale, zero)):
            return aten.op("aten." + name, levels, *operands), scale, zero
    raise Declined("the scale and zero point of its quantized operand cannot be traced to where it was quantized")


@op("aten.dequantize.self", type_rule=elementwise.dequantize, traits=Trait.MAY_RETURN_INPUT, on_demand=True)
@op("aten.dequantize.tensor", type_rule=elementwise.dequantize, on_demand=True)
def dequantize(aten: Builder, x: Tensor) -> Tensor:
    return _dequantized(*_parts(x)) if x.dtype.kind == "quant" else x.to(dtypes.FLOAT32)


@op("aten.int_repr", type_rule=elementwise.int_repr, on_demand=True)
def int_repr(aten: Builder, x: Tensor) -> Tensor:
    return _parts(x)[0]


@op("aten.quantize_per_tensor.tensor_qparams", type_rule=elementwise.to_last_operand)
def quantize_with_tensors(aten: Builder, x: Tensor, scale: Tensor, zero: Tensor, dtype: int) -> Tensor:
    return aten.op(
        "aten.quantize_per_tensor", x, aten.op("aten.Float.Tensor", scale), aten.op("aten.Int.Tensor", zero), dtype
    )


@op("quantized_decomposed.quantize_per_tensor", type_rule=elementwise.to_last_operand, on_demand=True)
@op("quantized_decomposed.quantize_per_tensor.tensor", type_rule=elementwise.to_last_operand)
@op("quantized_decomposed.quantize_per_tensor.tensor2", "quantized_decomposed.quantize_per_token")
def quantize_per_tensor(aten: Builder, x: Tensor, scale: Any, zero: Any, low: Any, high: Any, dtype: int) -> Tensor:
    return _quantized(x, scale, zero, low, high, dtypes.BY_CODE[dtype])


@op("quantized_decomposed.dequantize_per_tensor", type_rule=elementwise.dequantize_integers, on_demand=True)
@op("quantized_decomposed.dequantize_per_tensor.tensor", type_rule=elementwise.dequantize_integers)
@op("quantized_decomposed.dequantize_per_tensor.tensor2", "quantized_decomposed.dequantize_per_token")
def dequantize_per_tensor(aten: Builder, x: Tensor, scale: Any, zero: Any, *operands: Any) -> Tensor:
    return _dequantized(x, scale, zero, dtype_or(operands[-1], dtypes.FLOAT32))


@op("quantized_decomposed.quantize_per_channel", type_rule=elementwise.to_last_operand, on_demand=True)
def quantize_per_channel(aten: Builder, x: Tensor, scale: Tensor, zero: Tensor, dim: int, *operands: Any) -> Tensor:
    return quantize_per_tensor(aten, x, *_per_channel(x, dim, scale, zero), *operands)


@op("quantized_decomposed.dequantize_per_channel", type_rule=elementwise.dequantize_integers, on_demand=True)
def dequantize_per_channel(aten: Builder, x: Tensor, scale: Tensor, zero: Any, dim: int, *operands: Any) -> Tensor:
    return dequantize_per_tensor(aten, x, *_per_channel(x, dim, scale, zero), *operands)


def _in_groups(x: Tensor, scale: Tensor, zero: Tensor | None) -> list[Any]:
    groups = scale.size(-1)
    grouped = split_axis(x, x.rank - 1, [groups, x.size(-1) // groups])
    return [grouped, *(None if each is None else each.unsqueeze(-1) for each in (scale, zero))]


@op("quantized_decomposed.quantize_per_channel_group", type_rule=elementwise.quantize_groups, on_demand=True)
def quantize_per_group(aten: Builder, x: Tensor, scale: Tensor, zero: Tensor, *operands: Any) -> Tensor:
    grouped, scale, zero = _in_groups(x, scale, zero)
    levels = (grouped * scale.reciprocal() + zero).round().clamp(*operands[:2])  # this op adds before it rounds
    return merge_axes(levels.to(dtypes.BY_CODE[operands[2]]), x.rank - 1, 2)


@op("quantized_decomposed.dequantize_per_channel_group", type_rule=elementwise.to_last_operand, on_demand=True)
def dequantize_per_group(aten: Builder, x: Tensor, scale: Tensor, zero: Tensor | None, *operands: Any) -> Tensor:
    return merge_axes(dequantize_per_tensor(aten, *_in_groups(x, scale, zero), *operands), x.rank - 1, 2)


@op("aten.fake_quantize_per_tensor_affine_cachemask", type_rule=elementwise.with_mask)
def fake_quantize_with_mask(aten: Builder, x: Tensor, scale: Any, zero: Any, low: Any, high: Any) -> Any:
    scale, zero = (each.view([]) if isinstance(each, Tensor) and each.shape == (1,) else each for each in (scale, zero))
    levels = _levels(x, scale, zero)
    return _dequantized(levels.clamp(low, high), scale, zero, x.dtype), (levels >= low) & (levels <= high)


@op(
    "aten.fake_quantize_per_tensor_affine",
    "aten.fake_quantize_per_tensor_affine.tensor_qparams",
    type_rule=elementwise.unchanged,
)
def fake_quantize(aten: Builder, *operands: Any) -> Tensor:
    return fake_quantize_with_mask(aten, *operands)[0]


@op("aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams", type_rule=elementwise.with_mask)
def fake_quantize_if_enabled(
    aten: Builder, x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, *bounds: Any
) -> Any:
    result, mask = fake_quantize_with_mask(aten, x, scale, zero, *bounds)
    disabled = enabled.view([]).eq(0)
    return select(disabled, x, result), mask | disabled


@op("aten.fake_quantize_per_channel_affine_cachemask", type_rule=elementwise.with_mask)
def fake_quantize_channels_with_mask(
    aten: Builder, x: Tensor, scale: Tensor, zero: Tensor, dim: int, *bounds: Any
) -> Any:
    if zero.dtype.is_float:
        raise Declined("zero points that are floats are not supported")
    return fake_quantize_with_mask(aten, x, *_per_channel(x, dim, scale, zero), *bounds)


@op("aten.fake_quantize_per_channel_affine", type_rule=elementwise.unchanged, on_demand=True)
@op("quantized_decomposed.fake_quant_per_channel")
def fake_quantize_channels(aten: Builder, *operands: Any) -> Tensor:
    return fake_quantize_channels_with_mask(aten, *operands)[0]


declare("aten.quantize_per_channel", "aten.quantize_per_tensor", type_rule=elementwise.to_last_operand)
