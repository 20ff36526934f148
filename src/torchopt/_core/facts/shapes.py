"""How PyTorch's ops compute sizes. Type rules and lowerings both ask here, so their answers are equal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._core.facts.sizes import LARGEST_SIZE, Dim, at_most, follows_from_shapes, larger, product, smaller


def replaced(shape: Sequence[Any], dim: int, *sizes: Any) -> tuple[Any, ...]:
    """`shape` with any number of sizes in place of the one at `dim`."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def if_negative(number: Dim, then: Dim, otherwise: Dim) -> Dim:
    if at_most(0, number):
        return otherwise
    return then if at_most(number, -1) else otherwise + smaller(larger(-number, 0), 1) * (then - otherwise)


def from_the_start(index: Dim, size: Dim) -> Dim:
    """An index that counts from the end if it is negative."""
    return if_negative(index, index + size, index)


def slice_bounds(size: Dim, start: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim]:
    """The first index and the number of elements, by Python's rules."""

    def clamped(index: Dim) -> Dim:
        if index == size or at_most(LARGEST_SIZE, index):
            return size
        if at_most(0, index):
            return smaller(index, size)
        if not follows_from_shapes(index):
            index = larger(index, -LARGEST_SIZE)  # the lowest int64 cannot be negated
        return if_negative(index, larger(index + size, 0), smaller(index, size))

    first, last = 0 if start is None else clamped(start), size if end is None else clamped(end)
    if first == 0:
        span = last
    elif start is not None and at_most(0, start):
        span = larger(last - start, 0)
    else:
        span = larger(last - first, 0)
    if step == 1:
        return first, span
    if isinstance(step, int) or not follows_from_shapes(step):
        step = smaller(step, LARGEST_SIZE)  # so that the sum cannot overflow
    return first, (span + step - 1) // step


def view_sizes(count: Dim, wanted: Sequence[Dim]) -> tuple[Dim, ...]:
    """`wanted`, with the size that is -1, or may be at run time, worked out from the number of elements."""
    if -1 in wanted:
        rest = product(replaced(wanted, wanted.index(-1)))
        return replaced(wanted, wanted.index(-1), 0 if rest == 0 else count // rest)
    if all(at_most(0, size) for size in wanted) or product(wanted) == count:
        return tuple(wanted)
    others = (product(replaced(wanted, dim)) for dim in range(len(wanted)))
    return tuple(if_negative(size, count // larger(rest, 1), size) for size, rest in zip(wanted, others))


def window_count(size: Dim, kernel: Dim, stride: Dim, dilation: Dim, before: Dim, after: Dim, ceil: bool) -> Dim:
    """How many places a window takes along one dimension."""
    room = size + before + after - dilation * (kernel - 1) - 1
    if not ceil:
        return room // stride + 1
    return smaller((room + stride - 1) // stride, (size + before - 1) // stride) + 1  # none starts in the end's padding


def range_length(start: Dim, end: Dim, step: Dim) -> Dim:
    """PyTorch rejects bounds that contradict the step's sign, for which this is negative."""
    return end - start if step == 1 else -((start - end) // step)
