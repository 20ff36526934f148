"""Fourier transforms, as products with matrices of twiddle factors that the compiled code computes itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torchopt._core.facts.dtypes import widened
from torchopt._ops.common.numeric import Number, axes_of, axis_of, dtype_or, filled, inexact, iota, part
from torchopt._ops.pointwise.complex_numbers import parts
from torchopt._ops.rules import arranging, spectral
from torchopt.api import Builder, Declined, DType, Tensor, dtypes, op
from torchopt.api.shapes import as_tensor, expand, flatten, select

FORWARD, INVERSE = -1, 1  # the sign of the exponent
UNSCALED, BY_ROOT, BY_LENGTH = range(3)
# A longer transform is done in two rounds of shorter ones, if its length has factors.
_LONGEST_DIRECT = 512


class _Signal(NamedTuple):
    real: Tensor
    imag: Tensor | None

    def each(self, function: Callable[[Tensor], Tensor]) -> _Signal:
        return _Signal(function(self.real), None if self.imag is None else function(self.imag))

    def times(self, other: _Signal, product: Callable[[Tensor, Tensor], Tensor]) -> _Signal:
        assert other.imag is not None
        real, imag = product(self.real, other.real), product(self.real, other.imag)
        if self.imag is None:
            return _Signal(real, imag)
        return _Signal(real - product(self.imag, other.imag), imag + product(self.imag, other.real))


def _twiddles(aten: Builder, rows: Number, columns: Number, length: Number, sign: int, dtype: DType) -> _Signal:
    """exp(sign 2 pi i j k / length). The angle is reduced in integers, so its error does not grow with j k."""
    half = length // 2
    steps = (iota(aten, rows, 1) * iota(aten, columns) + half) % length - half
    angle = steps.to(dtype) * (sign * math.tau / length)
    # A half turn must be exactly real, or the phase of a real spectrum's last bin would be noise.
    return _Signal(angle.cos(), select((steps * 2).eq(-length), 0.0, angle.sin()))


def _transform_rows(signal: _Signal, length: Number, outputs: Number, sign: int) -> _Signal:
    """The first `outputs` terms of the transform along the last axis, which zeros extend to `length`."""
    x = signal.real
    aten, present = x.builder, x.size(-1)
    short = 1
    if isinstance(length, int) and length > _LONGEST_DIRECT:
        short = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if short == 1:
        return signal.times(_twiddles(aten, present, outputs, length, sign, x.dtype), aten.matmul)

    def round_of(grid: _Signal, size: int) -> _Signal:
        columns = grid.each(lambda y: y.transpose(-1, -2))
        return columns.times(_twiddles(aten, size, size, size, sign, x.dtype), aten.matmul)

    long, batch = length // short, x.sizes()[:-1]
    grid = signal.each(lambda y: y.constant_pad_nd([0, length - present]).view([*batch, short, long]))
    grid = round_of(grid, short).times(_twiddles(aten, long, short, length, sign, x.dtype), aten.mul)
    return round_of(grid, long).each(lambda y: part(y.transpose(-1, -2).view([*batch, length]), -1, 0, outputs))


def _transform_axis(signal: _Signal, axis: int, length: Number, sign: int, half: str | None) -> _Signal:
    """`half` says which side, "input" or "output", is the first half of a Hermitian sequence."""
    last, bins = signal.real.rank - 1, length // 2 + 1

    def swapped(x: Tensor) -> Tensor:
        return x if axis == last else x.transpose(axis, last)

    signal = signal.each(lambda x: part(swapped(x), last, 0, bins if half == "input" else length))
    if half == "input":
        position = iota(signal.real.builder, signal.real.size(last))
        mirrored = select(position.eq(0) | (position * 2).eq(length), 1.0, 2.0, signal.real.dtype)
        signal = signal.each(lambda x: x * mirrored)
    return _transform_rows(signal, length, bins if half == "output" else length, sign).each(swapped)


def transform(x: Tensor, axes: list[int], lengths: list[Number], sign: int, scaling: int, half: str | None) -> Tensor:
    """The transform over `axes`, of which only the last may be halved."""
    aten, result = x.builder, dtypes.real_of(inexact(x.dtype))
    signal = (_Signal(*parts(x)) if x.dtype.is_complex else _Signal(x, None)).each(lambda y: y.to(widened(result)))
    steps = [(axis, length, half if axis == axes[-1] else None) for axis, length in zip(axes, lengths)]
    for axis, length, halved in steps if half == "input" else reversed(steps):
        signal = _transform_axis(signal, axis, length, sign, halved)
    if int(scaling) != UNSCALED:
        total: Any = math.prod(lengths)
        if scaling == BY_ROOT:
            total = math.sqrt(total) if isinstance(total, int) else as_tensor(aten, total, signal.real.dtype).sqrt()
        signal = signal.each(lambda y: y / total)
    real, imag = signal.each(lambda y: y.to(result))
    return real if half == "input" else aten.complex(real, filled(real, 0) if imag is None else imag)


def _scaling(norm: str | None, sign: int) -> int:
    if norm not in (None, "backward", "forward", "ortho"):
        raise Declined("its `norm` is not one of the constants that PyTorch has")
    return BY_ROOT if norm == "ortho" else BY_LENGTH if (norm == "forward") == (sign == FORWARD) else UNSCALED


def _register(name: str, sign: int, half: str | None) -> None:
    def several(aten: Builder, x: Tensor, sizes: list[Number] | None, dim: list[int] | None, norm: Any) -> Tensor:
        dims = dim if dim is not None else range(-len(sizes), 0) if sizes is not None else range(x.rank)
        axes = [axis_of(item, x.rank) for item in dims]
        lengths = [x.size(axis) for axis in axes]
        if half == "input":
            lengths[-1] = 2 * (lengths[-1] - 1)
        lengths = [own if size == -1 else size for own, size in zip(lengths, sizes or lengths)]
        return transform(x, axes, lengths, sign, _scaling(norm, sign), half)

    def one(aten: Builder, x: Tensor, size: Number, dim: int, norm: str | None) -> Tensor:
        return several(aten, x, None if size is None else [size], [dim], norm)

    side = "result" if half == "output" else half or ""
    op(f"aten.fft_{name}", type_rule=partial(spectral.along_one, side), on_demand=name in ("fft", "ifft", "rfft"))(one)
    op(f"aten.fft_{name}2", f"aten.fft_{name}n", type_rule=partial(spectral.along_several, side))(several)


_register("fft", FORWARD, None)
_register("ifft", INVERSE, None)
_register("rfft", FORWARD, "output")
_register("ihfft", INVERSE, "output")
_register("irfft", INVERSE, "input")
_register("hfft", FORWARD, "input")


def _whole_axes(x: Tensor, dim: list[int]) -> tuple[list[int], list[Number]]:
    axes = [axis_of(item, x.rank) for item in dim]
    return axes, [x.size(axis) for axis in axes]


@op("aten._fft_c2c")
def complex_to_complex(aten: Builder, x: Tensor, dim: list[int], scaling: int, forward: bool) -> Tensor:
    return transform(x, *_whole_axes(x, dim), FORWARD if forward else INVERSE, scaling, None)


@op("aten._fft_r2c")
def real_to_complex(aten: Builder, x: Tensor, dim: list[int], scaling: int, onesided: bool) -> Tensor:
    return transform(x, *_whole_axes(x, dim), FORWARD, scaling, "output" if onesided else None)


@op("aten._fft_c2r")
def complex_to_real(aten: Builder, x: Tensor, dim: list[int], scaling: int, last_length: Number) -> Tensor:
    axes, lengths = _whole_axes(x, dim)
    return transform(x, axes, [*lengths[:-1], last_length], INVERSE, scaling, "input")


def _rotated(x: Tensor, dim: list[int] | None, rounding: int) -> Tensor:
    for axis in axes_of(dim, x.rank):
        middle = (x.size(axis) + rounding) // 2
        x = x.builder.cat([part(x, axis, middle), part(x, axis, 0, middle)], axis)
    return x


@op("aten.fft_fftshift", type_rule=arranging.reordered)
def fftshift(aten: Builder, x: Tensor, dim: list[int] | None) -> Tensor:
    return _rotated(x, dim, 1)


@op("aten.fft_ifftshift", type_rule=arranging.reordered)
def ifftshift(aten: Builder, x: Tensor, dim: list[int] | None) -> Tensor:
    return _rotated(x, dim, 0)


def _frequencies(cycles: Tensor, span: Number, dtype: int | None) -> Tensor:
    result = dtype_or(dtype, dtypes.FLOAT32)
    return (cycles.to(widened(result)) / span).to(result)


@op("aten.fft_fftfreq")
def fftfreq(aten: Builder, count: Number, spacing: Number, dtype: int | None, *_: Any) -> Tensor:
    position = iota(aten, count)
    return _frequencies(select(position * 2 < count, position, position - count), count * spacing, dtype)


@op("aten.fft_rfftfreq")
def rfftfreq(aten: Builder, count: Number, spacing: Number, dtype: int | None, *_: Any) -> Tensor:
    return _frequencies(iota(aten, count // 2 + 1), count * spacing, dtype)


def _centered_window(x: Tensor, window: Tensor | None, width: Number, length: Number) -> Tensor:
    width = length if width is None else width
    if window is None:
        window = x.builder.full([width], 1, dtype=dtypes.real_of(x.dtype))
    left = (length - width) // 2
    return window if width == length else window.constant_pad_nd([left, length - width - left])


def _frame_positions(aten: Builder, frames: Number, hop: Number, length: Number) -> Tensor:
    return flatten(iota(aten, frames, 1) * hop + iota(aten, length))


@op("aten.stft", type_rule=spectral.stft)
def stft(
    aten: Builder,
    x: Tensor,
    length: Number,
    hop: Number,
    width: Number,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Tensor:
    hop, last = length // 4 if hop is None else hop, x.rank - 1
    if align_to_window and width is not None:
        left = (length - width) // 2
        x = x.constant_pad_nd([left, length - width - left])
    count = (x.size(last) - length) // hop + 1
    frames = x.index_select(last, _frame_positions(aten, count, hop, length)).view([*x.sizes()[:last], count, length])
    frames = frames * _centered_window(x, window, width, length)
    is_complex = frames.dtype.is_complex
    half = "output" if (not is_complex if onesided is None else onesided) else None
    spectrum = transform(frames, [x.rank], [length], FORWARD, BY_ROOT if normalized else UNSCALED, half)
    spectrum = spectrum.transpose(last, x.rank)
    return spectrum if (is_complex if return_complex is None else return_complex) else spectrum.view_as_real()


@op("aten.stft.center", type_rule=spectral.centered_stft)
def centered_stft(
    aten: Builder,
    x: Tensor,
    length: Number,
    hop: Number,
    width: Number,
    window: Tensor | None,
    center: bool,
    mode: str,
    *options: Any,
) -> Tensor:
    if center:
        x = x.unsqueeze(0).pad([length // 2, length // 2], mode).squeeze(0)
    return stft(aten, x, length, hop, width, window, *options)


@op("aten.istft")
def istft(
    aten: Builder,
    spectrum: Tensor,
    length: Number,
    hop: Number,
    width: Number,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    samples: Number,
    return_complex: bool,
) -> Tensor:
    hop, last = length // 4 if hop is None else hop, spectrum.rank - 1
    scaling, half = BY_ROOT if normalized else BY_LENGTH, None if return_complex else "input"
    frames = transform(spectrum.transpose(last - 1, last), [last], [length], INVERSE, scaling, half)
    count, window = spectrum.size(last), _centered_window(spectrum, window, width, length)
    total, positions = length + hop * (count - 1), _frame_positions(aten, count, hop, length)
    start = length // 2 if center else 0

    def overlapped(pieces: Tensor) -> Tensor:
        batch = pieces.sizes()[:-2]
        pieces = pieces.view([*batch, count * length])
        zeros, index = aten.full([*batch, total], 0, dtype=pieces.dtype), expand(positions, pieces.sizes())
        summed = aten.op("aten.scatter_reduce.two", zeros, len(batch), index, pieces, "sum", True)
        return part(summed, -1, start, total - start if samples is None else start + samples)

    signal = overlapped(frames * window) / overlapped(expand(window * window, [count, length]))
    return signal if samples is None else signal.constant_pad_nd([0, samples - signal.size(-1)])
