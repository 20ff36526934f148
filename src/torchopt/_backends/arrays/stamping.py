"""Lowers each kind of call on float tensors of static sizes once. Those calls are the bulk of a model."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Site
from torchopt._backends.arrays.target import ArrayTarget
from torchopt._backends.builtin import FROM_TENSOR
from torchopt._ir.graph import Op, Operand, Value
from torchopt._ir.module import Module
from torchopt._rewrite.decompositions import Declined
from torchopt._rewrite.rewriter import Rewriter
from torchopt._rewrite.stamps import Stamp, has_static_tensors, signature_of


class Stamper:
    def __init__(self, target: ArrayTarget, module: Module) -> None:
        self._target = target
        self._module = module
        self._stamps: dict[Hashable, Stamp | None] = {}

    def lower(self, op: Op) -> bool:
        """False if the op must be lowered by itself."""
        if op.attributes or op.name not in self._target.lowerings:
            return False
        signature, inputs = signature_of(op)
        if signature not in self._stamps:
            self._stamps[signature] = self._record(op) if _is_routine(op) else None
        if (stamp := self._stamps[signature]) is None:
            return False
        tensors: list[Any] = list(map(self._target.builtin_value, inputs))
        if None in tensors:
            return False
        # The op turns into the cast in place, which leaves its users as they are.
        op.set_operands(stamp.apply(tensors, op))
        op.name, op.operator = FROM_TENSOR, None
        return True

    def _record(self, op: Op) -> Stamp | None:
        emit, stamp, rewriter = self._target.emit, Stamp(), Rewriter(self._module, op)
        wanted = op.result.tensor_type
        emit.insert_with(rewriter)

        def hidden(operand: Operand) -> Any:
            if type(operand) is not Value:
                return list(map(hidden, operand)) if isinstance(operand, list) else operand
            shape, dtype = operand.tensor_type.shape, operand.tensor_type.dtype
            return emit.wrap(stamp.placeholder(emit.type_of(shape, dtype)), shape, dtype)

        def outputs() -> list[Operand]:
            result: Array = self._target.lowerings[op.name](Site(op, emit), *hidden(op.operands))
            if result.value is None:
                raise Declined("its users can fold a result that is all one number")
            return [emit.result_value(emit.assume(result.to(wanted.dtype), wanted.shape))]

        if stamp.build(outputs) and (repeated := _repeated(stamp, rewriter, op)) is not None:
            stamp.take(repeated)
            return stamp
        rewriter._roll_back(0)
        return None


def _is_routine(op: Op) -> bool:
    """A lone number goes into the op that uses it, and of an integer tensor its range may be known."""
    inputs = op.inputs()
    if not inputs or len(op.results) != 1 or not has_static_tensors(op):
        return False
    types = [value.tensor_type for value in inputs + op.results]
    return all(each.dtype.is_float and (each.numel or 0) > 1 for each in types)


def _repeated(stamp: Stamp, rewriter: Rewriter, op: Op) -> list[Op] | None:
    """The new ops that depend on the inputs. The others, such as a tensor of zeros, stay and serve every copy."""
    dependent, found = set(stamp.placeholders), []
    for created in rewriter._created:
        if created.block is not op.block:
            continue
        if not created.results or any(not dependent.isdisjoint(inner.operands) for inner in created.walk()):
            return None  # a check or a write, or a body that reads a tensor of this very call
        if not dependent.isdisjoint(created.operands):
            dependent.update(created.results)
            found.append(created)
    return found
