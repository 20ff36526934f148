"""Convolution and pooling."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Maybe, Node, Number, chosen, one_of
from torchopt._importers.onnx.ops.layers import dtype_for_products
from torchopt.api import Declined, Tensor, onnx_op
from torchopt.api.shapes import (
    along,
    ceil_div,
    filled,
    flatten,
    iota,
    join,
    larger,
    merge_axes,
    move_axes,
    narrow,
    pad_axes,
    pick,
    product,
    reshape,
    smaller,
    stack,
    unhalved,
    value_range,
)

Ints = list[int] | None
Pads = list[tuple[Number, Number]]


class Window:
    """The attributes that convolutions and poolings share."""

    def __init__(
        self, sizes: Sequence[Number], kernel: Sequence[Number], *, auto_pad: str = "NOTSET", pads: Ints = None,
        strides: Ints = None, dilations: Ints = None, ceil_mode: int = 0,
    ) -> None:  # fmt: skip
        count = len(kernel)
        if not 1 <= count <= 3 or len(sizes) != count:
            raise Declined("it needs a batch, channels, and one to three spatial axes")
        auto_pad = one_of("auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
        self.sizes, self.kernel, self.auto_pad = sizes, list(kernel), auto_pad
        self.strides, self.dilations = strides or [1] * count, dilations or [1] * count
        self.ceil = bool(ceil_mode) and auto_pad == "NOTSET"
        self.reaches = [d * (k - 1) + 1 for k, d in zip(kernel, self.dilations)]
        self.pads: Pads = list(zip(pads[:count], pads[count:])) if pads and auto_pad == "NOTSET" else [(0, 0)] * count
        if auto_pad.startswith("SAME"):
            triples = zip(sizes, self.strides, self.reaches)
            self.pads = [self.shared_out(larger((ceil_div(n, s) - 1) * s + reach - n, 0)) for n, s, reach in triples]

    def shared_out(self, total: Number) -> tuple[Number, Number]:
        return (total // 2, total - total // 2) if self.auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)

    @property
    def is_even(self) -> bool:
        return all(type(before) is int and before == after and before >= 0 for before, after in self.pads)

    @property
    def suits_torch(self) -> bool:
        return self.is_even and all(2 * pad <= k for (pad, _), k in zip(self.pads, self.kernel))

    def overhangs(self) -> Pads:
        """How far the last window of ceil mode reaches beyond the padding."""
        found: Pads = []
        for n, s, reach, (before, after) in zip(self.sizes, self.strides, self.reaches, self.pads):
            room = n + before + after - reach
            found.append((0, smaller(ceil_div(room, s), (n + before - 1) // s) * s - room if self.ceil else 0))
        return found

    def pads_with_overhangs(self) -> Pads:
        return [(before, after + more) for (before, after), (_, more) in zip(self.pads, self.overhangs())]


def padded(x: Tensor, pads: Pads, value: Any = 0) -> Tensor:
    return pad_axes(x, dict(enumerate(pads, 2)), value)


def with_channels_first(x: Tensor, channels_last: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    return move_axes(function(move_axes(x, [-1], [1])), [1], [-1]) if channels_last else function(x)


@onnx_op("Conv")
def convolution(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    **settings: Any,
) -> Tensor:
    window = Window(node.sizes(x)[2:], weight.sizes()[2:], **settings)
    x, padding = (
        (x, [pad for pad, _ in window.pads]) if window.is_even else (padded(x, window.pads), [0] * (x.rank - 2))
    )
    wide = dtype_for_products(node, x.dtype, bias)
    parameters = weight.to(wide), None if bias is None else bias.to(wide)
    steps = window.strides, padding, window.dilations, False, [0] * len(padding)
    return x.to(wide).convolution(*parameters, *steps, group).to(x.dtype)


@onnx_op("CausalConvWithState")
@onnx_op("CausalConvWithState", domain=MICROSOFT)
def causal_convolution(
    node: Node, x: Tensor, weight: Tensor, bias: Maybe = None, past: Maybe = None, *, activation: str = "none",
    dilation: int = 1, ndim: int = 1,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    one_of("ndim", ndim, [1])
    length, kept = x.size(2), (weight.size(2) - 1) * dilation
    whole = padded(x, [(kept, 0)]) if past is None else join([past, x], 2)
    result = x if length == 0 else convolution(node, whole, weight, bias, group=weight.size(0), dilations=[dilation])
    is_activated = chosen("activation", activation, {"none": False, "silu": True, "swish": True})
    return result.silu() if is_activated else result, narrow(whole, 2, length, kept)


@onnx_op("ConvTranspose")
def transposed_convolution(
    node: Node, x: Tensor, weight: Tensor, bias: Maybe = None, *, group: int = 1, kernel_shape: Ints = None,
    output_padding: Ints = None, output_shape: Ints = None, **settings: Any,
) -> Tensor:  # fmt: skip
    window, zeros = Window(node.sizes(x)[2:], weight.sizes()[2:], **settings), [0] * (x.rank - 2)
    extra = output_padding or zeros
    if output_shape or window.auto_pad.startswith("SAME"):
        wanted = output_shape[-len(zeros) :] if output_shape else [n * s for n, s in zip(window.sizes, window.strides)]
        totals = [
            s * (n - 1) + more + reach - size
            for n, s, reach, more, size in zip(window.sizes, window.strides, window.reaches, extra, wanted)
        ]
        window.pads = [
            (larger(before, 0), total - larger(before, 0))
            for total in totals
            for before, _ in [window.shared_out(total)]
        ]
    if window.is_even and all(more < s for more, s in zip(extra, window.strides)):
        return x.convolution(
            weight, bias, window.strides, [pad for pad, _ in window.pads], window.dilations, True, extra, group
        )
    full = x.convolution(weight, None, window.strides, zeros, window.dilations, True, zeros, group)
    result = padded(full, [(-before, more - after) for (before, after), more in zip(window.pads, extra)])
    return result if bias is None else result + along(bias, 1, x.rank)


@onnx_op("MaxPool")
def max_pool(
    node: Node, x: Tensor, *, kernel_shape: list[int], storage_order: int = 0, **settings: Any
) -> tuple[Tensor, ...]:
    window, name = Window(node.sizes(x)[2:], kernel_shape, **settings), f"aten.max_pool{len(kernel_shape)}d"
    if window.suits_torch and not node.uses(1):
        return (
            node.aten.op(
                name, x, kernel_shape, window.strides, [pad for pad, _ in window.pads], window.dilations, window.ceil
            ),
        )
    pads = window.pads_with_overhangs()
    whole = padded(x, pads, value_range(x.dtype)[0])
    operands = whole, kernel_shape, window.strides, [0] * len(pads), window.dilations, False
    if not node.uses(1):
        return (node.aten.op(name, *operands),)
    values, flat = node.aten.op(name + "_with_indices", *operands)
    planes = along(reshape(iota(node.aten, x.size(0) * x.size(1)), x.sizes()[:2]), 0, x.rank) * product(window.sizes)
    for at, (before, _) in enumerate(pads):
        coordinate = (flat // product(whole.sizes()[at + 3 :]) % whole.size(at + 2) - before).clamp(0, None)
        planes = planes + coordinate * product(window.sizes[:at] if storage_order else window.sizes[at + 1 :])
    return values, planes


def _window_means(x: Tensor, window: Window) -> Tensor:
    """Of a tensor that has its padding."""
    zeros = [0] * len(window.kernel)
    if set(window.dilations) == {1}:
        return x.builder.op(f"aten.avg_pool{len(zeros)}d", x, window.kernel, window.strides, zeros)
    shares = filled(x.builder, [1, 1, *window.kernel], 1 / math.prod(window.kernel), x.dtype)
    means = (
        merge_axes(x, 0, 2)
        .unsqueeze(1)
        .convolution(shares, None, window.strides, zeros, window.dilations, False, zeros, 1)
    )
    return reshape(means, [*x.sizes()[:2], *means.sizes()[2:]])


@onnx_op("AveragePool")
def average_pool(
    node: Node, x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0, **settings: Any
) -> Tensor:
    window = Window(node.sizes(x)[2:], kernel_shape, **settings)
    if window.suits_torch and set(window.dilations) == {1}:
        padding = [pad for pad, _ in window.pads]
        return node.aten.op(
            f"aten.avg_pool{len(padding)}d",
            x,
            kernel_shape,
            window.strides,
            padding,
            window.ceil,
            bool(count_include_pad),
        )
    counted = padded(filled(node.aten, [1, 1, *window.sizes], 1, widened(x.dtype)), window.pads, count_include_pad)
    means, shares = (
        _window_means(padded(y, window.overhangs()), window) for y in (padded(unhalved(x), window.pads), counted)
    )
    return (means / shares).to(x.dtype)


@onnx_op("LpPool")
def lp_pool(node: Node, x: Tensor, *, kernel_shape: list[int], p: int = 2, **settings: Any) -> Tensor:
    window = Window(node.sizes(x)[2:], kernel_shape, **settings)
    powers = padded(unhalved(x).abs() ** p, window.pads_with_overhangs())
    return ((_window_means(powers, window) * math.prod(kernel_shape)) ** (1 / p)).to(x.dtype)


def _spatial_axes(x: Tensor) -> list[int]:
    if x.rank < 3:
        raise Declined("it needs a batch, channels, and at least one spatial axis")
    return list(range(2, x.rank))


@onnx_op("GlobalAveragePool")
def global_average_pool(node: Node, x: Tensor) -> Tensor:
    return x.mean(_spatial_axes(x), True)


@onnx_op("GlobalMaxPool")
def global_max_pool(node: Node, x: Tensor) -> Tensor:
    return x.amax(_spatial_axes(x), True)


@onnx_op("GlobalLpPool")
def global_lp_pool(node: Node, x: Tensor, *, p: int = 2) -> Tensor:
    return unhalved(x).linalg_vector_norm(p, _spatial_axes(x), True).to(x.dtype)


@onnx_op("MaxUnpool")
def max_unpool(
    node: Node, x: Tensor, indices: Tensor, shape: Maybe = None, *, kernel_shape: list[int], pads: Ints = None,
    strides: Ints = None,
) -> Tensor:  # fmt: skip
    """The indices count in the result, also if its shape is given."""
    count = len(kernel_shape)
    axes = enumerate(zip(node.sizes(x)[2:], strides or [1] * count, kernel_shape, strict=True))
    plane = [(n - 1) * s + k - sum((pads or [])[at::count]) for at, (n, s, k) in axes]
    sizes = node.numbers(shape) or [*x.sizes()[:2], *plane]
    return reshape(filled(node.aten, [product(sizes)], 0, x.dtype).scatter(0, flatten(indices), flatten(x)), sizes)


def window_positions(node: Node, window: Window) -> list[Tensor]:
    """For each spatial axis, where each tap of each window lies. The axes of the taps come first, then the windows'."""
    count, found = len(window.kernel), []
    for at, (n, k, s, d, reach, (before, after)) in enumerate(
        zip(window.sizes, window.kernel, window.strides, window.dilations, window.reaches, window.pads)
    ):
        starts = iota(node.aten, (n + before + after - reach) // s + 1) * s - before
        found.append(along(iota(node.aten, k) * d, at, 2 * count) + along(starts, count + at, 2 * count))
    return found


@onnx_op("Col2Im")
def columns_to_image(node: Node, x: Tensor, image_shape: Tensor, block_shape: Tensor, **settings: Any) -> Tensor:
    window = Window(node.numbers(image_shape) or [], node.numbers(block_shape) or [], **settings)
    sizes = [n + before + after for n, (before, after) in zip(window.sizes, window.pads)]
    parts = [
        (at + before) * product(sizes[dim + 1 :])
        for dim, (at, (before, _)) in enumerate(zip(window_positions(node, window), window.pads))
    ]
    lead, columns = [x.size(0), x.size(1) // product(window.kernel)], merge_axes(x, 1, 2)
    places = (iota(node.aten, lead[1]) * product(sizes)).unsqueeze(1) + flatten(reduce(operator.add, parts))
    image = filled(node.aten, [lead[0], lead[1] * product(sizes)], 0, x.dtype)
    image = image.index_add(1, reshape(places, [columns.size(1)]), columns)
    return padded(reshape(image, [*lead, *sizes]), [(-before, -after) for before, after in window.pads])


@onnx_op("DeformConv")
def deformable_convolution(
    node: Node, x: Tensor, weight: Tensor, offset: Tensor, bias: Maybe = None, mask: Maybe = None, *, group: int = 1,
    offset_group: int = 1, kernel_shape: Ints = None, **settings: Any,
) -> Tensor:  # fmt: skip
    if x.rank != 4:
        raise Declined("only two spatial axes are supported")
    dtype, (x, weight, offset) = x.dtype, map(unhalved, (x, weight, offset))
    (batch, channels, *image), (rows, columns) = node.sizes(x), offset.sizes()[2:]
    window = Window(image, weight.sizes()[2:], **settings)
    lead, taps = batch * offset_group, product(window.kernel)
    shifts = reshape(offset, [lead, *window.kernel, 2, rows, columns])
    places = [
        ((pick(shifts, 3, at) + base) * 2 + 1) / image[at] - 1 for at, base in enumerate(window_positions(node, window))
    ]
    grid = reshape(stack(places[::-1], 5), [lead, taps, rows * columns, 2])
    samples = reshape(x, [lead, channels // offset_group, *image]).grid_sampler(grid, 0, 0, False)
    samples = samples if mask is None else samples * reshape(mask, [lead, 1, taps, rows * columns])
    depth = channels // group * taps
    result = reshape(weight, [group, weight.size(0) // group, depth]) @ reshape(
        samples, [batch, group, depth, rows * columns]
    )
    result = reshape(result, [batch, weight.size(0), rows, columns])
    return (result if bias is None else result + along(bias, 1, 4)).to(dtype)
