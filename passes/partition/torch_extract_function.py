"""Keep one function of a module."""

from __future__ import annotations

from torchopt.api import Functions, Module, Pass, PassContext, attributes, codes, option


class TorchExtractFunction(Pass, name="torch-extract-function"):
    """Make one function, such as a device's, the module's `forward`. Only it and those that it calls stay."""

    function: str = option("", "Its name.")

    def run(self, module: Module, ctx: PassContext) -> None:
        functions = Functions(module)
        if self.function not in functions:
            known = ", ".join(f"`{name}`" for name in list(functions)[:20])
            ctx.error(module.root, f"there is no function `{self.function}`, only {known}", code=codes.BAD_OPTION_VALUE)
            return
        functions.keep_only(self.function, "forward")
        module.root.attributes.pop(attributes.PARTITION, None)
