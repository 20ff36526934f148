"""Reshaping, reordering, slicing and joining."""

from __future__ import annotations

import operator
from typing import Any

from torchopt.api import Builder, Declined, Tensor, decomposition, dtypes

from . import _shapes as shapes
from ._numeric import sum_over
from ._positions import take
from ._shapes import (
    Size,
    Sizes,
    are_static,
    axis,
    broadcast_sizes,
    expand,
    flatten,
    iota,
    join,
    merge_axes,
    move_axes,
    narrow,
    pad_axes,
    permute,
    pick,
    product,
    repeat_each,
    reshape,
    split_axis,
    swap_axes,
)


def _same_as(name: str) -> Any:
    return lambda aten, *operands: aten.op(name, *operands)


for _copy, _view in {
    "aten.permute_copy": "aten.permute",
    "aten.slice_copy.Tensor": "aten.slice.Tensor",
    "aten.squeeze_copy.dim": "aten.squeeze.dim",
    "aten.unsqueeze_copy": "aten.unsqueeze",
    "aten.view_copy.dtype": "aten.view.dtype",
    "aten.concat": "aten.cat",
    "aten.concatenate": "aten.cat",
    "prims.cat": "aten.cat",
    "prims.rev": "aten.flip",
    "prims.transpose": "aten.permute",
    "prims.view_of_dtype": "aten.view.dtype",
}.items():
    decomposition(_copy)(_same_as(_view))


@decomposition(
    "aten.reshape", "aten._unsafe_view", "aten.view_copy", "aten._reshape_alias", "aten._reshape_alias_copy",
    "aten._reshape_copy", "prims.reshape",
)  # fmt: skip
def reshape_to(aten: Builder, x: Tensor, sizes: Sizes, *_: Any) -> Tensor:
    return reshape(x, sizes) if isinstance(sizes, list) else aten.op("aten.view", x, sizes)


@decomposition("aten.reshape_as", "aten.view_as")
def reshape_as(aten: Builder, x: Tensor, other: Tensor) -> Tensor:
    return reshape(x, other.sizes())


@decomposition("prims.collapse", on_demand=True)
@decomposition("aten.flatten.using_ints", "aten.ravel", "prims.collapse_view")
def flatten_range(aten: Builder, x: Tensor, start: int = 0, end: int = -1) -> Tensor:
    start, end = axis(start, x.rank), axis(end, x.rank)
    return merge_axes(x, start, end - start + 1) if x.rank else flatten(x)


@decomposition("aten.unflatten.int")
def unflatten(aten: Builder, x: Tensor, dim: int, sizes: Sizes) -> Tensor:
    dim = axis(dim, x.rank)
    if -1 in sizes:
        rest = x.size(dim) // product(size for size in sizes if size != -1)
        sizes = [rest if size == -1 else size for size in sizes]
    return split_axis(x, dim, sizes)


@decomposition("prims.split_dim", on_demand=True)
def split_dim(aten: Builder, x: Tensor, dim: int, outer: Size) -> Tensor:
    return unflatten(aten, x, dim, [outer, -1])


@decomposition("aten.resize")
def resize(aten: Builder, x: Tensor, sizes: Sizes, *_: Any) -> Tensor:
    count, flat = product(sizes), flatten(x)
    return reshape(narrow(pad_axes(flat, {0: (0, shapes.larger(count - flat.size(0), 0))}), 0, 0, count), sizes)


@decomposition("aten.resize_as")
def resize_as(aten: Builder, x: Tensor, other: Tensor, *_: Any) -> Tensor:
    return resize(aten, x, other.sizes())


@decomposition("aten.squeeze", on_demand=True)
@decomposition("aten.squeeze_copy", "aten.squeeze.dims", "aten.squeeze_copy.dims")
def squeeze(aten: Builder, x: Tensor, dims: list[int] | None = None) -> Tensor:
    chosen = range(x.rank) if dims is None or not x.rank else {axis(dim, x.rank) for dim in dims}
    if any(x.shape[dim] is None for dim in chosen):
        raise Declined("the result's rank depends on whether a dynamic size is 1")
    return _without_axes(x, [dim for dim in chosen if x.shape[dim] == 1])


