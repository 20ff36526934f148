"""What `torch-legalize` needs to know about one target."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._core.facts.dtypes import DType
from torchopt._core.ir.graph import Op
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.rewriter import Decline, Rewriter


class Target:
    """What `Backend.make_target` returns."""

    title = "this target"  # as messages spell it
    unchecked: Sequence[tuple[Op, Op]] = ()  # each guard that the target cannot check, after its function

    def prepare(self, module: Module, ctx: PassContext) -> None:
        """Work on the whole module before its ops are legalized."""

    def _hides(self, dtype: DType) -> bool:
        """True if the lowered type does not tell that a tensor has this dtype."""
        return False

    def _stamps(self, op: Op) -> bool:
        """True if the op stays until `finish`, which puts a copy of a ready lowering in its place."""
        return False

    def library_takes(self, op: Op) -> bool:
        """True only if the library's own pattern is known to be right for this op, with these operands."""
        raise NotImplementedError

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        """Replaces the op by target ops, or by Torch ops that are legalized in turn.

        It may also raise `Declined`. `Decline("")` means that the target has no lowering for such an op.
        """
        raise NotImplementedError

    def objection(self, op: Op, module: Module) -> str:
        """As an accelerator: why it cannot take the op, or "" if it can. By default, `lower` is tried on a copy."""
        if self.library_takes(op):
            return ""
        copier = Rewriter(module, op)
        rewriter = Rewriter(module, copier.copy_op(op, {}))
        try:
            declined = self.lower(copier.created[0], rewriter)
        except Decline as error:
            declined = error
        rewriter._roll_back(0)
        copier._roll_back(0)
        return "" if declined is None else declined.reason or "it has no lowering for it"

    def finish(self, module: Module, ctx: PassContext) -> None:
        """Work on the whole module after every op was legalized."""
