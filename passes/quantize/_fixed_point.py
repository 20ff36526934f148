"""Arithmetic in int32, from the few ops that even a small NPU has: no division, no comparison and no bit masks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from torchopt.api import DType, Tensor, dtypes

INT8, INT16, INT32 = dtypes.INT8, dtypes.INT16, dtypes.INT32
BITS = 28  # of a wide number: TOSA's rescale takes no value whose result may pass 2**29, even if it saturates
_LARGEST_SHIFT = 62


def bits_for(count: float) -> int:
    return math.ceil(math.log2(count))


def rescale(x: Tensor, ratios: float | np.ndarray, dtype: DType = INT32, zero: int = 0, new_zero: int = 0) -> Tensor:
    """`(x - zero) * ratios + new_zero`, with multipliers of 31 bits."""
    shifts = np.minimum(31 - np.frexp(ratios)[1], _LARGEST_SHIFT)
    multipliers = np.minimum(np.rint(np.ldexp(ratios, shifts)), 2**31 - 1)
    aten = x.builder
    multiplier, shift = aten.constant(np.asarray(multipliers), INT32), aten.constant(np.asarray(shifts), INT8)
    return aten.op("torchopt.rescale", x, multiplier, shift, zero, new_zero, dtype)


def scaled_product(a: Tensor, b: Tensor, shift: int) -> Tensor:
    return a.builder.op("torchopt.scaled_product", a, b, shift)


def headroom(x: Tensor, is_squared: bool = False) -> Tensor:
    return x.builder.op("torchopt.headroom", x, is_squared)


def look_up(x: Tensor, values: np.ndarray, dtype: DType) -> Tensor:
    """`values` starts with the result for the lowest integer. For int8, there is a table for each of their bytes."""
    aten, rest = x.builder, np.rint(values).astype(np.int64)
    if x.dtype is not INT8 or dtype is INT8:
        return aten.op("torchopt.table", x, aten.constant(rest, dtype))
    terms: list[Tensor] = []
    while rest.any() or not terms:
        rest, digits = np.divmod(rest + 128, 256)
        terms.append(rescale(look_up(x, digits - 128, INT8), 256.0 ** len(terms)))
    total = sum(terms[1:], terms[0])
    return total if dtype is INT32 else rescale(total, 1.0, dtype)


def bytes_of(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two int8 for a number in the range of int16, which is `256 * high + low + 128`."""
    centered = x.to(INT32) - 128
    high = rescale(centered, 1 / 256, INT8)
    return high, rescale(centered - rescale(high, 256.0), 1.0, INT8)


def sum_of(x: Tensor, reach: int, dims: Sequence[int]) -> tuple[Tensor, int]:
    """The sums, and the power of two by which they are divided so that they fit. They are rounded only once."""
    count = math.prod(x.shape[dim] or 1 for dim in dims)
    if reach * count < 2**30:
        return x.sum(dims, True, INT32), 0
    unit = 2 ** (bits_for(reach * count) - BITS)
    high = rescale(x, 1 / unit)
    low = x - high * unit
    return high.sum(dims, True, INT32) + rescale(low.sum(dims, True, INT32), 1 / unit), unit.bit_length() - 1


def largest_of(x: Tensor, dims: Sequence[int]) -> Tensor:
    """In int32. A wide `x` is searched twice in 16 bits: for its high bits, and then for what those leave."""
    if x.dtype is not INT32:
        return x.amax(dims, True).to(INT32)
    unit = 2 ** (BITS - 14)
    rough = largest_of(rescale(x, 1 / unit, INT16), dims) * unit
    return rough + largest_of(rescale((x - rough).clamp(-unit), 1.0, INT16), dims)


def inverse_root(x: Tensor, least: int) -> Tensor:
    """`2**(29 + least) / sqrt(x)`, where `x` is below `2**30` and counts as at least `4**least`."""
    x = x.clamp(4**least)
    factor = headroom(x, is_squared=True)
    fraction = x * factor * factor  # from 1/4 to 1, in 30 bits
    guesses = (64 / np.sqrt(np.arange(256).clip(64) / 256)).clip(0, 127)
    root = rescale(look_up(rescale(fraction, 2.0**-22, INT8, new_zero=-128), guesses, INT8), 2.0 ** (BITS - 6))
    for _ in range(2):  # Newton's steps take 6 bits to 12, and those to 24
        one = scaled_product(scaled_product(fraction, root, 30), root, BITS)
        root = scaled_product(root, 3 * 2**BITS - one, BITS + 1)
    return scaled_product(root, factor, BITS - 14 - least)
