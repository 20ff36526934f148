"""The table of our lowerings to linalg.

A lowering takes an `Emitter` and then the op's operands: an `Array` for each tensor, a `Num` for each run-time scalar,
and Python values for constants and lists. It returns the same kinds of thing, or raises `Declined`.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

Lowering = Callable[..., Any]
_F = TypeVar("_F", bound=Lowering)

# Modules of this package, the most used first. Each is imported only if those before it lack the op.
_FAMILIES = [
    "elementwise",
    "movement",
    "reductions",
    "creation",
    "indexing",
    "scalars",
    "contractions",
    "pooling",
    "sequential",
]
_TABLE: dict[str, Lowering] = {}
_unloaded = iter(_FAMILIES)


def lowering(*names: str) -> Callable[[_F], _F]:
    """Registers a lowering of ops named like `mm` (of aten) or `prim.max.int`."""

    def register(function: _F) -> _F:
        for name in names:
            _TABLE["torch." + name if name.startswith(("prim.", "prims.", "tensor_")) else "torch.aten." + name] = (
                function
            )
        return function

    return register


def find_lowering(op_name: str) -> Lowering | None:
    while op_name not in _TABLE and (family := next(_unloaded, None)):
        importlib.import_module(f"{__package__}.{family}")
    return _TABLE.get(op_name)
