"""The operators of torchvision's detectors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from torchopt._core.ir.literals import round_to
from torchopt._ops.common.numeric import sum_over
from torchopt._ops.common.positions import take, window_positions
from torchopt.api import Builder, Declined, Scalar, Tensor, dtypes, op
from torchopt.api.shapes import (
    Size,
    along,
    expand,
    filled,
    flatten,
    iota,
    join,
    merge_axes,
    narrow,
    pad_axes,
    permute,
    pick,
    reshape,
    select,
    split_axis,
)

Pair = tuple[Tensor, Tensor]


@op("torchvision.nms", widen_halves=True)
def suppress(aten: Builder, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Visits the boxes from the best to the worst. Each one that is left drops the later ones that it overlaps."""
    order = scores.sort(stable=True, dim=0, descending=True)[1]
    left, top, right, bottom = (pick(take(boxes, 0, order), 1, at) for at in range(4))
    area, ranks = (right - left) * (bottom - top), iota(aten, order.size(0))
    # The kernel compares in f64, where an overlap of 0.3 in f32 is above the threshold 0.3.
    rounds_up = isinstance(threshold, float) and round_to(threshold, boxes.dtype).real > threshold
    exceeds = operator.ge if rounds_up else operator.gt

    def visit(at: Scalar, alive: Tensor) -> list[Tensor]:
        own = partial(narrow, dim=0, start=at, length=1)
        width = (right.minimum(own(right)) - left.maximum(own(left))).clamp(0, None)
        shared = width * (bottom.minimum(own(bottom)) - top.maximum(own(top))).clamp(0, None)
        return [alive & ~(own(alive) & (ranks > at) & exceeds(shared / (own(area) + area - shared), threshold))]

    (alive,) = aten.loop(order.size(0), [filled(aten, order.sizes(), True, dtypes.BOOL)], visit)
    return order.masked_select(alive)


