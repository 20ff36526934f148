"""Softmax, dropout and attention."""

from __future__ import annotations

import math
from typing import Any

from torchopt._core.ir.import_attributes import MAY_BE_EMPTY
from torchopt._ops.common.numeric import dtype_or, scaled, sum_over
from torchopt._ops.rules import elementwise, layers, products
from torchopt.api import Builder, Declined, Scalar, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    are_static,
    axis,
    filled,
    iota,
    join,
    merge_axes,
    narrow,
    repeat_each,
    reshape,
    select,
    split_axis,
    stack,
    swap_axes,
    unhalved,
)

Maybe = Tensor | None


def _softmax(x: Tensor, dim: int, log: bool = False, zero_masked_rows: bool = False) -> Tensor:
    if 0 in x.shape:
        return x
    dims = [axis(dim, x.rank)] if x.rank else []
    wide = unhalved(x)
    peak = wide.amax(dims, True) if dims else wide
    if dims and x.shape[dims[0]] is None and peak.value.producer:
        peak.value.producer.attributes[MAY_BE_EMPTY] = True
    lowered = wide - peak
    powers = lowered.exp()
    sums = sum_over(powers, dims, keepdim=True)
    result = lowered - sums.log() if log else powers / sums
    return (select(peak.eq(-math.inf), 0, result) if zero_masked_rows else result).to(x.dtype)


@op("aten.softmax.int", type_rule=elementwise.softmax, traits=Trait.CONTIGUOUS | Trait.COMPOSITE)
@op("aten.special_softmax")
def softmax(aten: Builder, x: Tensor, dim: int, dtype: int | None) -> Tensor:
    return _softmax(x.to(dtype_or(dtype, x.dtype)), dim)


@op("aten.log_softmax.int", type_rule=elementwise.softmax, traits=Trait.CONTIGUOUS)
@op("aten.special_log_softmax")
def log_softmax(aten: Builder, x: Tensor, dim: int, dtype: int | None) -> Tensor:
    return _softmax(x.to(dtype_or(dtype, x.dtype)), dim, log=True)


@op("aten._safe_softmax", type_rule=elementwise.softmax, traits=Trait.COMPOSITE)
def safe_softmax(aten: Builder, x: Tensor, dim: int, dtype: int | None) -> Tensor:
    return _softmax(x.to(dtype_or(dtype, x.dtype)), dim, zero_masked_rows=True)


