"""Without profiles: the dynamic sizes that TOSA 1.0 cannot express, as ops of the tensor dialect.

MLIR's lowering of TOSA takes these, and does not take the shape ops of 1.1.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from torchopt._backends.arrays.array import Array, static_shape
from torchopt._backends.tosa.emit.layout import TosaEmitter
from torchopt._core.facts.dtypes import BOOL
from torchopt._core.facts.sizes import Atom, Dim, Size, follows_from_shapes
from torchopt._core.facts.types import parse_type
from torchopt._core.ir.graph import Attr, Value
from torchopt._core.rewrite.decompositions import Declined

_OF_ATOMS = {"floordiv": "floordivsi", "min": "minsi", "max": "maxsi", "broadcast": "maxsi", "mul": "muli"}


class WithTensorOps(TosaEmitter):
    def _scalar(self, name: str, *operands: Value, type_: str = "index", **attributes: Any) -> Value:
        return self.builder.create(name, operands, [parse_type(type_)], attributes).result

    def _index(self, size: Dim) -> Value:
        if not isinstance(size, Size):
            return self._scalar("arith.constant", value=Attr(f"{size} : index"))
        if not follows_from_shapes(size):
            raise self._not_a_size()
        terms = [
            reduce(lambda a, b: self._scalar("arith.muli", a, b), map(self._index_of_atom, atoms), self._index(factor))
            for atoms, factor in size.terms.items()
        ]
        return reduce(lambda a, b: self._scalar("arith.addi", a, b), terms)

    def _index_of_atom(self, atom: Atom) -> Value:
        if atom.kind != "read":
            return self._scalar("arith." + _OF_ATOMS[atom.kind], *map(self._index, atom.operands))
        holder, dim = atom.operands[0]
        return self._scalar("tensor.dim", self.value_of(holder), self._index(dim))

    def reshape_as_stored(self, x: Array, shape: Sequence[Dim]) -> Array:
        if static_shape(shape).count(None) < 2:
            return super().reshape_as_stored(x, shape)
        each = (self._scalar("arith.index_cast", self._index(size), type_="i64") for size in shape)
        sizes = self._scalar("tensor.from_elements", *each, type_=f"tensor<{len(shape)}xi64>")
        return self.op("tensor.reshape", [x, sizes], shape, x.dtype)

    def ruler(self, length: Dim) -> Array:
        try:
            return super().ruler(length)
        except Declined:
            false = self._scalar("arith.constant", type_="i1", value=False)
            return self.op("tensor.splat", [false, self._index(length)], [length], BOOL)
