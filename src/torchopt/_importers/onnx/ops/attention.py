"""The standard's attention ops, and the parts that ONNX Runtime's share with them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Maybe, Node, Number, chosen, dtype_for, one_of
from torchopt._ops.common.numeric import sum_over
from torchopt.api import Declined, Scalar, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    expand,
    filled,
    iota,
    join,
    merge_axes,
    narrow,
    pad_axes,
    pick,
    repeat_each,
    reshape,
    same_size,
    select,
    sizes_with,
    split_axis,
    stack,
    swap_axes,
    unhalved,
)


def heads(x: Tensor, count: Number) -> Tensor:
    """From [batch, length, width] to [batch, head, length, depth]."""
    return swap_axes(split_axis(x, 2, [count, x.size(2) // count]), 1, 2) if x.rank == 3 else x


def merged(x: Tensor) -> Tensor:
    return merge_axes(swap_axes(x, 1, 2), 2, 2)


class Attention:
    """On tensors that are split into heads. Say what is hidden and what is added to the scores, then ask for more."""

    def __init__(
        self, node: Node, query: Tensor, key: Tensor, value: Tensor, scale: float | None, softcap: float = 0.0
    ) -> None:
        self.node, self.query, self.key, self.value = node, query, key, value
        self.scale, self.softcap = scale, softcap
        self.shown: list[Tensor] = []
        self.biases: list[Tensor] = []
        self.sink: Maybe = None  # a score for each head, of a key that has no value
        self.is_causal = False  # each query sees the keys up to its own index

    def key_places(self) -> Tensor:
        return iota(self.node.aten, self.key.size(2))

    def distances(self, start: Tensor | Number) -> Tensor:
        """How far each key lies before each query, given where the first query is."""
        return iota(self.node.aten, self.query.size(2)).unsqueeze(1) - self.key_places() + start

    def hide_later_keys(self, start: Tensor | Number) -> None:
        if start == 0:
            self.is_causal = True
        else:
            self.shown.append(self.distances(start) >= 0)

    def _mask(self) -> Maybe:
        for each in (self.key, *self.shown, *self.biases):
            self.node.line_up(each.sizes()[:-3], [self.query.size(0)])
        for each in (*self.shown, *self.biases):
            self.node.line_up(each.sizes(), [self.query.size(2), self.key.size(2)])
        shown = [*self.shown, self.distances(0) >= 0] if self.is_causal else self.shown
        mask = reduce(operator.and_, shown) if shown else None
        if self.biases:
            bias = reduce(operator.add, self.biases)
            mask = bias if mask is None else select(mask, bias, -math.inf)
        return mask if mask is None or mask.rank > 1 else reshape(mask, [1, mask.numel()])

    def _for_each_query_head(self, x: Tensor) -> Tensor:
        return repeat_each(unhalved(x), 1, self.query.size(1) // x.size(1))

    def stages(self) -> list[Tensor]:
        """The scores as they are, with the cap, and with the masks too; and the weights."""
        scores = unhalved(self.query) @ swap_axes(self._for_each_query_head(self.key), 2, 3)
        depth = filled(self.node.aten, [], self.query.size(3), scores.dtype)
        scores = scores * (depth.rsqrt() if self.scale is None else self.scale)
        masked = capped = (scores / self.softcap).tanh() * self.softcap if self.softcap > 0 else scores
        if (mask := self._mask()) is not None:
            masked = select(mask, capped, -math.inf) if mask.dtype is dtypes.BOOL else capped + mask
        competing = masked
        if self.sink is not None:
            competing = join([masked, expand(along(self.sink.to(masked.dtype), 1, 4), sizes_with(masked, 3, 1))], 3)
        return [scores, capped, masked, narrow(competing._safe_softmax(3), 3, 0, self.key.size(2))]

    def result(self) -> Tensor:
        query, key, value = self.query, self.key, self.value
        if self.softcap > 0 or self.sink is not None:  # PyTorch's op has neither
            weights = self.stages()[3]
            return (weights @ self._for_each_query_head(value).to(weights.dtype)).to(query.dtype)
        is_plain = not (self.shown or self.biases)
        self.node.line_up(key.sizes()[:1], query.sizes()[:1])
        return query.scaled_dot_product_attention(
            key, value.to(query.dtype), None if is_plain else self._mask(), 0.0, is_plain and self.is_causal,
            scale=self.scale, enable_gqa=not same_size(query.size(1), key.size(1)),
        )  # fmt: skip


@onnx_op("Attention")
def attention(
    node: Node, query: Tensor, key: Tensor, value: Tensor, mask: Maybe = None, past_key: Maybe = None,
    past_value: Maybe = None, lengths: Maybe = None, *, is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0,
    qk_matmul_output_mode: int = 0, scale: float | None = None, softcap: float = 0.0, softmax_precision: int = 0,
    left_window_size: int = -1, right_window_size: int = -1,
) -> tuple[Tensor, ...]:  # fmt: skip
    key, value = heads(key, kv_num_heads), heads(value, kv_num_heads)
    queries, start = heads(query, q_num_heads), 0
    if past_key is not None and past_value is not None:
        key, value, start = join([past_key, key], 2), join([past_value, value], 2), past_key.size(2)
    elif past_key is not None or past_value is not None:
        raise Declined("it needs both `past_key` and `past_value`, or neither")
    elif lengths is not None:
        start = along(lengths, 0, 4) - queries.size(2)
    parts = [queries, key, value]
    if dtype_for(softmax_precision) is dtypes.FLOAT64:
        parts = [part.to(dtypes.FLOAT64) for part in parts]
    attending = Attention(node, parts[0], parts[1], parts[2], scale, softcap)
    if mask is not None:
        is_bool = mask.dtype is dtypes.BOOL
        mask = mask if is_bool else mask.to(parts[0].dtype)
        if mask.rank and not same_size(mask.size(-1), key.size(2)):
            mask = pad_axes(mask, {mask.rank - 1: (0, key.size(2) - mask.size(-1))}, 0 if is_bool else -math.inf)
        (attending.shown if is_bool else attending.biases).append(mask)
    if lengths is not None:
        attending.shown.append(attending.key_places() < along(lengths, 0, 4))
    if is_causal:
        attending.hide_later_keys(start)
    if left_window_size >= 0:
        attending.shown.append(attending.distances(start) <= left_window_size)
    if right_window_size >= 0:
        attending.shown.append(attending.distances(start) >= -right_window_size)
    result = attending.result().to(query.dtype)
    results = (merged(result) if query.rank == 3 else result), key, value
    if not node.uses(3):
        return results
    stage = one_of("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    return *results, attending.stages()[stage].to(query.dtype)


def rotated(x: Tensor, tables: Sequence[Tensor], positions: Maybe, interleaved: int, width: Number = 0) -> Tensor:
    """`x` is split into heads. The cosines and sines have a row for each position, or else for each token."""
    half = width // 2 or tables[0].size(-1)
    tables = [narrow(table, table.rank - 1, 0, half) for table in tables]
    cos, sin = (
        (table if positions is None else x.builder.embedding(table, positions)).unsqueeze(1) for table in tables
    )
    pair_axis = 4 if interleaved else 3
    pairs = split_axis(unhalved(narrow(x, 3, 0, 2 * half)), 3, [half, 2] if interleaved else [2, half])
    first, second = (pick(pairs, pair_axis, at) for at in (0, 1))
    turned = merge_axes(stack([first * cos - second * sin, second * cos + first * sin], pair_axis), 3, 2).to(x.dtype)
    return turned if same_size(x.size(3), 2 * half) else join([turned, narrow(x, 3, 2 * half, x.size(3) - 2 * half)], 3)


@onnx_op("RotaryEmbedding")
def rotary_embedding(
    node: Node, x: Tensor, cosines: Tensor, sines: Tensor, positions: Maybe = None, *, interleaved: int = 0,
    num_heads: int = 0, rotary_embedding_dim: int = 0,
) -> Tensor:  # fmt: skip
    split = heads(x, num_heads)
    turned = rotated(split, [cosines, sines], positions, interleaved, rotary_embedding_dim or split.shape[3] or 0)
    return turned if x.rank == 4 else merged(turned)


@onnx_op("LinearAttention")
@onnx_op("LinearAttention", domain=MICROSOFT)
def linear_attention(
    node: Node, query: Tensor, key: Tensor, value: Tensor, past: Maybe = None, decay: Maybe = None, rate: Maybe = None,
    *, q_num_heads: int, kv_num_heads: int, v_num_heads: int = 0, update_rule: str = "gated_delta", scale: float = 0.0,
    chunk_size: int = 64, state_window: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    """The state of a head is a matrix, with a row for each element of a key."""
    one_of("state_window", state_window, [0])
    rules = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}
    if chosen("update_rule", update_rule, rules) != (decay is not None, rate is not None):
        raise Declined(f"its `decay` and `beta` do not fit the rule `{update_rule}`")
    aten, states, dtype = node.aten, v_num_heads or kv_num_heads, (query if past is None else past).dtype
    queries, values = heads(unhalved(query), q_num_heads), heads(unhalved(value), states)
    keys = heads(unhalved(key), key.size(2) // queries.size(3))
    count = max(q_num_heads, states)
    queries, keys = repeat_each(queries, 1, count // q_num_heads), repeat_each(keys, 1, states // keys.size(1))
    (batch, _, steps, depth), width = keys.sizes(), values.size(3)

    def step(time: Scalar, state: Tensor, outputs: Tensor, *history: Tensor) -> list[Tensor]:
        column, row = pick(keys, 2, time).unsqueeze(3), narrow(values, 2, time, 1)
        if decay is not None:
            state = state * pick(heads(unhalved(decay), states), 2, time).exp().unsqueeze(3)
        if rate is not None:
            row = (row - sum_over(state * column, [2], True)) * along(unhalved(pick(rate, 1, time)), 0, 4)
        state = state + column * row
        output = sum_over(repeat_each(state, 1, count // states) * pick(queries, 2, time).unsqueeze(3), [2])
        return [state, outputs.select_scatter(output, 2, time), *(x.select_scatter(state, 1, time) for x in history)]

    shapes = [[batch, states, depth, width], [batch, count, steps, width]]
    shapes += [[batch, steps, states, depth, width]] if node.uses(2) else []
    first, *empty = (filled(aten, shape, 0, keys.dtype) for shape in shapes)
    last, outputs, *history = aten.loop(steps, [first if past is None else past.to(keys.dtype), *empty], step)
    outputs = outputs * (scale or filled(aten, [], depth, keys.dtype).rsqrt())
    return merged(outputs).to(query.dtype), last.to(dtype), *(x.to(dtype) for x in history)
