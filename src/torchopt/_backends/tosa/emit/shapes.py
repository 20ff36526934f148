"""Shape operands: constants, or the shape ops of TOSA 1.1, which `tosa-infer-shapes` resolves once sizes are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchopt._backends.arrays.array import Array, static_shape
from torchopt._core.facts.dtypes import INT32
from torchopt._core.facts.sizes import Atom, Dim, Size, bounds, follows_from_shapes, from_terms, smaller, terms_of
from torchopt._core.facts.types import parse_type
from torchopt._core.ir.graph import Attr, Value
from torchopt._core.rewrite.decompositions import Declined

if TYPE_CHECKING:
    from torchopt._backends.tosa.emitter import TosaEmitter

LONGEST_IOTA_CONSTANT = 256
DEPENDS_ON_DATA = "a size of its result depends on data, which TOSA cannot express; use another target"
_OF_ATOMS = {"floordiv": "div_floor", "broadcast": "max"}  # no tensor is empty


def axis_attribute(dim: int) -> dict[str, Attr]:
    return {"axis": Attr(f"{dim} : i32")}


def operand(emit: TosaEmitter, sizes: Sequence[Dim | None]) -> Value:
    """Without shape ops, a dynamic size becomes -1."""
    if emit.has_shape_ops and None in static_shape(sizes):
        parts = [_shape_of(emit, size) for size in sizes]
        return parts[0] if len(parts) == 1 else _shape_op(emit, "concat", parts, len(parts))
    written = str([size if type(size) is int else -1 for size in sizes]) if sizes else ""

    def build() -> Value:
        attributes = {"values": Attr(f"dense<{written}> : tensor<{len(sizes)}xindex>")}
        type_ = parse_type(f"!tosa.shape<{len(sizes)}>")
        return emit.builder.create("tosa.const_shape", [], [type_], attributes).result

    return emit.once(written, build)


def _shape_op(emit: TosaEmitter, name: str, operands: list[Value], rank: int = 1) -> Value:
    return emit.builder.create(f"tosa.{name}_shape", operands, [parse_type(f"!tosa.shape<{rank}>")]).result


def _shape_of(emit: TosaEmitter, size: Dim | None) -> Value:
    if not isinstance(size, Size):
        return operand(emit, [size])
    if not follows_from_shapes(size):
        raise Declined(DEPENDS_ON_DATA)
    total = None
    # What is added comes first, since no shape may be negative.
    for atoms, factor in sorted(size.terms.items(), key=lambda term: term[1] < 0):
        factors = [_shape_of_atom(emit, atom) for atom in atoms]
        if abs(factor) != 1 or not atoms:
            factors.append(_shape_of(emit, abs(factor)))
        term, *rest = factors
        for other in rest:
            term = _shape_op(emit, "mul", [term, other])
        if total is None and factor < 0:
            total = _shape_of(emit, 0)
        total = term if total is None else _shape_op(emit, "add" if factor > 0 else "sub", [total, term])
    assert total is not None
    return total


def _shape_of_atom(emit: TosaEmitter, atom: Atom) -> Value:
    if atom.kind == "read":
        holder, dim = atom.operands[0]
        one = [parse_type("!tosa.shape<1>")]
        return emit.builder.create("tosa.dim", [emit.value_of(holder)], one, axis_attribute(dim)).result
    a, b = atom.operands
    if atom.kind == "floordiv" and type(b) is int and b > 0 and bounds(a)[0] < 0:
        # The dividend must not be negative, so whole multiples of what it subtracts are added first.
        shift = from_terms({atoms: -(factor // b) for atoms, factor in terms_of(a).items() if factor < 0})
        quotient = _shape_op(emit, "div_floor", [_shape_of(emit, a + shift * b), _shape_of(emit, b)])
        return _shape_op(emit, "sub", [quotient, _shape_of(emit, shift)])
    return _shape_op(emit, _OF_ATOMS.get(atom.kind, atom.kind), [_shape_of(emit, a), _shape_of(emit, b)])


def iota(emit: TosaEmitter, length: Dim, largest: int) -> Array:
    """The int32 counts up to a dynamic length, put together from their digits."""
    base = LONGEST_IOTA_CONSTANT
    if largest <= base:
        return emit.iota(base, INT32).narrow(0, 0, length)
    rows = iota(emit, (length + base - 1) // base, -(-largest // base))
    width = smaller(length, base)
    grid = rows.along(0, 2) * base + emit.iota(base, INT32).narrow(0, 0, width).along(1, 2)
    return grid.reshape([grid.numel]).narrow(0, 0, length)
