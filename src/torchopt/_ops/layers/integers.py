"""Our own ops on integers, which `torch-integer-kernels` builds. Each gives the same bits on every target."""

from __future__ import annotations

from typing import Any

from torchopt._ops.rules import products, windows
from torchopt._ops.rules.common import broadcast_all, dtype_of, ranked, shape_of
from torchopt.api import Builder, Tensor, TensorType, Trait, dtypes, op, tensor_type
from torchopt.api.shapes import along, reshape, select, shifted, value_range

INT32, INT64 = dtypes.INT32, dtypes.INT64


def _rescaled(x: TensorType, multiplier: TensorType, shift: TensorType, _: int, __: int, dtype: int) -> TensorType:
    return tensor_type(broadcast_all((x, multiplier, shift)), dtype_of(dtype))


def _in_int32(*operands: Any) -> TensorType:
    return tensor_type(broadcast_all(operands), INT32)


def _divided(x: Tensor, shift: Tensor) -> Tensor:
    """By `2**shift`, with halves rounded up."""
    half = x.builder.constant(1, INT64).bitwise_left_shift(shift).bitwise_right_shift(1)
    return (x + x.builder.folded(half)).bitwise_right_shift(shift)


@op("torchopt.rescale", type_rule=_rescaled, traits=Trait.POINTWISE, on_demand=True)
def rescale(aten: Builder, x: Tensor, multiplier: Tensor, shift: Tensor, zero: int, new_zero: int, code: int) -> Tensor:
    """`(x - zero) * multiplier / 2**shift + new_zero`, saturated. The two tensors may vary along one axis."""
    dtype, multiplier, shift = dtype_of(code), *(aten.folded(each.to(INT64)) for each in (multiplier, shift))
    steps = _divided(shifted(x.to(INT64), -zero) * multiplier, shift)
    return shifted(steps, new_zero).clamp(*value_range(dtype)).to(dtype)


@op("torchopt.scaled_product", type_rule=_in_int32, traits=Trait.POINTWISE, on_demand=True)
def scaled_product(aten: Builder, a: Tensor, b: Tensor, shift: int) -> Tensor:
    """`a * b / 2**shift`, which must fit in int32 as its operands do."""
    return _divided(a.to(INT64) * b.to(INT64), aten.constant(shift, INT64)).to(INT32)


@op("torchopt.headroom", type_rule=_in_int32, traits=Trait.POINTWISE, on_demand=True)
def headroom(aten: Builder, x: Tensor, is_squared: bool) -> Tensor:
    """The largest power of two that keeps `x`, which is positive, below `2**30` if multiplied by it or its square."""
    counts = range(0, 30, 2 if is_squared else 1)
    fits = x.unsqueeze(-1) < aten.constant([2 ** (30 - count) for count in counts], INT32)
    return select(fits, aten.constant([2**at for at in range(len(counts))], INT32), 1).amax([-1])


@op("torchopt.table", type_rule=lambda x, values: x.with_dtype(values.dtype), on_demand=True)
def table(aten: Builder, x: Tensor, values: Tensor) -> Tensor:
    """`values` has the result for each integer of the dtype of `x`, from the lowest on."""
    places = x.to(INT32) + values.size(0) // 2
    return reshape(values.index_select(0, places.view([-1])), x.sizes())


def _product(a: TensorType, b: TensorType, *_: Any) -> TensorType:
    return products.matmul(a, b).with_dtype(INT32)


@op("torchopt.integer_product", type_rule=_product, traits=Trait.PRODUCT, on_demand=True)
def integer_product(aten: Builder, a: Tensor, b: Tensor, bias: Tensor | None, zero: int, other_zero: int) -> Tensor:
    return shifted(shifted(a.to(INT32), -zero) @ shifted(b.to(INT32), -other_zero), bias)


def _convolved(*operands: Any) -> TensorType:
    return windows.convolution(*operands).with_dtype(INT32)


@op("torchopt.integer_convolution", type_rule=_convolved, traits=Trait.PRODUCT | Trait.CHANNELS_FIRST, on_demand=True)
def integer_convolution(aten: Builder, x: Tensor, weight: Tensor, bias: Tensor, *operands: Any) -> Tensor:
    """In int64, since PyTorch's dilated and transposed convolutions take no other integers."""
    *settings, zero, weight_zero = operands
    x, weight = shifted(x.to(INT64), -zero), shifted(weight.to(INT64), -weight_zero)
    return aten.op("aten.convolution", x, weight, bias.to(INT64), *settings).to(INT32)


def _resized(x: TensorType, sizes: list[int], *_: Any) -> TensorType:
    return tensor_type(ranked(x, len(sizes) + 2)[:2] + shape_of(sizes), INT32)


@op("torchopt.integer_bilinear", type_rule=_resized, on_demand=True)
def integer_bilinear(aten: Builder, x: Tensor, *settings: list[int]) -> Tensor:
    """Along each axis, element `i` lies at `(i * step + offset) / unit`. The result is not divided by the units."""
    x = x.to(INT32)
    for dim, (size, unit, step, offset) in enumerate(zip(*settings), 2):
        last = x.size(dim) - 1
        below, parts = zip(*(divmod(min(max(at * step + offset, 0), last * unit), unit) for at in range(size)))
        low, high = (x.index_select(dim, aten.constant([min(at + n, last) for at in below], INT32)) for n in (0, 1))
        x = low * unit + (high - low) * along(aten.constant(parts, INT32), dim, x.rank)
    return x
