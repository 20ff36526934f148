"""TorchScript deletes a write to the result of an op such as `einsum`, not knowing that it may be a view."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from torch.jit.frontend import ExprBuilder

from torchopt._compat.pytorch import renormalize_embedding, script_builtins
from torchopt._core.facts.records import Trait, all_records


@cache
def _hidden_aliases() -> set[str]:
    return {name.split(".")[1] for name, record in all_records().items() if Trait.MAY_RETURN_INPUT in record.traits}


@contextmanager
def keeping_writes() -> Iterator[None]:
    """Scripts each such call as `[call][0]`. TorchScript takes an item of a list for an alias of anything."""
    original = ExprBuilder.build_Call

    def build_call(context: Any, call: Any) -> Any:
        if getattr(call.func, "attr", "") not in _hidden_aliases() or hasattr(call, "is_listed"):
            return original(context, call)
        call.is_listed = True
        items, first = (ast.copy_location(part, call) for part in (ast.List([call], ast.Load()), ast.Constant(0)))
        return ExprBuilder.build_Subscript(context, ast.copy_location(ast.Subscript(items, first, ast.Load()), call))

    ExprBuilder.build_Call = staticmethod(build_call)
    script_builtins()[id(renormalize_embedding)] = "aten::embedding_renorm_"  # the usual op does not say that it writes
    try:
        yield
    finally:
        ExprBuilder.build_Call = staticmethod(original)
