"""Sizes and conditions as ops on `!torch.int`."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from torchopt._core.facts import sizes, types
from torchopt._core.facts.conditions import Condition
from torchopt._core.facts.sizes import Atom, Dim, Size
from torchopt._core.facts.types import Type
from torchopt._core.ir.graph import Operand, Value

Emit = Callable[[str, list[Operand], Type], Value]


def build_size(emit: Emit, size: Dim) -> Operand:
    """Each symbol is read from its source, which must be a `Value` in scope."""
    if not isinstance(size, Size):
        return size

    def combine(name: str) -> Callable[[Operand, Operand], Operand]:
        return lambda a, b: emit(f"torch.{name}.int", [a, b], types.INT)

    def build_atom(atom: Atom) -> Operand:
        if atom.kind == "read":
            holder, dim = atom.operands[0]
            return holder if dim is None else combine("aten.size")(holder, dim)
        a, b = (build_size(emit, operand) for operand in atom.operands)
        if atom.kind != "broadcast":
            return combine(("prim." if atom.kind in ("min", "max") else "aten.") + atom.kind)(a, b)
        # The larger one, unless the smaller is 0.
        return combine("aten.mul")(combine("prim.max")(a, b), combine("prim.min")(combine("prim.min")(a, b), 1))

    terms = [
        reduce(combine("aten.mul"), [*map(build_atom, atoms), *[factor] * (factor != 1 or not atoms)])
        for atoms, factor in sorted(sizes.terms_of(size).items(), key=lambda term: not term[0])
    ]
    return reduce(combine("aten.add"), terms)


def build_condition(emit: Emit, condition: Condition) -> Value:
    operands = [build_size(emit, condition.left), build_size(emit, condition.right)]
    return emit(f"torch.aten.{condition.relation}.int", operands, types.BOOL)
