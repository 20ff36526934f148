"""Fourier transforms, windows and the mel scale. A complex tensor has a last axis of size 2 here."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torchopt._importers.onnx.node import Maybe, Node, Number, dtype_for
from torchopt.api import Declined, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    flatten,
    iota,
    narrow,
    pick,
    select,
    split_axis,
    unhalved,
)


def _as_complex(x: Tensor) -> Tensor:
    if x.shape[-1] not in (1, 2):
        raise Declined("the last size must be a static 1 or 2")
    parts = [pick(unhalved(x), x.rank - 1, at) for at in range(x.shape[-1])]
    return x.builder.complex(*parts) if parts[1:] else parts[0]


def _transform(x: Tensor, length: Number, dim: int, onesided: int, inverse: int) -> Tensor:
    if onesided and inverse:
        return x.fft_irfft(1 if length is None and x.shape[dim] == 1 else length, dim).unsqueeze(x.rank)
    result = x.to(dtypes.complex_of(x.dtype)).fft_ifft(length, dim) if inverse else x.fft_fft(length, dim)
    return (narrow(result, dim, 0, result.size(dim) // 2 + 1) if onesided else result).view_as_real()


@onnx_op("DFT")
def dft(
    node: Node,
    x: Tensor,
    length: Maybe = None,
    given: Maybe = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    signal, count = _as_complex(x), node.number(length)
    dim = node.compute("remainder", node.number(given, -2 if node.opset >= 20 else axis), x.rank)
    return node.along_axis(dim, signal.rank, lambda dim: _transform(signal, count, dim, onesided, inverse).to(x.dtype))


@onnx_op("STFT")
def stft(
    node: Node, x: Tensor, frame_step: Tensor, window: Maybe = None, frame_length: Maybe = None, *, onesided: int = 1
) -> Tensor:
    x = x if x.rank == 3 else x.unsqueeze(2)
    step, width = node.number(frame_step), node.number(frame_length, x.size(1)) if window is None else window.size(0)
    count = (x.size(1) - width) // step + 1
    positions = iota(node.aten, count).unsqueeze(1) * step + iota(node.aten, width)
    frames = split_axis(x.index_select(1, flatten(positions)), 1, [count, width])
    return _transform(
        _as_complex(frames if window is None else unhalved(frames) * window.unsqueeze(1)), None, 2, onesided, 0
    ).to(x.dtype)


def _window(node: Node, size: Tensor, weights: Sequence[float], periodic: int = 1, output_datatype: int = 1) -> Tensor:
    """A sum of cosines, whose frequencies count from 0."""
    dtype, count = dtype_for(output_datatype), node.number(size)
    wide = dtype if dtype is dtypes.FLOAT64 else dtypes.FLOAT32
    angles = iota(node.aten, count).to(wide) * (2 * math.pi) / (count if periodic else count - 1)
    waves = [(angles * frequency).cos() * weight for frequency, weight in enumerate(weights[1:], 1)]
    return (sum(waves[1:], waves[0]) + weights[0]).to(dtype)


@onnx_op("HannWindow")
def hann_window(node: Node, size: Tensor, **settings: int) -> Tensor:
    return _window(node, size, [0.5, -0.5], **settings)


@onnx_op("BlackmanWindow")
def blackman_window(node: Node, size: Tensor, **settings: int) -> Tensor:
    return _window(node, size, [0.42, -0.5, 0.08], **settings)


@onnx_op("HammingWindow")
def hamming_window(node: Node, size: Tensor, *, alpha: float = 0.54, beta: float = 0.46, **settings: int) -> Tensor:
    return _window(node, size, [alpha, -beta] if node.opset >= 29 else [25 / 46, -21 / 46], **settings)


@onnx_op("MelWeightMatrix")
def mel_weights(
    node: Node,
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    count, size = node.number(bands), node.number(length)
    low, high = ((edge.to(dtypes.FLOAT32) / 700 + 1).log10() * 2595 for edge in (lowest, highest))
    mels = iota(node.aten, count + 2).to(dtypes.FLOAT32) * ((high - low) / (count + 2)) + low
    edges = ((10 ** (mels / 2595) - 1) * 700 * (size + 1) / rate.to(dtypes.FLOAT32)).floor()
    left, center, right = (narrow(edges, 0, at, count) for at in range(3))
    bins = iota(node.aten, size // 2 + 1).to(dtypes.FLOAT32).unsqueeze(1)
    slope = select(bins < center, (bins - left) / (center - left), (right - bins) / (right - center))
    return select(bins.eq(center), 1, select((bins > left) & (bins < right), slope, 0)).to(dtype_for(output_datatype))
