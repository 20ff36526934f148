"""A model repeats a few calls hundreds of times. Each is rewritten once, on placeholders, and then stamped out."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.graph import IRError, Op, Operand, TypedList, Value, exact_key, substituted, values_in
from torchopt._core.rewrite.dead_code import is_dead
from torchopt._core.rewrite.decompositions import Declined, Decomposition
from torchopt._core.rewrite.handles import unwrap
from torchopt._core.rewrite.rewriter import Decline, Rewriter


class _HiddenProducer:
    """Stops a rewrite that looks behind a placeholder. What any other builds holds for all operands of these types."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Undecidable("a placeholder has no producer")


_HIDDEN: Any = _HiddenProducer()


def signature_of(op: Op) -> tuple[Hashable, list[Value]]:
    """What is equal for the ops that share a stamp, and this op's inputs."""
    key: list[Any] = [op.name, op.block]
    inputs = []
    for operand in op.operands:
        if type(operand) is Value:
            key.append(operand.type)
            inputs.append(operand)
        else:
            key.append(exact_key(operand))
            if isinstance(operand, list):
                inputs += values_in(operand)
    for result in op.results:
        key.append(result.type if result._users else None)
    return tuple(key), inputs


def has_static_tensors(op: Op) -> bool:
    """Whether it takes and gives nothing else but constants. Of any other value, more is known than its type."""
    return all(type(value.type) is TensorType and value.type.is_static for value in op.inputs() + op.results)


def is_placeholder(value: Value) -> bool:
    return value.producer is _HIDDEN


class Stamp:
    """Ops that are in no block, and that compute `outputs` from `placeholders`."""

    def __init__(self) -> None:
        self.placeholders: list[Value] = []
        self.outputs: list[Operand] = []
        self.ops: list[Op] = []

    def placeholder(self, type_: Type) -> Value:
        """Stands for the next input."""
        self.placeholders.append(Value(type_, _HIDDEN))
        return self.placeholders[-1]

    def build(self, outputs: Callable[[], list[Operand]]) -> bool:
        """False if the op must be rewritten by itself, which will also report any error."""
        try:
            self.outputs = outputs()
        except (Declined, Undecidable, TypeConflict, IRError):
            return False
        return True

    def take(self, ops: list[Op]) -> None:
        self.ops = list(ops)
        for op in ops:
            op.detach()

    def copy_with(self, rewriter: Rewriter, inputs: list[Value]) -> list[Operand]:
        """Builds the ops on these inputs, and returns the outputs."""
        values = dict(zip(self.placeholders, inputs))
        for op in self.ops:
            types = [result.type for result in op.results]
            copy = Op(op.name, substituted(op.operands, values), types, rewriter.loc, dict(op.attributes))
            rewriter._created.append(rewriter._block.insert(copy, rewriter._before))
            values.update(zip(op.results, copy.results))
        return substituted(self.outputs, values)


class Decomposer:
    """`Rewriter.decompose`, through a stamp wherever one serves."""

    def __init__(self) -> None:
        self._stamps: dict[tuple[Hashable, Decomposition], Stamp | None] = {}

    def decompose(self, op: Op, rewriter: Rewriter, decomposition: Decomposition) -> Decline | None:
        signature, inputs = signature_of(op)
        key = signature, decomposition
        if key not in self._stamps:
            self._stamps[key] = _record(op, rewriter, decomposition) if has_static_tensors(op) else None
        if (stamp := self._stamps[key]) is None:
            return rewriter.decompose(op, decomposition)
        rewriter.replace(op, *stamp.copy_with(rewriter, inputs))
        return None


def _record(op: Op, rewriter: Rewriter, decomposition: Decomposition) -> Stamp | None:
    stamp = Stamp()

    def hidden(operand: Operand) -> Operand:
        if isinstance(operand, list):
            items = list(map(hidden, operand))
            return TypedList(items, operand.type) if type(operand) is TypedList else items
        return stamp.placeholder(operand.type) if type(operand) is Value else operand

    def outputs() -> list[Operand]:
        results = rewriter._results_of(op, decomposition, hidden(op.operands))
        return [unwrap(result) for result in results]

    is_built = stamp.build(outputs) and len(stamp.outputs) == len(op.results)
    if not is_built or any(created.regions for created in rewriter._created):
        rewriter._roll_back(0)
        return None
    stamp.outputs = [new if old.has_users else None for new, old in zip(stamp.outputs, op.results)]
    needed = set(values_in(stamp.outputs))
    for created in reversed(rewriter._created):
        if needed.isdisjoint(created.results) and is_dead(created):
            created.erase()
    stamp.take([created for created in rewriter._created if created.block is not None])
    rewriter._created.clear()
    return stamp
