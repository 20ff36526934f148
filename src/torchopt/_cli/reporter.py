"""Everything that `torchopt` writes to standard error."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._driver.process.child import write_all
from torchopt._driver.request import Source

if TYPE_CHECKING:
    from torchopt._cli.terminal import ProgressLine
    from torchopt._core.diagnostics.render import Line, Renderer

_PROGRESS_AFTER_SECONDS = 1.0
_HIDDEN = {"errors": ("warning", "remark"), "warnings": ("remark",), "remarks": ()}


class Reporter:
    """`values` are the flags."""

    def __init__(self, values: dict[str, Any], program: str = "torchopt") -> None:
        on_terminal = os.isatty(2) and os.environ.get("TERM") != "dumb"
        color = values.get("color", "auto")
        self.json = values.get("error-format") == "json"
        self.shows_progress = on_terminal and not self.json
        self._program = program
        self._color = color == "always" or (color == "auto" and on_terminal and not os.environ.get("NO_COLOR"))
        self._hidden = _HIDDEN[values.get("mlir-diagnostic-verbosity-level", "remarks")]
        self._notes = not values.get("mlir-disable-diagnostic-notes")
        self._op_notes = values.get("mlir-print-op-on-diagnostic", True)
        self._renderer: tuple[Source, Renderer] | None = None
        self._progress: ProgressLine | None = None
        self._records: list[dict[str, Any]] = []

    def write(self, data: bytes) -> None:
        self.clear_progress()
        with suppress(OSError):  # with standard error gone, the exit status still tells
            write_all(2, data)

    def diagnostic(self, diagnostic: Diagnostic, source: Source) -> None:
        from torchopt._core.diagnostics.render import Renderer
        from torchopt._driver.run.native_diagnostics import CURRENT_OPERATION

        if diagnostic.severity in self._hidden:
            return
        if self._renderer is None or self._renderer[0] is not source:
            self._renderer = source, Renderer(source.name, source.view)
        notes = [note for note in diagnostic.notes if self._op_notes or not note.message.startswith(CURRENT_OPERATION)]
        diagnostic = diagnostic._replace(notes=tuple(notes) if self._notes else ())
        if self.json:
            self._records.append(self._renderer[1].record(diagnostic))
        else:
            self._show(self._renderer[1].lines(diagnostic))

    def message(self, severity: str, text: str, code: str = codes.WRONG_COMMAND_LINE) -> None:
        """About the command as a whole, and not about a place in an input."""
        from torchopt._core.diagnostics.render import printable, shorten

        if severity in self._hidden:
            return
        if self.json:
            record = {"severity": severity, "code": code, "message": shorten(text), "location": None}
            self._records.append({**record, "origins": [], "calls": [], "op": None, "notes": [], "help": None})
            self.finish()
        else:
            self._show(
                [[("strong", f"{self._program}: "), (severity, f"{severity}: "), ("", printable(shorten(text)))]]
            )

    def finish(self, reproducer: str | None = None, command: str | None = None) -> None:
        """Ends the report of one job."""
        self.clear_progress()
        if self._records:
            import json

            for record in self._records:
                if command and record["severity"] == "error":
                    record |= {"reproducer": reproducer, "command": command}
            self.write("".join(json.dumps(record) + "\n" for record in self._records).encode())
            self._records = []
        if command and not self.json:
            self._show([[("help", "reproduce with: "), ("", command)]])

    def progress(self, text: str, seconds: float) -> None:
        if self.shows_progress and seconds >= _PROGRESS_AFTER_SECONDS:
            from torchopt._cli.terminal import ProgressLine

            self._progress = self._progress or ProgressLine(self._color)
            self._progress.show(text, seconds)

    @contextlib.contextmanager
    def working(self, text: str) -> Iterator[None]:
        """Shows progress during work that never calls back. A timer does it: a thread would not survive a fork."""
        if not (self.shows_progress and hasattr(signal, "setitimer")):
            yield
            return
        start = time.monotonic()
        signal.signal(signal.SIGALRM, lambda *_: self.progress(text, time.monotonic() - start))
        signal.setitimer(signal.ITIMER_REAL, _PROGRESS_AFTER_SECONDS, 0.2)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.clear_progress()

    def clear_progress(self) -> None:
        if self._progress:
            self._progress.clear()

    def _show(self, lines: list[Line]) -> None:
        if self._color:
            from torchopt._cli.terminal import colored

            text = colored(lines)
        else:
            text = "".join("".join(text for _, text in line) + "\n" for line in lines)
        try:
            self.write(text.encode(errors="surrogateescape"))
        except UnicodeEncodeError:
            self.write(text.encode(errors="backslashreplace"))
