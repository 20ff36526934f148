"""The table of type rules.

A rule has its op's own signature. It gets a complete `TensorType` for each tensor, a Python value for each constant,
a list for each list, and the `Type` (`INT`, `FLOAT`, `BOOL`, `NUMBER`) of each scalar known only at run time. It
returns the result's type, or a tuple of them.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from torchopt._facts.schemas import short_name

Rule = Callable[..., Any]
_F = TypeVar("_F", bound=Rule)

# Modules of this package, the most used first. Each is imported only if those before it lack the op.
FAMILIES = [
    "elementwise", "views", "products", "creation", "arranging", "reductions", "indexing", "windows", "normalization",
    "losses", "quantized", "spectral", "factorizations", "recurrent",
]  # fmt: skip

_RULES: dict[str, Rule] = {}
_loaded = 0


class TypeConflict(Exception):
    """PyTorch would reject these operands whatever their unknown sizes are. The message says why."""


class Undecidable(Exception):
    """The result's rank or dtype depends on something known only at run time. The message says what."""


def type_rule(*op_names: str) -> Callable[[_F], _F]:
    """Registers the decorated function as the rule of these ops, named like `aten.mm`."""

    def register(rule: _F) -> _F:
        for name in map(short_name, op_names):
            if name in _RULES:
                raise ValueError(f"{name} has a type rule already")
            _RULES[name] = rule
        return rule

    return register


def find_rule(op_name: str) -> Rule | None:
    global _loaded
    name = short_name(op_name)
    while name not in _RULES and _loaded < len(FAMILIES):
        _loaded += 1
        importlib.import_module(f"torchopt._rules.{FAMILIES[_loaded - 1]}")
    return _RULES.get(name)
