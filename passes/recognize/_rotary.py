"""Rotary embedding: each pair of channels is turned by an angle."""

from __future__ import annotations

from typing import Any

from torchopt.api import Builder, Declined, Tensor, either, named, reshaped, rule
from torchopt.api.shapes import join


def _rotated(aten: Builder, x: Tensor, cos: Tensor, sin: Tensor, low: Tensor, high: Tensor, dim: Any) -> Tensor:
    neighbours = aten.cat([(-high).unsqueeze(dim), low.unsqueeze(dim)], dim)
    turned = either(aten.cat([-high, low], dim), named("interleaved", reshaped(neighbours)))
    by_halves = aten.cat([low * cos - high * sin, high * cos + low * sin], dim)
    return either(x * cos + turned * sin, by_halves)


@rule(_rotated)
def rotary_embedding(
    aten: Builder,
    result: Tensor,
    x: Any,
    cos: Tensor,
    sin: Tensor,
    low: Tensor,
    high: Tensor,
    dim: Any,
    interleaved: Any,
) -> Tensor:
    is_interleaved, half = interleaved is not None, low.shape[-1] if low.rank else None
    if not half or dim not in (-1, low.rank - 1 + is_interleaved) or result.shape[-1] != 2 * half:
        raise Declined("it does not join two halves of the last axis")
    step = 2 if is_interleaved else 1
    source = _sliced(low, 0, step)
    if source.value is not _sliced(high, 1 if is_interleaved else half, step).value or high.shape != low.shape:
        raise Declined("its halves are not of one tensor")
    if source.type is not result.type or {cos.dtype, sin.dtype} != {source.dtype} or not source.dtype.is_float:
        raise Declined("its angles change the tensor's type")
    if x is None and cos.shape[-1:] == sin.shape[-1:] == (half,):
        cos, sin = (join([each, each], each.rank - 1) for each in (cos, sin))
    elif x is None or x.value is not source.value or (is_interleaved and interleaved.type is not source.type):
        raise Declined("it turns another tensor than it scales")
    return aten.op("torchopt.rotary_embedding", source, cos, sin, is_interleaved)


def _sliced(part: Tensor, start: int, step: int) -> Tensor:
    op = part.value.producer
    if op is None or op.family != "aten.slice" or op.dim not in (-1, part.rank - 1) or op.step != step:
        raise Declined("a half is no slice of the last axis")
    source = part.builder.wrap(op.self)
    if (op.start or 0) not in (start, start - (source.shape[-1] or 0)):
        raise Declined("a half starts at another place")
    return source
