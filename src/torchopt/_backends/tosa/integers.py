"""The integer ops that `torch-integer-kernels` makes, as those of TOSA's integer profile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.interface import Window
from torchopt._backends.arrays.registry import Lowerings, Site
from torchopt._backends.lowerings import integers
from torchopt._backends.lowerings.windows import product_of
from torchopt._backends.tosa.conform import MOVEMENT
from torchopt._backends.tosa.emit.windows import convolution
from torchopt._backends.tosa.emitter import TosaEmitter
from torchopt._core.facts.dtypes import INT8, INT32, DType
from torchopt._core.facts.sizes import product
from torchopt._core.ir.graph import Attr

lowers = Lowerings()


def _emitter(site: Site) -> TosaEmitter:
    assert isinstance(site.emit, TosaEmitter)
    return site.emit


@contextlib.contextmanager
def _with_zero_points(site: Site, *zeros: int) -> Iterator[TosaEmitter]:
    emit = _emitter(site)
    emit.zero_points = zeros[0], zeros[1]
    try:
        yield emit
    finally:
        emit.zero_points = None


@lowers("torch.torchopt.rescale")
def _rescale(site: Site, x: Array, scales: list[float], dim: int, zero: int, new_zero: int) -> Array:
    emit = _emitter(site)
    emit.wraps = False
    if zero and x.dtype is not INT8:  # only int8 may have a zero point
        x, zero = x.to(INT32) - zero, 0

    def rescaled(y: Array, dtype: DType, offset: int) -> Array:
        multipliers, shifts = integers.fixed_point(scales)
        operands = [emit.constant(multipliers, [len(scales)], INT32), emit.constant(shifts, [len(scales)], INT8)]
        operands += [emit.full([1], zero, y.dtype), emit.full([1], offset, dtype)]
        flags = {"scale32": True, "per_channel": len(scales) > 1, "input_unsigned": False, "output_unsigned": False}
        rounding = {"rounding_mode": Attr("#tosa.rounding_mode<SINGLE_ROUND>")}
        return emit.op("tosa.rescale", [y, *operands], y.shape, dtype, flags | rounding)

    def convert(y: Array) -> Array:
        if site.dtype is INT8 or not new_zero:
            return rescaled(y, site.dtype, new_zero)
        steps = rescaled(y, INT32, 0) + new_zero
        return steps.maximum(emit.extreme("max", site.dtype)).minimum(emit.extreme("min", site.dtype)).to(site.dtype)

    if scales[1:]:
        return convert(x.move(dim, -1)).move(x.rank - 1, dim)
    return convert(x)


@lowers("torch.torchopt.table")
def _table(site: Site, x: Array, values: list[int]) -> Array:
    emit = _emitter(site)
    table = emit.constant(values, [len(values)], site.dtype)
    if not (x.dtype is site.dtype is INT8):  # TOSA's table for int16 interpolates
        return emit.take(table, 0, x.to(INT32) + len(values) // 2)
    return emit.op("tosa.table", [x, table], x.shape, INT8)


@lowers("torch.torchopt.product")
def _product(site: Site, left: Array, right: Array, bias: Array | None, *zeros: int) -> Array:
    with _with_zero_points(site, *zeros) as emit:
        source = emit.value_of(right).producer
        while source is not None and source.name in MOVEMENT:
            source = source.operands[0].producer
        if right.rank != 2 or source is None or source.name != "tosa.const":
            result = product_of(site, left, right, emit.matmul)
            return result if bias is None else result + bias
        # An NPU keeps a convolution's weights compressed, and adds its bias for free.
        inner, outputs = right.shape
        image = left.reshape([1, product(left.shape[:-1]), 1, inner])
        weight, bias = right.move(0, 1).reshape([outputs, 1, 1, inner]), bias or emit.full([outputs], 0, INT32)
        result = convolution(emit, "conv2d", image, weight, bias, Window([1, 1], [1, 1], [1, 1], [(0, 0)] * 2))
        return result.reshape([*left.shape[:-1], outputs])


@lowers("torch.torchopt.convolution")
def _convolution(
    site: Site, x: Array, weight: Array, bias: Array, zero: int, weight_zero: int, transposed: bool, groups: int,
    *geometry: list[int],
) -> Array:  # fmt: skip
    with _with_zero_points(site, zero, weight_zero) as emit:
        convolve = emit.convolve_transposed if transposed else emit.convolve
        return convolve(x, weight, bias, integers.window_of(weight, *geometry), groups)
