"""Check the backend contract."""

from __future__ import annotations

from torchopt._core.analysis.contract import violations
from torchopt.api import Module, Pass, PassContext, option


class TorchCheckContract(Pass, name="torch-check-contract"):
    """Check for value tensors of known rank and dtype and no unknown operator, and report each root cause."""

    legal_ops: tuple[str, ...] = option((), "Operators that may stay, such as vendor.fused.")

    def run(self, module: Module, ctx: PassContext) -> None:
        for diagnostic in violations(module, self.legal_ops, strict=True):
            ctx._emit(diagnostic)
