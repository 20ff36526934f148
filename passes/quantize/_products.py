"""Convolutions, matrix products and averages of quantized tensors, as sums in int32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from torchopt.api import Declined, Tensor
from torchopt.api.shapes import per_axis

from ._fixed_point import INT8, INT16, INT32, bytes_of, rescale
from ._forms import Grid, Levels

_ROOM = 2**30  # for the sum of products, and as much again for the bias
_DYNAMIC_DEPTH = 2**14
_ROUNDED_DEPTH = 2**11
Bias = np.ndarray | None
_Multiply = Callable[[Tensor, int, Tensor, Bias], Tensor]  # of the input, its zero point, the weight and the bias


def _summed(x: Levels, weight: Levels, scale: np.ndarray, depth: int, bias: Bias, multiply: _Multiply) -> Levels:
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
    step = np.asarray(x.scale * scale * (1 if x.steps.dtype is INT8 else 256 >> kept))
    steps = None if bias is None else np.asarray(np.rint(bias / step))
    if steps is not None and abs(steps).max() >= _ROOM:
        raise Declined("its bias does not fit in int32")
    reach = reach * 2**kept + (0 if steps is None else abs(steps).max())
    if x.steps.dtype is INT8:
        return Levels(multiply(x.steps, x.zero, weight.steps, steps), step, 0, reach)
    zeros = x.zero >> 8, (x.zero & 255) - 128
    high, low = (multiply(byte, zero, weight.steps, None) for byte, zero in zip(bytes_of(x.steps), zeros))
    total = high * 2**kept + (low if kept == 8 else rescale(low, 2.0 ** (kept - 8)))
    return Levels(total if steps is None else total + total.builder.constant(steps, INT32), step, 0, reach)


def _along(values: np.ndarray, dim: int, rank: int) -> np.ndarray:
    return values.reshape([-1 if at == dim else 1 for at in range(rank)] if values.size > 1 else ())


def _channel_scales(weight: Levels, dim: int) -> np.ndarray:
    if weight.scale.ndim and weight.scale.size != weight.scale.shape[dim]:
        raise Declined("the weight's scales do not lie along the result's channels")
    return weight.scale.ravel()


def _with_room_for(bias: Bias, x: Levels, weight: Levels) -> Levels:
    """A channel whose weights all but vanish beside its bias gets a coarser scale."""
    if bias is None or weight.scale.size != bias.size or x.scale.ndim or weight.zero or x.steps.dtype is not INT8:
        return weight
    factors = np.ceil(abs(bias).reshape(weight.scale.shape) / (x.scale * weight.scale) / (_ROOM - 1)).clip(1)
    if factors.max() == 1 or (data := weight.steps.builder.evaluate(weight.steps)) is None:
        return weight
    steps = weight.steps.builder.constant(np.rint(data / factors), INT8)
    return weight._replace(steps=steps, scale=np.asarray(weight.scale * factors))


def convolution(x: Levels, weight: Levels, bias: Bias, *settings: Any) -> Levels:
    *lists, transposed, extra, groups = settings
    rank, weight = x.steps.rank, _with_room_for(bias, x, weight.clamped())
    if not weight.steps.type.is_static or rank != weight.steps.rank:
        raise Declined("it needs a weight of a static shape, and an input with a batch")
    *lists, extra = (per_axis(items, rank - 2) for items in (*lists, extra if transposed and extra else [0]))
    if type(transposed) is not bool or not all(type(n) is int for items in [*lists, extra, [groups]] for n in items):
        raise Declined("its settings are known only at run time")
    channels = weight.steps.size(1) * groups if transposed else weight.steps.size(0)
    scale = _channel_scales(weight, int(transposed))
    scale = np.tile(scale, groups) if transposed and scale.size > 1 else scale

    def multiply(steps: Tensor, zero: int, weights: Tensor, offsets: Bias) -> Tensor:
        aten = steps.builder
        added = aten.constant(np.broadcast_to(0 if offsets is None else offsets.ravel(), [channels]), INT32)
        operands = [steps, weights, added, *lists, transposed, extra, groups, zero, weight.zero]
        return aten.op("torchopt.integer_convolution", *operands)

    depth = weight.steps.numel() // channels
    return _summed(x, weight, _along(scale, 1, rank), depth, None if bias is None else _along(bias, 1, rank), multiply)


def product(x: Levels, weight: Levels, bias: Bias, has_floats: bool) -> Levels:
    depth = x.steps.shape[-1] or weight.steps.shape[max(weight.steps.rank - 2, 0)]
    if depth is None and has_floats:
        raise Declined("its depth is dynamic, so its sums could overflow int32")
    if x.steps.dtype is INT32 and depth and depth <= _ROUNDED_DEPTH:
        x = _in_16_bits(x)
        error = float(x.scale) * math.sqrt(depth) * weight.largest / 2  # the terms are rounded independently
        return product(x, weight, bias, has_floats)._replace(error=error)
    rank, weight = max(x.steps.rank, weight.steps.rank), _with_room_for(bias, x, weight.clamped())
    if min(x.steps.rank, weight.steps.rank) < 2:
        rank -= 1
        if weight.scale.ndim:
            raise Declined("the weight's scales do not lie along the result's channels")

    def multiply(steps: Tensor, zero: int, weights: Tensor, offsets: Bias) -> Tensor:
        aten = steps.builder
        added = None if offsets is None else aten.constant(offsets.ravel(), INT32)
        return aten.op("torchopt.integer_product", steps, weights, added, zero, weight.zero)

    scale = _along(_channel_scales(weight, -1), rank - 1, rank)
    bias = None if bias is None else _along(bias, rank - 1, rank)
    result = _summed(x, weight, scale, depth or _DYNAMIC_DEPTH, bias, multiply)
    if depth is None:
        message = f"a product of integers has at most {_DYNAMIC_DEPTH} terms"
        x.steps.builder.require(x.steps.size(-1) <= _DYNAMIC_DEPTH, message)
    return result


def _in_16_bits(x: Levels) -> Levels:
    """For what was never quantized, such as the weights inside attention."""
    low, high = min(max(-x.largest, x.limits[0]), 0), max(min(x.largest, x.limits[1]), 0)
    scale = (high - low or 1) / (2**16 - 1)
    grid = Grid(scale, -(2**15) - round(low / scale), -(2**15), 2**15 - 1, INT16)
    return Levels.of(x.quantized(x.steps.builder, grid), np.asarray(scale), grid.zero)


def filtered(x: Levels, kernel: np.ndarray, divisor: int, stride: list[int], padding: list[int]) -> Levels:
    """A depthwise convolution with the same small integers for each channel."""
    channels = x.steps.size(1)
    weights = x.steps.builder.constant(np.broadcast_to(kernel, [channels, 1, *kernel.shape]), INT8)
    weight = Levels(weights, np.asarray(1 / divisor), 0, int(kernel.max()))
    return convolution(x, weight, None, stride, padding, [1], False, [], channels)


def average(x: Levels, kernel: list[int], stride: list[int], padding: list[int], *flags: Any) -> Levels:
    """Unlike a pooling of int8, it rounds only once."""
    count, (rounds_up, counts_padding, divisor) = x.steps.rank - 2, [*flags, None][:3]
    kernel, stride, padding = (per_axis(items, count) for items in (kernel, stride or kernel, padding))
    if None in x.steps.shape[1:]:
        raise Declined("it needs static sizes, apart from the batch")
    sizes = [x.steps.size(dim) for dim in range(2, x.steps.rank)]
    if rounds_up and any((n + 2 * p - k) % s for n, k, s, p in zip(sizes, kernel, stride, padding)):
        raise Declined("its last window is cut short")
    area = math.prod(kernel)
    total = filtered(x, np.ones(kernel, int), divisor or area, stride, padding)
    if counts_padding or divisor or not any(padding):
        return total
    covered = np.ones(())
    for dim, (size, k, s, p) in enumerate(zip(sizes, kernel, stride, padding), 2):
        starts = np.arange(total.steps.size(dim)) * s - p
        covered = covered[..., None] * (np.minimum(starts + k, size) - starts.clip(0))
    common = math.lcm(*map(int, np.unique(covered)))
    if total.reach * common >= _ROOM:
        raise Declined("its window is too large to leave the padding out")
    factors = x.steps.builder.constant(common // covered, INT32)
    return Levels.wide(total.steps * factors, float(total.scale) * area / common, total.reach * common)
