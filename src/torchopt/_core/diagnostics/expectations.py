"""`-verify-diagnostics`: holds diagnostics against the `expected-*` comments of their source."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Frame, Position

_DESIGNATOR = re.compile(
    r"expected-(error|note|remark|warning)(-re)? *+(?:@([+-][0-9]{1,18}|above|below|unknown))? *+\{\{"
)
_POSIX_CLASSES = {
    "alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z", "space": r"\s",
    "blank": r" \t", "xdigit": "0-9a-fA-F", "punct": r"!-/:-@\[-`{-~", "print": " -~", "graph": "!-~",
}  # fmt: skip


class _Expectation(NamedTuple):
    severity: str
    text: str
    pattern: re.Pattern[str] | None
    line: int | None  # None for a diagnostic without a location
    written_at: Position


class _Emitted(NamedTuple):
    severity: str
    message: str
    position: Position | None
    optional: bool


def verify(name: str, text: str, diagnostics: Iterable[Diagnostic], only_expected: bool = False) -> list[Diagnostic]:
    """An error for each difference."""
    problems: list[Diagnostic] = []
    expectations = _parse(name, text, problems)
    by_line: dict[int | None, list[_Expectation]] = {}
    for expectation in expectations:
        by_line.setdefault(expectation.line, []).append(expectation)
    met = set()
    for emitted in _flatten(diagnostics):
        position = emitted.position
        here = by_line.get(position and position.line, []) if position is None or position.file == name else []
        alike = [each for each in here if _matches(each, emitted.message)]
        if exact := [each for each in alike if each.severity == emitted.severity]:
            met.add(exact[0])
        elif only_expected or emitted.optional:
            continue
        elif alike:
            message = f"'{emitted.severity}' diagnostic emitted when expecting a '{alike[-1].severity}'"
            problems.append(_problem(alike[-1].written_at, message))
        else:
            problems.append(_problem(position, f"unexpected {emitted.severity}: {emitted.message}"))
    missing = [each for each in expectations if each not in met]
    return problems + [_problem(e.written_at, f'expected {e.severity} "{e.text}" was not produced') for e in missing]


def _problem(position: Position | None, message: str) -> Diagnostic:
    return Diagnostic("error", codes.EXPECTATION_NOT_MET, message, ((position,),) if position else ())


def _matches(expectation: _Expectation, message: str) -> bool:
    return bool(expectation.pattern.search(message)) if expectation.pattern else expectation.text in message


def _flatten(diagnostics: Iterable[Diagnostic]) -> Iterator[_Emitted]:
    """The notes of our own passes may be expected, but need not be. Theirs without a place are at their diagnostic."""

    def first(frames: tuple[Frame, ...]) -> Position | None:
        return frames[0][0] if frames and frames[0] else None

    for diagnostic in diagnostics:
        yield _Emitted(diagnostic.severity, diagnostic.message, first(diagnostic.frames), False)
        ours = diagnostic.code not in (codes.PARSE_ERROR, codes.LIBRARY_DIAGNOSTIC)
        for note in diagnostic.notes:
            if not note.message.startswith("see current operation: "):
                yield _Emitted("note", note.message, first(note.frames or (diagnostic.frames if ours else ())), ours)


def _parse(name: str, text: str, problems: list[Diagnostic]) -> list[_Expectation]:
    found: list[_Expectation] = []
    waiting: list[int] = []  # those marked `@below`, until a line without an expectation comes
    last_plain_line = 0
    for number, line in enumerate(text.split("\n"), 1):
        line = line.rstrip()
        match = _DESIGNATOR.search(line, 0, len(line) - 2) if line.endswith("}}") else None
        if match is None:
            for index in waiting:
                found[index] = found[index]._replace(line=number)
            waiting, last_plain_line = [], number
            continue
        severity, is_regex, where = match.groups()
        wanted, written_at = line[match.end() : -2], Position(name, number, match.start() + 1)
        try:
            pattern = _compile(wanted) if is_regex else None
        except (re.error, OverflowError, RecursionError) as error:
            problems.append(_problem(written_at, f"invalid regex: {getattr(error, 'msg', error)}"))
            continue
        if where == "below":
            waiting.append(len(found))
        named = {None: number, "above": last_plain_line, "below": -1, "unknown": None}
        target = named[where] if where in named else number + int(where)
        found.append(_Expectation(severity, wanted, pattern, target, written_at))
    return found


def _compile(text: str) -> re.Pattern[str]:
    """Only what stands in double braces is a regular expression."""
    parts = re.split(r"\{\{(.*?)\}\}", text)
    if "{{" in parts[-1]:
        raise re.error("found start of regex with no end '}}'")
    for index, part in enumerate(parts):
        translated = re.sub(r"\[:(\w+):\]", lambda match: _POSIX_CLASSES.get(match[1], match[0]), part)
        parts[index] = f"({translated})" if index % 2 else re.escape(part)
    with warnings.catch_warnings(action="ignore"):  # about how later versions of Python will read `[[`
        return re.compile("".join(parts), re.DOTALL)
