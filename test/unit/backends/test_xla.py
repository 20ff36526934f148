"""XLA's simplifier does not change our results, and 16-bit products stay narrow for it."""

import math
import re

import pytest
import torch
from consumers import CONSUMERS
from operands import make
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import torchopt
from torchopt._runtime.interpreter.isolation import isolated

pytestmark = pytest.mark.filterwarnings("ignore")
COUNTS = torch.arange(1.0, 200.0)
SPECIAL = torch.tensor([1e-30, 1e-15, 1, 100, 1e20, 3e38, -200, math.inf, math.nan, 0])
POWERS = torch.tensor([0, 1, -1, 2, 3, 64, 65, 100, -63])


def maxima(x):
    into_two = torch.zeros(2).scatter_reduce(0, torch.arange(10) % 2, x, "amax")
    return x.maximum(x.flip(0)), x.minimum(x.flip(0)), F.max_pool1d(x[None], 3), into_two, x.relu(), x.clamp(0, 1)


# Each must give PyTorch's result to the last bit.
EXACT = {
    "quotients": (lambda x: (x * 41 / 41, x[:, None] / x, x**3 / x / x, x / (7 / x), x * 1e36 / 3e38), COUNTS),
    "constants": (lambda x: (x / 7 + 2.0**23 - 2.0**23, x * (1 / 41) * 41, x * 1e-30 * 1e30 * 1e30), COUNTS),
    "masks": (lambda x: (x * (x < 1), x * torch.where(x < 1, 1.0, 0.0), x.abs() >= 0, x * x >= 0), SPECIAL),
    "inverses": (lambda x: (x.exp().log().isinf(), (x * x).sqrt().isinf()), SPECIAL),
    "maxima": (maxima, SPECIAL),
    "powers": (lambda x: [y[:, None] ** y for y in (x, x.int(), x.char(), x.byte())], POWERS),
    "long half sums": (lambda x: (x @ x.T, F.conv1d(x[None], x[None])), torch.ones(2, 3000).half()),
}


def portable(function, *inputs, **settings):
    return torchopt.compile(function, inputs, "stablehlo", backend_options={"portable": True}, **settings)


def attention(x):
    mask = torch.arange(6)[:, None] > torch.arange(6)
    return F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], mask, enable_gqa=True)


def on_xla(modules_and_inputs):
    """In a process of its own, since XLA's threads and our forks do not mix."""
    texts = [(str(module), [x]) for module, x in modules_and_inputs]
    return isolated(lambda: [CONSUMERS["xla"].run(*each) for each in texts], 120)


def test_results_are_exact():
    results = on_xla([(portable(function, x), x) for function, x in EXACT.values()])
    expected = {name: tree_leaves(function(x)) for name, (function, x) in EXACT.items()}
    torch.testing.assert_close(dict(zip(EXACT, results)), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.thorough
def test_scores_may_pass_the_range_of_f16():
    x = make(2, 4, 6, 8).half() * 200
    torch.testing.assert_close(on_xla([(portable(attention, x), x)])[0][0], attention(x), rtol=1e-2, atol=0.5)


def products(module):
    """The element types of the operands and the result of each, and whether it asks for full precision."""
    lines = [line for line in str(module).splitlines() if re.search("stablehlo.(dot_general|convolution)", line)]
    return [(*re.findall(r"x(b?f\d+)>", line.rpartition(" : (")[2]), "HIGHEST" in line) for line in lines]


def layers(x):
    return F.linear(x, x[0, 0], x[0, 0, :, 0]), F.conv2d(x, x, x[:, 0, 0, 0])


@pytest.mark.parametrize("shapes", [None, [{2: torch.export.Dim.DYNAMIC}]], ids=["static", "dynamic"])
def test_halves_stay_narrow(shapes):
    def function(x):
        return *layers(x), F.scaled_dot_product_attention(x, x, x, is_causal=True), x.float() @ x.float().mT.exp()

    narrow, scores = ("bf16", "bf16", "bf16", False), ("bf16", "bf16", "f32", False)
    module = portable(function, make(2, 4, 6, 8).bfloat16(), dynamic_shapes=shapes)
    assert products(module) == [narrow, narrow, scores, narrow, ("f32", "f32", "f32", True)]


def test_grouped_and_masked_attention_stays_narrow():
    assert [found[:2] for found in products(portable(attention, make(2, 4, 6, 8).half()))] == [("f16", "f16")] * 2


def test_f32_products_ask_for_full_precision():
    module = torchopt.compile(layers, make(2, 4, 6, 8), "stablehlo")
    assert products(module) == [("f32", "f32", "f32", True)] * 2
