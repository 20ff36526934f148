"""Dynamic sizes as the shape ops of TOSA 1.1, which `tosa-infer-shapes` resolves once the inputs' sizes are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._backends.arrays.array import Array, static_shape
from torchopt._backends.arrays.sequences import comes_first
from torchopt._backends.tosa.emit.layout import TosaEmitter
from torchopt._backends.tosa.emit.movement import LONGEST_IOTA_CONSTANT, axis_attribute
from torchopt._core.facts.dtypes import BOOL, INT32, INT64, DType
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Atom, Dim, Size, bounds, follows_from_shapes, from_terms, smaller, terms_of
from torchopt._core.facts.types import parse_type
from torchopt._core.ir.graph import Value

_OF_ATOMS = {"floordiv": "div_floor", "broadcast": "max"}  # no tensor is empty


class WithShapeOps(TosaEmitter):
    has_dynamic_padding = True

    def shape_operand(self, sizes: Sequence[Any]) -> Value:
        if all(type(size) is int for size in sizes):
            return super().shape_operand(sizes)
        parts = list(map(self._shape_of, sizes))
        return parts[0] if len(parts) == 1 else self._shape_op("concat", parts, len(parts))

    def _shape_op(self, name: str, operands: list[Value], rank: int = 1) -> Value:
        return self.builder.create(f"tosa.{name}_shape", operands, [parse_type(f"!tosa.shape<{rank}>")]).result

    def _shape_of(self, size: Dim) -> Value:
        if not isinstance(size, Size):
            return super().shape_operand([size])
        if not follows_from_shapes(size):
            raise self._not_a_size()
        total = None
        # What is added comes first, since no shape may be negative.
        for atoms, factor in sorted(size.terms.items(), key=lambda term: term[1] < 0):
            term, *rest = [
                *map(self._shape_of_atom, atoms),
                *[self._shape_of(abs(factor))] * (abs(factor) != 1 or not atoms),
            ]
            for other in rest:
                term = self._shape_op("mul", [term, other])
            if total is None and factor < 0:
                total = self._shape_of(0)
            total = term if total is None else self._shape_op("add" if factor > 0 else "sub", [total, term])
        assert total is not None
        return total

    def _shape_of_atom(self, atom: Atom) -> Value:
        if atom.kind == "read":
            holder, dim = atom.operands[0]
            one = [parse_type("!tosa.shape<1>")]
            return self.builder.create("tosa.dim", [self.value_of(holder)], one, axis_attribute(dim)).result
        a, b = atom.operands
        if atom.kind == "floordiv" and type(b) is int and b > 0 and bounds(a)[0] < 0:
            # The dividend must not be negative, so whole multiples of what it subtracts are added first.
            shift = from_terms({atoms: -(factor // b) for atoms, factor in terms_of(a).items() if factor < 0})
            quotient = self._shape_op("div_floor", [self._shape_of(a + shift * b), self._shape_of(b)])
            return self._shape_op("sub", [quotient, self._shape_of(shift)])
        return self._shape_op(_OF_ATOMS.get(atom.kind, atom.kind), [self._shape_of(a), self._shape_of(b)])

    def reshape_as_stored(self, x: Array, shape: Sequence[Dim]) -> Array:
        if static_shape(shape) == static_shape(x.shape) and static_shape(shape).count(None) == 1:
            return self.assume(x, shape)
        return self.op("tosa.reshape", [x, self.shape_operand(self.stored_shape(shape))], shape, x.dtype)

    def tile(self, x: Array, shape: Sequence[Dim]) -> Array:
        multiples = [1 if have == want else want if have == 1 else want // have for have, want in zip(x.shape, shape)]
        return self.op("tosa.tile", [x, self.shape_operand(multiples)], shape, x.dtype)

    def ruler(self, length: Dim) -> Array:
        return self.tile(self.constant([False], [1], BOOL), [length])

    def emit_size(self, x: Array, dim: Any) -> Array:
        ones = self.tile(self.constant([1], [1], INT32), [x.shape[dim]])
        return self.reduce("add", ones, [0], keep=False).to(INT64)

    def slice(self, x: Array, dim: int, start: Dim, length: Dim, step: Dim) -> Array:
        if step != 1 or not follows_from_shapes(start):
            return super().slice(x, dim, start, length, step)
        starts, shape = replaced([0] * x.rank, dim, start), replaced(x.shape, dim, length)
        return self.op("tosa.slice", [x, self.shape_operand(starts), self.shape_operand(shape)], shape, x.dtype)

    def emit_iota(self, length: Dim, dtype: DType) -> Array:
        if not isinstance(length, Size):
            return super().emit_iota(length, dtype)
        return self._digits(length, min(bounds(length)[1], 2**31)).to(dtype)

    def _digits(self, length: Dim, largest: int) -> Array:
        base = LONGEST_IOTA_CONSTANT
        if largest <= base:
            return self.iota(base, INT32).narrow(0, 0, length)
        rows = self._digits((length + base - 1) // base, -(-largest // base))
        width = smaller(length, base)
        grid = rows.along(0, 2) * base + self.iota(base, INT32).narrow(0, 0, width).along(1, 2)
        return grid.reshape([grid.numel]).narrow(0, 0, length)

    def sort_by_network(self, x: Array, dim: int, descending: bool) -> Sequence[Array]:
        """Along a dynamic size each element counts those before it, which needs no loop. `x` is a matrix of rows."""
        if isinstance(x.shape[dim], int):
            return super().sort_by_network(x, dim, descending)
        places = self.iota(x.shape[1], INT32)
        rows, columns = places.along(1, 3), places.along(2, 3)
        is_before = comes_first(x.unsqueeze(2), x.unsqueeze(1), rows, columns, descending)
        ranks = self.reduce("add", is_before.to(INT32), [1], keep=True)
        order = self.reduce("add", ranks.eq(rows).where(columns, 0), [2], keep=False)
        return self._gather_rows(x, order), order

    def trips_for(self, length: Dim) -> Dim:
        return min(bounds(length)[1], 2**29)  # no level has a longer tensor of four-byte elements
