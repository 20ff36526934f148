"""Products of quantized tensors, as products of their integers that are scaled afterwards."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchopt.api import (
    Builder,
    Declined,
    Module,
    Pass,
    PassContext,
    Tensor,
    Trait,
    dtypes,
    either,
    has_trait,
    is_constant,
    rule,
)
from torchopt.api.shapes import along, permute, reshape

from ..optimize.torch_simplify_movement import PERMUTE, order_of


class TorchTuneQuantized(Pass, name="torch-tune-quantized"):
    """Move the scales of 8-bit operands behind their product or convolution. That changes the rounding."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        ctx.rewrite(module, [products, convolutions])


def _product(aten: Builder, x: Tensor, weight: Tensor) -> Tensor:
    return either(x.mm(weight), x @ weight)


@rule(_product)
def products(aten: Builder, x: Tensor, weight: Tensor) -> Tensor:
    x, weight, scale = _without_scales(x, weight, weight.rank - 1)
    return (x @ weight) * scale


def _convolution(
    aten: Builder, x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, gaps: Any, *rest: Any
) -> Tensor:
    return aten.convolution(x, weight, bias, stride, padding, gaps, False, *rest)


@rule(_convolution)
def convolutions(aten: Builder, result: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    assert result.value.producer is not None
    x, weight, scale = _without_scales(x, weight, 0)
    total = aten.convolution(x, weight, None, *result.value.producer.operands[3:]) * along(scale, 1, x.rank)
    return total if bias is None else total + along(bias, 1, x.rank)


def _without_scales(x: Tensor, weight: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """Both as floats that hold integers, if they are quantized, and a scale for each channel along `dim`."""
    found = _levels(weight)
    if found is None or weight.rank < 2 or x.dtype is not dtypes.FLOAT32 or not is_constant(weight.value):
        raise Declined("its weight is not a constant of 8 bits")
    steps, scale = found
    if any(size != 1 for at, size in enumerate(scale.shape) if at != dim):
        raise Declined("its weight's scales do not lie along the result's channels")
    scale = reshape(scale, [scale.size(dim)])
    if (found := _levels(x)) is not None and found[1].type.numel == 1:
        x, scale = found[0].to(x.dtype), scale * reshape(found[1], [1])
    return x, x.builder.folded(steps).to(x.dtype), x.builder.folded(scale)


def _levels(tensor: Tensor) -> tuple[Tensor, Tensor] | None:
    """Integers, and scales of the same rank, whose product is this tensor."""
    aten, op = tensor.builder, tensor.value.producer
    if op is None:
        return None
    if PERMUTE.match(tensor) and (found := _levels(aten.wrap(op.operands[0]))):
        return permute(found[0], order_of(tensor)), permute(found[1], order_of(tensor))
    if has_trait(op.name, Trait.RESHAPE) and (found := _levels(aten.wrap(op.operands[0]))) and found[1].type.numel == 1:
        return aten.op(op.name, found[0], *op.operands[1:]), reshape(found[1], [1] * tensor.rank)
    if "dequantize_per" not in op.family:
        return None
    steps, scale, zero = aten.wrap(op.operands[:3])
    if steps.dtype.bits != 8 or steps.dtype.kind != "int" or tensor.dtype is not dtypes.FLOAT32:
        return None
    if op.name.endswith("dequantize_per_channel"):
        sizes = [-1 if dim == op.axis % steps.rank else 1 for dim in range(steps.rank)]
        scale, zero = scale.view(sizes).to(tensor.dtype), 0 if zero is None else zero.view(sizes).to(dtypes.INT16)
    elif op.name.endswith("dequantize_per_tensor") and type(scale) is float and type(zero) is int:
        scale = aten.constant(scale, tensor.dtype, [1] * steps.rank)
    else:
        return None
    zeros = aten.evaluate(zero) if isinstance(zero, Tensor) else zero
    is_centered = zeros is not None and not np.any(zeros)
    return steps if is_centered and is_constant(steps.value) else (steps.to(tensor.dtype) - zero).to(
        dtypes.INT16
    ), scale
