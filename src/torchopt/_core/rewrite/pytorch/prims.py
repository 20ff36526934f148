"""Aten equivalents of the ops that PyTorch's decompositions end in and that backend form lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.schemas import find_schema
from torchopt._core.rewrite.handles import Tensor

if TYPE_CHECKING:
    from torchopt._core.rewrite.builder import Builder

# Where aten has the same operands under another name than the primitive's own.
_RENAMED = {
    "prims.bessel_i0": "i0", "prims.bessel_i0e": "special_i0e", "prims.bessel_i1": "special_i1",
    "prims.bessel_i1e": "special_i1e", "prims.bessel_j0": "special_bessel_j0", "prims.bessel_j1": "special_bessel_j1",
    "prims.erf_inv": "erfinv", "prims.erfcx": "special_erfcx", "prims.ndtri": "special_ndtri",
    "prims.spherical_bessel_j0": "special_spherical_bessel_j0", "prims.zeta": "special_zeta", "prims.rev": "flip",
    "prims.transpose": "permute", "prims.reshape": "view", "prims.pow": "pow.Tensor_Tensor",
    "prims.shift_left": "bitwise_left_shift.Tensor", "prims.shift_right_arithmetic": "bitwise_right_shift.Tensor",
    "prims.where": "where.self", "prims.fill": "fill.Scalar", "prims.collapse_view": "flatten.using_ints",
    "prims.view_of_dtype": "view.dtype", "prims.conj": "_conj", "aten._local_scalar_dense": "item",
    "aten._neg_view": "neg", "aten._unsafe_index.Tensor": "index.Tensor", "aten._unsafe_index_put": "index_put",
}  # fmt: skip
_SAME_NAME = (
    "abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor cat ceil "
    "conj_physical cos cosh digamma eq erf erfc exp exp2 expm1 floor fmax fmin fmod frexp gcd ge gt hypot igamma "
    "igammac imag isfinite item le lgamma log log10 log1p log2 lt maximum minimum mul ne neg nextafter real "
    "reciprocal remainder round rsqrt scalar_tensor sign signbit sin sinh sqrt sub tan tanh trunc as_strided "
    "as_strided_scatter"
)


def aten_name(name: str) -> str:
    """The aten op that takes the same arguments as `name`, or else `name` itself."""
    if name in _RENAMED:
        return "aten." + _RENAMED[name]
    namespace, _, base = name.partition(".")
    if namespace == "prims" and base in _SAME_NAME.split():
        return f"aten.{base}.Tensor" if find_schema(f"aten.{base}.Tensor") else f"aten.{base}"
    return name


def _same(aten: Builder, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x


def _divide(aten: Builder, *operands: Any) -> Tensor:
    dtype = next(x.dtype for x in operands if isinstance(x, Tensor))
    a, b = (x if isinstance(x, Tensor) else aten.full([], x, dtype=dtype) for x in operands)
    return aten.div(a, b, rounding_mode="trunc") if dtype.is_integral else aten.div(a, b)


def _broadcast(aten: Builder, x: Tensor, shape: list[Any], kept: list[int]) -> Tensor:
    for dim in range(len(shape)):
        if dim not in kept:
            x = x.unsqueeze(dim)
    return x.broadcast_to(shape)


def _extreme(name: str) -> Callable[..., Tensor]:
    def build(aten: Builder, x: Tensor, dims: list[int] | None, **_: Any) -> Tensor:
        return x if dims == [] else aten.op(name, x, dims or [])

    return build


def _empty(aten: Builder, shape: list[Any], *_: Any, dtype: int, **__: Any) -> Tensor:
    return aten.full(shape, 0, dtype=dtypes.BY_CODE[dtype])


def _split_with_sizes(aten: Builder, x: Tensor, sizes: list[Any], dim: int = 0) -> list[Tensor]:
    parts, start = [], 0
    for size in sizes:
        parts.append(aten.slice(x, dim, start, start := start + size))
    return parts


def _split(aten: Builder, x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    return [aten.slice(x, dim, start, start + size) for start in range(0, x.size(dim) or 1, size or 1)]


def _unbind(aten: Builder, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [aten.select(x, dim, index) for index in range(x.size(dim))]


BUILDERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["prims.clone", "prims.view_of", "prims.copy_strided", "prims.device_put"], _same),
    **dict.fromkeys(["aten.alias", "aten.detach", "aten.clone", "aten.lift_fresh", "aten.lift_fresh_copy"], _same),
    **dict.fromkeys(["prims.empty", "prims.empty_strided", "prims.empty_permuted"], _empty),
    "prims.div": _divide,
    "prims.broadcast_in_dim": _broadcast,
    "prims.amax": _extreme("aten.amax"),
    "prims.amin": _extreme("aten.amin"),
    "aten.split_with_sizes": _split_with_sizes,
    "aten.split.Tensor": _split,
    "aten.unbind.int": _unbind,
}
