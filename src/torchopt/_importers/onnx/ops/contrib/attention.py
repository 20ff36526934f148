"""ONNX Runtime's attention ops. Where their documents are silent, its kernels for the CPU decide."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Maybe, Node, Number, one_of
from torchopt._importers.onnx.ops.attention import Attention, heads, merged, rotated
from torchopt._importers.onnx.ops.layers import matrix_product
from torchopt._importers.onnx.ops.quantized import scaled_integer_product
from torchopt.api import Declined, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    expand,
    filled,
    flatten,
    iota,
    join,
    larger,
    merge_axes,
    narrow,
    pad_axes,
    pick,
    reshape,
    same_size,
    select,
    stack,
)


def _unpadded_keys(attending: Attention, mask: Tensor) -> Tensor:
    """A mask of rank 1 has where each row's keys end. If it has two numbers for each row, the starts follow."""
    if mask.rank > 3:
        raise Declined("a mask of rank 4 is not supported")
    if mask.rank > 1:
        return (mask > 0).unsqueeze(1) if mask.rank == 3 else (mask > 0).unsqueeze(1).unsqueeze(1)
    node, batch, keys = attending.node, attending.query.size(0), attending.key_places()
    shown = keys < along(narrow(mask, 0, 0, batch), 0, 4)
    has_starts = node.compute("Int", node.compute("eq", mask.size(0), 2 * batch))
    if has_starts == 0:
        return shown
    return shown & (keys >= along(narrow(mask, 0, batch * has_starts, batch) * has_starts, 0, 4))


def _padded_attention(
    node: Node, parts: Sequence[Tensor], mask: Maybe, bias: Maybe, past_length: Number, *, scale: float = 0.0,
    unidirectional: int = 0, mask_filter_value: float = -10000.0,
) -> Attention:  # fmt: skip
    attending, dtype = Attention(node, parts[0], parts[1], parts[2], scale or None), widened(parts[0].dtype)
    if mask is not None:
        attending.biases.append(select(_unpadded_keys(attending, mask), 0, mask_filter_value, dtype))
    if bias is not None:
        attending.biases.append(bias)
    if unidirectional and same_size(past_length + parts[0].size(2), parts[1].size(2)):
        attending.hide_later_keys(past_length)
    elif unidirectional:  # of more keys than queries, the last query sees all
        is_last = iota(node.aten, parts[0].size(2)).unsqueeze(1).eq(parts[0].size(2) - 1)
        attending.shown.append((attending.distances(past_length) >= 0) | is_last)
    return attending


