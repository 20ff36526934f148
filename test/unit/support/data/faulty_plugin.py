"""Passes that change what a program computes, for the numeric check to catch."""

from torchopt.api import Pass


class SwapOp(Pass, name="swap-op"):
    """Turns each `old` op into a `new` one."""

    old: str = "torch.aten.sin"
    new: str = "torch.aten.cos"

    def run(self, module, ctx):
        for op in module.walk():
            if op.name == self.old:
                op.name = self.new


class Delegate(Pass, name="delegate"):
    """Runs `swap-op` inside itself."""

    def run(self, module, ctx):
        ctx.run_pipeline(module, "canonicalize,swap-op")


class EraseOp(Pass, name="erase-op"):
    """Erases each `op` whose results nothing uses."""

    op: str = ""

    def run(self, module, ctx):
        for op in module.walk():
            if op.name == self.op:
                op.erase()
