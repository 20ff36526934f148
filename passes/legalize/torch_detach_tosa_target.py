"""Take the description of the TOSA target off the module."""

from torchopt.api import Module, Pass, PassContext


class TorchDetachTosaTarget(Pass, name="torch-detach-tosa-target"):
    """Remove what tosa-attach-target added, since MLIR cannot read it back when it has no extensions."""

    def run(self, module: Module, ctx: PassContext) -> None:
        module.root.attributes.pop("tosa.target_env", None)
