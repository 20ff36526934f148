"""The data of literals as `arith.constant` needs it, which for integers is in a signless type."""

from __future__ import annotations

from typing import Any

from torchopt._core.ir.bindings import PassManager
from torchopt._core.ir.graph import Block, Op, Value
from torchopt._core.ir.literals import LITERAL
from torchopt._core.ir.module import Module
from torchopt._core.ir.writer import write_module


def constant_data(module: Module) -> dict[Op, Any]:
    found = {op: op.attributes["value"] for op in module.walk() if op.name == LITERAL}
    integers = [op for op in found if op.results[0].tensor_type.dtype.kind in ("int", "quant")]
    return found | _signless_data(integers, module._context) if integers else found


def _signless_data(literals: list[Op], context: Any) -> dict[Op, Any]:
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
    return {op: cast.owner.operands[0].owner.attributes["value"] for op, cast in zip(literals, end.operands)}
