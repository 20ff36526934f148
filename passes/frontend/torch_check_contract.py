"""Check the backend contract."""

from __future__ import annotations

from torchopt._core.analysis.contract import violations
from torchopt.api import Module, Pass, PassContext, Trait, has_trait, option


class TorchCheckContract(Pass, name="torch-check-contract"):
    """Check for value tensors of known rank and dtype and no unknown operator, and report each root cause."""

    legal_ops: tuple[str, ...] = option((), "Operators that may stay, such as vendor.fused.")
    composites: bool = option(False, "Composites may stay too, even those that the Torch dialect lacks.")

    def run(self, module: Module, ctx: PassContext) -> None:
        names = {op.name for op in module.walk() if op.operator is not None} if self.composites else set()
        whole = [name for name in names if has_trait(name, Trait.COMPOSITE)]
        for diagnostic in violations(module, [*self.legal_ops, *whole], strict=True):
            ctx._emit(diagnostic)
