"""Passes that go wrong in each way that the driver must survive."""

import os
import signal
import subprocess
import sys
import time

from torchopt.api import Pass, Pipeline


class Misbehave(Pass, name="misbehave"):
    how: str = ""

    def run(self, module, ctx):
        ops = [op for op in module.walk() if op.name.startswith("torch.aten.")]
        if ops:
            getattr(self, self.how)(module, ctx, ops[0])

    def crash(self, module, ctx, op):
        os.kill(os.getpid(), signal.SIGSEGV)

    def throw(self, module, ctx, op):
        raise KeyError("no such thing")

    def leave(self, module, ctx, op):
        sys.exit(0)

    def vanish(self, module, ctx, op):
        os._exit(0)

    def recurse(self, module, ctx, op):
        self.recurse(module, ctx, op)

    def erase_used(self, module, ctx, op):
        op.erase()

    def use_stale(self, module, ctx, op):
        ctx.run_pipeline(module, "cse")
        op.set_operands([])

    def break_types(self, module, ctx, op):
        op.set_operands([1])

    def chatter(self, module, ctx, op):
        print("hello from a pass")

    def hang(self, module, ctx, op):
        helper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)"])
        print(os.getpid(), helper.pid, file=sys.stderr, flush=True)
        time.sleep(100)

    def hoard(self, module, ctx, op):
        kept = []
        for _ in range(300):
            kept.append(b"x" * (1 << 24))
            time.sleep(0.002)


class Endless(Pipeline, name="endless"):
    def steps(self):
        return ["cse", "endless"]
