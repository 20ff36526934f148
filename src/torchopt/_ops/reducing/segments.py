"""Reductions over runs of neighbouring elements, and their gradients."""

from __future__ import annotations

from torchopt._ops.common.numeric import INF, NAN, Number, axis_of, iota, is_nan, part, sum_over
from torchopt.api import Builder, Declined, Tensor, dtypes, op
from torchopt.api.shapes import expand, pad_axes, select, sizes_with

# The reduction that scatters, and the result for an empty segment.
_SEGMENT_REDUCTIONS = {
    "sum": ("sum", 0.0), "mean": ("sum", 0.0), "prod": ("prod", 1.0), "max": ("amax", -INF), "min": ("amin", INF),
    "amax": ("amax", -INF), "amin": ("amin", INF),
}  # fmt: skip


class _Segments:
    """The segment of each element of `x` along an axis. Those outside every segment go to a spare one at the end."""

    def __init__(self, x: Tensor, lengths: Tensor | None, offsets: Tensor | None, dim: int) -> None:
        self.axis = axis = axis_of(dim, x.rank)
        if offsets is not None:
            starts, ends = part(offsets, axis, 0, -1), part(offsets, axis, 1)
        elif lengths is not None:
            ends = lengths.cumsum(axis)
            starts = ends - lengths
        else:
            raise Declined("it needs `lengths` or `offsets`")

        def with_trailing_axes(index: Tensor) -> Tensor:
            return index.view(index.sizes() + [1] * (x.rank - 1 - axis))

        self.count, position = ends.size(axis), iota(x.builder, x.size(axis))
        segment = sum_over((ends.unsqueeze(axis + 1) <= position).to(dtypes.INT64), [axis])
        segment = select(position < part(starts, axis, 0, 1), self.count, segment)
        self.index = expand(with_trailing_axes(segment), x.sizes())
        self.members = with_trailing_axes(ends - starts)

    def reduce(self, x: Tensor, reduction: str, initial: Number = None) -> Tensor:
        combine, neutral = _segment_reduction(reduction)
        sizes = sizes_with(x, self.axis, self.count + 1)
        start = x.builder.full(sizes, neutral if initial is None else initial, dtype=x.dtype)
        result = x.builder.op("aten.scatter_reduce.two", start, self.axis, self.index, x, combine, True)
        return part(result, self.axis, 0, self.count)

    def spread(self, by_segment: Tensor) -> Tensor:
        """Gives each element the value of its segment, and 0 if it has none."""
        return pad_axes(by_segment, {self.axis: (0, 1)}).gather(self.axis, self.index)

    def others(self, is_marked: Tensor) -> Tensor:
        """How many other elements of each element's segment are marked."""
        marks = is_marked.to(dtypes.INT64)
        return self.spread(self.reduce(marks, "sum", 0)) - marks


def _segment_reduction(reduction: str) -> tuple[str, float]:
    if reduction not in _SEGMENT_REDUCTIONS:
        raise Declined("its `reduce` is not one of the constants that PyTorch has")
    return _SEGMENT_REDUCTIONS[reduction]


@op("aten.segment_reduce", widen_halves=True)
def segment_reduce(
    aten: Builder, x: Tensor, reduction: str, lengths: Tensor | None, indices: Tensor | None, offsets: Tensor | None,
    dim: int, unsafe: bool, initial: Number,
) -> Tensor:  # fmt: skip
    segments = _Segments(x, lengths, offsets, dim)
    result = segments.reduce(x, reduction, initial)
    if reduction != "mean":
        return result
    return select(segments.members > 0, result / segments.members.to(x.dtype), NAN if initial is None else result)


@op("aten._segment_reduce_backward", widen_halves=True)
def segment_reduce_backward(
    aten: Builder, grad: Tensor, result: Tensor, x: Tensor, reduction: str, lengths: Tensor | None,
    offsets: Tensor | None, dim: int, initial: Number,
) -> Tensor:  # fmt: skip
    segments, (combine, _) = _Segments(x, lengths, offsets, dim), _segment_reduction(reduction)
    if combine == "sum":
        return segments.spread(grad / segments.members.to(x.dtype) if reduction == "mean" else grad)
    grad, result = segments.spread(grad), segments.spread(result)
    if combine == "prod":
        is_divisor = x.ne(0) & ~is_nan(x)
        rest = segments.spread(segments.reduce(select(is_divisor, x, 1), "prod", initial))
        rest = select(segments.others(is_nan(x)) > 0, NAN, rest * segments.others(x.eq(0)).le(0))
        return grad * select(is_divisor, result / x, rest)
    has_won = x.eq(result) | is_nan(x)
    # PyTorch shares a gradient among equal winners only if it is positive.
    return select(has_won, select(grad > 0, grad / (segments.others(has_won) + 1), grad), 0)
