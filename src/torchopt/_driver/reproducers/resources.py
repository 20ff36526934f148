"""The `external_resources` at the end of a file, as text, because the bindings neither read nor write them."""

from __future__ import annotations

import re
from typing import Any

Groups = dict[str, dict[str, str]]  # values are in MLIR's syntax
_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_NAME = rb"(?:[\w.$]++|%s)" % _STRING
_ENTRY = rb"(%s)\s*+:\s*+(%s|true|false)" % (_NAME, _STRING)
_GROUP = rb"(%s)\s*+:\s*+\{((?:\s*+%s\s*+,?)*+)\s*+\}" % (_NAME, _ENTRY)
_SECTION = rb"external_resources\s*+:\s*+\{((?:\s*+%s\s*+,?)*+)\s*+\}" % _GROUP
TAIL = 1 << 20


def split_resources(text: Any) -> tuple[bytes, Groups]:
    """The text without its external resources, and those."""
    end = text.rfind(b"#-}")
    start = text.rfind(b"external_resources", max(0, end - TAIL), max(0, end))
    match = re.compile(_SECTION).match(text, start) if start >= 0 else None
    if match is None or b"//" in text[text.rfind(b"\n", 0, start) + 1 : start]:
        return text[:], {}
    groups = {
        _text(name): {_text(key): _text(value) for key, value in re.findall(_ENTRY, body)}
        for name, body, *_ in re.findall(_GROUP, match[1])
    }
    before, after = text[:start].rstrip(), text[match.end() :].lstrip()
    if before.endswith(b"{-#") and after.startswith(b"#-}"):
        return before[:-3].rstrip() + after[3:], groups
    if before.endswith(b","):
        return before[:-1] + b"\n" + after, groups
    return before + after.removeprefix(b","), groups


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def with_resources(text: bytes, groups: Groups) -> bytes:
    """Adds the groups in the form in which MLIR prints them."""
    if not groups:
        return text
    bodies = {name: ",\n".join(f"      {k}: {v}" for k, v in entries.items()) for name, entries in groups.items()}
    printed = ",\n".join(f"    {name}: {{\n{body}\n    }}" for name, body in bodies.items())
    section = f"  external_resources: {{\n{printed}\n  }}\n#-}}\n".encode(errors="surrogateescape")
    if text.endswith(b"\n  }\n#-}\n"):
        return text.removesuffix(b"\n#-}\n") + b",\n" + section
    return text + b"\n{-#\n" + section


def quote_string(value: str) -> str:
    raw = value.encode(errors="surrogateescape")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in raw) + '"'


def unquote_string(quoted: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _text(re.sub(rb"\\([0-9A-Fa-f]{2}|.)", unescape, quoted[1:-1].encode(errors="surrogateescape")))
