"""The products of int8 that `torch-integer-kernels` makes."""

from __future__ import annotations

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.interface import Window
from torchopt._backends.arrays.registry import Site, lowers
from torchopt._backends.lowerings.windows import product_of
from torchopt._core.facts.dtypes import INT32


def window_of(weight: Array, stride: list[int], padding: list[int], dilation: list[int], extra: list[int]) -> Window:
    pads = [(amount, amount - more) for amount, more in zip(padding, extra)]
    return Window(weight.shape[2:], stride, dilation, pads)  # type: ignore[arg-type]


@lowers("torch.torchopt.integer_product")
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


@lowers("torch.torchopt.integer_convolution")
def _convolution(
    site: Site, x: Array, weight: Array, bias: Array, stride: list[int], padding: list[int], dilation: list[int],
    transposed: bool, extra: list[int], groups: int, zero: int, weight_zero: int,
) -> Array:  # fmt: skip
    emit, window = site.emit, window_of(weight, stride, padding, dilation, extra)
    if transposed or weight_zero:
        convolve = emit.convolve_transposed if transposed else emit.convolve
        return convolve(x.to(INT32) - zero, weight.to(INT32) - weight_zero, bias, window, groups)
    if zero:  # the padding holds the zero point too, so its part in every sum is the same
        x = emit.pad(x, [(0, 0), (0, 0), *window.padding], zero)
        window = window._replace(padding=[(0, 0)] * len(window.kernel))
        bias = bias - emit.reduce("add", weight.to(INT32), range(1, weight.rank), keep=False) * zero
    return emit.convolve(x, weight, bias, window, groups)
