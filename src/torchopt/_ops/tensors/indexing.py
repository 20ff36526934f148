"""Indexing by tensors and masks: `x[indices]`, `x[indices] = values` and their relatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from torchopt._ops.common.numeric import scaled
from torchopt._ops.common.positions import (
    coordinates,
    count_true,
    from_front,
    place,
    ranks,
    spread,
    take,
    true_positions,
)
from torchopt._ops.rules import elementwise, indexing
from torchopt.api import Builder, Declined, Tensor, Trait, dtypes, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    along,
    are_static,
    axis,
    broadcast_sizes,
    expand,
    filled,
    flatten,
    iota,
    merge_axes,
    move_axes,
    narrow,
    pad_axes,
    permute,
    product,
    reshape,
    select,
    sizes_with,
    split_axis,
    stack,
)

Indices = Sequence[Tensor | None]


class _Selection(NamedTuple):
    """`x[indices]` as `take(table, dim, positions)`, where `table` is `x` with the indexed axes merged into one."""

    table: Tensor
    dim: int
    positions: Tensor
    sizes: Sizes  # of the axes that were merged
    order: list[int]  # of the axes before merging


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (dtypes.BOOL, dtypes.UINT8)


def _select(x: Tensor, indices: Indices) -> _Selection:
    dims: list[int] = []
    positions, at = None, 0
    for index in indices:
        if index is None:
            at += 1
            continue
        if _is_mask(index) and not index.rank:
            x, index = x.unsqueeze(at), flatten(index)
        span = range(at, at + (index.rank if _is_mask(index) else 1))
        length = product(map(x.size, span))
        own = true_positions(flatten(index.to(dtypes.BOOL))) if _is_mask(index) else from_front(index, length)
        positions = own if positions is None else _sum_of(scaled(positions, length), own)
        dims += span
        at = span.stop
    if positions is None:
        raise Declined("no index is a tensor")
    # As in NumPy, indexed axes that are not neighbours move to the front.
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    others = [dim for dim in range(x.rank) if dim not in dims]
    order = [*others[:first], *dims, *others[first:]]
    return _Selection(merge_axes(permute(x, order), first, len(dims)), first, positions, [*map(x.size, dims)], order)


def _sum_of(a: Tensor, b: Tensor) -> Tensor:
    """`a + b`, where a dynamic size may turn out to be 1, as when a mask has one true element."""
    if None in a.shape and None in b.shape:
        sizes = broadcast_sizes(a.sizes(), b.sizes())
        a, b = expand(a, sizes), expand(b, sizes)
    return a + b


def _listed(indices: Any) -> Indices:
    if not isinstance(indices, list) or not all(item is None or isinstance(item, Tensor) for item in indices):
        raise Declined("which axes are indexed is known only at run time")
    return indices


@op("aten.index.Tensor_hacked_twin", type_rule=indexing.index, on_demand=True)
@op("aten.index.Tensor", "aten._unsafe_index.Tensor", type_rule=indexing.index)
@op("aten._unsafe_index.Tensor_hacked_twin")
def index(aten: Builder, x: Tensor, indices: Indices) -> Tensor:
    return take(*_select(x, _listed(indices))[:3])


def _with_rank(values: Tensor, rank: int) -> Tensor:
    """`values` with leading unit axes added or dropped."""
    return values if values.rank == rank else reshape(values, [*[1] * rank, *values.sizes()][values.rank :])


def _put_under_mask(x: Tensor, dim: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """`x[:, mask] = values` with no size that depends on the mask's elements."""
    values = _with_rank(values, x.rank - mask.rank + 1)
    if values.shape[dim] == 0:
        return x
    if values.shape[dim] == 1:
        values = reshape(values, sizes_with(values, dim, *[1] * mask.rank))
    else:
        values = _next_values(values, dim, mask)
    return select(along(mask, dim, x.rank), x + values if accumulate else values, x)


def _next_values(values: Tensor, dim: int, mask: Tensor) -> Tensor:
    """At each true element of `mask`, the next entry of `values` along `dim`. A single entry serves all."""
    count = values.size(dim)
    if not are_static(count):
        values = pad_axes(values, {dim: (0, 1)})  # something to read even if there are none
    positions = ranks(flatten(mask)).clamp(None, count - 1).clamp(0, None)
    return split_axis(take(values, dim, positions), dim, mask.sizes())


@op("aten.index_put.hacked_twin", type_rule=indexing.index_put, traits=Trait.KEEPS_CONTIGUOUS, on_demand=True)
@op("aten.index_put", type_rule=indexing.index_put, traits=Trait.KEEPS_CONTIGUOUS)
@op(
    "aten._index_put_impl", "aten._unsafe_index_put", "aten._unsafe_index_put.hacked_twin", type_rule=indexing.index_put
)
def index_put(aten: Builder, x: Tensor, indices: Indices, values: Tensor, accumulate: bool, *_: Any) -> Tensor:
    values = values.to(x.dtype)
    given = [(dim, item) for dim, item in enumerate(_listed(indices)) if item is not None]
    if len(given) == 1 and _is_mask(given[0][1]):
        return _put_under_mask(x, given[0][0], given[0][1].to(dtypes.BOOL), values, accumulate)
    table, dim, positions, sizes, order = _select(x, indices)
    wanted = sizes_with(table, dim, *positions.sizes())
    values = expand(_with_rank(values, len(wanted)), wanted)
    written = split_axis(place(table, dim, positions, values, "sum" if accumulate else None), dim, sizes)
    written = move_axes(written, range(len(order)), order)
    return written if written.rank == x.rank else reshape(written, x.sizes())


