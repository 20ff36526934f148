"""The engine of `torch-decompose`."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._core.analysis.contract import legal_names
from torchopt._core.analysis.messages import spelling, unknown_operator
from torchopt._core.diagnostics import codes
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.dead_code import erase_dead_ops
from torchopt._core.rewrite.decompositions import Decomposition, find_decomposition
from torchopt._core.rewrite.rewriter import Decline, Rewriter
from torchopt._core.rewrite.stamps import Decomposer

_MAX_DEPTH = 100


def decompose(module: Module, ctx: PassContext, legal_ops: Sequence[str], complex_ops: bool, composites: str) -> None:
    kept = legal_names(legal_ops)  # grows by each op name that is found to stay
    chosen = [op for op in module.walk() if composites != "only" or has_trait(op.name, Trait.COMPOSITE)]
    pending = [(op, op, 0) for op in reversed(chosen)]
    decomposer, decomposed = Decomposer(), 0
    while pending:
        op, original, depth = pending.pop()
        if op.name in kept or op.block is None:
            continue
        must_go, ours = _is_operator(op), find_decomposition(op.name)
        is_whole = composites == "keep" and has_trait(op.name, Trait.COMPOSITE)
        if is_whole or not (must_go or (complex_ops and ours and not ours.on_demand)):
            kept.add(op.name)
            continue
        if depth > _MAX_DEPTH:
            message = f"the decomposition of `{spelling(original)}` does not end"
            ctx.error(op, message, code=codes.BUDGET_EXCEEDED, help="look for decompositions that use each other")
            return
        rewriter = Rewriter(module, op)
        try:
            declined = _apply(op, rewriter, decomposer, ours, must_go)
        except TypeConflict as conflict:
            message = f"`{spelling(original)}`: {conflict}"
            ctx.error(op, message, code=codes.TYPE_CONFLICT, help="PyTorch rejects these operands too")
            continue
        if declined is None:
            decomposed += 1
            pending += [(new, original, depth + 1) for new in reversed(rewriter._created)]
        elif must_go:
            message, advice = unknown_operator(op)
            if declined.reason:
                message = f"cannot decompose `{spelling(op)}`, which the Torch dialect lacks: {declined.reason}"
            notes = [] if op is original else [f"it is part of `{spelling(original)}`"]
            ctx.error(op, message, code=codes.UNKNOWN_OPERATOR, notes=notes, help=advice)
    erase_dead_ops(module.root)
    ctx.count("decomposed", decomposed)


def _is_operator(op: Op) -> bool:
    schema = find_schema(op.name)
    return op.operator is not None if schema is None else "registered" not in schema.tags


def _apply(
    op: Op, rewriter: Rewriter, decomposer: Decomposer, ours: Decomposition | None, must_go: bool
) -> Decline | None:
    """A dialect op whose decomposition declines stays: a backend may yet take it."""
    if any(isinstance(x.type, TensorType) and not x.type.complete for x in op.inputs()):
        return Decline("the rank or the dtype of an operand is unknown; run a frontend pipeline first")
    declined = Decline("") if ours is None else decomposer.decompose(op, rewriter, ours)
    if declined is None or not must_go or not find_schema(op.name):
        return declined
    from torchopt._core.rewrite.pytorch.decompositions import traced_decomposition

    traced = traced_decomposition(op)
    second = declined if traced is None else rewriter.decompose(op, traced)
    return second and (declined if declined.reason else second)
