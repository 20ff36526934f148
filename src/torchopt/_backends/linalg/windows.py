"""Matrix products, convolution and pooling, as linalg's named ops wherever it has one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.interface import Window
from torchopt._backends.linalg.scalars import INDEX, Scalars
from torchopt._backends.lowerings.windows import convolve_dilated, padded, total_dtype
from torchopt._core.facts.dtypes import DType, widened
from torchopt._core.facts.sizes import product
from torchopt._core.ir.graph import Attr

if TYPE_CHECKING:
    from torchopt._backends.linalg.emitter import LinalgEmitter

_CONVOLUTIONS = {1: "conv_1d_ncw_fcw", 2: "conv_2d_nchw_fchw", 3: "conv_3d_ncdhw_fcdhw"}
_DEPTHWISE = {1: "depthwise_conv_1d_ncw_cw", 2: "depthwise_conv_2d_nchw_chw", 3: "depthwise_conv_3d_ncdhw_cdhw"}
_POOLINGS = {1: "pooling_ncw", 2: "pooling_nchw"}  # linalg has no channels-first pooling in three dimensions


_PRODUCT_MAPS = [
    Attr("[" + ", ".join(f"affine_map<({batch}m, n, k) -> ({batch}{each})>" for each in ("m, k", "k, n", "m, n")) + "]")
    for batch in ("", "b, ")
]


def multiply_add(a: Array, b: Array, total: Array) -> Array:
    return total + _extended(a, total.dtype) * _extended(b, total.dtype)


def _extended(x: Array, dtype: DType) -> Array:
    """With the op that the definitions of the named ops have."""
    assert isinstance(x.emitter, Scalars)
    return x.emitter.element("arith.extf", [x], dtype) if x.dtype.is_float and x.dtype is not dtype else x.to(dtype)


def window_attributes(window: Window) -> dict[str, Any]:
    vectors = {"strides": window.stride, "dilations": window.dilation}
    return {name: Attr(f"dense<{list(items)}> : vector<{len(items)}xi64>") for name, items in vectors.items()}


def _reads(window: Window, first_output: int, first_tap: int) -> list[str]:
    """Where a window reads, given the first of the loops over the output and of those over the window."""
    pairs = enumerate(zip(window.stride, window.dilation))
    return [f"d{first_output + at} * {stride} + d{first_tap + at} * {dilation}" for at, (stride, dilation) in pairs]


def matmul(emit: LinalgEmitter, a: Array, b: Array, dtype: DType | None = None) -> Array:
    shape = [*a.shape[:-1], b.shape[-1]]
    if not a.dtype.signed:  # the named ops extend with a sign
        a, b = a.to(dtype or a.dtype), b.to(dtype or a.dtype)
    batch = [product(b.shape[:-2])] if b.rank > 2 else []
    a, b = a.reshape([*batch, product(a.shape[b.rank - 2 : -1]), a.shape[-1]]), b.reshape([*batch, *b.shape[-2:]])
    total = emit.full([*a.shape[:-1], b.shape[-1]], 0, dtype or widened(a.dtype))
    name = "linalg.batch_matmul" if batch else "linalg.matmul"
    # The library leaves the default maps out, and IREE crashes without them.
    return emit.named(name, [a, b], total, multiply_add, indexing_maps=_PRODUCT_MAPS[len(batch)]).reshape(shape)


def convolve(emit: LinalgEmitter, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    count, dtype = len(window.kernel), total_dtype(x, bias)
    filters, channels, *kernel = weight.shape
    batch, spatial = x.shape[0], window.output_shape(x.shape)
    shape, x = [batch, filters, *spatial], padded(x, window.padding, 0)
    total = emit.full(shape, 0, dtype) if bias is None else emit.compute(shape, [(bias, [1])], lambda b: b.to(dtype))

    def named(name: str, x: Array, weight: Array, total: Array) -> Array:
        return emit.named("linalg." + name, [x, weight], total, multiply_add, **window_attributes(window))

    if groups == 1:
        return named(_CONVOLUTIONS[count], x, weight, total)
    if channels == 1 and filters == groups:
        return named(_DEPTHWISE[count], x, weight.squeeze(1), total)
    x = x.reshape([batch, groups, channels, *x.shape[2:]])
    weight = weight.reshape([groups, filters // groups, channels, *kernel])
    total = total.reshape([batch, groups, filters // groups, *spatial])
    if count == 2:
        return named("conv_2d_ngchw_gfchw", x, weight, total).reshape(shape)
    reduced = range(3 + count, 4 + 2 * count)
    inputs: Any = [(x, [0, 1, reduced[0], *_reads(window, 3, reduced[1])]), (weight, [1, 2, *reduced])]
    return emit.generic(inputs, [(total, range(3 + count))], multiply_add, reduced)[0].reshape(shape)


def convolve_transposed(
    emit: LinalgEmitter, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    return convolve_dilated(x, weight, bias, window, groups, 0)


def pool(emit: LinalgEmitter, kind: str, x: Array, window: Window) -> Array:
    count = len(window.kernel)
    if x.rank == count + 1:
        return emit.pool(kind, x.unsqueeze(0), window).squeeze(0)
    combining = "max" if kind == "max" else "add"
    start, taps = emit.identity(combining, x.dtype), range(x.rank, x.rank + count)
    inputs = [padded(x, window.padding, start), emit.empty(window.kernel, x.dtype)]
    total = emit.full([*x.shape[:2], *window.output_shape(x.shape)], start, x.dtype)

    def body(value: Array, _tap: Array, so_far: Array) -> Array:
        return emit.binary(combining, so_far, value)

    if count in _POOLINGS and x.dtype.signed:
        name = f"linalg.{_POOLINGS[count]}_{'max' if kind == 'max' else 'sum'}"
        total = emit.named(name, inputs, total, body, **window_attributes(window))
    else:
        accesses: Any = [[0, 1, *_reads(window, 2, taps[0])], taps]
        total = emit.generic(list(zip(inputs, accesses)), [(total, range(x.rank))], body, taps)[0]
    if kind == "max":
        return total
    return emit.map(lambda value: value / _covered(emit, x.shape[2:], window).to(x.dtype), total)


def _covered(emit: LinalgEmitter, extents: Sequence[Any], window: Window) -> Array:
    """Inside a loop over the result, how many elements of the input lie in the window."""
    covered = emit.array(1, INDEX)
    for loop, (extent, width, stride, _, (before, after)) in enumerate(zip(extents, *window), 2):
        if before != 0 or after != 0:
            start = emit.position([loop])[0] * stride - before
            width = (start + width).minimum(extent) - start.maximum(0)
        covered = emit.array(width, INDEX) * covered
    return covered
