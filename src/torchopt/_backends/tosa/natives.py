"""Ops that TOSA treats in a way of its own."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Lowerings, Site
from torchopt._rewrite.decompositions import Declined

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
def _complex(site: Site, x: Array, *_: Any) -> Array:
    return x  # only `real` of a real tensor gets past the check of dtypes
