"""Resizing of quantized images."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from torchopt.api import Declined, Tensor
from torchopt.api.shapes import expand, join, narrow, reshape, sizes_with

from ._fixed_point import INT8
from ._forms import Levels
from ._products import filtered

_LARGEST_FACTOR = 8


def _old_and_new(x: Tensor, sizes: Sequence[int], scales: Sequence[float | None]) -> list[tuple[int, int]]:
    pairs = [(old or 0, new) for old, new in zip(x.shape[2:], sizes)]
    if x.rank != 4 or not x.shape[1] or not all(old and type(new) is int for old, new in pairs):
        raise Declined("it needs a batch, and static sizes apart from that")
    if any(scale is not None and scale != new / old for scale, (old, new) in zip(scales, pairs)):
        raise Declined("its factors do not follow from its sizes")
    return pairs


def nearest(x: Tensor, sizes: Sequence[int], *scales: float | None) -> Tensor:
    """The channels are last meanwhile, as an NPU has them."""
    pairs = _old_and_new(x, sizes, scales)
    if any(new % old for old, new in pairs):
        raise Declined("its factors are not whole")
    pixels, channels = x.permute([0, 2, 3, 1]), x.size(1)
    for (old, new), run in zip(reversed(pairs), (channels, channels * sizes[1])):
        runs = pixels.view([-1, 1, run])
        pixels = expand(runs, sizes_with(runs, 1, new // old))
    return reshape(pixels, [x.size(0), *sizes, channels]).permute([0, 3, 1, 2])


def bilinear(x: Levels, sizes: Sequence[int], aligns_corners: bool, *scales: float | None) -> Levels:
    x, pairs = x.clamped(), _old_and_new(x.steps, sizes, scales)
    if aligns_corners is False and all(new % old == 0 and new <= old * _LARGEST_FACTOR for old, new in pairs):
        return _smoothed(x._replace(steps=nearest(x.steps, sizes)), [new // old for old, new in pairs])
    if x.steps.dtype is not INT8 or x.scale.ndim or type(aligns_corners) is not bool:
        raise Declined("it needs int8 with one scale")
    maps = [(max(new - 1, 1), old - 1, 0) if aligns_corners else (2 * new, 2 * old, old - new) for old, new in pairs]
    units, steps, offsets = zip(*([number // math.gcd(*numbers) for number in numbers] for numbers in maps))
    if (area := math.prod(units)) * x.reach >= 2**30:
        raise Declined("its sums could overflow int32")
    total = x.steps.builder.op("torchopt.integer_bilinear", x.steps, sizes, units, steps, offsets)
    return Levels.wide(total - x.zero * area, float(x.scale) / area, x.reach * area, x.error)


def _smoothed(x: Levels, factors: Sequence[int]) -> Levels:
    """Repeated pixels, averaged over a box as wide as one run of them, are the bilinear result. Any NPU has that."""
    steps = x.steps
    for dim, factor in enumerate(factors, 2):
        margin, size = factor // 2, steps.size(dim)  # the first and the last run are all one pixel
        steps = (
            join([narrow(steps, dim, 0, margin), steps, narrow(steps, dim, size - margin, margin)], dim)
            if margin
            else steps
        )
    column, row = ([1] * n if n % 2 else [1, *[2] * (n - 1), 1] for n in factors)
    kernel = np.outer(column, row)
    return filtered(x._replace(steps=steps), kernel, kernel.sum(), [1], [0])
