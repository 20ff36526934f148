"""Names in native attributes and types. MLIR's may hold any bytes, and the bindings hand over only UTF-8."""

from __future__ import annotations

import re
from typing import Any

from torchopt._core.ir.bindings import ir

_ESCAPE = re.compile(rb"\\(?:([0-9A-F]{2})|\\)")


def name_in(attribute: Any) -> str:
    """The text of a string attribute or a symbol reference. A byte that is not UTF-8 becomes a lone surrogate."""
    if isinstance(attribute, str):
        return attribute
    if isinstance(attribute, ir.StringAttr):
        return str(attribute.value_bytes.decode(errors="surrogateescape"))
    printed = str(attribute)
    return quoted_in(printed) if printed.startswith('@"') else printed.removeprefix("@")


def quoted_in(printed: str) -> str:
    """What stands between the quotes of something that MLIR has printed, such as a class type or a location."""
    escaped = printed.partition('"')[2].rpartition('"')[0].encode()
    data = _ESCAPE.sub(lambda match: bytes.fromhex(match[1].decode()) if match[1] else b"\\", escaped)
    return data.decode(errors="surrogateescape")
