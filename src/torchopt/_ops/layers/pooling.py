"""Max and average pooling over sliding, adaptive and fractional windows, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torchopt._core.facts.records import Rule
from torchopt._ops.common.numeric import scaled, sum_over
from torchopt._ops.common.positions import spread, take, window_positions, windows
from torchopt._ops.rules import windows as windows_rules
from torchopt.api import Builder, Declined, DType, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    along,
    are_static,
    ceil_div,
    expand,
    filled,
    iota,
    larger,
    merge_axes,
    narrow,
    pad_axes,
    per_axis,
    product,
    reshape,
    select,
    shifted,
    smaller,
    split_axis,
    unhalved,
    value_range,
)

Pair = tuple[Tensor, Tensor]
_NOWHERE = 2**31 - 1  # the position of padding


class _Slide(NamedTuple):
    """A window that slides along one axis. `dim` counts from the end."""

    dim: int
    size: Size
    count: Size
    kernel: Size
    stride: Size
    dilation: Size
    padding: Size

    def overhang(self) -> Size:
        """How far the last window reaches beyond the end."""
        reach = (self.count - 1) * self.stride + (self.dilation * (self.kernel - 1) + 1 - self.padding)
        return larger(reach - self.size, 0)

    def cut(self, x: Tensor, behind: int, filler: Any) -> Tensor:
        """`x` with `[count, kernel]` in place of the axis that has `behind` axes after it."""
        dim = x.rank - 1 - behind
        padded = pad_axes(x, {dim: (self.padding, self.overhang())}, filler)
        return windows(padded, dim, self.count, self.kernel, self.stride, self.dilation)


def _slides(
    x: Tensor, rank: int, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[_Slide]:
    slides = []
    settings = (per_axis(values, rank) for values in (kernel, stride or kernel, padding, dilation))
    for dim, width, step, pad, gap in zip(range(-rank, 0), *settings):
        size = x.size(dim)
        room = size + (2 * pad - gap * (width - 1) - 1)
        # In ceil mode, the last window must still start before the padding at the end.
        count = smaller(ceil_div(room, step) + 1, ceil_div(size + pad, step)) if ceil_mode else room // step + 1
        slides.append(_Slide(dim, size, count, width, step, gap, pad))
    return slides


def _max_pool(rank: int, aten: Builder, x: Tensor, *settings: Any) -> Tensor:
    if x.dtype.kind == "quant":
        raise Declined("the input is quantized")
    for slide in _slides(x, rank, *settings):
        x = slide.cut(x, -1 - slide.dim, value_range(x.dtype)[0]).amax([x.rank + slide.dim + 1])
    return x


def _places_of(peaks: Tensor, x: Tensor, cuts: Sequence[Callable[[Tensor, int, Any], Tensor]]) -> Tensor:
    """Where in its plane of `x` each peak lies: the first of equal values, or the last NaN."""
    rank, plane = len(cuts), x.sizes()[-len(cuts) :]
    places = reshape(iota(x.builder, product(plane)), plane)
    for at, cut in enumerate(cuts):
        x, places = cut(x, rank - 1 - at, value_range(x.dtype)[0]), cut(places, rank - 1 - at, _NOWHERE)
    sizes = peaks.sizes()
    peaks = reshape(peaks, [*sizes[:-rank], *(part for size in sizes[-rank:] for part in (size, 1))])
    found = select(x.eq(peaks), places, _NOWHERE)
    kernels = list(range(x.rank - 2 * rank + 1, x.rank, 2))
    return select(x.ne(x), -places, found).amin(kernels).abs() if x.dtype.is_float else found.amin(kernels)


def _max_pool_with_indices(rank: int, aten: Builder, x: Tensor, *settings: Any) -> Pair:
    peaks = aten.op(f"aten.max_pool{rank}d", x, *settings)
    return peaks, _places_of(peaks, x, [slide.cut for slide in _slides(x, rank, *settings)])


def _divisor(x: Tensor, slides: list[_Slide], counts_padding: bool, override: Size | None, dtype: DType) -> Any:
    if override is not None:
        return override
    constant: Size = 1
    varying = None
    for slide in slides:
        margin = slide.padding if counts_padding else 0
        if margin == slide.padding and are_static(margin, overhang := slide.overhang()) and overhang <= margin:
            constant = constant * slide.kernel
            continue
        starts = shifted(scaled(iota(x.builder, slide.count), slide.stride), -slide.padding)
        widths = (starts + slide.kernel).clamp(None, slide.size + margin) - starts.clamp(-margin, None)
        widths = along(widths, 0, -slide.dim)
        varying = widths if varying is None else varying * widths
    return constant if varying is None else scaled(varying, constant).to(dtype)


def _avg_pool(
    rank: int,
    aten: Builder,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    override: Size | None = None,
) -> Tensor:
    slides, sums = _slides(x, rank, kernel, stride, padding, [1], ceil_mode), unhalved(x)
    for slide in slides:
        sums = sum_over(slide.cut(sums, -1 - slide.dim, 0), [x.rank + slide.dim + 1])
    divisor = _divisor(x, slides, counts_padding, override, sums.dtype)
    return (sums.div(divisor, rounding_mode="trunc") if x.dtype.is_integral else sums / divisor).to(x.dtype)


def _avg_pool_backward(rank: int, aten: Builder, grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    kernel, stride, padding, ceil_mode, counts_padding, override = settings
    slides, shares = _slides(x, rank, kernel, stride, padding, [1], ceil_mode), unhalved(grad)
    shares = shares / _divisor(x, slides, counts_padding, override, shares.dtype)
    for slide in slides:
        dim, positions = x.rank + slide.dim, window_positions(x, slide.count, slide.kernel, slide.stride)
        sums = spread(
            _over_taps(shares, dim, slide.kernel), dim, positions, slide.padding + slide.size + slide.overhang()
        )
        shares = narrow(sums, dim, slide.padding, slide.size)
    return shares.to(x.dtype)


def _over_taps(x: Tensor, dim: int, taps: Size) -> Tensor:
    sizes = x.sizes()
    return expand(x.unsqueeze(dim + 1), [*sizes[: dim + 1], taps, *sizes[dim + 1 :]])


def _adaptive_taps(aten: Builder, size: Size, count: Size) -> tuple[Tensor, Tensor, Tensor]:
    """`[count, taps]` tables: the positions in each window, with the last one repeated, and which are no repeats.

    The third result is the width of each window.
    """
    widest = ceil_div(size, count) + 1
    if are_static(size, count) and count:
        widest = ceil_div(size + count - math.gcd(size, count), count)
    edges = iota(aten, count).unsqueeze(1) * size
    starts, lasts = edges // larger(count, 1), (edges + (size - 1)) // larger(count, 1)
    positions = starts + iota(aten, widest)
    return positions.minimum(lasts), positions <= lasts, lasts - starts + 1


def _even_kernel(x: Tensor, counts: Sizes) -> list[int] | None:
    """The kernel of the ordinary pooling that gives these sizes, if there is one."""
    sizes = x.shape[-len(counts) :]
    if None in sizes or not are_static(*counts) or any(not count or size % count for size, count in zip(sizes, counts)):
        return None
    return [size // count for size, count in zip(sizes, counts)]


def _adaptive_avg_pool(rank: int, aten: Builder, x: Tensor, counts: Sizes) -> Tensor:
    counts = per_axis(counts, rank)
    dims = range(x.rank - rank, x.rank)
    if all(count == 1 for count in counts):
        return (sum_over(unhalved(x), dims, keepdim=True) / product(map(x.size, dims))).to(x.dtype)
    if kernel := _even_kernel(x, counts):
        return x if set(kernel) == {1} else aten.op(f"aten.avg_pool{rank}d", x, kernel, kernel, [0] * rank)
    means = unhalved(x)
    for dim, count in zip(dims, counts):
        if count != x.shape[dim]:
            positions, inside, widths = _adaptive_taps(aten, x.size(dim), count)
            taps = select(along(inside, dim, x.rank + 1), take(means, dim, positions), 0)
            means = sum_over(taps, [dim + 1]) / along(widths.squeeze(1), dim, x.rank)
    return means.to(x.dtype)


def _adaptive_avg_pool_backward(rank: int, aten: Builder, grad: Tensor, x: Tensor) -> Tensor:
    shares = unhalved(grad)
    for dim in range(x.rank - rank, x.rank):
        positions, inside, widths = _adaptive_taps(aten, x.size(dim), grad.size(dim))
        taps = select(along(inside, dim, x.rank + 1), shares.unsqueeze(dim + 1) / along(widths, dim, x.rank + 1), 0)
        shares = spread(taps, dim, positions, x.size(dim))
    return shares.to(x.dtype)


def _adaptive_max_pool(rank: int, aten: Builder, x: Tensor, counts: Sizes) -> Pair:
    counts = per_axis(counts, rank)
    if kernel := _even_kernel(x, counts):
        return aten.op(f"aten.max_pool{rank}d_with_indices", x, kernel, kernel, [0] * rank, [1] * rank)
    peaks, cuts = x, []
    for dim, count in enumerate(counts, x.rank - rank):
        positions = iota(aten, x.size(dim)).unsqueeze(0) if count == 1 else _adaptive_taps(aten, x.size(dim), count)[0]
        peaks = peaks.amax([dim], True) if count == 1 else take(peaks, dim, positions).amax([dim + 1])
        cuts.append(lambda x, behind, _filler, positions=positions: take(x, x.rank - 1 - behind, positions))
    return peaks, _places_of(peaks, x, cuts)


def _fractional_max_pool(rank: int, aten: Builder, x: Tensor, kernel: Sizes, counts: Sizes, samples: Tensor) -> Pair:
    kernel, counts, sizes = per_axis(kernel, rank), per_axis(counts, rank), x.sizes()
    batch, plane = sizes[:-rank], sizes[-rank:]
    planes = product(batch)
    samples = reshape(narrow(samples, 0, 0, product(batch[:-1])), [planes, rank, 1])
    starts, taps = filled(aten, [planes, 1], 0, dtypes.INT64), filled(aten, [1], 0, dtypes.INT64)
    for at, (size, width, count) in enumerate(zip(plane, kernel, counts)):
        sample = samples.select(1, 1 - at if rank == 2 else at)  # in 2-D, the width's sample comes first
        step = filled(aten, [], size - width, samples.dtype) / larger(count - 1, 1)
        index = iota(aten, count, samples.dtype)
        own = ((index + sample) * step).to(dtypes.INT64) - (sample * step).to(dtypes.INT64)
        own = select(index.eq(count - 1), size - width, own)
        starts = merge_axes(starts.unsqueeze(2) * size + own.unsqueeze(1), 1, 2)
        taps = merge_axes(taps.unsqueeze(1) * size + iota(aten, width), 0, 2)
    places = starts.unsqueeze(2) + taps
    values = reshape(reshape(x, [planes, product(plane)]).gather(1, merge_axes(places, 1, 2)), places.sizes())
    found = values.amax([2]), places.gather(2, values.argmax(2, True))
    return reshape(found[0], [*batch, *counts]), reshape(found[1], [*batch, *counts])


def _to_places(values: Tensor, places: Tensor, plane: Sizes, add: bool) -> Tensor:
    """Planes of zeros, with each value at its place."""
    aten, dim = values.builder, values.rank - len(plane)
    zeros = filled(aten, [*values.sizes()[:dim], product(plane)], 0, values.dtype)
    operands = zeros, dim, merge_axes(places, dim, len(plane)), merge_axes(values, dim, len(plane))
    flat = aten.op("aten.scatter_reduce.two", *operands, "sum", True) if add else aten.op("aten.scatter.src", *operands)
    return split_axis(flat, dim, plane)


def _max_pool_backward(rank: int, aten: Builder, grad: Tensor, x: Tensor, *operands: Any) -> Tensor:
    return _to_places(grad, operands[-1], x.sizes()[-rank:], add=True)


def _max_unpool(rank: int, aten: Builder, x: Tensor, places: Tensor, plane: Sizes, *_: Any) -> Tensor:
    return _to_places(x, places, plane[-rank:], add=False)


def _register(function: Rule, name: str, ranks: Sequence[int], rule: Rule | None = None, **record: Any) -> None:
    """`function` and `rule` take the number of spatial axes first."""
    for rank in ranks:
        op("aten." + name.format(rank), type_rule=rule and partial(rule, rank), **record)(partial(function, rank))


_register(_max_pool, "max_pool{}d", (1, 2, 3), windows_rules.max_pool, on_demand=True)
declare("aten.max_pool1d", "aten.max_pool3d", traits=Trait.CHANNELS_FIRST | Trait.PICKS)
declare("aten.max_pool2d", traits=Trait.CHANNELS_FIRST | Trait.PICKS | Trait.KEEPS_FORMAT)
_register(
    _max_pool_with_indices, "max_pool{}d_with_indices", (1, 2, 3), windows_rules.max_pool_with_indices, on_demand=True
)
_register(_avg_pool, "avg_pool{}d", (1, 2, 3), windows_rules.avg_pool, on_demand=True)
_register(_avg_pool_backward, "avg_pool{}d_backward", (2, 3), on_demand=True)
_register(_adaptive_avg_pool, "adaptive_avg_pool{}d", (1, 2, 3), windows_rules.adaptive_pool)
_register(_adaptive_avg_pool, "_adaptive_avg_pool{}d", (2, 3), windows_rules.adaptive_pool, on_demand=True)
_register(_adaptive_avg_pool_backward, "_adaptive_avg_pool{}d_backward", (2, 3), on_demand=True)
_register(_adaptive_max_pool, "adaptive_max_pool{}d", (1, 2, 3), windows_rules.adaptive_pool_with_indices)
_register(_fractional_max_pool, "fractional_max_pool{}d", (2, 3))
_register(_max_pool_backward, "max_pool{}d_with_indices_backward", (2, 3), on_demand=True)
_register(_max_pool_backward, "adaptive_max_pool{}d_backward", (2, 3))
_register(_max_pool_backward, "fractional_max_pool{}d_backward", (2, 3))
_register(_max_unpool, "max_unpool{}d", (2, 3), on_demand=True)
declare(
    "aten._adaptive_avg_pool2d_backward", "aten._adaptive_avg_pool3d_backward", "aten.avg_pool2d_backward",
    "aten.avg_pool3d_backward", "aten.max_pool2d_with_indices_backward", "aten.max_pool3d_with_indices_backward",
    type_rule=windows_rules.pooling_backward,
)  # fmt: skip
declare("aten.adaptive_avg_pool2d", traits=Trait.KEEPS_FORMAT)
declare("aten.avg_pool1d", "aten.avg_pool3d", traits=Trait.CHANNELS_FIRST)
declare("aten.avg_pool2d", traits=Trait.CHANNELS_FIRST | Trait.KEEPS_FORMAT)
declare("aten.max_unpool2d", "aten.max_unpool3d", type_rule=windows_rules.max_unpool)
