"""Ops that take complex numbers apart or put them together."""

from __future__ import annotations

import math

from torchopt._compat.releases import angle_sees_negative_zero
from torchopt._ops.common.numeric import filled, float_op, is_nan
from torchopt._ops.rules import elementwise, views
from torchopt.api import Builder, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import pick, select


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


@op("aten.conj", "aten._conj", "aten._conj_physical", type_rule=elementwise.unchanged)
@op("aten._conj_copy")
@op("aten.conj_physical", type_rule=elementwise.unchanged, traits=Trait.MAY_RETURN_INPUT)
def conjugate(aten: Builder, x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x
    real, imag = parts(x)
    return aten.complex(real, -imag)


@op("aten.resolve_conj", "aten.resolve_neg", "aten.positive", type_rule=elementwise.unchanged)
def unchanged(aten: Builder, x: Tensor) -> Tensor:
    return x


@op("aten._neg_view", type_rule=elementwise.unchanged)
@op("aten._neg_view_copy")
def negated(aten: Builder, x: Tensor) -> Tensor:
    return -x


@op("aten.view_as_real", type_rule=views.view_as_real, on_demand=True)
def view_as_real(aten: Builder, x: Tensor) -> Tensor:
    return aten.cat([component.unsqueeze(x.rank) for component in parts(x)], x.rank)


@op("aten.view_as_complex", type_rule=views.view_as_complex, on_demand=True)
def view_as_complex(aten: Builder, x: Tensor) -> Tensor:
    return aten.complex(*(pick(x, x.rank - 1, at) for at in (0, 1)))


op("aten.view_as_real_copy")(view_as_real)
op("aten.view_as_complex_copy")(view_as_complex)


@op("aten.polar", type_rule=elementwise.make_complex, on_demand=True)
def polar(aten: Builder, magnitude: Tensor, angle: Tensor) -> Tensor:
    return aten.complex(magnitude * angle.cos(), magnitude * angle.sin())


@float_op("aten.angle", type_rule=elementwise.angle, takes_complex=True)
def angle(aten: Builder, x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        real, imag = parts(x)
        return imag.atan2(real)
    is_negative = x < 0
    if angle_sees_negative_zero():
        is_negative = is_negative | (x.reciprocal() < 0)  # TOSA cannot read a sign bit
    return select(is_nan(x), x, select(is_negative, math.pi, 0.0, x.dtype))


@op("aten.sgn", type_rule=elementwise.unchanged)
def sgn(aten: Builder, x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x.sign()
    size = x.abs()
    size = select(size.eq(0), 1.0, size)
    return aten.complex(*(component / size for component in parts(x)))


@op("aten.isreal", type_rule=elementwise.predicate)
def isreal(aten: Builder, x: Tensor) -> Tensor:
    return parts(x)[1].eq(0) if x.dtype.is_complex else filled(x, 1, dtypes.BOOL)


declare("aten.view_as_complex_copy", type_rule=views.view_as_complex)
declare("aten.view_as_real_copy", type_rule=views.view_as_real)
