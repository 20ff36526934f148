"""Batch, layer, group, instance and RMS normalization. Halves are normalized in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import sum_over
from torchopt._ops.rules import layers
from torchopt.api import Builder, Declined, DType, Tensor, Trait, dtypes, op
from torchopt.api.shapes import Size, Sizes, along, axis, filled, flatten, product, reshape, unhalved

Maybe = Tensor | None
Three = tuple[Tensor, Tensor, Tensor]


def _mean(x: Tensor, dims: Sequence[int]) -> Tensor:
    return sum_over(x, dims, keepdim=True) / product(map(x.size, dims))


def _moments(x: Tensor, dims: Sequence[int]) -> Three:
    """`x` less its mean, the mean, and the biased variance. Two passes, since one loses digits far from zero."""
    x = unhalved(x)
    mean = _mean(x, dims)
    centered = x - mean
    return centered, mean, _mean(centered * centered, dims)


def _affine(x: Tensor, weight: Maybe, bias: Maybe) -> Tensor:
    x = x if weight is None else x * weight.to(x.dtype)
    return x if bias is None else x + bias.to(x.dtype)


def _channel_affine(x: Tensor, weight: Maybe, bias: Maybe) -> Tensor:
    return _affine(x, *(None if each is None else along(each, 1, x.rank) for each in (weight, bias)))


def _statistics_dtype(x: Tensor, *parameters: Maybe) -> DType:
    return next((parameter.dtype for parameter in parameters if parameter is not None), x.dtype)


def _last_axes(x: Tensor, shape: Sizes) -> range:
    return range(x.rank - len(shape), x.rank)


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.rank)]


@op("aten.native_layer_norm", type_rule=layers.native_layer_norm, traits=Trait.CONTIGUOUS)
def native_layer_norm(aten: Builder, x: Tensor, shape: Sizes, weight: Maybe, bias: Maybe, eps: float) -> Three:
    centered, mean, variance = _moments(x, _last_axes(x, shape))
    scale, dtype = (variance + eps).rsqrt(), _statistics_dtype(x, weight, bias)
    return _affine(centered * scale, weight, bias).to(x.dtype), mean.to(dtype), scale.to(dtype)


@op("aten.layer_norm", type_rule=layers.layer_norm, traits=Trait.CONTIGUOUS | Trait.COMPOSITE)
def layer_norm(aten: Builder, x: Tensor, shape: Sizes, weight: Maybe, bias: Maybe, eps: float, _cudnn: bool) -> Tensor:
    return native_layer_norm(aten, x, shape, weight, bias, eps)[0]


@op("aten._fused_rms_norm")
def fused_rms_norm(aten: Builder, x: Tensor, shape: Sizes, weight: Maybe, eps: float | None) -> tuple[Tensor, Tensor]:
    if x.dtype.is_complex:
        raise Declined("complex inputs are not supported")
    wide = unhalved(x)
    if eps is None:
        eps = 2.0**-52 if x.dtype is dtypes.FLOAT64 else 2.0**-23
    scale = (_mean(wide * wide, _last_axes(x, shape)) + eps).rsqrt()
    return _affine(wide * scale, weight, None).to(x.dtype), scale


@op("aten.rms_norm", type_rule=layers.layer_norm, traits=Trait.COMPOSITE)
def rms_norm(aten: Builder, x: Tensor, shape: Sizes, weight: Maybe, eps: float | None) -> Tensor:
    return fused_rms_norm(aten, x, shape, weight, eps)[0]


def _by_groups(x: Tensor, groups: Size) -> Tensor:
    return reshape(x, [x.size(0), groups, product([x.size(1) // groups, *x.sizes()[2:]])])


@op("aten.native_group_norm", type_rule=layers.native_group_norm)
def native_group_norm(aten: Builder, x: Tensor, weight: Maybe, bias: Maybe, *operands: Any) -> Three:
    groups, eps = operands[-2:]
    centered, mean, variance = _moments(_by_groups(x, groups), [2])
    scale, dtype = (variance + eps).rsqrt(), _statistics_dtype(x, weight, bias)
    result = _channel_affine(reshape(centered * scale, x.sizes()), weight, bias)
    return result.to(x.dtype), mean.squeeze(2).to(dtype), scale.squeeze(2).to(dtype)


@op("aten.group_norm", type_rule=layers.group_norm, traits=Trait.KEEPS_FORMAT | Trait.COMPOSITE)
def group_norm(aten: Builder, x: Tensor, groups: Size, weight: Maybe, bias: Maybe, eps: float, _cudnn: bool) -> Tensor:
    return native_group_norm(aten, x, weight, bias, groups, eps)[0]


def _with_running_statistics(x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, variance: Maybe, eps: float) -> Tensor:
    if mean is None or variance is None:
        raise Declined("there are no running statistics to normalize with")
    dtype = widened(x.dtype)
    scale = _affine((variance.to(dtype) + eps).rsqrt(), weight, None)
    offset = mean.to(dtype) * scale
    return _channel_affine(x.to(dtype), scale, -offset if bias is None else bias.to(dtype) - offset).to(x.dtype)


@op("aten._native_batch_norm_legit_functional")
def batch_norm_functional(
    aten: Builder,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_variance: Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    """The result, the batch's mean and inverse deviation, and the next running mean and variance."""
    dtype = _statistics_dtype(x, weight, bias, running_mean)
    if not training:
        result = _with_running_statistics(x, weight, bias, running_mean, running_variance, eps)
        nothing = filled(aten, [0], 0, dtype)
        return result, nothing, nothing, running_mean, running_variance
    centered, mean, variance = _moments(x, _all_but_channels(x))
    scale = (variance + eps).rsqrt()
    result = _channel_affine(centered * scale, weight, bias).to(x.dtype)
    if running_mean is not None and running_variance is not None:
        count = product(map(x.size, _all_but_channels(x)))
        running_mean = _blended(running_mean, flatten(mean), momentum)
        running_variance = _blended(running_variance, flatten(variance) * count / (count - 1), momentum)
    return result, flatten(mean).to(dtype), flatten(scale).to(dtype), running_mean, running_variance


