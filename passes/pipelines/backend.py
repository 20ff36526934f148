"""From backend form to a target. Each imports its emitter only when it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchopt._backends.linalg.options import LinalgOptions
from torchopt._backends.stablehlo.options import StablehloOptions
from torchopt._backends.tosa.options import TosaOptions

if TYPE_CHECKING:
    from torchopt._backends.target import Target


class LinalgPipeline(LinalgOptions, name="torch-backend-to-linalg-on-tensors-backend-pipeline"):
    """Lower backend form to linalg on tensors."""

    target = "linalg"

    def make_target(self) -> Target:
        from torchopt._backends.linalg.target import LinalgTarget

        return LinalgTarget(self)


class TosaPipeline(TosaOptions, name="torch-backend-to-tosa-backend-pipeline"):
    """Lower backend form to TOSA."""

    target = "tosa"
    title = "TOSA"

    def make_target(self) -> Target:
        from torchopt._backends.tosa.target import TosaTarget

        return TosaTarget(self)


class StablehloPipeline(StablehloOptions, name="torch-backend-to-stablehlo-backend-pipeline"):
    """Lower backend form to StableHLO."""

    target = "stablehlo"
    title = "StableHLO"

    def make_target(self) -> Target:
        from torchopt._backends.stablehlo.target import StablehloTarget

        return StablehloTarget(self)
