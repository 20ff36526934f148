"""Small seeded tensors, and the values on which a lowering is most likely to be wrong."""

import math

import torch

SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -2.5, 2.5, 0.1])
BYTES = torch.tensor([0, 1, 127, 128, 200, 255], dtype=torch.uint8)
LARGE = torch.tensor([2**62 + 1, -(2**62) - 1, 7, -7, 0, 2**53 + 1])
FLAGS = torch.tensor([True, False, True, True, False, False])


def make(*shape, dtype=torch.float32):
    torch.manual_seed(sum(shape))
    return torch.testing.make_tensor(shape, dtype=dtype, device="cpu", exclude_zero=dtype != torch.bool)


def indices(limit, *shape):
    torch.manual_seed(limit)
    return torch.randint(limit, shape)
