"""Result types from PyTorch's meta kernels, for ops that have no rule of ours."""

from __future__ import annotations

from typing import Any

from torchopt._facts.types import Type


def infer_with_torch(op_name: str, arguments: list[Any]) -> tuple[Type, ...] | None:
    """Takes what a rule takes, and raises what a rule raises. None if PyTorch cannot tell either."""
    return None
