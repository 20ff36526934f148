"""Runs work in a child process, because compiled code can crash."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import os
import pickle
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from typing import IO, Any, NoReturn, TypeVar

import torch

from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed
from torchopt._runtime.interpreter.tensors import from_bytes, to_bytes

_T = TypeVar("_T")
_answer_pipe: int | None = None  # set in the child only


def isolated(work: Callable[[], _T], seconds: float | None = None) -> _T:
    """What `work` returns or raises. Its crash, or its running for more than `seconds`, is a `CannotRun`."""
    if not hasattr(os, "fork"):
        return work()
    with tempfile.TemporaryFile() as log:
        reader, writer = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads, which the child does not use
            child = os.fork()
        if child == 0:
            os.close(reader)
            _serve(work, writer, log, seconds)
        os.close(writer)
        try:
            with os.fdopen(reader, "rb") as pipe:
                answer = pipe.read()
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status or not answer:
            log.seek(0)
            raise _death(status, log.read().decode(errors="replace"), seconds)
    value = pickle.loads(answer)
    if isinstance(value, BaseException):
        raise value
    return value


def abandon(error: CannotRun) -> NoReturn:
    """Ends the isolated work from a place that exceptions cannot leave, such as a callback of compiled code."""
    if _answer_pipe is None:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    _answer(_answer_pipe, error)


def _serve(work: Callable[[], Any], pipe: int, log: IO[bytes], seconds: float | None) -> NoReturn:
    global _answer_pipe
    try:
        import resource

        _answer_pipe = pipe
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        torch.set_num_threads(1)  # the parent's thread pool did not survive the fork
        threading.Thread(target=_follow_parent, args=(pipe,), daemon=True).start()
        if seconds is not None:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            _answer(pipe, work())
        except CannotRun as error:
            _answer(pipe, error)
        except Exception as error:
            _answer(pipe, CannotRun(f"{type(error).__name__}: {error}"))
    finally:
        os._exit(1)


def _follow_parent(pipe: int) -> None:
    """Ends the child once nobody waits for its answer, so that an endless loop cannot outlive the command."""
    import select

    watch = select.poll()
    watch.register(pipe, 0)
    watch.poll()
    os._exit(1)


def _answer(pipe: int, value: Any) -> NoReturn:
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    with contextlib.suppress(OSError), os.fdopen(pipe, "wb", closefd=False) as stream:
        stream.write(buffer.getbuffer())
    os._exit(0)


class _Pickler(pickle.Pickler):
    """Sends only a tensor's own elements, where PyTorch would send its whole storage."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and not value.is_quantized and value.layout == torch.strided:
            return from_bytes, (to_bytes(value), value.dtype, tuple(value.shape))
        return NotImplemented


def _death(status: int, log: str, seconds: float | None) -> CannotRun:
    if seconds is not None and status == -signal.SIGALRM:
        return CannotRun(f"the program gave no result in {seconds:.0f} s")
    cause = signal.Signals(-status).name if status < 0 else f"status {status}"
    last_words = "".join(f": {line[:300]}" for line in log.strip().splitlines()[-1:])
    if _RUNNING in log:
        return ProgramFailed(f"the compiled program died with {cause}" + last_words.replace(f": {_RUNNING}", ""))
    return CannotRun(f"the interpreter died with {cause} before the compiled code ran{last_words}")


_RUNNING = "torchopt: running"


def mark_running() -> None:
    """Notes that compilation is over, so that a crash from now on is the program's own."""
    if _answer_pipe is not None:
        os.write(2, _RUNNING.encode() + b"\n")
