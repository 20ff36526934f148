"""Matrix products and convolutions, as linalg's named ops wherever it has one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._backends.linalg.emitter import Access, Array, Emitter, Size, segments
from torchopt._backends.linalg.movement import flip, pad, permute, reshape, size_list
from torchopt._backends.linalg.numbers import Num, widened
from torchopt._backends.linalg.registry import lowering
from torchopt._ir.graph import Attr
from torchopt._rewrite.decompositions import Declined

_CONVOLUTIONS = {1: "conv_1d_ncw_fcw", 2: "conv_2d_nchw_fchw", 3: "conv_3d_ncdhw_fcdhw"}
_DEPTHWISE = {1: "depthwise_conv_1d_ncw_cw", 2: "depthwise_conv_2d_nchw_chw", 3: "depthwise_conv_3d_ncdhw_cdhw"}


def _multiply_add(a: Num, b: Num, total: Num) -> Num:
    return total + a.to(total.dtype) * b


@lowering("mm", "bmm", "_int_mm")
def matrix_product(emit: Emitter, a: Array, b: Array) -> Array:
    left, right = emit.sizes(a), emit.sizes(b)
    emit.require_equal(left[-1], right[-2], "the inner sizes differ")
    if a.rank == 3:
        emit.require_equal(left[0], right[0], "the batch sizes differ")
    dtype = emit.result.dtype
    total = emit.full([*left[:-1], right[-1]], 0, widened(dtype))
    if 0 not in a.shape + b.shape:
        if not a.dtype.signed:  # the named ops extend with a sign
            a, b = emit.convert(a, dtype), emit.convert(b, dtype)
        name = "linalg.matmul" if a.rank == 2 else "linalg.batch_matmul"
        total = emit.structured(name, [a, b], [total], _multiply_add, segments(2, 1))[0]
    return emit.convert(total, dtype)


def per_axis(values: Any, count: int) -> list[Size]:
    """A list of one value stands for that value on every axis."""
    values = size_list(values)
    return values * count if len(values) == 1 else values


def window_attributes(strides: Sequence[int], dilations: Sequence[int]) -> dict[str, Any]:
    def vector(values: Sequence[int]) -> Attr:
        return Attr(f"dense<{list(values)}> : vector<{len(values)}xi64>")

    return {"strides": vector(strides), "dilations": vector(dilations)} | segments(2, 1)


def window_access(first_output: int, first_window: int, strides: Sequence[int], dilations: Sequence[int]) -> Access:
    """Where a window reads, given the first of the loops over the output and of those over the window."""
    pairs = enumerate(zip(strides, dilations))
    return [f"d{first_output + at} * {stride} + d{first_window + at} * {dilation}" for at, (stride, dilation) in pairs]


def require_constants(*lists: Sequence[Size]) -> None:
    if any(type(item) is Num for items in lists for item in items):
        raise Declined("linalg needs constant strides and dilations")


@lowering("convolution")
def convolution(
    emit: Emitter,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Array:
    count, dtype = weight.rank - 2, emit.result.dtype
    if x.rank != weight.rank or count not in _CONVOLUTIONS:
        raise Declined("it needs a batch dimension and one to three spatial ones")
    strides, low, dilations = (per_axis(values, count) for values in (stride, padding, dilation))
    require_constants(strides, dilations, [groups])
    reach = [dilation * (size - 1) for dilation, size in zip(dilations, emit.sizes(weight)[2:])]
    high = low
    if transposed:
        x, weight = _spread(emit, x, strides), _transposed_weight(emit, weight, groups)
        low = [extent - amount for extent, amount in zip(reach, low)]
        high = [amount + extra for amount, extra in zip(low, per_axis(output_padding or [0], count))]
        strides = [1] * count
    x = pad(emit, x, low, high, 0)
    (batch, channels, *extents), (filters, group_channels, *kernel) = emit.sizes(x), emit.sizes(weight)
    emit.require_equal(channels, group_channels * groups, "the input has another number of channels than the weight")
    for size, extent in zip(extents, reach):
        emit.require(size > extent, "the kernel is larger than the padded input")
    spatial = [(size - extent - 1) // stride + 1 for size, extent, stride in zip(extents, reach, strides)]
    sizes = [batch, filters, *spatial]
    if bias is None:
        total = emit.full(sizes, 0, widened(dtype))
    else:
        emit.require_equal(emit.size(bias, 0), filters, "the bias has another size than the output has channels")
        total = emit.compute(sizes, widened(dtype), [(bias, [1])], lambda value: value)
    if 0 in x.shape + weight.shape:
        return emit.convert(total, dtype)

    def named(name: str, x: Array, weight: Array, total: Array) -> Array:
        attributes = window_attributes(strides, dilations)
        return emit.structured("linalg." + name, [x, weight], [total], _multiply_add, attributes)[0]

    if groups == 1:
        total = named(_CONVOLUTIONS[count], x, weight, total)
    elif group_channels == 1 and filters == groups:
        total = named(_DEPTHWISE[count], x, reshape(emit, weight, [filters, *kernel]), total)
    else:
        x = reshape(emit, x, [batch, groups, group_channels, *extents])
        weight = reshape(emit, weight, [groups, filters // groups, group_channels, *kernel])
        total = reshape(emit, total, [batch, groups, filters // groups, *spatial])
        if count == 2:
            total = named("conv_2d_ngchw_gfchw", x, weight, total)
        else:
            reduced = range(3 + count, 4 + 2 * count)
            reads = [0, 1, reduced[0], *window_access(3, reduced[1], strides, dilations)]
            inputs = [(x, reads), (weight, [1, 2, *reduced])]
            total = emit.generic(inputs, [(total, range(3 + count))], _multiply_add, reduced)[0]
        total = reshape(emit, total, sizes)
    return emit.convert(total, dtype)


def _spread(emit: Emitter, x: Array, strides: list[int]) -> Array:
    """Puts `stride - 1` zeros between neighbours."""
    if all(stride == 1 for stride in strides):
        return x
    steps = [1, 1, *strides]
    zeros = emit.full(
        [size if step == 1 else (size - 1) * step + 1 for size, step in zip(emit.sizes(x), steps)], 0, x.dtype
    )
    return emit.insert_slice(x, zeros, [0] * x.rank, steps)


def _transposed_weight(emit: Emitter, weight: Array, groups: int) -> Array:
    """The weight of the plain convolution that does the same: mirrored, with each group's channels swapped."""
    channels, group_filters, *kernel = emit.sizes(weight)
    weight = flip(emit, weight, list(range(2, weight.rank)))
    grouped = reshape(emit, weight, [groups, channels // groups, group_filters, *kernel])
    swapped = permute(emit, grouped, [0, 2, 1, *range(3, grouped.rank)])
    return reshape(emit, swapped, [groups * group_filters, channels // groups, *kernel])
