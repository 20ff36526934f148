"""Backward ops for which PyTorch has no decomposition."""

from __future__ import annotations

from typing import Any

from torchopt.api import Builder, Declined, Tensor, op
from torchopt.api.shapes import filled, flatten, iota, reshape, select

_MEAN = 1  # the reduction of a loss
_BAG_MEAN, _BAG_MAX = 1, 2


def _as_rows(x: Tensor) -> Tensor:
    return x if x.rank == 2 else reshape(x, [1, -1])


def _scaled(slopes: Tensor, grad: Tensor, reduction: int, like: Tensor) -> Tensor:
    slopes = slopes * reshape(grad, [-1, 1]) / slopes.size(1)
    return reshape(slopes / slopes.size(0) if reduction == _MEAN else slopes, like.sizes())


@op("aten.multi_margin_loss_backward", widen_halves=True)
def multi_margin(
    aten: Builder, grad: Tensor, x: Tensor, target: Tensor, power: int, margin: float, weight: Any, reduction: int
) -> Tensor:
    rows, target = _as_rows(x), reshape(target, [-1, 1])
    is_target = iota(aten, rows.size(1)).eq(target)
    excess = rows - rows.gather(1, target) + margin
    slopes = select((excess > 0) & ~is_target, excess.ones_like() if power == 1 else excess * 2, 0)
    slopes = slopes if weight is None else slopes * weight.index_select(0, flatten(target)).unsqueeze(1)
    return _scaled(select(is_target, -slopes.sum([1], True), slopes), grad, reduction, x)


@op("aten.multilabel_margin_loss_backward", widen_halves=True)
def multilabel_margin(aten: Builder, grad: Tensor, x: Tensor, target: Tensor, reduction: int, _flags: Tensor) -> Tensor:
    rows, target = _as_rows(x), _as_rows(target)
    is_listed = (target < 0).cumsum(1).eq(0)
    counts = rows.zeros_like().scatter_add(1, select(is_listed, target, 0), is_listed.to(x.dtype))
    is_violated = (rows.unsqueeze(1) - rows.unsqueeze(2) + 1 > 0) & counts.eq(0).unsqueeze(1)
    pairs = select(is_violated, counts.unsqueeze(2), 0)
    return _scaled(pairs.sum([1]) - pairs.sum([2]), grad, reduction, x)


@op("aten._pdist_backward")
def pairwise_distances(aten: Builder, grad: Tensor, x: Tensor, power: float, distances: Tensor) -> Tensor:
    if distances.shape == (0,):
        return x.zeros_like()
    count = x.size(0)
    first, second = iota(aten, count).unsqueeze(1), iota(aten, count).unsqueeze(0)
    low, high = first.minimum(second), first.maximum(second)
    pairs = flatten((low * count - (low * (low + 1)).floor_divide(2) + high - low - 1).clamp(0, distances.size(0) - 1))
    grad, distances = (reshape(each.index_select(0, pairs), [count, count]) for each in (grad, distances))
    return all_distances(aten, grad, x, x, power, distances)


@op("aten._cdist_backward")
def all_distances(aten: Builder, grad: Tensor, x: Tensor, others: Tensor, power: float, distances: Tensor) -> Tensor:
    offsets, distances = x.unsqueeze(-2) - others.unsqueeze(-3), distances.unsqueeze(-1)
    if 0 in offsets.shape:  # then PyTorch does not broadcast the batch
        return x.zeros_like()
    if power == float("inf"):
        slopes = select(offsets.abs().eq(distances), offsets.sign(), 0)
    elif power:
        slopes = select(offsets.ne(0) & (distances > 0), offsets.sign() * (offsets.abs() / distances).pow(power - 1), 0)
    else:
        slopes = offsets.zeros_like()
    return (slopes * grad.unsqueeze(-1)).sum([-2])


def _bags_of(indices: Tensor, offsets: Tensor, grad: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    """The row of `grad` for each index, and whether the index counts at all."""
    aten = indices.builder
    bags = aten.searchsorted(offsets, iota(aten, indices.size(0), offsets.dtype), right=True) - 1
    return bags.clamp(None, grad.size(0) - 1), indices.ne(padding) & (bags < grad.size(0))


@op("aten._embedding_bag_per_sample_weights_backward", widen_halves=True)
def embedding_bag_weights(
    aten: Builder,
    grad: Tensor,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _bags: Tensor,
    _mode: int,
    padding: int,
) -> Tensor:
    bags, is_counted = _bags_of(indices, offsets, grad, padding)
    return select(is_counted, (grad.index_select(0, bags) * table.index_select(0, indices)).sum([1]), 0)


@op("aten._embedding_bag_backward", widen_halves=True)
def embedding_bag(
    aten: Builder, grad: Tensor, indices: Tensor, offsets: Tensor, _bags: Tensor, sizes: Tensor, winners: Tensor,
    count: Any, by_frequency: bool, mode: int, is_sparse: bool, weights: Any, padding: int,
) -> Tensor:  # fmt: skip
    if is_sparse or by_frequency:
        raise Declined("sparse gradients, and scaling by frequency, are not supported")
    table = filled(aten, [count, grad.size(1)], 0, grad.dtype)
    if mode == _BAG_MAX:
        return table.scatter_add(0, winners.to(indices.dtype), select(sizes.unsqueeze(1) > 0, grad, 0))
    bags, is_counted = _bags_of(indices, offsets, grad, padding)
    rows = (grad / sizes.clamp(1, None).unsqueeze(1) if mode == _BAG_MEAN else grad).index_select(0, bags)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    return table.index_add(0, indices, select(is_counted.unsqueeze(1), rows, 0))
