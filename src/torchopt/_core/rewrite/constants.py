"""Computes constants at compile time. A primitive has an evaluator on its record, and other ops are decomposed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.records import find_evaluator, is_pointwise
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Block, Op, Operand, Value
from torchopt._core.ir.literals import LITERAL
from torchopt._core.rewrite.dead_code import has_effects
from torchopt._core.rewrite.decompositions import Declined, find_decomposition
from torchopt._core.rewrite.handles import unwrap

if TYPE_CHECKING:
    import numpy as np

    from torchopt._core.rewrite.builder import Builder

_MOST_OPS = 1000  # behind one value
_LARGEST = 1 << 30  # elements


def evaluate(builder: Builder, tensor: Value, known: dict[Value, np.ndarray]) -> np.ndarray:
    """Reads only the literals that this one tensor needs. Raises `Declined`."""
    for op in _ops_behind(tensor, known):
        known.update(zip(op.results, _results(builder, op, known)))
    return known[tensor]


def is_constant(tensor: Value) -> bool:
    """Whether it follows from literals alone, even if their data is not at hand."""
    try:
        return all("random" not in getattr(find_schema(op.name), "tags", ()) for op in _ops_behind(tensor, {}))
    except Declined:
        return False


def is_evaluable(op: Op) -> bool:
    """Whether it would be a constant if its operands were."""
    types = [value.type for value in op.inputs() + op.results]
    are_static = all(type(type_) is TensorType and type_.is_static and not type_.mutable for type_ in types)
    return are_static and bool(op.results) and not op.regions and not has_effects(op)


def _ops_behind(tensor: Value, known: dict[Value, np.ndarray]) -> list[Op]:
    """Each after those that it needs."""
    ordered: dict[Op, None] = {}
    pending = [(tensor, False)]
    while pending:
        value, is_ready = pending.pop()
        op = value.producer
        if value in known or op in ordered:
            continue
        if op is None or value._is_variable or not (is_ready or is_evaluable(op)):
            for later, needs_it in pending:
                later._is_variable |= needs_it
            raise Declined("it is not a constant")
        if len(ordered) > _MOST_OPS:
            raise Declined("it takes too many ops to compute")
        if is_ready:
            ordered[op] = None
        else:
            pending += [(value, True), *((x, False) for x in op.inputs())]
    return list(ordered)


def _results(builder: Builder, op: Op, known: dict[Value, np.ndarray]) -> list[np.ndarray]:
    import numpy as np

    if op.name == LITERAL:
        if (array := builder.array_of(op.result)) is None:
            raise Declined("its data is elided")
        return [array]
    if any(not 0 < (result.tensor_type.numel or 0) <= _LARGEST for result in op.results):
        raise Declined("it is empty, or too large")
    if (evaluator := find_evaluator(op.name)) is None:
        return _by_decomposition(builder, op, known)
    type_, operands = op.result.tensor_type, _with_arrays(op.operands, known)
    if is_pointwise(op.name):
        operands = [stored_part(x) if isinstance(x, np.ndarray) else x for x in operands]
    with np.errstate(all="ignore"):
        return [np.broadcast_to(evaluator(type_, *operands), [size or 0 for size in type_.shape])]


def _by_decomposition(builder: Builder, op: Op, known: dict[Value, np.ndarray]) -> list[np.ndarray]:
    decomposition = find_decomposition(op.name)
    if decomposition is None or any(result.tensor_type.dtype.kind == "quant" for result in op.results):
        raise Declined(f"`{op.name}` has no evaluator")
    block = Block()
    scratch = builder._aside(block)
    try:
        built = unwrap(decomposition.build(scratch, op.operands))
        results = built if isinstance(built, list) else [built]
        if any(has_effects(inner) or inner.name == op.name for inner in block) or None in results:
            raise Declined(f"`{op.name}` checks its operands at run time")
        return [evaluate(scratch, result, known) for result in results]
    except (TypeConflict, Undecidable) as error:
        raise Declined(str(error)) from None
    finally:
        for inner in reversed([*block]):
            inner.erase()


def _with_arrays(operands: list[Operand], known: dict[Value, np.ndarray]) -> list[Any]:
    return [known[x] if type(x) is Value else _with_arrays(x, known) if isinstance(x, list) else x for x in operands]


def stored_part(array: np.ndarray) -> np.ndarray:
    """The array without the repeats that broadcasting made."""
    return array[(..., *(slice(None) if stride else slice(1) for stride in array.strides))]


def storage_of(dtype: dtypes.DType) -> str:
    """The NumPy dtype of an array that stands for a tensor of this one."""
    if dtype.kind == "quant" or dtype.code < 0 or (dtype.is_float and dtype.bits < 16) or dtype is dtypes.COMPLEX32:
        raise Declined(f"NumPy has no {dtype}")
    return "float32" if dtype is dtypes.BFLOAT16 else dtype.torch_name
