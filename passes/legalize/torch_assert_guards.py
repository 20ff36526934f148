"""Turn what an export promises about sizes into assertions."""

from __future__ import annotations

from torchopt._backends.guards import assert_guards
from torchopt.api import Module, Pass, PassContext


class TorchAssertGuards(Pass, name="torch-assert-guards"):
    """Assert at the start of each function what its arguments' symbolic shapes say, and drop the hints about sizes."""

    def run(self, module: Module, ctx: PassContext) -> None:
        assert_guards(module)
