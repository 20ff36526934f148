"""The symbolic sizes of Torch values, worked out on demand and kept in `Value.symbolic`."""

from __future__ import annotations

from functools import reduce
from typing import Any

from torchopt._analysis.bindings import BIND, assume_bindings
from torchopt._analysis.inference import infer_types
from torchopt._facts import sizes, types
from torchopt._facts.conditions import COMPARISONS, Condition, compare
from torchopt._facts.sizes import Dim, Size, Source
from torchopt._facts.types import TensorType, Type
from torchopt._ir.graph import Op, Operand, Value, type_of, values_in
from torchopt._rules.registry import TypeConflict, Undecidable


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


def infer_sized_types(op_name: str, operands: list[Operand]) -> tuple[Type, ...] | None:
    """`infer_types`, with all that is known of the operands' sizes."""
    for operand in operands:
        if type(operand) is Value:
            if operand.type.varies:
                _settled(operand)
        elif isinstance(operand, list):
            for value in values_in(operand):
                if value.type.varies:
                    _settled(value)
    return infer_types(op_name, operands)


def _settled(wanted: Value) -> Any:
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
    if op is None or op.regions or not op.name.startswith("torch."):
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
            return shape[dim]
        return sizes.product(shape) if kind == "numel" else None
    if not _is_on_ints(op):
        return None
    numbers = list(map(size_of, op.operands))
    if kind in sizes.ARITHMETIC and not (kind in ("floordiv", "remainder") and numbers[1] == 0):
        return reduce(sizes.ARITHMETIC[kind], numbers)
    return -numbers[0] if kind == "neg" else None


def _is_on_ints(op: Op) -> bool:
    return bool(op.operands) and all(type_of(operand) is types.INT for operand in op.operands)
