"""The result types of one op, from its operands, and the symbolic sizes of values, which `Value.symbolic` keeps."""

from __future__ import annotations

from functools import reduce
from typing import Any

from torchopt._core.analysis.bindings import BIND, assume_bindings
from torchopt._core.facts import sizes, types
from torchopt._core.facts.conditions import COMPARISONS, Condition, compare
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.records import Rule, find_rule
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.sizes import Dim, Size, Source
from torchopt._core.facts.types import RunTimeInt, TensorType, Type
from torchopt._core.ir.graph import Op, Operand, Value, type_of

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


def rule_arguments(op_name: str, operands: list[Operand], sized: bool = False) -> list[Any]:
    """The operands as a rule takes them, with symbolic sizes if `sized`."""
    arguments = []
    for index, operand in enumerate(operands):
        if type(operand) is Value:
            operand = _symbolic_type(operand) if sized and operand.type.varies else operand.type
            if type(operand) is TensorType:
                if not operand.complete:
                    raise IncompleteOperand("an operand has no known rank or dtype")
            elif type(operand) is Type and operand.kind in _RUN_TIME_KINDS:
                raise Undecidable(_RUN_TIME_KINDS[operand.kind].format(_operand_name(op_name, index)))
        elif isinstance(operand, list):
            operand = rule_arguments("", operand, sized)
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
    found = rule(*rule_arguments(op_name, operands, sized=True))
    if len(_answers) >= _MAX_ANSWERS:
        _answers.clear()
    known = _answers[key] = (found,) if isinstance(found, Type) else tuple(found)
    return known


def forget_answers() -> None:
    """A symbolic size keeps its whole graph alive."""
    _answers.clear()


def _symbolic_type(value: Value) -> Any:
    found = _settled(value)
    return RunTimeInt(found) if type(found) is Size else found


def _signature(operands: list[Operand]) -> tuple[Any, ...]:
    """All that a rule sees of the operands. It tells 1 from 1.0 and from True, which Python's keys do not."""
    found = []
    for operand in operands:
        kind = type(operand)
        if kind is Value:
            found.append(_settled(operand) if operand.type.varies else operand.type)
        elif kind is int:
            found.append(operand)
        else:
            found.append(_signature(operand) if isinstance(operand, list) else (kind, operand))
    return tuple(found)


def _operand_name(op_name: str, index: int) -> str:
    schema = find_schema(op_name) if op_name else None
    return f"`{schema.parameters[index].name}`" if schema and index < len(schema.parameters) else f"operand {index}"


def size_of(number: Operand) -> Dim:
    """The value of an int operand."""
    return _settled(number) if type(number) is Value else int(number)


def sized_type(tensor: Value) -> TensorType:
    """The type of a tensor of known rank and dtype, with a `Size` for each dynamic dimension."""
    return _settled(tensor) if tensor.type.varies else tensor.tensor_type


def condition_of(flag: Value) -> Condition | None:
    """What a bool says, if it compares two ints."""
    op = flag.producer
    if op is None or not op.name.startswith("torch.aten."):
        return None
    kind = op.name.split(".")[2]
    if kind == "__not__" and type(op.operands[0]) is Value:
        inner = condition_of(op.operands[0])
        return inner and inner.negated()
    return compare(kind, *map(size_of, op.operands)) if kind in COMPARISONS and _is_on_ints(op) else None


def _settled(wanted: Value) -> Any:
    if _is_settled(wanted):
        return wanted.symbolic
    pending = [wanted]  # not recursion, since a chain of ops is as long as the model
    while pending:
        value = pending[-1]
        op = value.producer if value.symbolic is None else None
        waiting = [x for x in op.inputs() if x.type.varies and not _is_settled(x)] if op and not op.regions else ()
        if waiting:
            pending += waiting
            continue
        pending.pop()
        if not _is_settled(value):
            value.symbolic = _number(value) if value.type is types.INT else _tensor(value)
    return wanted.symbolic


def _is_settled(value: Value) -> bool:
    known = value.symbolic
    return known is not None and (type(known) is not TensorType or None not in known.sizes)


def _tensor(value: Value) -> TensorType:
    if value.producer is None and (binding := next((op for op in value.users if op.name == BIND), None)):
        assume_bindings(binding.require_live())
    known = value.symbolic or types.meet(value.tensor_type, _inferred(value)) or value.tensor_type
    return value.tensor_type.sized(
        size if isinstance(size, Size) and sizes.is_short(size) else sizes.read_from(Source(value, dim))
        for dim, size in enumerate(known.sizes)
    )


def _inferred(value: Value) -> TensorType:
    op = value.producer
    if op is None or op.regions or not op.name.startswith("torch.") or op.block is None:
        return value.tensor_type
    if op.name == "torch.tensor_static_info_cast":
        return op.operands[0].symbolic or op.operands[0].type
    try:
        found = dict(zip(op.results, infer_types(op.name, op.operands) or ())).get(value)
    except (TypeConflict, Undecidable):
        found = None
    return found if isinstance(found, TensorType) else value.tensor_type


def _number(value: Value) -> Dim:
    op, found = value.producer, None
    if op is not None and op.name.startswith(("torch.aten.", "torch.prim.")):
        found = _computed(op.name.split(".")[2].removeprefix("sym_"), op)
    if found is None or (isinstance(found, Size) and not sizes.is_short(found)):
        return sizes.read_from(Source(value, None))
    return found


def _computed(kind: str, op: Op) -> Dim | None:
    first = op.operands[0] if op.operands else None
    if type(first) is Value and isinstance(first.type, TensorType) and first.type.complete:
        shape: Any = sized_type(first).sizes
        if kind == "size" and type(dim := op.operands[1]) is int and -len(shape) <= dim < len(shape):
            size = shape[dim]
            return size if type(size) is int else sizes.read_from(Source(first, dim % len(shape)), size)
        return sizes.product(shape) if kind == "numel" else None
    if not _is_on_ints(op):
        return None
    numbers = list(map(size_of, op.operands))
    if kind in sizes.ARITHMETIC and not (kind in ("floordiv", "remainder") and numbers[1] == 0):
        return reduce(sizes.ARITHMETIC[kind], numbers)
    return -numbers[0] if kind == "neg" else None


def _is_on_ints(op: Op) -> bool:
    return bool(op.operands) and all(type_of(operand) is types.INT for operand in op.operands)