@decomposition("prims.squeeze")
def prims_squeeze(aten: Builder, x: Tensor, dims: list[int]) -> Tensor:
    return _without_axes(x, [axis(dim, x.rank) for dim in dims if x.rank])


def _without_axes(x: Tensor, dims: list[int]) -> Tensor:
    for dim in sorted(dims, reverse=True):
        x = shapes.with_size(x, dim, 1).squeeze(dim)
    return x


def _at_least(x: Tensor, rank: int) -> Tensor:
    for dim in (0, 0, 2)[x.rank : rank]:
        x = x.unsqueeze(dim)
    return x


def _at_least_rank(rank: int) -> Any:
    return lambda aten, x: [_at_least(item, rank) for item in x] if isinstance(x, list) else _at_least(x, rank)


for _rank in (1, 2, 3):
    decomposition(f"aten.atleast_{_rank}d", f"aten.atleast_{_rank}d.Sequence")(_at_least_rank(_rank))


@decomposition("aten.expand", "aten.expand_copy")
def expand_to(aten: Builder, x: Tensor, sizes: Sizes, *_: Any) -> Tensor:
    if not isinstance(sizes, list):
        return aten.op("aten.broadcast_to", x, sizes)
    return expand(x, [x.size(dim) if size == -1 else size for dim, size in enumerate(sizes, -len(sizes))])


@decomposition("aten.expand_as")
def expand_as(aten: Builder, x: Tensor, other: Tensor) -> Tensor:
    return expand(x, other.sizes())


@decomposition("prims.broadcast_in_dim")
def broadcast_in_dim(aten: Builder, x: Tensor, sizes: Sizes, dims: list[int]) -> Tensor:
    dims = [axis(dim, len(sizes)) for dim in dims]
    return expand(reshape(x, [x.size(dims.index(dim)) if dim in dims else 1 for dim in range(len(sizes))]), sizes)


@decomposition("aten.broadcast_tensors")
def broadcast_tensors(aten: Builder, tensors: list[Tensor]) -> list[Tensor]:
    sizes = broadcast_sizes(*(x.sizes() for x in tensors))
    return [expand(x, sizes) for x in tensors]