def _blended(running: Tensor, current: Tensor, momentum: float) -> Tensor:
    return (running.to(current.dtype) * (1 - momentum) + current * momentum).to(running.dtype)


@op("aten.native_batch_norm", type_rule=layers.native_batch_norm)
def native_batch_norm(aten: Builder, *operands: Any) -> tuple[Any, ...]:
    return batch_norm_functional(aten, *operands)[:3]


@op("aten.batch_norm", type_rule=layers.per_channel, traits=Trait.KEEPS_FORMAT)
def batch_norm(aten: Builder, x: Tensor, *operands: Any) -> Tensor:
    weight, bias, mean, variance, training, momentum, eps, _cudnn = operands
    if not training:
        return _with_running_statistics(x, weight, bias, mean, variance, eps)
    return batch_norm_functional(aten, x, weight, bias, None, None, True, momentum, eps)[0]


@op("aten._native_batch_norm_legit_no_training", type_rule=layers.batch_norm_in_eval)
def batch_norm_no_training(aten: Builder, *operands: Any) -> tuple[Any, ...]:
    return native_batch_norm(aten, *operands[:5], False, *operands[5:])


@op("aten._native_batch_norm_legit.no_stats", type_rule=layers.batch_norm_without_history)
def batch_norm_no_statistics(aten: Builder, *operands: Any) -> tuple[Any, ...]:
    return native_batch_norm(aten, *operands[:3], None, None, *operands[3:])


@op("aten._batch_norm_no_update")
def batch_norm_no_update(aten: Builder, *operands: Any) -> tuple[Any, ...]:
    return *batch_norm_no_training(aten, *operands), filled(aten, [0], 0, dtypes.UINT8)


@op("aten._batch_norm_with_update_functional")
def batch_norm_with_update(aten: Builder, *operands: Any) -> tuple[Any, ...]:
    x, weight, bias, mean, variance, momentum, eps = operands
    results = batch_norm_functional(aten, x, weight, bias, mean, variance, True, momentum, eps)
    return *results[:3], filled(aten, [0], 0, dtypes.UINT8), *results[3:]


