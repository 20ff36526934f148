"""Random tensors, all made from `uniform`. They have PyTorch's distributions, not its streams of numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import Number, dtype_or, float_format, part, result_dtype, scaled, sum_over
from torchopt._ops.rules import creation, elementwise
from torchopt.api import Builder, Declined, DType, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import as_tensor, broadcast_sizes, select

Sizes = list[Any]
Sampler = Callable[..., Tensor]


def _unit(aten: Builder, sizes: Sizes, dtype: DType, generator: Any = None) -> Tensor:
    """Uniform in [0, 1), in the dtype that results of `dtype` are computed in."""
    if generator is not None:
        raise Declined("compiled code cannot draw from a torch.Generator")
    wide = widened(dtype) if dtype.is_float else dtypes.FLOAT32
    return aten.op("aten.uniform", aten.full(sizes, 0, dtype=wide), 0.0, 1.0, None)


def _uniform(aten: Builder, sizes: Sizes, dtype: DType, generator: Any) -> Tensor:
    if dtype.is_complex:
        return aten.complex(*(_uniform(aten, sizes, dtypes.real_of(dtype), generator) for _ in range(2)))
    drawn = _unit(aten, sizes, dtype, generator)
    if drawn.dtype is dtype:
        return drawn
    steps = 2 ** float_format(dtype).digits  # rounding to nearest could give 1
    return ((drawn * steps).floor() / steps).to(dtype)


def _normal(aten: Builder, sizes: Sizes, dtype: DType, generator: Any) -> Tensor:
    """The Box-Muller transform."""
    energy, turn = (_unit(aten, sizes, dtypes.real_of(dtype), generator) for _ in range(2))
    energy, angle = -(-energy).log1p(), turn * math.tau
    return aten.polar(energy.sqrt(), angle) if dtype.is_complex else (energy * 2).sqrt() * angle.cos()


def _integers(aten: Builder, sizes: Sizes, low: Number, high: Number, generator: Any) -> Tensor:
    def below(limit: Number) -> Tensor:
        return (_unit(aten, sizes, dtypes.FLOAT64, generator) * limit).to(dtypes.INT64)

    span = high - low
    if isinstance(span, int) and span <= 2**32:
        drawn = below(span)
    elif isinstance(span, int) and span > 2**63:
        raise Declined("its range has more than 2**63 values")
    else:
        drawn = below(2**32) * 2**31 + below(2**31)
        drawn = drawn if span == 2**63 else drawn % span
    return drawn if low == 0 else drawn + low


def _register_factory(name: str, sample: Sampler) -> None:
    def new(aten: Builder, sizes: Sizes, generator: Any, dtype: int | None, *_: Any) -> Tensor:
        result = dtype_or(dtype, dtypes.FLOAT32)
        return sample(aten, sizes, result, generator).to(result)

    def like(aten: Builder, x: Tensor, generator: Any, dtype: int | None, *_: Any) -> Tensor:
        return new(aten, x.sizes(), generator, dtype_or(dtype, x.dtype).code)

    _register_with_generator(name, f"{name}.generator", 1, new)
    _register_with_generator(f"{name}_like", f"{name}_like.generator", 1, like)


def _register_with_generator(plain: str, with_generator: str, position: int, function: Sampler) -> None:
    def without_generator(aten: Builder, *operands: Any) -> Tensor:
        return function(aten, *operands[:position], None, *operands[position:])

    op(plain)(without_generator)
    op(with_generator)(function)


def randint(aten: Builder, low: Number, high: Number, sizes: Sizes, generator: Any, dtype: Any, *_: Any) -> Tensor:
    return _integers(aten, sizes, low, high, generator).to(dtype_or(dtype, dtypes.INT64))


def randint_from_zero(aten: Builder, *operands: Any) -> Tensor:
    return randint(aten, 0, *operands)


def randint_like(aten: Builder, x: Tensor, low: Number, high: Number, generator: Any, dtype: Any, *_: Any) -> Tensor:
    return _integers(aten, x.sizes(), low, high, generator).to(dtype_or(dtype, x.dtype))


def randint_like_from_zero(aten: Builder, x: Tensor, *operands: Any) -> Tensor:
    return randint_like(aten, x, 0, *operands)


def randperm(aten: Builder, count: Number, generator: Any, dtype: int | None, *_: Any) -> Tensor:
    order = aten.op("aten.sort", _unit(aten, [count], dtypes.FLOAT64, generator), 0, False)[1]
    return order.to(dtype_or(dtype, dtypes.INT64))


_register_factory("aten.rand", _uniform)
_register_factory("aten.randn", _normal)
_register_with_generator("aten.randint", "aten.randint.generator", 2, randint_from_zero)
_register_with_generator("aten.randint.low", "aten.randint.low_generator", 3, randint)
_register_with_generator("aten.randint_like", "aten.randint_like.generator", 2, randint_like_from_zero)
_register_with_generator("aten.randint_like.low_dtype", "aten.randint_like.low_generator_dtype", 3, randint_like)
_register_with_generator("aten.randperm", "aten.randperm.generator", 1, randperm)


@op("aten.random.from", type_rule=creation.random_like)
def random_between(aten: Builder, x: Tensor, low: Number, high: Number, generator: Any) -> Tensor:
    if high is None and x.dtype.is_float:
        high = 2 ** float_format(x.dtype).digits + 1
    elif high is None:
        high = 2 ** (x.dtype.bits - x.dtype.signed)
    return _integers(aten, x.sizes(), low, high, generator).to(x.dtype)


@op("aten.random.to", type_rule=creation.random_like)
def random_below(aten: Builder, x: Tensor, high: Number, generator: Any) -> Tensor:
    return random_between(aten, x, 0, high, generator)


@op("aten.random", type_rule=creation.random_like)
def random(aten: Builder, x: Tensor, generator: Any) -> Tensor:
    return random_between(aten, x, 0, None, generator)


@op("aten.normal_functional", type_rule=creation.random_like)
def normal_like(aten: Builder, x: Tensor, mean: Number, deviation: Number, generator: Any) -> Tensor:
    return (scaled(_normal(aten, x.sizes(), x.dtype, generator), deviation) + mean).to(x.dtype)


@op("aten.normal.Tensor_Tensor", "aten.normal.Tensor_float", "aten.normal.float_Tensor")
def normal(aten: Builder, mean: Any, deviation: Any, generator: Any) -> Tensor:
    tensors = [x for x in (mean, deviation) if isinstance(x, Tensor)]
    dtype = result_dtype(tensors[0])
    return (_normal(aten, broadcast_sizes(*(x.sizes() for x in tensors)), dtype, generator) * deviation + mean).to(
        dtype
    )


@op("aten.normal.float_float")
def new_normal(
    aten: Builder, mean: Number, deviation: Number, sizes: Sizes, generator: Any, dtype: int | None, *_: Any
) -> Tensor:
    result = dtype_or(dtype, dtypes.FLOAT32)
    return (_normal(aten, sizes, result, generator) * deviation + mean).to(result)


@op("aten.log_normal")
def log_normal(aten: Builder, x: Tensor, mean: Number, deviation: Number, generator: Any) -> Tensor:
    return (_normal(aten, x.sizes(), x.dtype, generator) * deviation + mean).exp().to(x.dtype)


def _exponential(x: Tensor, generator: Any) -> Tensor:
    """With rate 1, and never 0, since samplers divide by it."""
    drawn = _unit(x.builder, x.sizes(), x.dtype, generator)
    return -(-drawn.clamp(float_format(drawn.dtype).epsilon / 4)).log1p()


@op("aten.exponential", type_rule=creation.random_like)
def exponential(aten: Builder, x: Tensor, rate: Number, generator: Any) -> Tensor:
    return (_exponential(x, generator) / rate).to(x.dtype)


@op("aten.geometric")
def geometric(aten: Builder, x: Tensor, p: Number, generator: Any) -> Tensor:
    waiting = _exponential(x, generator)
    return (waiting / -as_tensor(aten, -p, waiting.dtype).log1p()).ceil().to(x.dtype)


@op("aten.cauchy")
def cauchy(aten: Builder, x: Tensor, median: Number, scale: Number, generator: Any) -> Tensor:
    return (((_unit(aten, x.sizes(), x.dtype, generator) - 0.5) * math.pi).tan() * scale + median).to(x.dtype)


@op("aten.bernoulli.p", "aten.bernoulli.Tensor", type_rule=creation.random_like)
@op("valsem.aten.bernoulli.float")
def bernoulli_like(aten: Builder, x: Tensor, p: Any, generator: Any) -> Tensor:
    return (_unit(aten, x.sizes(), x.dtype, generator) < p).to(x.dtype)


@op("aten.bernoulli", type_rule=creation.random_like)
def bernoulli(aten: Builder, p: Tensor, generator: Any) -> Tensor:
    return bernoulli_like(aten, p, p, generator)


@op("aten.multinomial", type_rule=creation.multinomial, on_demand=True, widen_halves=True)
def multinomial(aten: Builder, weights: Tensor, count: Number, replacement: bool, generator: Any) -> Tensor:
    last = weights.rank - 1
    if not replacement:
        # Each class arrives after an exponential wait at its own rate; the first arrivals are the sample.
        return part(aten.op("aten.sort", weights / _exponential(weights, generator), last, True)[1], last, 0, count)
    running = weights.cumsum(last)
    total = part(running, last, running.size(last) - 1)
    drawn = (1 - _unit(aten, [*weights.sizes()[:last], count], weights.dtype, generator)) * total
    return sum_over((running.unsqueeze(last) < drawn.unsqueeze(last + 1)).to(dtypes.INT64), [last + 1])


@op("aten.rrelu_with_noise_functional", type_rule=elementwise.unchanged_pair)
def rrelu_with_noise(
    aten: Builder, x: Tensor, noise: Tensor, low: Number, high: Number, training: bool, generator: Any
) -> tuple[Tensor, Tensor]:
    if not training:
        return x.leaky_relu((low + high) / 2), noise
    slope = select(x <= 0, _unit(aten, x.sizes(), x.dtype, generator) * (high - low) + low, 1.0).to(x.dtype)
    return x * slope, slope


@op("aten.rrelu", type_rule=elementwise.unchanged)
def rrelu(aten: Builder, x: Tensor, low: Number, high: Number, training: bool, generator: Any) -> Tensor:
    return rrelu_with_noise(aten, x, x, low, high, training, generator)[0]


declare("aten.rand", "aten.randn", type_rule=creation.filled, traits=Trait.CONTIGUOUS)
declare("aten.rand.generator", "aten.randn.generator", type_rule=creation.filled_with_extra, traits=Trait.CONTIGUOUS)
declare("aten.rand_like", "aten.randn_like", type_rule=creation.like, traits=Trait.LIKE_INPUT)
declare("aten.rand_like.generator", "aten.randn_like.generator", traits=Trait.LIKE_INPUT)
declare("aten.randint", type_rule=creation.randint, traits=Trait.CONTIGUOUS)
declare("aten.randint.generator", "aten.randint.low_generator", traits=Trait.CONTIGUOUS)
declare("aten.randint.low", type_rule=creation.randint_from, traits=Trait.CONTIGUOUS)
declare("aten.randint_like", type_rule=creation.full_like)
declare("aten.randperm", type_rule=creation.randperm)
