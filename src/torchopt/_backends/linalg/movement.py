"""Ops that rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torchopt._backends.linalg.broadcasting import broadcast_compute
from torchopt._backends.linalg.emitter import (
    Array,
    Emitter,
    Size,
    axis_of,
    dynamic_values,
    int_array,
    replaced,
    segments,
)
from torchopt._backends.linalg.numbers import INDEX, Num, as_index, maximum, minimum, same, select
from torchopt._backends.linalg.registry import lowering
from torchopt._rewrite.decompositions import Declined

_HUGE = 2**62  # as the end of a slice, this and more mean "to the end"


def size_list(items: Any) -> list[Size]:
    if not isinstance(items, list):
        raise Declined("the length of a list operand is known only at run time")
    return list(map(as_index, items))


@lowering("tensor_static_info_cast", "contiguous", "clone", "alias", "detach")
def identity(emit: Emitter, x: Array, *_options: Any) -> Array:
    return x


def reshape(emit: Emitter, x: Array, sizes: Sequence[Size]) -> Array:
    """Collapses each run of axes that the new shape cuts differently, then expands it. The counts must agree."""
    old = emit.sizes(x)
    if 0 in sizes or 0 in old:
        return emit.empty(sizes, x.dtype)
    if not old or not sizes:
        ones = [1] * max(len(old), len(sizes))
        if not sizes:
            return _collapse(emit, emit.with_sizes(x, ones), [], []) if old else x
        return _expand(emit, x, [], ones)
    groups = _matching_runs(old, list(sizes))
    sources, targets = ([group[side] for group in groups] for side in (0, 1))
    if len(groups) < len(old):
        x = _collapse(emit, x, sources, [math.prod(old[axis] for axis in run) for run in sources])
    x = emit.with_sizes(x, [math.prod(sizes[axis] for axis in run) for run in targets])
    return _expand(emit, x, targets, sizes) if len(groups) < len(sizes) else x


def _matching_runs(old: list[Size], new: list[Size]) -> list[tuple[range, range]]:
    """Cuts both shapes wherever the sizes before the cut, or those after it, are known to have one product."""

    def product(sizes: list[Size]) -> tuple[int, list[int]]:
        return math.prod(s for s in sizes if type(s) is int), sorted(id(s.value) for s in sizes if type(s) is Num)

    runs, start, other = [], 0, 0
    for cut in range(1, len(old)):
        for other_cut in range(other + 1, len(new)):
            before = product(old[start:cut]) == product(new[other:other_cut])
            if before or product(old[cut:]) == product(new[other_cut:]):
                runs.append((range(start, cut), range(other, other_cut)))
                start, other = cut, other_cut
                break
    return [*runs, (range(start, len(old)), range(other, len(new)))]


def _collapse(emit: Emitter, x: Array, runs: list[range], sizes: Sequence[Size]) -> Array:
    return emit.array("tensor.collapse_shape", [x.value], sizes, x.dtype, {"reassociation": list(map(list, runs))})


def _expand(emit: Emitter, x: Array, runs: list[range], sizes: Sequence[Size]) -> Array:
    attributes = {"reassociation": list(map(list, runs)), "static_output_shape": int_array(sizes)}
    return emit.array("tensor.expand_shape", [x.value, *dynamic_values(sizes)], sizes, x.dtype, attributes)


@lowering("view", "_unsafe_view", "reshape")
def view(emit: Emitter, x: Array, shape: Any) -> Array:
    old, sizes = emit.sizes(x), size_list(shape)
    sizes = [size if known is None or size == -1 else known for size, known in zip(sizes, emit.result.shape)]
    # Sizes on both sides cancel, which keeps a static -1 static and an empty batch from dividing by zero.
    left, asked = list(old), []
    for size in sizes:
        match = next((at for at, other in enumerate(left) if type(size) is Num and same(size, other)), None)
        asked.append(size) if match is None else left.pop(match)
    count = math.prod(left)
    maybe_inferred = [size for size in asked if size == -1 or (type(size) is Num and not _is_a_size(size))]
    if maybe_inferred:
        given = math.prod(select(size < 0, 1, size) for size in asked)
        inferred = count // maximum(given, 1)
        sizes = [select(size < 0, inferred, size) if size in maybe_inferred else size for size in sizes]
    if maybe_inferred or not same(count, math.prod(asked)):
        emit.require_equal(math.prod(old), math.prod(sizes), "the new shape has another number of elements")
    return reshape(emit, x, [size if known is None else known for size, known in zip(sizes, emit.result.shape)])


def _is_a_size(size: Num) -> bool:
    """True if the number is known not to be negative."""
    producer = size.value.producer
    if producer is None or producer.name not in ("arith.index_cast", "arith.muli", "arith.addi", "arith.constant"):
        return producer is not None and producer.name == "tensor.dim"
    if producer.name == "arith.constant":
        return not producer.attributes["value"].startswith("-")
    return all(_is_a_size(Num(size.builder, operand, INDEX)) for operand in producer.operands)


@lowering("unsqueeze")
def unsqueeze(emit: Emitter, x: Array, dim: int) -> Array:
    sizes = emit.sizes(x)
    sizes.insert(axis_of(dim, x.rank + 1), 1)
    return reshape(emit, x, sizes)


@lowering("squeeze.dim")
def squeeze(emit: Emitter, x: Array, dim: int) -> Array:
    axis, sizes = axis_of(dim, x.rank), emit.sizes(x)
    if emit.result.rank == x.rank:
        if x.rank and type(sizes[axis]) is Num:
            emit.require(sizes[axis].ne(1), "a size of 1 would change the result's rank")
        return x
    emit.require_equal(sizes[axis], 1, "a size other than 1 would change the result's rank")
    return reshape(emit, emit.with_sizes(x, replaced(sizes, axis, 1)), sizes[:axis] + sizes[axis + 1 :])


@lowering("permute")
def permute(emit: Emitter, x: Array, dims: Any) -> Array:
    order = [axis_of(dim, x.rank) for dim in size_list(dims)]
    if order == sorted(order):
        return x
    output = emit.empty([emit.size(x, axis) for axis in order], x.dtype)
    return emit.structured("linalg.transpose", [x], [output], lambda v, _: v, {"permutation": int_array(order)})[0]


@lowering("transpose.int")
def transpose(emit: Emitter, x: Array, first: int, second: int) -> Array:
    a, b = axis_of(first, x.rank), axis_of(second, x.rank)
    return permute(emit, x, [{a: b, b: a}.get(axis, axis) for axis in range(x.rank)])


@lowering("broadcast_to")
def broadcast_to(emit: Emitter, x: Array, shape: Any) -> Array:
    sizes, old = size_list(shape), emit.sizes(x)
    for axis in range(-x.rank, 0):
        size = sizes[axis]
        if type(old[axis]) is int and old[axis] != 1 and type(size) is Num:
            emit.require(size.eq(old[axis]) | size.eq(-1), "the sizes do not broadcast")
            sizes[axis] = old[axis]
        elif not (same(size, old[axis]) or (type(size) is Num and _is_a_size(size))):
            sizes[axis] = select(size < 0, old[axis], size)
    if len(sizes) == x.rank and all(map(same, sizes, old)):
        return x
    return broadcast_compute(emit, [x], sizes, x.dtype, lambda value: value)


def _slice_window(emit: Emitter, x: Array, dim: int, start: Any, end: Any, step: Any) -> list[list[Size]]:
    """The starts, sizes and steps of a slice, with Python's rules for its bounds."""
    axis, sizes = axis_of(dim, x.rank), emit.sizes(x)
    size, step = sizes[axis], as_index(step)
    emit.require(step > 0, "the step must be positive")

    def clamped(bound: Size) -> Size:
        if type(bound) is int and (bound == 0 or bound >= _HUGE):
            return bound and size
        if type(bound) is int:
            return maximum(size + bound, 0) if bound < 0 else minimum(bound, size)
        return bound if same(bound, size) else select(bound < 0, maximum(bound + size, 0), minimum(bound, size))

    first = 0 if start is None else clamped(as_index(start))
    last = size if end is None else clamped(as_index(end))
    span = last if first == 0 else maximum(last - first, 0)
    length = span if step == 1 else (span - 1) // step + 1
    return [replaced([0] * x.rank, axis, first), replaced(sizes, axis, length), replaced([1] * x.rank, axis, step)]


