"""Loss functions and their gradients."""

from __future__ import annotations

from typing import Any

from torchopt._facts.dtypes import DType, real_of
from torchopt._facts.types import TensorType, Type, tensor_type
from torchopt._rules.choices import NeedsValue, rule
from torchopt._rules.common import (
    Int,
    Shape,
    at_least,
    broadcast,
    broadcast_all,
    floating,
    ranked,
    result_type,
    unified,
)

_NO_REDUCTION, _MEAN, _SUM = range(3)


def _loss(shape: Shape, dtype: DType, reduction: Int) -> TensorType:
    if isinstance(reduction, Type):
        raise NeedsValue(reduction, (_NO_REDUCTION, _MEAN, _SUM))
    return tensor_type(shape if reduction == _NO_REDUCTION else (), dtype)


@rule("mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss kl_div")
def pointwise_loss(x: TensorType, target: TensorType, reduction: Int, *_: Any) -> TensorType:
    return _loss(broadcast(x.sizes, target.sizes), real_of(result_type(x, target)), reduction)


@rule("poisson_nll_loss")
def poisson_loss(x: TensorType, target: TensorType, *rest: Any) -> TensorType:
    return pointwise_loss(x.with_dtype(floating(x.dtype)), target, rest[-1])


@rule("binary_cross_entropy binary_cross_entropy_with_logits")
def binary_cross_entropy(x: TensorType, target: TensorType, *rest: Any) -> TensorType:
    return _loss(broadcast(x.sizes, target.sizes), target.dtype, rest[-1])


@rule("cosine_embedding_loss")
def cosine_loss(first: TensorType, second: TensorType, target: TensorType, _margin: Any, reduction: Int) -> TensorType:
    shape = broadcast(broadcast(first.sizes, second.sizes)[:-1], target.sizes)
    return _loss(shape, floating(result_type(first, second)), reduction)


def _samples(x: TensorType) -> Shape:
    """The shape of a tensor of scores, without the dimension of the classes."""
    shape = at_least(x, 1)
    return shape[:1] + shape[2:] if len(shape) > 1 else ()


@rule("nll_loss nll_loss2d nll_loss_nd")
def nll_loss(x: TensorType, target: TensorType, _weight: Any, reduction: Int, *_: Any) -> TensorType:
    shape = _samples(x)
    if shape:
        shape = unified(shape, target.sizes, "the input has scores for {} samples, but the target has {}")
    return _loss(shape, x.dtype, reduction)


@rule("cross_entropy_loss")
def cross_entropy(x: TensorType, target: TensorType, weight: Any, reduction: Int, *_: Any) -> TensorType:
    if not target.dtype.is_float:
        return nll_loss(x, target, weight, reduction)
    return _loss(_samples(x.with_shape(unified(x.sizes, target.sizes))), result_type(x, target, weight), reduction)


@rule("nll_loss_forward nll_loss2d_forward")
def nll_loss_and_weight(x: TensorType, *rest: Any) -> tuple[TensorType, ...]:
    ranked(x, 1, 2, 4)
    return nll_loss(x, *rest), x.with_shape(())


@rule("nll_loss_backward nll_loss2d_backward binary_cross_entropy_backward")
def loss_backward(_grad: TensorType, x: TensorType, *_: Any) -> TensorType:
    return x.with_shape(x.sizes)


@rule("mse_loss_backward")
def mse_loss_backward(grad: TensorType, x: TensorType, target: TensorType, _reduction: Int) -> TensorType:
    return x.with_shape(broadcast_all((grad, x, target)))
