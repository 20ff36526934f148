"""Runs work in a child process, because compiled code can crash."""

from __future__ import annotations

import io
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch

from torchopt._driver.process import child, launch
from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed
from torchopt._runtime.interpreter.tensors import from_bytes, to_bytes

_T = TypeVar("_T")
_PIECE = 1 << 24  # an event cannot hold gigabytes
_send: child.Send | None = None  # set in the child only


def isolated(work: Callable[[], _T], seconds: float | None = None) -> _T:
    """What `work` returns or raises. Its crash, or its running for more than `seconds`, is a `CannotRun`."""
    if not child.CAN_FORK:
        return work()
    ending = launch.run_to_end(_serve, work, seconds)
    if ("answered",) not in ending.events:
        raise _death(ending, seconds)
    value = pickle.loads(ending.joined("answer"))
    if isinstance(value, BaseException):
        raise value
    return value


def abandon(error: CannotRun) -> NoReturn:
    """Ends the isolated work from a place that exceptions cannot leave, such as a callback of compiled code."""
    if _send is None:
        print(f"error: {error}", file=sys.stderr, flush=True)
    else:
        _answer(_send, error)
    os._exit(1)


def mark_running() -> None:
    """Notes that compilation is over, so that a crash from now on is the program's own."""
    if _send is not None:
        _send("running")


def _serve(work: Callable[[], object], send: child.Send) -> None:
    global _send
    _send = send
    try:
        _answer(send, work())
    except CannotRun as error:
        _answer(send, error)
    except Exception as error:
        _answer(send, CannotRun(f"{type(error).__name__}: {error}"))


def _answer(send: child.Send, value: object) -> None:
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    buffer.seek(0)
    while piece := buffer.read(_PIECE):
        send("answer", piece)
    send("answered")


class _Pickler(pickle.Pickler):
    """Sends only a tensor's own elements, where PyTorch would send its whole storage."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and not value.is_quantized and value.layout == torch.strided:
            return from_bytes, (to_bytes(value), value.dtype, tuple(value.shape))
        return NotImplemented


def _death(ending: launch.Ending, seconds: float | None) -> CannotRun:
    if ending.status is None:
        return CannotRun(f"the program gave no result in {seconds:.0f} s")
    cause = signal.Signals(-ending.status).name if ending.status < 0 else f"status {ending.status}"
    log = ending.joined("output", "log").decode(errors="replace")
    last_words = "".join(f": {line[:300]}" for line in log.strip().splitlines()[-1:])
    if ("running",) in ending.events:
        return ProgramFailed(f"the compiled program died with {cause}{last_words}")
    return CannotRun(f"the interpreter died with {cause} before the compiled code ran{last_words}")
