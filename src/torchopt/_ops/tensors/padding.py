"""Padding in all its modes, and images cut into columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torchopt._ops.common.positions import spread, take, window_positions, windows
from torchopt._ops.rules import arranging
from torchopt._ops.rules import windows as windows_rules
from torchopt.api import Builder, Declined, Tensor, Trait, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    are_static,
    expand,
    iota,
    join,
    larger,
    narrow,
    pad_axes,
    per_axis,
    permute,
    reshape,
    shifted,
    sizes_with,
    stack,
)

Source = Callable[[Tensor, Size], Tensor]  # where the element at each position, also beyond the ends, comes from


def _reflected(positions: Tensor, size: Size) -> Tensor:
    return (size - 1) - (positions.abs() - (size - 1)).abs()


def _replicated(positions: Tensor, size: Size) -> Tensor:
    return positions.clamp(0, size - 1)


def _padded_axes(x: Tensor, amounts: Sizes) -> Iterator[tuple[int, Size, Size]]:
    for at in range(len(amounts) // 2):
        if (amounts[2 * at], amounts[2 * at + 1]) != (0, 0):
            yield x.rank - 1 - at, amounts[2 * at], amounts[2 * at + 1]


def _sources(x: Tensor, dim: int, before: Size, after: Size, source: Source) -> Tensor:
    size = x.size(dim)
    return source(shifted(iota(x.builder, size + before + after), -before), size)


def _pad(x: Tensor, amounts: Sizes, source: Source, margin: Callable[[Tensor, int, int, bool], Tensor]) -> Tensor:
    """Joins margins to `x` where their widths are constants, which spares a gather of the whole tensor."""
    for dim, before, after in _padded_axes(x, amounts):
        if are_static(before, after) and min(before, after) >= 0:
            front = [margin(x, dim, before, True)] if before else []
            x = join([*front, x, *([margin(x, dim, after, False)] if after else [])], dim)
        else:
            x = take(x, dim, _sources(x, dim, before, after, source))
    return x


@op("aten.reflection_pad1d", "aten.reflection_pad2d", "aten.reflection_pad3d", type_rule=arranging.pad, on_demand=True)
def reflection_pad(aten: Builder, x: Tensor, amounts: Sizes) -> Tensor:
    def margin(x: Tensor, dim: int, width: int, front: bool) -> Tensor:
        strip = narrow(x, dim, 1 if front else x.size(dim) - (width + 1), width)
        return strip.flip([dim]) if width > 1 else strip

    return _pad(x, amounts, _reflected, margin)


@op(
    "aten.replication_pad1d",
    "aten.replication_pad2d",
    "aten.replication_pad3d",
    type_rule=arranging.pad,
    on_demand=True,
)
def replication_pad(aten: Builder, x: Tensor, amounts: Sizes) -> Tensor:
    def margin(x: Tensor, dim: int, width: int, front: bool) -> Tensor:
        edge = narrow(x, dim, 0 if front else x.size(dim) - 1, 1)
        return expand(edge, sizes_with(edge, dim, width))

    return _pad(x, amounts, _replicated, margin)


@op("aten._pad_circular", type_rule=arranging.pad)
def circular_pad(aten: Builder, x: Tensor, amounts: Sizes) -> Tensor:
    def margin(x: Tensor, dim: int, width: int, front: bool) -> Tensor:
        return narrow(x, dim, x.size(dim) - width if front else 0, width)

    for dim, before, after in _padded_axes(x, amounts):  # what is cut off does not wrap around
        start, cut = larger(-before, 0), larger(-after, 0)
        x = x if start == cut == 0 else narrow(x, dim, start, x.size(dim) - start - cut)
    return _pad(x, [larger(amount, 0) for amount in amounts], lambda positions, size: positions % size, margin)


@op("aten.pad", type_rule=arranging.pad, traits=Trait.KEEPS_CONTIGUOUS)
@op("aten._pad_enum")
def pad(aten: Builder, x: Tensor, amounts: Sizes, mode: Any, value: Any) -> Tensor:
    if isinstance(mode, int):
        mode = ("reflect", "replicate", "circular", "constant")[mode]
    if mode == "constant":
        return aten.op("aten.constant_pad_nd", x, amounts, 0 if value is None else value)
    if mode == "circular":
        return circular_pad(aten, x, amounts)
    kind = {"reflect": "reflection", "replicate": "replication"}.get(mode)
    if kind is None or not isinstance(amounts, list):
        raise Declined("the mode is not constant, reflect, replicate or circular, or the padded axes are unknown")
    if len(amounts) in (2, 4, 6) and x.rank - len(amounts) // 2 in (1, 2):
        return aten.op(f"aten.{kind}_pad{len(amounts) // 2}d", x, amounts)
    return (reflection_pad if mode == "reflect" else replication_pad)(aten, x, amounts)


def _pad_backward(source: Source) -> Any:
    def backward(aten: Builder, grad: Tensor, x: Tensor, amounts: Sizes) -> Tensor:
        for dim, before, after in _padded_axes(x, amounts):
            grad = spread(grad, dim, _sources(x, dim, before, after, source), x.size(dim))
        return grad

    return backward


op(*(f"aten.reflection_pad{rank}d_backward" for rank in (1, 2, 3)))(_pad_backward(_reflected))
op(*(f"aten.replication_pad{rank}d_backward" for rank in (1, 2, 3)))(_pad_backward(_replicated))


@op("aten.pad_sequence")
def pad_sequence(aten: Builder, sequences: list[Tensor], batch_first: bool, value: Any, side: str) -> Tensor:
    longest: Size = 0
    for x in sequences:
        longest = larger(longest, x.size(0))
    gaps = [longest - x.size(0) for x in sequences]
    padded = [pad_axes(x, {0: (0, gap) if side == "right" else (gap, 0)}, value) for x, gap in zip(sequences, gaps)]
    return stack(padded, 0 if batch_first else 1)


def _patches(sizes: Sizes, *settings: Sizes) -> list[tuple[Size, ...]]:
    """For the height and the width: the number of windows, and the kernel, stride, dilation and padding."""
    return [
        ((size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1, kernel, stride, dilation, pad)
        for size, kernel, dilation, pad, stride in zip(sizes, *(per_axis(values, 2) for values in settings))
    ]


@op("aten.im2col", type_rule=windows_rules.im2col)
def im2col(aten: Builder, x: Tensor, *settings: Sizes) -> Tensor:
    *batch, channels, height, width = x.sizes()
    rows, columns = _patches([height, width], *settings)
    at = len(batch) + 1
    x = pad_axes(x, {at: (rows[4], rows[4]), at + 1: (columns[4], columns[4])})
    x = windows(windows(x, at + 1, *columns[:4]), at, *rows[:4])
    x = permute(x, [*range(at), at + 1, at + 3, at, at + 2])
    return reshape(x, [*batch, channels * (rows[1] * columns[1]), rows[0] * columns[0]])


@op("aten.col2im", type_rule=windows_rules.col2im)
def col2im(aten: Builder, x: Tensor, sizes: Sizes, *settings: Sizes) -> Tensor:
    sizes, batch = per_axis(sizes, 2), x.sizes()[:-2]
    rows, columns = _patches(sizes, *settings)
    at = len(batch) + 1
    x = reshape(x, [*batch, x.size(-2) // (rows[1] * columns[1]), rows[1], columns[1], rows[0], columns[0]])
    x = permute(x, [*range(at), at + 2, at, at + 3, at + 1])
    for dim, size, (*window, pad) in ((at, sizes[0], rows), (at + 1, sizes[1], columns)):
        x = narrow(spread(x, dim, window_positions(x, *window), size + 2 * pad), dim, pad, size)
    return x
