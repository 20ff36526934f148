"""Finds input that is nested so deeply that the library's parser would overflow its stack."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

LIMIT = 1000
_PIECE = 1 << 16
_TO_PARENTHESES = bytes.maketrans(b"[{<]}>", b"((()))")
_OTHERS = bytes(sorted(set(range(256)) - set(b"([{<)]}>-01")))  # the digits keep `<-1>` from turning into an arrow
STRING_OR_COMMENT = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?|//[^\n]*+'


def might_be_too_deep(text: Any) -> bool:
    """A quick estimate, which also counts the brackets in strings and comments."""
    kept = b"".join(piece.translate(None, _OTHERS) for piece in _pieces(text))
    brackets = kept.replace(b"->", b"").translate(_TO_PARENTHESES, b"-01")
    rounds = 8
    for _ in range(rounds):
        brackets = brackets.replace(b"()", b"")
    if brackets.count(b"(") + rounds <= LIMIT:
        return False
    steps = (1 if bracket == ord("(") else -1 for bracket in brackets)
    return max(accumulate(steps, lambda depth, step: max(0, depth + step))) + rounds > LIMIT


def _pieces(text: Any) -> Iterator[bytes]:
    """The text without most of its long hexadecimal strings, which can be gigabytes."""
    at = 0
    while at < len(text):
        piece = text[at : at + _PIECE]
        yield piece
        at += len(piece)
        if piece[-1024:].isalnum():
            at = max(at, text.find(b'"', at))


def too_deep_at(text: Any) -> int | None:
    """The offset of the first bracket past the limit."""
    depth = 0
    for token in re.finditer(STRING_OR_COMMENT + rb"|->|[<>]=|([(\[{<])|([)\]}>])", text):
        if token.lastindex:
            depth = depth + 1 if token.lastindex == 1 else max(0, depth - 1)
            if depth > LIMIT:
                return token.start()
    return None