@decomposition("aten.meshgrid", "aten.meshgrid.indexing")
def meshgrid(aten: Builder, tensors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    dims = list(range(len(tensors)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    sizes = [tensors[dim].numel() for dim in dims]
    return [expand(shapes.along(flatten(x), dim, len(dims)), sizes) for x, dim in zip(tensors, dims)]


@decomposition("aten.cartesian_prod")
def cartesian_prod(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return shapes.stack([flatten(x) for x in meshgrid(aten, tensors)], 1) if len(tensors) > 1 else tensors[0]


@decomposition("aten.sum_to_size")
def sum_to_size(aten: Builder, x: Tensor, sizes: Sizes) -> Tensor:
    extra = x.rank - len(sizes)
    if not are_static(*sizes):
        raise Declined("which axes are summed depends on sizes known only at run time")
    dims = [*range(extra), *(dim for dim, size in enumerate(sizes, extra) if size == 1 and x.shape[dim] != 1)]
    return reshape(x.sum(dims, True) if dims or not sizes else x, sizes)


@decomposition("aten.t", "aten.t_copy", "aten.numpy_T", "aten.numpy_T.a")
def reverse_axes(aten: Builder, x: Tensor) -> Tensor:
    return swap_axes(x, 0, 1) if x.rank == 2 else permute(x, reversed(range(x.rank)))


@decomposition("aten.transpose_copy.int", "aten.swapaxes", "aten.swapdims", "aten.mT", "aten.mT.a")
def transpose(aten: Builder, x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    return swap_axes(x, first, second) if x.rank else x


@decomposition("aten.adjoint", "aten.mH", "aten.mH.a", "aten.matrix_H", "aten.matrix_H.a")
def adjoint(aten: Builder, x: Tensor) -> Tensor:
    return transpose(aten, x.conj_physical() if x.dtype.is_complex else x)


@decomposition("aten.movedim.int", "aten.movedim.intlist", "aten.moveaxis.int", "aten.moveaxis.intlist")
def movedim(aten: Builder, x: Tensor, source: Any, target: Any) -> Tensor:
    return move_axes(x, source, target) if isinstance(source, list) else move_axes(x, [source], [target])


def _from_front(x: Tensor, dim: int, index: Size) -> Size:
    if are_static(index):
        return index if index >= 0 else x.size(dim) + index
    return index + x.builder.op("aten.Int.bool", index < 0) * x.size(dim)


@decomposition("aten.select.int", "aten.select_copy.int")
def select_one(aten: Builder, x: Tensor, dim: int, index: Size) -> Tensor:
    dim = axis(dim, x.rank)
    return pick(x, dim, _from_front(x, dim, index))


@decomposition("aten.select_scatter")
def select_scatter(aten: Builder, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    dim = axis(dim, x.rank)
    start = _from_front(x, dim, index)
    return x.slice_scatter(source.to(x.dtype).unsqueeze(dim), dim, start, start + 1, 1)


@decomposition("aten.narrow", "aten.narrow.Tensor", "aten.narrow_copy")
def narrow_from(aten: Builder, x: Tensor, dim: int, start: Any, length: Size) -> Tensor:
    dim = axis(dim, x.rank)
    if isinstance(start, Tensor):
        start = aten.op("aten.Int.Tensor", start)
    return narrow(x, dim, _from_front(x, dim, start), length)


@decomposition("aten.select_backward")
def select_backward(aten: Builder, grad: Tensor, sizes: Sizes, dim: int, index: Size) -> Tensor:
    return select_scatter(aten, shapes.filled(aten, sizes, 0, grad.dtype), grad, dim, index)


@decomposition("aten.slice_backward")
def slice_backward(aten: Builder, grad: Tensor, sizes: Sizes, *where: Any) -> Tensor:
    return shapes.filled(aten, sizes, 0, grad.dtype).slice_scatter(grad, *where)


def _promoted(tensors: list[Tensor]) -> list[Tensor]:
    dtype = tensors[0].dtype
    for x in tensors:
        dtype = dtypes.promote_types(dtype, x.dtype)
    return [x.to(dtype) for x in tensors]


@decomposition("aten.stack", "aten._stack")
def stack(aten: Builder, tensors: list[Tensor], dim: int) -> Tensor:
    if not isinstance(tensors, list):
        raise Declined("the number of tensors is known only at run time")
    return shapes.stack(_promoted(tensors), axis(dim, tensors[0].rank + 1))


@decomposition("aten.hstack")
def hstack(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return join([_at_least(x, 1) for x in tensors], int(tensors[0].rank > 1))


@decomposition("aten.vstack", "aten.row_stack")
def vstack(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return join([_at_least(x, 2) for x in tensors], 0)


@decomposition("aten.dstack")
def dstack(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return join([_at_least(x, 3) for x in tensors], 2)


@decomposition("aten.column_stack")
def column_stack(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return join([x if x.rank > 1 else reshape(x, [x.numel(), 1]) for x in tensors], 1)


@decomposition("aten.block_diag")
def block_diag(aten: Builder, tensors: list[Tensor]) -> Tensor:
    blocks = [_at_least(x, 2) for x in _promoted(tensors)]
    width, before, rows = sum(block.size(1) for block in blocks), 0, []
    for block in blocks:
        rows.append(pad_axes(block, {1: (before, width - before - block.size(1))}))
        before = before + block.size(1)
    return join(rows, 0)


@decomposition("aten.repeat", "aten.tile")
def repeat(aten: Builder, x: Tensor, repeats: Sizes) -> Tensor:
    rank = max(x.rank, len(repeats))
    pairs = list(zip([*[1] * (rank - len(repeats)), *repeats], [*[1] * (rank - x.rank), *x.sizes()]))
    narrow_sizes: list[Size] = []
    wide_sizes: list[Size] = []
    for times, size in pairs:
        if times != 1 and size != 1:
            narrow_sizes.append(1)
            wide_sizes.append(times)
        narrow_sizes.append(size)
        wide_sizes.append(times if size == 1 else size)
    copies = expand(reshape(x, narrow_sizes), wide_sizes)
    return copies if copies.rank == rank else reshape(copies, [product(pair) for pair in pairs])


def _flat_or_along(x: Tensor, dim: int | None) -> tuple[Tensor, int]:
    return (flatten(x), 0) if dim is None or not x.rank else (x, axis(dim, x.rank))


@decomposition("aten.repeat_interleave.self_int")
def repeat_interleave(aten: Builder, x: Tensor, times: Size, dim: int | None, _length: Size) -> Tensor:
    return repeat_each(*_flat_or_along(x, dim), times)


@decomposition("aten.repeat_interleave.Tensor")
def repeated_positions(aten: Builder, repeats: Tensor, length: Size | None) -> Tensor:
    counts = repeats.to(dtypes.INT64)
    if length is None:
        length = aten.op("aten.Int.Tensor", sum_over(counts, [0]))
    # Mark where each run ends. The marks up to a place then count the runs before it.
    ends, zeros = counts.cumsum(0), shapes.filled(aten, [length + 1], 0, dtypes.INT64)
    marks = aten.op("aten.scatter_reduce.two", zeros, 0, ends, ends.ones_like(), "sum", True)
    return narrow(marks, 0, 0, length).cumsum(0).to(repeats.dtype)


@decomposition("aten.repeat_interleave.self_Tensor")
def repeat_interleave_by(aten: Builder, x: Tensor, repeats: Tensor, dim: int | None, length: Size | None) -> Tensor:
    x, dim = _flat_or_along(x, dim)
    return take(x, dim, repeated_positions(aten, expand(repeats, [x.size(dim)]), length))


@decomposition("aten.roll")
def roll(aten: Builder, x: Tensor, shifts: Sizes, dims: list[int]) -> Tensor:
    if 0 in x.shape or not x.rank:
        return x
    if not dims:
        return reshape(roll(aten, flatten(x), shifts, [0]), x.sizes())
    for shift, dim in zip(shifts, dims):
        dim = axis(dim, x.rank)
        size = x.size(dim)
        if not are_static(size, shift):
            x = take(x, dim, (iota(aten, size) - shift) % size)
        elif cut := -shift % size:
            x = join([narrow(x, dim, cut, size - cut), narrow(x, dim, 0, cut)], dim)
    return x


@decomposition("aten.fliplr")
def fliplr(aten: Builder, x: Tensor) -> Tensor:
    return x.flip([1])


@decomposition("aten.flipud")
def flipud(aten: Builder, x: Tensor) -> Tensor:
    return x.flip([0])


@decomposition("aten.rot90")
def rot90(aten: Builder, x: Tensor, turns: int, dims: list[int]) -> Tensor:
    first, second = (axis(dim, x.rank) for dim in dims)
    turns = operator.index(turns) % 4
    if turns % 2:
        return swap_axes(x.flip([second if turns == 1 else first]), first, second)
    return x.flip([first, second]) if turns else x


def _regroup(x: Tensor, parts: Sizes, order: list[int], sizes: Sizes) -> Tensor:
    """Splits the last three axes into `parts`, puts those in `order`, and merges them into `sizes`."""
    batch = x.sizes()[:-3]
    moved = permute(reshape(x, [*batch, *parts]), [*range(len(batch)), *(len(batch) + dim for dim in order)])
    return reshape(moved, [*batch, *sizes])


@decomposition("aten.pixel_shuffle")
def pixel_shuffle(aten: Builder, x: Tensor, factor: Size) -> Tensor:
    channels, height, width = x.size(-3) // (factor * factor), x.size(-2), x.size(-1)
    parts = [channels, factor, factor, height, width]
    return _regroup(x, parts, [0, 3, 1, 4, 2], [channels, height * factor, width * factor])


@decomposition("aten.pixel_unshuffle")
def pixel_unshuffle(aten: Builder, x: Tensor, factor: Size) -> Tensor:
    channels, height, width = x.size(-3), x.size(-2) // factor, x.size(-1) // factor
    parts = [channels, height, factor, width, factor]
    return _regroup(x, parts, [0, 2, 4, 1, 3], [channels * (factor * factor), height, width])


@decomposition("aten.channel_shuffle", "aten.native_channel_shuffle")
def channel_shuffle(aten: Builder, x: Tensor, groups: Size) -> Tensor:
    return reshape(swap_axes(split_axis(x, 1, [groups, x.size(1) // groups]), 1, 2), x.sizes())
