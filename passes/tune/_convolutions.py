"""Convolutions of `[batch, *plane, channels]` with weights of `[*kernel, channels of a group, filters]`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from torchopt.api import DType, Tensor
from torchopt.api.shapes import (
    ceil_div,
    join,
    merge_axes,
    move_axes,
    narrow,
    pad_axes,
    permute,
    pick,
    product,
    repeat_each,
    reshape,
    swap_axes,
)

from . import _winograd as winograd
from ._cpu import CACHE_BYTES, Cpu
from ._shapes import every, is_stored, padded_to

_FEW_GROUPS = 8  # each of so many is a convolution of its own
_MOST_COPIES = 27  # of the input, as the columns of a product
_NARROW_GAIN = 1.5  # how much faster a product is in a narrow type that the CPU has instructions for


class Window(NamedTuple):
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[tuple[int, int]]

    def counts(self, x: Tensor, kernel: Sequence[int]) -> list[Any]:
        """The sizes of the result's plane."""
        axes = enumerate(zip(kernel, *self), 1)
        return [(x.size(dim) + (sum(pads) - gap * (size - 1) - 1)) // step + 1 for dim, (size, step, gap, pads) in axes]

    def padded(self, x: Tensor, more: dict[int, int] | None = None) -> Tensor:
        """`more` zeros follow along some axes."""
        amounts = dict(enumerate([(0, 0), *self.padding, (0, 0)]))
        for dim, amount in (more or {}).items():
            amounts[dim] = (amounts[dim][0], amounts[dim][1] + amount)
        return pad_axes(x, amounts)

    def shifted(self, x: Tensor, tap: Sequence[int], counts: Sequence[Any]) -> Tensor:
        """What one tap of the kernel reads of a padded tensor, along as many axes as `tap` has."""
        for dim, (at, count, step, gap) in enumerate(zip(tap, counts, self.stride, self.dilation), 1):
            x = every(x, dim, at * gap, count, step)
        return x


def taps_of(kernel: Sequence[int]) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, kernel)))


