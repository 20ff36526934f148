"""Winograd's convolution, which computes a tile of outputs with fewer multiplications.

A tile and the kernel are each read as a polynomial along every axis. Both are evaluated at a few points, multiplied
there as matrices over the channels, and interpolated back (Lavin and Gray, 2016).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from torchopt.api import Tensor, dtypes, is_constant
from torchopt.api.shapes import ceil_div, narrow, pad_axes, permute, pick, reshape

from ._shapes import every

_KERNEL = 3
# For each size of a tile, the points besides infinity. These keep the rounding error lowest.
_POINTS = {2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}
# In multiply-adds: the transforms of one channel at one point, and fetching one weight from memory.
_TRANSFORM_COST = 20
_FETCH_COST = 12


def best_tile(x: Tensor, weight: Tensor, counts: Sequence[Any], gain: float) -> int | None:
    """The size of tile that is fastest, or None if none clearly beats a product that is `gain` times as fast."""
    *kernel, channels, filters = weight.sizes()
    if kernel != [_KERNEL] * 2 or not x.type.is_static or not is_constant(weight.value):
        return None

    def cost(size: int) -> float:
        tiles = x.size(0) * math.prod(ceil_div(count, size) for count in counts)
        each = max(tiles, _FETCH_COST) * channels * filters + tiles * (channels + filters) * _TRANSFORM_COST
        return (size + _KERNEL - 1) ** 2 * each

    direct = x.size(0) * math.prod(counts) * (weight.type.numel or 0)
    best = min(_POINTS, key=cost)
    return best if cost(best) < 0.85 * direct / gain else None


@cache
def _matrices(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those that transform the input and the kernel, and the one that gives the outputs."""
    points = np.array(_POINTS[size], np.float64)

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    of_input = np.linalg.inv(evaluation(size + _KERNEL - 1)).T.round(12)
    return of_input, evaluation(_KERNEL), evaluation(size).T


def _mixed(parts: Sequence[Tensor], matrix: np.ndarray, dim: int) -> Tensor:
    """Each row of the matrix weighs the parts. The rows are a new axis at `dim`."""
    aten, shape = parts[0].builder, [-1] + [1] * (parts[0].rank - dim)
    terms = [
        part.unsqueeze(dim) * aten.constant(column.reshape(shape), part.dtype) for part, column in zip(parts, matrix.T)
    ]
    return reduce(Tensor.__add__, terms)


def convolve(x: Tensor, weight: Tensor, padding: Sequence[tuple[int, int]], counts: Sequence[int], size: int) -> Tensor:
    aten, (of_input, of_kernel, of_output) = x.builder, _matrices(size)
    (batch, *_, channels), filters, points = x.sizes(), weight.size(3), len(of_input)
    rows, columns = (ceil_div(count, size) for count in counts)
    amounts = {
        dim: (before, after + -count % size) for dim, ((before, after), count) in enumerate(zip(padding, counts), 1)
    }
    x = pad_axes(x, amounts)
    x = _mixed([every(x, 1, at, rows, size) for at in range(points)], of_input, 2)  # batch, row, point, width, channel
    x = _mixed([every(x, 3, at, columns, size) for at in range(points)], of_input, 4)
    x = reshape(permute(x, [2, 4, 0, 1, 3, 5]), [points * points, batch * rows * columns, channels])

    both = aten.constant(np.kron(of_kernel, of_kernel), dtypes.FLOAT64)
    weight = both.mm(reshape(weight, [_KERNEL**2, channels * filters]).to(dtypes.FLOAT64)).to(x.dtype)
    y = x.bmm(aten.folded(reshape(weight, [points * points, channels, filters])))

    y = reshape(y, [points, points, batch, rows, columns, filters])
    y = _mixed([pick(y, 1, at) for at in range(points)], of_output, 4)  # point, batch, row, column, within, filter
    y = _mixed([pick(y, 0, at) for at in range(points)], of_output, 2)
    y = reshape(y, [batch, rows * size, columns * size, filters])
    return narrow(narrow(y, 1, 0, counts[0]), 2, 0, counts[1])
