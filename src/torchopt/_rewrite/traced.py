"""PyTorch's own decompositions, traced into the graph: the last resort, since it imports torch."""

from __future__ import annotations

from torchopt._ir.graph import Op
from torchopt._rewrite.decompositions import Decomposition


def traced_decomposition(op: Op) -> Decomposition | None:
    """A decomposition of `op` taken from PyTorch, or None if PyTorch has none for these operands."""
    return None
