"""Compiles an ONNX model in this process, runs it and compares its results."""

import numpy as np
import torch
from harness import backend, execute, run_passes
from onnx_draws import BF16, F16, FLOATS

from torchopt._core.ir.module import Module
from torchopt._importers.onnx.models import import_onnx
from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed

TOLERANCES = {F16: 4e-3, BF16: 3e-2}


def as_torch(x):
    return (
        torch.from_numpy(x.view(np.int16).copy()).view(torch.bfloat16)
        if x.dtype == BF16
        else torch.from_numpy(x.copy())
    )


def as_numpy(x):
    return x.contiguous().view(torch.int16).numpy().view(BF16) if x.dtype == torch.bfloat16 else x.numpy()


def compare(got, expected, steps, is_random):
    assert len(got) == len(expected)
    for actual, wanted in zip(map(as_numpy, got), expected):
        if wanted.dtype.kind == "u" and actual.dtype.kind == "i" and actual.itemsize == wanted.itemsize:
            actual = actual.view(wanted.dtype)  # linalg's integers have no sign
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), (actual.dtype, actual.shape, wanted.shape)
        if is_random:
            moments = [[x.astype(float).mean(), x.astype(float).std()] for x in (actual, wanted)]
            np.testing.assert_allclose(*moments, atol=0.08 * moments[1][1])
        elif wanted.dtype in FLOATS:
            tolerance, wide = TOLERANCES.get(wanted.dtype, 1e-4), wanted.astype(float)
            largest = np.abs(wide[np.isfinite(wide)]).max(initial=0.1)
            np.testing.assert_allclose(actual.astype(float), wide, rtol=tolerance, atol=tolerance * min(largest, 6e4))
        elif steps:
            np.testing.assert_allclose(actual.astype(float), wanted.astype(float), rtol=0, atol=steps)
        else:
            np.testing.assert_array_equal(actual, wanted)


def check(model, inputs, expected, target=None, steps=0, is_random=False):
    """Without a target, the backend form runs on eager PyTorch, or on linalg if that lacks an op or a dtype."""
    module, tensors = Module(import_onnx(model)), list(map(as_torch, inputs))
    run_passes(module, "torch-onnx-to-torch-backend-pipeline", *([backend(target)] if target else []))
    try:
        got = execute(module, tensors)
    except CannotRun as error:
        if target or isinstance(error, ProgramFailed):
            raise
        run_passes(module, backend("linalg"))
        got = execute(module, tensors)
    compare(got, expected, steps, is_random)
