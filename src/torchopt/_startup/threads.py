"""Python work beside a long native call. Importing `threading` would cost a tenth of the gain."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Work = Callable[[], None]
_ENOUGH_BYTES = 1 << 17  # parsing less would not pay for the import of `ctypes`


def is_worth_a_thread(path: str) -> bool:
    return os.name == "posix" and os.path.getsize(path) >= _ENOUGH_BYTES


@contextmanager
def meanwhile(work: Work) -> Iterator[None]:
    """Does `work` in a thread, and waits for it at the end."""
    running = _thread.allocate_lock()
    running.acquire()

    def run() -> None:
        try:
            work()
        finally:
            running.release()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # the system allows no more threads
        run()
    yield
    running.acquire()
