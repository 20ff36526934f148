"""The elements of small tensors, where they follow from constants or from scalars.

Traced programs do their size arithmetic in rank-0 tensors, so this is what keeps their shapes static. It looks back
through the output only when a scalar is asked for.
"""

from __future__ import annotations

from functools import partial, reduce

from torchopt._facts import dtypes
from torchopt._facts.types import TensorType
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.folding import element_ops
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.values import Raises
from torchopt._ir import literals
from torchopt._ir.graph import Op, Operand, Value, type_of

MAX_ELEMENTS = 256
_SAME_ELEMENTS = frozenset(
    "view reshape unsqueeze squeeze flatten tensor_static_info_cast to _to_copy convert_element_type".split()
)
_FROM_SCALAR = {"NumToTensor": 0, "scalar_tensor": 0, "tensor": 0, "full": 1, "full_like": 1, "fill": 1}
_FILLED = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def elements_of(ev: Evaluator, tensor: Value) -> list[Operand] | None:
    """The elements in row-major order, as constants or run-time scalars. None if they are not known."""
    type_ = tensor.tensor_type
    if tensor.producer is None or type_.numel is None or type_.numel > MAX_ELEMENTS or ("opaque", tensor) in ev.memo:
        return None
    found: list[Operand] | None = ev.recall(("elements", tensor))
    if found is None:
        try:
            found = _stored_as(ev, _computed(ev, tensor.producer, type_), type_)
        except (Raises, ValueError, OverflowError):
            found = None  # such as a division by zero or int(nan), which we leave to the run
        if found is None:
            ev.memo["opaque", tensor] = True
        else:
            ev.remember(("elements", tensor), found)
    return found


def elided_source(value: Operand) -> Op | None:
    """The elided literal from which alone a value was computed, if there is one."""
    pending, seen, found = [value], set(), None
    while pending:
        current = pending.pop()
        if isinstance(current, list):
            pending += current
        elif type(current) is Value and current not in seen:
            seen.add(current)
            if current.producer is None:
                return None
            if current.producer.name == literals.LITERAL and _is_elided(current.producer):
                found = current.producer
            pending += current.producer.operands
    return found


def _is_elided(literal: Op) -> bool:
    attribute, type_ = literal.attributes["value"], literal.result.tensor_type
    is_small = (type_.numel or 0) <= MAX_ELEMENTS
    return is_small and not isinstance(attribute, str) and literals.read_bytes(attribute, type_) is None


def _stored_as(ev: Evaluator, elements: list[Operand] | None, type_: TensorType) -> list[Operand] | None:
    dtype = type_.dtype
    if elements is None or dtype.kind not in ("bool", "int", "float") or dtype.bits == 8 and dtype.is_float:
        return None
    if any(type(element) is Value for element in elements):
        exact = {dtypes.INT64: "int", dtypes.FLOAT64: "float", dtypes.BOOL: "bool"}.get(dtype)
        return None if exact is None else [compute(ev, exact.capitalize(), element) for element in elements]
    return [literals.round_to(element, dtype) for element in elements]


def _computed(ev: Evaluator, op: Op, type_: TensorType) -> list[Operand] | None:
    operands, count = op.operands, type_.numel or 0
    if op.name == literals.LITERAL:
        return literals.read_values(literals.native_attribute(op, ev.program.context), type_)
    if op.operator is not None:
        return None
    parts = op.name.split(".")
    base = parts[min(2, len(parts) - 1)]
    if base in _FILLED:
        return [_FILLED[base]] * count
    if base in _FROM_SCALAR:
        source = operands[_FROM_SCALAR[base]]
        if isinstance(source, list):
            return None if any(isinstance(item, list) for item in source) else list(source)
        found = elements_of(ev, source) if type_of(source).kind == "tensor" else [source]
        return found and found * count
    if base in _SAME_ELEMENTS and op.name != "torch.aten.view.dtype":
        return elements_of(ev, operands[0])
    if base in ("select", "slice") and operands[0].type.rank == 1 and not any(type(x) is Value for x in operands[1:]):
        source = elements_of(ev, operands[0])
        return source and ([source[operands[2]]] if base == "select" else source[slice(*operands[2:])])
    if base in ("cat", "stack") and operands[1] == 0 and isinstance(operands[0], list):
        pieces = [elements_of(ev, piece) for piece in operands[0]]
        return None if None in pieces else [element for piece in pieces for element in piece or ()]
    if base in _REDUCTIONS and len(parts) == 3 and count == 1 and type_.dtype is operands[0].type.dtype is dtypes.INT64:
        source = elements_of(ev, operands[0])
        return source and [reduce(partial(compute, ev, _REDUCTIONS[base]), source)]
    return _elementwise(ev, op, base, type_) if base in element_ops.NAMES else None


def _elementwise(ev: Evaluator, op: Op, base: str, type_: TensorType) -> list[Operand] | None:
    tensors = [x.type for x in op.operands if type_of(x).kind == "tensor"]
    if any(t.numel != 1 and t.shape != type_.shape for t in tensors):
        return None
    columns = []
    for operand in op.operands:
        column = elements_of(ev, operand) if type_of(operand).kind == "tensor" else [operand]
        if column is None:
            return None
        columns.append(column * (type_.numel or 0) if len(column) == 1 else column)
    inputs = [t.dtype for t in tensors]
    found = [element_ops.apply(ev, base, list(row), inputs, type_.dtype) for row in zip(*columns)]
    return None if any(element is None for element in found) else found