def _by_region_and_bin(rows: Tensor, columns: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """From two of `[region, bin, tap]`, one of `[region, row bin, row tap, column bin, column tap]`."""
    return combine(rows.unsqueeze(3).unsqueeze(3), columns.unsqueeze(1).unsqueeze(1))


def _places(x: Tensor, regions: Tensor, rows: Tensor, columns: Tensor) -> Pair:
    """Where each tap lies in its plane, and the pixel there, with the channels last."""
    places = _by_region_and_bin(rows * x.size(3), columns, operator.add)
    starts = along(pick(regions, 1, 0).to(dtypes.INT64), 0, 5) * (x.size(2) * x.size(3))
    return places, take(merge_axes(permute(x, [0, 2, 3, 1]), 0, 3), 0, places + starts)


def _most(counts: Tensor) -> Size:
    """The largest of the counts, and at least 1."""
    return counts.builder.op("aten.Int.Tensor", pad_axes(flatten(counts), {0: (1, 0)}, 1).amax([0]).to(dtypes.INT64))


@op("torchvision.roi_align", widen_halves=True)
def roi_align(
    aten: Builder, x: Tensor, regions: Tensor, scale: float, height: Size, width: Size, ratio: int, aligned: bool
) -> Tensor:
    corners = regions * scale - (0.5 if aligned else 0)

    def taps(at: int, bins: Size, size: Size) -> Pair:
        """The lines that each bin reads, and their weights."""
        start = narrow(corners, 1, at, 1).unsqueeze(2)
        extent = narrow(corners, 1, at + 2, 1).unsqueeze(2) - start
        step = (extent if aligned else extent.clamp(1, None)) / bins
        count = step.full_like(ratio) if ratio > 0 else step.ceil()
        samples = iota(aten, ratio if ratio > 0 else _most(count), step.dtype)
        divisor = count.clamp(1, None)
        point = start + iota(aten, bins, step.dtype).unsqueeze(1) * step + (samples + 0.5) * step / divisor
        share = ((samples < count) & (point >= -1) & (point <= size)).to(step.dtype) / divisor
        point = point.clamp(0, size - 1)
        low = point.floor()
        lines = join([low, (low + 1).clamp(None, size - 1)], 2).to(dtypes.INT64)
        return lines, join([(1 - (point - low)) * share, (point - low) * share], 2)

    (rows, row_weights), (columns, column_weights) = taps(2, height, x.size(2)), taps(1, width, x.size(3))
    weights = _by_region_and_bin(row_weights, column_weights, operator.mul).unsqueeze(5)
    return permute(sum_over(_places(x, regions, rows, columns)[1] * weights, [2, 4]), [0, 3, 1, 2])


@op("torchvision.roi_pool", widen_halves=True)
def roi_pool(aten: Builder, x: Tensor, regions: Tensor, scale: float, height: Size, width: Size) -> Pair:
    """The peak of each bin and its place in the plane; 0 and -1 for an empty bin."""
    scaled = regions * scale
    corners = (scaled.abs() + 0.5).floor() * scaled.sign()

    def taps(at: int, bins: Size, size: Size) -> Pair:
        """The lines that each bin reads, and which of them count."""
        start = narrow(corners, 1, at, 1)
        step, numbers = (narrow(corners, 1, at + 2, 1) - start + 1).clamp(1, None) / bins, iota(aten, bins, x.dtype)
        edges = (numbers * step).floor(), ((numbers + 1) * step).ceil()
        low, high = ((edge + start).clamp(0, size).to(dtypes.INT64).unsqueeze(2) for edge in edges)
        lines = low + iota(aten, _most(high - low))
        return lines.clamp(None, size - 1), lines < high

    (rows, row_counts), (columns, column_counts) = taps(2, height, x.size(2)), taps(1, width, x.size(3))
    places, pixels = _places(x, regions, rows, columns)
    counts = _by_region_and_bin(row_counts, column_counts, operator.and_).unsqueeze(5)
    peaks = select(counts & pixels.eq(pixels), pixels, -math.inf).amax([2, 4], True)
    nowhere = x.size(2) * x.size(3)
    first = select(counts & pixels.eq(peaks), places.unsqueeze(5), nowhere).amin([2, 4])
    is_empty = first.eq(nowhere)
    values = select(is_empty, 0, reshape(peaks, first.sizes()))
    return permute(values, [0, 3, 1, 2]), permute(select(is_empty, -1, first).to(dtypes.INT32), [0, 3, 1, 2])


@op("torchvision.deform_conv2d", widen_halves=True)
def deformable_convolution(
    aten: Builder, x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: int
) -> Tensor:
    strides, padding, dilation = settings[0:2], settings[2:4], settings[4:6]
    groups, offset_groups, uses_mask = settings[6:]
    if x.rank != 4 or offset.rank != 4:
        raise Declined("the input and the offsets must have rank 4")
    batch, kernel, plane = x.size(0), weight.sizes()[2:], offset.sizes()[2:]
    taps = [batch, offset_groups, *kernel, *plane]
    shifts = reshape(offset, [batch, offset_groups, *kernel, 2, *plane])

    def neighbours(dim: int) -> list[Pair]:
        """The line before and the line after each point, with their weights, which are 0 outside the image."""
        grid = window_positions(x, plane[dim], kernel[dim], strides[dim], dilation[dim]) - padding[dim]
        shape = [kernel[0], 1, plane[0], 1] if dim == 0 else [kernel[1], 1, plane[1]]
        point, size = pick(shifts, 4, dim) + reshape(grid.t(), shape), x.size(2 + dim)
        found = []
        for line in (point.floor(), point.floor() + 1):
            inside = (line >= 0) & (line < size)
            found.append((select(inside, line, 0).to(dtypes.INT64), select(inside, 1 - (point - line).abs(), 0)))
        return found

    pixels = split_axis(merge_axes(x, 2, 2), 1, [offset_groups, x.size(1) // offset_groups])
    terms, columns = [], neighbours(1)
    for row, row_weight in neighbours(0):
        for column, column_weight in columns:
            places = merge_axes(row * x.size(3) + column, 2, 4).unsqueeze(2)
            share = row_weight * column_weight * reshape(mask, taps) if uses_mask else row_weight * column_weight
            read = pixels.gather(3, expand(places, [*pixels.sizes()[:3], places.size(3)]))
            terms.append(read * merge_axes(share, 2, 4).unsqueeze(2))
    depth = weight.size(1) * kernel[0] * kernel[1]
    patches = reshape(sum(terms[1:], terms[0]), [batch, groups, depth, plane[0] * plane[1]])
    result = reshape(weight, [groups, weight.size(0) // groups, depth]) @ patches
    return reshape(result, [batch, weight.size(0), *plane]) + along(bias, 1, 4)
