"""The data of integer literals in signless types, which `arith.constant` needs."""

from __future__ import annotations

from typing import Any

from torchopt._ir.bindings import PassManager
from torchopt._ir.graph import Block, Op, Value
from torchopt._ir.literals import LITERAL
from torchopt._ir.module import Module
from torchopt._ir.writer import write_module


def signless_data(module: Module) -> dict[Op, Any]:
    """The bindings cannot retype data without copying it, so the library's pass does that on a module of its own."""
    context, literals = module._context, [op for op in module.walk() if op.name == LITERAL]
    if not (literals := [op for op in literals if op.result.tensor_type.dtype.kind in ("int", "quant")]):
        return {}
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
