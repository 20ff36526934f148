"""Decides between the library's pattern and ours, for each op."""

from __future__ import annotations

from torchopt._backends.target import Target
from torchopt._ir.graph import Op
from torchopt._rewrite.decompositions import find_decomposition
from torchopt._rewrite.rewriter import Decline, Rewriter


class LinalgTarget(Target):
    name = "linalg"

    def __init__(self, options: dict[str, bool]) -> None:
        self.options = options

    def library_takes(self, op: Op) -> bool:
        return find_decomposition(op.name) is None

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        return Decline("")
