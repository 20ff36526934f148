"""GELU, SiLU and softmax."""

from __future__ import annotations

import math
from typing import Any

from torchopt.api import Builder, Declined, Tensor, either, named, rule

_SLOPE = math.sqrt(2 / math.pi)
_CUBIC = 0.044715


def in_floats(x: Tensor, result: Tensor) -> Tensor:
    """The operand of a new op that has the result's dtype."""
    if not (x.dtype.is_float and result.dtype.is_float) or x.dtype.bits < 16:
        raise Declined("it does not compute on floats")
    if x.dtype.bits > result.dtype.bits:
        raise Declined("its result has fewer bits than its operand")
    return x.to(result.dtype)


def one_axis(x: Tensor, *given: Any) -> int:
    """The axis that each of these names, alone or in a list."""
    dims = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in given]
    if not x.rank or not all(type(dim) is int for dim in dims) or len({dim % x.rank for dim in dims}) > 1:
        raise Declined("it does not reduce along one and the same axis")
    return dims[0] % x.rank


def _gelu(aten: Builder, x: Tensor) -> Tensor:
    inner = either(
        _SLOPE * (x + _CUBIC * x * x * x),
        _SLOPE * x * (1 + _CUBIC * x * x),
        x * (x * x * (_SLOPE * _CUBIC) + _SLOPE),
    )
    return 0.5 * x * (1 + either((x / math.sqrt(2)).erf(), named("approximate", inner.tanh())))


@rule(_gelu, through_casts=True)
def gelu(aten: Builder, result: Tensor, x: Tensor, approximate: Tensor | None) -> Tensor:
    return in_floats(x, result).gelu("none" if approximate is None else "tanh")


def _silu(aten: Builder, x: Tensor) -> Tensor:
    return either(x * x.sigmoid(), x / (1 + (-x).exp()))


@rule(_silu, through_casts=True)
def silu(aten: Builder, result: Tensor, x: Tensor) -> Tensor:
    return in_floats(x, result).silu()


def _peak(x: Tensor, dims: Any) -> Tensor:
    return either(x.amax(dims, True), x.max(dims, True))


def _softmax(aten: Builder, x: Tensor, peak_dims: Any, sum_dims: Any) -> Tensor:
    """Without the peak taken off, it overflows where softmax does not."""
    powers = (x - _peak(x, peak_dims)).exp()
    return powers / powers.sum(sum_dims, True)


@rule(_softmax, through_casts=True)
def softmax(aten: Builder, result: Tensor, x: Tensor, peak_dims: Any, sum_dims: Any) -> Tensor:
    return in_floats(x, result).softmax(one_axis(x, peak_dims, sum_dims))


def _zero_for_empty_rows(aten: Builder, x: Tensor, peak_dims: Any, sum_dims: Any) -> Tensor:
    return _peak(x, peak_dims).eq(-math.inf).where(0, _softmax(aten, x, peak_dims, sum_dims))


@rule(_zero_for_empty_rows, through_casts=True)
def safe_softmax(aten: Builder, result: Tensor, x: Tensor, peak_dims: Any, sum_dims: Any) -> Tensor:
    return aten.op("aten._safe_softmax", in_floats(x, result), one_axis(x, peak_dims, sum_dims))


def _guarded(aten: Builder, x: Tensor, dim: Any, dtype: Any, rows: Any, sizes: Any, *rest: Any) -> Tensor:
    """As PyTorch's own decomposition writes it."""
    is_empty = x.eq(-math.inf).logical_not().any(rows, True).logical_not()
    return is_empty.where(either(0, aten.full(sizes, 0, *rest)), x.softmax(dim, dtype))


@rule(_guarded, through_casts=True)
def guarded_softmax(aten: Builder, result: Tensor, x: Tensor, dim: Any, rows: Any) -> Tensor:
    return aten.op("aten._safe_softmax", in_floats(x, result), one_axis(x, dim, rows))
