"""Resizing, one axis at a time, and sampling at the points of a grid."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from torchopt._ops.common.numeric import sum_over
from torchopt._ops.common.positions import spread, take
from torchopt._ops.rules import windows
from torchopt.api import Builder, Declined, DType, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    along,
    are_static,
    filled,
    iota,
    larger,
    per_axis,
    repeat_each,
    same_size,
    select,
    shifted,
    smaller,
    stack,
    unhalved,
)

Taps = list[tuple[Tensor, Tensor | None]]  # positions along one axis, and their weights


class _Axis(NamedTuple):
    """One axis that is resized from `size` to `count`, with coordinates in `dtype`."""

    aten: Builder
    size: Size
    count: Size
    factor: Any
    align_corners: bool
    dtype: DType

    def step(self) -> Any:
        """The distance in the input between neighbours of the output."""
        if self.align_corners:
            return (self.size - 1) / larger(self.count - 1, 1)
        if self.factor is not None and (not are_static(self.factor) or self.factor > 0):
            return 1 / self.factor
        return self.size / self.count

    def centers(self) -> Tensor:
        """Where each output element lies in the input, whose elements lie at the integers."""
        index = iota(self.aten, self.count, self.dtype)
        return index * self.step() if self.align_corners else (index + 0.5) * self.step() - 0.5

    def clamped(self, positions: Tensor) -> Tensor:
        return positions.to(dtypes.INT64).clamp(0, self.size - 1)


def _nearest(axis: _Axis, offset: float = 0) -> Taps:
    return [(axis.clamped(shifted(iota(axis.aten, axis.count, axis.dtype), offset) * axis.step()), None)]


def _nearest_exact(axis: _Axis) -> Taps:
    return _nearest(axis, 0.5)


def _linear(axis: _Axis) -> Taps:
    centers = axis.centers().clamp(0, None)
    if not are_static(axis.size, axis.count) and axis.factor is not None:  # an axis that keeps its size is copied
        keeps = filled(axis.aten, [], axis.size, dtypes.INT64).eq(axis.count)
        centers = select(keeps, iota(axis.aten, axis.count, axis.dtype), centers)
    below = axis.clamped(centers)
    fraction = (centers - below).clamp(0, 1)
    return [(below, 1 - fraction), (axis.clamped(below + 1), fraction)]


def cubic_weight(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys' kernel, for distances from 0 to 2."""
    near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1
    return select(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * slope)


def _cubic(axis: _Axis) -> Taps:
    centers = axis.centers().unsqueeze(1)
    positions = centers.floor() + (iota(axis.aten, 4, axis.dtype) - 1)
    return [(axis.clamped(positions), cubic_weight((centers - positions).abs()))]


def _antialiased(radius: int, kernel: Callable[[Tensor], Tensor]) -> Callable[[_Axis], Taps]:
    def taps(axis: _Axis) -> Taps:
        aten, step = axis.aten, axis.step()
        if axis.align_corners and axis.count == 1:
            step = 0.0
        stretch = filled(aten, [], step, axis.dtype).clamp(1, None)
        widest = math.ceil(max(step, 1)) if are_static(step) else aten.op("aten.Int.float", step) + 1
        centers = ((iota(aten, axis.count, axis.dtype) + 0.5) * step).unsqueeze(1)
        first = (centers - stretch * radius + 0.5).floor().clamp(0, None)
        positions = first + iota(aten, 2 * radius * widest + 1, axis.dtype)
        distance = ((positions - centers + 0.5) / stretch).abs()
        weights = select((distance < radius) & (positions < axis.size), kernel(distance), 0)
        sums = sum_over(weights, [1], keepdim=True)
        return [(axis.clamped(positions), weights / select(sums.eq(0), 1, sums))]

    return taps


def _lanczos_weight(distance: Tensor) -> Tensor:
    return distance.sinc() * (distance / 3).sinc()


_MODES: dict[str, Callable[[_Axis], Taps]] = {
    "upsample_nearest{}d": _nearest,
    "_upsample_nearest_exact{}d": _nearest_exact,
    "upsample_linear1d": _linear,
    "upsample_bilinear2d": _linear,
    "upsample_trilinear3d": _linear,
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": _antialiased(1, lambda distance: 1 - distance),
    "_upsample_bicubic2d_aa": _antialiased(2, lambda distance: cubic_weight(distance, -0.5)),
    "_upsample_lanczos2d_aa": _antialiased(3, _lanczos_weight),
}
_PICKING = (_nearest, _nearest_exact)


