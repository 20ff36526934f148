"""A long native call beside Python work. Importing `threading` would cost a tenth of the gain."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable
from typing import Any

Work = Callable[[], None]
_ENOUGH_BYTES = 1 << 17  # parsing less would not pay for the import of `ctypes`
_STACK_BYTES = 1 << 23  # as much as a main thread has


def is_worth_a_thread(path: str) -> bool:
    return os.name == "posix" and os.path.getsize(path) >= _ENOUGH_BYTES


def call_beside(call: Callable[[], Any], work: Work) -> Any:
    """What `call` returns from a new thread, while this one does `work`. None if the system allows no more threads."""
    results: list[Any] = [None]
    started, finished = _thread.allocate_lock(), _thread.allocate_lock()

    def run() -> None:
        with finished:
            started.release()
            results[0] = call()

    started.acquire()
    usual = _thread.stack_size(_STACK_BYTES)
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:
        return None
    finally:
        _thread.stack_size(usual)
    started.acquire()
    try:
        work()
    finally:
        finished.acquire()
    return results[0]
