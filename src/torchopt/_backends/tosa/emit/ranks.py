"""Tensors of a higher rank than the level allows. Each is stored flat, and an op sees its dimensions merged."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from torchopt._backends.arrays.array import Array
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, product


def with_rank(x: Array, rank: int) -> Array:
    return x.reshape([1] * (rank - x.rank) + list(x.shape))


def around(x: Array, dim: int) -> Array:
    return x.reshape([product(x.shape[:dim]), x.shape[dim], product(x.shape[dim + 1 :])])


def along(x: Array, dims: Iterable[int], function: Callable[[Array, int], Array]) -> Array:
    """For each of `dims` in turn, `function` gets it as the middle one of three dimensions, and its number."""
    for dim in dims:
        result = function(around(x, dim), dim)
        x = result.reshape(replaced(x.shape, dim, result.shape[1]))
    return x


def permute(x: Array, order: Sequence[int], shape: Sequence[Dim]) -> Array:
    sizes, waiting = x.shape, [dim for dim in range(x.rank) if x.shape[dim] != 1]
    placed: Dim = 1
    for dim in filter(waiting.__contains__, order):  # each moves in front of those that still wait
        at = waiting.index(dim)
        before, after = (product(sizes[other] for other in part) for part in (waiting[:at], waiting[at + 1 :]))
        x = x.reshape([placed, before, sizes[dim], after]).move(2, 1) if at else x
        placed *= sizes[waiting.pop(at)]
    return x.reshape(shape)