@op("aten._softmax", type_rule=elementwise.widening_softmax, traits=Trait.CONTIGUOUS)
def softmax_kernel(aten: Builder, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return _softmax(unhalved(x) if half_to_float else x, dim)


@op("aten._log_softmax", type_rule=elementwise.widening_softmax, traits=Trait.CONTIGUOUS)
def log_softmax_kernel(aten: Builder, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return _softmax(unhalved(x) if half_to_float else x, dim, log=True)


def _row_sums(x: Tensor, dim: int) -> Tensor:
    return sum_over(x, [axis(dim, x.rank)] if x.rank else [], keepdim=True)


@op("aten._softmax_backward_data", type_rule=elementwise.softmax_backward)
def softmax_backward(aten: Builder, grad: Tensor, output: Tensor, dim: int, dtype: int) -> Tensor:
    grad, output = unhalved(grad), unhalved(output)
    return (output * (grad - _row_sums(grad * output, dim))).to(dtype_or(dtype, grad.dtype))


@op("aten._log_softmax_backward_data", type_rule=elementwise.softmax_backward)
def log_softmax_backward(aten: Builder, grad: Tensor, output: Tensor, dim: int, dtype: int) -> Tensor:
    grad = unhalved(grad)
    return (grad - unhalved(output).exp() * _row_sums(grad, dim)).to(dtype_or(dtype, grad.dtype))


def _survivors(aten: Builder, sizes: Sizes, rate: Any) -> Tensor:
    return aten.op("aten.uniform", filled(aten, sizes, 0, dtypes.FLOAT32), 0.0, 1.0) >= rate


def _rescaled(x: Tensor, kept: Tensor, rate: Any) -> Tensor:
    return x * select(kept, filled(x.builder, [], 0 if rate == 1 else 1 / (1 - rate), x.dtype), 0)


def _dropout(per_channel: bool, keeps_moments: bool) -> Any:
    def dropout(aten: Builder, x: Tensor, rate: Any, training: Any) -> Tensor:
        if isinstance(training, Scalar):
            return aten.branch(training, lambda: [dropout(aten, x, rate, True)], lambda: [x])[0]
        if not training or rate == 0:
            return x
        kept = _survivors(aten, [x.size(dim) if dim < 2 or not per_channel else 1 for dim in range(x.rank)], rate)
        if not keeps_moments or rate == 1:
            return _rescaled(x, kept, rate)
        if not are_static(rate):
            raise Declined("the rate is known only at run time")
        floor = -1.7580993408473766  # where SELU saturates
        gain = 1 / math.sqrt((floor * floor * rate + 1) * (1 - rate))
        return (select(kept, x, floor) - floor * rate) * gain

    return dropout


dropout = op("aten.dropout")(_dropout(per_channel=False, keeps_moments=False))
op("aten.feature_dropout")(_dropout(per_channel=True, keeps_moments=False))
op("aten.alpha_dropout")(_dropout(per_channel=False, keeps_moments=True))
op("aten.feature_alpha_dropout")(_dropout(per_channel=True, keeps_moments=True))


@op("aten.native_dropout", type_rule=elementwise.with_mask)
def native_dropout(aten: Builder, x: Tensor, rate: Any, training: bool | None) -> tuple[Tensor, Tensor]:
    if (training is not None and not training) or rate == 0:
        return x, filled(aten, x.sizes(), 1, dtypes.BOOL)
    kept = _survivors(aten, x.sizes(), rate)
    return _rescaled(x, kept, rate), kept


@op("aten.native_dropout_backward", type_rule=elementwise.dropout_backward)
def dropout_backward(aten: Builder, grad: Tensor, kept: Tensor, scale: Any) -> Tensor:
    return grad * kept * scale


def _scores(query: Tensor, key: Tensor, mask: Maybe, causal: Any, scale: Any) -> Tensor:
    aten, depth = query.builder, query.size(-1)
    scores = unhalved(query) @ swap_axes(unhalved(key), -2, -1)
    if scale is None and are_static(depth):
        scale = 1 / math.sqrt(depth or 1)
    elif scale is None:
        scale = filled(aten, [], depth, scores.dtype).rsqrt()
    scores = scaled(scores, scale)
    if causal is not False:
        shown = iota(aten, query.size(-2)).unsqueeze(1) >= iota(aten, key.size(-2))
        if causal is not True:
            shown = shown | filled(aten, [], aten.op("aten.Int.bool", causal), dtypes.INT64).eq(0)
        scores = select(shown, scores, -math.inf)
    if mask is None:
        return scores
    return select(mask, scores, -math.inf) if mask.dtype is dtypes.BOOL else scores + mask.to(scores.dtype)


def _for_each_query_head(x: Tensor, query: Tensor) -> Tensor:
    return repeat_each(x, x.rank - 3, query.size(-3) // x.size(-3))


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Maybe, rate: Any, causal: Any, scale: Any, grouped: bool
) -> Tensor:
    if grouped:
        key, value = _for_each_query_head(key, query), _for_each_query_head(value, query)
    weights = _softmax(_scores(query, key, mask, causal, scale), -1, zero_masked_rows=mask is not None)
    return (dropout(query.builder, weights, rate, True) @ unhalved(value)).to(query.dtype)


@op("aten.scaled_dot_product_attention", type_rule=products.attention, traits=Trait.COMPOSITE | Trait.PRODUCT)
def attention(aten: Builder, *operands: Any) -> Tensor:
    return _attend(*operands)


@op("torchopt.rotary_embedding", type_rule=elementwise.unchanged, traits=Trait.COMPOSITE)
def rotary_embedding(aten: Builder, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotates pairs along the last axis: neighbours if `interleaved`, and else one from each half."""
    last, half = x.rank - 1, x.size(-1) // 2
    if interleaved:
        turned = stack([-x.slice(last, 1, None, 2), x.slice(last, 0, None, 2)], x.rank)
    else:
        turned = join([-narrow(x, last, half, half), narrow(x, last, 0, half)], last)
    return x * cos + reshape(turned, x.sizes()) * sin


@op("aten._scaled_dot_product_flash_attention_for_cpu")
def flash_attention(aten: Builder, query: Tensor, key: Tensor, value: Tensor, *operands: Any) -> tuple[Tensor, Tensor]:
    rate, causal, mask, scale = operands
    key, value = _for_each_query_head(key, query), _for_each_query_head(value, query)
    log_sums = _scores(query, key, mask, causal, scale).logsumexp([-1])
    return _attend(query, key, value, mask, rate, causal, scale, False), select(log_sums.eq(-math.inf), 0, log_sums)


@op("aten._scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    aten: Builder, grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *operands: Any
) -> tuple[Tensor, ...]:
    _output, _log_sums, _rate, causal, mask, scale = operands
    wide_key, wide_value = (unhalved(_for_each_query_head(x, query)) for x in (key, value))
    weights = _softmax(_scores(unhalved(query), wide_key, mask, causal, scale), -1, zero_masked_rows=mask is not None)
    grad = unhalved(grad)
    by_weight = grad @ swap_axes(wide_value, -1, -2)
    by_score = weights * (by_weight - _row_sums(by_weight * weights, -1))
    by_score = by_score * (filled(aten, [], query.size(-1), grad.dtype).rsqrt() if scale is None else scale)

    def over_shared_heads(x: Tensor, like: Tensor) -> Tensor:
        groups = query.size(1) // like.size(1)
        return (x if groups == 1 else sum_over(split_axis(x, 1, [like.size(1), groups]), [2])).to(like.dtype)

    return (
        (by_score @ wide_key).to(query.dtype),
        over_shared_heads(swap_axes(by_score, -1, -2) @ unhalved(query), key),
        over_shared_heads(swap_axes(weights, -1, -2) @ grad, value),
    )


@op("aten._native_multi_head_attention")
def multi_head_attention(
    aten: Builder, query: Tensor, key: Tensor, value: Tensor, width: Size, heads: Size, *operands: Any
) -> tuple[Tensor, Maybe]:
    in_weight, in_bias, out_weight, out_bias, mask, need_weights, average_weights, mask_type = operands

    def projected(x: Tensor, part: int) -> Tensor:
        x = x.linear(narrow(in_weight, 0, part * width, width), narrow(in_bias, 0, part * width, width))
        return swap_axes(split_axis(x, 2, [heads, width // heads]), 1, 2)

    if mask is not None:
        mask = ~mask.to(dtypes.BOOL)  # here a true element hides its key
        if mask.rank == 2 and mask_type != 0:
            mask = reshape(mask, [mask.size(0), 1, 1, mask.size(1)])
    weights = _softmax(_scores(projected(query, 0), projected(key, 1), mask, False, None), -1).to(query.dtype)
    result = merge_axes(swap_axes(weights @ projected(value, 2), 1, 2), 2, 2).linear(out_weight, out_bias)
    if not need_weights:
        return result, None
    return result, sum_over(weights, [1]) / heads if average_weights else weights


@op("aten._transformer_encoder_layer_fwd", type_rule=layers.encoder_layer)
def encoder_layer(aten: Builder, x: Tensor, width: Size, heads: Size, *operands: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps), (mask, mask_type) = operands[:4], operands[4:7], operands[15:]
    norms, feeds = operands[7:11], operands[11:15]

    def attend(x: Tensor) -> Tensor:
        return multi_head_attention(aten, x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = x.linear(*feeds[:2])
        return (hidden.gelu() if use_gelu else hidden.relu()).linear(*feeds[2:])

    for block, norm in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(x.layer_norm([width], *norm, eps))
        else:
            x = (x + block(x)).layer_norm([width], *norm, eps)
    return x


declare(
    "aten.alpha_dropout",
    "aten.feature_alpha_dropout",
    "aten.feature_dropout",
    type_rule=elementwise.unchanged,
    traits=Trait.MAY_RETURN_INPUT,
)
declare("aten.dropout", type_rule=elementwise.unchanged, traits=Trait.KEEPS_CONTIGUOUS | Trait.MAY_RETURN_INPUT)
