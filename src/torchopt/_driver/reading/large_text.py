"""Reads text with large resources without ever holding all of it.

The library's parser keeps the whole file in memory beside the weights that it decodes, which is three times their
size. Here it gets the text without the large resources, under other names. They are then decoded one at a time.
"""

from __future__ import annotations

import mmap
import re
from binascii import a2b_hex
from collections.abc import Callable
from typing import Any, NamedTuple

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.literals import is_resource
from torchopt._driver.reading.nesting import STRING_OR_COMMENT

_SMALLEST_BLOB = 1 << 12  # hexadecimal digits
_STAND_IN = b"torchopt.pending."
_SECTION = re.compile(rb"\{-#\s*dialect_resources\s*:\s*\{\s*builtin\s*:\s*\{")
_ENTRY = re.compile(rb'\s*,?\s*(?P<name>[A-Za-z_][\w.$]*)\s*:\s*"0x')
_USE = re.compile(STRING_OR_COMMENT + rb"|dense_resource\s*<\s*([\w.$]+)")


class _Blob(NamedTuple):
    name: bytes
    name_at: int
    start: int  # of the digits
    end: int


def parse_in_parts(text: Any, parse: Callable[[bytes], Any]) -> Any:
    """`parse` gives a module or None. Returns None for text that has to be parsed whole, wrong text included."""
    blobs = _find_blobs(text)
    if not blobs:
        return None
    skeleton, uses = _skeleton(text, blobs)
    native = parse(skeleton)
    holders = [] if native is None else _holders(native)
    attributes = {attribute for _, _, attribute in holders}
    names = {attribute: str(attribute).partition(">")[0].encode().partition(_STAND_IN)[2] for attribute in attributes}
    if native is None or len(holders) != uses or len(set(names.values())) < len(names):
        return None  # one is used inside another attribute, or with two types
    try:
        decoded = {attribute: _decode(text, blobs[name]) for attribute, name in names.items()}
    except (ValueError, KeyError):
        return None
    real = {
        attribute: ir.DenseResourceElementsAttr.get_from_buffer(
            data, names[attribute].decode(), attribute.type, alignment=alignment, context=native.context
        )
        for attribute, (alignment, data) in decoded.items()
    }
    for op, key, attribute in holders:
        op.attributes[key] = real[attribute]
    return native


def _find_blobs(text: Any) -> dict[bytes, _Blob]:
    section = _SECTION.match(text, max(0, text.find(b"{-#")))
    blobs, seen, at = {}, set(), section.end() if section else len(text)
    while (entry := _ENTRY.match(text, at)) and (end := text.find(b'"', entry.end())) > 0:
        if entry["name"] in seen:
            return {}
        seen.add(entry["name"])
        if end - entry.end() >= _SMALLEST_BLOB:
            blobs[entry["name"]] = _Blob(entry["name"], entry.start("name"), entry.end(), end)
            _release(text, entry.end(), end)
        at = end + 1
    return blobs


def _skeleton(text: Any, blobs: dict[bytes, _Blob]) -> tuple[bytes, int]:
    """The text with an empty stand-in for each blob, and how many attributes name one."""
    pieces, copied, uses = [], 0, 0
    for blob in blobs.values():
        pieces += [text[copied : blob.name_at], _STAND_IN, text[blob.name_at : blob.start], b"01000000"]
        copied = blob.end

    def rename(use: re.Match[bytes]) -> bytes:
        nonlocal uses
        uses += use[1] in blobs
        return b"dense_resource<" + _STAND_IN + use[1] if use[1] in blobs else use[0]

    skeleton = _USE.sub(rename, b"".join([*pieces, text[copied:]]))
    return skeleton, uses


def _holders(native: Any) -> list[tuple[Any, str, Any]]:
    """Each op that has a stand-in, with the attribute's name and the attribute."""
    found = []

    def visit(op: Any) -> Any:
        attributes = op.attributes
        for index in range(len(attributes)):
            attribute = attributes[index].attr
            if is_resource(attribute) and _STAND_IN.decode() in str(attribute):
                found.append((op, attributes[index].name, attribute))
        return ir.WalkResult.ADVANCE

    native.operation.walk(visit)
    return found


def _decode(text: Any, blob: _Blob) -> tuple[int, bytes]:
    """A blob starts with its alignment."""
    alignment = int.from_bytes(a2b_hex(text[blob.start : blob.start + 8]), "little")
    if alignment not in (1, 2, 4, 8, 16, 32, 64):
        raise ValueError("an unusual alignment")
    with memoryview(text)[blob.start + 8 : blob.end] as digits:
        data = a2b_hex(digits)
    _release(text, blob.start, blob.end)
    return alignment, data


def _release(text: Any, start: int, end: int) -> None:
    if isinstance(text, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        start -= start % mmap.PAGESIZE
        text.madvise(mmap.MADV_DONTNEED, start, end - start)
