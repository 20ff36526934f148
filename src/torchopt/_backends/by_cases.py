"""Replaces an op whose flag or dimension is known only at run time by a branch with one copy for each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._core.facts import types as ty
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

    def copy_with(constant: int) -> Sequence[Any]:
        given = [constant] if isinstance(undecided, list) else constant
        operands = [*op.operands[:at], given, *op.operands[at + 1 :]]
        return rewriter.create(op.name, operands, [result.type for result in op.results], dict(op.attributes)).results

    def for_dims_from(first: int) -> Sequence[Any]:
        if first >= rank - 1:
            return copy_with(first)
        is_this = (rewriter.wrap(_only_item(undecided)) % rank).eq(first)
        return rewriter.branch(is_this, lambda: copy_with(first), lambda: for_dims_from(first + 1))

    if type_of(undecided) is ty.BOOL:
        results = rewriter.branch(undecided, lambda: copy_with(True), lambda: copy_with(False))
    else:
        results = for_dims_from(0)
    rewriter.replace(op, *results)
    return None


def _undecided_operand(op: Op) -> int | None:
    schema = find_schema(op.name)
    for at, (parameter, operand) in enumerate(zip(schema.parameters if schema else (), op.operands)):
        value, wanted = (_only_item(operand), ty.INT) if parameter.name == "dim" else (operand, ty.BOOL)
        if type(value) is Value and value.type is wanted:
            return at
    return None


def _only_item(operand: Operand) -> Operand:
    return operand[0] if isinstance(operand, list) and len(operand) == 1 else operand
