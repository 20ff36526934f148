"""Mends text as people save and paste it, and IR in old syntax. Every repair keeps the line numbers."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator

from torchopt._driver.reading.nesting import STRING_OR_COMMENT

_ODD_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000\u200b\u2060\ufeff"
_CONTAINER_TYPE = rb"!torch\.(?:list|optional|tuple|dict|union)" + rb"<(?:[^<>\n]++|" * 8 + b"(?!)" + b")*+>" * 8
_BANNER = re.compile(rb"[/*] IR Dump (?:Before|After)\b.*")
_FENCE = re.compile(rb"^[ \t]*(?:```|~~~).*$", re.MULTILINE)
_STARTS_IR = re.compile(
    rb'[ \t]*(?:"?(?:builtin\.)?module\b[ "]*(?:[{(@]|attributes)|"?(?:\w+\.)?func\b.*[@{]|[#!][\w.]+ *=)'
)
_GOES_ON = re.compile(rb"[ \t]*(?://|\{-#|$)|" + _STARTS_IR.pattern)


def candidates(text: bytes) -> Iterator[tuple[bytes, str]]:
    """The text after each further repair that changes it, with what was done."""
    for repair, description in _REPAIRS:
        if (repaired := repair(text)) != text:
            text = repaired
            yield text, description


def as_utf8(data: bytes) -> bytes:
    """Text in any of Unicode's encodings as UTF-8 without a mark. MLIR's strings may hold other bytes, which stay."""
    return data.decode(json.detect_encoding(data), "surrogateescape").encode(errors="surrogateescape")


def _blank(text: bytes) -> bytes:
    return b"\n" * text.count(b"\n")


def _in_code(pattern: bytes, replace: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
    """A substitution that leaves strings and comments alone."""
    tokens = re.compile(b"%s|(%s)" % (STRING_OR_COMMENT, pattern))
    return lambda text: tokens.sub(lambda match: replace(match[0]) if match.lastindex else match[0], text)


def _keep_last_dump(text: bytes) -> bytes:
    banners = list(_BANNER.finditer(text))
    return _keep_ir(text, banners[-1].end()) if banners else text


def _keep_ir(text: bytes, start: int) -> bytes:
    """Blanks all but the first run of top-level ops, aliases and resources from `start` on."""
    lines = text[start:].splitlines(keepends=True)
    first = next((index for index, line in enumerate(lines) if _STARTS_IR.match(line)), None)
    if first is None:
        return text
    depth, last = 0, first
    while last < len(lines) and (depth > 0 or _GOES_ON.match(lines[last].rstrip())):
        code = re.sub(STRING_OR_COMMENT, b"", lines[last])
        depth += code.count(b"{") + code.count(b"(") - code.count(b"}") - code.count(b")")
        last += 1
    before, after = text[:start] + b"".join(lines[:first]), b"".join(lines[last:])
    return _blank(before) + b"".join(lines[first:last]) + _blank(after)


def _keep_fenced(text: bytes) -> bytes:
    """Keeps the last fenced block that holds IR."""
    fences = list(_FENCE.finditer(text))
    if len(fences) == 1:
        return _FENCE.sub(b"", text)
    for opening, closing in reversed(list(zip(fences[::2], fences[1::2]))):
        block = text[opening.end() : closing.start()]
        if len(fences) == 2 or any(_STARTS_IR.match(line) for line in block.splitlines()):
            return _blank(text[: opening.end()]) + block + _blank(text[closing.start() :])
    return text


def _drop_dangling_locations(text: bytes) -> bytes:
    """An alias that is used but never defined gets an unknown location."""
    defined = set(re.findall(rb"(#loc\d*)\s*=", text))
    return _in_code(rb"#loc\d*\b(?![.<])", lambda alias: alias if alias in defined else b"unknown")(text)


_REPAIRS: list[tuple[Callable[[bytes], bytes], str]] = [
    (as_utf8, "converted it to UTF-8 without a byte order mark"),
    (lambda text: re.sub(rb"\x1b\[[0-9;]*[mK]", b"", text), "removed terminal colour codes"),
    (lambda text: re.sub(rb"\x1a\s*\Z", b"", text), "removed an end-of-file character"),
    (
        _in_code(b"|".join(space.encode() for space in _ODD_SPACES), lambda _: b" "),
        "replaced non-breaking and invisible spaces",
    ),
    (_in_code("“|”".encode(), lambda _: b'"'), "replaced typographic quotes"),
    (_keep_fenced, "took the code inside a Markdown fence"),
    (_keep_last_dump, "took the last IR dump of a log"),
    (
        _in_code(
            rb"(?<![\w.%@#!^$-])(?:builtin\.)?func(?=\s+(?:(?:private|public|nested)\s+)?@)", lambda _: b"func.func"
        ),
        "read `func` as `func.func`",
    ),
    (
        _in_code(_CONTAINER_TYPE, lambda type_: b"!" + type_[1:].replace(b"!torch.", b"")),
        "dropped `!torch.` inside container types",
    ),
    (
        _in_code(rb'opaque<"(?:_|elided_large_const)", *"0xDEADBEEF">', lambda _: b"dense_resource<__elided__>"),
        "read `opaque<...>` as an elided constant",
    ),
    (_drop_dangling_locations, "dropped references to undefined `#loc` aliases"),
]
