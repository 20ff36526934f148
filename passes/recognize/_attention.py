"""Attention: a softmax between two products."""

from __future__ import annotations

from typing import Any

from torchopt.api import Builder, Declined, Form, Tensor, before_widening, dtypes, either, named, reshaped, rule
from torchopt.api.shapes import expand, reshape, swap_axes

from ..optimize.torch_simplify_movement import PERMUTE, order_of
from ._activations import one_axis
from ._scores import Scores, has_sizes, read_scores


def _attention(aten: Builder, scores: Tensor, dim: Any, dtype: Any, value: Tensor) -> Tensor:
    plain = scores.softmax(dim, dtype)
    guard = plain.ne(plain).where(0, plain)  # how ONNX export gives an empty row zeros
    safe = named("safe", either(aten.op("aten._safe_softmax", scores, dim, dtype), guard))
    weights = named("weights", reshaped(either(safe, plain)))
    return either(weights @ value, weights.bmm(value), weights.mm(value))


@rule(_attention, through_casts=True)
def attention(
    aten: Builder, result: Tensor, scores: Tensor, dim: Any, weights: Tensor, value: Tensor, safe: Tensor | None
) -> Tensor:
    if min(scores.rank, value.rank) < 2 or one_axis(scores, dim) != scores.rank - 1:
        raise Declined("its softmax is not over the keys")
    if not has_sizes(weights, scores.sizes()[-2:], exactly=False) or not has_sizes(
        result, weights.sizes()[:-1] + value.sizes()[-1:]
    ):
        raise Declined("a view mixes its queries and keys, or its values are broadcast")
    found = read_scores(scores)
    dtype = dtypes.promote_types(dtypes.promote_types(found.query.dtype, found.key.dtype), result.dtype)
    if not dtype.is_float or dtype.bits < 16:
        raise Declined("it does not compute on floats")
    query = _in_batch(found.query, found.product_batch, found.batch)
    key = _in_batch(_untransposed(found.key), found.product_batch, found.batch)
    value = _in_batch(value, weights.sizes()[:-2], found.batch)
    shared_key, shared_value = _shared_heads(key), _shared_heads(value)
    is_grouped = shared_key.shape[-3:-2] == shared_value.shape[-3:-2] != key.shape[-3:-2]
    if is_grouped:
        key, value = shared_key, shared_value
    operands = [x.to(dtype) for x in (query, key, value)]
    mask, is_causal = found.mask_for(dtype)
    whole = aten.scaled_dot_product_attention(*operands, mask, 0.0, is_causal, scale=found.scale, enable_gqa=is_grouped)
    if safe is None and not is_causal:
        whole = _nan_for_empty_rows(whole, found)
    return reshape(whole, [*weights.sizes()[:-1], value.size(-1)]).to(result.dtype)


def _nan_for_empty_rows(whole: Tensor, scores: Scores) -> Tensor:
    """Where a mask hides every key, softmax gives NaN and the whole op gives zeros."""
    if (shown := scores.shown_unless_each_row_is()) is None:
        return whole
    return shown.any(-1, True).where(whole, whole.builder.constant(float("nan"), whole.dtype))


def _view_of(aten: Builder, x: Tensor) -> Tensor:
    return reshaped(x)


_VIEW = Form(_view_of, through_casts=True, shared=True)


def _untransposed(key: Tensor) -> Tensor:
    """ONNX export merges the batch and the heads around this transpose."""
    source = _VIEW.match(key).x
    swap = [*range(source.rank - 2), source.rank - 1, source.rank - 2]
    found = PERMUTE.match(source)
    if found and order_of(source) == swap and has_sizes(source, key.sizes()[-2:], exactly=False):
        return _viewed(found.x, [*key.sizes()[:-2], key.size(-1), key.size(-2)])
    return swap_axes(key, -2, -1)


def _viewed(x: Tensor, sizes: list[Any]) -> Tensor:
    return x if has_sizes(x, sizes) else reshape(_VIEW.match(x).x, sizes)


def _in_batch(x: Tensor, broadcast: list[Any], batch: list[Any]) -> Tensor:
    matrix = x.sizes()[-2:]
    return _viewed(expand(x, [*broadcast, *matrix]), [*batch, *matrix])


def _repeated(aten: Builder, x: Tensor, sizes: Any) -> Tensor:
    return reshaped(named("copies", x.broadcast_to(sizes)))


_REPEATED = Form(_repeated, through_casts=True, shared=True)


def _shared_heads(tensor: Tensor) -> Tensor:
    """The tensor of which this one has each head several times in a row, or else this one."""
    found = _REPEATED.match(tensor.builder.wrap(before_widening(tensor.value)))
    if not found or tensor.rank < 3 or found.x.rank != found.copies.rank or found.x.rank < 3:
        return tensor
    heads, times, copies = tensor.shape[-3], found.copies.shape[-3], found.copies.sizes()
    if not (heads and times and heads % times == 0 and has_sizes(tensor, copies[-2:], exactly=False)):
        return tensor
    if not has_sizes(found.x, [*copies[:-3], 1, *copies[-2:]]):
        return tensor
    return _viewed(found.x, [*tensor.sizes()[:-3], heads // times, *copies[-2:]])
