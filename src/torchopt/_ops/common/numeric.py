"""What the mathematical decompositions share: promotion, selection and reduction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from torchopt._core.facts.dtypes import widened
from torchopt._core.facts.promotion import result_type
from torchopt.api import Builder, Declined, DType, Scalar, Tensor, dtypes, op
from torchopt.api.shapes import as_tensor

_F = TypeVar("_F", bound=Callable[..., Any])
Number = Any  # a Python number, or a `Scalar` known only at run time
INF = math.inf
NAN = math.nan


class FloatFormat(NamedTuple):
    digits: int
    max_exponent: int

    @property
    def epsilon(self) -> float:
        return 2.0 ** (1 - self.digits)

    @property
    def largest(self) -> float:
        return (2 - self.epsilon) * 2.0**self.max_exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.max_exponent)


_FORMATS = {
    dtypes.FLOAT16: FloatFormat(11, 15),
    dtypes.BFLOAT16: FloatFormat(8, 127),
    dtypes.FLOAT32: FloatFormat(24, 127),
    dtypes.FLOAT64: FloatFormat(53, 1023),
}


def float_format(dtype: DType) -> FloatFormat:
    if dtypes.real_of(dtype) not in _FORMATS:
        raise Declined(f"is not implemented for {dtype.torch_name}")
    return _FORMATS[dtypes.real_of(dtype)]


def result_dtype(*operands: Any) -> DType:
    """PyTorch's promotion of tensors and numbers."""
    return result_type(*(x.value.type if isinstance(x, Tensor | Scalar) else x for x in operands))


def inexact(dtype: DType) -> DType:
    return dtypes.FLOAT32 if dtype.is_integral else dtype


def dtype_or(code: int | None, default: DType) -> DType:
    if isinstance(code, Scalar):
        raise Declined("its dtype is known only at run time")
    return default if code is None else dtypes.BY_CODE[code]


def promoted(aten: Builder, *operands: Any) -> list[Tensor]:
    dtype = result_dtype(*operands)
    return [as_tensor(aten, operand, dtype) for operand in operands]


def filled(like: Tensor, value: Number, dtype: DType | None = None) -> Tensor:
    return like.builder.full(like.sizes(), value, dtype=dtype or like.dtype)


def scaled(x: Tensor, factor: Number) -> Tensor:
    return x if factor == 1 else x * factor


def is_nan(x: Tensor) -> Tensor:
    return x.ne(x)


def float_op(*op_names: str, operands: int = 0, takes_complex: bool = False, **record: Any) -> Callable[[_F], _F]:
    """Like `op`, for an op with floating results.

    The function gets its tensors promoted to one dtype of at least 32 bits, and its floating results are rounded
    back. The first `operands` arguments become tensors even if they are numbers.
    """

    def register(function: _F) -> _F:
        def in_floats(aten: Builder, *arguments: Any) -> Any:
            promotes = [at < operands or isinstance(argument, Tensor) for at, argument in enumerate(arguments)]
            dtype = inexact(result_dtype(*(argument for argument, flag in zip(arguments, promotes) if flag)))
            if dtype.is_complex and not takes_complex:
                raise Declined("is not implemented for complex numbers")
            wide = [as_tensor(aten, x, widened(dtype)) if flag else x for x, flag in zip(arguments, promotes)]
            return _narrowed(function(aten, *wide), dtype)

        op(*op_names, **record)(in_floats)
        return function

    return register


def _narrowed(result: Any, dtype: DType) -> Any:
    if isinstance(result, tuple | list):
        return tuple(_narrowed(item, dtype) for item in result)
    if result.dtype.is_integral:
        return result
    return result.to(dtypes.complex_of(dtype) if result.dtype.is_complex else dtypes.real_of(dtype))


def alias(name: str, target: str) -> None:
    """Registers an op that is another name for `target`."""

    def renamed(aten: Builder, *operands: Any) -> Any:
        return aten.op(target, *operands)

    op(name)(renamed)


def axis_of(dim: int, rank: int) -> int:
    if isinstance(dim, Scalar):
        raise Declined("its dimension is known only at run time")
    return dim % max(rank, 1)


def axes_of(dim: int | list[int] | None, rank: int) -> list[int]:
    """The axes that a reduction's `dim` names, in order. None and the empty list name all."""
    if dim is None or dim == [] or rank == 0:
        return list(range(rank))
    return sorted(axis_of(item, rank) for item in (dim if isinstance(dim, list) else [dim]))


def count_over(x: Tensor, axes: Sequence[int]) -> Number:
    return math.prod(x.size(axis) for axis in axes)


def sum_over(x: Tensor, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    """A sum in the dtype of `x`, over exactly these axes."""
    dtype = x.dtype if x.dtype.is_integral and x.dtype is not dtypes.INT64 else None
    return x.builder.op("aten.sum.dim_IntList", x, list(axes), keepdim, dtype) if axes else x


def product_along(x: Tensor, axis: int) -> Tensor:
    return x.builder.op("aten.prod.dim_int", x, axis, False, x.dtype if x.dtype.is_integral else None)


def mean_over(x: Tensor, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    return sum_over(x, axes, keepdim) / count_over(x, axes) if axes else x


def max_over(x: Tensor, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    return x.amax(list(axes), keepdim) if axes else x


def min_over(x: Tensor, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    return x.amin(list(axes), keepdim) if axes else x


def without_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Drops axes of size 1, as a reduction without `keepdim` does."""
    for axis in sorted(axes, reverse=True):
        x = x.squeeze(axis)
    return x


def iota(aten: Builder, count: Number, trailing: int = 0, dtype: DType = dtypes.INT64) -> Tensor:
    """0, 1, ... up to `count`, followed by `trailing` axes of size 1."""
    positions = aten.op("aten.arange.start_step", 0, count, 1, dtypes.INT64).to(dtype)
    for _ in range(trailing):
        positions = positions.unsqueeze(positions.rank)
    return positions


def positions_along(x: Tensor, axis: int) -> Tensor:
    """Each element's index along one axis, in a shape that broadcasts against `x`."""
    return iota(x.builder, x.size(axis), x.rank - 1 - axis % x.rank)


def part(x: Tensor, axis: int, start: Number, end: Number = None) -> Tensor:
    return x.builder.op("aten.slice.Tensor", x, axis % x.rank, start, 2**63 - 1 if end is None else end, 1)


def holds(condition: Tensor) -> Scalar:
    """A one-element bool tensor as the condition of a branch or a loop."""
    return condition.builder.op("aten.Bool.Tensor", condition)


def any_holds(conditions: Tensor) -> Scalar:
    return holds(conditions.any())
