"""What a diagnostic holds. Rendering lives elsewhere."""

from __future__ import annotations

from typing import Any, NamedTuple

# Each starts the "file" of a position that is in no file. A layer's is followed by its path, such as `layers.1.mlp`.
ONNX_NODE, LAYER = "ONNX node ", "layer "


class Position(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return (
            self.file
            if self.file.startswith((ONNX_NODE, LAYER)) and not self.line
            else f"{self.file}:{self.line}:{self.column}"
        )


# The positions of one op: its line in the `.mlir` file, its Python line, or both.
Frame = tuple[Position, ...]


def is_layer(frame: Frame) -> bool:
    return frame[0].file.startswith(LAYER) and not frame[0].line


def layer_in(frames: tuple[Frame, ...]) -> str:
    """The path of the innermost layer, or "" for the model's own code."""
    return next((frame[0].file.removeprefix(LAYER) for frame in frames if is_layer(frame)), "")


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


def to_plain(diagnostic: Diagnostic) -> tuple[Any, ...]:
    """Only built-in types, which can be sent to another process."""

    def plain(frames: tuple[Frame, ...]) -> list[Any]:
        return [[tuple(position) for position in frame] for frame in frames]

    severity, code, message, frames, notes, help, op_name = diagnostic
    plain_notes = [(str(note.message), plain(note.frames)) for note in notes]
    return severity, str(code), str(message), plain(frames), plain_notes, str(help), str(op_name)


def from_plain(plain: tuple[Any, ...]) -> Diagnostic:
    def typed(frames: list[Any]) -> tuple[Frame, ...]:
        return tuple(tuple(Position(*position) for position in frame) for frame in frames)

    severity, code, message, frames, notes, help, op_name = plain
    typed_notes = tuple(Note(text, typed(places)) for text, places in notes)
    return Diagnostic(severity, code, message, typed(frames), typed_notes, help, op_name)
