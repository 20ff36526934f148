"""Generated tables of which a run needs a few rows. Bisecting one is cheaper than splitting it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache


@cache
def _contents(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def rows_starting(path: str, prefix: str = "") -> Iterator[list[str]]:
    """The cells of each line that starts so, in a file of sorted lines with tabs in them."""
    table, key = _contents(path), prefix.encode(errors="replace")
    low, high = 0, len(table)
    while low < high:
        start = table.rfind(b"\n", 0, (low + high) // 2) + 1
        if table[start : start + len(key)] < key:
            low = table.index(b"\n", start) + 1
        else:
            high = start
    while low < len(table) and table.startswith(key, low):
        start, low = low, table.index(b"\n", low) + 1
        if not table.startswith(b"#", start):
            yield table[start:low].decode().rstrip("\r\n").split("\t")
