"""Ops that linalg, or a dialect that goes with it, has a form of its own for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Lowerings, Site, axis, known
from torchopt._backends.arrays.registry import lowers as shared_lowerings
from torchopt._backends.linalg import kernels
from torchopt._backends.linalg.control_flow import COPIES
from torchopt._backends.linalg.emitter import LinalgEmitter
from torchopt._backends.linalg.scalars import INDEX
from torchopt._backends.lowerings import random_numbers
from torchopt._backends.lowerings.elementwise import float_function, promoted
from torchopt._backends.lowerings.reductions import expect_in_range
from torchopt._backends.lowerings.scalars import number_function
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import BOOL, UINT8
from torchopt._core.rewrite.decompositions import Declined

lowers = Lowerings(random_numbers.lowers | kernels.lowers)


def _emitter(site: Site) -> LinalgEmitter:
    assert isinstance(site.emit, LinalgEmitter)
    return site.emit


for _kind in ("exp2", "log2", "asin", "acos", "atan"):  # IREE lacks the others, or is wrong on part of their range
    lowers.pointwise(_kind, _kind)(float_function)
for _kind in ("exp2", "log2", "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"):
    lowers(f"{_kind}.int {_kind}.float {_kind}.Scalar", _kind)(number_function)


@lowers.pointwise("copysign.Tensor copysign.Scalar")
def _copysign(site: Site, a: Array, b: Any) -> Array:
    return site.emit.binary("copysign", *promoted(site, a, b))


@lowers.pointwise("signbit")
def _signbit(site: Site, x: Array) -> Array:
    if x.dtype.is_float:
        x = site.emit.bitcast(x, dtypes.dtype_named(f"si{x.dtype.bits}"))
    return x < 0


@lowers.pointwise("view.dtype")
def _bitcast(site: Site, x: Array, *_: Any) -> Array:
    if x.dtype.bits != site.dtype.bits or x.dtype.is_complex or site.dtype.is_complex:
        raise Declined(f"{x.dtype} and {site.dtype} are not real types of one width")
    if x.dtype.is_integral and site.dtype.is_integral:
        return x.to(site.dtype)
    return site.emit.bitcast(x, site.dtype)


@lowers.pointwise("complex", "complex.create")
@lowers.pointwise("real", "complex.re")
@lowers.pointwise("imag", "complex.im")
def _complex(name: str, site: Site, *operands: Array) -> Array:
    return _emitter(site).element(name, operands, site.dtype)


@lowers("clone")
def _clone(site: Site, x: Array, *_: Any) -> Array:
    return _emitter(site).copy(x) if COPIES in site.op.attributes else x


@lowers("sort")
def _sort(site: Site, x: Array, dim: Any, descending: Any) -> Sequence[Array | None]:
    """Equal integers cannot be told apart, so if nothing needs their order they are sorted alone."""
    emit = _emitter(site)
    if x.dtype is not dtypes.INT64 or not x.rank or x.is_empty or site.uses_result(1) or not emit.use_tm_tensor:
        return shared_lowerings[site.op.name](site, x, dim, descending)
    return emit.sorted_integers(x, axis(dim, x.rank), known(descending, "the direction")), None


@lowers("_int_mm")
def _widening_product(site: Site, a: Array, b: Array) -> Array:
    site.emit.expect("eq", a.shape[1], b.shape[0], "the inner sizes differ")
    if a.is_empty:
        raise Declined("")
    return _emitter(site).matmul(a, b, site.dtype)


@lowers("index.Tensor index.Tensor_hacked_twin")
def _index(site: Site, x: Array, indices: list[Array | None]) -> Array:
    """`tensor.extract` takes any number of indices, so they need not be folded into one."""
    emit = _emitter(site)
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if not given or any(index.dtype in (BOOL, UINT8) for index in given.values()):
        raise Declined("")  # its decomposition turns masks into positions
    for dim, index in given.items():
        expect_in_range(site, site.op.operands[1][dim], index, -x.shape[dim], x.shape[dim])
    common = emit.common_shape(list(given.values()))
    others = [dim for dim in range(x.rank) if dim not in given]
    # The indices' dimensions stand where the indexed ones stood if those are adjacent, and else in front.
    first = min(given) if max(given) - min(given) < len(given) else 0
    shape = [*(x.shape[dim] for dim in others[:first]), *common, *(x.shape[dim] for dim in others[first:])]
    inputs = [emit.spread(index, shape[: first + len(common)]) for index in given.values()]
    limits = {dim: emit.array(x.shape[dim], INDEX) for dim in given}

    def element(*found: Array) -> Array:
        position = dict(zip(others, emit.position([*range(first), *range(first + len(common), len(shape))])))
        for dim, index in zip(given, found):
            at = index.to(INDEX)
            position[dim] = emit.within((at < 0).where(at + limits[dim], at), limits[dim])
        return emit.extract(x, [position[dim] for dim in range(x.rank)])

    return emit.compute(shape, inputs, element)
