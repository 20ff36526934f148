"""Reductions, scans and selections by order."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from torchopt._core.ir.import_attributes import MAY_BE_EMPTY
from torchopt._importers.onnx.node import Node, Number, checked_axis
from torchopt._importers.onnx.ops.movement import without_dims
from torchopt._ops.common.numeric import sum_over
from torchopt.api import Scalar, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    filled,
    larger,
    narrow,
    pad_axes,
    product,
    same_size,
    select,
    unhalved,
    value_range,
)

Reducer = Callable[[Tensor, list[int]], Tensor]  # it keeps the reduced axes


def _of_nothing(x: Tensor, dims: list[int], value: Number) -> Tensor:
    return filled(x.builder, [1 if dim in dims else x.size(dim) for dim in range(x.rank)], value, x.dtype)


def _sum(x: Tensor, dims: list[int]) -> Tensor:
    return _of_nothing(x, dims, 0) if 0 in x.shape else sum_over(x, dims, keepdim=True)


def _product(x: Tensor, dims: list[int]) -> Tensor:
    return _of_nothing(x, dims, 1) if 0 in x.shape else reduce(lambda y, dim: y.prod(dim, True).to(x.dtype), dims, x)


def _extreme(side: int, x: Tensor, dims: list[int]) -> Tensor:
    """Over no elements, ONNX gives the far end of the type's range."""
    if x.dtype is dtypes.BOOL:
        return _extreme(side, x.to(dtypes.UINT8), dims).ne(0)
    if 0 in x.shape:
        return _of_nothing(x, dims, value_range(x.dtype)[1 - side])
    result = x.amax(dims, True) if side else x.amin(dims, True)
    assert result.value.producer is not None
    result.value.producer.attributes[MAY_BE_EMPTY] = True
    return result


def _mean(x: Tensor, over: Callable[[Reducer, Tensor], Tensor]) -> Tensor:
    total = over(_sum, x)
    count = product(_count_along(x.size(dim), total.size(dim)) for dim in range(x.rank))
    if x.dtype.is_float:
        return total / count
    # The sum may overflow where the mean does not, so quotients and remainders are summed apart.
    x, count = x.to(dtypes.INT64), larger(count, 1)
    remainders = over(_sum, x % count)
    floor = over(_sum, x // count) + remainders // count
    return floor + ((floor < 0) & (remainders % count).ne(0))


def _count_along(before: Number, after: Number) -> Number:
    """How many elements along one axis went into each result."""
    if after == 1:
        return before
    return 1 if same_size(before, after) else before // larger(after, 1)


def _as_float(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.to(dtypes.FLOAT64)


def _log_sum_exp(x: Tensor, over: Callable[[Reducer, Tensor], Tensor]) -> Tensor:
    x = _as_float(x)
    peak = over(partial(_extreme, 1), x)
    peak = select(peak.abs().eq(math.inf), 0, peak)
    return over(_sum, (x - peak).exp()).log() + peak


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Sum": lambda x, over: over(_sum, x),
    "Prod": lambda x, over: over(_product, x),
    "Max": lambda x, over: over(partial(_extreme, 1), x),
    "Min": lambda x, over: over(partial(_extreme, 0), x),
    "Mean": _mean,
    "L1": lambda x, over: over(_sum, x.abs()),
    "L2": lambda x, over: over(_sum, _as_float(x).square()).sqrt(),
    "SumSquare": lambda x, over: over(_sum, x * x),
    "LogSum": lambda x, over: over(_sum, _as_float(x)).log(),
    "LogSumExp": _log_sum_exp,
}


def _register(name: str, formula: Callable[..., Tensor]) -> None:
    @onnx_op("Reduce" + name)
    def reduce_(
        node: Node,
        x: Tensor,
        given: Tensor | None = None,
        *,
        axes: Any = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = node.numbers(axes if given is None else given) or ([] if noop_with_empty_axes else list(range(x.rank)))
        flags = (
            [node.compute("Bool", flag) for flag in node.by_dim(chosen, [1] * len(chosen), [0] * x.rank)]
            if x.rank
            else []
        )

        def over(reducer: Reducer, y: Tensor) -> Tensor:
            y = reducer(y, dims) if (dims := [dim for dim, flag in enumerate(flags) if flag is True]) else y
            for dim in (dim for dim, flag in enumerate(flags) if isinstance(flag, Scalar)):
                y = node.if_else(flags[dim], partial(reducer, y, [dim]), partial(lambda y: y, y))
            return y

        result = formula(x if name in ("Sum", "Max", "Min") else unhalved(x), over).to(x.dtype)
        return result if keepdims or not x.rank else without_dims(node, result, chosen)


for _name, _formula in _FORMULAS.items():
    _register(_name, _formula)


def _register_position(op_type: str) -> None:
    @onnx_op(op_type)
    def position(node: Node, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        found = node.aten.call(
            "aten." + op_type.lower(), x.flip([axis]) if select_last_index else x, axis, bool(keepdims)
        )
        return x.size(axis) - 1 - found if select_last_index else found


def _register_scan(op_type: str, neutral: int) -> None:
    @onnx_op(op_type)
    def scan(node: Node, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        def along_one(dim: int) -> Tensor:
            y = x.flip([dim]) if reverse else x
            y = narrow(pad_axes(y, {dim: (1, 0)}, neutral), dim, 0, x.size(dim)) if exclusive else y
            y = node.aten.call("aten." + op_type.lower(), unhalved(y), dim).to(x.dtype)
            return y.flip([dim]) if reverse else y

        return node.along_axis(node.number(axis), x.rank, along_one)


_register_position("ArgMax")
_register_position("ArgMin")
_register_scan("CumSum", 0)
_register_scan("CumProd", 1)


@onnx_op("LogCumSumExp")
def log_cumulative_sum_exp(node: Node, x: Tensor, *, axis: int = 0) -> Tensor:
    return x.logcumsumexp(checked_axis(axis, x.rank))


@onnx_op("TopK")
def top_k(
    node: Node,
    x: Tensor,
    given: Tensor | None = None,
    *,
    k: Any = None,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Tensor, ...]:
    axis, count = checked_axis(axis, x.rank), node.number(k if given is None else given)
    return tuple(narrow(part, axis, 0, count) for part in x.sort(axis, bool(largest)))
