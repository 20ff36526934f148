"""The option that names an accelerator."""

from __future__ import annotations

from torchopt.api import Accelerator, Pass, find_accelerator, option

ACCELERATOR = "A description's file, a built-in one such as ethos-u55, or a plugin's target."


def chip_named(name: str) -> Accelerator:
    """Read when a pass is made, so that a mistake is reported before any pass runs."""
    return find_accelerator(name) if name else Accelerator("none")


class AcceleratorPass(Pass):
    accelerator: str = option("", ACCELERATOR)

    def __init__(self, **values: object) -> None:
        super().__init__(**values)
        self.chip = chip_named(self.accelerator)

    def _files(self) -> dict[str, str]:
        return {self.accelerator: "read"} if self.accelerator.endswith(".toml") else {}