@op("aten.instance_norm", type_rule=layers.per_channel)
def instance_norm(aten: Builder, x: Tensor, *operands: Any) -> Tensor:
    weight, bias, running_mean, running_variance, use_input, _momentum, eps, _cudnn = operands
    if not use_input:
        return _with_running_statistics(x, weight, bias, running_mean, running_variance, eps)
    centered, _, variance = _moments(x, range(2, x.rank))
    return _channel_affine(centered * (variance + eps).rsqrt(), weight, bias).to(x.dtype)


def _norm_except(x: Tensor, dim: int | None) -> Tensor:
    return sum_over(x * x, [other for other in range(x.rank) if other != dim], keepdim=True).sqrt()


@op("aten._weight_norm_interface", type_rule=layers.weight_norm)
def weight_norm_interface(aten: Builder, direction: Tensor, length: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    wide = unhalved(direction)
    norm = _norm_except(wide, axis(dim, wide.rank))
    return (wide * (reshape(length, norm.sizes()) / norm)).to(direction.dtype), reshape(norm, length.sizes())


@op("aten._weight_norm", widen_halves=True)
def weight_norm(aten: Builder, direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / _norm_except(direction, None if dim == -1 else axis(dim, direction.rank)))


def _input_gradient(grad: Tensor, normalized: Tensor, scale: Tensor, dims: Sequence[int]) -> Tensor:
    return (grad - _mean(grad, dims) - normalized * _mean(grad * normalized, dims)) * scale


def _wanted(gradients: Three, mask: list[bool], x: Tensor, weight: Maybe) -> tuple[Maybe, ...]:
    parameter = _statistics_dtype(x, weight)
    kinds = (x.dtype, parameter, parameter)
    return tuple(each.to(dtype) if wanted else None for each, dtype, wanted in zip(gradients, kinds, mask))


@op("aten.native_layer_norm_backward", type_rule=layers.layer_norm_backward)
def layer_norm_backward(aten: Builder, grad: Tensor, x: Tensor, shape: Sizes, *operands: Any) -> tuple[Maybe, ...]:
    mean, scale, weight, _bias, mask = operands
    dims = _last_axes(x, shape)
    outer = range(dims.start)
    mean, scale = (unhalved(reshape(each, [*map(x.size, outer), *[1] * len(dims)])) for each in (mean, scale))
    grad, normalized = unhalved(grad), (unhalved(x) - mean) * scale
    of_input = _input_gradient(_affine(grad, weight, None), normalized, scale, dims)
    return _wanted((of_input, sum_over(grad * normalized, outer), sum_over(grad, outer)), mask, x, weight)


@op("aten.native_group_norm_backward", type_rule=layers.group_norm_backward)
def group_norm_backward(aten: Builder, grad: Tensor, x: Tensor, *operands: Any) -> tuple[Maybe, ...]:
    mean, scale, weight, *_sizes, groups, mask = operands
    grad, scale, others = unhalved(grad), unhalved(scale).unsqueeze(2), _all_but_channels(x)
    normalized = (_by_groups(unhalved(x), groups) - unhalved(mean).unsqueeze(2)) * scale
    of_input = _input_gradient(_by_groups(_channel_affine(grad, weight, None), groups), normalized, scale, [2])
    of_weight = sum_over(grad * reshape(normalized, x.sizes()), others)
    return _wanted((reshape(of_input, x.sizes()), of_weight, sum_over(grad, others)), mask, x, weight)


@op("aten.native_batch_norm_backward", type_rule=layers.batch_norm_backward)
def batch_norm_backward(aten: Builder, grad: Tensor, x: Tensor, weight: Maybe, *operands: Any) -> tuple[Maybe, ...]:
    running_mean, running_variance, mean, scale, training, eps, mask = operands
    if not training:
        mean, scale = running_mean, (unhalved(running_variance) + eps).rsqrt()
    mean, scale = (along(unhalved(each), 1, x.rank) for each in (mean, scale))
    grad, normalized, others = unhalved(grad), (unhalved(x) - mean) * scale, _all_but_channels(x)
    of_input = _input_gradient(grad, normalized, scale, others) if training else grad * scale
    gradients = _channel_affine(of_input, weight, None), sum_over(grad * normalized, others), sum_over(grad, others)
    return _wanted(gradients, mask, x, weight)
