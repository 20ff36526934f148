"""The result types of one op, from its operands."""

from __future__ import annotations

from typing import Any

from torchopt._facts.schemas import find_schema
from torchopt._facts.types import TensorType, Type
from torchopt._ir.graph import Operand, Value
from torchopt._rules.registry import Rule, TypeConflict, Undecidable, find_rule

_RUN_TIME_KINDS = {
    "list": "the length of {} is known only at run time",
    "optional": "whether {} is None is known only at run time",
    "str": "{} is a string known only at run time",
}
# A model repeats its layers, and several passes ask about each op.
_answers: dict[tuple[Rule, tuple[Any, ...]], tuple[Type, ...]] = {}
_MAX_ANSWERS = 10_000


class IncompleteOperand(Undecidable):
    """An operand's own rank or dtype is unknown, so the cause lies before this op."""


def rule_arguments(op_name: str, operands: list[Operand]) -> list[Any]:
    """The operands as a rule takes them."""
    arguments = []
    for index, operand in enumerate(operands):
        if type(operand) is Value:
            operand = operand.type
            if type(operand) is TensorType:
                if not operand.complete:
                    raise IncompleteOperand("an operand has no known rank or dtype")
            elif operand.kind in _RUN_TIME_KINDS:
                raise Undecidable(_RUN_TIME_KINDS[operand.kind].format(_operand_name(op_name, index)))
        elif isinstance(operand, list):
            operand = rule_arguments("", operand)
        arguments.append(operand)
    return arguments


def infer_types(op_name: str, operands: list[Operand]) -> tuple[Type, ...] | None:
    """What the op's rule says, or None if it has no rule. Raises `TypeConflict` or `Undecidable`."""
    rule = find_rule(op_name)
    if rule is None:
        return None
    key = (rule, _signature(operands))
    known = _answers.get(key)
    if known is not None:
        return known
    schema = find_schema(op_name)
    if schema is not None and len(schema.parameters) != len(operands):
        raise TypeConflict(f"it takes {len(schema.parameters)} operands, not {len(operands)}")
    found = rule(*rule_arguments(op_name, operands))
    if len(_answers) >= _MAX_ANSWERS:
        _answers.clear()
    known = _answers[key] = (found,) if isinstance(found, Type) else tuple(found)
    return known


def _signature(operands: list[Operand]) -> tuple[Any, ...]:
    """All that a rule sees of the operands. It tells 1 from 1.0 and from True, which Python's keys do not."""
    found = []
    for operand in operands:
        kind = type(operand)
        if kind is Value:
            found.append(operand.type)
        elif kind is int:
            found.append(operand)
        else:
            found.append(_signature(operand) if isinstance(operand, list) else (kind, operand))
    return tuple(found)


def _operand_name(op_name: str, index: int) -> str:
    schema = find_schema(op_name) if op_name else None
    return f"`{schema.parameters[index].name}`" if schema and index < len(schema.parameters) else f"operand {index}"
