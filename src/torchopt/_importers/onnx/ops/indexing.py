"""Reading and writing at the positions that a tensor holds."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._importers.onnx.node import Node, Number, checked_axis
from torchopt.api import Declined, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    expand,
    filled,
    flatten,
    iota,
    merge_axes,
    pick,
    product,
    reshape,
    select,
    sizes_with,
    swap_axes,
)

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _from_the_start(node: Node, index: Tensor, size: Number) -> Tensor:
    index, known = index.to(dtypes.INT64), node.constants(index)
    if known is not None and min(known, default=0) >= 0:
        return index
    return select(index < 0, index + size, index)


@onnx_op("Gather")
def gather(node: Node, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x.rank)
    if index.rank == 0 and (known := node.constants(index)):
        return x.select(axis, known[0])
    index = _from_the_start(node, index, node.sizes(x)[axis])
    if x.rank == 2 and axis == 0:
        return node.aten.embedding(x, index)
    return reshape(x.index_select(axis, flatten(index)), sizes_with(x, axis, *index.sizes()))


@onnx_op("GatherElements")
def gather_elements(node: Node, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_the_start(node, index, x.size(axis)))


def _flat_positions(node: Node, index: Tensor, sizes: Sequence[Number]) -> Tensor:
    """The last axis of `index` has coordinates in a tensor of these sizes."""
    parts = [_from_the_start(node, pick(index, index.rank - 1, at), size) for at, size in enumerate(sizes)]
    total = parts[0] if parts else filled(node.aten, index.sizes()[:-1], 0, dtypes.INT64)
    for part, size in zip(parts[1:], sizes[1:]):
        total = total * size + part
    return total


def _depth(index: Tensor) -> int:
    if index.shape[-1] is None:
        raise Declined("the last size of the indices is known only at run time")
    return index.shape[-1]


@onnx_op("GatherND")
def gather_nd(node: Node, x: Tensor, index: Tensor, *, batch_dims: int = 0) -> Tensor:
    sizes, end = node.sizes(x), batch_dims + _depth(index)
    at = _flat_positions(node, index, sizes[batch_dims:end])
    if batch_dims:
        starts = iota(node.aten, product(sizes[:batch_dims])) * product(sizes[batch_dims:end])
        at = at + along(reshape(starts, sizes[:batch_dims]), 0, at.rank)
    return reshape(merge_axes(x, 0, end).index_select(0, flatten(at)), [*at.sizes(), *sizes[end:]])


def _scattered(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
    return (
        x.scatter(axis, index, updates)
        if reduction == "none"
        else x.scatter_reduce(axis, index, updates, _REDUCTIONS[reduction])
    )


@onnx_op("Scatter", "ScatterElements")
def scatter_elements(
    node: Node, x: Tensor, index: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scattered(x, axis, _from_the_start(node, index, x.size(axis)), updates, reduction)


@onnx_op("ScatterND")
def scatter_nd(node: Node, x: Tensor, index: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    sizes, depth = node.sizes(x), _depth(index)
    at = flatten(_flat_positions(node, index, sizes[:depth]))
    shape = [at.size(0), *sizes[depth:]]
    rows = merge_axes(x, 0, depth)
    return reshape(
        _scattered(rows, 0, expand(along(at, 0, rows.rank), shape), reshape(updates, shape), reduction), sizes
    )


@onnx_op("TensorScatter")
def tensor_scatter(
    node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = checked_axis(axis, cache.rank)
    at = along(iota(node.aten, update.size(axis)), axis, cache.rank)
    at = at if starts is None else at + along(starts, 0, cache.rank)
    return cache.scatter(axis, expand(at % cache.size(axis) if mode == "circular" else at, update.sizes()), update)


@onnx_op("NonZero")
def nonzero(node: Node, x: Tensor) -> Tensor:
    return swap_axes((x if x.rank else x.unsqueeze(0)).nonzero(), 0, 1)


@onnx_op("Compress")
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (flatten(x) if axis is None else x).index_select(axis or 0, pick(condition.nonzero(), 1, 0))


@onnx_op("OneHot")
def one_hot(node: Node, index: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, count = checked_axis(axis, index.rank + 1), node.compute("Int", node.number(depth))
    is_hot = _from_the_start(node, index, count).unsqueeze(axis).eq(along(iota(node.aten, count), axis, index.rank + 1))
    return select(is_hot, pick(values, 0, 1), pick(values, 0, 0))


@onnx_op("ReverseSequence")
def reverse_sequence(node: Node, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    time, lengths = (
        along(iota(node.aten, x.size(time_axis)), time_axis, x.rank),
        along(lengths.to(dtypes.INT64), batch_axis, x.rank),
    )
    return x.gather(time_axis, expand(select(time < lengths, lengths - 1 - time, time), x.sizes()))


@onnx_op("Unique")
def unique(node: Node, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (flatten(x), 0) if axis is None else (x, checked_axis(axis, x.rank))
    values, inverse, counts = node.aten.op("aten.unique_dim", x, axis, True, True, True)
    first = filled(node.aten, counts.sizes(), x.size(axis), dtypes.INT64)
    first = first.scatter_reduce(0, inverse, iota(node.aten, x.size(axis)), "amin")
    if sorted:
        return values, first, inverse, counts
    first, order = first.sort(0)
    return (
        values.index_select(axis, order),
        first,
        order.sort(0)[1].index_select(0, inverse),
        counts.index_select(0, order),
    )
