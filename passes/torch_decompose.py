"""Replace complex ops by simpler ones."""

from __future__ import annotations

from torchopt._rewrite.decompositions import find_decomposition
from torchopt.api import Decline, Module, Op, Pass, PassContext, Rewriter, option, pattern


class TorchDecompose(Pass, name="torch-decompose"):
    """Replace complex ops by simpler ones, except those named legal."""

    per_function = True
    legal_ops: tuple[str, ...] = option((), "Ops to keep, such as aten.linear or torch.aten.linear.")

    def run(self, module: Module, ctx: PassContext) -> None:
        legal = {"torch." + name.removeprefix("torch.") for name in self.legal_ops}

        @pattern()
        def decomposed(op: Op, rewriter: Rewriter) -> Decline | None:
            found = None if op.name in legal else find_decomposition(op.name)
            if found is None or found.on_demand:
                return Decline("it stays in backend form")
            return rewriter.decompose(op, found)

        ctx.rewrite(module, [decomposed])
