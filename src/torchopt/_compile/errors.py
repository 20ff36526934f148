"""How the Python API reports diagnostics."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from torchopt._diagnostics.records import Diagnostic


class CompileError(Exception):
    """A model could not be captured, a pipeline failed or crashed, or a check found a mismatch.

    `diagnostics` has what was reported. `reproducer` is the path of a file that repeats the failure, or None if no
    pass had run yet.
    """

    __module__ = "torchopt"

    def __init__(self, description: str, diagnostics: Iterable[Diagnostic] = (), reproducer: str | None = None) -> None:
        self.diagnostics = tuple(diagnostics)
        self.reproducer = reproducer
        super().__init__(description, self.diagnostics, reproducer)

    def __str__(self) -> str:
        lines = [f"{self.args[0]} failed:", *map(_text, self.diagnostics)]
        return "\n".join(lines)


def warn(diagnostics: Iterable[Diagnostic], stacklevel: int) -> None:
    for diagnostic in diagnostics:
        warnings.warn(_text(diagnostic), stacklevel=stacklevel + 1)


def _text(diagnostic: Diagnostic) -> str:
    return str(diagnostic)
