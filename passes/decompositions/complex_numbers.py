"""Ops that take complex numbers apart or put them together."""

from __future__ import annotations

import math

from torchopt.api import Builder, Tensor, decomposition, dtypes

from ._numeric import filled, float_decomposition, is_nan, select
from ._shapes import pick


def parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """The real and imaginary parts of a complex tensor."""
    aten, producer = x.builder, x.value.producer
    if producer is not None and producer.name == "torch.aten.complex":
        real, imag = aten.wrap(producer.operands)
        if real.shape == imag.shape == x.shape:
            return real, imag
    return aten.real(x), aten.imag(x)


def squared_magnitude(x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x * x
    real, imag = parts(x)
    return real * real + imag * imag


@decomposition(
    "aten.conj", "aten._conj", "aten._conj_copy", "aten.conj_physical", "aten._conj_physical"
)  # fmt: skip
def conjugate(aten: Builder, x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x
    real, imag = parts(x)
    return aten.complex(real, -imag)


@decomposition("aten.resolve_conj", "aten.resolve_neg", "aten.positive")
def unchanged(aten: Builder, x: Tensor) -> Tensor:
    return x


@decomposition("aten._neg_view", "aten._neg_view_copy")
def negated(aten: Builder, x: Tensor) -> Tensor:
    return -x


@decomposition("aten.view_as_real", on_demand=True)
def view_as_real(aten: Builder, x: Tensor) -> Tensor:
    return aten.cat([component.unsqueeze(x.rank) for component in parts(x)], x.rank)


@decomposition("aten.view_as_complex", on_demand=True)
def view_as_complex(aten: Builder, x: Tensor) -> Tensor:
    return aten.complex(*(pick(x, x.rank - 1, at) for at in (0, 1)))


decomposition("aten.view_as_real_copy")(view_as_real)
decomposition("aten.view_as_complex_copy")(view_as_complex)


@decomposition("aten.polar", on_demand=True)
def polar(aten: Builder, magnitude: Tensor, angle: Tensor) -> Tensor:
    return aten.complex(magnitude * angle.cos(), magnitude * angle.sin())


@float_decomposition("aten.angle", takes_complex=True)
def angle(aten: Builder, x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        real, imag = parts(x)
        return imag.atan2(real)
    return select(is_nan(x), x, select(x < 0, math.pi, 0.0, x.dtype))


@decomposition("aten.sgn")
def sgn(aten: Builder, x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x.sign()
    size = x.abs()
    size = select(size.eq(0), 1.0, size)
    return aten.complex(*(component / size for component in parts(x)))


@decomposition("aten.isreal")
def isreal(aten: Builder, x: Tensor) -> Tensor:
    return parts(x)[1].eq(0) if x.dtype.is_complex else filled(x, 1, dtypes.BOOL)
