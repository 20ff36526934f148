"""Convolutions, matrix products and averages of quantized tensors, as sums in int32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from torchopt._core.facts.dtypes import INT8, INT16, INT32
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import Tensor

from ._forms import Levels, integer_op

_ROOM = 2**30  # for the sum of products, and as much again for the bias
_DYNAMIC_DEPTH = 2**14
_Multiply = Callable[[Tensor, int, Tensor, Any], Tensor]  # of the input, its zero point, the weight and the bias


def _summed(x: Levels, weight: Levels, scale: Any, depth: int, bias: Any, multiply: _Multiply) -> Levels:
    """`scale` is the weight's, and lies along the result's channels, as `bias` does."""
    x = x.clamped()
    if x.scale.ndim or x.steps.dtype not in (INT8, INT16) or weight.steps.dtype is not INT8:
        raise Declined("it needs int8 or int16 with one scale, times int8")
    if x.error or weight.error:
        raise Declined("an operand is clamped between two of its steps")
    reach = depth * 255 * weight.reach
    if reach >= _ROOM:
        raise Declined("its sums could overflow int32")
    # An int16 is multiplied byte by byte, and as many bits of the low byte's sum are kept as there is room for.
    kept = 0 if x.steps.dtype is INT8 else min(8, int(math.log2(_ROOM / reach)))
    step = x.scale * scale * (1 if x.steps.dtype is INT8 else 256 >> kept)
    steps = None if bias is None else np.rint(bias / step)
    if steps is not None and abs(steps).max() >= _ROOM:
        raise Declined("its bias does not fit in int32")
    reach = reach * 2**kept + (0 if steps is None else abs(steps).max())
    if x.steps.dtype is INT8:
        return Levels(multiply(x.steps, x.zero, weight.steps, steps), np.asarray(step), 0, reach)
    wide = x.steps.to(INT32)
    high = multiply(wide.bitwise_right_shift(8).to(INT8), x.zero >> 8, weight.steps, None)
    low = multiply(((wide & 255) - 128).to(INT8), (x.zero & 255) - 128, weight.steps, None)
    total = high * 2**kept + (low if kept == 8 else (low + (128 >> kept)).bitwise_right_shift(8 - kept))
    return Levels(total if steps is None else total + total.builder.constant(steps, INT32), np.asarray(step), 0, reach)


def _along(values: Any, dim: int, rank: int) -> Any:
    values = np.asarray(values)
    return values.reshape([-1 if at == dim else 1 for at in range(rank)] if values.size > 1 else ())


def _channel_scales(weight: Levels, dim: int) -> Any:
    if weight.scale.ndim and weight.scale.size != weight.scale.shape[dim]:
        raise Declined("the weight's scales do not lie along the result's channels")
    return weight.scale.ravel()


def _with_room_for(bias: Any, x: Levels, weight: Levels) -> Levels:
    """A channel whose weights all but vanish beside its bias gets a coarser scale."""
    if bias is None or weight.scale.size != bias.size or x.scale.ndim or weight.zero or x.steps.dtype is not INT8:
        return weight
    factors = np.ceil(abs(bias).reshape(weight.scale.shape) / (x.scale * weight.scale) / (_ROOM - 1)).clip(1)
    if factors.max() == 1 or (data := weight.steps.builder.array_of(weight.steps)) is None:
        return weight
    steps = weight.steps.builder.constant(np.rint(data / factors), INT8)
    return weight._replace(steps=steps, scale=weight.scale * factors)


def convolution(shape: Any, x: Levels, weight: Levels, bias: Any, *settings: Any) -> Levels:
    stride, padding, dilation, transposed, extra, groups = settings
    rank, weight = len(shape), _with_room_for(bias, x, weight.clamped())
    if None in weight.steps.shape or x.steps.rank != weight.steps.rank:
        raise Declined("it needs a weight of a static shape, and an input with a batch")
    geometry = [items * (rank - 2) if len(items) == 1 else items for items in (stride, padding, dilation)]
    geometry.append(extra * ((rank - 2) // len(extra)) if transposed and extra else [0] * (rank - 2))
    if not all(type(n) is int for items in [*geometry, [groups, int(transposed is True)]] for n in items):
        raise Declined("its settings are known only at run time")
    scale = _channel_scales(weight, int(transposed))
    scale = np.tile(scale, groups) if transposed and scale.size > 1 else scale

    def multiply(steps: Tensor, zero: int, weights: Tensor, offsets: Any) -> Tensor:
        offsets = np.broadcast_to(0 if offsets is None else offsets.ravel(), [shape[1]])
        operands = [steps, weights, steps.builder.constant(offsets, INT32), zero, weight.zero, transposed, groups]
        return integer_op("convolution", [*operands, *geometry], shape, INT32)

    depth = weight.steps.type.numel // shape[1]
    return _summed(x, weight, _along(scale, 1, rank), depth, None if bias is None else _along(bias, 1, rank), multiply)


def product(shape: Any, x: Levels, weight: Levels, bias: Any, has_floats: bool) -> Levels:
    depth = x.steps.shape[-1] or weight.steps.shape[max(weight.steps.rank - 2, 0)]
    if depth is None and has_floats:
        raise Declined("its depth is dynamic, so its sums could overflow int32")
    rank, weight = len(shape), _with_room_for(bias, x, weight.clamped())
    if min(x.steps.rank, weight.steps.rank) < 2 and weight.scale.ndim:
        raise Declined("the weight's scales do not lie along the result's channels")

    def multiply(steps: Tensor, zero: int, weights: Tensor, offsets: Any) -> Tensor:
        if offsets is not None:
            offsets = steps.builder.constant(np.broadcast_to(offsets.ravel(), shape[-1:]), INT32)
        return integer_op("product", [steps, weights, offsets, zero, weight.zero], shape, INT32)

    scale, bias = (
        _along(_channel_scales(weight, -1), rank - 1, rank),
        None if bias is None else _along(bias, rank - 1, rank),
    )
    result = _summed(x, weight, scale, depth or _DYNAMIC_DEPTH, bias, multiply)
    if depth is None:
        x.steps.builder.require(
            x.steps.size(-1) <= _DYNAMIC_DEPTH, f"a product of integers has at most {_DYNAMIC_DEPTH} terms"
        )
    return result


def average(shape: Any, x: Levels, kernel: list[int], stride: list[int], padding: list[int], *flags: Any) -> Levels:
    """A depthwise convolution with ones. Unlike a pooling of int8, it rounds only once."""
    count, (rounds_up, counts_padding, divisor) = len(shape) - 2, [*flags, None][:3]
    kernel, stride, padding = (items * (count // len(items)) for items in (kernel, stride or kernel, padding))
    sizes: Any = x.steps.shape[2:]
    if None in shape[1:] or len(kernel) != count:
        raise Declined("it needs a batch, and static sizes apart from that")
    if rounds_up and any((n + 2 * p - k) % s for n, k, s, p in zip(sizes, kernel, stride, padding)):
        raise Declined("its last window is cut short")
    aten, area = x.steps.builder, math.prod(kernel)
    ones = Levels(aten.constant(1, INT8, [shape[1], 1, *kernel]), np.asarray(1 / (divisor or area)), 0, 1)
    total = convolution(shape, x, ones, None, stride, padding, [1], False, [], shape[1])
    if counts_padding or divisor or not any(padding):
        return total
    covered = np.ones(())
    for size, windows, k, s, p in zip(sizes, shape[2:], kernel, stride, padding):
        starts = np.arange(windows) * s - p
        covered = covered[..., None] * (np.minimum(starts + k, size) - starts.clip(0))
    common = math.lcm(*map(int, np.unique(covered)))
    if total.reach * common >= _ROOM:
        raise Declined("its window is too large to leave the padding out")
    factors = aten.constant(common // covered, INT32)
    return Levels(total.steps * factors, total.scale * area / common, 0, total.reach * common)
