"""Ops that read elements at positions which other tensors give."""

from __future__ import annotations

import math
from typing import Any

from torchopt._backends.linalg.broadcasting import broadcast_compute, common_sizes
from torchopt._backends.linalg.emitter import Array, Emitter, Size, axis_of, replaced
from torchopt._backends.linalg.movement import reshape
from torchopt._backends.linalg.numbers import INDEX, Num, select
from torchopt._backends.linalg.registry import lowering
from torchopt._facts import dtypes
from torchopt._rewrite.decompositions import Declined


def checked_index(emit: Emitter, index: Num, size: Size) -> Num:
    at = index.to(INDEX)
    emit.require((at >= 0) & (at < size), "an index is out of range")
    return at


def at_least_1d(emit: Emitter, x: Array) -> Array:
    return x if x.rank else reshape(emit, x, [1])


def require_within(emit: Emitter, index: Array, x: Array, skipped_axis: int | None) -> None:
    for axis, (size, limit) in enumerate(zip(emit.sizes(index), emit.sizes(x), strict=True)):
        if axis != skipped_axis:
            emit.require(size <= limit, "the index is larger than the tensor")


@lowering("gather")
def gather(emit: Emitter, x: Array, dim: int, index: Array, _sparse_grad: bool) -> Array:
    sizes = emit.sizes(index)
    if index.rank != x.rank and max(index.rank, x.rank) > 1:  # PyTorch allows it if there is nothing to gather
        emit.require_equal(math.prod(sizes), 0, "the index has another rank than the tensor")
        return emit.empty(sizes, x.dtype)
    x, index = at_least_1d(emit, x), at_least_1d(emit, index)
    axis = axis_of(dim, x.rank)
    require_within(emit, index, x, axis)
    limit = emit.size(x, axis)

    def element(at: Num) -> Num:
        return emit.extract(x, replaced(emit.position(x.rank), axis, checked_index(emit, at, limit)))

    result = emit.compute(emit.sizes(index), x.dtype, [(index, range(x.rank))], element)
    return result if sizes else reshape(emit, result, [])


def _take(emit: Emitter, x: Array, axis: int, index: Array) -> Array:
    """The index's axes take the place of `axis`."""
    old, end = emit.sizes(x), axis + index.rank
    sizes = [*old[:axis], *emit.sizes(index), *old[axis + 1 :]]

    def element(at: Num) -> Num:
        position = emit.position(len(sizes))
        return emit.extract(x, [*position[:axis], checked_index(emit, at, old[axis]), *position[end:]])

    return emit.compute(sizes, x.dtype, [(index, range(axis, end))], element)


@lowering("index_select")
def index_select(emit: Emitter, x: Array, dim: int, index: Array) -> Array:
    result = _take(emit, at_least_1d(emit, x), axis_of(dim, x.rank), at_least_1d(emit, index))
    return result if x.rank else reshape(emit, result, [])


@lowering("embedding")
def embedding(emit: Emitter, weight: Array, index: Array, *_options: Any) -> Array:
    return _take(emit, weight, 0, index)


@lowering("index.Tensor", "index.Tensor_hacked_twin")
def index_tensor(emit: Emitter, x: Array, indices: Any) -> Array:
    if not isinstance(indices, list) or any(i is not None and i.dtype in (dtypes.BOOL, dtypes.UINT8) for i in indices):
        raise Declined("")  # its decomposition turns masks into positions
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    arrays, old = [indices[axis] for axis in axes], emit.sizes(x)
    common = common_sizes(emit, arrays)
    others = [axis for axis in range(x.rank) if axis not in axes]
    # The indices' axes stand where the indexed ones stood if those are adjacent, and else in front.
    first = axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0
    sizes = [*(old[axis] for axis in others[:first]), *common, *(old[axis] for axis in others[first:])]
    trailing = [1] * (len(others) - first)
    aligned = [reshape(emit, array, [*emit.sizes(array), *trailing]) for array in arrays]

    def element(*found: Num) -> Num:
        loops = emit.position(len(sizes))
        position = dict(zip(others, loops[:first] + loops[first + len(common) :]))
        for axis, index in zip(axes, found):
            at = index.to(INDEX)
            position[axis] = checked_index(emit, select(at < 0, at + old[axis], at), old[axis])
        return emit.extract(x, [position[axis] for axis in range(x.rank)])

    return broadcast_compute(emit, aligned, sizes, x.dtype, element)
