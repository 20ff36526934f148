"""Ops that TOSA treats in a way of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Lowerings, Site, known
from torchopt._backends.tosa.emit import shapes
from torchopt._backends.tosa.emitter import TosaEmitter
from torchopt._core.facts.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32
from torchopt._core.ir.graph import Attr
from torchopt._core.rewrite.decompositions import Declined

NO_COMPLEX_NUMBERS = "TOSA has no complex type; take and return the real and imaginary parts instead"
_LARGEST_IMAGE, _LARGEST_NUMERATOR, _LARGEST_SCALE = 16384, 2048, 256  # the limits of `tosa.resize`

lowers = Lowerings()


@lowers("uniform")
def _uniform(site: Site, *_: Any) -> Array:
    raise Declined("TOSA has no random numbers; put the model in eval mode, or pass the noise as an input")


@lowers("view.dtype")
def _bitcast(site: Site, x: Array, *_: Any) -> Array:
    if x.dtype is site.dtype or (x.dtype.kind == site.dtype.kind == "int" and x.dtype.bits == site.dtype.bits):
        return x.to(site.dtype)
    raise Declined("TOSA cannot reinterpret the bits of a tensor")


@lowers("real imag complex")
def _complex(site: Site, *_: Any) -> Array:
    raise Declined(NO_COMPLEX_NUMBERS)


@lowers("upsample_nearest2d")
def _nearest(site: Site, x: Array, sizes: list[Any], *scales: Any) -> Array:
    # With any other factor, PyTorch's arithmetic in f32 can pick another element than TOSA's exact one.
    pairs = old_and_new_sizes(x, sizes, scales)
    if x.dtype is INT8 or any(new % old for old, new in pairs):
        raise Declined("")
    return resize(site, x, "NEAREST_NEIGHBOR", pairs, [(2 * new // old, 2, 1 - new // old) for old, new in pairs])


@lowers("upsample_bilinear2d")
def _bilinear(site: Site, x: Array, sizes: list[Any], aligns_corners: bool, *scales: Any) -> Array:
    pairs = old_and_new_sizes(x, sizes, scales)
    if known(aligns_corners, "align_corners"):
        return resize(site, x, "BILINEAR", pairs, [(new - 1, old - 1, 0) for old, new in pairs])
    return resize(site, x, "BILINEAR", pairs, [(2 * new, 2 * old, old - new) for old, new in pairs])


def old_and_new_sizes(x: Array, sizes: list[Any], scales: Sequence[Any]) -> list[tuple[int, int]]:
    pairs: list[Any] = list(zip(x.shape[2:], sizes))
    is_plain = all(type(n) is int and 1 < n < _LARGEST_IMAGE for pair in pairs for n in pair)
    if not (is_plain and x.dtype in (FLOAT32, FLOAT16, BFLOAT16, INT8)):
        raise Declined("")
    if any(scale is not None and scale != new / old for scale, (old, new) in zip(scales, pairs)):
        raise Declined("")
    return pairs


def resize(site: Site, x: Array, mode: str, pairs: list[tuple[int, int]], maps: list[tuple[int, int, int]]) -> Array:
    """For each (n, d, offset) in `maps`, element `i` of the result lies at `(i * d + offset) / n` in the input."""
    emit, scale, offsets, borders = site.emit, [], [], []
    assert isinstance(emit, TosaEmitter)
    for (old, new), numbers in zip(pairs, maps):
        n, d, offset = (number // math.gcd(*numbers) for number in numbers)
        if n > _LARGEST_NUMERATOR or d >= 16 * n or n > _LARGEST_SCALE * d:
            raise Declined("")
        scale += [n, d]
        offsets.append(offset)
        borders.append((new - 1) * d + offset - (old - 1) * n)
    image, dtype = (x, INT32) if x.dtype is INT8 else (x.to(FLOAT32), FLOAT32)
    operands: list[Any] = [image.move(1, -1), *(shapes.operand(emit, each) for each in (scale, offsets, borders))]
    shape = [x.shape[0], *(new for _, new in pairs), x.shape[1]]
    return emit.op("tosa.resize", operands, shape, dtype, {"mode": Attr(f"#tosa.resize_mode<{mode}>")}).move(3, 1)
