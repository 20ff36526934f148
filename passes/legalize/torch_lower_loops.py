"""Lower `torch.prim.Loop` to scf."""

from __future__ import annotations

from torchopt._backends.linalg.control_flow import lower_loop
from torchopt._core.diagnostics import codes
from torchopt.api import Declined, Module, Pass, PassContext, Rewriter


class TorchLowerLoops(Pass, name="torch-lower-loops"):
    """Lower torch.prim.Loop to scf.for or scf.while, keeping both its trip count and its condition."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        for op in module.walk():
            if op.name != "torch.prim.Loop":
                continue
            try:
                lower_loop(op, Rewriter(module, op))
            except Declined as reason:
                help = "run torch-function-to-torch-backend-pipeline first"
                ctx.error(op, f"cannot lower `{op.name}` to scf: {reason}", code=codes.CANNOT_LOWER, help=help)
            else:
                ctx.count("lowered")
