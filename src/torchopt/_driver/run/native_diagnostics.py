"""Turns what the library reports into our records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Frame, Note

CURRENT_OPERATION = "see current operation: "
_LONGEST_MESSAGE = 100_000


@contextmanager
def capture(context: Any, report: Callable[[Diagnostic], None], code: str = codes.LIBRARY_DIAGNOSTIC) -> Iterator[None]:
    """Inside it, the library's diagnostics go to `report`, and its `MLIRError` carries none."""

    def handle(native: Any) -> bool:
        try:
            converted = _convert(native, code)
        except (RuntimeError, UnicodeDecodeError):
            return False  # the bindings hand over only UTF-8, so the library prints this one itself
        report(converted)
        return True

    earlier, context.emit_error_diagnostics = context.emit_error_diagnostics, True
    handler = context.attach_diagnostic_handler(handle)
    try:
        yield
    finally:
        handler.detach()
        context.emit_error_diagnostics = earlier


def frames_at(location: Any) -> tuple[Frame, ...]:
    from torchopt._core.ir.locations import frames_of

    return frames_of(location)


def _convert(native: Any, code: str) -> Diagnostic:
    notes = tuple(Note(note.message[:_LONGEST_MESSAGE], frames_at(note.location)) for note in native.notes)
    printed = next((note.message for note in notes if note.message.startswith(CURRENT_OPERATION)), '""')
    severity = native.severity.name.lower()
    op_name = printed.partition('"')[2].partition('"')[0]
    return Diagnostic(severity, code, native.message[:_LONGEST_MESSAGE], frames_at(native.location), notes, "", op_name)
