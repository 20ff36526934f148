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
from torchopt._backends.tosa.emit.elementwise import broadcasting
from torchopt._backends.tosa.emit.windows import convolution
from torchopt._backends.tosa.emitter import TosaEmitter
from torchopt._backends.tosa.natives import old_and_new_sizes, resize
from torchopt._core.facts.dtypes import INT8, INT32, DType
from torchopt._core.facts.sizes import broadcast_shapes, product
from torchopt._core.ir.graph import Attr

lowers = Lowerings()


def _emitter(site: Site) -> TosaEmitter:
    assert isinstance(site.emit, TosaEmitter)
    site.emit.wraps = False  # none of these overflows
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
def _rescale(site: Site, x: Array, multiplier: Array, shift: Array, zero: int, new_zero: int, _: int) -> Array:
    emit, count = _emitter(site), multiplier.numel
    if zero and x.dtype is not INT8:  # only int8 may have a zero point
        x, zero = x.to(INT32) - zero, 0
    factors = [multiplier.reshape([count]), shift.reshape([count])]
    dim = None if count == 1 else x.rank - multiplier.rank + multiplier.shape.index(count)
    x = x if dim is None else x.move(dim, -1)
    if site.dtype is not INT8 and new_zero:
        x, zero, new_zero = _rescaled(emit, x, factors, zero, 0, INT32) + new_zero, 0, 0
        factors = [emit.full([1], 2**30, INT32), emit.full([1], 30, INT8)]  # 1, which only saturates
    x = _rescaled(emit, x, factors, zero, new_zero, site.dtype)
    return x if dim is None else x.move(x.rank - 1, dim)


def _rescaled(emit: TosaEmitter, x: Array, factors: list[Array], zero: int, new_zero: int, dtype: DType) -> Array:
    operands = [x, *factors, emit.full([1], zero, x.dtype), emit.full([1], new_zero, dtype)]
    flags = {"scale32": True, "per_channel": factors[0].numel != 1, "input_unsigned": False, "output_unsigned": False}
    rounding = {"rounding_mode": Attr("#tosa.rounding_mode<SINGLE_ROUND>")}
    return emit.op("tosa.rescale", operands, x.shape, dtype, flags | rounding)


@lowers("torch.torchopt.scaled_product")
def _scaled_product(site: Site, a: Array, b: Array, shift: int) -> Array:
    emit, shape = _emitter(site), broadcast_shapes(a.shape, b.shape)
    return broadcasting(emit, "mul", [a, b], shape, INT32, emit.full([1], shift, INT8))


@lowers("torch.torchopt.headroom")
def _headroom(site: Site, x: Array, is_squared: bool) -> Array:
    emit = _emitter(site)
    zeros, one = emit.op("tosa.clz", [x], x.shape, INT32), emit.array(1, INT32)
    if is_squared:  # the Ethos-U55 has no shift to the right that does not round
        count = emit.native("arithmetic_right_shift", emit.native("sub", zeros, one * 3), one, round=True)
    else:
        count = emit.native("sub", zeros, one * 2)
    return emit.native("logical_left_shift", one, count)


@lowers("torch.torchopt.table")
def _table(site: Site, x: Array, values: Array) -> Array:
    emit = _emitter(site)
    if not (x.dtype is site.dtype is INT8):  # TOSA's table for int16 interpolates
        return emit.take(values, 0, x.to(INT32) + values.shape[0] // 2)
    return emit.op("tosa.table", [x, values], x.shape, INT8)


@lowers("torch.torchopt.integer_bilinear")
def _bilinear(site: Site, x: Array, sizes: list[int], *maps: list[int]) -> Array:
    return resize(site, x, "BILINEAR", old_and_new_sizes(x, sizes, ()), list(zip(*maps)))


@lowers("torch.torchopt.integer_product")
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


@lowers("torch.torchopt.integer_convolution")
def _convolution(
    site: Site, x: Array, weight: Array, bias: Array, stride: list[int], padding: list[int], dilation: list[int],
    transposed: bool, extra: list[int], groups: int, zero: int, weight_zero: int,
) -> Array:  # fmt: skip
    with _with_zero_points(site, zero, weight_zero) as emit:
        convolve = emit.convolve_transposed if transposed else emit.convolve
        return convolve(x, weight, bias, integers.window_of(weight, stride, padding, dilation, extra), groups)
