"""A diff of printed IR that is not fooled by renumbered values, and stays fast on long, repetitive models."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_VALUE = re.compile(r"%(?!arg\d)[\w.$-]+")
_DEFINITION = re.compile(r"\s*((?:%[\w.$-]+(?::\d+)?(?:, )?)+) = ")
_STRING = r'"(?:[^"\\]|\\.)*"'
_LOCATION_TOKEN = re.compile(_STRING + r"| loc\(|[()]")
_SMALL_ENOUGH_FOR_DIFFLIB = 40_000


class Line(NamedTuple):
    text: str
    meaning: int  # equal for lines that differ only in the names of values
    location: str


def read_lines(printed: str) -> list[Line]:
    """`printed` has its locations inline. A value stands for the op that defines it, and no further back."""
    lines = []
    definitions: dict[str, str] = {}
    for raw in printed.splitlines():
        text, location = _split_location(raw)
        defined = _DEFINITION.match(text)
        op = _VALUE.sub("%", text).strip()
        uses = [definitions.get(name, name) for name in _VALUE.findall(text, defined.end() if defined else 0)]
        if defined:
            definitions.update({name: f"{i}{op}" for i, name in enumerate(_VALUE.findall(defined[1]))})
        elif op.startswith("^"):
            uses = []
            definitions.update({name: str(i) for i, name in enumerate(_VALUE.findall(text))})
        lines.append(Line(text, hash((op, *uses)), location))
    return lines


def _split_location(line: str) -> tuple[str, str]:
    if line.count(" loc(") <= 1 and not line.endswith(("{", ":")):
        text, _, location = line.partition(" loc(")
        return text, location
    kept, copied, depth, location = [], 0, 0, ""
    for token in _LOCATION_TOKEN.finditer(line):
        if token[0] == " loc(" and not depth:
            kept.append(line[copied : token.start()])
            copied, depth = token.end(), 1
        elif depth and not token[0].startswith('"'):
            depth += -1 if token[0] == ")" else 1
            if not depth:
                location, copied = line[copied : token.end()], token.end()
    return "".join(kept) + line[copied:], location


def diff(old: Sequence[Line], new: Sequence[Line]) -> list[tuple[str, Line]]:
    """Every line, marked with a space, `-` or `+`. Locations anchor the first round, since they are nearly unique."""
    anchors = _anchors([line[1:] for line in old], [line[1:] for line in new])
    pairs = _fill([line.meaning for line in old], [line.meaning for line in new], anchors)
    marked, i, j = [], 0, 0
    for at_old, at_new in [*pairs, (len(old), len(new))]:
        marked += [("-", line) for line in old[i:at_old]] + [("+", line) for line in new[j:at_new]]
        marked += [(" ", line) for line in new[at_new : at_new + 1]]
        i, j = at_old + 1, at_new + 1
    return marked


def _fill(old: list[int], new: list[int], anchors: list[tuple[int, int]], depth: int = 4) -> list[tuple[int, int]]:
    """The anchors, and the matches in each gap between them."""
    pairs, i, j = [], 0, 0
    for at_old, at_new in [*anchors, (len(old), len(new))]:
        if i < at_old and j < at_new:
            pairs += [(i + a, j + b) for a, b in _match(old[i:at_old], new[j:at_new], depth)]
        pairs.append((at_old, at_new))
        i, j = at_old + 1, at_new + 1
    return pairs[:-1]


def _match(old: list[int], new: list[int], depth: int) -> list[tuple[int, int]]:
    if len(old) * len(new) <= _SMALL_ENOUGH_FOR_DIFFLIB:
        blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        return [(a + k, b + k) for a, b, size in blocks for k in range(size)]
    anchors = _anchors(old, new) or _rising(_pair_in_order(old, new))
    return _fill(old, new, anchors, depth - 1) if depth and anchors else anchors


def _anchors(old: Sequence[object], new: Sequence[object]) -> list[tuple[int, int]]:
    """Pairs the lines that occur equally often on both sides."""
    old_counts, new_counts = Counter(old), Counter(new)
    return _rising([(a, b) for a, b in _pair_in_order(old, new) if old_counts[old[a]] == new_counts[old[a]]])


def _pair_in_order(old: Sequence[object], new: Sequence[object]) -> list[tuple[int, int]]:
    places: dict[object, list[int]] = {}
    for index in reversed(range(len(new))):
        places.setdefault(new[index], []).append(index)
    return [(index, places[key].pop()) for index, key in enumerate(old) if places.get(key)]


def _rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest run of pairs whose second members rise too."""
    tails: list[int] = []
    lengths = []
    for _, position in pairs:
        length = bisect_left(tails, position)
        tails[length : length + 1] = [position]
        lengths.append(length)
    kept: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths)):
        if length == len(tails) - 1 - len(kept):
            kept.append(pair)
    return kept[::-1]
