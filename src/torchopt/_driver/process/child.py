"""A child process that reports to its parent, and that cannot outlive it."""

from __future__ import annotations

import marshal
import os
import select
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

# A kind, then plain values. What the child writes to its standard output and error arrives as "output" and "log".
Event = tuple[Any, ...]
Send = Callable[..., None]
Work = Callable[[Any, Send], None]

_CHUNK = 1 << 16  # what a pipe holds
CAN_FORK = hasattr(os, "fork")


class Child:
    """Runs `work(argument, send)` in a forked process, whose own children end with it."""

    pid: int

    def __init__(self, work: Work, argument: Any) -> None:
        self._buffer = bytearray()
        self._channels: dict[int, str] = {}
        self.finished = False  # nothing more will be sent
        self._start(work, argument)

    def _start(self, work: Work, argument: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        log, output, events, lifeline = os.pipe(), os.pipe(), os.pipe(), os.pipe()
        parent = os.getpid()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads that it will not use
            self.pid = os.fork()
        if not self.pid:
            try:
                for end in (log[0], output[0], events[0], lifeline[1]):
                    os.close(end)
                _tie_to_parent(lifeline[0], parent)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(output[1], 1)
                os.dup2(log[1], 2)
                serve(work, argument, events[1])
            finally:
                os._exit(1)
        for end in (log[1], output[1], events[1], lifeline[0]):
            os.close(end)
        self._lifeline = lifeline[1]
        self._channels = {log[0]: "log", output[0]: "output", events[0]: "events"}
        for descriptor in self._channels:
            os.set_blocking(descriptor, False)

    def wait(self, timeout: float | None) -> None:
        """Returns when there may be something to `read`."""
        wait_for_any([self], timeout)

    def read(self) -> list[Event]:
        found: list[Event] = []
        for descriptor, channel in list(self._channels.items()):
            try:
                data = os.read(descriptor, _CHUNK)
            except BlockingIOError:
                continue
            if not data:
                self._reached_end(descriptor)
            elif channel == "events":
                found += self._decode(data)
            else:
                found.append((channel, data))
        return found

    def _reached_end(self, descriptor: int) -> None:
        self.finished |= self._channels.pop(descriptor) == "events"
        os.close(descriptor)

    def _decode(self, data: bytes) -> list[Event]:
        self._buffer += data
        events = []
        while len(self._buffer) >= (end := 8 + int.from_bytes(self._buffer[:8], "little")):
            event = marshal.loads(self._buffer[8:end])
            del self._buffer[:end]
            if event:
                events.append(event)
            else:
                self.finished = True
        return events

    def stop(self) -> int:
        """Ends the process. Returns its exit status, or the negated number of the signal that ended it."""
        for kill in (os.killpg, os.kill):  # it may not have a group of its own yet
            with suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)
                break
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # the caller's process ignores SIGCHLD
            return 1
        finally:
            os.close(self._lifeline)

    def close(self) -> list[Event]:
        """Call it after `stop`. Returns the events that were still on their way."""
        left = []
        while events := self.read():
            left += events
        while self._channels:
            os.close(self._channels.popitem()[0])
        return left

    def peak_memory(self) -> int:
        """In bytes, or 0 where the system does not tell."""
        try:
            with open(f"/proc/{self.pid}/status", "rb") as status:
                return next((int(line.split()[1]) * 1024 for line in status if line.startswith(b"VmHWM")), 0)
        except OSError:
            return 0


def wait_for_any(children: Sequence[Child], timeout: float | None) -> None:
    poller = select.poll()
    for child in children:
        for descriptor in child._channels:
            poller.register(descriptor, select.POLLIN)
    poller.poll(None if timeout is None else timeout * 1000)


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def serve(work: Work, argument: Any, events: int) -> None:
    """The child's side. It does not return."""

    def send(*event: Any) -> None:
        data = marshal.dumps(event)
        write_all(events, len(data).to_bytes(8, "little") + data)

    # Only IR may reach standard output, so what a pass prints goes to standard error.
    stream = open(2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.stdout = sys.stderr = stream
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its thread pool did not survive the fork, and using it would hang
    work(argument, send)
    stream.flush()
    send()
    os._exit(0)


def _tie_to_parent(lifeline: int, parent: int) -> None:
    """Has the system end this process and its children when the parent's end of a pipe closes, however that comes."""
    import fcntl
    import resource

    os.setpgid(0, 0)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    if "faulthandler" in sys.modules:
        sys.modules["faulthandler"].disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a reproducer serves better than a core file
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if os.getppid() != parent:
        os._exit(1)
