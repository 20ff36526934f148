"""Ops that choose a scale and a zero point from the data."""

from __future__ import annotations

from torchopt._ops.pointwise.quantization import fake_quantize_with_mask
from torchopt.api import Builder, Declined, Tensor, dtypes, op
from torchopt.api.shapes import along, axis, reshape, select, unhalved

_FLOAT32_EPSILON = 2.0**-23
_SMALLEST_SCALE = 6.1e-5  # of PyTorch's fused observer


def _range_with_zero(x: Tensor, dims: list[int], keep: bool) -> tuple[Tensor, Tensor]:
    return x.amin(dims, keep).clamp(None, 0), x.amax(dims, keep).clamp(0, None)


def _as_parameters(scale: Tensor, zero: Tensor) -> tuple[Tensor, Tensor]:
    return scale.to(dtypes.FLOAT64), zero.to(dtypes.INT64)


@op("quantized_decomposed.choose_qparams.tensor")
def choose(aten: Builder, x: Tensor, low: int, high: int, smallest: float, _dtype: int) -> tuple[Tensor, Tensor]:
    least, most = _range_with_zero(x, [], False)
    scale = unhalved(reshape((most - least) / (high - low), [1])).clamp(smallest, None)
    return _as_parameters(scale, (low - (least / scale).round()).clamp(low, high))


@op("quantized_decomposed.choose_qparams_symmetric.tensor")
def choose_symmetric(
    aten: Builder, x: Tensor, low: int, high: int, smallest: float, dtype: int
) -> tuple[Tensor, Tensor]:
    scale = unhalved(reshape(x.abs().amax([]) / ((high - low) / 2), [1])).clamp(smallest, None)
    return _as_parameters(scale, aten.constant([128 * (dtypes.BY_CODE[dtype] is dtypes.UINT8)], dtypes.INT64))


@op("quantized_decomposed.choose_qparams_per_token")
def choose_by_token(aten: Builder, x: Tensor, _dtype: int) -> tuple[Tensor, Tensor]:
    largest = x.abs().amax([-1], True)
    scale = (unhalved(largest) if x.dtype is dtypes.FLOAT16 else largest).clamp(1e-5, None) / 127
    return scale, scale.zeros_like()


@op("quantized_decomposed.choose_qparams_per_token_asymmetric")
@op("quantized_decomposed._choose_qparams_per_token_asymmetric_impl")
def choose_by_token_asymmetric(aten: Builder, x: Tensor, _dtype: int) -> tuple[Tensor, Tensor]:
    least, most = _range_with_zero(x, [-1], True)
    scale = ((most - least) / 255).clamp(_FLOAT32_EPSILON, None)
    below, above = least / scale, most / scale
    return _as_parameters(scale, select(below + above > 1, -128 - below, 127 - above).clamp(-128, 127).round())


def _fused_parameters(least: Tensor, most: Tensor, low: int, high: int, symmetric: bool) -> tuple[Tensor, Tensor]:
    least, most = least.clamp(None, 0), most.clamp(0, None)
    scale = (most - least) / (high - low)
    zero = select(scale > 0, low - least / scale, low)
    if symmetric:
        half, straddles = (high - low) // 2, (least < 0) & (most > 0)
        scale = select(straddles, (least / -(half + 1)).maximum(most / half) * ((2 * half + 1) / (high - low)), scale)
        zero = select(straddles, (low + high) / 2, zero)
    return select(scale > 0, scale.clamp(_SMALLEST_SCALE, None), 0.1), zero.clamp(low, high).round()


@op("aten._fused_moving_avg_obs_fq_helper_functional")
def observe_and_fake_quantize(
    aten: Builder, x: Tensor, observes: Tensor, quantizes: Tensor, least: Tensor, most: Tensor, scale: Tensor,
    zero: Tensor, rate: float, low: int, high: int, dim: int, by_channel: bool, symmetric: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    if least.type.numel == 0:
        raise Declined("the observer has seen no data yet; run the model once before compiling it")
    observes, quantizes = (reshape(flag, []).ne(0) for flag in (observes, quantizes))
    others = [at for at in range(x.rank) if not (by_channel and at == axis(dim, x.rank))]

    def averaged(running: Tensor, seen: Tensor) -> Tensor:
        seen = seen.to(running.dtype)
        return select(observes, select(running.isinf(), seen, running + (seen - running) * rate), running)

    least, most = (averaged(old, new(others) if others else x) for old, new in ((least, x.amin), (most, x.amax)))
    chosen = _fused_parameters(least, most, low, high, symmetric)
    scale, zero = (select(quantizes, new.to(old.dtype), old) for new, old in zip(chosen, (scale, zero)))
    spread = [along(each, axis(dim, x.rank), x.rank) if by_channel else reshape(each, []) for each in (scale, zero)]
    result, mask = fake_quantize_with_mask(aten, x, spread[0], spread[1], low, high)
    return select(quantizes, result, x), mask | ~quantizes, least, most, scale, zero
