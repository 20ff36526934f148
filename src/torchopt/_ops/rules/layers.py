"""Normalization, recurrent and transformer layers, and the gated linear unit."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts.dtypes import FLOAT32, DType
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.shapes import (
    replaced,
)
from torchopt._core.facts.sizes import product
from torchopt._core.facts.types import TensorType, format_shape, tensor_type
from torchopt._ops.rules.common import (
    Flag,
    Int,
    Ints,
    Shape,
    at_least,
    axis,
    differ,
    flag,
    known,
    quotient,
    ranked,
    shape_of,
    unified,
)

Results = tuple[TensorType, ...]


def _statistics_dtype(x: TensorType, *parameters: Any) -> DType:
    """A half-precision input may come with f32 parameters, and then its statistics are f32 too."""
    return next((p.dtype for p in parameters if isinstance(p, TensorType)), x.dtype)


def per_channel(x: TensorType, *parameters: Any) -> TensorType:
    if x.shape in ((0,), (None,)):  # PyTorch checks nothing about an empty input
        return x.with_shape(x.sizes)
    shape = at_least(x, 2)
    for parameter in parameters[:4]:
        if isinstance(parameter, TensorType) and (count := parameter.numel) is not None:
            if differ(count, shape[1]):
                raise TypeConflict(f"{format_shape(shape)} has {shape[1]} channels, but a parameter has {count}")
            shape = replaced(shape, 1, count)
    return x.with_shape(shape)


def _with_statistics(x: TensorType, parameters: tuple[Any, ...], training: Flag) -> Results:
    result = per_channel(x, *parameters)
    saved = tensor_type(result.sizes[1:2] if flag(training) else (0,), _statistics_dtype(x, *parameters))
    return result, saved, saved


def native_batch_norm(x: TensorType, *rest: Any) -> Results:
    return _with_statistics(x, rest[:4], rest[4])


def batch_norm_in_eval(x: TensorType, *rest: Any) -> Results:
    return _with_statistics(x, rest[:4], False)


def batch_norm_without_history(x: TensorType, *rest: Any) -> Results:
    return _with_statistics(x, rest[:2], rest[2])


def group_norm(x: TensorType, groups: Int, weight: Any, bias: Any, *_: Any) -> TensorType:
    at_least(x, 2)
    result = per_channel(x, weight, bias)
    quotient(result.sizes[1], known(groups), "the number of channels")
    return result


def native_group_norm(x: TensorType, weight: Any, bias: Any, batch: Int, *rest: Any) -> Results:
    groups = rest[2]
    result = group_norm(x, groups, weight, bias)
    count = unified(result.sizes[:1], shape_of([batch]), "the batch sizes {} and {} differ")
    saved = tensor_type(count + shape_of([groups]), _statistics_dtype(x, weight, bias))
    return result, saved, saved


def layer_norm(x: TensorType, normalized: Ints, *_: Any) -> TensorType:
    outer = max(x.rank - len(normalized), 0)
    problem = f"the input {format_shape(x.sizes)} ends in {{}}, but the normalized shape is {{}}"
    return x.with_shape(x.sizes[:outer] + unified(x.sizes[outer:], shape_of(normalized), problem))


def native_layer_norm(x: TensorType, normalized: Ints, weight: Any, bias: Any, _eps: Any) -> Results:
    result = layer_norm(x, normalized)
    shape = x.sizes[: x.rank - len(normalized)] + (1,) * len(normalized)
    saved = tensor_type(shape, _statistics_dtype(x, weight, bias))
    return result, saved, saved


def _gradients(x: TensorType, shape: Shape, *parameters: Any) -> Results:
    parameter = tensor_type(shape, _statistics_dtype(x, *parameters))
    return x.with_shape(x.sizes), parameter, parameter


def batch_norm_backward(_grad: TensorType, x: TensorType, weight: Any, *_: Any) -> Results:
    return _gradients(x, x.sizes[1:2], weight)


def group_norm_backward(_grad: TensorType, x: TensorType, _mean: Any, _rstd: Any, weight: Any, *_: Any) -> Results:
    return _gradients(x, x.sizes[1:2], weight)


def layer_norm_backward(_grad: TensorType, x: TensorType, normalized: Ints, *rest: Any) -> Results:
    return _gradients(x, layer_norm(x, normalized).sizes[x.rank - len(normalized) :], *rest[2:4])


def weight_norm(direction: TensorType, length: TensorType, _dim: Int) -> Results:
    is_half = length.dtype.is_float and length.dtype.bits == 16
    return direction.with_shape(direction.sizes), tensor_type(length.sizes, FLOAT32 if is_half else length.dtype)


def glu(x: TensorType, dim: Int) -> TensorType:
    at = axis(dim, len(at_least(x, 1)))
    return x.with_shape(replaced(x.sizes, at, quotient(x.sizes[at], 2, "the size to halve")))


def _run(x: TensorType, states: list[TensorType], bidirectional: Any) -> Results:
    """The output for each step, then the last value of each state."""
    if not states:
        raise TypeConflict("it needs an initial state")
    width = product([ranked(states[0], 3, what="the state")[2], 2 if flag(bidirectional) else 1])
    return x.with_shape((*x.sizes[:-1], width)), *(x.with_shape(state.sizes) for state in states)


def padded_sequences(x: TensorType, state: Any, *rest: Any) -> Results:
    return _run(x, state if isinstance(state, list) else [state], rest[-2])


def packed_sequences(x: TensorType, _batch_sizes: TensorType, state: Any, *rest: Any) -> Results:
    return _run(x, state if isinstance(state, list) else [state], rest[-1])


def encoder_layer(x: TensorType, *_: Any) -> TensorType:
    return x.with_shape(x.sizes)
