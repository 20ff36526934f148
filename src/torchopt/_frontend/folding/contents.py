"""The elements of small tensors, where they follow from constants or from scalars.

Traced programs do their size arithmetic in rank-0 tensors, so this is what keeps their shapes static. It looks back
through the output only when a scalar is asked for.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.types import TensorType
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Op, Operand, Value, type_of, values_in
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.folding import element_ops
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.values import Raises

MAX_ELEMENTS = 256
_SAME_ELEMENTS = frozenset(
    "view reshape unsqueeze squeeze flatten tensor_static_info_cast to _to_copy convert_element_type".split()
)
_MOVEMENTS = frozenset("select slice index_select permute transpose flip broadcast_to expand".split())
_FROM_SCALAR = {"NumToTensor": 0, "scalar_tensor": 0, "tensor": 0, "full": 1, "full_like": 1, "fill": 1}
_FILLED = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "amax": "max", "amin": "min"}


def elements_of(ev: Evaluator, tensor: Value) -> list[Operand] | None:
    """The elements in row-major order, as constants or run-time scalars. None if they are not known."""
    type_ = tensor.tensor_type
    if tensor.producer is None or type_.numel is None or type_.numel > MAX_ELEMENTS or ("opaque", tensor) in ev.memo:
        return None
    found: list[Operand] | None = ev.recall(("elements", tensor))
    if found is None:
        try:
            found = _stored_as(ev, _computed(ev, tensor.producer, type_), type_)
        except (Raises, ValueError, OverflowError, IndexError):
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
        return found * count if found else None
    if base in _SAME_ELEMENTS and op.name != "torch.aten.view.dtype":
        return elements_of(ev, operands[0])
    if base in ("cat", "stack") and type(operands[1]) is int and isinstance(operands[0], list):
        pieces = [elements_of(ev, piece) for piece in operands[0]]
        rows = math.prod(type_.sizes[: operands[1]]) or 1
        if None in pieces:
            return None
        return [
            x
            for row in range(rows)
            for piece in pieces
            if piece
            for x in piece[row * len(piece) // rows :][: len(piece) // rows]
        ]
    if base in _MOVEMENTS and (source := elements_of(ev, operands[0])) is not None:
        settings = [elements_of(ev, x) if type_of(x).kind == "tensor" else x for x in operands[1:]]
        if values_in(settings) or (base == "index_select" and settings[1] is None):
            return None
        return _moved(base, source, operands[0].type.shape, type_.sizes, settings)
    if base == "arange" and len(parts) == 4 and parts[3] == "start_step" and all(type(x) is int for x in operands[:3]):
        return list(range(*operands[:3]))
    if (
        base in _REDUCTIONS
        and parts[3:] not in (["dim"], ["other"])
        and count == 1
        and type_.dtype is operands[0].type.dtype is dtypes.INT64
    ):
        source = elements_of(ev, operands[0])
        return [reduce(partial(compute, ev, _REDUCTIONS[base]), source)] if source else None
    return _elementwise(ev, op, base, type_) if base in element_ops.NAMES else None


def _moved(
    base: str, source: list[Operand], old: Sequence[int], new: Sequence[int], settings: list[Any]
) -> list[Operand]:
    """The elements after an op that only picks and reorders them."""
    rank = len(old)
    steps = [[at * math.prod(old[dim + 1 :]) for at in range(size)] for dim, size in enumerate(old)]
    if base in ("broadcast_to", "expand"):
        steps = [own if len(own) == size else [0] * size for own, size in zip([[0]] * (len(new) - rank) + steps, new)]
    elif base == "permute":
        steps = [steps[dim] for dim in settings[0]]
    elif base == "flip":
        steps = [own[::-1] if dim in settings[0] or dim - rank in settings[0] else own for dim, own in enumerate(steps)]
    elif base == "transpose" and rank:
        steps[settings[0]], steps[settings[1]] = steps[settings[1]], steps[settings[0]]
    elif rank:
        dim, *which = settings
        chosen = which[0] if base == "index_select" else which
        steps[dim] = steps[dim][slice(*which)] if base == "slice" else [steps[dim][at] for at in chosen]
    return [source[sum(offsets)] for offsets in itertools.product(*steps)]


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
