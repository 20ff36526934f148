"""Replaces an op whose flag or dimension is known only at run time by a branch with one copy for each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._facts import types as ty
from torchopt._facts.schemas import find_schema
from torchopt._ir.graph import Op, Operand, Value, type_of
from torchopt._rewrite.rewriter import Decline, Rewriter


def split_by_cases(op: Op, rewriter: Rewriter) -> Decline | None:
    schema = find_schema(op.name)
    tensors = [value.type for value in op.inputs() if isinstance(value.type, ty.TensorType)]
    if schema is None or not tensors or not op.results or op.regions:
        return Decline("")

    def copy_with(at: int, constant: int) -> Sequence[Any]:
        given = [constant] if isinstance(op.operands[at], list) else constant
        operands = [*op.operands[:at], given, *op.operands[at + 1 :]]
        return rewriter.create(op.name, operands, [result.type for result in op.results], dict(op.attributes)).results

    def for_dims_from(first: int, at: int) -> Sequence[Any]:
        if first >= rank - 1:
            return copy_with(at, first)
        is_this = (rewriter.wrap(_only_item(op.operands[at])) % rank).eq(first)
        return rewriter.branch(is_this, lambda: copy_with(at, first), lambda: for_dims_from(first + 1, at))

    # An op that adds a dimension, such as `stack`, counts in those of its result.
    rank = max(t.rank for t in (tensors[0], *(r.type for r in op.results)) if isinstance(t, ty.TensorType))
    at = _undecided_operand(op, [parameter.name for parameter in schema.parameters])
    if at is None:
        return Decline("")
    if type_of(op.operands[at]) is ty.BOOL:
        results = rewriter.branch(op.operands[at], lambda: copy_with(at, True), lambda: copy_with(at, False))
    else:
        results = for_dims_from(0, at)
    rewriter.replace(op, *results)
    return None


def _undecided_operand(op: Op, names: list[str]) -> int | None:
    for at, (name, operand) in enumerate(zip(names, op.operands)):
        value, wanted = (_only_item(operand), ty.INT) if name == "dim" else (operand, ty.BOOL)
        if type(value) is Value and value.type is wanted:
            return at
    return None


def _only_item(operand: Operand) -> Operand:
    return operand[0] if isinstance(operand, list) and len(operand) == 1 else operand
