"""Starts a child in the way that this system allows."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from torchopt._driver.process import child


def start(work: child.Work, argument: Any) -> child.Child:
    if child.CAN_FORK:
        return child.Child(work, argument)
    from torchopt._driver.process.spawn import SpawnedChild

    return SpawnedChild(work, argument)


class Ending(NamedTuple):
    events: list[child.Event]
    status: int | None  # as `Child.stop` gives it, or None if the time ran out

    def joined(self, *kinds: str) -> bytes:
        """The data of all events of these kinds."""
        return b"".join(event[1] for event in self.events if event[0] in kinds)


def run_to_end(work: child.Work, argument: Any, seconds: float | None = None) -> Ending:
    began, running, events = time.monotonic(), start(work, argument), []
    try:
        while not running.finished:
            left = None if seconds is None else began + seconds - time.monotonic()
            if left is not None and left <= 0:
                break
            running.wait(left)
            events += running.read()
    finally:
        in_time, status = running.finished, running.stop()
        events += running.close()
    return Ending(events, status if in_time else None)
