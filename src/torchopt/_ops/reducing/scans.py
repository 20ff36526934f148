"""Running products, extremes and log-sums, each as a loop of logarithmically many steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import axis_of, dtype_or, filled, float_op, holds, iota, is_nan, positions_along
from torchopt._ops.pointwise.elementary import logaddexp, split_exponent, times_power_of_two
from torchopt._ops.rules import reductions
from torchopt.api import Builder, Tensor, dtypes, op
from torchopt.api.shapes import as_tensor, expand, select

Items = Sequence[Tensor]


def scan(items: Items, dim: int, combine: Callable[[Items, Items], Items]) -> Items:
    """The inclusive scan with an associative `combine(earlier, later)`. Each step doubles the span that it covers."""
    first = items[0]
    aten, axis = first.builder, axis_of(dim, first.rank)
    if first.rank == 0 or first.shape[axis] in (0, 1):
        return items
    length = first.size(axis)
    position, spread = iota(aten, length), positions_along(first, axis)

    def step(span: Tensor, *current: Tensor) -> list[Tensor]:
        source = (position - span).clamp(0)
        combined = combine([x.index_select(axis, source) for x in current], current)
        reaches = spread >= span
        return [span * 2, *(select(reaches, new, old) for new, old in zip(combined, current))]

    initial = [aten.constant(1, dtypes.INT32), *items]
    if isinstance(length, int):
        return aten.loop((length - 1).bit_length(), initial, lambda _, *state: step(*state))[1:]
    limit = as_tensor(aten, length, dtypes.INT64)
    return aten.loop_while(lambda span, *_: holds(span < limit), initial, step)[1:]


@op("aten.cumprod", type_rule=reductions.scan, on_demand=True)
def cumprod(aten: Builder, x: Tensor, dim: int, dtype: int | None) -> Tensor:
    x = x.to(dtype_or(dtype, dtypes.INT64 if x.dtype.is_integral else x.dtype))
    if not x.dtype.is_float:
        return scan([x], dim, lambda earlier, later: [earlier[0] * later[0]])[0]

    # The product of a span in the middle may be out of range though no prefix is, so exponents are kept apart.
    def multiply(earlier: Items, later: Items) -> Items:
        mantissa = earlier[0] * later[0]
        low = (mantissa.abs() < 0.5).to(mantissa.dtype)
        return mantissa * (low + 1), earlier[1] + later[1] - low

    return times_power_of_two(*scan(split_exponent(x.to(widened(x.dtype))), dim, multiply)).to(x.dtype)


def _running_extreme(x: Tensor, dim: int, later_wins: Callable[[Tensor, Tensor], Tensor]) -> Any:
    def choose(earlier: Items, later: Items) -> Items:
        wins = later_wins(later[0], earlier[0])
        wins = wins | is_nan(later[0]) if x.dtype.is_float else wins
        return [select(wins, new, old) for new, old in zip(later, earlier)]

    index = expand(positions_along(x, axis_of(dim, x.rank)), x.sizes()) if x.rank else filled(x, 0, dtypes.INT64)
    return tuple(scan([x, index], dim, choose))


@op("aten.cummax", type_rule=reductions.sort)
def cummax(aten: Builder, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _running_extreme(x, dim, lambda later, earlier: later >= earlier)


@op("aten.cummin", type_rule=reductions.sort)
def cummin(aten: Builder, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _running_extreme(x, dim, lambda later, earlier: later <= earlier)


@float_op("aten.logcumsumexp", type_rule=reductions.logcumsumexp)
@float_op("aten._logcumsumexp")
def logcumsumexp(aten: Builder, x: Tensor, dim: int) -> Tensor:
    # Subtracting one maximum from the whole row would underflow the prefixes that come before it.
    return scan([x], dim, lambda earlier, later: [logaddexp(aten, earlier[0], later[0])])[0]
