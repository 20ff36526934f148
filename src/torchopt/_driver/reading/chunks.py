"""Splits a file at its markers, exactly where MLIR's `-split-input-file` does."""

from __future__ import annotations

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Position
from torchopt._driver.request import Source


def split_source(name: str, text: bytes, marker: bytes) -> tuple[list[Source], list[Diagnostic]]:
    """The chunks, and a warning for each near miss: the marker without its last two characters."""
    stem, ending = marker[:-2], marker[-2:]
    chunks: list[Source] = []
    warnings: list[Diagnostic] = []
    current, start, line, column = b"", (0, 0), 1, 1
    for index, piece in enumerate(text.split(stem)):
        column += len(stem) if index else 0
        if not current:
            current, start = piece, (line, column) if index else (0, 0)
        elif piece.startswith(ending) and piece[2:3] not in (b"", b"0"):
            chunks.append(Source(name, current, start))
            current, start = piece[2:], (line, column + 2)
        else:
            where = ((Position(name, line, column),),)
            warnings.append(Diagnostic("warning", codes.PARSE_ERROR, "near miss with file split marker", where))
            current += stem + piece
        line += piece.count(b"\n")
        column = len(piece) - piece.rfind(b"\n") if b"\n" in piece else column + len(piece)
    return [*chunks, Source(name, current, start)] if current else chunks, warnings
