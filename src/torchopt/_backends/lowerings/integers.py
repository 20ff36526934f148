"""The integer ops that `torch-integer-kernels` makes. They exist only inside `torch-legalize`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.interface import Window
from torchopt._backends.arrays.registry import Site, lowers
from torchopt._backends.lowerings.windows import product_of
from torchopt._core.facts.dtypes import INT32, INT64

_LARGEST_SHIFT = 62


def fixed_point(scales: Sequence[float]) -> tuple[list[int], list[int]]:
    """Multipliers of 31 bits and right shifts. Every target uses these, so that all give the same integers."""
    shifts = [min(31 - math.frexp(scale)[1], _LARGEST_SHIFT) for scale in scales]
    return [min(round(math.ldexp(scale, shift)), 2**31 - 1) for scale, shift in zip(scales, shifts)], shifts


def window_of(weight: Array, stride: list[int], padding: list[int], dilation: list[int], extra: list[int]) -> Window:
    pads = [(amount, amount - more) for amount, more in zip(padding, extra)]
    return Window(weight.shape[2:], stride, dilation, pads)  # type: ignore[arg-type]


@lowers("torch.torchopt.rescale")
def _rescale(site: Site, x: Array, scales: list[float], dim: int, zero: int, new_zero: int) -> Array:
    emit, (multipliers, shifts) = site.emit, fixed_point(scales)
    low, high = emit.extreme("max", site.dtype), emit.extreme("min", site.dtype)

    def by_channel(values: list[int]) -> Array:
        return (
            emit.constant(values, [len(values)], INT64).along(dim, x.rank)
            if values[1:]
            else emit.array(values[0], INT64)
        )

    def scaled(value: Array, multiplier: Array, half: Array, shift: Array) -> Array:
        steps = emit.binary("shr", (value.to(INT64) - zero) * multiplier + half, shift) + new_zero
        return steps.maximum(low).minimum(high).to(site.dtype)

    return emit.map(scaled, x, *map(by_channel, (multipliers, [1 << (shift - 1) for shift in shifts], shifts)))


@lowers("torch.torchopt.table")
def _table(site: Site, x: Array, values: list[int]) -> Array:
    """`values` starts with the result for the lowest integer."""
    table = site.emit.constant(values, [len(values)], site.dtype)
    return site.emit.take(table, 0, site.emit.map(lambda value: value.to(INT32) + len(values) // 2, x))


@lowers("torch.torchopt.product")
def _product(site: Site, left: Array, right: Array, bias: Array | None, left_zero: int, right_zero: int) -> Array:
    emit = site.emit

    def multiply(a: Array, b: Array) -> Array:
        total = emit.matmul(a, b, INT32)
        if left_zero:
            total = total - emit.reduce("add", b.to(INT32) - right_zero, [b.rank - 2], keep=True) * left_zero
        if right_zero:
            total = total - emit.reduce("add", a.to(INT32), [a.rank - 1], keep=True) * right_zero
        return total

    result = product_of(site, left, right, multiply)
    return result if bias is None else result + bias


@lowers("torch.torchopt.convolution")
def _convolution(
    site: Site, x: Array, weight: Array, bias: Array, zero: int, weight_zero: int, transposed: bool, groups: int,
    *geometry: list[int],
) -> Array:  # fmt: skip
    emit, window = site.emit, window_of(weight, *geometry)
    if transposed or weight_zero:
        convolve = emit.convolve_transposed if transposed else emit.convolve
        return convolve(x.to(INT32) - zero, weight.to(INT32) - weight_zero, bias, window, groups)
    if zero:  # the padding holds the zero point too, so its part in every sum is the same
        x = emit.pad(x, [(0, 0), (0, 0), *window.padding], zero)
        window = window._replace(padding=[(0, 0)] * len(window.kernel))
        bias = bias - emit.reduce("add", weight.to(INT32), range(1, weight.rank), keep=False) * zero
    return emit.convolve(x, weight, bias, window, groups)