def _axes(x: Tensor, mode: Callable[[_Axis], Taps], sizes: Sizes, counts: Sizes, settings: Sizes) -> list[_Axis]:
    align_corners, *factors = (False, *settings) if mode in _PICKING else settings
    in_fixed_point = mode not in _PICKING and x.dtype is dtypes.UINT8
    if not (mode in _PICKING or x.dtype.is_float or in_fixed_point):
        raise Declined(f"interpolation of {x.dtype.torch_name} is not supported, except to the nearest element")
    dtype = dtypes.FLOAT64 if x.dtype is dtypes.FLOAT64 or in_fixed_point else dtypes.FLOAT32
    return [_Axis(x.builder, *each, align_corners, dtype) for each in zip(sizes, counts, factors)]


def _resize_bytes(x: Tensor, dim: int, taps: Taps) -> Tensor:
    """Resizes uint8 as PyTorch does: with weights of 15 bits, and rounded to bytes after each axis."""
    aten = x.builder
    positions, weights = (parts[0] if len(parts) == 1 else stack(parts, 1) for parts in zip(*taps))
    # The weights of taps that were clamped to one place are added up before they are rounded.
    same = positions.unsqueeze(2).eq(positions.unsqueeze(1))
    is_first = same.to(dtypes.INT8).argmax(2).eq(iota(aten, positions.size(1)))
    weights = select(is_first, sum_over(select(same, weights.unsqueeze(1), 0), [2]), 0)
    scales = aten.constant([2.0**bits for bits in range(1, 23)], weights.dtype)
    unit = select(scales * weights.amax([0, 1]) + 0.5 < 2**15, scales, 1).amax([0])
    weights = (weights * unit + select(weights < 0, filled(aten, [], -0.5, weights.dtype), 0.5)).to(dtypes.INT32)
    sums = sum_over(take(x, dim, positions).to(dtypes.INT32) * along(weights, dim, x.rank + 1), [dim + 1])
    unit = unit.to(dtypes.INT32)
    return ((sums + unit // 2) // unit).clamp(0, 255).to(dtypes.UINT8)


def _resize_axis(x: Tensor, dim: int, axis: _Axis, mode: Callable[[_Axis], Taps]) -> Tensor:
    if same_size(axis.size, axis.count) and (mode is _linear or axis.factor in (None, 1)):
        return x
    if mode in _PICKING and are_static(axis.size, axis.count, axis.factor):
        times = axis.count // axis.size
        if times in (2, 4, 8, 16) and axis.step() == 1 / times and axis.count == times * axis.size:
            return repeat_each(x, dim, times)
    if mode not in _PICKING and x.dtype is dtypes.UINT8:
        return x if same_size(axis.size, axis.count) else _resize_bytes(x, dim, mode(axis))
    result = None
    for positions, weights in mode(axis):
        term = take(x, dim, positions)
        if weights is not None:
            term = sum_over(term * along(weights, dim, term.rank), range(dim + 1, dim + positions.rank))
        result = term if result is None else result + term
    assert result is not None
    return result


def _scaled_size(size: Any, factor: Any) -> Size:
    if are_static(size, factor):
        return math.floor(size * factor)
    if are_static(factor) and float(factor * 1024).is_integer():  # in integers, it stays a size that targets know
        above, below = float(factor).as_integer_ratio()
        return size * above // below
    exact = size * factor
    return exact.builder.op("aten.Int.float", exact.to_float())


def _scaled_sizes(x: Tensor, factors: Sizes) -> list[Size]:
    return list(map(_scaled_size, x.sizes()[2:], factors))


def _register(name: str, mode: Callable[[_Axis], Taps], rank: int) -> None:
    def resize(aten: Builder, x: Tensor, counts: Sizes, *settings: Any) -> Tensor:
        result = x if mode in _PICKING else unhalved(x)
        axes = _axes(x, mode, x.sizes()[2:], per_axis(counts, rank), settings)
        for dim in reversed(range(rank)):
            result = _resize_axis(result, dim + 2, axes[dim], mode)
        return result.to(x.dtype)

    def resize_by_lists(aten: Builder, x: Tensor, counts: Sizes | None, *settings: Any) -> Tensor:
        *align_corners, factors = settings
        if counts is not None:
            return aten.op(name, x, counts, *align_corners)
        factors = per_axis(factors, rank)
        return aten.op(name, x, _scaled_sizes(x, factors), *align_corners, *factors)

    def backward(aten: Builder, grad: Tensor, counts: Sizes, sizes: Sizes, *settings: Any) -> Tensor:
        result = unhalved(grad)
        for dim, axis in enumerate(_axes(grad, mode, sizes[2:], counts, settings), 2):
            terms = []
            for positions, weights in mode(axis):
                shares = result.unsqueeze(dim + 1) if positions.rank == 2 else result
                shares = shares if weights is None else shares * along(weights, dim, shares.rank)
                terms.append(spread(shares, dim, positions, axis.size))
            result = sum(terms[1:], terms[0])
        return result.to(grad.dtype)

    traits = Trait.KEEPS_FORMAT if rank == 2 else Trait.NONE
    op(name, type_rule=windows.resample, traits=traits, on_demand=name in _IN_THE_DIALECT)(resize)
    op(
        name + ".vec", type_rule=windows.resample_by_either, traits=traits, on_demand=name == "aten.upsample_bilinear2d"
    )(resize_by_lists)
    op(name + "_backward", on_demand=name == "aten.upsample_nearest2d")(backward)


_IN_THE_DIALECT = ("aten.upsample_nearest1d", "aten.upsample_nearest2d", "aten.upsample_bilinear2d")
for _name, _mode in _MODES.items():
    for _rank in (1, 2, 3):
        if f"{_rank}d" in _name.format(_rank):
            _register("aten." + _name.format(_rank), _mode, _rank)


# The library's ONNX frontend spells the attributes of `Resize` in the mode.
_ONNX_MODE = re.compile(
    r"(?P<kind>nearest|cubic|(bi|tri)?linear)(_(?P<coordinates>asymmetric|align_corners|(pytorch_)?half_pixel))?"
    r"(,(?P<rounding>(round_prefer_)?(floor|ceil)))?"
)
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": lambda x: x.floor(),
    "ceil": lambda x: x.ceil(),
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
}


def _resize_as_onnx(
    x: Tensor, counts: Sizes, factors: Sizes | None, kind: str, coordinates: str | None, rounding: str
) -> Tensor:
    if kind != "nearest" and not x.dtype.is_float:
        raise Declined(f"interpolation of {x.dtype.torch_name} is not supported, except to the nearest element")
    coordinates = coordinates or ("asymmetric" if kind == "nearest" else "half_pixel")

    def taps(axis: _Axis) -> Taps:
        index, factor = iota(axis.aten, axis.count, axis.dtype), axis.factor
        factor = axis.count / axis.size if factor is None else factor
        if coordinates == "align_corners":
            centers = index * (axis.size - 1) / larger(axis.count - 1, 1)
        else:
            centers = index / factor if coordinates == "asymmetric" else (index + 0.5) / factor - 0.5
        if coordinates == "pytorch_half_pixel":
            centers = centers * smaller(axis.count - 1, 1)
        if kind == "nearest":
            return [(axis.clamped(_ROUNDINGS[rounding](centers)), None)]
        reach = 2 if kind == "cubic" else 1
        positions = centers.floor().unsqueeze(1) + (iota(axis.aten, 2 * reach, axis.dtype) - (reach - 1))
        distance = (centers.unsqueeze(1) - positions).abs()
        return [(axis.clamped(positions), cubic_weight(distance) if kind == "cubic" else 1 - distance)]

    result = x.to(dtypes.INT32) if x.dtype is dtypes.UINT8 else unhalved(x)  # bytes would get PyTorch's fixed point
    dtype = dtypes.FLOAT64 if x.dtype is dtypes.FLOAT64 else dtypes.FLOAT32
    for dim, (count, factor) in enumerate(zip(counts, factors or [None] * len(counts)), 2):
        result = _resize_axis(result, dim, _Axis(x.builder, x.size(dim), count, factor, False, dtype), taps)
    return result.to(x.dtype)


@op("aten.__interpolate.size_list_scale_list", type_rule=windows.interpolate, on_demand=True)
@op("aten.__interpolate", "aten.__interpolate.size_list", "aten.__interpolate.scale_list")
def interpolate(
    aten: Builder,
    x: Tensor,
    counts: Any,
    factors: Any,
    mode: str,
    align_corners: bool | None,
    recompute: bool | None,
    antialias: bool,
) -> Tensor:
    rank = x.rank - 2
    if counts is None:
        factors = per_axis(factors if isinstance(factors, list) else [factors], rank)
        counts = _scaled_sizes(x, factors)
    else:
        counts, factors = per_axis(counts if isinstance(counts, list) else [counts], rank), None
    if mode == "area":
        return aten.op(f"aten.adaptive_avg_pool{rank}d", x, counts)
    name = f"_upsample_{mode}{rank}d_aa" if antialias else f"upsample_{mode}{rank}d"
    settings = [bool(align_corners)]
    if mode in ("nearest", "nearest-exact"):
        name, settings = f"upsample_nearest{rank}d" if mode == "nearest" else f"_upsample_nearest_exact{rank}d", []
    elif name not in _MODES and (found := _ONNX_MODE.fullmatch(mode)):
        coordinates = "align_corners" if align_corners else found["coordinates"]
        return _resize_as_onnx(x, counts, factors, found["kind"], coordinates, found["rounding"] or "floor")
    elif name not in _MODES:
        raise Declined(f"the mode `{mode}` is not one of PyTorch's for {rank} spatial axes")
    return aten.op("aten." + name, x, counts, *settings, *(factors if factors and recompute is False else ()))


declare("aten.upsample_nearest2d_backward", type_rule=windows.resample_backward)
