"""The array language as StableHLO ops. Elementwise ops and movement are here, and the others in `structured`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from torchopt._backends.arrays import iree_math
from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.buffers import apart_from
from torchopt._backends.arrays.emitter import Emitter, int_array
from torchopt._backends.arrays.erf import erf
from torchopt._backends.arrays.interface import Padding
from torchopt._backends.stablehlo import structured
from torchopt._backends.stablehlo.options import StablehloOptions
from torchopt._core.facts.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, widened
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, broadcast_shapes, follows_from_shapes, larger
from torchopt._core.facts.types import parse_type
from torchopt._core.ir.graph import Attr, Value
from torchopt._core.rewrite.decompositions import Declined

_NAMES = {
    "neg": "negate", "exp": "exponential", "expm1": "exponential_minus_one", "log1p": "log_plus_one", "sin": "sine",
    "cos": "cosine", "sigmoid": "logistic", "round": "round_nearest_even", "sub": "subtract", "mul": "multiply",
    "div": "divide", "rem": "remainder", "pow": "power", "min": "minimum", "max": "maximum", "shl": "shift_left",
}  # fmt: skip
_INEXACT_ON_IREE = ("sin", "cos", "log1p", "expm1")


def _is_static(sizes: Sequence[Any]) -> bool:
    return all(type(size) is int for size in sizes)


class StablehloEmitter(Emitter):
    title = "StableHLO"
    keeps_unsigned = True
    has_empty_tensors = True
    has_dynamic_kernels = True
    terminator = "stablehlo.return"
    while_op = "stablehlo.while"
    if_op = "stablehlo.if"

    def __init__(self, options: StablehloOptions) -> None:
        super().__init__(options.allow_non_finites)
        self.is_portable, self.takes_resources = options.portable, not options.portable
        # Neither MLIR's lowering to linalg nor IREE takes all of StableHLO's own ops for dynamic shapes.
        self.use_tensor_ops = options.use_tensor_ops and not options.portable
        self.broadcasts: dict[Value | None, tuple[Array, Sequence[int]]] = {}

    emit_reduce = structured.reduce
    position_of = structured.position_of
    scan = structured.scan
    pool = structured.pool
    sort = structured.sort
    take = structured.take
    gather = structured.gather
    scatter = structured.scatter
    matmul = structured.matmul
    convolve = structured.convolve
    convolve_transposed = structured.convolve_transposed

    def vector(self, sizes: Sequence[Dim]) -> Array:
        """The sizes as one i64 tensor."""
        if _is_static(sizes):
            return self.constant(sizes, [len(sizes)], INT64)
        if self.is_portable and not all(map(follows_from_shapes, sizes)):
            raise Declined("a size depends on data, which XLA cannot compile; without portable=true, IREE can")
        return self.concat([self.array(size, INT64).reshape([1]) for size in sizes], 0)

    def emit_constant(self, attribute: Any, shape: Sequence[int], dtype: DType) -> Array:
        return self.op("stablehlo.constant", [], shape, dtype, {"value": attribute})

    def emit_retype(self, x: Array, shape: Sequence[Dim | None]) -> Array:
        return self.op("tensor.cast" if self.use_tensor_ops else "stablehlo.convert", [x], shape, x.dtype)

    def emit_size(self, x: Array, dim: Any) -> Array:
        if not self.use_tensor_ops:
            return self.op("stablehlo.get_dimension_size", [x], (), INT32, {"dimension": dim}).to(INT64)
        create, index = self.builder.create, parse_type("index")
        which = create("arith.constant", [], [index], {"value": Attr(f"{dim} : index")}).result
        size = create("tensor.dim", [self.value_of(x), which], [index]).result
        return self.op(
            "tensor.from_elements", create("arith.index_cast", [size], [parse_type("i64")]).results, (), INT64
        )

    def emit_convert(self, x: Array, dtype: DType) -> Array:
        if x.dtype.is_float and dtype.kind == "int" and dtype.bits < 32:
            x = x.to(INT32)  # PyTorch wraps what a narrow integer cannot hold
        if x.dtype is BFLOAT16 and dtype is FLOAT32 and not self.is_portable:
            return iree_math.from_bfloat16(x)
        if x.dtype is FLOAT64 and dtype.kind == "int" and not (x.rank or self.is_portable):
            # IREE would compute a size on the host, which lacks this conversion. A reduction stays in a kernel.
            return self.reduce("max", x.broadcast([2]).to(dtype), [0], keep=False)
        return self.op("stablehlo.convert", [x], x.shape, dtype)

    def emit_unary(self, kind: str, x: Array) -> Array:
        if kind == "reciprocal":
            return 1 / x
        if kind == "neg" and not x.dtype.signed:
            return 0 - x
        if kind == "erf":
            return erf(x)
        if kind == "tan" and not self.is_portable:
            raise Declined("")  # IREE's is inexact; the decomposition divides a sine by a cosine
        if self.is_portable or kind not in _INEXACT_ON_IREE:
            return self._function(kind, x)
        return iree_math.unary(kind, x.to(widened(x.dtype)), self._function).to(x.dtype)

    def bitcast(self, x: Array, dtype: DType) -> Array:
        return self.op("stablehlo.bitcast_convert", [x], x.shape, dtype)

    def _function(self, kind: str, x: Array) -> Array:
        return self.op("stablehlo." + _NAMES.get(kind, kind), [x], x.shape, x.dtype)

    def emit_binary(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        if kind == "pow" and a.dtype.is_integral:
            return self._integer_power(a.broadcast(shape), b.broadcast(shape))
        if kind in ("pow", "atan2") and not self.is_portable:
            function, wide = iree_math.power if kind == "pow" else iree_math.arctangent, widened(a.dtype)
            return function(a.to(wide), b.to(wide), partial(self._arithmetic, kind)).to(a.dtype).broadcast(shape)
        return self._arithmetic(kind, a, b, shape)

    def _arithmetic(self, kind: str, a: Array, b: Array, shape: Sequence[Dim] | None = None) -> Array:
        shape = broadcast_shapes(a.shape, b.shape) if shape is None else shape
        if kind == "shr":
            kind = "shift_right_arithmetic" if a.dtype.signed else "shift_right_logical"
        return self.op("stablehlo." + _NAMES.get(kind, kind), [a.broadcast(shape), b.broadcast(shape)], shape, a.dtype)

    def _integer_power(self, base: Array, exponent: Array) -> Array:
        """XLA and MLIR read only six bits of an exponent, so it is taken in digits of five bits."""
        result, raised = self._arithmetic("pow", base, exponent & 31), base
        for place in range(5, base.dtype.bits, 5):
            raised = self._arithmetic("pow", raised, self.array(32, base.dtype))
            result = result * self._arithmetic("pow", raised, self.binary("shr", exponent, place) & 31)
        # Only the powers of 1 and -1 are whole for a negative exponent, and they depend on its last bit alone.
        return ((exponent < 0) & abs(base).ne(1)).where(0, result) if base.dtype.signed else result

    def emit_compare(self, kind: str, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        if a.value and a.value is b.value and a.dtype.is_integral:  # IREE would fold it to a constant of dynamic shape
            return self.full(shape, kind in ("eq", "le", "ge"), BOOL)
        if a.dtype is BOOL and kind not in ("eq", "ne"):
            a, b = a.to(INT32), b.to(INT32)
        order = "FLOAT" if not a.dtype.is_integral else "SIGNED" if a.dtype.signed else "UNSIGNED"
        attributes = {
            "comparison_direction": Attr(f"#stablehlo<comparison_direction {kind.upper()}>"),
            "compare_type": Attr(f"#stablehlo<comparison_type {order}>"),
        }
        return self.op("stablehlo.compare", [a.broadcast(shape), b.broadcast(shape)], shape, BOOL, attributes)

    def emit_select(self, condition: Array, a: Array, b: Array, shape: Sequence[Dim]) -> Array:
        return self.op("stablehlo.select", [x.broadcast(shape) for x in (condition, a, b)], shape, a.dtype)

    def emit_reshape(self, x: Array, shape: Sequence[Dim]) -> Array:
        if _is_static(shape):
            return self.op("stablehlo.reshape", [x], shape, x.dtype)
        if (dims := _positions_among(x.shape, shape)) is not None:
            return self._broadcast_in_dim(x, dims, shape)
        name = "tensor.reshape" if self.use_tensor_ops else "stablehlo.dynamic_reshape"
        return self.op(name, [x, self.vector(shape)], shape, x.dtype)

    def emit_permute(self, x: Array, order: Sequence[int], shape: Sequence[Dim]) -> Array:
        return self.op("stablehlo.transpose", [x], shape, x.dtype, {"permutation": int_array(order)})

    def emit_broadcast(self, x: Array, shape: Sequence[Dim]) -> Array:
        return self._broadcast_in_dim(x, range(len(shape) - x.rank, len(shape)), shape)

    def _broadcast_in_dim(self, x: Array, dims: Sequence[int], shape: Sequence[Dim]) -> Array:
        if x.value in self.broadcasts:  # MLIR would merge the two, and forget which sizes are known to be equal
            x, inner = self.broadcasts[x.value]
            dims = [dims[dim] for dim in inner]
        attributes = {"broadcast_dimensions": int_array(dims)}
        if x.is_static and _is_static(shape):
            return self.op("stablehlo.broadcast_in_dim", [x], shape, x.dtype, attributes)
        # A dynamic size that is in neither list may be 1 at run time, and is then broadcast as PyTorch would.
        same = [own for own, dim in enumerate(dims) if x.shape[own] == shape[dim]]
        attributes["known_nonexpanding_dimensions"] = int_array(same)
        attributes["known_expanding_dimensions"] = int_array(
            [d for d, n in enumerate(x.shape) if n == 1 and d not in same]
        )
        result = self.op("stablehlo.dynamic_broadcast_in_dim", [x, self.vector(shape)], shape, x.dtype, attributes)
        self.broadcasts[result.value] = x, dims
        return result

    def emit_narrow(self, x: Array, dim: int, start: Dim, length: Dim, step: Dim) -> Array:
        shape, starts = replaced(x.shape, dim, length), replaced([0] * x.rank, dim, start)
        limits = replaced(x.shape, dim, start + (length - 1) * step + 1)
        steps = replaced([1] * x.rank, dim, step)
        if _is_static([*starts, *limits, *steps]) and x.is_static:
            attributes = {"start_indices": starts, "limit_indices": limits, "strides": steps}
            return self.op("stablehlo.slice", [x], shape, x.dtype, {k: int_array(v) for k, v in attributes.items()})
        if _is_static(shape) and step == 1:
            operands = [x, *(self.array(index, INT64) for index in starts)]
            return self.op("stablehlo.dynamic_slice", operands, shape, x.dtype, {"slice_sizes": int_array(shape)})
        if self.is_portable and not follows_from_shapes(start):
            return self.take(x, dim, self.iota(length, INT64) * step + start)
        if step != 1:  # the limit must not come before the start when nothing is taken
            limits = replaced(limits, dim, larger(limits[dim], start))
        return self.op("stablehlo.real_dynamic_slice", [x, *map(self.vector, (starts, limits, steps))], shape, x.dtype)

    def overwrite(self, x: Array, dim: int, start: Dim, source: Array) -> Array:
        if not (x.is_static and source.is_static):
            return super().overwrite(x, dim, start, source)
        starts = [self.array(index, INT64) for index in replaced([0] * x.rank, dim, start)]
        x = x if self.is_portable else apart_from(source, x)
        return self.op("stablehlo.dynamic_update_slice", [x, source, *starts], x.shape, x.dtype)

    def emit_concat(self, parts: Sequence[Array], dim: int, shape: Sequence[Dim]) -> Array:
        inferred = shape if _is_static([x.shape[dim] for x in parts]) else replaced(shape, dim, None)
        return self.assume(self.op("stablehlo.concatenate", parts, inferred, parts[0].dtype, {"dimension": dim}), shape)

    def emit_reverse(self, x: Array, dims: Sequence[int]) -> Array:
        return self.op("stablehlo.reverse", [x], x.shape, x.dtype, {"dimensions": int_array(dims)})

    def emit_pad(self, x: Array, padding: Padding, fill: Array, shape: Sequence[Dim]) -> Array:
        attributes = {
            "edge_padding_low": int_array([before for before, _ in padding]),
            "edge_padding_high": int_array([after for _, after in padding]),
            "interior_padding": int_array([0] * x.rank),
        }
        return self.op("stablehlo.pad", [x, fill], shape, x.dtype, attributes)

    def emit_iota(self, length: Dim, dtype: DType) -> Array:
        return self.iota_along(0, [length], dtype)

    def iota_along(self, dim: int, shape: Sequence[Dim], dtype: DType) -> Array:
        if _is_static(shape):
            return self.op("stablehlo.iota", [], shape, dtype, {"iota_dimension": dim})
        if len(shape) > 1:
            return self._broadcast_in_dim(self.iota_along(0, [shape[dim]], dtype), [dim], shape)
        return self.op("stablehlo.dynamic_iota", [self.vector(shape)], shape, dtype, {"iota_dimension": dim})


def _positions_among(sizes: Sequence[Any], shape: Sequence[Any]) -> list[int] | None:
    """Where each of `sizes` is in `shape`, if that only adds dimensions of size 1."""
    positions: list[int] = []
    for dim, size in enumerate(shape):
        if len(positions) < len(sizes) and size == sizes[len(positions)]:
            positions.append(dim)
        elif size != 1:
            return None
    return positions if len(positions) == len(sizes) else None
