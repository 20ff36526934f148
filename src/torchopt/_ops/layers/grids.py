"""Sampling at the points of a grid."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from torchopt._ops.common.numeric import sum_over
from torchopt._ops.layers.interpolation import cubic_weight
from torchopt._ops.rules import windows
from torchopt.api import Builder, Declined, Tensor, dtypes, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    along,
    are_static,
    expand,
    filled,
    iota,
    larger,
    merge_axes,
    reshape,
    select,
    shifted,
    stack,
    swap_axes,
)

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _folded_in(points: Tensor, size: Size, padding: int, align_corners: bool) -> Tensor:
    """Coordinates beyond the ends, moved to where the padding takes its values from."""
    if padding == _REFLECTION:
        margin, period = (0, larger(2 * (size - 1), 1)) if align_corners else (0.5, 2 * size)
        turned = shifted(points, margin).abs().fmod(period)
        points = shifted(turned.minimum(period - turned), -margin)
    return points if padding == _ZEROS else points.clamp(0, size - 1)


def _grid_taps(points: Tensor, size: Size, mode: int, padding: int, align_corners: bool) -> tuple[Tensor, Any]:
    """From `[batch, points, 1]` coordinates between -1 and 1, the `[batch, points, taps]` positions and weights."""
    points = (points + 1) * ((size - 1) / 2) if align_corners else (points + 1) * (size / 2) - 0.5
    if mode == _BICUBIC:
        positions = points.floor() + (iota(points.builder, 4, points.dtype) - 1)
        return _folded_in(positions, size, padding, align_corners), cubic_weight((points - positions).abs())
    points = _folded_in(points, size, padding, align_corners)
    if mode == _NEAREST:
        return points.round(), None
    positions = points.floor() + iota(points.builder, 2, points.dtype)
    return positions, 1 - (points - positions).abs()


def _paired(old: Tensor | None, new: Tensor | None, combine: Callable[[Tensor, Tensor], Tensor]) -> Any:
    """Each tap of the earlier axes with each tap of the next."""
    return new if old is None or new is None else merge_axes(combine(old.unsqueeze(3), new.unsqueeze(2)), 2, 2)


def _samples(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> tuple[Any, ...]:
    """For each tap, its place in a flat plane, whether that is inside, and its value; and each axis's weights."""
    if not are_static(mode, padding):
        raise Declined("its modes are known only at run time")
    rank, weights = x.rank - 2, []
    points = merge_axes(grid, 1, rank)
    places = inside = None
    for at in range(rank):
        size, coordinate = x.size(2 + at), rank - 1 - at
        positions, own = _grid_taps(points.narrow(2, coordinate, 1), size, mode, padding, align_corners)
        valid = (positions >= 0) & (positions < size)
        positions = select(valid, positions, 0).to(dtypes.INT64)
        places = _paired(places if places is None else places * size, positions, Tensor.__add__)
        inside = _paired(inside, valid, Tensor.__and__)
        weights.append(own)
    assert places is not None and inside is not None
    planes, flat = [x.size(0), x.size(1)], merge_axes(places, 1, 2)
    flat = expand(flat.unsqueeze(1), [*planes, flat.size(1)])
    values = reshape(merge_axes(x, 2, rank).gather(2, flat), [*planes, *places.sizes()[1:]])
    return flat, inside.unsqueeze(1), select(inside.unsqueeze(1), values, 0), weights


def _weighted(values: Tensor, weights: list[Any]) -> Tensor:
    joint = reduce(lambda old, new: _paired(old, new, Tensor.__mul__), weights)
    return values if joint is None else values * joint.unsqueeze(1)


@op("aten.grid_sampler", type_rule=windows.grid_sampler, on_demand=True, widen_halves=True)
@op("aten.grid_sampler_2d", "aten.grid_sampler_3d", type_rule=windows.grid_sampler, widen_halves=True)
@op("aten._grid_sampler_2d_cpu_fallback", widen_halves=True)
def grid_sampler(aten: Builder, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    *_, values, weights = _samples(x, grid, mode, padding, align_corners)
    return reshape(sum_over(_weighted(values, weights), [3]), [x.size(0), x.size(1), *grid.sizes()[1:-1]])


def _slopes(points: Tensor, size: Size, mode: int, padding: int, align_corners: bool) -> Tensor:
    """The derivative of the weights that `_grid_taps` gives."""
    stretch = (size - 1) / 2 if align_corners else size / 2
    points = (points + 1) * stretch - (0 if align_corners else 0.5)
    if mode == _BICUBIC:
        offsets = points - points.floor() - (iota(points.builder, 4, points.dtype) - 1)
        far = offsets.abs()
        return select(far <= 1, (far * 3.75 - 4.5) * far, (7.5 - far * 2.25) * far - 6) * offsets.sign() * stretch
    slopes = (iota(points.builder, 2, points.dtype) * 2 - 1) * stretch * points.ones_like()
    if padding == _REFLECTION:
        margin, period = (0, larger(2 * (size - 1), 1)) if align_corners else (0.5, 2 * size)
        slopes = select(((points + margin).abs().fmod(period) * 2 < period) ^ (points + margin < 0), slopes, -slopes)
    folded = _folded_in(points, size, padding, align_corners)
    return slopes if padding == _ZEROS else select((folded > 0) & (folded < size - 1), slopes, 0)


@op("aten.grid_sampler_2d_backward", "aten.grid_sampler_3d_backward", widen_halves=True)
def grid_sampler_backward(
    aten: Builder, grad: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, _wanted: Any
) -> tuple[Tensor, Tensor]:
    places, inside, values, weights = _samples(x, grid, mode, padding, align_corners)
    rank = x.rank - 2
    grad, points = merge_axes(grad, 2, rank).unsqueeze(3), merge_axes(grid, 1, rank)
    shares = merge_axes(select(inside, _weighted(grad, weights), 0), 2, 2)
    of_input = reshape(merge_axes(x, 2, rank).zeros_like().scatter_add(2, places, shares), x.sizes())
    if mode == _NEAREST:
        return of_input, grid.zeros_like()
    of_grid = []
    for at in reversed(range(rank)):
        slopes = _slopes(points.narrow(2, rank - 1 - at, 1), x.size(2 + at), mode, padding, align_corners)
        of_grid.append(_weighted(values * grad, [*weights[:at], slopes, *weights[at + 1 :]]).sum([1, 3]))
    return of_input, reshape(stack(of_grid, 2), grid.sizes())


@op("aten.affine_grid_generator", widen_halves=True)
def affine_grid(aten: Builder, theta: Tensor, sizes: Sizes, align_corners: bool) -> Tensor:
    plane = sizes[2:]
    axes = []
    for at, size in reversed(list(enumerate(plane))):
        points = (iota(aten, size, theta.dtype) * 2 - (size - 1)) / larger(size - 1 if align_corners else size, 1)
        axes.append(expand(along(points, at, len(plane)), plane))
    points = merge_axes(stack([*axes, filled(aten, plane, 1, theta.dtype)], len(plane)), 0, len(plane))
    return reshape(points @ swap_axes(theta, 1, 2), [theta.size(0), *plane, len(plane)])
