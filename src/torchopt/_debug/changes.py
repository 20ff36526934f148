"""What one pass did, as the numeric check replays it."""

from __future__ import annotations

from typing import Any, NamedTuple

from torchopt._driver.run.hooks import Step


class Change(NamedTuple):
    """What one pass did, as native modules."""

    step: Step
    before: Any
    after: Any
    inner: list[Change]  # of the passes that it ran inside itself
