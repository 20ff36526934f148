"""Replaces an op whose flag or dimension is known only at run time by a branch with one copy for each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._core.analysis.inference import infer_types
from torchopt._core.facts import types as ty
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import find_schema
from torchopt._core.ir.graph import Op, Operand, Value, type_of
from torchopt._core.rewrite.rewriter import Decline, Rewriter


def split_by_cases(op: Op, rewriter: Rewriter) -> Decline | None:
    at = _undecided_operand(op)
    tensors = [value.type for value in op.inputs() if isinstance(value.type, ty.TensorType)]
    if at is None or not tensors or not op.results or op.regions:
        return Decline("")
    undecided = op.operands[at]
    # An op that adds a dimension, such as `stack`, counts in those of its result.
    rank = max(t.rank for t in (tensors[0], *(r.type for r in op.results)) if isinstance(t, ty.TensorType))

    is_flag = type_of(undecided) is ty.BOOL

    def operands_with(constant: int) -> list[Operand]:
        return [*op.operands[:at], [constant] if isinstance(undecided, list) else constant, *op.operands[at + 1 :]]

    def copy_with(constant: int) -> Sequence[Any]:
        types = [result.type for result in op.results]
        return rewriter.create(op.name, operands_with(constant), types, dict(op.attributes)).results

    def one_of(first: int, *others: int) -> Sequence[Any]:
        if not others:
            return copy_with(first)
        is_this = undecided if is_flag else (rewriter.wrap(_only_item(undecided)) % rank).eq(first)
        return rewriter.branch(is_this, lambda: copy_with(first), lambda: one_of(*others))

    cases = [case for case in ((True, False) if is_flag else range(max(rank, 1))) if _fits(op, operands_with(case))]
    if not cases:
        return Decline("no value of its run-time flag or dimension gives the type of its result")
    rewriter.replace(op, *one_of(*cases))
    return None


def _fits(op: Op, operands: list[Operand]) -> bool:
    """The types of the operands and results rule some cases out. A copy for one of those would be invalid IR."""
    try:
        inferred = infer_types(op.name, operands) or ()
    except (TypeConflict, Undecidable) as error:
        return isinstance(error, Undecidable)
    pairs = [(result.type, found) for result, found in zip(op.results, inferred)]
    return all(ty.meet(a, b) for a, b in pairs if isinstance(a, ty.TensorType) and isinstance(b, ty.TensorType))


def _undecided_operand(op: Op) -> int | None:
    schema = find_schema(op.name)
    for at, (parameter, operand) in enumerate(zip(schema.parameters if schema else (), op.operands)):
        value, wanted = (_only_item(operand), ty.INT) if parameter.name == "dim" else (operand, ty.BOOL)
        if type(value) is Value and value.type is wanted:
            return at
    return None


def _only_item(operand: Operand) -> Operand:
    return operand[0] if isinstance(operand, list) and len(operand) == 1 else operand
