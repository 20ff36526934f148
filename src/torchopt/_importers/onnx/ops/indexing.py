"""Reading and writing at the positions that a tensor holds."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import islice, pairwise

from torchopt._core.facts.dtypes import widened
from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Node, Number, checked_axis, chosen, one_of
from torchopt._ops.common.numeric import sum_over
from torchopt.api import Declined, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    expand,
    filled,
    flatten,
    iota,
    larger,
    merge_axes,
    narrow,
    pick,
    product,
    reshape,
    select,
    sizes_with,
    swap_axes,
)

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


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
@onnx_op("GatherND", domain=MICROSOFT)
def gather_nd(node: Node, x: Tensor, index: Tensor, *, batch_dims: int = 0) -> Tensor:
    sizes, end = node.sizes(x), batch_dims + _depth(index)
    at = _flat_positions(node, index, sizes[batch_dims:end])
    if batch_dims:
        starts = iota(node.aten, product(sizes[:batch_dims])) * product(sizes[batch_dims:end])
        at = at + along(reshape(starts, sizes[:batch_dims]), 0, at.rank)
    return reshape(merge_axes(x, 0, end).index_select(0, flatten(at)), [*at.sizes(), *sizes[end:]])


def _scattered(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return x.scatter(axis, index, updates)
    how = chosen("reduction", reduction, _REDUCTIONS)
    wide = dtypes.INT64 if how == "mean" and x.dtype.is_integral else widened(x.dtype)
    return x.to(wide).scatter_reduce(axis, index, updates.to(wide), how).to(x.dtype)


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
    at = at % cache.size(axis) if one_of("mode", mode, ("linear", "circular")) == "circular" else at
    return cache.scatter(axis, expand(at, update.sizes()), update)


@onnx_op("NonZero")
def nonzero(node: Node, x: Tensor) -> Tensor:
    return swap_axes((x if x.rank else x.unsqueeze(0)).nonzero(), 0, 1)


@onnx_op("Compress")
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (flatten(x) if axis is None else x).index_select(axis or 0, pick(condition.nonzero(), 1, 0))


@onnx_op("OneHot")
def one_hot(node: Node, index: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, count = checked_axis(axis, index.rank + 1), node.compute("Int", node.number(depth))
    index = _from_the_start(node, index, count) if node.opset >= 11 else index.to(dtypes.INT64)
    is_hot = index.unsqueeze(axis).eq(along(iota(node.aten, count), axis, index.rank + 1))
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


@onnx_op("TfIdfVectorizer")
def count_grams(
    node: Node, x: Tensor, *, mode: str, min_gram_length: int, max_gram_length: int, max_skip_count: int,
    ngram_counts: list[int], ngram_indexes: list[int], pool_int64s: list[int], weights: Sequence[float] = (),
) -> Tensor:  # fmt: skip
    """The pool has the grams of each length in turn, and `ngram_counts` says where each length starts."""
    aten, last, places = node.aten, x.rank - 1, iter(ngram_indexes)
    counts = filled(aten, [*x.sizes()[:-1], max(ngram_indexes) + 1], 0, dtypes.FLOAT32)
    for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1):
        own = aten.constant(list(islice(places, (end - start) // length)), dtypes.INT64)
        if start == end or not min_gram_length <= length <= max_gram_length:
            continue
        columns = [aten.constant(pool_int64s[start + at : end : length], dtypes.INT64) for at in range(length)]
        for step in range(1, 2 if length == 1 else max_skip_count + 2):
            room = larger(x.size(last) - step * (length - 1), 0)
            hits = (narrow(x, last, at * step, room).unsqueeze(x.rank).eq(each) for at, each in enumerate(columns))
            counts = counts.index_add(last, own, sum_over(reduce(operator.and_, hits).to(counts.dtype), [last]))
    counts = counts.clamp(None, 1) if one_of("mode", mode, ("TF", "IDF", "TFIDF")) == "IDF" else counts
    if not weights or mode == "TF":
        return counts
    by_place = dict(zip(ngram_indexes, weights, strict=True))
    return counts * aten.constant([by_place.get(place, 0.0) for place in range(counts.size(last))], counts.dtype)
