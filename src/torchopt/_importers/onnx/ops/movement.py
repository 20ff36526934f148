"""Shapes, and ops that move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._core.facts.sizes import LARGEST_SIZE, follows_from_shapes
from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Node, Number, checked_axis, chosen, dtype_for, one_of, symbolic
from torchopt.api import Scalar, Tensor, onnx_op
from torchopt.api.shapes import (
    are_static,
    ceil_div,
    expand,
    flatten,
    iota,
    join,
    larger,
    merge_axes,
    narrow,
    pad_axes,
    permute,
    product,
    reshape,
    select,
    smaller,
    split_axis,
    with_size,
)

_END = 2**63 - 1


@onnx_op("Shape")
def shape(node: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return node.vector(node.sizes(x)[start:end])


@onnx_op("Size")
def size(node: Node, x: Tensor) -> Tensor:
    return reshape(node.vector([product(node.sizes(x))]), [])


@onnx_op("Reshape")
def reshape_(node: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes, own = node.numbers(shape) or [], node.sizes(x)
    count = math.prod(map(symbolic, own))
    for dim, size in enumerate(() if allowzero else sizes[: x.rank]):
        # A size that is 0 only if the tensor is empty is taken as it is, so that it stays known.
        if not isinstance(size, Scalar) or not node.names.vanishes_with(count, symbolic(size)):
            sizes[dim] = node.choose(node.compute("eq", size, 0), own[dim], size)
    if -1 in sizes and (others := math.prod(symbolic(size) for size in sizes if size != -1)) != 0:
        rest = node.names.believed(count) // node.names.believed(others)
        if isinstance(rest, int) and rest > 1:  # such as the number of heads, which must not become dynamic
            node.names.line_up(count, others * rest)
            sizes = node.with_wildcard_solved(x, sizes)
    return reshape(x, sizes)


@onnx_op("Flatten")
def flatten_(node: Node, x: Tensor, *, axis: int = 1) -> Tensor:
    sizes = node.sizes(x)
    return reshape(x, [product(sizes[:axis]), product(sizes[axis:])])


def without_dims(node: Node, x: Tensor, axes: Sequence[Number]) -> Tensor:
    dropped, sizes = node.by_dim(axes, [1] * len(axes), [0] * x.rank), node.sizes(x)
    if not any(isinstance(flag, Scalar) for flag in dropped):
        for dim in (dim for dim in reversed(range(x.rank)) if dropped[dim]):
            x = with_size(x, dim, 1).squeeze(dim)
        return x
    kept: list[Number] = [1] * (x.rank - len(axes))
    for dim in range(x.rank):
        place = node.choose(node.compute("eq", dropped[dim], 0), dim - sum(dropped[:dim]), -1)
        kept = [node.choose(node.compute("eq", place, at), sizes[dim], old) for at, old in enumerate(kept)]
    return reshape(x, kept)


@onnx_op("Squeeze")
def squeeze(node: Node, x: Tensor, given: Tensor | None = None, *, axes: Any = None) -> Tensor:
    dims = node.numbers(axes if given is None else given)
    return without_dims(node, x, dims) if dims else x.squeeze()


@onnx_op("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, given: Tensor | None = None, *, axes: Any = None) -> Tensor:
    dims = node.numbers(axes if given is None else given) or []
    rank = x.rank + len(dims)
    if given is None or not any(isinstance(dim, Scalar) for dim in dims):
        return reduce(lambda x, dim: x.unsqueeze(dim), sorted({checked_axis(dim, rank) for dim in dims}), x)
    is_old = iota(node.aten, rank).unsqueeze(1).ne(flatten(given) % rank).all(1)
    sizes = node.vector([1, *node.sizes(x)]).index_select(0, is_old.cumsum(0) * is_old)
    return reshape(x, node.numbers(sizes) or [])


@onnx_op("Transpose")
def transpose(node: Node, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return permute(x, reversed(range(x.rank)) if perm is None else (checked_axis(dim, x.rank) for dim in perm))


@onnx_op("Concat")
def concat(node: Node, *parts: Tensor, axis: int) -> Tensor:
    return join(parts, checked_axis(axis, max(x.rank for x in parts)))


@onnx_op("Split")
def split(
    node: Node, x: Tensor, given: Tensor | None = None, *, axis: int = 0, split: Any = None, num_outputs: int = 0
) -> list[Tensor]:
    axis, lengths = checked_axis(axis, x.rank), node.numbers(split if given is None else given)
    if not lengths:
        each = ceil_div(total := node.sizes(x)[axis], node.outputs)
        lengths = [each] * (node.outputs - 1) + [total - each * (node.outputs - 1)]
    return [narrow(x, axis, sum(lengths[:at]), length) for at, length in enumerate(lengths)]


def _within_sizes(node: Node, numbers: Sequence[Number]) -> list[Number]:
    """Beyond any size, all numbers slice alike, and arithmetic on them would overflow."""
    return [node.compute("min", node.compute("max", number, -LARGEST_SIZE), LARGEST_SIZE) for number in numbers]


@onnx_op("Slice")
def slice_(
    node: Node, x: Tensor, *inputs: Tensor | None, starts: Any = None, ends: Any = None, axes: Any = None
) -> Tensor:
    firsts, lasts, dims, steps = map(node.numbers, [*inputs, None, None][:4] if inputs else (starts, ends, axes, None))
    assert firsts is not None and lasts is not None
    dims = list(range(len(firsts))) if dims is None else dims
    steps, far = _within_sizes(node, steps or [1] * len(dims)), _END
    if not all(follows_from_shapes(symbolic(number)) for number in (*firsts, *lasts)) or not are_static(*dims, *steps):
        firsts, lasts, far = _within_sizes(node, firsts), _within_sizes(node, lasts), LARGEST_SIZE
    columns = (node.by_dim(dims, values, [usual] * x.rank) for values, usual in ((firsts, 0), (lasts, far), (steps, 1)))
    for dim, (start, end, step) in enumerate(zip(*columns)):
        if (backwards := node.compute("lt", step, 0)) is not False:
            x = node.if_else(backwards, partial(x.flip, [dim]), partial(lambda x: x, x))
            mirrored = (
                node.compute("min", -1 - start, node.sizes(x)[dim] - 1)
                if node.compute("ge", start, -1) is not True
                else -1 - start
            )
            start, end, step = (
                node.choose(backwards, mirrored, start),
                node.choose(backwards, -1 - end, end),
                node.compute("abs", step),
            )
        if isinstance(step, Scalar) or step >= 2**31:  # or it overflows when multiplied with a stride
            step = smaller(step, larger(x.size(dim), 1))
        if (start, end, step) != (0, far, 1):
            x = node.aten.op("aten.slice.Tensor", x, dim, start, end, step)
    return x


@onnx_op("Expand")
def expand_(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    wanted = node.numbers(shape) or []
    node.line_up(wanted, node.sizes(x))
    rank, sizes = max(len(wanted), x.rank), []
    for new, own in zip(*([1] * (rank - len(each)) + each for each in (wanted, node.sizes(x)))):
        if own == 1:
            sizes.append(new)
        else:
            sizes.append(own if type(own) is int else node.choose(node.compute("eq", new, 1), own, new))
    return expand(x, sizes)


@onnx_op("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    return x.repeat(node.numbers(repeats))


@onnx_op("Range")
@onnx_op("Range", domain=MICROSOFT)
def range_(node: Node, start: Tensor, limit: Tensor, delta: Tensor | None = None, *, stash_type: int = 1) -> Tensor:
    first, last, step = node.number(start), node.number(limit), node.number(delta, 1)
    if start.dtype.is_float:
        count = node.compute("ceil", node.compute("div", node.compute("sub", last, first), step))
    else:
        count = last - first if step == 1 else -((first - last) // step)
    counts = iota(node.aten, node.compute("max", node.compute("Int", count), 0), widened(start.dtype))
    return (counts if (first, step) == (0, 1) else counts * step + first).to(start.dtype)


@onnx_op("Pad")
def pad(
    node: Node, x: Tensor, *inputs: Tensor | None, mode: str = "constant", pads: Any = None, value: float = 0.0
) -> Tensor:
    given, fill, axes = [*inputs, None, None, None][:3]
    amounts, dims = node.numbers(pads if given is None else given) or [], node.numbers(axes)
    dims = list(range(x.rank)) if dims is None else dims
    pairs = list(zip(*(node.by_dim(dims, side, [0] * x.rank) for side in (amounts[: len(dims)], amounts[len(dims) :]))))
    crops = {dim: (smaller(before, 0), smaller(after, 0)) for dim, (before, after) in enumerate(pairs)}
    if one_of("mode", mode, ("constant", "reflect", "edge", "wrap")) == "constant":
        filling = value if fill is None or fill.type.numel == 0 else node.number(fill)
        growth = {dim: (larger(before, 0), larger(after, 0)) for dim, (before, after) in enumerate(pairs)}
        # A crop may reach into what the other side adds.
        return pad_axes(pad_axes(x, growth, node.compute("Int", filling) if x.dtype.is_integral else filling), crops)
    x = pad_axes(x, crops)
    for dim, pair in enumerate(pairs):
        before, after, length = larger(pair[0], 0), larger(pair[1], 0), x.size(dim)
        if (before, after) != (0, 0):
            at = iota(node.aten, length + before + after) - before
            if mode == "reflect":
                at = length - 1 - (at % larger(2 * length - 2, 1) - (length - 1)).abs()
            elif mode == "wrap":
                at = at % length
            else:
                at = at.clamp(0, length - 1)
            x = x.index_select(dim, at)
    return x


@onnx_op("CenterCropPad")
def crop_or_pad(node: Node, x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    for axis, size in zip(range(x.rank) if axes is None else axes, node.numbers(shape) or [], strict=True):
        dim = checked_axis(axis, x.rank)
        kept = smaller(size, x.size(dim))
        before = (size - kept) // 2
        x = pad_axes(narrow(x, dim, (x.size(dim) - kept) // 2, kept), {dim: (before, size - kept - before)})
    return x


@onnx_op("DepthToSpace")
def depth_to_space(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = node.sizes(x)
    depth = channels // blocksize**2
    if one_of("mode", mode, ("DCR", "CRD")) == "DCR":
        blocks = permute(split_axis(x, 1, [blocksize, blocksize, depth]), [0, 3, 4, 1, 5, 2])
    else:
        blocks = permute(split_axis(x, 1, [depth, blocksize, blocksize]), [0, 1, 4, 2, 5, 3])
    return reshape(blocks, [batch, depth, height * blocksize, width * blocksize])


@onnx_op("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = node.sizes(x)
    blocks = reshape(x, [batch, channels, height // blocksize, blocksize, width // blocksize, blocksize])
    return merge_axes(
        permute(blocks, chosen("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})), 1, 3
    )


def _diagonal_numbers(node: Node, x: Tensor) -> Tensor:
    return iota(node.aten, x.size(-1)) - iota(node.aten, x.size(-2)).unsqueeze(1)


@onnx_op("EyeLike")
def eye_like(node: Node, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    return _diagonal_numbers(node, x).eq(k).to(dtype_for(dtype, x.dtype))


@onnx_op("Trilu")
@onnx_op("Trilu", domain=MICROSOFT)
def triangle(node: Node, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    numbers, shift = _diagonal_numbers(node, x), node.number(k, 0)
    return select(numbers >= shift if upper else numbers <= shift, x, 0)
