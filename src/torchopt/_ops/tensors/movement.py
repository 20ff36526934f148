"""Reshaping, reordering, slicing and joining."""

from __future__ import annotations

import operator
from typing import Any

from torchopt._ops.common.numeric import sum_over
from torchopt._ops.common.positions import take
from torchopt._ops.rules import arranging, views
from torchopt.api import Builder, Declined, Tensor, Trait, declare, dtypes, op, shapes
from torchopt.api.shapes import (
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
    op(_copy)(_same_as(_view))


@op("aten.reshape", "aten._unsafe_view", type_rule=views.view, traits=Trait.RESHAPE)
@op("aten.view_copy", "aten._reshape_alias", "aten._reshape_alias_copy", "aten._reshape_copy", type_rule=views.view)
@op("prims.reshape")
def reshape_to(aten: Builder, x: Tensor, sizes: Sizes, *_: Any) -> Tensor:
    return reshape(x, sizes) if isinstance(sizes, list) else aten.op("aten.view", x, sizes)


@op("aten.reshape_as", "aten.view_as", type_rule=views.view_as)
def reshape_as(aten: Builder, x: Tensor, other: Tensor) -> Tensor:
    return reshape(x, other.sizes())


@op("prims.collapse", type_rule=views.flatten, on_demand=True)
@op("aten.flatten.using_ints", type_rule=views.flatten, traits=Trait.RESHAPE)
@op("aten.ravel", type_rule=views.ravel)
@op("prims.collapse_view", type_rule=views.flatten)
def flatten_range(aten: Builder, x: Tensor, start: int = 0, end: int = -1) -> Tensor:
    start, end = axis(start, x.rank), axis(end, x.rank)
    return merge_axes(x, start, end - start + 1) if x.rank else flatten(x)


@op("aten.unflatten.int", type_rule=views.unflatten, traits=Trait.RESHAPE)
def unflatten(aten: Builder, x: Tensor, dim: int, sizes: Sizes) -> Tensor:
    dim = axis(dim, x.rank)
    if -1 in sizes:
        rest = x.size(dim) // product(size for size in sizes if size != -1)
        sizes = [rest if size == -1 else size for size in sizes]
    return split_axis(x, dim, sizes)


@op("prims.split_dim", type_rule=views.split_dim, traits=Trait.RESHAPE, on_demand=True)
def split_dim(aten: Builder, x: Tensor, dim: int, outer: Size) -> Tensor:
    return unflatten(aten, x, dim, [outer, -1])


@op("aten.resize", type_rule=views.with_sizes)
def resize(aten: Builder, x: Tensor, sizes: Sizes, *_: Any) -> Tensor:
    count, flat = product(sizes), flatten(x)
    return reshape(narrow(pad_axes(flat, {0: (0, shapes.larger(count - flat.size(0), 0))}), 0, 0, count), sizes)


@op("aten.resize_as")
def resize_as(aten: Builder, x: Tensor, other: Tensor, *_: Any) -> Tensor:
    return resize(aten, x, other.sizes())


@op("aten.squeeze", type_rule=views.squeeze, traits=Trait.RESHAPE, on_demand=True)
@op("aten.squeeze_copy", type_rule=views.squeeze)
@op("aten.squeeze.dims", type_rule=views.squeeze_dims, traits=Trait.RESHAPE)
@op("aten.squeeze_copy.dims", type_rule=views.squeeze_dims)
def squeeze(aten: Builder, x: Tensor, dims: list[int] | None = None) -> Tensor:
    chosen = range(x.rank) if dims is None or not x.rank else {axis(dim, x.rank) for dim in dims}
    if any(x.shape[dim] is None for dim in chosen):
        raise Declined("the result's rank depends on whether a dynamic size is 1")
    return _without_axes(x, [dim for dim in chosen if x.shape[dim] == 1])


@op("prims.squeeze", type_rule=views.drop_dims, traits=Trait.RESHAPE)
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
    op(f"aten.atleast_{_rank}d", f"aten.atleast_{_rank}d.Sequence")(_at_least_rank(_rank))


@op("aten.expand", "aten.expand_copy", type_rule=views.expand)
def expand_to(aten: Builder, x: Tensor, sizes: Sizes, *_: Any) -> Tensor:
    if not isinstance(sizes, list):
        return aten.op("aten.broadcast_to", x, sizes)
    return expand(x, [x.size(dim) if size == -1 else size for dim, size in enumerate(sizes, -len(sizes))])


@op("aten.expand_as", type_rule=views.expand_as)
def expand_as(aten: Builder, x: Tensor, other: Tensor) -> Tensor:
    return expand(x, other.sizes())


@op("prims.broadcast_in_dim", type_rule=views.with_sizes)
def broadcast_in_dim(aten: Builder, x: Tensor, sizes: Sizes, dims: list[int]) -> Tensor:
    dims = [axis(dim, len(sizes)) for dim in dims]
    return expand(reshape(x, [x.size(dims.index(dim)) if dim in dims else 1 for dim in range(len(sizes))]), sizes)


@op("aten.broadcast_tensors", traits=Trait.MAY_RETURN_INPUT)
def broadcast_tensors(aten: Builder, tensors: list[Tensor]) -> list[Tensor]:
    sizes = broadcast_sizes(*(x.sizes() for x in tensors))
    return [expand(x, sizes) for x in tensors]


@op("aten.meshgrid", "aten.meshgrid.indexing", traits=Trait.MAY_RETURN_INPUT)
def meshgrid(aten: Builder, tensors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    dims = list(range(len(tensors)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    sizes = [tensors[dim].numel() for dim in dims]
    return [expand(shapes.along(flatten(x), dim, len(dims)), sizes) for x, dim in zip(tensors, dims)]


@op("aten.cartesian_prod", traits=Trait.MAY_RETURN_INPUT)
def cartesian_prod(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return shapes.stack([flatten(x) for x in meshgrid(aten, tensors)], 1) if len(tensors) > 1 else tensors[0]


@op("aten.sum_to_size", traits=Trait.MAY_RETURN_INPUT)
def sum_to_size(aten: Builder, x: Tensor, sizes: Sizes) -> Tensor:
    extra = x.rank - len(sizes)
    if not all(are_static(size) or size.eq(x.size(dim)) is True for dim, size in enumerate(sizes, extra)):
        raise Declined("which axes are summed depends on sizes known only at run time")
    dims = [
        *range(extra),
        *(dim for dim, size in enumerate(sizes, extra) if are_static(size) and size == 1 and x.shape[dim] != 1),
    ]
    return reshape(x.sum(dims, True) if dims or not sizes else x, sizes)


@op("aten.t", "aten.t_copy", type_rule=views.matrix_transpose)
@op("aten.numpy_T", type_rule=views.reverse_dims)
@op("aten.numpy_T.a")
def reverse_axes(aten: Builder, x: Tensor) -> Tensor:
    return swap_axes(x, 0, 1) if x.rank == 2 else permute(x, reversed(range(x.rank)))


@op("aten.transpose_copy.int", "aten.swapaxes", "aten.swapdims", type_rule=views.transpose)
@op("aten.mT", type_rule=views.transpose_last)
@op("aten.mT.a")
def transpose(aten: Builder, x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    return swap_axes(x, first, second) if x.rank else x


@op("aten.adjoint", "aten.mH", type_rule=views.transpose_last)
@op("aten.mH.a", "aten.matrix_H", "aten.matrix_H.a")
def adjoint(aten: Builder, x: Tensor) -> Tensor:
    return transpose(aten, x.conj_physical() if x.dtype.is_complex else x)


@op("aten.movedim.int", "aten.moveaxis.int", type_rule=views.move_dim)
@op("aten.movedim.intlist", "aten.moveaxis.intlist", type_rule=views.move_dims)
def movedim(aten: Builder, x: Tensor, source: Any, target: Any) -> Tensor:
    return move_axes(x, source, target) if isinstance(source, list) else move_axes(x, [source], [target])


def _from_front(x: Tensor, dim: int, index: Size) -> Size:
    if are_static(index):
        return index if index >= 0 else x.size(dim) + index
    return index + x.builder.op("aten.Int.bool", index < 0) * x.size(dim)


@op("aten.select.int", "aten.select_copy.int", type_rule=views.select)
def select_one(aten: Builder, x: Tensor, dim: int, index: Size) -> Tensor:
    dim = axis(dim, x.rank)
    return pick(x, dim, _from_front(x, dim, index))


@op("aten.select_scatter", type_rule=views.select_scatter)
def select_scatter(aten: Builder, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    dim = axis(dim, x.rank)
    start = _from_front(x, dim, index)
    return x.slice_scatter(source.to(x.dtype).unsqueeze(dim), dim, start, start + 1, 1)


@op("aten.narrow", "aten.narrow.Tensor", "aten.narrow_copy", type_rule=views.narrow)
def narrow_from(aten: Builder, x: Tensor, dim: int, start: Any, length: Size) -> Tensor:
    dim = axis(dim, x.rank)
    if isinstance(start, Tensor):
        start = aten.op("aten.Int.Tensor", start)
    return narrow(x, dim, _from_front(x, dim, start), length)


@op("aten.select_backward")
def select_backward(aten: Builder, grad: Tensor, sizes: Sizes, dim: int, index: Size) -> Tensor:
    return select_scatter(aten, shapes.filled(aten, sizes, 0, grad.dtype), grad, dim, index)


@op("aten.slice_backward")
def slice_backward(aten: Builder, grad: Tensor, sizes: Sizes, *where: Any) -> Tensor:
    return shapes.filled(aten, sizes, 0, grad.dtype).slice_scatter(grad, *where)


def _promoted(tensors: list[Tensor]) -> list[Tensor]:
    dtype = tensors[0].dtype
    for x in tensors:
        dtype = dtypes.promote_types(dtype, x.dtype)
    return [x.to(dtype) for x in tensors]


@op("aten.stack", type_rule=arranging.stack, traits=Trait.KEEPS_CONTIGUOUS)
@op("aten._stack")
def stack(aten: Builder, tensors: list[Tensor], dim: int) -> Tensor:
    if not isinstance(tensors, list):
        raise Declined("the number of tensors is known only at run time")
    return shapes.stack(_promoted(tensors), axis(dim, tensors[0].rank + 1))


@op("aten.hstack", type_rule=arranging.hstack)
def hstack(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return join([_at_least(x, 1) for x in tensors], int(tensors[0].rank > 1))


@op("aten.vstack", "aten.row_stack", type_rule=arranging.vstack)
def vstack(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return join([_at_least(x, 2) for x in tensors], 0)


@op("aten.dstack")
def dstack(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return join([_at_least(x, 3) for x in tensors], 2)


@op("aten.column_stack", type_rule=arranging.column_stack)
def column_stack(aten: Builder, tensors: list[Tensor]) -> Tensor:
    return join([x if x.rank > 1 else reshape(x, [x.numel(), 1]) for x in tensors], 1)


@op("aten.block_diag")
def block_diag(aten: Builder, tensors: list[Tensor]) -> Tensor:
    blocks = [_at_least(x, 2) for x in _promoted(tensors)]
    width, before, rows = sum(block.size(1) for block in blocks), 0, []
    for block in blocks:
        rows.append(pad_axes(block, {1: (before, width - before - block.size(1))}))
        before = before + block.size(1)
    return join(rows, 0)


@op("aten.repeat", type_rule=arranging.repeat, traits=Trait.CONTIGUOUS)
@op("aten.tile", type_rule=arranging.tile, traits=Trait.KEEPS_CONTIGUOUS)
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


@op("aten.repeat_interleave.self_int", type_rule=arranging.repeat_interleave)
def repeat_interleave(aten: Builder, x: Tensor, times: Size, dim: int | None, _length: Size) -> Tensor:
    return repeat_each(*_flat_or_along(x, dim), times)


@op("aten.repeat_interleave.Tensor", type_rule=arranging.repeated_indices)
def repeated_positions(aten: Builder, repeats: Tensor, length: Size | None) -> Tensor:
    counts = repeats.to(dtypes.INT64)
    if length is None:
        length = aten.op("aten.Int.Tensor", sum_over(counts, [0]))
    # Mark where each run ends. The marks up to a place then count the runs before it.
    ends, zeros = counts.cumsum(0), shapes.filled(aten, [length + 1], 0, dtypes.INT64)
    marks = aten.op("aten.scatter_reduce.two", zeros, 0, ends, ends.ones_like(), "sum", True)
    return narrow(marks, 0, 0, length).cumsum(0).to(repeats.dtype)


@op("aten.repeat_interleave.self_Tensor", type_rule=arranging.repeat_interleave)
def repeat_interleave_by(aten: Builder, x: Tensor, repeats: Tensor, dim: int | None, length: Size | None) -> Tensor:
    x, dim = _flat_or_along(x, dim)
    return take(x, dim, repeated_positions(aten, expand(repeats, [x.size(dim)]), length))


@op("aten.roll", type_rule=arranging.reordered, traits=Trait.KEEPS_CONTIGUOUS)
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


@op("aten.fliplr", type_rule=arranging.reordered)
def fliplr(aten: Builder, x: Tensor) -> Tensor:
    return x.flip([1])


@op("aten.flipud", type_rule=arranging.reordered)
def flipud(aten: Builder, x: Tensor) -> Tensor:
    return x.flip([0])


@op("aten.rot90", type_rule=arranging.rot90)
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


@op("aten.pixel_shuffle", type_rule=arranging.pixel_shuffle)
def pixel_shuffle(aten: Builder, x: Tensor, factor: Size) -> Tensor:
    channels, height, width = x.size(-3) // (factor * factor), x.size(-2), x.size(-1)
    parts = [channels, factor, factor, height, width]
    return _regroup(x, parts, [0, 3, 1, 4, 2], [channels, height * factor, width * factor])


@op("aten.pixel_unshuffle", type_rule=arranging.pixel_unshuffle)
def pixel_unshuffle(aten: Builder, x: Tensor, factor: Size) -> Tensor:
    channels, height, width = x.size(-3), x.size(-2) // factor, x.size(-1) // factor
    parts = [channels, height, factor, width, factor]
    return _regroup(x, parts, [0, 2, 4, 1, 3], [channels * (factor * factor), height, width])


@op("aten.channel_shuffle", type_rule=arranging.reordered)
@op("aten.native_channel_shuffle")
def channel_shuffle(aten: Builder, x: Tensor, groups: Size) -> Tensor:
    return reshape(swap_axes(split_axis(x, 1, [groups, x.size(1) // groups]), 1, 2), x.sizes())


declare("aten.atleast_1d", type_rule=views.atleast_1d, traits=Trait.MAY_RETURN_INPUT)
declare(
    "aten.atleast_1d.Sequence", "aten.atleast_2d.Sequence", "aten.atleast_3d", "aten.atleast_3d.Sequence",
    traits=Trait.MAY_RETURN_INPUT,
)  # fmt: skip
declare("aten.atleast_2d", type_rule=views.atleast_2d, traits=Trait.MAY_RETURN_INPUT)
declare("aten.concat", "aten.concatenate", type_rule=arranging.cat)
declare("aten.permute_copy", "prims.transpose", type_rule=views.permute)
declare("aten.slice_copy.Tensor", type_rule=views.slice_)
declare("aten.squeeze_copy.dim", type_rule=views.squeeze_dim)
declare("aten.unsqueeze_copy", type_rule=views.unsqueeze)
declare("aten.view_copy.dtype", type_rule=views.view_dtype)
declare("prims.cat", traits=Trait.KEEPS_CONTIGUOUS)
declare("prims.rev", type_rule=arranging.flip)


declare(
    "aten.to_dense", "aten.unsafe_chunk", "aten.unsafe_split.Tensor", "aten.unsafe_split_with_sizes",
    "aten._to_cpu", "aten.flatten_dense_tensors", "aten.unflatten_dense_tensors", "aten.set.source_Tensor",
    traits=Trait.MAY_RETURN_INPUT,
)  # fmt: skip
