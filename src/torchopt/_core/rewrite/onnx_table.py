"""The table of functions that compute ONNX ops from Torch ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])
# By the op's type, and then its domain.
OURS: dict[str, dict[str, Callable[..., Any]]] = {}
PLUGINS: dict[str, dict[str, Callable[..., Any]]] = {}


def onnx_op(*op_types: str, domain: str = "") -> Callable[[_F], _F]:
    """Registers a function that takes the node, then its inputs, and its attributes as keywords.

    An absent input is None. It returns a `Tensor` or a tuple of them, or raises `Declined`.
    """

    def register(function: _F) -> _F:
        table = OURS if getattr(function, "__module__", "").startswith("torchopt._importers.onnx") else PLUGINS
        for op_type in op_types:
            table.setdefault(op_type, {})[domain] = function
        return function

    return register
