"""Builds the arithmetic on run-time numbers that a trace holds as SymPy expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import Scalar

if TYPE_CHECKING:
    from torchopt._core.rewrite.builder import Builder

_ARITHMETIC = {
    "Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv,
    "Mod": operator.mod, "PythonMod": operator.mod, "IntTrueDiv": operator.truediv, "FloatTrueDiv": operator.truediv,
}  # fmt: skip


def build_number(builder: Builder, expression: Any, symbols: dict[Any, Callable[[], Any]]) -> Any:
    """A constant or a `Scalar`. `symbols` says how to get the value of each symbol."""
    if expression in symbols:
        return symbols[expression]()
    if expression.is_Integer:
        return int(expression)
    if expression.is_Float:
        return float(expression)
    kind, terms = type(expression).__name__, [build_number(builder, term, symbols) for term in expression.args]
    if kind in _ARITHMETIC:
        return reduce(_ARITHMETIC[kind], terms)
    if kind in ("Max", "Min") and expression.is_integer:
        return reduce(lambda a, b: builder.op(f"prim.{kind.lower()}.int", a, b), terms)
    if kind == "Pow" and isinstance(terms[1], int) and terms[1] > 0:
        return reduce(operator.mul, [terms[0]] * terms[1])
    if kind == "ToFloat":
        return terms[0].to_float() if isinstance(terms[0], Scalar) else float(terms[0])
    if kind == "TruncToInt":
        return builder.op("aten.Int.float", terms[0])
    if kind == "Equality":
        return terms[0] == terms[1] if all(type(t) is int for t in terms) else builder.op("aten.eq.int", *terms)
    raise Declined("PyTorch's decomposition of it needs static sizes")
