"""The parent's side of one run of a worker: it enforces the limits, and turns a crash into a diagnostic."""

from __future__ import annotations

import gc
import signal
import time

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Note, from_plain
from torchopt._driver import files
from torchopt._driver.process import child as process
from torchopt._driver.process.launch import start
from torchopt._driver.reading.loading import cause_of_crash, error_at
from torchopt._driver.request import INTERNAL_FAILURE, READING, REFUSED, SUCCESS, Job, Source
from torchopt._driver.worker import work

_TICK_SECONDS = 0.02
_KEPT_LOG = 4096


class Listener:
    """Told what happens while a job runs."""

    wants_progress = False

    def output(self, data: bytes) -> None:
        pass

    def log(self, data: bytes) -> None:
        """Dumps, reports, and whatever the worker wrote to standard error."""

    def diagnostic(self, diagnostic: Diagnostic, source: Source) -> None:
        pass

    def progress(self, activity: str, index: int, count: int, seconds: float) -> None:
        """`index` runs over the `count` passes of the expanded pipeline, and is -1 outside them."""


def _work(argument: tuple[Job, bool], send: process.Send) -> None:
    gc.disable()  # the process is short-lived, and a collection would walk the whole graph
    job, add_lines = argument
    work(job, add_lines, send)


class Attempt:
    """Runs the job once. From the first error on, what it reports is `held`: a second run may explain it better."""

    def __init__(self, job: Job, listener: Listener | None = None, add_lines: bool = False) -> None:
        self.job = job
        self.source = job.source
        self.diagnostics: list[Diagnostic] = []
        self.held: list[Diagnostic | bytes] = []
        self.activity = READING
        self.index = -1  # of the pass that runs or failed
        self.started = False  # the input was read
        self.succeeded: bool | None = None
        self.unsure = False
        self.crashed = False
        self.exceeded = False
        self.inputs: bytes | None = None
        self._listener = listener or Listener()
        self._count = 0
        self._log = b""
        self._staged: list[tuple[str, str]] = []
        try:
            self._run(add_lines)
        finally:
            kept: dict[str, str] = dict(self._staged) if self.succeeded and job.writes_files else {}
            replaced = [files.staged[target] for target in kept if target in files.staged]
            files.discard([*replaced, *(name for _, name in self._staged if name not in kept.values())])
            files.staged.update(kept)

    @property
    def status(self) -> int:
        if self.succeeded:
            return SUCCESS
        return INTERNAL_FAILURE if any(each.code == codes.INTERNAL_FAILURE for each in self.errors) else REFUSED

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]

    def _run(self, add_lines: bool) -> None:
        child = start(_work, (self.job, add_lines))
        try:
            excess = self._watch(child)
        finally:
            exit_code = child.stop()
            left = child.close()
        self._handle(left)
        if excess:
            self.succeeded, self.exceeded = False, True
            self._report(self._failure(excess))
        elif self.succeeded is None:
            self._report_crash(exit_code)

    def _watch(self, child: process.Child) -> str | None:
        """Returns when the child has finished, or with the limit that it has passed."""
        job, listener, start = self.job, self._listener, time.monotonic()
        ticks = job.time_limit or job.memory_limit or listener.wants_progress
        while not child.finished:
            child.wait(_TICK_SECONDS if ticks else None)
            if job.memory_limit and child.peak_memory() > job.memory_limit:
                return f"exceeded the memory limit of {job.memory_limit / (1 << 20):g} MiB"
            self._handle(child.read())
            seconds = time.monotonic() - start
            if job.time_limit and seconds > job.time_limit and self.succeeded is None:
                return f"exceeded the time limit of {job.time_limit:g} s"
            listener.progress(self.activity, self.index, self._count, seconds)
        return None

    def _handle(self, events: list[process.Event]) -> None:
        for event in events:
            match event:
                case "output", data:
                    self._listener.output(data)
                case "log", data:
                    self._log = (self._log + data[-_KEPT_LOG:])[-_KEPT_LOG:]
                    self.held.append(data) if self.held else self._listener.log(data)
                case "diagnostic", plain:
                    self._report(from_plain(plain))
                case "activity", activity, index, count:
                    self.activity, self.index, self._count, self.started = activity, index, count, True
                case "repaired", data:
                    self.source = self.source._replace(data=data)
                case "failed", index, unsure:
                    self.index, self.unsure = index, unsure
                case "staged", target, temporary:
                    self._staged.append((target, temporary))
                case "inputs", data:
                    self.inputs = data
                case "done", succeeded:
                    self.succeeded = succeeded

    def _report(self, diagnostic: Diagnostic) -> None:
        self.diagnostics.append(diagnostic)
        if self.held or diagnostic.severity == "error":
            self.held.append(diagnostic)
        else:
            self._listener.diagnostic(diagnostic, self.source)

    def _report_crash(self, exit_code: int) -> None:
        self.succeeded = False
        if not self.started and (cause := cause_of_crash(self.source)):
            self._report(cause)
            return
        self.crashed = True
        names = {-number: number.name for number in signal.Signals}
        if names.get(exit_code) == "SIGKILL":
            how = "was killed by SIGKILL, which the system sends when memory runs out"
        else:
            how = (
                f"crashed with {names[exit_code]}"
                if exit_code in names
                else f"ended the process with status {exit_code}"
            )
        last_words = [line for line in self._log.decode(errors="replace").splitlines() if _is_last_word(line)]
        self._report(self._failure(how)._replace(notes=tuple(Note(line.strip()) for line in last_words[-2:])))

    def _failure(self, what_happened: str) -> Diagnostic:
        return error_at(self.source, f"{self.activity} {what_happened}", code=codes.INTERNAL_FAILURE)


def _is_last_word(line: str) -> bool:
    return line.lstrip().startswith(("LLVM ERROR", "UNREACHABLE", "what():")) or "Assertion" in line
