"""Record that the user accepts rewrites that change the arithmetic."""

from torchopt.api import Module, Pass, PassContext, attributes


class TorchMarkOptimized(Pass, name="torch-mark-optimized"):
    """Let whatever tunes this module later change its arithmetic too, as by Winograd's convolution."""

    def run(self, module: Module, ctx: PassContext) -> None:
        module.root.attributes[attributes.OPTIMIZED] = True
