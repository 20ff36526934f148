"""Embedding tables and bags."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.positions import place, spread, take
from torchopt._ops.rules import indexing
from torchopt.api import Builder, Tensor, Trait, dtypes, op
from torchopt.api.shapes import Size, are_static, filled, flatten, iota, narrow, pad_axes, select, unhalved

_SUM, _MEAN, _MAX = range(3)


@op("aten.embedding", type_rule=indexing.embedding, traits=Trait.CONTIGUOUS, on_demand=True)
def embedding(aten: Builder, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return take(table, 0, indices)


def _occurrences(positions: Tensor, length: Size) -> Tensor:
    return spread(filled(positions.builder, positions.sizes(), 1, dtypes.INT64), 0, positions, length)


@op("aten.embedding_dense_backward", type_rule=indexing.embedding_backward, on_demand=True)
def embedding_backward(
    aten: Builder, grad: Tensor, indices: Tensor, rows: Size, padding: Size, by_frequency: bool
) -> Tensor:
    result = spread(grad, 0, indices, rows)
    if by_frequency:
        result = result / _occurrences(indices, rows).clamp(1, None).unsqueeze(1)
    return result if padding == -1 else select(iota(aten, rows).eq(padding).unsqueeze(1), 0, result)


@op("aten.embedding_renorm")
def embedding_renorm(aten: Builder, table: Tensor, indices: Tensor, limit: float, order: float) -> Tensor:
    norms = table.linalg_vector_norm(order, [1], True)
    used = _occurrences(indices.to(dtypes.INT64) % table.size(0), table.size(0)).unsqueeze(1) > 0
    return select(used & (norms > limit), table * (limit / (norms + 1e-7)), table)


@op("aten.embedding_bag", "aten._embedding_bag_forward_only", type_rule=indexing.embedding_bag)
def embedding_bag(
    aten: Builder,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _by_frequency: bool,
    mode: int,
    _sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding: Size | None = None,
) -> tuple[Tensor, ...]:
    kind = dtypes.promote_types(indices.dtype, offsets.dtype)
    indices, bags = flatten(indices), offsets.size(0) - (1 if has_last_offset else 0)
    length = indices.size(0)
    bag_of = narrow(_occurrences(offsets, length + 1), 0, 0, length).cumsum(0) - 1
    # What belongs to no bag goes to a spare one at the end.
    slots = bag_of if padding is None or padding == -1 else select(indices.eq(padding), bags, bag_of)
    sizes = narrow(_occurrences(slots, bags + 1), 0, 0, bags)
    rows = unhalved(take(table, 0, indices))
    winners = sizes
    if mode == _MAX:
        lowest = filled(aten, [bags + 1, table.size(1)], float("-inf"), rows.dtype)
        peaks = place(lowest, 0, slots, rows, "amax")
        places = select(rows.eq(take(peaks, 0, slots)), iota(aten, length).unsqueeze(1), length)
        first = place(filled(aten, lowest.sizes(), length, dtypes.INT64), 0, slots, places, "amin")
        winners = take(pad_axes(indices, {0: (0, 1)}), 0, narrow(first, 0, 0, bags))
        result = select(sizes.unsqueeze(1) > 0, narrow(peaks, 0, 0, bags), 0)
    else:
        rows = rows if weights is None else rows * flatten(weights).unsqueeze(1)
        result = narrow(spread(rows, 0, slots, bags + 1), 0, 0, bags)
        if mode == _MEAN:
            result = result / sizes.clamp(1, None).unsqueeze(1)
        else:  # a sum leaves out the bookkeeping that its backward pass can do without
            sizes = winners = filled(aten, offsets.sizes(), 0, dtypes.INT64)
            if table.dtype is not dtypes.FLOAT64 and (padding is None or padding == -1):
                bag_of = narrow(bag_of, 0, 0, 0)
    return result.to(table.dtype), bag_of.to(kind), sizes.to(kind), winners.to(kind)


@op("aten._embedding_bag", type_rule=indexing.embedding_bag)
def embedding_bag_for_training(aten: Builder, *operands: Any) -> tuple[Tensor, ...]:
    """This kernel's bookkeeping has one entry for each bag, and none for a last offset."""
    result, bag_of, *by_bag = embedding_bag(aten, *operands)
    return result, bag_of, *(narrow(each, 0, 0, result.size(0)) for each in by_bag)


@op("aten.embedding_bag.padding_idx", type_rule=indexing.embedding_bag, on_demand=True)
def embedding_bag_with_padding(aten: Builder, table: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    """In this overload alone, a padding index of -1 means the last row."""
    padding = operands[-1]
    if padding is not None and (not are_static(padding) or padding < 0):
        padding = padding % table.size(0)
    return embedding_bag(aten, table, *(*operands[:-1], padding))
