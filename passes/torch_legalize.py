"""Rewrite or lower every op that the library's patterns for a target cannot take."""

from __future__ import annotations

from torchopt._backends.target import TARGET_NAMES
from torchopt.api import Module, Pass, PassContext, option


class TorchLegalize(Pass, name="torch-legalize"):
    """Rewrite or lower every op that the library's patterns for a target lack, refuse or get wrong."""

    target: str = option("linalg", "The backend.", TARGET_NAMES)
    legal_ops: tuple[str, ...] = option((), "Ops to leave for a lowering of your own, as torch.operator.")
    allow_non_finites: bool = option(True, "Let max and min start from an infinity, not the largest finite value.")
    drop_assertions: bool = option(False, "Drop run-time assertions, which TOSA and StableHLO lack, with a warning.")
    use_tm_tensor: bool = option(True, "On linalg, use tm_tensor for sort, scan and scatter, not scf loops.")
    use_tensor_ops: bool = option(True, "On StableHLO, read and change dynamic shapes with ops of the tensor dialect.")

    def run(self, module: Module, ctx: PassContext) -> None:
        from torchopt._backends.legalize import legalize
        from torchopt._backends.target import load_target

        options = {name: value for name in self.options if isinstance(value := getattr(self, name), bool)}
        legalize(module, ctx, load_target(self.target, options), self.legal_ops, self.drop_assertions)
