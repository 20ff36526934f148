"""Literals as `arith.constant`.

The library's pass for this would cost a sweep over all the lowered ops. Doing it first also hides the data from the
folders of Torch ops, some of which are wrong.
"""

from __future__ import annotations

from typing import Any

from torchopt._backends.builtin import builtin_type
from torchopt._ir.bindings import PassManager
from torchopt._ir.graph import Block, Op, Value
from torchopt._ir.literals import LITERAL
from torchopt._ir.module import Module
from torchopt._ir.writer import write_module


def as_constant(literal: Op, data: Any) -> Value:
    constant = Op("arith.constant", [], [builtin_type(literal.result.type)], literal.loc, {"value": data})
    return literal.require_live().insert(constant, literal).results[0]


def lower_literals(module: Module) -> None:
    found = [op for op in module.walk() if op.name == LITERAL]
    integers = [op for op in found if op.result.tensor_type.dtype.kind in ("int", "quant")]
    signless = dict(zip(integers, _signless_data(integers, module._context))) if integers else {}
    for op in found:
        constant = as_constant(op, signless.get(op, op.attributes["value"]))
        # The literal turns into the cast in place, which leaves its users as they are.
        op.name, op.attributes = "torch_c.from_builtin_tensor", {}
        op.set_operands([constant])


def _signless_data(literals: list[Op], context: Any) -> list[Any]:
    """The bindings cannot retype data without copying it, so the library's pass does that on a module of its own."""
    body, top = Block(), Block()
    copies: list[Value] = [
        body.insert(Op(LITERAL, [], [op.result.type], op.loc, op.attributes)).result for op in literals
    ]
    body.insert(Op("func.return", list(copies), (), None))
    top.insert(Op("func.func", [], (), None, {"sym_name": "literals"}, [body]))
    native = write_module(Op("builtin.module", [], (), None, None, [top]), context)
    PassManager.parse("builtin.module(func.func(convert-torch-to-arith))", context).run(native.operation)
    end = list(native.body.operations[0].regions[0].blocks[0])[-1]
    return [cast.owner.operands[0].owner.attributes["value"] for cast in end.operands]
