"""What a diagnostic holds. Rendering lives elsewhere."""

from __future__ import annotations

from typing import NamedTuple


class Position(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


# The positions of one op: its line in the `.mlir` file, its Python line, or both.
Frame = tuple[Position, ...]


class Note(NamedTuple):
    message: str
    frames: tuple[Frame, ...] = ()


class Diagnostic(NamedTuple):
    """One finding. `frames` starts with the op itself and goes on with the calls that led there."""

    severity: str  # "error", "warning" or "remark"
    code: str
    message: str
    frames: tuple[Frame, ...] = ()
    notes: tuple[Note, ...] = ()
    help: str = ""
    op_name: str = ""
