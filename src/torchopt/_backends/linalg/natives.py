"""Ops that linalg, or a dialect that goes with it, has a form of its own for."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import widened
from torchopt._backends.arrays.registry import Lowerings, Site, known
from torchopt._backends.builtin import builtin_tensor
from torchopt._backends.linalg.control_flow import COPIES
from torchopt._backends.linalg.scalars import INDEX
from torchopt._backends.linalg.windows import LinalgEmitter
from torchopt._backends.lowerings.elementwise import float_function, promoted
from torchopt._backends.lowerings.scalars import number_function
from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import BOOL, INT64, UINT8, UINT64
from torchopt._core.ir.graph import Attr, Op
from torchopt._core.rewrite.decompositions import Declined

_SEED = "global_seed"
_GOLDEN = 0x9E3779B97F4A7C15

lowers = Lowerings()


def _emitter(site: Site) -> LinalgEmitter:
    assert isinstance(site.emit, LinalgEmitter)
    return site.emit


for _kind in ("exp2", "log2", "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"):
    if _kind != "log10":  # IREE's kernels have no library with it
        lowers.pointwise(_kind, _kind)(float_function)
    lowers(f"{_kind}.int {_kind}.float {_kind}.Scalar", _kind)(number_function)


@lowers.pointwise("copysign.Tensor copysign.Scalar")
def _copysign(site: Site, a: Array, b: Any) -> Array:
    return site.emit.binary("copysign", *promoted(site, a, b))


@lowers.pointwise("signbit")
def _signbit(site: Site, x: Array) -> Array:
    if x.dtype.is_float:
        x = _emitter(site).element("arith.bitcast", [x], dtypes.dtype_named(f"si{x.dtype.bits}"))
    return x < 0


@lowers.pointwise("view.dtype")
def _bitcast(site: Site, x: Array, *_: Any) -> Array:
    if x.dtype.bits != site.dtype.bits or x.dtype.is_complex or site.dtype.is_complex:
        raise Declined(f"{x.dtype} and {site.dtype} are not real types of one width")
    if x.dtype.is_integral and site.dtype.is_integral:
        return x.to(site.dtype)
    return _emitter(site).element("arith.bitcast", [x], site.dtype)


@lowers.pointwise("complex", "complex.create")
@lowers.pointwise("real", "complex.re")
@lowers.pointwise("imag", "complex.im")
def _complex(name: str, site: Site, *operands: Array) -> Array:
    return _emitter(site).element(name, operands, site.dtype)


@lowers("clone")
def _clone(site: Site, x: Array, *_: Any) -> Array:
    return _emitter(site).copy(x) if COPIES in site.op.attributes else x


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
            position[dim] = emit.checked_index((at < 0).where(at + limits[dim], at), limits[dim])
        return emit.extract(x, [position[dim] for dim in range(x.rank)])

    return emit.compute(shape, inputs, element)


@lowers("uniform")
def _uniform(site: Site, x: Array, low: Any, high: Any, generator: Any) -> Array:
    """Hashes each element's position with a seed that every call advances (SplitMix64)."""
    if known(generator, "the generator") is not None:
        raise Declined("a torch.Generator has no counterpart at run time")
    emit, dtype = _emitter(site), widened(x.dtype)
    seed = _next_seed(site)
    # As many random bits as the dtype holds exactly, so that rounding never reaches `high`.
    bits = {dtypes.FLOAT64: 53, dtypes.FLOAT32: 24, dtypes.FLOAT16: 11}.get(x.dtype, 8)

    def element() -> Array:
        flat = emit.array(0, INDEX)
        for size, at in zip(x.shape, emit.position(range(x.rank))):
            flat = at + flat * size if flat.value else at
        unit = emit.binary("shr", _mix(seed + flat.to(UINT64) * _GOLDEN), 64 - bits).to(dtype) * 2.0**-bits
        return (unit * (emit.array(high, dtype) - low) + low).to(x.dtype)

    return emit.compute(x.shape, [], element)


def _mix(state: Array) -> Array:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state.emitter.binary("shr", state, shift)) * factor
    return state


def _next_seed(site: Site) -> Array:
    """Reads and advances the module's seed, which is the global that the library's lowerings use too."""
    emit, root, type_ = _emitter(site), site.op, builtin_tensor((), INT64)
    while root.parent is not None:
        root = root.parent
    top = root.regions[0]
    if not any(op.attributes.get("sym_name") == _SEED for op in top):
        attributes = {
            "sym_name": _SEED, "sym_visibility": "private", "type": Attr(type_.text), "is_mutable": Attr("unit"),
            "value": Attr(f"dense<0> : {type_}"),
        }  # fmt: skip
        top.insert(Op("ml_program.global", [], (), root.loc, attributes), top.first)
    symbol = {"global": Attr("@" + _SEED)}
    stored = emit.op("ml_program.global_load", [], (), UINT64, symbol)
    following = emit.extract(stored, []) + _GOLDEN
    advanced = emit.op("tensor.insert", [emit.scalar(following), stored], (), UINT64)
    emit.builder.create("ml_program.global_store", [advanced.value], (), dict(symbol))
    return _mix(following)
