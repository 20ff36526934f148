"""How the Python API reports diagnostics."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable

from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.diagnostics.render import Renderer

MODULE_NAME = "<module>"  # where a diagnostic points if its op has no location
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class CompileError(Exception):
    """A model could not be captured, a pipeline failed or crashed, or a check found a mismatch.

    `diagnostics` has what was reported. `reproducer` is the path of a file with which `torchopt --run-reproducer`
    repeats the failure, or None if it lies outside the passes.
    """

    __module__ = "torchopt"

    def __init__(self, message: str, diagnostics: Iterable[Diagnostic] = (), reproducer: str | None = None) -> None:
        super().__init__(message)
        self.diagnostics = tuple(diagnostics)
        self.reproducer = reproducer


def failure(description: str, diagnostics: Iterable[Diagnostic]) -> CompileError:
    """The error for a failure outside the passes."""
    diagnostics = tuple(diagnostics)
    return CompileError("\n".join([f"{description} failed:", *map(rendered, diagnostics)]), diagnostics)


def rendered(diagnostic: Diagnostic, origin: str = MODULE_NAME) -> str:
    return Renderer(origin, bytes).plain(diagnostic)


def warn(diagnostics: Iterable[Diagnostic]) -> None:
    """Makes a Python warning of each warning and remark, at the line that called the API."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    for diagnostic in diagnostics:
        if diagnostic.severity in ("warning", "remark"):
            warnings.warn(rendered(diagnostic), stacklevel=level)
