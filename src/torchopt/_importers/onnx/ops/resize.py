"""Resizing, one axis at a time, and sampling at the points of a grid."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Maybe, Node, Number, checked_axis, chosen
from torchopt._ops.common.numeric import result_dtype, sum_over
from torchopt.api import Declined, DType, Scalar, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    filled,
    flatten,
    iota,
    repeat_each,
    same_size,
    select,
    split_axis,
    unhalved,
    value_range,
)

_TIE = 1e-6  # a coordinate this near to a half is a tie that float32 has missed


class _Known(np.ndarray):
    """Numbers that are known now, with the methods of `Tensor` that the formulas below use."""

    floor, ceil, abs = (lambda x, f=f: f(x) for f in (np.floor, np.ceil, np.abs))

    def unsqueeze(self, dim: int) -> Any:
        return np.expand_dims(self, dim)


class _Axis:
    """Where each element of the result lies in the input. With static sizes, all of that is worked out here."""

    def __init__(self, node: Node, size: Number, count: Number, scale: Number, region: Sequence[Number]) -> None:
        self.aten, self.size, self.count = node.aten, size, count
        self.is_static = not any(isinstance(number, Scalar) for number in (size, count, scale, *region))
        self.length, self.start, self.end = map(self.lifted, (size, *region))
        self.scale = self.lifted(count) / self.length if scale is None else self.lifted(scale)

    def lifted(self, number: Number) -> Any:
        return (
            np.full([1], number, np.float32).view(_Known)
            if self.is_static
            else filled(self.aten, [1], number, dtypes.FLOAT32)
        )

    def counting(self, count: Number) -> Any:
        return (
            np.arange(count, dtype=np.float32).view(_Known)
            if self.is_static
            else iota(self.aten, count).to(dtypes.FLOAT32)
        )

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return (
            np.where(condition, a, b).astype(np.float32).view(_Known)
            if self.is_static
            else select(condition, a, b, dtypes.FLOAT32)
        )

    def tensor(self, numbers: Any, dtype: DType) -> Tensor:
        return self.aten.constant(np.asarray(numbers), dtype) if self.is_static else numbers.to(dtype)

    def indices(self, positions: Any) -> Tensor:
        inside = self.where(positions < 0, 0, self.where(positions > self.length - 1, self.length - 1, positions))
        return self.tensor(inside, dtypes.INT64)

    def coordinates(self, mode: str) -> Any:
        at, last, count = self.counting(self.count), self.length - 1, self.lifted(self.count)
        is_long = count > 1
        steps = self.where(is_long, count - 1, 1)
        centered = (at + 0.5) / self.scale - 0.5
        formulas = {
            "half_pixel": lambda: centered,
            "half_pixel_symmetric": lambda: centered + self.length / 2 * (1 - count / (self.scale * self.length)),
            "pytorch_half_pixel": lambda: self.where(is_long, centered, 0),
            "align_corners": lambda: self.where(is_long, at * last / steps, 0),
            "asymmetric": lambda: at / self.scale,
            "tf_half_pixel_for_nn": lambda: self.where((self.scale - 1).abs() > 0, (at + 0.5) / self.scale, at),
            "tf_crop_and_resize": lambda: self.where(
                is_long,
                self.start * last + at * (self.end - self.start) * last / steps,
                at + (self.start + self.end) * last / 2,
            ),
        }
        return chosen("coordinate_transformation_mode", mode, formulas)()

    def nearest(self, centers: Any, mode: str | None) -> Any:
        """Before opset 11 there is no mode, and the rounding goes up when shrinking."""
        if mode is None:
            return self.where(self.scale < 1, centers.ceil(), centers.floor())
        if mode in ("floor", "ceil"):
            return centers.floor() if mode == "floor" else centers.ceil()
        half = chosen("nearest_mode", mode, {"round_prefer_floor": 0.5 + _TIE, "round_prefer_ceil": 0.5 - _TIE})
        return centers.floor() + self.where(centers - centers.floor() > half, 1, 0)


def _kernel(axis: _Axis, distance: Any, cubic: float | None) -> Any:
    if cubic is None:
        return axis.where(distance < 1, 1 - distance, 0)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * cubic
    return axis.where(distance < 1, near, axis.where(distance < 2, far, 0))


def _interpolated(
    x: Tensor, dim: int, axis: _Axis, centers: Any, cubic: float | None, antialias: int, excludes: int
) -> Tensor:
    shrink: Any = axis.where(axis.scale < 1, axis.scale, 1) if antialias else 1.0
    reach = 1 if cubic is None else 2
    radius: Number = reach
    if antialias:
        wide: Any = (reach / shrink).ceil()
        radius = int(wide[0]) if axis.is_static else axis.aten.op("aten.Int.Tensor", wide.to(dtypes.INT64))
    positions = centers.floor().unsqueeze(1) + (axis.counting(2 * radius) + (1 - radius))
    weights = _kernel(axis, (positions - centers.unsqueeze(1)).abs() * shrink, cubic)
    if excludes:
        weights = axis.where((positions < 0) | (positions > axis.length - 1), 0, weights)
    if excludes or antialias:
        weights = weights / (weights.sum(1) if axis.is_static else weights.sum([1])).unsqueeze(1)
    taps = split_axis(x.index_select(dim, flatten(axis.indices(positions))), dim, [axis.count, 2 * radius])
    return sum_over(taps * along(axis.tensor(weights, x.dtype), dim, x.rank + 1), [dim + 1])


def _scaled_size(node: Node, size: Number, scale: Number) -> Number:
    """The product is rounded to float32, so that 10 times 0.7 is 7."""
    if not isinstance(scale, Scalar) and (ratio := float(scale).as_integer_ratio())[1] <= 1024:
        return size * ratio[0] // ratio[1]
    exact = filled(node.aten, [], size, dtypes.FLOAT32) * filled(node.aten, [], scale, dtypes.FLOAT32)
    return node.number(exact.to(dtypes.INT64))


@onnx_op("Resize")
def resize(
    node: Node, x: Tensor, *inputs: Maybe, mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor", cubic_coeff_a: float = -0.75, exclude_outside: int = 0,
    antialias: int = 0, extrapolation_value: float = 0.0, axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:  # fmt: skip
    mapping, rounding = (coordinate_transformation_mode, nearest_mode) if node.opset >= 11 else ("asymmetric", None)
    inputs = inputs if node.opset >= 11 else (None, *inputs)
    cubic = chosen("mode", mode, {"nearest": None, "linear": None, "bilinear": None, "cubic": cubic_coeff_a})
    regions, scales, counts = (node.numbers(each) for each in [*inputs, None, None][:3])
    dims, crops = [checked_axis(dim, x.rank) for dim in axes or range(x.rank)], mapping == "tf_crop_and_resize"
    sizes = [node.sizes(x)[dim] for dim in dims]
    if counts and keep_aspect_ratio_policy != "stretch":
        choice = chosen(
            "keep_aspect_ratio_policy", keep_aspect_ratio_policy, {"not_larger": "min", "not_smaller": "max"}
        )
        ratios = [node.compute("div", count, size) for count, size in zip(counts, sizes)]
        scales = [reduce(partial(node.compute, choice), ratios)] * len(dims)
        counts = [node.compute("Int", scales[0] * size + 0.5 + _TIE) for size in sizes]
    elif counts:
        scales = [None] * len(dims)
    elif scales:
        counts = [_scaled_size(node, size, scale) for size, scale in zip(sizes, scales)]
    if not counts or not scales or len(counts) != len(dims):
        raise Declined("it needs a scale or a size for each axis")
    result = x if mode == "nearest" else unhalved(x if x.dtype.is_float else x.to(dtypes.FLOAT32))
    for at, (dim, size, count, scale) in enumerate(zip(dims, sizes, counts, scales)):
        region = regions[at :: len(dims)] if regions and crops else (0, 1)
        if same_size(size, count) and scale in (None, 1) and tuple(region) == (0, 1):
            continue
        times = count // size if scale is None and size != 0 and same_size(count // size * size, count) else scale
        if (mode, mapping, rounding or "floor") == ("nearest", "asymmetric", "floor") and times in range(1, 1025):
            result = repeat_each(result, dim, int(times))
            continue
        axis = _Axis(node, size, count, scale, region)
        centers = axis.coordinates(mapping)
        if mode == "nearest":
            result = result.index_select(dim, axis.indices(axis.nearest(centers, rounding)))
        else:
            result = _interpolated(result, dim, axis, centers, cubic, antialias, exclude_outside)
        if crops:
            outside = axis.tensor((centers < 0) | (centers > axis.length - 1), dtypes.BOOL)
            result = select(along(outside, dim, x.rank), extrapolation_value, result)
    if result.dtype.is_float and not x.dtype.is_float:
        # The standard does not say how to round. onnxruntime truncates what is plainly linear.
        result = result.round() if antialias or cubic is not None else (result * (1 + _TIE)).trunc()
        result = result.clamp(*value_range(x.dtype))
    return result.to(x.dtype)


@onnx_op("Upsample")
def upsample(node: Node, x: Tensor, given: Maybe = None, *, mode: str = "nearest", scales: Any = None) -> Tensor:
    return resize(node, x, node.aten.constant(scales, dtypes.FLOAT32) if given is None else given, mode=mode)


@onnx_op("GridSample")
@onnx_op("GridSample", domain=MICROSOFT)
def grid_sample(
    node: Node, x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    how = chosen("mode", mode.removeprefix("bi"), {"linear": 0, "nearest": 1, "cubic": 2})
    padding = chosen("padding_mode", padding_mode, {"zeros": 0, "border": 1, "reflection": 2})
    dtype = result_dtype(unhalved(x), unhalved(grid))
    return x.to(dtype).grid_sampler(grid.to(dtype), how, padding, bool(align_corners)).to(x.dtype)


@onnx_op("AffineGrid")
def affine_grid(node: Node, theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    return node.aten.op("aten.affine_grid_generator", theta, node.numbers(size), bool(align_corners))
