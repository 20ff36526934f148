"""The linalg-on-tensors target."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torchopt._backends.target import Target


def make_target(options: dict[str, bool]) -> Target:
    # Imported here because expanding a pipeline needs only `steps`.
    from torchopt._backends.linalg.target import LinalgTarget

    return LinalgTarget(options)
