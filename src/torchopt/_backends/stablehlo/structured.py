"""The array language as StableHLO ops: reductions, indexing, products and windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.buffers import apart_from, in_memory, in_memory_together
from torchopt._backends.arrays.emitter import int_array
from torchopt._backends.arrays.interface import Padding, Window
from torchopt._backends.lowerings.windows import (
    add_bias,
    as_direct_convolution,
    convolve_as_product,
    convolve_dilated,
    padded,
    total_dtype,
)
from torchopt._core.facts.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, INT64, DType, widened
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, at_most, product
from torchopt._core.ir.graph import Attr, Block
from torchopt._core.rewrite.decompositions import Declined

if TYPE_CHECKING:
    from torchopt._backends.stablehlo.emitter import StablehloEmitter

_BLOCK = 32


def _padding(pairs: Padding) -> Attr:
    return Attr(f"dense<{[list(pair) for pair in pairs]}> : tensor<{len(pairs)}x2xi64>")


def _numbers(kind: str, **fields: Any) -> Attr:
    written = (f"{name} = {value if isinstance(value, int) else list(value)}" for name, value in fields.items())
    return Attr(f"#stablehlo.{kind}<{', '.join(written)}>")


def _is_above(a: Array, b: Array) -> Array:
    """`a > b`, where NaN is above every number."""
    # Written with `<`, because IREE takes a comparator that starts with `>` for a top-k, whatever its operands.
    return (b < a) | (a.is_nan() & b.eq(b)) if a.dtype.is_float else b < a


def _combiner(emit: StablehloEmitter, kind: str | None, dtype: DType) -> Block:
    scalar = emit.array(0, dtype)
    return emit.region([scalar, scalar], lambda a, b: [b if kind is None else emit.binary(kind, a, b)])


def reduce(emit: StablehloEmitter, kind: str, x: Array, dims: Sequence[int]) -> Array:
    shape = [size for dim, size in enumerate(x.shape) if dim not in dims]
    operands = [x, emit.array(emit.identity(kind, x.dtype), x.dtype)]
    attributes = {"dimensions": int_array(dims)}
    result = emit.op("stablehlo.reduce", operands, shape, x.dtype, attributes, [_combiner(emit, kind, x.dtype)])
    if emit.is_portable and kind in ("max", "min") and x.dtype.is_float:  # XLA's CPU code may skip a NaN
        return emit.emit_reduce("or", x.is_nan(), dims).where(math.nan, result)
    return result


def position_of(emit: StablehloEmitter, kind: str, x: Array, dim: int) -> Array:
    def choose(a: Array, at_a: Array, b: Array, at_b: Array) -> list[Array]:
        wins, ties = (a > b if kind == "max" else a < b), a.eq(b)
        if a.dtype.is_float:
            wins, ties = wins | (a.is_nan() & b.eq(b)), ties | (a.is_nan() & b.is_nan())
        first = wins | (ties & (at_a < at_b))
        return [first.where(a, b), first.where(at_a, at_b)]

    start = [emit.array(emit.extreme(kind, x.dtype), x.dtype), emit.array(0, INT64)]
    operands = [x, emit.iota_along(dim, x.shape, INT64), *start]
    results = [emit.full(replaced(x.shape, dim), 0, y.dtype) for y in start]
    attributes = {"dimensions": int_array([dim])}
    return emit.op_like("stablehlo.reduce", operands, results, attributes, [emit.region(start * 2, choose)])[1]


def _reduce_window(emit: StablehloEmitter, kind: str, x: Array, window: Window) -> Array:
    leading = x.rank - len(window.kernel)
    attributes = {
        "window_dimensions": int_array([1] * leading + list(window.kernel)),
        "window_strides": int_array([1] * leading + list(window.stride)),
        "window_dilations": int_array([1] * leading + list(window.dilation)),
        "padding": _padding([(0, 0)] * leading + list(window.padding)),
    }
    operands = [x, emit.array(emit.identity(kind, x.dtype), x.dtype)]
    shape = [*x.shape[:leading], *window.output_shape(x.shape)]
    return emit.op("stablehlo.reduce_window", operands, shape, x.dtype, attributes, [_combiner(emit, kind, x.dtype)])


def scan(emit: StablehloEmitter, kind: str, x: Array, dim: int) -> Array:
    length, ones = x.shape[dim], [1] * x.rank
    if not x.is_static and not emit.is_portable:  # IREE and MLIR lower no such window
        return _scan_in_blocks(emit, kind, x, dim, levels=0 if at_most(length, 2 * _BLOCK) else 2)
    if not isinstance(length, int):
        return emit.scan_by_doubling(kind, x, dim)
    padding = replaced([(0, 0)] * x.rank, dim, (length - 1, 0))
    return _reduce_window(emit, kind, x, Window(replaced(ones, dim, length), ones, ones, padding))


def _scan_in_blocks(emit: StablehloEmitter, kind: str, x: Array, dim: int, levels: int) -> Array:
    """Without a loop, which IREE miscompiles if it carries a dynamic size. The last level takes n² steps."""
    length, neutral = x.shape[dim], emit.identity(kind, x.dtype)
    if not levels:
        at = emit.iota(length, INT32)
        counts = at.along(dim, x.rank + 1) >= at.along(dim + 1, x.rank + 1)
        return emit.reduce(kind, counts.where(x.unsqueeze(dim), neutral), [dim + 1], keep=False)
    count = (length + _BLOCK - 1) // _BLOCK
    whole = emit.take(x, dim, emit.iota(count * _BLOCK, INT32).minimum(length - 1))
    blocks = whole.reshape(replaced(x.shape, dim, count, _BLOCK))
    within = _scan_in_blocks(emit, kind, blocks, dim + 1, 0)
    totals = _scan_in_blocks(emit, kind, emit.reduce(kind, blocks, [dim + 1], keep=True), dim, levels - 1)
    earlier = emit.iota(count, INT32) - 1
    before = (earlier >= 0).along(dim, totals.rank).where(emit.take(totals, dim, earlier.maximum(0)), neutral)
    return emit.binary(kind, before, within).reshape(whole.shape).narrow(dim, 0, length)


def pool(emit: StablehloEmitter, kind: str, x: Array, window: Window) -> Array:
    if not x.is_static:
        return _pool_with_channels_last(emit, kind, x, window)
    if kind == "max":
        return _reduce_window(emit, "max", x, window)
    count: Any = math.prod(window.kernel)
    if any(map(any, window.padding)):
        count = _reduce_window(emit, "add", emit.full(x.shape[-len(window.kernel) :], 1, x.dtype), window)
    return _reduce_window(emit, "add", x, window) / count


def _pool_with_channels_last(emit: StablehloEmitter, kind: str, x: Array, window: Window) -> Array:
    """Only in this layout does MLIR lower a window with dynamic sizes."""
    if x.rank != len(window.kernel) + 2 or x.rank < 4 or (kind == "mean" and any(map(any, window.padding))):
        raise Declined("")
    if any(step > 1 and type(size) is not int for step, size in zip(window.dilation, x.shape[2:])):
        raise Declined("")  # MLIR miscounts the dilated windows along a dynamic size
    if emit.use_tensor_ops:  # MLIR lowers no window that pads a dynamic size
        x = padded(x, window.padding, emit.identity("max" if kind == "max" else "add", x.dtype))
        window = window._replace(padding=[(0, 0)] * len(window.kernel))
    wider = Window([*window.kernel, 1], [*window.stride, 1], [*window.dilation, 1], [*window.padding, (0, 0)])
    pooled = _reduce_window(emit, "max" if kind == "max" else "add", x.move(1, -1), wider).move(x.rank - 1, 1)
    return pooled if kind == "max" else pooled / math.prod(window.kernel)


def sort(emit: StablehloEmitter, x: Array, dim: int, descending: bool) -> Sequence[Array]:
    operands = [x, emit.iota_along(dim, x.shape, INT64)]
    scalars = [emit.array(0, dtype) for dtype in (x.dtype, x.dtype, INT64, INT64)]
    comparator = emit.region(scalars, lambda a, b, *_: [_is_above(a, b) if descending else _is_above(b, a)])
    both = emit.op_like("stablehlo.sort", operands, operands, {"dimension": dim, "is_stable": True}, [comparator])
    return both if emit.is_portable else in_memory_together(*both)


def take(emit: StablehloEmitter, x: Array, dim: int, index: Array) -> Array:
    shape, sizes = replaced(x.shape, dim, *index.shape), replaced(x.shape, dim, 1)
    if x.value is None or x.is_empty:
        return emit.full(shape, x.splat or 0, x.dtype)
    if not all(isinstance(size, int) for size in sizes):
        # `gather` takes slices of a static size only, so read single elements.
        spread = index.reshape([*index.shape, *[1] * (x.rank - dim - 1)]).broadcast(shape)
        others = [*range(dim), dim, *range(dim + index.rank, len(shape))]
        return _gather_elements(emit, x, _coordinates(emit, spread, dim, others))
    numbers = _numbers(
        "gather",
        offset_dims=[*range(dim), *range(dim + index.rank, len(shape))],
        collapsed_slice_dims=[dim],
        start_index_map=[dim],
        index_vector_dim=index.rank,
    )
    attributes = {"dimension_numbers": numbers, "slice_sizes": int_array(sizes)}
    return emit.op("stablehlo.gather", [x, index], shape, x.dtype, attributes)


def _coordinates(emit: StablehloEmitter, index: Array, dim: int, dims: Sequence[int]) -> Array:
    """For each element of `index`, its position along each of `dims`, but its value in place of the `dim`th."""
    column = index.unsqueeze(index.rank)
    parts = [column if at == dim else emit.iota_along(own, column.shape, index.dtype) for at, own in enumerate(dims)]
    return emit.concat(parts, index.rank)


def _gather_elements(emit: StablehloEmitter, x: Array, coordinates: Array) -> Array:
    dims = range(x.rank)
    if x.rank == 1:  # IREE fails on indices of the shape ?x1
        return emit.take(x, 0, coordinates.squeeze(coordinates.rank - 1))
    numbers = _numbers("gather", collapsed_slice_dims=dims, start_index_map=dims, index_vector_dim=coordinates.rank - 1)
    attributes = {"dimension_numbers": numbers, "slice_sizes": int_array([1] * x.rank)}
    return emit.op("stablehlo.gather", [x, coordinates], coordinates.shape[:-1], x.dtype, attributes)


def gather(emit: StablehloEmitter, x: Array, dim: int, index: Array) -> Array:
    if x.value is None or x.is_empty:
        return emit.full(index.shape, x.splat or 0, x.dtype)
    return _gather_elements(emit, x, _coordinates(emit, index, dim, range(x.rank)))


def scatter(emit: StablehloEmitter, kind: str | None, x: Array, dim: int, index: Array, updates: Array) -> Array:
    dims = range(x.rank)
    numbers = _numbers("scatter", inserted_window_dims=dims, scatter_dims_to_operand_dims=dims, index_vector_dim=x.rank)
    if not emit.is_portable:
        if x.value is None and not x.is_static:  # IREE lets scatters share the memory of what has no input
            always = emit.reduce("min", index, range(index.rank), keep=False) >= 0
            x = always.where(emit.array(x.splat, x.dtype), always.to(x.dtype)).broadcast(x.shape)
        x, updates = apart_from(updates, x), in_memory(updates, index)
        index = index.to(INT32)  # IREE would also widen an index on its stack
    operands = [x, _coordinates(emit, index, dim, dims), updates]
    attributes = {"scatter_dimension_numbers": numbers}
    return emit.op("stablehlo.scatter", operands, x.shape, x.dtype, attributes, [_combiner(emit, kind, x.dtype)])


def matmul(emit: StablehloEmitter, a: Array, b: Array, dtype: DType | None = None) -> Array:
    batch = range(b.rank - 2)
    if a.rank > b.rank and not a.is_static and emit.use_tensor_ops:  # IREE cannot flatten it itself
        rows = a.reshape([*a.shape[: len(batch)], product(a.shape[len(batch) : -1]), a.shape[-1]])
        return emit.matmul(rows, b, dtype).reshape([*a.shape[:-1], b.shape[-1]])
    if b.shape[-1] == 1 and b.rank == 2 and not a.is_static and emit.use_tensor_ops:  # IREE fails on it in bf16
        total = dtype or widened(a.dtype)
        return emit.reduce("add", a.to(total) * b.to(total).squeeze(1), [a.rank - 1], keep=True)
    numbers = _numbers(
        "dot",
        lhs_batching_dimensions=batch,
        rhs_batching_dimensions=batch,
        lhs_contracting_dimensions=[a.rank - 1],
        rhs_contracting_dimensions=[b.rank - 2],
    )
    shape = (*a.shape[:-1], b.shape[-1])
    return _product(emit, "dot_general", a, b, shape, dtype or widened(a.dtype), {"dot_dimension_numbers": numbers})


def _product(
    emit: StablehloEmitter,
    name: str,
    a: Array,
    b: Array,
    shape: Sequence[Dim],
    total: DType,
    attributes: dict[str, Any],
) -> Array:
    if a.dtype is FLOAT32:  # by default, a GPU or a TPU rounds the operands to TF32 or bf16
        attributes["precision_config"] = [Attr("#stablehlo<precision HIGHEST>")] * 2
    elif emit.is_portable and a.dtype in (FLOAT16, BFLOAT16):  # XLA adds up in f32 anyway, and is faster without
        total = a.dtype
    return emit.op("stablehlo." + name, [a, b], shape, total, attributes)


def convolve(emit: StablehloEmitter, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    if _lacks_convolution(emit, x, groups):
        total = total_dtype(x, bias)
        result = convolve_as_product(x.to(total), weight.to(total), window, groups, 0)
        return add_bias(result, bias and bias.to(total))
    return _convolution(emit, x, weight, bias, window, groups, [1] * len(window.kernel))


def _lacks_convolution(emit: StablehloEmitter, x: Array, groups: int) -> bool:
    """IREE and MLIR's lowering take a dynamic size only as the batch, and only without groups."""
    must_be_static = x.shape[1:] if groups == 1 else x.shape
    return emit.use_tensor_ops and not all(type(size) is int for size in must_be_static)


