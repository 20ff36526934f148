"""Matrix products, convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.interface import Padding, Window
from torchopt._backends.arrays.registry import Site, known, lowers
from torchopt._core.facts.dtypes import BOOL, INT32, DType, widened
from torchopt._core.facts.shapes import replaced, window_count
from torchopt._core.facts.sizes import Dim, broadcast_shapes, larger, product
from torchopt._core.rewrite.decompositions import Declined


@lowers("mm bmm matmul")
def _matmul(site: Site, left: Array, right: Array) -> Array:
    dtype = INT32 if site.dtype is BOOL else site.dtype
    return product_of(site, left.to(dtype), right.to(dtype), site.emit.matmul)


def product_of(site: Site, left: Array, right: Array, multiply: Callable[[Array, Array], Array]) -> Array:
    """Brings the operands to the forms that `Emitter.matmul` takes."""
    emit = site.emit
    a, b = left if left.rank > 1 else left.unsqueeze(0), right if right.rank > 1 else right.unsqueeze(1)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    emit.expect("eq", a.shape[-1], b.shape[-2], "the inner sizes differ")
    inner = a.shape[-1] if isinstance(a.shape[-1], int) else b.shape[-2]
    a, b = emit.assume(a, (*a.shape[:-1], inner)), emit.assume(b, (*b.shape[:-2], inner, b.shape[-1]))
    if site.op.name.endswith(".bmm"):  # it does not broadcast
        emit.expect("eq", a.shape[0], b.shape[0], "the batch sizes differ")
        batch = (a.shape[0] if isinstance(a.shape[0], int) else b.shape[0],)
        a, b = (emit.assume(x, (*batch, *x.shape[1:])) for x in (a, b))
    elif b.rank > 2:
        a, b = (x.broadcast((*batch, *x.shape[-2:])) for x in (a, b))
    shape = (*batch, *a.shape[-2:-1][: left.rank - 1], *b.shape[-1:][: right.rank - 1])
    return emit.full(shape, 0, site.dtype) if inner == 0 else multiply(a, b).reshape(shape).to(site.dtype)


def _each(values: Any, count: int, what: str, may_vary: bool = False) -> list[Any]:
    values = values if isinstance(values, list) else [values]
    values = values if may_vary else known(values, what)
    return values * count if len(values) == 1 else values


@lowers("convolution")
def _convolution(
    site: Site, x: Array, weight: Array, bias: Array | None, stride: list[int], padding: list[int],
    dilation: list[int], transposed: bool, output_padding: list[int], groups: int,
) -> Array:  # fmt: skip
    emit, count = site.emit, weight.rank - 2
    if x.rank < weight.rank:
        rest = (stride, padding, dilation, transposed, output_padding, groups)
        return _convolution(site, x.unsqueeze(0), weight, bias, *rest).squeeze(0)
    known([transposed, groups], "whether it is transposed, and the number of groups,")
    if not (emit.has_dynamic_windows if transposed else emit.has_dynamic_kernels):
        known(list(weight.shape), "the shape of the weight")
    kernel: Any = weight.shape[2:]
    channels, filters = (weight.shape[0], weight.shape[1] * groups)[:: 1 if transposed else -1]
    emit.expect("eq", x.shape[1], channels, "the input has another number of channels than the weight")
    x = emit.assume(x, replaced(x.shape, 1, channels))
    if x.is_empty or weight.is_empty:
        raise Declined("its input is empty but its result is not")
    if bias is not None:
        emit.expect("eq", bias.shape[0], filters, "the bias has another size than the output has channels")
        bias = emit.assume(bias.to(x.dtype), [filters])
    before = _each(padding, count, "the padding", emit.has_dynamic_windows)
    extra = (
        _each(output_padding or [0], count, "the output padding", emit.has_dynamic_windows)
        if transposed
        else [0] * count
    )
    pads = [(amount, amount - more) for amount, more in zip(before, extra)]
    window = Window(kernel, _each(stride, count, "the stride"), _each(dilation, count, "the dilation"), pads)
    for size in () if transposed else window.output_shape(x.shape):
        emit.expect("gt", size, 0, "the kernel is larger than the padded input")
    if transposed:
        return emit.convolve_transposed(x, weight, bias, window, groups)
    x, window = _without_slack(x, window)
    return emit.convolve(x, weight, bias, window, groups)


def _without_slack(x: Array, window: Window) -> tuple[Array, Window]:
    """Where the window fits only once, drops what it does not reach, which IREE would reject."""
    padding = []
    for dim, (count, width, _, dilation, (before, after)) in enumerate(
        zip(window.output_shape(x.shape), *window), x.rank - len(window.kernel)
    ):
        size, reach = x.shape[dim], (width - 1) * dilation + 1 - before
        if count == 1 and isinstance(size, int) and isinstance(reach, int) and reach > 0:
            x, after = x.narrow(dim, 0, min(size, reach)), max(reach - size, 0)
        padding.append((before, after))
    return x, window._replace(padding=padding)


def as_direct_convolution(weight: Array, window: Window, groups: int) -> tuple[Array, Window]:
    """The weight and window that give a transposed convolution's result, on an input dilated by its stride."""
    inputs, outputs, *kernel = weight.shape
    grouped = weight.reshape([groups, inputs // groups, outputs, *kernel]).move(2, 1)
    direct = grouped.reshape([groups * outputs, inputs // groups, *kernel])
    reach = [d * (k - 1) for k, d in zip(window.kernel, window.dilation)]
    padding = [(full - before, full - after) for full, (before, after) in zip(reach, window.padding)]
    flipped = weight.emitter.reverse(direct, range(2, weight.rank))
    return flipped, window._replace(stride=[1] * len(kernel), padding=padding)


def convolve_dilated(x: Array, weight: Array, bias: Array | None, window: Window, groups: int, zero: Any) -> Array:
    """A transposed convolution as a direct one."""
    for dim, step in enumerate(window.stride, 2):
        x = x.emitter.dilate(x, dim, step, zero)
    direct_weight, direct = as_direct_convolution(weight, window, groups)
    return x.emitter.convolve(x, direct_weight, bias, direct, groups)


def padded(x: Array, padding: Padding, fill: Any) -> Array:
    """Pads the last dimensions. A negative amount crops."""
    padding = [*[(0, 0)] * (x.rank - len(padding)), *padding]
    x = x.emitter.pad(x, [(larger(before, 0), larger(after, 0)) for before, after in padding], fill)
    for dim, (before, after) in enumerate(padding):
        x = x.narrow(dim, larger(-before, 0), x.shape[dim] - larger(-before, 0) - larger(-after, 0))
    return x


def convolve_as_product(x: Array, weight: Array, window: Window, groups: int, zero: Any) -> Array:
    """Gathers what each window sees, for the forms that a target's convolution does not take."""
    emit, outputs, counts = x.emitter, weight.shape[0], window.output_shape(x.shape)
    patches, depth = padded(x, window.padding, zero), product(weight.shape[1:])
    for dim, (count, k, s, d, _) in reversed(list(enumerate(zip(counts, *window), 2))):
        if k == s == 1:
            patches = patches.unsqueeze(dim + 1)
        else:
            places = emit.iota(count, INT32).along(0, 2) * s + emit.iota(k, INT32).along(1, 2) * d
            patches = emit.take(patches, dim, places)
    patches = patches.permute([1, *range(3, patches.rank, 2), 0, *range(2, patches.rank, 2)])
    columns = patches.reshape([groups, depth, x.shape[0] * product(counts)])
    result = emit.matmul(columns.move(1, 2), weight.reshape([groups, outputs // groups, depth]).move(1, 2))
    return result.move(1, 0).reshape([x.shape[0], *counts, outputs]).move(x.rank - 1, 1)


def total_dtype(x: Array, bias: Array | None) -> DType:
    """What a convolution adds up in. Narrow integers come with a wider bias."""
    return widened((x if bias is None else bias).dtype)


def add_bias(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias.along(1, x.rank)


def _pooling_window(
    x: Array, count: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> tuple[Window, list[Dim]]:
    """The window, and how many of its places count. In ceil mode, a dynamic size may give it one place more."""
    emit, ceil = x.emitter, known(ceil, "ceil_mode")
    kernel = _each(kernel, count, "the kernel size", emit.has_dynamic_windows)
    strides, dilations = _each(stride or kernel, count, "the stride"), _each(dilation, count, "the dilation")
    counts, pads = [], []
    amounts = _each(padding, count, "the padding", emit.has_dynamic_windows)
    for size, k, s, d, pad in zip(x.shape[-count:], kernel, strides, dilations, amounts):
        counts.append(window_count(size, k, s, d, pad, pad, ceil))
        emit.expect("gt", counts[-1], 0, "the kernel is larger than the padded input")
        needed = (counts[-1] - 1) * s + d * (k - 1) + 1 - size - pad
        pads.append((pad, pad if not ceil else larger(needed, pad) if isinstance(needed, int) else pad + s - 1))
    return Window(kernel, strides, dilations, pads), counts


def _pooled(kind: str, x: Array, window: Window, counts: list[Dim]) -> Array:
    x = x.emitter.pool(kind, *_without_slack(x, window))
    for dim, count in enumerate(counts, x.rank - len(counts)):
        x = x.narrow(dim, 0, count)
    return x


def _max_pool(count: int, site: Site, x: Array, *settings: Any) -> Any:
    has_indices = len(site.op.results) == 2
    if has_indices and site.uses_result(1):
        raise Declined("")
    result = _pooled("max", x, *_pooling_window(x, count, *settings))
    return (result, None) if has_indices else result


def _average_pool(
    count: int, site: Site, x: Array, kernel: Any, stride: Any, padding: Any, ceil: bool, counts_padding: bool,
    divisor: int | None = None,
) -> Array:  # fmt: skip
    if divisor is not None or not x.dtype.is_float:
        raise Declined("")
    window, counts = _pooling_window(x, count, kernel, stride, padding, 1, ceil)
    if known(counts_padding, "count_include_pad"):
        x = site.emit.pad(x, [(0, 0)] * (x.rank - count) + [(before, before) for before, _ in window.padding])
        window = window._replace(padding=[(0, after - before) for before, after in window.padding])
    return _pooled("mean", x.to(widened(x.dtype)), window, counts).to(x.dtype)


for _count in (1, 2, 3):
    lowers(f"max_pool{_count}d max_pool{_count}d_with_indices", _count)(_max_pool)
    lowers(f"avg_pool{_count}d", _count)(_average_pool)