@lowering("slice.Tensor")
def slice_along(emit: Emitter, x: Array, dim: int, start: Any, end: Any, step: Any) -> Array:
    starts, sizes, steps = _slice_window(emit, x, dim, start, end, step)
    for axis, known in enumerate(emit.result.shape):
        if known is not None:
            emit.require_equal(sizes[axis], known, "the slice reaches beyond the tensor")
            sizes[axis] = known
    return emit.slice(x, starts, sizes, steps)


@lowering("slice_scatter")
def slice_scatter(emit: Emitter, x: Array, source: Array, dim: int, start: Any, end: Any, step: Any) -> Array:
    starts, sizes, steps = _slice_window(emit, x, dim, start, end, step)
    for size, given in zip(sizes, emit.sizes(source), strict=True):
        emit.require_equal(size, given, "the source and the slice differ in size")
    return emit.insert_slice(emit.convert(source, x.dtype), x, starts, steps)


@lowering("cat")
def cat(emit: Emitter, arrays: Any, dim: int) -> Array:
    if not isinstance(arrays, list):
        raise Declined("the number of tensors is known only at run time")
    rank, dtype = emit.result.rank, emit.result.dtype
    axis = axis_of(dim, rank)
    # PyTorch skips a tensor of shape [0] whatever the rank of the others.
    parts = [emit.convert(x, dtype) for x in arrays if x.rank == rank and x.shape[axis] != 0]
    if len(parts) < 2:
        return parts[0] if parts else emit.empty(emit.sizes(max(arrays, key=lambda x: x.rank)), dtype)
    sizes = []
    for at, column in enumerate(zip(*map(emit.sizes, parts))):
        sizes.append(sum(column) if at == axis else next((size for size in column if type(size) is int), column[0]))
        for size in column if at != axis else ():
            emit.require_equal(size, sizes[at], "the sizes differ outside the joined dimension")
    return emit.array("tensor.concat", [part.value for part in parts], sizes, dtype, {"dim": axis})


