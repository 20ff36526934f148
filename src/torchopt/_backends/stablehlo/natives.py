"""Ops that StableHLO has and TOSA lacks."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Lowerings, Site
from torchopt._backends.lowerings import random_numbers
from torchopt._backends.lowerings.elementwise import signbit
from torchopt._core.facts.dtypes import BOOL, dtype_named
from torchopt._core.facts.sizes import broadcast_shapes
from torchopt._core.rewrite.decompositions import Declined

lowers = Lowerings(random_numbers.lowers)


@lowers("real", "real")
@lowers("imag", "imag")
def _part(kind: str, site: Site, x: Array) -> Array:
    return site.emit.op("stablehlo." + kind, [x], x.shape, site.dtype)


@lowers("tan")
def _tan(site: Site, x: Array) -> Array:
    return x.to(site.dtype).apply("tan")


@lowers("complex")
def _complex(site: Site, real: Array, imaginary: Array) -> Array:
    shape = broadcast_shapes(real.shape, imaginary.shape)
    return site.emit.op("stablehlo.complex", [real.broadcast(shape), imaginary.broadcast(shape)], shape, site.dtype)


@lowers("view.dtype")
def _bitcast(site: Site, x: Array, *_: Any) -> Array:
    if x.dtype is site.dtype:
        return x
    if x.dtype.bits != site.dtype.bits or any(dtype is BOOL or dtype.is_complex for dtype in (x.dtype, site.dtype)):
        raise Declined("only real numbers of equal width can be reinterpreted")
    return site.emit.op("stablehlo.bitcast_convert", [x], x.shape, site.dtype)


@lowers("signbit")
def _signbit(site: Site, x: Array) -> Array:
    if x.dtype.is_float and x.value is not None:
        x = site.emit.op("stablehlo.bitcast_convert", [x], x.shape, dtype_named(f"si{x.dtype.bits}"))
    return signbit(site, x)
