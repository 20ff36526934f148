"""Seeded chains of ops whose sizes are partly known only at run time.

One op alone does not meet the canonicalizer's rewrites of neighbouring reshapes, slices and pads; a chain does.
"""

import random

import pytest
import torch
from harness import DTYPES, assert_same, backend, execute, parse, run_passes

from torchopt._core.facts.types import INT, tensor_type
from torchopt._core.ir.graph import Block, Op
from torchopt._core.rewrite.builder import Builder

CHAINS_PER_MODULE = 10


def factors(rng, count):
    shape = [1] * rng.randint(1, 4)
    for prime in (2, 3, 5, 7):
        while count > 1 and count % prime == 0:
            shape[rng.randrange(len(shape))] *= prime
            count //= prime
    shape[0] *= count
    return shape


def random_step(rng, x):
    """An aten overload and its other operands. Ints in a tuple may be hidden until run time."""
    dim = rng.randrange(x.dim())
    size, new_shape = x.shape[dim], factors(rng, x.numel())
    if x.numel() and rng.random() < 0.3:
        new_shape[rng.randrange(len(new_shape))] = -1
    return rng.choice(
        [
            *[("view", [(n,) for n in new_shape])] * 3,
            (
                "slice.Tensor",
                dim,
                (rng.randint(-size - 1, 1),),
                (rng.choice([size + 2, size, -1]),),
                (rng.randint(1, 2),),
            ),
            ("constant_pad_nd", [(rng.randint(-min(x.shape[-1], 1), 2),), (rng.randint(0, 2),)], 9),
            ("permute", rng.sample(range(x.dim()), x.dim())),
            ("broadcast_to", [(2,), *((rng.choice([n, -1]) if n != 1 else 3,) for n in x.shape)]),
            ("unsqueeze", dim),
            ("cumsum", dim),
            ("sum.dim_IntList", [dim], True),
        ]
    )


@pytest.mark.parametrize("seed", range(24))
def test_chains_match_eager(seed, thorough):
    if seed not in (0, 1, 14) and not thorough:
        pytest.skip("needs --thorough")
    rng, module, body = random.Random(seed), parse(""), Block()
    aten, inputs, results, expected = Builder(module._context, body, None), [], [], []

    def argument(tensor):
        inputs.append(tensor)
        shape = [rng.choice([size, None]) for size in tensor.shape]
        return aten.wrap(body.add_argument(tensor_type(shape, DTYPES[tensor.dtype])))

    def operand(value, may_hide):
        if isinstance(value, list):
            return [operand(item, may_hide) for item in value]
        if isinstance(value, tuple) and may_hide and rng.random() < 0.5:
            return aten.op("aten.Int.Tensor", argument(torch.tensor(value[0])), types=[INT])
        return value[0] if isinstance(value, tuple) else value

    for _ in range(CHAINS_PER_MODULE):
        eager = torch.arange(24).reshape(factors(rng, 24))
        x = argument(eager)
        for _ in range(4):
            name, *rest = random_step(rng, eager)
            eager = getattr(torch.ops.aten, name.split(".")[0])(eager, *operand(rest, False)).contiguous()
            x = aten.op("aten." + name, x, *operand(rest, True))
        results.append(x)
        expected.append(eager)
    aten.create("func.return", results)
    module.root.regions[0].insert(Op("func.func", [], (), None, {"sym_name": "forward"}, [body]))
    run_passes(module, backend("linalg"))
    assert_same(execute(module, inputs), expected)
