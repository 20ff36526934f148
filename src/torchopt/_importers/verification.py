"""The last step of every import."""

from __future__ import annotations

from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.locations import frames_of
from torchopt._importers.refusal import CannotImport


def verified(module: Any) -> Any:
    """`module`, once it is valid. A call that the dialect's op of that name rejects becomes a `torch.operator`."""
    if _first_error(module.operation) is None:
        return module
    misfits = []

    def visit(op: Any) -> Any:
        if op.name.startswith(("torch.aten.", "torch.prims.")) and _first_error(op):
            misfits.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for op in misfits:
        _make_operator(op)
    if error := _first_error(module.operation):
        stack = [frame[0] for frame in frames_of(error.location)]
        raise CannotImport(f"the Torch dialect cannot express this program: {error.message}", stack)
    return module


def _first_error(op: Any) -> Any:
    try:
        op.verify()
    except ir.MLIRError as error:
        return error.error_diagnostics[0]
    return None


def _make_operator(op: Any) -> None:
    name = {"name": ir.StringAttr.get(op.name, op.context)}
    types = [result.type for result in op.results]
    new = ir.Operation.create(
        "torch.operator", types, list(op.operands), name, loc=op.location, ip=ir.InsertionPoint(op)
    )
    for old, result in zip(op.results, new.results):
        old.replace_all_uses_with(result)
    op.erase()
