"""How an importer says that it cannot take a program, or takes it with a reservation."""

from __future__ import annotations

import textwrap
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Note, Position
from torchopt._importers.source_lines import model_frames, script_stack

_LONGEST_CAUSE = 500


def finding(
    severity: str, message: str, stack: Iterable[Position] = (), notes: Sequence[str] = (), help: str = ""
) -> Diagnostic:
    """`stack` starts with the innermost Python line."""
    frames = tuple((position,) for position in stack)
    return Diagnostic(severity, codes.CANNOT_IMPORT, message, frames, tuple(map(Note, notes)), help)


class CannotImport(Exception):
    def __init__(self, message: str, stack: Iterable[Position] = (), notes: Sequence[str] = (), help: str = "") -> None:
        super().__init__(message)
        self.diagnostic = finding("error", message, stack, notes, help)


class NoCaptureCanImport(CannotImport):
    """So no other capture is tried, whose failure would hide this cause."""


@contextmanager
def refusing(what: str, help: str | Callable[[Exception], str] = "") -> Iterator[None]:
    """Turns whatever PyTorch or the model raises into a refusal at the model's line."""
    try:
        yield
    except CannotImport:
        raise
    except Exception as error:
        advice = help(error) if callable(help) else help
        raise CannotImport(f"{what}: {_summary(error)}", _stack_of(error), help=advice) from error


def _summary(error: Exception) -> str:
    """PyTorch's messages go on for pages. The first paragraph has the cause."""
    paragraph = str(error).strip().partition("\n\n")[0].partition('  File "')[0]
    return textwrap.shorten(paragraph, _LONGEST_CAUSE).rstrip(":") or type(error).__name__


def _stack_of(error: Exception) -> list[Position]:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    stack = model_frames([Position(at.filename, at.lineno or 0, (at.colno or 0) + 1) for at in frames])
    return script_stack(str(error)) if "<--- HERE" in str(error) else stack
