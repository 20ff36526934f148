"""Fourier transforms."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts.choices import unknown
from torchopt._core.facts.dtypes import complex_of, real_of
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.sizes import Dim, at_most
from torchopt._core.facts.types import TensorType, Type, format_shape, tensor_type
from torchopt._ops.rules.common import (
    Flag,
    Int,
    Ints,
    at_least,
    axes,
    flag,
    known,
    positive,
    ranked,
    size_of,
)


def _one_sided(length: Dim) -> Dim:
    return length // 2 + 1


def _transformed(x: TensorType, lengths: Ints | None, dims: Ints | None, half: str) -> TensorType:
    """`half` names the side that keeps only half of a symmetric spectrum: "input", "result" or neither."""
    sizes = list(at_least(x, 1))
    chosen = axes(range(-len(lengths or sizes), 0) if dims is None else dims, x.rank)
    if (lengths is not None and len(lengths) != len(chosen)) or (half and not chosen):
        raise TypeConflict(f"it needs one length for each of the dimensions {format_shape(chosen)}")
    for at, length in zip(chosen, lengths or [-1] * len(chosen)):
        if isinstance(length, Type):
            sizes[at] = unknown()  # it may be -1
        elif length != -1:
            sizes[at] = positive(length, "the length of a transform")
        elif half == "input" and at == chosen[-1]:
            sizes[at] = size_of(2 * sizes[at] - 2)
    if half == "result":
        sizes[chosen[-1]] = _one_sided(sizes[chosen[-1]])
    dtype = complex_of(x.dtype)
    return tensor_type(sizes, real_of(dtype) if half == "input" else dtype)


def along_one(half: str, x: TensorType, length: Int | None, dim: Int, _norm: Any) -> TensorType:
    return _transformed(x, None if length is None else [length], [dim], half)


def along_several(half: str, x: TensorType, lengths: Ints | None, dims: Ints | None, _norm: Any) -> TensorType:
    return _transformed(x, lengths, dims, half)


def centered_stft(x: TensorType, n_fft: Int, hop: Int | None, _length: Any, window: Any, *rest: Any) -> TensorType:
    center, _pad_mode, _normalized, onesided, return_complex, _align = rest
    *batch, length = ranked(x, 1, 2)
    width = positive(n_fft, "n_fft")
    step = width // 4 if hop is None else known(hop)
    padded = length + (width // 2 * 2 if flag(center) else 0)
    if at_most(padded, width - 1) or at_most(step, 0):
        raise TypeConflict(f"no frame of {width} in steps of {step} fits into {format_shape(x.sizes)}")
    frames = (padded - width) // step + 1
    is_complex = x.dtype.is_complex or (window is not None and window.dtype.is_complex)
    shape = (*batch, _one_sided(width) if flag(not is_complex if onesided is None else onesided) else width, frames)
    if flag(is_complex if return_complex is None else return_complex):
        return tensor_type(shape, complex_of(x.dtype))
    return tensor_type((*shape, 2), real_of(x.dtype))


def stft(x: TensorType, n_fft: Int, hop: Int | None, length: Any, window: Any, *flags: Flag | None) -> TensorType:
    return centered_stft(x, n_fft, hop, length, window, False, "constant", *flags)