def convolve_transposed(
    emit: StablehloEmitter, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    if _lacks_convolution(emit, x, groups):
        return convolve_dilated(x, weight, bias, window, groups, 0)
    direct_weight, direct = as_direct_convolution(weight, window, groups)
    return _convolution(emit, x, direct_weight, bias, direct, groups, window.stride)


def _convolution(
    emit: StablehloEmitter,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    spread: Sequence[int],
) -> Array:
    spatial = ", ".join(map(str, range(len(window.kernel))))
    # Only with the channels last does MLIR lower a convolution that has a dynamic batch.
    image, kernel = (
        (f"[b, f, {spatial}]", f"[o, i, {spatial}]") if x.is_static else (f"[b, {spatial}, f]", f"[{spatial}, i, o]")
    )
    attributes = {
        "dimension_numbers": Attr(f"#stablehlo.conv<{image}x{kernel}->{image}>"),
        "window_strides": int_array(window.stride),
        "padding": _padding(window.padding),
        "lhs_dilation": int_array(spread),
        "rhs_dilation": int_array(window.dilation),
        "feature_group_count": groups,
        "batch_group_count": 1,
    }
    dilated: list[Dim] = [(size - 1) * step + 1 for size, step in zip(x.shape[2:], spread)]
    shape = [x.shape[0], weight.shape[0], *window.output_shape(dilated)]
    total = total_dtype(x, bias)
    if x.is_static:
        result = _product(emit, "convolution", x, weight, shape, total, attributes)
    else:
        x, weight, shape = x.move(1, -1), weight.permute([*range(2, x.rank), 1, 0]), [shape[0], *shape[2:], shape[1]]
        result = _product(emit, "convolution", x, weight, shape, total, attributes).move(x.rank - 1, 1)
    return add_bias(result, bias and bias.to(result.dtype))
