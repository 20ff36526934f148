"""Loss functions and their gradients."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts.choices import NeedsValue
from torchopt._core.facts.dtypes import DType, real_of
from torchopt._core.facts.promotion import result_type
from torchopt._core.facts.types import TensorType, Type, tensor_type
from torchopt._ops.rules.common import Int, Shape, at_least, broadcast, broadcast_all, floating, ranked, unified

_NO_REDUCTION, _MEAN, _SUM = range(3)


def _loss(shape: Shape, dtype: DType, reduction: Int) -> TensorType:
    if isinstance(reduction, Type):
        raise NeedsValue(reduction, (_NO_REDUCTION, _MEAN, _SUM))
    return tensor_type(shape if reduction == _NO_REDUCTION else (), dtype)


def pointwise_loss(x: TensorType, target: TensorType, reduction: Int, *_: Any) -> TensorType:
    return _loss(broadcast(x.sizes, target.sizes), real_of(result_type(x, target)), reduction)


def poisson_loss(x: TensorType, target: TensorType, *rest: Any) -> TensorType:
    return pointwise_loss(x.with_dtype(floating(x.dtype)), target, rest[-1])


def binary_cross_entropy(x: TensorType, target: TensorType, *rest: Any) -> TensorType:
    return _loss(broadcast(x.sizes, target.sizes), target.dtype, rest[-1])


def cosine_loss(first: TensorType, second: TensorType, target: TensorType, _margin: Any, reduction: Int) -> TensorType:
    shape = broadcast(broadcast(first.sizes, second.sizes)[:-1], target.sizes)
    return _loss(shape, floating(result_type(first, second)), reduction)


def _samples(x: TensorType) -> Shape:
    """The shape of a tensor of scores, without the dimension of the classes."""
    shape = at_least(x, 1)
    return shape[:1] + shape[2:] if len(shape) > 1 else ()


def nll_loss(x: TensorType, target: TensorType, _weight: Any, reduction: Int, *_: Any) -> TensorType:
    shape = _samples(x)
    if shape:
        shape = unified(shape, target.sizes, "the input has scores for {} samples, but the target has {}")
    return _loss(shape, x.dtype, reduction)


def cross_entropy(x: TensorType, target: TensorType, weight: Any, reduction: Int, *_: Any) -> TensorType:
    if not target.dtype.is_float:
        return nll_loss(x, target, weight, reduction)
    return _loss(_samples(x.with_shape(unified(x.sizes, target.sizes))), result_type(x, target, weight), reduction)


def nll_loss_and_weight(x: TensorType, *rest: Any) -> tuple[TensorType, ...]:
    ranked(x, 1, 2, 4)
    return nll_loss(x, *rest), x.with_shape(())


def loss_backward(_grad: TensorType, x: TensorType, *_: Any) -> TensorType:
    return x.with_shape(x.sizes)


def mse_loss_backward(grad: TensorType, x: TensorType, target: TensorType, _reduction: Int) -> TensorType:
    return x.with_shape(broadcast_all((grad, x, target)))
