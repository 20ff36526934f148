"""Transposed convolutions, as ordinary ones that compute all the outputs between two inputs at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from torchopt.api import Declined, Tensor
from torchopt.api.shapes import (
    ceil_div,
    filled,
    join,
    move_axes,
    narrow,
    pad_axes,
    permute,
    reshape,
    split_axis,
)

from ._convolutions import Convolver, Window


class _Phases(NamedTuple):
    """Along one axis, the outputs at `first` and the next ones, modulo the stride. Each has as many taps."""

    first: int
    number: int
    taps: int


def convolve_transposed(
    convolver: Convolver, x: Tensor, weight: Tensor, window: Window, extra: Sequence[int], groups: int
) -> Tensor:
    """The weight is `[*kernel, channels, filters of a group]`."""
    *kernel, channels, filters = weight.sizes()
    rank = len(kernel)
    if any(step > 1 and gap > 1 for step, gap in zip(window.stride, window.dilation)):
        raise Declined("it has both a stride and a dilation")
    reaches = [gap * (ceil_div(size, step) - 1) for size, step, gap in zip(kernel, window.stride, window.dilation)]

    def convolved(chosen: list[_Phases]) -> Tensor:
        """`[batch, *plane, *phases, groups, filters]`. Zeros for absent taps would turn an infinity into NaN."""
        if len(chosen) < rank:
            size, step = kernel[len(chosen)], window.stride[len(chosen)]
            kinds = _Phases(0, size % step, size // step + 1), _Phases(size % step, step - size % step, size // step)
            return join([convolved([*chosen, kind]) for kind in kinds if kind.number], 1 + rank + len(chosen))
        counts = [phases.number for phases in chosen]
        plane = [x.size(dim) + reach for dim, reach in enumerate(reaches, 1)]
        if not all(phases.taps for phases in chosen):
            return filled(x.builder, [x.size(0), *plane, *counts, groups, filters], 0, convolver.dtype)
        padding = [(gap * (phases.taps - 1), reach) for phases, gap, reach in zip(chosen, window.dilation, reaches)]
        inner = Window([1] * rank, window.dilation, padding)
        result = convolver.convolve(x, _filters(weight, chosen, window.stride, groups), inner, groups)
        return move_axes(reshape(result, [x.size(0), *plane, groups, *counts, filters]), [1 + rank], [-2])

    phases = convolved([])
    order = [0, *itertools.chain(*((dim, dim + rank) for dim in range(1, rank + 1))), 2 * rank + 1, 2 * rank + 2]
    sizes = [phases.size(dim) * step for dim, step in enumerate(window.stride, 1)]
    result = reshape(permute(phases, order), [x.size(0), *sizes, groups * filters])
    for dim, (size, step, gap, (cut, _), more, reach) in enumerate(zip(kernel, *window, extra, reaches), 1):
        beyond = (
            gap * (size - 1) + 1 - step - 2 * cut + more
        )  # the result's size, less that of the input times the stride
        result = pad_axes(result, {dim: (0, max(cut + beyond - reach * step, 0))})
        result = narrow(result, dim, cut, x.size(dim) * step + beyond)
    return result


def _filters(weight: Tensor, chosen: list[_Phases], stride: Sequence[int], groups: int) -> Tensor:
    """`[*taps, channels of a group, groups * phases * filters]`."""
    rank, (channels, filters) = len(chosen), weight.sizes()[-2:]
    for at, (phases, step) in enumerate(zip(chosen, stride)):
        dim = 2 * at
        weight = pad_axes(weight, {dim: (0, -weight.size(dim) % step)})
        weight = split_axis(weight, dim, [weight.size(dim) // step, step])
        weight = narrow(narrow(weight, dim, 0, phases.taps), dim + 1, phases.first, phases.number).flip([dim])
    weight = split_axis(weight, 2 * rank, [groups, channels // groups])
    weight = permute(weight, [*range(0, 2 * rank, 2), 2 * rank + 1, 2 * rank, *range(1, 2 * rank, 2), 2 * rank + 2])
    count = groups * math.prod(phases.number for phases in chosen) * filters
    return reshape(weight, [*(phases.taps for phases in chosen), channels // groups, count])
