"""The connectionist temporal classification loss."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.matrices import for_each_index
from torchopt._ops.common.numeric import INF, Number, iota, part
from torchopt._ops.layers.losses import MEAN, NONE, reduced
from torchopt.api import Builder, Declined, Tensor, dtypes, op
from torchopt.api.shapes import as_tensor, flatten, reshape, select


def _column(aten: Builder, lengths: Any) -> Tensor:
    if isinstance(lengths, list):
        lengths = aten.cat([as_tensor(aten, length, dtypes.INT64).unsqueeze(0) for length in lengths], 0)
    return flatten(lengths.to(dtypes.INT64)).unsqueeze(1)


def _negative_log_likelihood(scores: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: Number) -> Tensor:
    """The forward recursion over a row of states for each sample: a blank, the first label, a blank, and so on."""
    aten, batch, width = scores.builder, scores.size(1), targets.size(-1)
    state = iota(aten, 2 * width + 1)
    starts = iota(aten, batch, 1) * width if targets.rank == 2 else lengths.cumsum(0) - lengths
    is_label = (state % 2).eq(1) & (state < lengths * 2)
    source = select(is_label, starts + state // 2 + 1, 0)
    symbols = flatten(targets.to(dtypes.INT64)).constant_pad_nd([1, 0], blank)
    symbols = reshape(symbols.index_select(0, flatten(source)), source.sizes())

    def from_earlier(x: Tensor, distance: int, filler: Number) -> Tensor:
        return part(x.constant_pad_nd([distance, 0], filler), 1, 0, x.size(1))

    may_skip = symbols.ne(from_earlier(symbols, 2, blank))

    def step(time: Tensor, paths: Tensor) -> list[Tensor]:
        skipping = select(may_skip, from_earlier(paths, 2, -INF), -INF)
        arrived = paths.logaddexp(from_earlier(paths, 1, -INF)).logaddexp(skipping)
        return [select(time < frames, arrived + scores.index_select(0, time).squeeze(0).gather(1, symbols), paths)]

    start = select(state.eq(0), aten.full(symbols.sizes(), 0, dtype=scores.dtype), -INF)
    (paths,) = for_each_index(scores.size(0), [start], step)
    return -paths.logaddexp(from_earlier(paths, 1, -INF)).gather(1, lengths * 2).squeeze(1)


@op("aten._ctc_loss", "aten._ctc_loss.Tensor")
def ctc_loss_forward(
    aten: Builder, scores: Tensor, targets: Tensor, frames: Any, lengths: Any, blank: Number, zero_infinity: bool
) -> tuple[Tensor, Tensor]:
    if scores.rank != 3:
        raise Declined("its log-probabilities must have rank 3")
    loss = _negative_log_likelihood(scores, targets, _column(aten, frames), _column(aten, lengths), blank)
    table = scores.type.with_shape([scores.shape[1], scores.shape[0], None])
    return loss, aten.refused(table, "PyTorch leaves parts of the table for its backward pass unwritten")


@op("aten.ctc_loss.IntList", "aten.ctc_loss.Tensor")
def ctc_loss(
    aten: Builder,
    scores: Tensor,
    targets: Tensor,
    frames: Any,
    lengths: Any,
    blank: Number,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    batched, lengths = scores if scores.rank == 3 else scores.unsqueeze(1), _column(aten, lengths)
    loss = _negative_log_likelihood(batched, targets, _column(aten, frames), lengths, blank)
    if zero_infinity:
        loss = select(loss.eq(INF), 0.0, loss)
    if reduction == MEAN:
        loss = loss / lengths.squeeze(1).clamp(1)
    return loss.squeeze(0) if reduction == NONE and scores.rank == 2 else reduced(loss, reduction)
