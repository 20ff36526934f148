"""The plain f32 ops, which are stamped, on odder operands than OpInfo has."""

import math
import random

import pytest
import torch
from batches import batch_module, call
from harness import assert_same, backend, check_program, execute, run_passes

from torchopt._core.ir.literals import LITERAL
from torchopt._core.rewrite.builder import Builder

SCALARS = (0, 1, -1, 2, -3, 0.0, -0.0, 1.0, 0.5, 1e-30, 1e30, 2**40 + 1, math.inf, -math.inf, math.nan)
ELEMENTS = (0.0, -0.0, 1.0, -1.0, 30.0, -100.0, 1e-20, 1e20, math.inf, -math.inf, math.nan)
CALLS_PER_MODULE = 30


class Calls:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        torch.manual_seed(seed)

    def shape(self, least_rank=1):
        return [self.rng.choice((1, 1, 2, 3, 4)) for _ in range(self.rng.randint(least_rank, 5))]

    def tensor(self, shape, extremes=True):
        x = torch.randn(shape)
        if self.rng.random() < 0.15:
            return x.fill_(self.rng.choice((0, 1, -2.5)))
        for _ in range(self.rng.randint(0, 3) * extremes):
            x.view(-1)[self.rng.randrange(x.numel())] = self.rng.choice(ELEMENTS)
        return x

    def dim(self, rank):
        return self.rng.randrange(-rank, rank)

    def broadcastable(self, shape):
        return [self.rng.choice((size, size, 1)) for size in shape][self.rng.randrange(len(shape)) :]

    def unary(self):
        name = self.rng.choice("neg reciprocal sqrt rsqrt exp tanh sigmoid relu gelu".split())
        if name == "gelu":  # eager's own result for an infinity depends on the tensor's size
            x = self.tensor(self.shape()).nan_to_num(posinf=9, neginf=-9)
            return call(name, x, approximate=self.rng.choice(("none", "tanh")))
        return call(name, self.tensor(self.shape()))

    def binary(self):
        name, shape = self.rng.choice("add sub mul div maximum minimum".split()), self.shape()
        x, y = (self.tensor(self.broadcastable(shape)) for _ in range(2))
        options = {"alpha": self.rng.choice((1, 1, 0, -2, 0.5))} if name in ("add", "sub") else {}
        if name.endswith("imum"):
            return call(name, x, y)
        if self.rng.random() < 0.5:
            return call(name + ".Scalar", x, self.rng.choice(SCALARS), **options)
        return call(name + ".Tensor", x, y, **options)

    def movement(self):
        rng, x = self.rng, self.tensor(shape := self.shape())
        rank, dim = len(shape), self.dim(len(shape))
        if (choice := rng.randrange(6)) == 0:
            sizes = rng.sample([*shape, 1], rank + 1)
            cut = rng.randint(0, rank)
            return call("view", x, [*sizes[:cut], rng.choice((-1, math.prod(sizes[cut:])))])
        if choice == 1:
            ends = (None, -9, -2, -1, 0, 1, 2, 9, 2**63 - 1)
            return call("slice.Tensor", x, dim, rng.choice(ends[:6]), rng.choice(ends), rng.choice((1, 1, 2, 3, 9)))
        if choice == 2:
            others = [x.repeat_interleave(rng.randint(1, 2), dim) + 1 for _ in range(rng.randint(0, 2))]
            return call("cat", [x, *others], dim)
        if choice == 3:
            return call("permute", x, [axis - rng.choice((0, rank)) for axis in rng.sample(range(rank), rank)])
        return (
            call("unsqueeze", x, self.dim(rank + 1)) if choice == 4 else call("transpose.int", x, dim, self.dim(rank))
        )

    def contraction(self):
        rng, shape = self.rng, self.shape()
        if rng.random() < 0.4:
            dims = [axis - rng.choice((0, len(shape))) for axis in range(len(shape)) if rng.random() < 0.5]
            return call(
                "sum.dim_IntList", self.tensor(shape, False), rng.choice((dims, dims, None)), rng.random() < 0.5
            )
        name, (m, k, n) = rng.choice(("mm", "bmm", "matmul", "matmul")), (rng.randint(1, 3) for _ in range(3))
        batches = {"mm": ([], []), "bmm": (shape[:1],) * 2}.get(name, [self.broadcastable(shape[:3]) for _ in range(2)])
        shapes = [[*batches[0], m, k], [*batches[1], k, n]]
        if name == "matmul" and rng.random() < 0.5:
            shapes[rng.randrange(2)] = [k]
        return call(name, *(self.tensor(each, False) for each in shapes))


def make_literals(module, inputs, rng):
    """Turns some arguments into constants, which the library's folders see."""
    body = module.functions()[0].regions[0]
    aten, kept = Builder(module._context, body, None, body.first), []
    for argument, tensor in zip(list(body.arguments), inputs):
        if rng.random() < 0.4:
            argument.replace_uses(aten.constant(tensor.numpy(), argument.type.dtype).value)
            body.arguments.remove(argument)
        else:
            kept.append(tensor)
    assert any(op.name == LITERAL for op in body)
    return kept


@pytest.mark.parametrize("target", ["linalg", "tosa", "stablehlo"])
@pytest.mark.parametrize("seed", range(40))
def test_plain_ops_match_eager(seed, target, thorough):
    if seed > 2 and not thorough:
        pytest.skip("needs --thorough")
    made = Calls(seed)
    kinds = (made.unary, made.binary, made.binary, made.movement, made.movement, made.contraction)
    calls = [made.rng.choice(kinds)() for _ in range(CALLS_PER_MODULE)]
    module, inputs, expected = batch_module(calls)
    inputs = make_literals(module, inputs, made.rng)
    run_passes(module, backend(target))
    for got, wanted, made_call in zip(execute(module, inputs), expected, calls, strict=True):
        try:
            assert_same([got], [wanted])
        except AssertionError as mismatch:
            raise AssertionError(f"{made_call}: {mismatch}") from None


@pytest.mark.parametrize("target", ["linalg", "tosa", "stablehlo"])
def test_a_product_with_constant_zeros_keeps_nan(target):
    def program(x: torch.Tensor):
        zeros = torch.zeros_like(x)
        return x * zeros, x * (zeros + zeros).view(1, 4), zeros / x, x / (zeros + math.inf), x / -math.inf, x * 1e-60

    check_program(program, torch.tensor([1.0, 0.0, math.inf, math.nan]), target=target)
