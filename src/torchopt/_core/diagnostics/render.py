"""Lays a diagnostic out as lines of styled text. Only a terminal's driver knows what the styles look like."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from itertools import filterfalse
from typing import Any

from torchopt._core.diagnostics.records import Diagnostic, Frame, Note, Position, is_layer, layer_in

Span = tuple[str, str]  # a style, and text
Line = list[Span]

_WIDTH = 160
_LONGEST_MESSAGE = 1200
_MESSAGE_LINES = 12
_SHOWN_CALLS = 8
_SHOWN_NOTES = 30
_LARGEST_OTHER_FILE = 1 << 26
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LONG_DATA = re.compile(r"(0x[0-9A-Fa-f]{16})[0-9A-Fa-f]{48,}+|(dense<\[[^<>]{60})[^<>]{100,}+")
_TOKEN = re.compile(r'"[^"]*"|[\w.%@#!$]+|')


def printable(text: str) -> str:
    """Text from an input must not be able to steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(message: str) -> str:
    """A message without its bulk: an op that carries data or regions can print as megabytes."""
    lines = _LONG_DATA.sub(lambda match: f"{match[1] or match[2]}...", message).rstrip().split("\n")
    if len(lines) > _MESSAGE_LINES:
        lines[_MESSAGE_LINES - 1 :] = ["..."]
    text = "\n".join(lines)
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[: _LONGEST_MESSAGE - 200]} ... {text[-200:]}"


class _Lines:
    """Finds lines by number, and reads no further than it must."""

    def __init__(self, text: Any) -> None:
        self._text = b"" if text[:4] == b"ML\xefR" else text
        self._starts = [0]

    def excerpt(self, line: int, column: int) -> tuple[str, str] | None:
        """The line in two parts, split at the column and cut to fit."""
        text, starts = self._text, self._starts
        while len(starts) <= line and starts[-1] <= len(text):
            starts.append(text.find(b"\n", starts[-1]) + 1 or len(text) + 1)
        if not 0 < line < len(starts):
            return None
        start, end = starts[line - 1], starts[line] - 1
        at = min(start + max(column - 1, 0), end)
        left = max(start, min(at - _WIDTH // 3, end - _WIDTH))
        right = min(end, left + _WIDTH)
        before = "..." * (left > start) + text[left:at].decode(errors="replace")
        after = text[at:right].decode(errors="replace").rstrip() + "..." * (right < end)
        return printable(before).replace("\t", " "), printable(after).replace("\t", " ")


class Renderer:
    """`read` gives the contents of the input called `name`."""

    def __init__(self, name: str, read: Callable[[], Any]) -> None:
        self._name = name
        self._read = read
        self._files: dict[str, _Lines] = {}

    def plain(self, diagnostic: Diagnostic) -> str:
        return "\n".join("".join(text for _, text in line) for line in self.lines(diagnostic))

    def lines(self, diagnostic: Diagnostic) -> list[Line]:
        severity, frames = diagnostic.severity, tuple(filterfalse(is_layer, diagnostic.frames))
        main, *others = self._ordered(frames[0] if frames else ())
        lines = [_headline(main, severity, diagnostic.message), *self._source(main, severity)]
        for position in others[:_SHOWN_CALLS]:
            lines += [_labelled("from", str(position)), *self._source(position, "")]
        if layer := layer_in(diagnostic.frames):
            lines.append(_labelled("in layer", layer))
        lines += self._calls(frames[1:])
        for note in diagnostic.notes[:_SHOWN_NOTES]:
            lines += self._note(note, main)
        if len(diagnostic.notes) > _SHOWN_NOTES:
            lines.append(_labelled("note", f"{len(diagnostic.notes) - _SHOWN_NOTES} more notes are not shown"))
        if diagnostic.help:
            lines.append(_labelled("help", diagnostic.help))
        if diagnostic.code:
            lines.append([("faint", f"  code: {diagnostic.code} (see `torchopt --explain {diagnostic.code}`)")])
        return lines

    def record(self, diagnostic: Diagnostic) -> dict[str, Any]:
        """The same facts, for JSON."""
        frames = tuple(filterfalse(is_layer, diagnostic.frames))
        main, *others = self._ordered(frames[0] if frames else ())
        return {
            "severity": diagnostic.severity,
            "code": diagnostic.code,
            "message": shorten(diagnostic.message),
            "location": main._asdict(),
            "origins": [position._asdict() for position in others],
            "calls": [self._ordered(frame)[0]._asdict() for frame in frames[1:]],
            "layer": layer_in(diagnostic.frames) or None,
            "op": diagnostic.op_name or None,
            "notes": [
                {
                    "message": shorten(note.message),
                    "location": self._ordered(note.frames[0])[0]._asdict() if note.frames else None,
                }
                for note in diagnostic.notes
            ],
            "help": diagnostic.help or None,
        }

    def _ordered(self, frame: Frame) -> list[Position]:
        """The position in the input comes first."""
        return sorted(frame, key=lambda position: position.file != self._name) or [Position(self._name, 0, 0)]

    def _calls(self, frames: tuple[Frame, ...]) -> list[Line]:
        texts = [", ".join(map(str, self._ordered(frame)[:2])) for frame in frames]
        lines = [_labelled("called from", text) for text in texts[:_SHOWN_CALLS]]
        if len(texts) > _SHOWN_CALLS:
            lines.append(_labelled("called from", f"{len(texts) - _SHOWN_CALLS} more places, first {texts[-1]}"))
        return lines

    def _note(self, note: Note, main: Position) -> list[Line]:
        if not note.frames:
            return [_labelled("note", note.message)]
        position = self._ordered(note.frames[0])[0]
        is_news = position != main and position.file == self._name
        return [_headline(position, "note", note.message), *(self._source(position, "note") if is_news else ())]

    def _source(self, position: Position, style: str) -> list[Line]:
        """The line, and with a style also a mark under the word at the column."""
        excerpt = self._lines_of(position.file).excerpt(position.line, position.column)
        if excerpt is None or not any(excerpt):
            return []
        before, after = excerpt
        number = f"{position.line:>5}"
        lines = [[("faint", f"{number} | "), ("", before + after)]]
        if style:
            word = _TOKEN.match(after)
            mark = "^" + "~" * (len(word[0]) - 1 if word else 0)
            lines.append([("faint", f"{' ' * len(number)} | "), (style, " " * len(before) + mark)])
        return lines

    def _lines_of(self, name: str) -> _Lines:
        if name not in self._files:
            try:
                self._files[name] = _Lines(self._read() if name == self._name else _other_file(name))
            except (OSError, ValueError):
                self._files[name] = _Lines(b"")
        return self._files[name]


def _other_file(name: str) -> bytes:
    """A location can name any file, so only Python sources are shown."""
    if not (name.endswith(".py") and os.path.isfile(name) and os.path.getsize(name) < _LARGEST_OTHER_FILE):
        return b""
    with open(name, "rb") as file:
        return file.read()


def _headline(position: Position, severity: str, message: str) -> Line:
    place = printable(shorten(str(position))).replace("\n", "\\n")
    text = printable(shorten(message)).replace("\n", "\n    ")
    return [("strong", f"{place}: "), (severity, f"{severity}: "), ("" if severity == "note" else "strong", text)]


def _labelled(label: str, text: str) -> Line:
    style = label if label in ("note", "help") else "faint"
    separator = " " if style == "faint" else ": "
    return [(style, f"  {label}{separator}"), ("", printable(shorten(text)).replace("\n", "\n    "))]
