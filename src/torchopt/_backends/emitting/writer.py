"""Writes a legalized graph, whose stamped calls are still Torch ops."""

from __future__ import annotations

from typing import Any

from torchopt._backends.builtin import FROM_TENSOR, TO_TENSOR, builtin_type
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Block, Op, Value, values_in
from torchopt._core.ir.writer import Scope, Writer
from torchopt._core.rewrite.stamps import Stamp

_create = ir.Operation.create


class StampingWriter(Writer):
    """A Torch tensor is held as a builtin one, and cast only for an op that still takes Torch types."""

    def __init__(self, context: Any, stamps: dict[Op, Stamp], constants: dict[Op, Any]) -> None:
        """`constants` has the data of each literal that is to be an `arith.constant`."""
        super().__init__(context)
        self._stamps = stamps
        self._constants = constants
        self._builtin: dict[Value, Any] = {}
        self._firsts: dict[Op | Block, Any] = {}  # the first native copy of each op of a stamp, or of a shared body
        self.is_registered("arith.constant")

    def write_op(self, op: Op, point: Any, scope: Scope) -> None:
        builtin, name = self._builtin, op.name
        if (stamp := self._stamps.get(op)) is not None:
            self._write_stamp(op, stamp, point, scope)
        elif op in self._constants:
            result, data = op.results[0], self.attribute(self._constants[op])
            types, loc = [self.types[builtin_type(result.type)]], self.location(op.loc)
            builtin[result] = _create("arith.constant", types, [], {"value": data}, None, 0, loc, point).result
        elif name == FROM_TENSOR and op.operands[0].type is builtin_type(op.result.type):
            builtin[op.result] = self.values[op.operands[0]]
        elif name == TO_TENSOR and op.operands[0] in builtin and op.result.type is builtin_type(op.operands[0].type):
            self.values[op.result] = builtin[op.operands[0]]
        else:
            for tensor in values_in(op.operands):
                if tensor in builtin:
                    self.values[tensor] = self._cast(FROM_TENSOR, builtin[tensor], tensor.type, op, point)
            super().write_op(op, point, scope)

    def _cast(self, name: str, native: Any, type_: Any, user: Op, point: Any) -> Any:
        self.is_registered(name)
        return _create(name, [self.types[type_]], [native], None, None, 0, self.location(user.loc), point).result

    def _write_stamp(self, op: Op, stamp: Stamp, point: Any, scope: Scope) -> None:
        """Cloning a native op is several times faster than building it."""
        values, builtin, loc = self.values, self._builtin, self.location(op.loc)
        for placeholder, tensor in zip(stamp.placeholders, values_in(op.operands)):
            if tensor in builtin:
                values[placeholder] = builtin[tensor]
            else:
                values[placeholder] = self._cast(TO_TENSOR, values[tensor], placeholder.type, op, point)
        for step in stamp.ops:
            result, kind = step.results[0], step.regions[0] if step.regions else step
            if (first := self._firsts.get(kind)) is None:
                super().write_op(step, point, scope)
                native = self._firsts[kind] = values[result].owner.operation
            else:
                native = first.clone(point).operation
                operands = native.operands
                for at, operand in enumerate(step.operands):
                    operands[at] = values[operand]
                values[result] = native.result
                if step.regions:
                    values[result].set_type(self.types[result.type])
            native.location = loc
            if step.regions and self.has_details:
                _relocate(native.regions[0].blocks[0], loc)
        builtin[op.results[0]] = values[stamp.outputs[0]]


def _relocate(body: Any, loc: Any) -> None:
    for argument in body.arguments:
        argument.set_location(loc)
    for view in body:
        view.operation.location = loc
