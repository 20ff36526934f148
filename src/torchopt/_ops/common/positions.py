"""Reading and writing along one axis, at positions that a tensor holds."""

from __future__ import annotations

from torchopt._ops.common.numeric import scaled, sum_over
from torchopt.api import Tensor, dtypes
from torchopt.api.shapes import (
    Size,
    along,
    are_static,
    expand,
    filled,
    flatten,
    iota,
    merge_axes,
    narrow,
    select,
    sizes_with,
    split_axis,
)


def take(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    """`x` with the axes of `positions`, which are not negative, in place of `dim`."""
    taken = x.builder.op("aten.index_select", x, dim, flatten(positions))
    return split_axis(taken, dim, positions.sizes())


def place(x: Tensor, dim: int, positions: Tensor, values: Tensor, reduce: str | None = None) -> Tensor:
    """Writes, or reduces into `x`, what `take(x, dim, positions)` would read."""
    values = merge_axes(values, dim, positions.rank)
    index = expand(along(flatten(positions).to(dtypes.INT64), dim, x.rank), values.sizes())
    if reduce is None:
        return x.builder.op("aten.scatter.src", x, dim, index, values)
    return x.builder.op("aten.scatter_reduce.two", x, dim, index, values, reduce, True)


def spread(values: Tensor, dim: int, positions: Tensor, length: Size) -> Tensor:
    """The adjoint of `take`: sums `values` into an axis of `length` zeros."""
    zeros = filled(values.builder, sizes_with(values, dim, length, replacing=positions.rank), 0, values.dtype)
    return place(zeros, dim, positions, values, "sum")


def from_front(positions: Tensor, length: Size) -> Tensor:
    """Positions as int64, with the negative ones counted from the end."""
    positions = positions.to(dtypes.INT64)
    known = positions.builder.values_of(positions) if (positions.type.numel or 65) <= 64 else None
    if known is not None and min(known) >= 0:
        return positions
    return select(positions < 0, positions + length, positions)


def window_positions(x: Tensor, count: Size, kernel: Size, stride: Size, dilation: Size = 1) -> Tensor:
    """A `[count, kernel]` table of the positions that a sliding window covers."""
    starts = scaled(iota(x.builder, count), stride)
    return starts.unsqueeze(1) + scaled(iota(x.builder, kernel), dilation)


def windows(x: Tensor, dim: int, count: Size, kernel: Size, stride: Size, dilation: Size = 1) -> Tensor:
    """`x` with the two axes `[count, kernel]` of a sliding window in place of `dim`."""
    if dilation == 1 and are_static(kernel) and (kernel == stride or count == 1):
        return split_axis(narrow(x, dim, 0, count * kernel), dim, [count, kernel])
    return take(x, dim, window_positions(x, count, kernel, stride, dilation))


def ranks(mask: Tensor) -> Tensor:
    """For each element of a bool vector, how many true ones lie before it, if it is true itself."""
    return mask.to(dtypes.INT64).cumsum(0) - 1


def true_positions(mask: Tensor, count: Size | None = None, filler: int = 0) -> Tensor:
    """The positions of the true elements of a bool vector: all, or `count` of them padded with `filler`."""
    aten, length = mask.builder, mask.size(0)
    room = length if count is None else count
    # All that is not wanted lands in one spare slot, so that only the last step has a size that depends on data.
    slots = select(mask, ranks(mask) if count is None else ranks(mask).clamp(None, count), room)
    packed = place(filled(aten, [room + 1], filler, dtypes.INT64), 0, slots, iota(aten, length))
    return narrow(packed, 0, 0, count_true(mask) if count is None else count)


def count_true(mask: Tensor) -> Size:
    return mask.builder.op("aten.Int.Tensor", sum_over(mask.to(dtypes.INT64), [0]))


def coordinates(positions: Tensor, sizes: list[Size]) -> list[Tensor]:
    """Row-major positions in a tensor of `sizes`, as one coordinate for each axis."""
    found = []
    for size in reversed(sizes[1:]):
        size = size or 1 if are_static(size) else size
        found.append(positions % size)
        positions = positions // size
    return [positions, *reversed(found)]
