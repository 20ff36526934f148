"""Why a run gave no results."""

from __future__ import annotations

from torchopt._core.diagnostics.records import Frame


class CannotRun(Exception):
    """The interpreter cannot say what the program computes. `frames` locates the op, if one is to blame."""

    def __init__(self, message: str, frames: tuple[Frame, ...] = (), op_name: str = "") -> None:
        super().__init__(message, frames, op_name)
        self.message = message
        self.frames = frames
        self.op_name = op_name

    def __str__(self) -> str:
        return self.message


class ProgramFailed(CannotRun):
    """The program itself stopped: it raised, failed an assertion or crashed."""


class BadInputs(CannotRun):
    """The inputs do not fit the signature."""
