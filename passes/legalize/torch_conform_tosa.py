"""Bring a TOSA graph to the form that the specification asks of a whole graph."""

from torchopt.api import Module, Pass, PassContext, option


class TorchConformTosa(Pass, name="torch-conform-tosa"):
    """Fold the movement of constants, merge equal ops, isolate regions, and give each result an op of its own."""

    level: str = option("8k", "The level whose limits hold.", choices=("8k", "none"))

    def run(self, module: Module, ctx: PassContext) -> None:
        from torchopt._backends.tosa.conform import conform

        conform(module, self.level == "8k")