def _within(x: Tensor, indices: Indices) -> Indices:
    return [None if item is None else item.clamp(-x.size(dim), x.size(dim) - 1) for dim, item in enumerate(indices)]


@op("aten._unsafe_masked_index")
def masked_index(aten: Builder, x: Tensor, mask: Tensor, indices: Indices, fill: Any) -> Tensor:
    if 0 in x.shape:
        x = filled(aten, [size or 1 if are_static(size) else size for size in x.sizes()], fill, x.dtype)
    return select(mask, index(aten, x, _within(x, indices)), fill)


@op("aten._unsafe_masked_index_put_accumulate")
def masked_accumulate(aten: Builder, x: Tensor, mask: Tensor, indices: Indices, values: Tensor) -> Tensor:
    return x if 0 in x.shape else index_put(aten, x, _within(x, indices), select(mask, values, 0), True)


@op("aten.take", type_rule=indexing.take)
def take_flat(aten: Builder, x: Tensor, positions: Tensor) -> Tensor:
    return index(aten, flatten(x), [positions])


@op("aten.put", type_rule=indexing.put)
def put(aten: Builder, x: Tensor, positions: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    return reshape(index_put(aten, flatten(x), [flatten(positions)], flatten(values), accumulate), x.sizes())


@op("aten.take_along_dim")
def take_along_dim(aten: Builder, x: Tensor, positions: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return take_flat(aten, x, flatten(positions))
    dim = axis(dim, x.rank)
    sizes = broadcast_sizes(sizes_with(x, dim, 1), sizes_with(positions, dim, 1))
    x, positions = (expand(each, [*sizes[:dim], each.size(dim), *sizes[dim + 1 :]]) for each in (x, positions))
    return x.gather(dim, from_front(positions, x.size(dim)))


@op(
    "aten.masked_fill.Scalar",
    "aten.masked_fill.Tensor",
    type_rule=elementwise.masked_fill,
    traits=Trait.KEEPS_CONTIGUOUS,
)
def masked_fill(aten: Builder, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return select(mask.to(dtypes.BOOL), value.to(x.dtype) if isinstance(value, Tensor) else value, x)


def _broadcast(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    sizes = broadcast_sizes(x.sizes(), mask.sizes())
    return expand(x, sizes), expand(mask.to(dtypes.BOOL), sizes)


@op("aten.masked_select", type_rule=indexing.masked_select, on_demand=True)
def masked_select(aten: Builder, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = map(flatten, _broadcast(x, mask))
    # Gathering before the cut keeps the gather's sizes static, which consumers of StableHLO need.
    return narrow(take(x, 0, true_positions(mask, x.size(0))), 0, 0, count_true(mask))


@op("aten.masked_scatter", type_rule=elementwise.masked_fill)
def masked_scatter(aten: Builder, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = _broadcast(x, mask)
    return _put_under_mask(x, 0, mask, flatten(source), accumulate=False)


@op("aten.masked_scatter_backward")
def masked_scatter_backward(aten: Builder, grad: Tensor, mask: Tensor, sizes: Sizes) -> Tensor:
    """Scatters instead of selecting, so that no size depends on data. The last place takes what is not selected."""
    (grad, mask), count = map(flatten, _broadcast(grad, mask)), product(sizes)
    return reshape(narrow(spread(grad, 0, select(mask, ranks(mask), count), count + 1), 0, 0, count), sizes)


@op("aten.nonzero", type_rule=indexing.nonzero, on_demand=True)
def nonzero(aten: Builder, x: Tensor) -> Tensor:
    return _as_rows(true_positions(flatten(x.to(dtypes.BOOL))), x)


@op("aten.argwhere", type_rule=indexing.nonzero)
def argwhere(aten: Builder, x: Tensor) -> Tensor:
    return aten.nonzero(x)


def _as_rows(positions: Tensor, x: Tensor) -> Tensor:
    if not x.rank:
        return filled(x.builder, [positions.size(0), 0], 0, dtypes.INT64)
    return stack(coordinates(positions, x.sizes()), 1)


@op("aten.nonzero_static", type_rule=indexing.nonzero_static)
def nonzero_static(aten: Builder, x: Tensor, count: Size, filler: Size) -> Tensor:
    positions = true_positions(flatten(x.to(dtypes.BOOL)), count, filler=-1)
    return select(positions.unsqueeze(1) < 0, filler, _as_rows(positions, x))


@op("aten.nonzero_numpy", "aten.where")
def nonzero_by_axis(aten: Builder, x: Tensor) -> list[Tensor]:
    return coordinates(true_positions(flatten(x.to(dtypes.BOOL))), x.sizes())


@op("aten.one_hot", type_rule=indexing.one_hot)
def one_hot(aten: Builder, x: Tensor, classes: Size) -> Tensor:
    if classes == -1:
        classes = aten.op("aten.Int.Tensor", flatten(x).amax([0])) + 1
    return x.unsqueeze(x.rank).eq(iota(aten, classes)).to(dtypes.INT64)