@lowering("flip")
def flip(emit: Emitter, x: Array, dims: Any) -> Array:
    sizes = emit.sizes(x)
    axes = {axis_of(dim, x.rank) for dim in size_list(dims)}

    def element(position: list[Num]) -> Num:
        return emit.extract(x, [sizes[axis] - 1 - at if axis in axes else at for axis, at in enumerate(position)])

    return emit.generate(sizes, x.dtype, element)


def pad(emit: Emitter, x: Array, low: Sequence[Size], high: Sequence[Size], value: Any) -> Array:
    """Pads the last axes. A negative amount crops."""
    low, high = ([0] * (x.rank - len(amounts)) + list(amounts) for amounts in (low, high))
    old = emit.sizes(x)
    sizes = [size + before + after for size, before, after in zip(old, low, high)]
    if any(type(amount) is Num or amount < 0 for amount in (*low, *high)):
        starts = [0 if type(a) is int and a >= 0 else minimum(maximum(-a, 0), size) for a, size in zip(low, old)]
        kept = [maximum(size + minimum(a, 0) + minimum(b, 0), 0) for size, a, b in zip(old, low, high)]
        low = [
            minimum(maximum(a, 0), size) if type(a) is Num or type(size) is int else max(a, 0)
            for a, size in zip(low, sizes)
        ]
        high = [size - before - length for size, before, length in zip(sizes, low, kept)]
        x = emit.slice(x, starts, kept)
    if 0 in x.shape:
        return emit.full(sizes, value, x.dtype)
    if all(amount == 0 for amount in (*low, *high)):
        return x
    filling = emit.number(value, x.dtype)
    body = emit.region([INDEX] * x.rank, "tensor.yield", lambda *_: filling)
    amounts = dynamic_values(low), dynamic_values(high)
    attributes = {"static_low": int_array(low), "static_high": int_array(high)} | segments(1, *map(len, amounts))
    return emit.array("tensor.pad", [x.value, *amounts[0], *amounts[1]], sizes, x.dtype, attributes, [body])


@lowering("constant_pad_nd")
def constant_pad(emit: Emitter, x: Array, amounts: Any, value: Any) -> Array:
    amounts = size_list(amounts)
    return pad(emit, x, amounts[::2][::-1], amounts[1::2][::-1], value)
