"""Replace complex ops by simpler ones."""

from torchopt._frontend.decompose import decompose
from torchopt.api import Module, Pass, PassContext, option


class TorchDecompose(Pass, name="torch-decompose"):
    """Replace complex ops, and operators that the Torch dialect lacks, by simpler ones, except those named legal."""

    per_function = True
    legal_ops: tuple[str, ...] = option((), "Ops to keep, such as aten.linear or torch.aten.linear.")
    complex_ops: bool = option(True, "If false, decompose only the operators that the dialect lacks.")
    composites: str = option(
        "too", "Of layers such as attention: take them apart too, keep them, or only them.", ("too", "keep", "only")
    )

    def run(self, module: Module, ctx: PassContext) -> None:
        decompose(module, ctx, self.legal_ops, self.complex_ops, self.composites)
