"""The StableHLO target."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torchopt._backends.target import Target


def make_target(options: dict[str, bool]) -> Target:
    # Imported here because expanding the pipeline loads this package for `steps` alone.
    from torchopt._backends.stablehlo.target import StablehloTarget

    return StablehloTarget(options.get("allow_non_finites", True), options.get("use_tensor_ops", True))
