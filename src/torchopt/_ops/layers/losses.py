"""Loss functions and their gradients."""

from __future__ import annotations

import math

from torchopt._ops.common.numeric import Number, float_op, iota, mean_over, positions_along, sum_over
from torchopt._ops.reducing.norms import pairwise_distance
from torchopt._ops.rules import losses
from torchopt.api import Builder, Tensor, dtypes, op
from torchopt.api.shapes import select

NONE, MEAN, SUM = range(3)


def reduced(loss: Tensor, reduction: int) -> Tensor:
    if int(reduction) == NONE:
        return loss
    return (mean_over if reduction == MEAN else sum_over)(loss, range(loss.rank))


def _per_element(grad: Tensor, x: Tensor, reduction: int) -> Tensor:
    """The gradient that reaches each element's loss."""
    return grad / x.numel() if int(reduction) == MEAN else grad


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight


@float_op("aten.mse_loss", type_rule=losses.pointwise_loss)
def mse_loss(aten: Builder, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    error = x - target
    return reduced(error * error, reduction)


@float_op("aten.mse_loss_backward", type_rule=losses.mse_loss_backward)
def mse_loss_backward(aten: Builder, grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * 2 * _per_element(grad, x, reduction)


@op("aten.l1_loss", type_rule=losses.pointwise_loss, widen_halves=True)
def l1_loss(aten: Builder, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return reduced((x - target).abs(), reduction)


@float_op("aten.smooth_l1_loss", type_rule=losses.pointwise_loss)
def smooth_l1_loss(aten: Builder, x: Tensor, target: Tensor, reduction: int, beta: Number) -> Tensor:
    error = (x - target).abs()
    return reduced(select(error < beta, error * 0.5 * error / beta, error - beta * 0.5), reduction)


@float_op("aten.smooth_l1_loss_backward")
def smooth_l1_loss_backward(
    aten: Builder, grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: Number
) -> Tensor:
    return ((x - target) / beta).clamp(-1, 1) * _per_element(grad, x, reduction)


@float_op("aten.huber_loss", type_rule=losses.pointwise_loss)
def huber_loss(aten: Builder, x: Tensor, target: Tensor, reduction: int, delta: Number) -> Tensor:
    error = (x - target).abs()
    return reduced(select(error < delta, error * 0.5 * error, (error - delta * 0.5) * delta), reduction)


@float_op("aten.huber_loss_backward")
def huber_loss_backward(
    aten: Builder, grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: Number
) -> Tensor:
    return (x - target).clamp(-delta, delta) * _per_element(grad, x, reduction)


@float_op("aten.kl_div", type_rule=losses.pointwise_loss)
def kl_div(aten: Builder, x: Tensor, target: Tensor, reduction: int, log_target: bool) -> Tensor:
    loss = target.exp() * (target - x) if log_target else aten.xlogy(target, target) - target * x
    return reduced(loss, reduction)


@float_op("aten.binary_cross_entropy", type_rule=losses.binary_cross_entropy)
def binary_cross_entropy(aten: Builder, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    loss = (target - 1) * (-x).log1p().clamp(-100) - target * x.log().clamp(-100)
    return reduced(_weighted(loss, weight), reduction)


@float_op("aten.binary_cross_entropy_backward", type_rule=losses.loss_backward)
def binary_cross_entropy_backward(
    aten: Builder, grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Tensor:
    return _weighted(_per_element(grad, x, reduction) * (x - target) / ((1 - x) * x).clamp(1e-12), weight)


@float_op("aten.binary_cross_entropy_with_logits", type_rule=losses.binary_cross_entropy)
def binary_cross_entropy_with_logits(
    aten: Builder, x: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: int
) -> Tensor:
    log_probability = x.log_sigmoid()
    if pos_weight is not None:
        log_probability = log_probability * ((pos_weight - 1) * target + 1)
    return reduced(_weighted((1 - target) * x - log_probability, weight), reduction)


@float_op("aten.poisson_nll_loss", type_rule=losses.poisson_loss)
def poisson_nll_loss(
    aten: Builder, x: Tensor, target: Tensor, log_input: bool, full: bool, eps: Number, reduction: int
) -> Tensor:
    loss = x.exp() - target * x if log_input else x - target * (x + eps).log()
    if full:
        stirling = target * target.log() - target + (target * math.tau).log() * 0.5
        loss = loss + select(target <= 1, 0.0, stirling)
    return reduced(loss, reduction)


@float_op("aten.soft_margin_loss", type_rule=losses.pointwise_loss)
def soft_margin_loss(aten: Builder, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return reduced((-x * target).exp().log1p(), reduction)


@float_op("aten.soft_margin_loss_backward")
def soft_margin_loss_backward(aten: Builder, grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return -target * (-x * target).sigmoid() * _per_element(grad, x, reduction)


@op("aten.margin_ranking_loss", widen_halves=True)
def margin_ranking_loss(aten: Builder, a: Tensor, b: Tensor, target: Tensor, margin: Number, reduction: int) -> Tensor:
    return reduced((-target * (a - b) + margin).clamp(0), reduction)


@op("aten.hinge_embedding_loss", widen_halves=True)
def hinge_embedding_loss(aten: Builder, x: Tensor, target: Tensor, margin: Number, reduction: int) -> Tensor:
    return reduced(select(target.ne(1), (margin - x).clamp(0), 0.0) + select(target.ne(-1), x, 0.0), reduction)


@op("aten.cosine_embedding_loss", type_rule=losses.cosine_loss, widen_halves=True)
def cosine_embedding_loss(
    aten: Builder, a: Tensor, b: Tensor, target: Tensor, margin: Number, reduction: int
) -> Tensor:
    ab, aa, bb = (product.sum([target.rank]) for product in (a * b, a * a, b * b))
    cosine = ab / ((aa + 1e-12) * (bb + 1e-12)).sqrt()
    return reduced(select(target.eq(1), 1 - cosine, select(target.eq(-1), (cosine - margin).clamp(0), 0.0)), reduction)


@op("aten.triplet_margin_loss", widen_halves=True)
def triplet_margin_loss(
    aten: Builder,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: Number,
    p: Number,
    eps: Number,
    swap: bool,
    reduction: int,
) -> Tensor:
    far = pairwise_distance(aten, anchor, negative, p, eps, False)
    if swap:
        far = far.minimum(pairwise_distance(aten, positive, negative, p, eps, False))
    return reduced((pairwise_distance(aten, anchor, positive, p, eps, False) + margin - far).clamp(0), reduction)


def _class_axis(x: Tensor) -> int:
    return min(x.rank - 1, 1)


def _along_classes(x: Tensor, weight: Tensor | None) -> Tensor | None:
    """Class weights in a shape that broadcasts against `x`."""
    for _ in range(x.rank - 2):
        weight = None if weight is None else weight.unsqueeze(weight.rank)
    return weight


class _Labels:
    """Class indices, with an axis of size 1 where `x` has its classes."""

    def __init__(self, x: Tensor, target: Tensor, weight: Tensor | None, ignored: Number = None) -> None:
        self.axis = _class_axis(x)
        target = target.to(dtypes.INT64)
        target = target.unsqueeze(self.axis) if target.rank < x.rank else target
        self.counted = None if ignored is None else target.ne(ignored)
        self.index = self.masked(target)
        self.weight = None
        if weight is not None:
            self.weight = weight.index_select(0, self.index.view([self.index.numel()])).view(self.index.sizes())

    def masked(self, values: Tensor) -> Tensor:
        return values if self.counted is None else select(self.counted, values, 0)

    def total_weight(self, dtype: dtypes.DType) -> Tensor:
        assert self.counted is not None
        weights = self.counted.to(dtype) if self.weight is None else self.masked(self.weight)
        return sum_over(weights, range(weights.rank))

    def reduced(self, loss: Tensor, reduction: int) -> Tensor:
        loss = self.masked(loss)
        if int(reduction) == NONE:
            return loss.squeeze(self.axis)
        total = sum_over(loss, range(loss.rank))
        return total / self.total_weight(loss.dtype) if reduction == MEAN else total

    def negative_log_likelihood(self, x: Tensor) -> Tensor:
        return _weighted(-x.gather(self.axis, self.index), self.weight)


@op("aten.nll_loss_forward", "aten.nll_loss2d_forward", type_rule=losses.nll_loss_and_weight, widen_halves=True)
def nll_loss_forward(
    aten: Builder, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Number
) -> tuple[Tensor, Tensor]:
    labels = _Labels(x, target, weight, ignored)
    total = aten.constant(0.0, x.dtype) if int(reduction) == NONE and x.rank > 1 else labels.total_weight(x.dtype)
    return labels.reduced(labels.negative_log_likelihood(x), reduction), total


@op("aten.nll_loss", "aten.nll_loss2d", "aten.nll_loss_nd", type_rule=losses.nll_loss, widen_halves=True)
def nll_loss(
    aten: Builder, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Number
) -> Tensor:
    return nll_loss_forward(aten, x, target, weight, reduction, ignored)[0]


@op(
    "aten.nll_loss_backward",
    "aten.nll_loss2d_backward",
    type_rule=losses.loss_backward,
    on_demand=True,
    widen_halves=True,
)
def nll_loss_backward(
    aten: Builder,
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: Number,
    total_weight: Tensor,
) -> Tensor:
    if x.rank == target.rank == 1:  # without a batch, PyTorch reads only the first label
        target = target.slice(0, 0, 1).view([1])
    labels = _Labels(x, target, weight, ignored)
    if int(reduction) == NONE and x.rank > 1:
        grad = grad.unsqueeze(labels.axis)
    elif reduction == MEAN:
        grad = grad / total_weight
    chosen = positions_along(x, labels.axis).eq(labels.index)
    return aten.cast(select(chosen, labels.masked(_weighted(-grad, labels.weight)), 0.0), x.type)


@op("aten.cross_entropy_loss", type_rule=losses.cross_entropy, widen_halves=True)
def cross_entropy_loss(
    aten: Builder, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Number, smoothing: float
) -> Tensor:
    axis = _class_axis(x)
    log_probabilities = aten.op("aten._log_softmax", x, axis, False)
    weighted = _weighted(log_probabilities, _along_classes(x, weight))
    if target.dtype.is_float:
        if smoothing:
            target = target * (1 - smoothing) + smoothing / x.size(axis)
        return reduced(-sum_over(weighted * target, [axis]), reduction)
    labels = _Labels(x, target, weight, ignored)
    loss = labels.negative_log_likelihood(log_probabilities)
    if smoothing:
        loss = loss * (1 - smoothing) - mean_over(weighted, [axis], True) * smoothing
    return labels.reduced(loss, reduction)


def _as_batch(x: Tensor) -> Tensor:
    return x if x.rank == 2 else x.view([1, x.numel()])


@op("aten.multi_margin_loss", widen_halves=True)
def multi_margin_loss(
    aten: Builder, x: Tensor, target: Tensor, p: Number, margin: Number, weight: Tensor | None, reduction: int
) -> Tensor:
    scores = _as_batch(x)
    labels = _Labels(scores, target.view([scores.size(0)]), weight)
    excess = (margin - scores.gather(1, labels.index) + scores).relu()
    excess = _weighted(excess if float(p) == 1 else excess * excess, labels.weight)
    loss = mean_over(select(positions_along(scores, 1).eq(labels.index), 0.0, excess), [1])
    return reduced(loss if target.rank else loss.squeeze(0), reduction)


@op("aten.multilabel_margin_loss_forward", widen_halves=True)
def multilabel_margin_loss_forward(aten: Builder, x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    scores, labels = _as_batch(x), _as_batch(target)
    # A sample's labels end at its first negative one.
    listed = (labels < 0).to(dtypes.INT64).cumsum(1).eq(0)
    matches = listed.unsqueeze(2) & labels.unsqueeze(2).eq(iota(aten, scores.size(1)))
    is_label = matches.amax([1])
    excess = (1 - scores.gather(1, select(listed, labels, 0)).unsqueeze(2) + scores.unsqueeze(1)).relu()
    loss = sum_over(select(listed.unsqueeze(2) & ~is_label.unsqueeze(1), excess, 0.0), [1, 2]) / scores.size(1)
    return reduced(loss if x.rank == 2 else loss.squeeze(0), reduction), is_label.to(x.dtype).view(target.sizes())


@op("aten.multilabel_margin_loss", widen_halves=True)
def multilabel_margin_loss(aten: Builder, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return multilabel_margin_loss_forward(aten, x, target, reduction)[0]
