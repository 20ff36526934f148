"""A trace does its size arithmetic in rank-0 tensors. Static sizes must stay static through it."""

import jit
import pytest
import torch
from harness import assert_same

import torchopt
from torchopt import TensorPlaceholder
from torchopt._runtime.interpreter.run import run_module

pytestmark = pytest.mark.filterwarnings("ignore")
SIZES = {
    "window_padding": lambda h, w: (4 - h % 4) % 4 + 1,
    "alpha": lambda h, w: torch.rsub(h, w, alpha=-2),
    "scaled": lambda h, w: torch.floor(h.float() * 1.7).long(),
    "ceiling": lambda h, w: torch.ceil(h / 2).long() + torch.round(w / 2).long(),
    "single_precision": lambda h, w: (w.float() * 0.1 * 10 / (1 / h).reciprocal() * h).long(),
    "root": lambda h, w: (h * w).sqrt().trunc().long() + (h**0.5).long(),
    "power": lambda h, w: h**2 - w.square() + 2**h,
    "towards_zero": lambda h, w: torch.div(-w, 2, rounding_mode="trunc") + torch.fmod(-w, 4) + 9,
    "clamped": lambda h, w: h.clamp(6, 8) + w.clamp_max(3) + w.clamp(min=9),
    "chosen": lambda h, w: torch.where((h > w) | ~(w == 7), h, w),
    "reduced": lambda h, w: torch.stack([h, w]).prod() - torch.stack([h, w]).max(),
}


@pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("shape", [[5, 7], [-1, -1]], ids=["static", "dynamic"])
def test_a_computed_size_is_eagers(size, shape):
    def program(x):
        return x.sum().expand(size(*(torch.as_tensor(n) if type(n) is int else n for n in x.shape)))

    x = torch.ones(5, 7)
    traced = jit.trace(program, x, check_trace=False)
    module = torchopt.compile(traced, TensorPlaceholder(shape, torch.float32))
    assert ("?" in str(module)) == (-1 in shape)
    assert_same(run_module(module, [x]), [program(x)])
