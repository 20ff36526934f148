"""The option that names an accelerator."""

from __future__ import annotations

from torchopt.api import Accelerator, Pass, find_accelerator, option

ACCELERATOR = "A description's file, a built-in one such as ethos-u55, or a plugin's target."


class AcceleratorPass(Pass):
    accelerator: str = option("", ACCELERATOR)

    def __init__(self, **values: object) -> None:
        """Reads it now, so that a mistake is reported before any pass runs."""
        super().__init__(**values)
        self.chip: Accelerator = find_accelerator(self.accelerator) if self.accelerator else Accelerator("none")

    def _files(self) -> dict[str, str]:
        return {self.accelerator: "read"} if self.accelerator.endswith(".toml") else {}
