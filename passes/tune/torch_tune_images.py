"""Pooling, group norm, resizing and padding in ops that work in any layout."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from torchopt.api import Decline, Declined, Module, Op, Pass, PassContext, Rewriter, Tensor, pattern
from torchopt.api.shapes import along, pad_axes, per_axis, product, reshape, split_axis

from ._shapes import computed_in, every

_MOST_TAPS = 16  # of one step of a pooling; a larger window is taken axis by axis
# Their decompositions let a permute pass.
_DECOMPOSED = ("upsample", "interpolate", "reflection_pad", "replication_pad", "adaptive_avg_pool", "quantize_per")


class TorchTuneImages(Pass, name="torch-tune-images"):
    """Write the layers between convolutions in simple ops, which torch-move-permutes can give any layout."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        ctx.rewrite(module, [max_poolings, average_poolings, group_norms, decomposed])


def _pooled(op: Op, aten: Rewriter, combine: Any, fill: float) -> Tensor:
    """Shifted slices, combined."""
    x, count = aten.wrap(op.self), int(op.name[-2])
    x = x.to(computed_in(x.dtype)) if x.dtype.is_float else x
    if len(op.inputs()) > 1 or op.ceil_mode or not x.dtype.is_float or 0 in x.shape:
        raise Declined("its last window may be cut short, or it does not compute on floats")
    settings = op.kernel_size, op.stride or op.kernel_size, op.padding, getattr(op, "dilation", [1])
    axes = list(enumerate(zip(*(per_axis(items, count) for items in settings)), x.rank - count))
    if max(op.kernel_size) > _MOST_TAPS:
        raise Declined("its window is large")
    x = pad_axes(x, {dim: (padding, padding) for dim, (_, _, padding, _) in axes}, fill)
    is_small = math.prod(size for _, (size, *_) in axes) <= _MOST_TAPS
    for step in [axes] if is_small else [[axis] for axis in axes]:
        parts = [x]
        for dim, (size, stride, _, gap) in step:
            windows = (x.size(dim) - (gap * (size - 1) + 1)) // stride + 1
            aten.require(windows > 0, "the kernel is larger than the padded input")
            parts = [every(part, dim, at * gap, windows, stride) for part in parts for at in range(size)]
        x = reduce(combine, parts)
    return x


@pattern(*(f"torch.aten.max_pool{count}d" for count in (1, 2, 3)))
def max_poolings(op: Op, aten: Rewriter) -> Decline | None:
    aten.replace(op, _pooled(op, aten, lambda a, b: a.maximum(b), -math.inf).to(op.result.tensor_type.dtype))
    return None


@pattern(*(f"torch.aten.avg_pool{count}d" for count in (1, 2, 3)))
def average_poolings(op: Op, aten: Rewriter) -> Decline | None:
    if len(op.inputs()) > 1 or (any(op.padding) and not op.count_include_pad):
        return Decline("its windows have different sizes")
    area = getattr(op, "divisor_override", None) or math.prod(per_axis(op.kernel_size, int(op.name[-2])))
    aten.replace(op, (_pooled(op, aten, Tensor.__add__, 0) / area).to(op.result.tensor_type.dtype))
    return None


@pattern("torch.aten.group_norm")
def group_norms(op: Op, aten: Rewriter) -> Decline | None:
    """Sums each channel first, so that no view joins the channels with the plane."""
    x, groups, weight, bias = aten.wrap(op.operands[:4])
    channels, plane = x.shape[1], list(range(2, x.rank))
    if not (plane and channels and type(groups) is int):
        return Decline("it has no plane, or its groups are known only at run time")
    x, each = x.to(computed_in(x.dtype)), channels // groups

    def mean(terms: Tensor) -> Tensor:
        sums = split_axis(terms.sum(plane), 1, [groups, each]).sum([2], True) / (product(x.sizes()[2:]) * each)
        return reshape(sums.broadcast_to([x.size(0), groups, each]), [x.size(0), channels, *[1] * len(plane)])

    centered = x - mean(x)
    scale = (mean(centered * centered) + op.eps).rsqrt()
    result = centered * (scale if weight is None else scale * along(weight.to(x.dtype), 1, x.rank))
    result = result if bias is None else result + along(bias.to(x.dtype), 1, x.rank)
    aten.replace(op, result.to(op.result.tensor_type.dtype))
    return None


@pattern()
def decomposed(op: Op, aten: Rewriter) -> Decline | None:
    is_listed = any(word in op.family for word in _DECOMPOSED) and "backward" not in op.name
    return aten.decompose(op) if is_listed else Decline("it is another op")