class Convolver(NamedTuple):
    """The operands may have fewer bits than `dtype`, in which it computes."""

    cpu: Cpu
    dtype: DType
    may_use_winograd: bool

    def convolve(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
        *kernel, channels, filters = weight.sizes()
        taps, lanes, wide = math.prod(kernel), self.cpu.lanes(self.dtype), x.to(self.dtype)
        if channels == 1 and groups > 1:
            if taps == 1 or (filters > groups and taps <= _MOST_COPIES):
                return _by_shifted_slices(wide, weight, window, groups)
            copies = repeat_each(wide, x.rank - 1, filters // groups)
            return self._depthwise(copies, weight.squeeze(weight.rank - 2).to(self.dtype), window)
        if 1 < groups <= _FEW_GROUPS and taps > 1:
            last, each = x.rank - 1, filters // groups
            inputs = [narrow(x, last, at * channels, channels) for at in range(groups)]
            weights = [narrow(weight, last, at * each, each) for at in range(groups)]
            return join([self.convolve(*part, window, 1) for part in zip(inputs, weights)], last)
        has_fast_product = self.cpu.narrow_dtype(x.dtype, weight.dtype) is not None and min(channels, filters) >= 32
        if groups == 1 and taps > 1 and not _is_in_patches(kernel, window):
            counts, is_plain = window.counts(x, kernel), set(window.stride) == set(window.dilation) == {1}
            size = winograd.best_tile(x, weight, counts, _NARROW_GAIN if has_fast_product else 1)
            if self.may_use_winograd and is_plain and size:
                return winograd.convolve(wide, weight, window.padding, counts, size)
            # Columns are a copy for each tap, which many filters make up for. Their weights are also read in order.
            has_few_filters = filters <= 8 * lanes or (weight.type.numel or 0) * 4 <= CACHE_BYTES
            if x.shape[-2] is not None and ((has_few_filters and not has_fast_product) or taps > _MOST_COPIES):
                return self._directly(wide, weight.to(self.dtype), window)
        return _by_columns(x if has_fast_product else wide, weight, window, groups, self.dtype)

    def _directly(self, x: Tensor, weight: Tensor, window: Window) -> Tensor:
        *kernel, channels, filters = weight.sizes()
        counts, lanes, last = window.counts(x, kernel), self.cpu.lanes(x.dtype), x.rank - 2
        vectors = ceil_div(filters, lanes)
        # IREE leaves no remainder in this kind of kernel, so a row may have to be longer. Cutting it costs a pass.
        tiles = {more: self.cpu.tile(counts[-1] + more, vectors, 1, evenly=True) for more in range(12)}
        more = min(tiles, key=lambda more: tiles[more].cycles * (1.1 if more else 1))
        x = window.padded(x, {last: more * window.stride[-1]})
        if len(kernel) == 3:  # the taps along the depth become channels
            x = join([window.shifted(x, [at], counts) for at in range(kernel[0])], 4)
            weight = merge_axes(move_axes(weight, [0], [2]), 2, 2)
        weight = padded_to(weight, weight.rank - 1, lanes)
        unrolled = next(count for count in (4, 3, 2, 1) if weight.size(-2) % count == 0)
        result = _slide(x, weight, window, [tiles[more].rows, tiles[more].panels * lanes, 1, 1, unrolled])
        return narrow(narrow(result, last, 0, counts[-1]), last + 1, 0, filters)

    def _depthwise(self, x: Tensor, weight: Tensor, window: Window) -> Tensor:
        *kernel, channels = weight.sizes()
        counts, lanes = window.counts(x, kernel), self.cpu.lanes(x.dtype)
        more = 0 if channels % (lanes // 2) == 0 else -channels % lanes
        x, weight = window.padded(x, {x.rank - 1: more}), pad_axes(weight, {weight.rank - 1: (0, more)})
        fits = [
            count
            for count in range(1, self.cpu.registers // 2 + 1)
            if type(counts[-1]) is int and counts[-1] % count == 0
        ]
        rows = max(fits, default=1)
        width = math.gcd(channels + more, lanes << int(math.log2(self.cpu.registers // 2 / rows)))
        tiles = [rows, width, 1, kernel[-1] if kernel[-1] <= 7 else 1]
        if len(kernel) == 3:
            slices = [
                _slide(window.shifted(x, [at], counts), pick(weight, 0, at), window, tiles, True)
                for at in range(kernel[0])
            ]
            result = reduce(Tensor.__add__, slices)
        else:
            result = _slide(x, weight, window, tiles, True)
        return narrow(result, x.rank - 1, 0, channels)


def _slide(x: Tensor, weight: Tensor, window: Window, tiles: list[int], is_depthwise: bool = False) -> Tensor:
    """Along the last one or two axes of the plane. `tiles` begins with that of the last."""
    aten, leading, count = x.builder, x.sizes()[:-3], min(x.rank - 2, 2)
    images = x.unsqueeze(1) if count == 1 else merge_axes(x, 0, x.rank - 3)
    weight = aten.folded(weight.unsqueeze(0) if count == 1 else weight)
    stride, dilation = ([1, *items][-2:] for items in (window.stride, window.dilation))
    height, width = Window(stride, dilation, [(0, 0)] * 2).counts(images, weight.shape[:2])  # type: ignore[arg-type]
    across = 0
    if count == 1 and type(width) is int:
        across = tiles[0] * max(n for n in range(1, 65) if width // tiles[0] % n == 0)
    result = aten.op("torchopt.slide", images, weight, stride, dilation, [1, 1, *tiles], [1, 1, across, 0])
    return result.squeeze(1) if count == 1 else reshape(result, [*leading, *result.sizes()[1:]])


def _is_in_patches(kernel: Sequence[int], window: Window) -> bool:
    return list(kernel) == list(window.stride) and set(window.dilation) == {1}


def _by_columns(x: Tensor, weight: Tensor, window: Window, groups: int, dtype: DType) -> Tensor:
    """A product of the weights with what each window reads."""
    *kernel, channels, filters = weight.sizes()
    counts, batch, taps = window.counts(x, kernel), x.size(0), math.prod(kernel)
    x = window.padded(x)
    if taps > 1 and _is_in_patches(kernel, window):
        for dim, (count, size) in enumerate(zip(counts, kernel), 1):
            x = narrow(x, dim, 0, count * size)
        x = reshape(x, [batch, *itertools.chain(*zip(counts, kernel)), x.size(-1)])
        columns = permute(x, [0, *range(1, x.rank - 1, 2), *range(2, x.rank - 1, 2), x.rank - 1])
    else:
        columns = join([window.shifted(x, tap, counts) for tap in taps_of(kernel)], x.rank - 1)
    rows = product([batch, *counts])
    if groups == 1 and taps > 1 and not is_stored(weight) and type(rows) is int and rows < filters:
        # Weights that are arguments would be rearranged in each call, and the columns are the smaller of the two.
        columns = swap_axes(reshape(columns, [rows, taps, channels]), 1, 2)
        by_filter = reshape(
            permute(weight, [weight.rank - 1, weight.rank - 2, *range(len(kernel))]), [filters, channels * taps]
        )
        result = merge_axes(columns, 1, 2).to(dtype) @ swap_axes(by_filter, 0, 1).to(dtype)
    elif groups == 1:
        result = reshape(columns, [rows, taps * channels]).to(dtype) @ reshape(weight, [taps * channels, filters]).to(
            dtype
        )
    else:
        columns = permute(reshape(columns, [rows, taps, groups, channels]), [2, 0, 1, 3])
        weight = permute(reshape(weight, [taps * channels, groups, filters // groups]), [1, 0, 2])
        result = permute(merge_axes(columns, 2, 2).to(dtype).bmm(weight.to(dtype)), [1, 0, 2])
    return reshape(result, [batch, *counts, filters])


def _by_shifted_slices(x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    """For one channel in each group. The groups lie along the vectors, so no channel is copied for its filters."""
    *kernel, _, filters = weight.sizes()
    counts, last = window.counts(x, kernel), x.rank - 1
    weights = reshape(weight, [math.prod(kernel), groups, filters // groups]).transpose(1, 2).to(x.dtype)
    x = window.padded(x)
    terms = [
        window.shifted(x, tap, counts).unsqueeze(last) * pick(weights, 0, at) for at, tap in enumerate(taps_of(kernel))
    ]
    return merge_axes(reduce(Tensor.__add__, terms).transpose(last, last + 1), last, 2)