def _projected_attention(
    node: Node, projected: Tensor, mask: Maybe, past: Maybe, bias: Maybe, *, num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (), do_rotary: int = 0, rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0, **settings: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    one_of("do_rotary", do_rotary, [0])
    one_of("past_present_share_buffer", past_present_share_buffer, [0])
    widths = qkv_hidden_sizes or [projected.size(2) // 3] * 3
    query, key, value = (heads(narrow(projected, 2, sum(widths[:at]), widths[at]), num_heads) for at in range(3))
    if past is not None:
        key, value = (join([pick(past, 0, at), new], 2) for at, new in enumerate((key, value)))
    if mask is not None and mask.rank == 2:  # a mask with one column hides nothing
        mask = mask + node.compute("Int", node.compute("eq", mask.size(1), 1))
    past_length = 0 if past is None else past.size(3)
    result = merged(_padded_attention(node, [query, key, value], mask, bias, past_length, **settings).result())
    return (result, stack([key, value], 0)) if node.uses(1) else (result,)


@onnx_op("Attention", domain=MICROSOFT)
def attention(
    node: Node, x: Tensor, weight: Tensor, bias: Maybe = None, mask: Maybe = None, past: Maybe = None,
    score_bias: Maybe = None, **settings: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    return _projected_attention(node, matrix_product(node, x, weight, bias), mask, past, score_bias, **settings)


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
    score_bias: Maybe = None, past_key: Maybe = None, past_value: Maybe = None, *, num_heads: int, **settings: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    parts: list[Tensor] = []
    for x in (query, key, value):
        if x is not None:
            parts += [merge_axes(pick(x, 3, at), 2, 2) for at in range(x.size(3))] if x.rank == 5 else [x]
    if bias is not None:
        width = parts[0].size(2)
        parts = [x + narrow(bias, 0, at * width, x.size(2)) if x.rank == 3 else x for at, x in enumerate(parts)]
    query, keys, values = (heads(x, num_heads) for x in parts)
    past_length = 0
    if past_key is not None and past_value is not None:
        keys, values, past_length = join([past_key, keys], 2), join([past_value, values], 2), past_key.size(2)
    attending = _padded_attention(node, [query, keys, values], mask, score_bias, past_length, **settings)
    return merged(attending.result()), keys, values


def _counting_from(first: Tensor, length: Number) -> Tensor:
    return (iota(first.builder, length) + narrow(flatten(first), 0, 0, 1)).unsqueeze(0)


@onnx_op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    node: Node, x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: int = 0,
    num_heads: int = 0, rotary_embedding_dim: int = 0, scale: float = 1.0, is_packed_batching: int = 0,
) -> Tensor:  # fmt: skip
    """No kernel reads `scale`, and `is_packed_batching` only lifts a limit on the length."""
    split = heads(x, num_heads or x.size(2) // (2 * cosines.size(1)))
    if positions.rank < 2:
        positions = _counting_from(positions, split.size(2))
    turned = rotated(split, [cosines, sines], positions, interleaved, rotary_embedding_dim)
    return turned if x.rank == 4 else merged(turned)


@onnx_op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    node: Node, query: Tensor, key: Maybe, value: Maybe, past_key: Maybe, past_value: Maybe, last: Tensor,
    total: Tensor, cosines: Maybe = None, sines: Maybe = None, positions: Maybe = None, bias: Maybe = None,
    sink: Maybe = None, key_scale: Maybe = None, value_scale: Maybe = None, query_gain: Maybe = None,
    key_gain: Maybe = None, *, num_heads: int, kv_num_heads: int, scale: float = 0.0, softcap: float = 0.0,
    local_window_size: int = -1, do_rotary: int = 0, rotary_interleaved: int = 0, smooth_softmax: int = 0,
    causal: int = 1, qk_output: int = 0, qk_norm_epsilon: float = 1e-6, q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0, sliding_window_cache: int = 0, k_quant_type: str = "NONE", v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    """`last` has the position of each row's last token. The caches grow to `total` if they are shorter."""
    one_of("sliding_window_cache", sliding_window_cache, [0])
    if {k_quant_type, v_quant_type} != {"NONE"} or key_scale is not None or value_scale is not None:
        raise Declined("a quantized cache is not supported")
    if key is None or value is None:
        packed = heads(query, num_heads + 2 * kv_num_heads)
        query = narrow(packed, 1, 0, num_heads)
        key, value = (narrow(packed, 1, num_heads + at, kv_num_heads) for at in (0, kv_num_heads))
    query, key, value = heads(query, num_heads), heads(key, kv_num_heads), heads(value, kv_num_heads)
    if query_gain is not None or key_gain is not None:
        query = query.rms_norm([query.size(3)], query_gain, q_norm_epsilon or qk_norm_epsilon)
        key = key.rms_norm([key.size(3)], key_gain, k_norm_epsilon or qk_norm_epsilon)
    aten, length, total_length = node.aten, query.size(2), node.number(total)
    ends = reshape(last.to(dtypes.INT64), [query.size(0), 1]) + 1
    starts = (ends - length).clamp(0, None)  # a first prompt may be padded at its end
    places = starts + iota(aten, length)
    if do_rotary:
        if cosines is None or sines is None:
            raise Declined("`do_rotary` needs the tables of cosines and sines")
        turns = places
        if positions is not None:  # a first prompt reads only the first of them
            is_first = reshape(total, []).eq(length)
            turns = select(is_first, _counting_from(positions, length), narrow(positions, 1, 0, length))
        query, key = (rotated(x, [cosines, sines], turns, rotary_interleaved) for x in (query, key))
    if past_key is not None and past_value is not None:
        at, room = expand(places.unsqueeze(1).unsqueeze(3), key.sizes()), larger(total_length - past_key.size(2), 0)
        key, value = (
            pad_axes(old, {2: (0, room)}).scatter(2, at, new) for old, new in ((past_key, key), (past_value, value))
        )
    attending = Attention(node, query, key, value, scale or None, softcap)
    attending.shown.append(attending.key_places() < along(ends, 0, 4))
    if causal:
        attending.hide_later_keys(along(starts, 0, 4))
    if local_window_size >= 0:
        latest = places.minimum(ends - 1).unsqueeze(1).unsqueeze(3)
        attending.shown.append(latest - attending.key_places() < local_window_size)
    if bias is not None:
        attending.biases.append(pad_axes(bias, {3: (0, key.size(2) - bias.size(3))}))
    attending.sink = filled(aten, [1], 0, query.dtype) if sink is None and smooth_softmax == 1 else sink
    results = merged(attending.result()), key, value
    if not node.uses(3):
        return results
    _, _, masked, weights = attending.stages()
    scores = select(masked.eq(-math.inf), 0, masked) if one_of("qk_output", qk_output, (1, 2)) == 1 else weights
    return *results, narrow(scores, 3, 0, total_length).to(query.dtype)
