"""Calls of the random ops, with enough elements to tell one distribution from another."""

import torch

COUNT = 4000


def _calls():
    like, weights, unseeded = torch.zeros(COUNT), torch.tensor([0.0, 1, 0, 3, 6]), {"generator": None}
    for name in ("rand", "randn"):
        yield name, ([COUNT],), {}
        yield f"{name}.generator", ([COUNT],), {**unseeded, "dtype": torch.float64}
        yield f"{name}_like", (like.bfloat16(),), {}
        yield f"{name}_like.generator", (like,), unseeded
    yield "randn", ([COUNT],), {"dtype": torch.complex64}
    yield "randint", (7, [COUNT]), {}
    yield "randint.generator", (7, [COUNT]), unseeded
    yield "randint.low", (-(2**40), 2**41, [COUNT]), {}
    yield "randint.low_generator", (-2, 4, [COUNT]), unseeded
    yield "randint_like", (like, 5), {}
    yield "randint_like.generator", (like, 5), unseeded
    yield "randint_like.low_dtype", (like, -3, 5), {"dtype": torch.int8}
    yield "randint_like.low_generator_dtype", (like, -3, 5), unseeded
    yield "randperm", (COUNT,), {}
    yield "randperm.generator", (COUNT,), unseeded
    for dtype in (torch.float32, torch.uint8, torch.bool, torch.int64):
        yield "random", (like.to(dtype),), {}
    yield "random.from", (like, 2, 9), {}
    yield "random.to", (like, 9), {}
    yield "normal_functional", (like, 2.0, 3.0), {}
    yield "normal.Tensor_Tensor", (like + 1, torch.tensor([2.0])), {}
    yield "normal.Tensor_float", (like + 1, 2.0), {}
    yield "normal.float_Tensor", (1.0, like + 2), {}
    yield "normal.float_float", (1.0, 0.5, [COUNT]), {}
    for name in ("log_normal", "exponential", "geometric", "cauchy", "bernoulli.p", "valsem.aten.bernoulli.float"):
        yield name, (like, 0.3), {}
    yield "bernoulli", (like + 0.8,), {}
    yield "bernoulli.Tensor", (like, like + 0.8), {}
    yield "multinomial", (weights, COUNT, True), {}
    yield "multinomial", (weights.expand(COUNT, 5), 2), {}
    yield "rrelu", (like - 1, 0.1, 0.6, True), {}
    yield "rrelu_with_noise_functional", (like - 1, like, 0.1, 0.6, True), {}


SAMPLES = {}
for _name, *_call in _calls():
    SAMPLES.setdefault(_name if _name.startswith("valsem.") else f"aten.{_name}", []).append(tuple(_call))
