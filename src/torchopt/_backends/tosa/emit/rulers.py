"""Dynamic sizes without the shape ops of TOSA 1.1, which MLIR's lowering does not take.

TOSA's shapes are constants, in which one size may be left open. A dynamic size is therefore kept as a *ruler*: a
vector of that many False values, made from a tensor that has the size, which broadcasting then hands on. What that
cannot express becomes ops of the tensor dialect.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.tosa.emit.shapes import DEPENDS_ON_DATA, LONGEST_IOTA_CONSTANT
from torchopt._core.facts.dtypes import BOOL, INT32, DType
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Atom, Dim, Size, Source, follows_from_shapes
from torchopt._core.facts.types import parse_type
from torchopt._core.ir.graph import Attr, Value
from torchopt._core.rewrite.decompositions import Declined

if TYPE_CHECKING:
    from torchopt._backends.tosa.emitter import TosaEmitter

_OF_ATOMS = {"floordiv": "floordivsi", "min": "minsi", "max": "maxsi", "broadcast": "maxsi", "mul": "muli"}


def _scalar(emit: TosaEmitter, name: str, *operands: Value, type_: str = "index", **attributes: Any) -> Value:
    return emit.builder.create(name, operands, [parse_type(type_)], attributes).result


def _index(emit: TosaEmitter, size: Dim) -> Value:
    if not isinstance(size, Size):
        return _scalar(emit, "arith.constant", value=Attr(f"{size} : index"))
    if not follows_from_shapes(size):
        raise Declined(DEPENDS_ON_DATA)
    terms = [
        reduce(
            lambda a, b: _scalar(emit, "arith.muli", a, b),
            [_index_of_atom(emit, atom) for atom in atoms],
            _index(emit, factor),
        )
        for atoms, factor in size.terms.items()
    ]
    return reduce(lambda a, b: _scalar(emit, "arith.addi", a, b), terms)


def _index_of_atom(emit: TosaEmitter, atom: Atom) -> Value:
    if atom.kind != "read":
        return _scalar(emit, "arith." + _OF_ATOMS[atom.kind], *(_index(emit, x) for x in atom.operands))
    holder, dim = atom.operands[0]
    return _scalar(emit, "tensor.dim", emit.value_of(holder), _index(emit, dim))


def reshape(emit: TosaEmitter, x: Array, shape: Sequence[Dim]) -> Array:
    each = (_scalar(emit, "arith.index_cast", _index(emit, size), type_="i64") for size in shape)
    sizes = _scalar(emit, "tensor.from_elements", *each, type_=f"tensor<{len(shape)}xi64>")
    return emit.op("tensor.reshape", [x, sizes], shape, x.dtype)


def empty(emit: TosaEmitter, shape: Sequence[Dim], dtype: DType) -> Array:
    return emit.op("tensor.empty", [_index(emit, size) for size in shape if type(size) is not int], shape, dtype)


def stretch(emit: TosaEmitter, x: Array, dim: int, length: Dim) -> Array:
    zeros = _ruler(emit, length).along(dim, x.rank).to(x.dtype)
    # Subtracting keeps the sign of a zero.
    return emit.emit_binary("or" if x.dtype is BOOL else "sub", x, zeros, replaced(x.shape, dim, length))


def _ruler(emit: TosaEmitter, length: Dim) -> Array:
    try:
        return _from_tensors(emit, length)
    except Declined:
        false = _scalar(emit, "arith.constant", type_="i1", value=False)
        return emit.op("tensor.splat", [false, _index(emit, length)], [length], BOOL)


def _from_tensors(emit: TosaEmitter, length: Dim) -> Array:
    if not isinstance(length, Size):
        return emit.constant([False], [length], BOOL)
    if length.source is not None and length.source.dim is not None:
        return _ruler_of(emit, length.source)
    constant = length.terms.get((), 0)
    parts = [_ruler_of_term(emit, atoms, factor) for atoms, factor in length.terms.items() if atoms]
    whole = emit.concat([*parts, emit.full([max(constant, 0)], False, BOOL)], 0)
    return emit.assume(whole.narrow(0, -constant, whole.shape[0] + constant) if constant < 0 else whole, [length])


def _ruler_of(emit: TosaEmitter, source: Source) -> Array:
    x, dim = source
    assert dim is not None
    if x.is_empty:
        raise Declined("TOSA has no empty tensors")
    for other, size in enumerate(x.shape):
        if other != dim and size != 1:
            x = x.narrow(other, 0, 1)
    line = x.reshape([x.shape[dim]])
    return line ^ line if line.dtype is BOOL else line > line


def _ruler_of_term(emit: TosaEmitter, atoms: Sequence[Atom], factor: int) -> Array:
    if factor < 0:
        raise Declined(DEPENDS_ON_DATA)
    whole, *parts = (_ruler_of_atom(emit, atom) for atom in atoms)
    if factor > 1:
        parts.append(_ruler(emit, factor))
    for part in parts:
        whole = (whole.along(0, 2) | part.along(1, 2)).reshape([whole.numel * part.numel])
    return whole


def _ruler_of_atom(emit: TosaEmitter, atom: Atom) -> Array:
    first, *rest = atom.operands
    if atom.kind == "read" and first.dim is not None:
        return _ruler_of(emit, first)
    if atom.kind == "broadcast":
        return _ruler(emit, first) | _ruler(emit, rest[0])
    if atom.kind == "max" and rest[0] == 0:  # no tensor is empty in TOSA
        return _ruler(emit, first)
    raise Declined(DEPENDS_ON_DATA)


def ones_along(emit: TosaEmitter, x: Array, dim: int) -> Array:
    return (~_ruler_of(emit, Source(x, dim))).to(INT32)


def iota(emit: TosaEmitter, length: Size) -> Array:
    """Each trip shifts the counts along by a block, because TOSA can shift only by a constant."""
    base = LONGEST_IOTA_CONSTANT
    zeros = _ruler(emit, length).to(INT32)
    total = emit.array(length, INT32)

    def step(done: Array, counts: Array) -> list[Array]:
        shifted = emit.concat([emit.iota(base, INT32), counts + base], 0)
        return [done + base, shifted.narrow(0, 0, length)]

    return emit.repeat(lambda done, _: done < total, step, [emit.array(0, INT32), zeros])[1]
