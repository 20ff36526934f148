"""What the library's patterns are measured to get right."""

from __future__ import annotations

from torchopt._ir.graph import Op


def library_supports(target: str, op: Op) -> bool:
    return False
