"""Operands for the ops that only we have, and what each means in PyTorch's terms."""

from functools import partial

import torch
from layer_samples import t
from torch.nn import functional as F

from torchopt._core.facts.records import index

# TOSA's reference model judges these, in the quantizer's tests.
INTEGER_OPS = {"torchopt.channels_last_integer_convolution"} | {
    f"torchopt.{name}"
    for name in "headroom integer_bilinear integer_convolution integer_product rescale scaled_product table".split()
}
assert set(index()) >= INTEGER_OPS


def _channels_last(op, *operands):
    moved = [x.movedim(-1, 1) if isinstance(x, torch.Tensor) and x.ndim > 2 else x for x in operands]
    return op(*moved).movedim(1, -1)


def _slide(x, weight, stride, dilation, *_):
    if weight.ndim == 3:
        weight = torch.diag_embed(weight)
    return F.conv2d(x.movedim(3, 1), weight.permute(3, 2, 0, 1), None, stride, 0, dilation).movedim(1, 3)


def _rotary(x, cos, sin, interleaved):
    pairs = x.unflatten(-1, (-1, 2) if interleaved else (2, -1))
    first, second = pairs.unbind(axis := -1 if interleaved else -2)
    return x * cos + torch.stack([-second, first], axis).flatten(-2) * sin


MEANINGS = {
    "torchopt.channels_last_convolution": partial(_channels_last, torch.convolution),
    "torchopt.contract": lambda a, b, equation, dtype, *_: torch.einsum(equation, a.to(dtype), b.to(dtype)),
    "torchopt.rotary_embedding": _rotary,
    "torchopt.slide": _slide,
}
_OPERANDS = {
    "torchopt.channels_last_convolution": [
        (t(2, 7, 6, 4), t(6, 3, 2, 2), t(6), [2, 1], [1, 0], [1, 2], False, [0, 0], 2),
        (t(1, 5, 3), t(3, 4, 2), None, [2], [1], [1], True, [1], 1),
    ],
    "torchopt.contract": [(t(3, 4), t(2, 4, 5).bfloat16(), "mk,bkn->mbn", torch.float32, [1, 1, 5, 1], [])],
    "torchopt.rotary_embedding": [(t(2, 3, 6), t(3, 6), t(3, 6), interleaved) for interleaved in (False, True)],
    "torchopt.slide": [(t(2, 7, 8, 3), w, [2, 1], [1, 2], [], []) for w in (t(2, 3, 3, 4), t(2, 3, 3))],
}
for _rank in (1, 2, 3):
    for _kind in ("max", "avg"):
        _name = f"torchopt.channels_last_{_kind}_pool{_rank}d"
        MEANINGS[_name] = partial(_channels_last, getattr(torch.ops.aten, f"{_kind}_pool{_rank}d"))
        _OPERANDS[_name] = [(t(2, *[7, 6, 5][:_rank], 4), [3] * _rank, [2] * _rank, [1] * _rank)]
SAMPLES = {name: [(args, {}) for args in calls] for name, calls in _OPERANDS.items()}
