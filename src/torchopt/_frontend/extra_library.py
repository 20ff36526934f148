"""Runs the shape and dtype functions of an `extra-library` on the evaluator itself."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import short_name
from torchopt._core.facts.types import TensorType, Type, tensor_type
from torchopt._core.ir.graph import Op, Operand, type_of
from torchopt._frontend.calls import call
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.folding.sizes import sizes_of
from torchopt._frontend.heap import discard
from torchopt._frontend.memory.aliasing import operand_of
from torchopt._frontend.values import Abstract, ListCell, Raises

PREFIX = "__torch_mlir_"


def library_function(ev: Evaluator, kind: str, op_name: str) -> Op | None:
    """The library's `shape`, `dtype` or `has_value_semantics` function for an op."""
    library = ev.settings.library
    return library.functions.get(f"{PREFIX}{kind}_fn.{short_name(op_name)}") if library else None


def library_types(ev: Evaluator, name: str, operands: list[Operand], declared: Sequence[Type]) -> list[Type] | None:
    """None if the library has no function for the op. What one of the two leaves open, the annotation must tell."""
    shape_function, dtype_function = (library_function(ev, kind, name) for kind in ("shape", "dtype"))
    if shape_function is None and dtype_function is None:
        return None
    saved = ev.program, ev.op, ev.loc
    ev.program = ev.settings.library or ev.program
    region = ev.heap.enter()
    try:
        shapes = _run(ev, shape_function, [_as_sizes(ev, x) for x in operands], len(declared))
        codes = _run(ev, dtype_function, [_as_rank_and_dtype(ev, x) for x in operands], len(declared))
    except Raises as raised:
        raise TypeConflict(f"the extra library raises {raised.message}") from None
    finally:
        ev.heap.leave()
        discard(region.block)
        ev.program, ev.op, ev.loc = saved
    found: list[Type] = []
    for written, sizes, code in zip(declared, shapes, codes):
        if isinstance(written, TensorType):
            shape = [n if type(n) is int else None for n in sizes] if isinstance(sizes, list) else written.shape_or_none
            written = tensor_type(shape, dtypes.BY_CODE.get(code, written.dtype_or_none))
            if not written.complete:
                raise Undecidable("the extra library does not give both a rank and a dtype for it")
        found.append(written)
    return found


def _run(ev: Evaluator, function: Op | None, arguments: list[Abstract], count: int) -> list[Operand]:
    if function is None:
        return [None] * count
    if len(arguments) != (wanted := len(function.regions[0].arguments)):
        raise TypeConflict(f"@{function.attributes['sym_name']} takes {wanted} arguments, not {len(arguments)}")
    results = call(ev, function, arguments)
    return [operand_of(ev, x) for x in (results[0] if len(results) == 1 and type(results[0]) is tuple else results)]


def _as_sizes(ev: Evaluator, operand: Operand) -> Abstract:
    if isinstance(operand, list):
        return ListCell([_as_sizes(ev, item) for item in operand], ev.heap.time)
    return ListCell(sizes_of(ev, operand), ev.heap.time) if type_of(operand).kind == "tensor" else operand


def _as_rank_and_dtype(ev: Evaluator, operand: Operand) -> Abstract:
    if isinstance(operand, list):
        return ListCell([_as_rank_and_dtype(ev, item) for item in operand], ev.heap.time)
    type_ = type_of(operand)
    return (type_.rank, type_.dtype.code) if isinstance(type_, TensorType) else operand
