"""Sums and maxima across rows, which IREE would read with a stride."""

from __future__ import annotations

import math
from functools import reduce

from torchopt.api import Decline, Module, Op, Pass, PassContext, Rewriter, Tensor, dtypes, pattern
from torchopt.api.shapes import narrow

_PARTS = 8  # that one step combines
_MOST_ROWS = _PARTS**3
_SHORTEST_ROW = 1024
_COMBINE = {"aten.sum": Tensor.__add__, "aten.amax": lambda a, b: a.maximum(b)}


class TorchTuneReductions(Pass, name="torch-tune-reductions"):
    """Reduce across long rows by combining slices, so that the vectors lie along the rows."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        ctx.rewrite(module, [across_rows])


@pattern("torch.aten.sum.dim_IntList", "torch.aten.amax")
def across_rows(op: Op, aten: Rewriter) -> Decline | None:
    x, dims = aten.wrap(op.self), op.dim
    is_plain = x.type.is_static and x.dtype is op.result.tensor_type.dtype is dtypes.FLOAT32
    if len(op.inputs()) > 1 or not is_plain or not dims or len(dims) > 1 or not x.rank:
        return Decline("it is not along one axis of a static f32 tensor")
    dim, combine = dims[0] % x.rank, _COMBINE[op.family]
    if not 1 < x.size(dim) <= _MOST_ROWS or math.prod(x.sizes()[dim + 1 :]) < _SHORTEST_ROW:
        return Decline("its rows are short, or too many")
    left_over = []
    while (count := x.size(dim)) > 1:
        parts = min(count, _PARTS)
        each = count // parts
        left_over += [narrow(x, dim, at, 1) for at in range(parts * each, count)]
        x = reduce(combine, [narrow(x, dim, at * each, each) for at in range(parts)])
    result = reduce(combine, left_over, x)
    aten.replace(op, result if op.keepdim else result.squeeze(dim))
    return None
