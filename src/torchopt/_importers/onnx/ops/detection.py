"""Ops on boxes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from torchopt._importers.onnx.node import Maybe, Node, Number, chosen, one_of
from torchopt._ops.common.numeric import sum_over
from torchopt.api import Scalar, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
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
    select,
    unhalved,
)


@onnx_op("NonMaxSuppression")
def suppress(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Maybe = None,
    overlap: Maybe = None,
    least: Maybe = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Visits the boxes of all classes at once, from the best to the worst."""
    aten, limit, threshold = node.aten, node.number(most, 0), node.number(overlap, 0.0)
    ordered, order = scores.sort(2, True)
    a, b, c, d = (expand(pick(boxes, 2, at).unsqueeze(1), order.sizes()).gather(2, order) for at in range(4))
    if center_point_box:
        a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
    sides = [(a.minimum(c), a.maximum(c)), (b.minimum(d), b.maximum(d))]
    area = (sides[0][1] - sides[0][0]) * (sides[1][1] - sides[1][0])
    ranks = iota(aten, order.size(2))

    def visit(at: Scalar, alive: Tensor) -> list[Tensor]:
        own = partial(narrow, dim=2, start=at, length=1)
        height, width = ((high.minimum(own(high)) - low.maximum(own(low))).clamp(0, None) for low, high in sides)
        shared = height * width
        covers = (shared > 0) & (shared / (area + own(area) - shared) > threshold)
        return [alive & ~(own(alive) & covers & (ranks > at))]

    eligible = filled(aten, order.sizes(), True, dtypes.BOOL) if least is None else ordered > node.number(least)
    (alive,) = aten.loop(order.size(2), [eligible], visit)
    kept = alive & (alive.cumsum(2) <= limit)
    return join([narrow(kept.nonzero(), 1, 0, 2), order.masked_select(kept).unsqueeze(1)], 1)


@onnx_op("RoiAlign")
def roi_align(
    node: Node, x: Tensor, regions: Tensor, images: Tensor, *, mode: str = "avg", output_height: int = 1,
    output_width: int = 1, sampling_ratio: int = 0, spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "",
) -> Tensor:  # fmt: skip
    aten, image = node.aten, node.sizes(x)[2:]
    mapping = coordinate_transformation_mode or ("half_pixel" if node.opset >= 16 else "output_half_pixel")
    is_centered = chosen("coordinate_transformation_mode", mapping, {"half_pixel": True, "output_half_pixel": False})
    corners = unhalved(regions) * spatial_scale - 0.5 * is_centered

    def taps(at: int, bins: int, size: Number) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each region and bin, the rows or columns that are read, their weights, and which count; and how many."""
        start = narrow(corners, 1, at, 1).unsqueeze(2)
        extent = narrow(corners, 1, at + 2, 1).unsqueeze(2) - start
        step = (extent if is_centered else extent.clamp(1, None)) / bins
        count = step * 0 + sampling_ratio if sampling_ratio else step.ceil()
        most = sampling_ratio or node.number(pad_axes(flatten(count), {0: (1, 0)}, 1).amax([0]).to(dtypes.INT64))
        samples = iota(aten, most).to(step.dtype)
        place = (
            start + iota(aten, bins).to(step.dtype).unsqueeze(1) * step + (samples + 0.5) * step / count.clamp(1, None)
        )
        counts = expand(samples < count, place.sizes())
        inside = (counts & (place >= -1) & (place <= size)).to(step.dtype)
        place = place.clamp(0, size - 1)
        low = place.floor()
        lines = join([low, (low + 1).clamp(None, size - 1)], 2).to(dtypes.INT64)
        return lines, join([(1 - (place - low)) * inside, (place - low) * inside], 2), join([counts, counts], 2), count

    def combined(rows: Tensor, columns: Tensor, how: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return how(rows.unsqueeze(3).unsqueeze(3), columns.unsqueeze(1).unsqueeze(1))

    rows, columns = taps(1, output_height, image[0]), taps(0, output_width, image[1])
    flat = combined((along(images.to(dtypes.INT64), 0, 3) * image[0] + rows[0]) * image[1], columns[0], operator.add)
    pixels = merge_axes(permute(unhalved(x), [0, 2, 3, 1]), 0, 3)
    terms = aten.embedding(pixels, flat) * combined(rows[1], columns[1], operator.mul).unsqueeze(5)
    if one_of("mode", mode, ("avg", "max")) == "avg":
        result = sum_over(terms, [2, 4]) / (rows[3] * columns[3]).clamp(1, None).unsqueeze(3)
    else:
        result = select(combined(rows[2], columns[2], operator.and_).unsqueeze(5), terms, -math.inf).amax([2, 4])
        result = select(result.eq(-math.inf), 0, result)
    return permute(result, [0, 3, 1, 2]).to(x.dtype)


@onnx_op("MaxRoiPool")
def max_roi_pool(
    node: Node, x: Tensor, regions: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0
) -> Tensor:
    scaled = unhalved(regions) * spatial_scale
    corners = (scaled.abs() + 0.5).floor() * scaled.sign()
    result = x.index_select(0, pick(regions, 1, 0).to(dtypes.INT64))
    for dim, at, bins in ((2, 2, pooled_shape[0]), (3, 1, pooled_shape[1])):
        start = narrow(corners, 1, at, 1)
        step = (narrow(corners, 1, at + 2, 1) - start + 1).clamp(1, None) / bins
        numbers, lines = iota(node.aten, bins).to(step.dtype), iota(node.aten, x.size(dim)).to(step.dtype)
        low, high = ((edge + start).unsqueeze(2) for edge in ((numbers * step).floor(), ((numbers + 1) * step).ceil()))
        inside = ((lines >= low) & (lines < high)).unsqueeze(1).unsqueeze(4 if dim == 2 else 1)
        result = select(inside, result.unsqueeze(dim), -math.inf).amax([dim + 1])
    return select(result.eq(-math.inf), 0, result)
