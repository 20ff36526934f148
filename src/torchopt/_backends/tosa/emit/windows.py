"""The array language as TOSA ops: matrix products, convolution and pooling."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import int_array
from torchopt._backends.arrays.interface import Window
from torchopt._backends.lowerings.windows import add_bias, convolve_as_product, convolve_dilated
from torchopt._backends.tosa.emit.elementwise import roomy
from torchopt._backends.tosa.ranges import spanning
from torchopt._core.facts.dtypes import FLOAT64, INT8, INT32, DType, widened
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, product
from torchopt._core.ir.graph import Attr
from torchopt._core.rewrite.decompositions import Declined

if TYPE_CHECKING:
    from torchopt._backends.tosa.emitter import TosaEmitter

_MOST_SEPARATE_GROUPS = 8
_LARGEST_WINDOW = 8192
_DEEPEST_PRODUCT = 2**17  # of int8, whose sum must not overflow int32


def _in_2d(window: Window) -> Window:
    """A 1-D window as the second dimension of a 2-D one."""
    return Window([1, *window.kernel], [1, *window.stride], [1, *window.dilation], [(0, 0), *window.padding])


def _flat_padding(window: Window) -> Attr:
    return int_array([amount for pair in window.padding for amount in pair])


def _fitted(x: Array, window: Window, fill: Any) -> tuple[Array, Window]:
    """Drops what no window reaches, since TOSA wants the last one to end at the edge. No padding stays negative."""
    padding = []
    leading = x.rank - len(window.kernel)
    for dim, (count, k, s, d, (before, after)) in enumerate(zip(window.output_shape(x.shape), *window), leading):
        size, reach = x.shape[dim], (count - 1) * s + d * (k - 1) + 1
        if isinstance(size, int):
            after = reach - size - before
        elif s > 1:
            x, after = _cut_to_stride(x, dim, reach - before, max(after, 0), fill), 0
        if min(before, after) < 0 and isinstance(size, int) and size + min(before, 0) + min(after, 0) <= 0:
            x, before, after = x.pad(dim, max(before, 0), max(after, 0)), min(before, 0), min(after, 0)
        x = x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
        padding.append((max(before, 0), max(after, 0)))
    return x, window._replace(padding=padding)


def _cut_to_stride(x: Array, dim: int, length: Dim, after: int, fill: Any) -> Array:
    """The first `length` elements of `x` and its padding. With `fill` None, padding cannot be made explicit."""
    if fill is None and after:
        raise Declined("")
    return x.pad(dim, 0, after, fill).narrow(dim, 0, length)


def _is_above_the_level(emit: TosaEmitter, window: Window) -> bool:
    amounts = [*map(operator.mul, window.kernel, window.dilation), *window.stride, *map(max, window.padding)]
    return emit.options.has_limits and max(amounts) > _LARGEST_WINDOW


def matmul(emit: TosaEmitter, a: Array, b: Array, dtype: DType | None = None) -> Array:
    shape = [*a.shape[:-1], b.shape[-1]]
    stored = a.dtype if a.dtype is INT8 else roomy(a.dtype)
    a, b = a.to(stored), b.to(stored)
    is_too_deep = not (emit.zero_points or emit.holds("lt", a.shape[-1], _DEEPEST_PRODUCT))
    if emit.conforms and stored.is_integral and (stored is not INT8 or is_too_deep):  # MATMUL takes only int8
        a, b = a.to(roomy(stored)), b.to(roomy(stored))
        b = b.reshape([*b.shape[:-2], *[1] * (a.rank - b.rank + 1), *b.shape[-2:]])
        return emit.reduce("add", a.unsqueeze(a.rank) * b, [a.rank - 1], keep=False)
    if b.rank == 2 and a.rank == 3 and not any(type(size) is int for size in a.shape[:2]):
        b = b.broadcast([a.shape[0], *b.shape])  # it spares a reshape with two dynamic sizes
    batches = product(b.shape[:-2])
    left = a.reshape([batches, product(a.shape[b.rank - 2 : -1]), a.shape[-1]])
    right = b.reshape([batches, *b.shape[-2:]])
    total = widened(roomy(stored))
    operands = [left, right, *_zero_points(emit, stored)]
    return _judged(emit, emit.op("tosa.matmul", operands, [*left.shape[:2], shape[-1]], total), a, b).reshape(shape)


def _judged(emit: TosaEmitter, result: Array, a: Array, b: Array) -> Array:
    if emit.narrows(result.dtype):
        operands = emit.range_of(a), emit.range_of(b)
        emit.suspect("mul", result, spanning([0], *operands), *operands)
    return result


def _zero_points(emit: TosaEmitter, dtype: DType) -> list[Array]:
    return [emit.full([1], zero, dtype) for zero in emit.zero_points or (0, 0)]


def convolve(emit: TosaEmitter, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    x, window = _fitted(x, window, _zero_points(emit, x.dtype)[0].splat)
    is_native = _convolves(emit, x.dtype) and not _is_above_the_level(emit, window)
    if not is_native or (x.rank == 5 and groups > _MOST_SEPARATE_GROUPS):
        result = convolve_as_product(x, weight, window, groups, _zero_points(emit, x.dtype)[0].splat)
        return add_bias(result if emit.zero_points else result.to(x.dtype), bias)
    if x.rank == 3:
        return emit.convolve(x.unsqueeze(2), weight.unsqueeze(2), bias, _in_2d(window), groups).squeeze(2)
    outputs, inputs = weight.shape[:2]
    bias = emit.full([outputs], 0, x.dtype) if bias is None else bias
    x, each = x.move(1, -1), outputs // groups
    last = x.rank - 1
    if groups > 1 and x.rank == 4 and (inputs == 1 or groups > _MOST_SEPARATE_GROUPS):
        return _convolve_depthwise(emit, x, weight, bias, window, groups).move(last, 1)
    parts = [
        convolution(
            emit,
            f"conv{last - 1}d",
            x.narrow(last, group * inputs, inputs),
            weight.narrow(0, group * each, each).move(1, -1),
            bias.narrow(0, group * each, each),
            window,
        )
        for group in range(groups)
    ]
    return emit.concat(parts, last).move(last, 1)


def _convolves(emit: TosaEmitter, dtype: DType) -> bool:
    return emit.zero_points is not None or (dtype.is_float and emit.stored(dtype) is not FLOAT64)


def convolution(emit: TosaEmitter, name: str, x: Array, weight: Array, bias: Array, window: Window) -> Array:
    """Channels come last."""
    attributes = {
        "pad": _flat_padding(window),
        "stride": int_array(window.stride),
        "dilation": int_array(window.dilation),
    }
    return _weighted(emit, name, x, weight, bias, window.output_shape(x.shape[:-1]), attributes)


def _weighted(
    emit: TosaEmitter, name: str, x: Array, weight: Array, bias: Array, sizes: list[Any], attributes: Any
) -> Array:
    shape = [x.shape[0], *sizes, bias.shape[0]]
    if emit.zero_points:
        operands = [x, weight, bias, *_zero_points(emit, x.dtype)]
        return emit.op("tosa." + name, operands, shape, INT32, {**attributes, "acc_type": Attr("i32")})
    # Lowerings of TOSA add up in the result's type whatever `acc_type` says, so halves are widened.
    operands = [y.to(widened(x.dtype)) for y in (x, weight, bias, *[emit.full([1], 0, x.dtype)] * 2)]
    result = emit.op("tosa." + name, operands, shape, widened(x.dtype), {**attributes, "acc_type": Attr("f32")})
    return _judged(emit, result, x, weight).to(x.dtype)


def _convolve_depthwise(emit: TosaEmitter, x: Array, weight: Array, bias: Array, window: Window, groups: int) -> Array:
    """Each input channel is convolved by itself, and then the channels of each group are added up."""
    outputs, inputs, *kernel = weight.shape
    each = outputs // groups
    filters = weight.reshape([groups, each, inputs, *kernel]).permute([3, 4, 0, 2, 1])
    filters = filters.reshape([*kernel, groups * inputs, each])
    if inputs == 1:
        return convolution(emit, "depthwise_conv2d", x, filters, bias, window)
    wide = x.to(widened(x.dtype))
    no_bias = emit.full([outputs * inputs], 0, bias.dtype)
    apart = convolution(emit, "depthwise_conv2d", wide, filters, no_bias, window)
    totals = emit.reduce("add", apart.reshape([*apart.shape[:3], groups, inputs, each]), [4], keep=True)
    return (totals.reshape([*apart.shape[:3], outputs]) + bias).to(bias.dtype)


def convolve_transposed(
    emit: TosaEmitter, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    is_plain = groups == 1 and set(window.dilation) == {1} and all(type(size) is int for size in x.shape[1:])
    if emit.zero_points and [*window.stride] not in ([1], [1, 1], [2, 2]):  # the only strides of the Ethos-U55
        is_plain = False
    if not (is_plain and x.rank <= 4 and _convolves(emit, x.dtype)) or _is_above_the_level(emit, window):
        return convolve_dilated(x, weight, bias, window, groups, _zero_points(emit, x.dtype)[0].splat)
    if x.rank == 3:
        return emit.convolve_transposed(x.unsqueeze(2), weight.unsqueeze(2), bias, _in_2d(window), 1).squeeze(2)
    # TOSA cuts less than one kernel from each edge; the rest is cut afterwards.
    cuts = [[min(amount, k - 1) for amount in pair] for k, pair in zip(window.kernel, window.padding)]
    sizes = [(n - 1) * s + k - sum(cut) for n, s, k, cut in zip(x.shape[2:], window.stride, window.kernel, cuts)]
    attributes = {"out_pad": int_array([-n for cut in cuts for n in cut]), "stride": int_array(window.stride)}
    bias = emit.full([weight.shape[1]], 0, x.dtype) if bias is None else bias
    result = _weighted(emit, "transpose_conv2d", x.move(1, -1), weight.move(0, -1), bias, sizes, attributes)
    for dim, (cut, (before, after)) in enumerate(zip(cuts, window.padding), 1):
        result = result.narrow(dim, before - cut[0], result.shape[dim] + sum(cut) - before - after)
    return result.move(3, 1)


def pool(emit: TosaEmitter, kind: str, x: Array, window: Window) -> Array:
    if len(window.kernel) == 1:
        return emit.pool(kind, x.unsqueeze(x.rank - 1), _in_2d(window)).squeeze(x.rank - 1)
    if len(window.kernel) == 3:  # a maximum or a mean over a box is one over planes, then one over lines
        planes = emit.pool(kind, x, Window(*(part[1:] for part in window)))  # type: ignore[arg-type]
        lines = emit.pool(kind, planes.move(x.rank - 3, -1), Window(*(part[:1] for part in window)))  # type: ignore[arg-type]
        return lines.move(x.rank - 1, x.rank - 3)
    is_native = _convolves(emit, x.dtype) or (x.dtype.is_integral and not emit.conforms) or x.dtype is INT8
    if set(window.dilation) != {1} or not is_native:
        raise Declined("")
    x, window = _fitted(x, window, emit.extreme(kind, x.dtype) if kind == "max" else None)
    if _is_above_the_level(emit, window):
        raise Declined("")
    shape = [*x.shape[:-2], *window.output_shape(x.shape)]
    images = x.reshape([product(x.shape[:-3]), *(x.shape[-3:] if x.rank > 2 else (1, *x.shape))]).move(1, -1)
    images = images if x.dtype is INT8 else images.to(roomy(x.dtype))
    attributes = {
        "kernel": int_array(window.kernel),
        "stride": int_array(window.stride),
        "pad": _flat_padding(window),
    }
    pooled_shape = replaced(replaced(images.shape, 1, shape[-2]), 2, shape[-1])
    if kind == "max":
        pooled = emit.op("tosa.max_pool2d", [images], pooled_shape, images.dtype, attributes)
    else:
        zero, attributes["acc_type"] = emit.full([1], 0, x.dtype), Attr("f32")
        pooled = emit.op("tosa.avg_pool2d", [images, zero, zero], pooled_shape, x.dtype, attributes)
    return pooled.to(x.dtype).move(3, 1).reshape(shape)
