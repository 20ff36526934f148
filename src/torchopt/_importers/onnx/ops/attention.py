"""ONNX Runtime's attention ops. Those of the standard have function bodies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Node, Number
from torchopt._importers.onnx.ops.quantized import scaled_integer_product
from torchopt.api import Declined, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    expand,
    iota,
    join,
    larger,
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

Maybe = Tensor | None


def _heads(x: Tensor, count: int) -> Tensor:
    """From [batch, length, width] to [batch, head, length, depth]."""
    return swap_axes(split_axis(x, 2, [count, x.size(2) // count]), 1, 2) if x.rank == 3 else x


def _merged(x: Tensor) -> Tensor:
    return merge_axes(swap_axes(x, 1, 2), 2, 2)


def _scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    return (unhalved(query) @ swap_axes(unhalved(key), -1, -2)) * (scale or query.size(3) ** -0.5)


def _attend(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Maybe,
    bias: Maybe,
    scale: float,
    causal: int,
    hidden: float,
) -> Tensor:
    scores, keys = _scores(query, key, scale), iota(node.aten, key.size(2))
    if mask is not None:
        batch = query.size(0)
        if mask.rank == 1:  # where each row ends, and perhaps where each starts
            shown = keys < narrow(mask, 0, 0, batch).unsqueeze(1)
            mask = (
                shown
                if same_size(mask.size(0), batch) or mask.shape[0] is None
                else shown & (keys >= narrow(mask, 0, batch, batch).unsqueeze(1))
            )
        if mask.rank > 3:
            raise Declined("a mask of rank 4 is not supported")
        shown = mask.ne(0).unsqueeze(1)
        scores = scores + select(shown if shown.rank == 4 else shown.unsqueeze(1), 0, hidden, scores.dtype)
    scores = scores if bias is None else scores + bias
    if causal:
        scores = select(
            keys <= iota(node.aten, query.size(2)).unsqueeze(1) + (key.size(2) - query.size(2)), scores, -math.inf
        )
    return _merged(scores.softmax(-1).to(value.dtype) @ value)


def _projected_attention(
    node: Node, projected: Tensor, mask: Maybe, past: Maybe, bias: Maybe, *, num_heads: int, unidirectional: int = 0,
    qkv_hidden_sizes: Sequence[int] = (), scale: float = 0.0, mask_filter_value: float = -10000.0, do_rotary: int = 0,
    rotary_embedding_dim: int = 0, past_present_share_buffer: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    if do_rotary or past_present_share_buffer:
        raise Declined("`do_rotary` and `past_present_share_buffer` are not supported")
    widths = qkv_hidden_sizes or [projected.size(2) // 3] * 3
    query, key, value = (_heads(narrow(projected, 2, sum(widths[:at]), widths[at]), num_heads) for at in range(3))
    if past is not None:
        key, value = (join([pick(past, 0, at), new], 2) for at, new in enumerate((key, value)))
    result = _attend(node, query, key, value, mask, bias, scale, unidirectional, mask_filter_value)
    return (result, stack([key, value], 0)) if node.uses(1) else (result,)


@onnx_op("Attention", domain=MICROSOFT)
def attention(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    mask: Maybe = None,
    past: Maybe = None,
    score_bias: Maybe = None,
    **settings: Any,
) -> tuple[Tensor, ...]:
    return _projected_attention(
        node, x @ weight if bias is None else x @ weight + bias, mask, past, score_bias, **settings
    )


@onnx_op("QAttention", domain=MICROSOFT)
def quantized_attention(
    node: Node, x: Tensor, weight: Tensor, bias: Tensor, x_scale: Tensor, weight_scale: Tensor, mask: Maybe = None,
    x_zero: Maybe = None, weight_zero: Maybe = None, past: Maybe = None, **settings: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    projected = scaled_integer_product(node, x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _projected_attention(node, projected, mask, past, None, **settings)


@onnx_op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    node: Node, query: Tensor, key: Maybe = None, value: Maybe = None, bias: Maybe = None, mask: Maybe = None,
    score_bias: Maybe = None, past_key: Maybe = None, past_value: Maybe = None, *, num_heads: int, scale: float = 0.0,
    unidirectional: int = 0, mask_filter_value: float = -10000.0,
) -> tuple[Tensor, ...]:  # fmt: skip
    given = [x for x in (query, key, value) if x is not None]
    parts = [
        y
        for x in given
        for y in ([merge_axes(pick(x, 3, at), 2, 2) for at in range(x.size(3))] if x.rank == 5 else [x])
    ]
    if bias is not None:
        width = parts[0].size(2)
        parts = [x + narrow(bias, 0, at * width, x.size(2)) if x.rank == 3 else x for at, x in enumerate(parts)]
    query, keys, values = (_heads(x, num_heads) for x in parts)
    if past_key is not None and past_value is not None:
        keys, values = join([past_key, keys], 2), join([past_value, values], 2)
    return _attend(node, query, keys, values, mask, score_bias, scale, unidirectional, mask_filter_value), keys, values


def _rotated(
    x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, interleaved: int, width: Number = 0
) -> Tensor:
    """`x` is split into heads, and `positions` has a row for each batch or one for all."""
    half = width // 2 or cosines.size(1)
    cos, sin = (x.builder.embedding(narrow(table, 1, 0, half), positions).unsqueeze(1) for table in (cosines, sines))
    pairs = split_axis(narrow(x, 3, 0, 2 * half), 3, [half, 2] if interleaved else [2, half])
    first, second = (pick(pairs, 3 + interleaved, at) for at in (0, 1))
    turned = merge_axes(stack([first * cos - second * sin, second * cos + first * sin], 3 + interleaved), 3, 2)
    return turned if x.shape[3] == 2 * half else join([turned, narrow(x, 3, 2 * half, x.size(3) - 2 * half)], 3)


@onnx_op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    node: Node, x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: int = 0,
    num_heads: int = 0, rotary_embedding_dim: int = 0, scale: float = 1.0, is_packed_batching: int = 0,
) -> Tensor:  # fmt: skip
    heads = _heads(x, num_heads or x.size(2) // (2 * cosines.size(1)))
    if positions.rank < 2:  # only where the sequence starts
        positions = (iota(node.aten, heads.size(2)) + reshape(positions, [])).unsqueeze(0)
    turned = _rotated(heads, positions, cosines, sines, interleaved, rotary_embedding_dim)
    return turned if x.rank == 4 else _merged(turned)


@onnx_op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    node: Node, query: Tensor, key: Maybe, value: Maybe, past_key: Maybe, past_value: Maybe, last: Tensor,
    total: Tensor, cosines: Maybe = None, sines: Maybe = None, positions: Maybe = None, bias: Maybe = None,
    sink: Maybe = None, *,
    num_heads: int, kv_num_heads: int, scale: float = 0.0, softcap: float = 0.0, local_window_size: int = -1,
    do_rotary: int = 0, rotary_interleaved: int = 0, smooth_softmax: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    """`last` has the position of each row's last token. The caches grow to `total` if they are shorter."""
    aten = node.aten
    if key is None or value is None:
        packed = _heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = (
            narrow(packed, 1, 0, num_heads),
            *(narrow(packed, 1, num_heads + at, kv_num_heads) for at in (0, kv_num_heads)),
        )
    query, key, value = _heads(query, num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    length, ends = query.size(2), reshape(last.to(dtypes.INT64), [query.size(0), 1]) + 1
    places = (ends - length).clamp(0, None) + iota(aten, length)  # a first prompt may be padded at its end
    if do_rotary and cosines is not None and sines is not None:
        query, key = (
            _rotated(x, places if positions is None else positions, cosines, sines, rotary_interleaved)
            for x in (query, key)
        )
    if past_key is not None and past_value is not None:
        at, room = (
            expand(places.unsqueeze(1).unsqueeze(3), key.sizes()),
            larger(node.number(total) - past_key.size(2), 0),
        )
        key, value = (
            pad_axes(old, {2: (0, room)}).scatter(2, at, new) for old, new in ((past_key, key), (past_value, value))
        )
    scores = _scores(query, repeat_each(key, 1, num_heads // kv_num_heads), scale)
    scores = (scores / softcap).tanh() * softcap if softcap else scores
    scores = scores if bias is None else scores + pad_axes(bias, {3: (0, key.size(2) - bias.size(3))})
    age = (places.unsqueeze(2) - iota(aten, key.size(2))).unsqueeze(1)
    scores = select((age >= 0) & (age < local_window_size) if local_window_size > 0 else age >= 0, scores, -math.inf)
    if sink is not None or smooth_softmax > 0:
        extra = aten.constant(0.0, scores.dtype) if sink is None else along(sink.to(scores.dtype), 1, 4)
        scores = join([scores, expand(extra, sizes_with(scores, 3, 1))], 3)
    weights = narrow(scores.softmax(-1), 3, 0, key.size(2)).to(value.dtype)
    return _merged(weights @ repeat_each(value, 1, num_heads // kv_num_heads)), key, value
