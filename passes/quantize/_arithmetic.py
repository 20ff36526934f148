"""Sums, products, softmax and norms of quantized tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from torchopt.api import Declined, Tensor

from ._fixed_point import (
    BITS,
    INT8,
    INT32,
    bits_for,
    bytes_of,
    headroom,
    inverse_root,
    largest_of,
    look_up,
    rescale,
    scaled_product,
    sum_of,
)
from ._forms import Levels

NEGLIGIBLE = 17  # a score that is so far below the largest has no weight in a softmax
_SUM_REACH = 2**29 - 2**20  # just below what a rescale can give
_LONGEST_ROW = 2**16


def added(a: Levels, b: Levels | np.ndarray, factor: float = 1) -> Levels:
    """`a + factor * b`."""
    scale = (a.largest + abs(factor) * (b.largest if isinstance(b, Levels) else abs(b).max())) / _SUM_REACH
    if not (factor and 0 < scale < math.inf):
        raise Declined("an operand is not finite")
    a, step = a.refined(scale), scale / abs(factor)
    if isinstance(b, Levels):
        b = b.refined(step)
    else:
        b = Levels.wide(a.steps.builder.constant(np.asarray(np.rint(b / step)), INT32), step, error=step / 2)
    steps = a.steps + b.steps if factor > 0 else a.steps - b.steps
    return Levels.wide(steps, scale, _SUM_REACH, a.error + b.error * abs(factor))


def multiplied(a: Levels, b: Levels) -> Levels:
    a, b = (x.plain() if x.scale.ndim else x.clamped() for x in (a, b))
    scale, reach = float(a.scale * b.scale), a.reach * b.reach
    error = a.error * (b.largest + b.error) + b.error * a.largest
    if reach < 2**31:
        return Levels.wide(a.centered() * b.centered(), scale, reach, error)
    shift = bits_for(reach) - BITS
    steps = scaled_product(a.centered(), b.centered(), shift)
    return Levels.wide(steps, scale * 2**shift, reach / 2**shift + 1, error + scale * 2**shift)


def times(x: Levels, factors: np.ndarray) -> Levels:
    if factors.ndim or not 0 < (factor := factors.item()) < math.inf:
        return multiplied(x, Levels.of_constant(x.steps.builder, factors))
    limits = x.limits[0] * factor, x.limits[1] * factor
    return x._replace(scale=np.asarray(x.scale * factor), limits=limits, error=x.error * factor)


def _length(x: Levels, dims: Sequence[int]) -> int:
    count = math.prod(x.steps.shape[dim] or 0 for dim in dims)
    if not (dims and 0 < count <= _LONGEST_ROW):
        raise Declined(f"it needs rows of a static length, {_LONGEST_ROW} at most")
    return count


def softmax(x: Levels, dim: int, shown: Tensor | None, is_safe: bool) -> Levels:
    """`shown` is 0 where a mask hides a score, and else 1. A safe softmax gives zeros for a row that is all hidden."""
    count, x = _length(x, [dim] if x.steps.rank else []), x.plain(0 if shown is None else NEGLIGIBLE)
    steps, scale, span = x.steps, float(x.scale), min(2 * x.reach, 2**x.steps.dtype.bits - 1)
    if shown is not None:
        gap = math.ceil(NEGLIGIBLE / scale)
        steps, span = (x.centered() + math.ceil(x.reach + gap)) * shown, 2 * x.reach + gap
    bits = 22 if count < 256 else BITS  # a long row needs the sum of its smallest terms
    powers = _exponentials(steps.to(INT32) - largest_of(steps, [dim]), scale, span, bits)
    if is_safe and shown is not None:
        powers = powers * shown
    total, dropped = sum_of(powers, 2**bits, [dim])
    least = (bits - dropped) // 2
    root = inverse_root(total, least)
    shares = scaled_product(powers, scaled_product(root, root, 29), 29 + 2 * least + dropped - BITS)
    return Levels(shares, np.asarray(2.0**-BITS), 0, 2**BITS + 2**16, (0, 1), 2 * x.error)


def _exponentials(x: Tensor, scale: float, span: float, bits: int) -> Tensor:
    """`exp(x * scale) * 2**bits`, for `x` from `-span` to 0."""
    below = np.arange(-255, 1)
    if span < 2**8:
        return look_up(rescale(x, 1.0, INT8, new_zero=127), np.exp(below * scale) * 2**bits, INT32)
    step = scale if span < 2**16 else max(scale, NEGLIGIBLE / 2**16)
    x = x if step == scale else rescale(x, scale / step)
    coarse, fine = (np.exp(below * each) * 2**bits for each in (256 * step, step))
    if span >= 2**16:
        x, coarse[0] = x.clamp(1 - 2**16), 0
    high, low = bytes_of(x + (2**15 - 1))
    return scaled_product(look_up(high, coarse, INT32), look_up(low, fine, INT32), bits)


def normalized(x: Levels, dims: Sequence[int], eps: float, centers: bool) -> Levels:
    """Each row is first scaled up to fill 28 bits, so that one with a small variance keeps its digits."""
    count, x = _length(x, dims), x.plain()
    floor = math.sqrt(max(eps, 0)) / float(x.scale)  # in steps
    if floor > 2 ** (BITS - 2) or (x.error and eps <= 0):
        raise Declined("its `eps` is far from the size of its steps")

    def mean(terms: Tensor) -> Tensor:
        total, dropped = sum_of(terms, 2**BITS, dims)
        return rescale(total, 2**dropped / count)

    top = largest_of(x.steps, dims)
    bottom = -largest_of(-x.steps, dims) if x.steps.dtype is INT32 else x.steps.amin(dims, True).to(INT32)
    span = top - bottom if centers else (top - x.zero).maximum(x.zero - bottom)
    factor = headroom((span + max(math.ceil(floor), 1)) * 2 ** (30 - BITS))
    rows = (x.steps.to(INT32) - bottom if centers else x.centered()) * factor
    rows = rows - mean(rows) if centers else rows
    raised = rescale(factor, floor)
    variance = mean(scaled_product(rows, rows, BITS)) + scaled_product(raised, raised, BITS)
    least, bits = (BITS - 6 - bits_for(count)) // 2, BITS - bits_for(math.sqrt(count) + 1)
    steps = scaled_product(rows, inverse_root(variance, least), 29 + least + BITS // 2 - bits)
    error = 2.0**-bits + (x.error and 2 * x.error / math.sqrt(eps))
    return Levels.wide(steps, 2.0**-bits, (math.sqrt(count) + 1) * 2**bits, error)
