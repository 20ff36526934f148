"""Starts a child in the way that this system allows."""

from __future__ import annotations

from typing import Any

from torchopt._driver.process import child


def start(work: child.Work, argument: Any) -> child.Child:
    if child.CAN_FORK:
        return child.Child(work, argument)
    from torchopt._driver.process.spawn import SpawnedChild

    return SpawnedChild(work, argument)
