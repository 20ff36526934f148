"""Compiles several files into a folder, some at a time, and goes on after a failure."""

from __future__ import annotations

import os
import time
from collections import deque
from contextlib import ExitStack
from functools import partial

from torchopt._cli.checks import check_files, pass_files
from torchopt._cli.flags import Arguments
from torchopt._cli.one_file import Write, compile_source, read_source, warm_up
from torchopt._cli.paths import output_paths
from torchopt._cli.reporter import Reporter
from torchopt._cli.statuses import status_of
from torchopt._core.diagnostics import codes
from torchopt._driver.files import AtomicFile, transaction
from torchopt._driver.process import child as process
from torchopt._driver.request import INTERNAL_FAILURE, SUCCESS, Job

_TICK_SECONDS = 0.1
_NAMED_FAILURES = 20


def compile_files(job: Job, arguments: Arguments, reporter: Reporter) -> int:
    """Returns the worst status."""
    outputs = output_paths(arguments)
    check_files(job, arguments, outputs)
    for folder in {os.path.dirname(path) for path in outputs.values()}:
        os.makedirs(folder, exist_ok=True)
    warm_up(job)
    batch = _Batch(job, arguments, outputs, reporter)
    width = min(arguments.values.get("j", 1) or os.cpu_count() or 1, 64)
    shares_a_file = bool(set(pass_files(job).values()) - {"read"})
    statuses = (
        batch.run_together(width) if width > 1 and process.CAN_FORK and not shares_a_file else batch.run_in_turn()
    )
    failed = [path for path in outputs if statuses[path]]
    summary = f"{len(outputs) - len(failed)} of {len(outputs)} files compiled"
    if failed:
        more = ", ..." if len(failed) > _NAMED_FAILURES else ""
        summary += f"; {len(failed)} failed: {', '.join(failed[:_NAMED_FAILURES])}{more}"
    reporter.message("error" if failed else "note", summary, codes.FILE_ERROR)
    return max(statuses.values())


class _Batch:
    def __init__(self, job: Job, arguments: Arguments, outputs: dict[str, str], reporter: Reporter) -> None:
        self.job = job
        self.arguments = arguments
        self.outputs = outputs
        self.reporter = reporter

    def compile(self, path: str, write: Write) -> int:
        return compile_source(read_source(path, self.reporter), self.job, self.arguments, write, self.reporter)

    def run_in_turn(self) -> dict[str, int]:
        def to_file(path: str) -> int:
            with transaction(), AtomicFile(self.outputs[path], ends_the_run=True) as file:
                if (status := self.compile(path, file.write)) == SUCCESS:
                    file.commit()
            return status

        return {path: status_of(partial(to_file, path), self.reporter) for path in self.outputs}

    def run_together(self, width: int) -> dict[str, int]:
        waiting, start = deque(self.outputs), time.monotonic()
        statuses: dict[str, int] = {}
        lanes: list[_Lane] = []
        try:
            while waiting or lanes:
                while waiting and len(lanes) < width:
                    lanes.append(_Lane(self, waiting.popleft()))
                process.wait_for_any([lane.child for lane in lanes], _TICK_SECONDS)
                for lane in list(lanes):
                    lane.take(lane.child.read())
                    if lane.child.finished:
                        lanes.remove(lane)
                        statuses[lane.path] = lane.finish()
                self.reporter.progress(f"[{len(statuses)}/{len(self.outputs)}] compiling", time.monotonic() - start)
        finally:
            for lane in lanes:
                lane.child.stop()
                lane.files.close()
        return statuses


class _Lane:
    """One file in a process of its own. Its messages are shown together, and only this process touches its output."""

    def __init__(self, batch: _Batch, path: str) -> None:
        self.path = path
        self.files = ExitStack()
        self._batch = batch
        self._log: list[bytes] = []
        self._status = INTERNAL_FAILURE
        self._file: AtomicFile | None = None
        self._writing_status = SUCCESS
        batch.reporter.clear_progress()
        self.child = process.Child(self._work, None)

    def _work(self, _: None, send: process.Send) -> None:
        batch = self._batch
        batch.reporter.shows_progress = False
        send("status", status_of(lambda: batch.compile(self.path, partial(process.write_all, 1)), batch.reporter))

    def take(self, events: list[process.Event]) -> None:
        for kind, value in events:
            if kind == "status":
                self._status = value
            elif kind == "log":
                self._log.append(value)
            else:
                self._write(value)

    def _write(self, data: bytes, last: bool = False) -> None:
        def write() -> int:
            self._file = self._file or self.files.enter_context(AtomicFile(self._batch.outputs[self.path]))
            self._file.write(data)
            if last:
                self._file.commit()
            return SUCCESS

        self._writing_status = self._writing_status or status_of(write, self._batch.reporter)

    def finish(self) -> int:
        with self.files:
            self.child.stop()
            self.take(self.child.close())
            self._batch.reporter.write(b"".join(self._log))
            if self._status == SUCCESS:
                self._write(b"", last=True)
        return self._status or self._writing_status
