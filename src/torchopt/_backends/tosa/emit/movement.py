"""The array language as TOSA ops: constants and movement.

TOSA's shapes are constants, in which one size may be left open. A dynamic size is therefore kept as a *ruler*: a
vector of that many False values, made from a tensor that has the size, which broadcasting then hands on.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._backends.arrays.array import Array, static_shape
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.arrays.interface import Padding
from torchopt._backends.tosa.options import TosaOptions
from torchopt._core.facts.dtypes import BOOL, INT32, INT64, DType
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import INT64_RANGE, Atom, Dim, Size, Source, larger, product
from torchopt._core.facts.types import parse_type
from torchopt._core.ir.graph import Attr, Value
from torchopt._core.rewrite.decompositions import Declined

LONGEST_IOTA_CONSTANT = 256
_MOST_OPERANDS = 64
NEEDS_INT64 = "int64 needs version=1.1 and the extension int64"


def _in_32_bits(value: int) -> int:
    if value in INT64_RANGE:  # the ends of the range stand for "no limit"
        return value >> 32
    if not -(2**31) <= value < 2**31:
        raise Declined(f"the constant {value} needs 64 bits; {NEEDS_INT64}")
    return value


def axis_attribute(dim: int) -> dict[str, Any]:
    return {"axis": Attr(f"{dim} : i32")}


class Movement(Emitter):
    title = "TOSA"
    keeps_unsigned = False
    has_empty_tensors = False
    has_dynamic_kernels = False
    terminator = "tosa.yield"
    while_op = "tosa.while_loop"
    if_op = "tosa.cond_if"

    def __init__(self, options: TosaOptions) -> None:
        super().__init__(options.allow_non_finites)
        self.options = options
        self.conforms = bool(options.profiles)
        self.narrowed: dict[DType, DType] = {}

    def stored(self, dtype: DType) -> DType:
        return self.narrowed.get(dtype, dtype)

    def stored_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        return shape

    def extreme(self, kind: str, dtype: DType) -> Any:
        return super().extreme(kind, self.stored(dtype))

    def constant(self, values: Sequence[Any], shape: Sequence[Any], dtype: DType) -> Array:
        if (stored := self.stored(dtype)) is dtype:
            return super().constant(values, shape, dtype)
        values = list(map(_in_32_bits, values)) if dtype is INT64 else values
        return self.wrap(self.value_of(super().constant(values, shape, stored)), shape, dtype)

    def shape_operand(self, sizes: Sequence[Any]) -> Value:
        """A dynamic size becomes -1."""
        written = str([size if type(size) is int else -1 for size in sizes]) if sizes else ""

        def build() -> Value:
            attributes = {"values": Attr(f"dense<{written}> : tensor<{len(sizes)}xindex>")}
            return self.builder.create(
                "tosa.const_shape", [], [parse_type(f"!tosa.shape<{len(sizes)}>")], attributes
            ).result

        return self.once(written, build)

    def emit_constant(self, attribute: Any, shape: Sequence[int], dtype: DType) -> Array:
        if 0 in shape:
            raise Declined("TOSA has no empty tensors")
        return self.op("tosa.const", [], shape, dtype, {"values": attribute})

    def result_value(self, x: Array) -> Value:
        if not (x.is_empty and x.is_static):
            return self.value_of(x)
        if self.conforms:
            raise Declined("TOSA has no empty tensors")
        # No TOSA op gives an empty tensor, but the contract allows this constant.
        empty = Attr(f"dense<> : {self.type_of(x.shape, x.dtype)}")
        return self.value_of(self.op("arith.constant", [], x.shape, x.dtype, {"value": empty}))

    def emit_retype(self, x: Array, shape: Sequence[Dim | None]) -> Array:
        if self.conforms:
            sizes = [new if type(new) is int else own for own, new in zip(x.shape, shape)]
            return self.op("tosa.reshape", [x, self.shape_operand(self.stored_shape(sizes))], shape, x.dtype)
        return self.op("tensor.cast", [self.result_value(x)], shape, x.dtype)

    def reshape_as_stored(self, x: Array, shape: Sequence[Dim]) -> Array:
        static = static_shape(shape)
        if static.count(None) == 1 and static == static_shape(x.shape):
            return self.assume(x, shape)
        if static.count(None) > 1:
            raise self._not_a_size()
        if None in static and x.is_static:  # the open size follows from the others
            open_ = static.index(None)
            shape = replaced(shape, open_, x.numel // product(replaced(shape, open_)))
        return self.op("tosa.reshape", [x, self.shape_operand(self.stored_shape(shape))], shape, x.dtype)

    def with_rank(self, x: Array, rank: int) -> Array:
        return x.reshape([1] * (rank - x.rank) + list(x.shape))

    def emit_permute(self, x: Array, order: Sequence[int], shape: Sequence[Dim]) -> Array:
        return self.op("tosa.transpose", [x], shape, x.dtype, {"perms": Attr(f"array<i32: {str(list(order))[1:-1]}>")})

    def tile(self, x: Array, shape: Sequence[Dim]) -> Array:
        if x.is_static:
            tiled = [want if type(want) is int else have for have, want in zip(x.shape, shape)]
            if tiled != list(x.shape):
                multiples = [want // have for have, want in zip(x.shape, tiled)]
                x = self.op("tosa.tile", [x, self.shape_operand(multiples)], tiled, x.dtype)
        for dim, want in enumerate(shape):
            if x.shape[dim] != want:
                x = self._stretch(x, dim, want)
        return x

    def _stretch(self, x: Array, dim: int, length: Dim) -> Array:
        zeros = self.ruler(length).along(dim, x.rank).to(x.dtype)
        # Subtracting keeps the sign of a zero.
        return self.emit_binary("or" if x.dtype is BOOL else "sub", x, zeros, replaced(x.shape, dim, length))

    def ruler(self, length: Dim) -> Array:
        if not isinstance(length, Size):
            return self.constant([False], [length], BOOL)
        if length.source is not None and length.source.dim is not None:
            return self._ruler_of(length.source)
        constant = length.terms.get((), 0)
        parts = [self._ruler_of_term(atoms, factor) for atoms, factor in length.terms.items() if atoms]
        whole = self.concat([*parts, self.full([max(constant, 0)], False, BOOL)], 0)
        return self.assume(whole.narrow(0, -constant, whole.shape[0] + constant) if constant < 0 else whole, [length])

    def _ruler_of(self, source: Source) -> Array:
        x, dim = source
        assert dim is not None
        for other, size in enumerate(x.shape):
            if other != dim and size != 1:
                x = x.narrow(other, 0, 1)
        line = x.reshape([x.shape[dim]])
        return line ^ line if line.dtype is BOOL else line > line

    def _ruler_of_term(self, atoms: Sequence[Atom], factor: int) -> Array:
        if factor < 0:
            raise self._not_a_size()
        whole = self._ruler_of_atom(atoms[0])
        for part in [*map(self._ruler_of_atom, atoms[1:]), *([self.ruler(factor)] if factor > 1 else [])]:
            whole = (whole.along(0, 2) | part.along(1, 2)).reshape([whole.numel * part.numel])
        return whole

    def _ruler_of_atom(self, atom: Atom) -> Array:
        first, *rest = atom.operands
        if atom.kind == "read" and first.dim is not None:
            return self._ruler_of(first)
        if atom.kind == "broadcast":
            return self.ruler(first) | self.ruler(rest[0])
        if atom.kind == "max" and rest[0] == 0:  # no tensor is empty in TOSA
            return self.ruler(first)
        raise self._not_a_size()

    def _not_a_size(self) -> Declined:
        return Declined("a size of its result depends on data, which TOSA cannot express; use another target")

    def emit_size(self, x: Array, dim: Any) -> Array:
        return self.reduce("add", (~self._ruler_of(Source(x, dim))).to(INT32), [0], keep=False).to(INT64)

    def slice(self, x: Array, dim: int, start: Dim, length: Dim, step: Dim) -> Array:
        size = x.shape[dim]
        if step == 1 and type(start) is int and (type(length) is int or length == size - start):
            starts, shape = replaced([0] * x.rank, dim, start), replaced(x.shape, dim, length)
            return self.op("tosa.slice", [x, self.shape_operand(starts), self.shape_operand(shape)], shape, x.dtype)
        if step == 1 and type(cut := size - length) is int and type(start) is int:
            # A slice can leave only its end open, so cut from the other side.
            tail = self.reverse(self.reverse(x, [dim]).narrow(dim, cut - start, length + start), [dim])
            return tail.narrow(dim, start, length)
        if all(type(n) is int for n in (start, length, step, size)):
            padded = x.pad(dim, 0, larger(start + length * step - size, 0)).narrow(dim, start, length * step)
            rows = padded.reshape(replaced(x.shape, dim, length, step))
            return rows.narrow(dim + 1, 0, 1).squeeze(dim + 1)
        return self.take(x, dim, self.iota(length, INT32) * step + start)

    def emit_concat(self, parts: Sequence[Array], dim: int, shape: Sequence[Dim]) -> Array:
        if len(parts) > _MOST_OPERANDS:
            starts = range(0, len(parts), _MOST_OPERANDS)
            return self.concat([self.concat(parts[at : at + _MOST_OPERANDS], dim) for at in starts], dim)
        if (
            self.conforms and parts[0].dtype.bits == 16 and parts[0].dtype.is_integral
        ):  # CONCAT takes it only from 1.1 on
            return self.concat([x.to(INT32) for x in parts], dim).to(parts[0].dtype)
        inferred = shape if all(type(x.shape[dim]) is int for x in parts) else replaced(shape, dim, None)
        return self.assume(self.op("tosa.concat", parts, inferred, parts[0].dtype, axis_attribute(dim)), shape)

    def emit_reverse(self, x: Array, dims: Sequence[int]) -> Array:
        for dim in dims:
            x = self.op("tosa.reverse", [x], x.shape, x.dtype, axis_attribute(dim))
        return x

    def emit_pad(self, x: Array, padding: Padding, fill: Array, shape: Sequence[Dim]) -> Array:
        amounts = self.shape_operand([amount for pair in padding for amount in pair])
        return self.op("tosa.pad", [x, amounts, fill.reshape([1])], shape, x.dtype)

    def emit_iota(self, length: Dim, dtype: DType) -> Array:
        if isinstance(length, Size):
            return self._count_along(length).to(dtype)
        if length <= LONGEST_IOTA_CONSTANT:
            return self.constant(range(length), [length], dtype)
        # A longer one is put together from its digits, so that the IR does not grow with it.
        base = LONGEST_IOTA_CONSTANT
        rows = -(-length // base)
        grid = self.iota(rows, INT32).along(0, 2) * base + self.iota(base, INT32).along(1, 2)
        return grid.reshape([rows * base]).narrow(0, 0, length).to(dtype)

    def _count_along(self, length: Size) -> Array:
        """Each trip shifts the counts along by a block, because TOSA can shift only by a constant."""
        base = LONGEST_IOTA_CONSTANT
        zeros = self.ruler(length).to(INT32)
        total = self.array(length, INT32)

        def step(done: Array, counts: Array) -> list[Array]:
            shifted = self.concat([self.iota(base, INT32), counts + base], 0)
            return [done + base, shifted.narrow(0, 0, length)]

        return self.repeat(lambda done, _: done < total, step, [self.array(0, INT32), zeros])[1]
