"""One element of an elementwise tensor op, computed as a scalar wherever that gives exactly PyTorch's result."""

from __future__ import annotations

import math
from collections.abc import Callable

from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import DType
from torchopt._core.ir.graph import Operand, Value, type_of
from torchopt._core.ir.literals import round_to
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.folding.scalars import COMPARISONS, compute, select
from torchopt._frontend.folding.sizes import bounds

_ROUNDINGS: dict[str, Callable[[float], int]] = {
    "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round,
}  # fmt: skip
# Computing these in f64 and rounding the result to f32 is the same as computing them in f32.
_EXACT_IN_FLOATS = ("add", "sub", "mul", "div", "neg", "abs", "sqrt")
_SCALAR_NAMES = {"floor_divide": "floordiv", "true_divide": "div", "minimum": "min", "maximum": "max"}
_LOGIC = {
    **{name: f"__{word}__" for word in ("and", "or", "xor") for name in (f"logical_{word}", f"bitwise_{word}")},
    **{name: name for name in ("__and__", "__or__", "__xor__")},
    "logical_not": "__not__", "bitwise_not": "__not__",
}  # fmt: skip
NAMES = frozenset(
    [*COMPARISONS, *_ROUNDINGS, *_EXACT_IN_FLOATS, *_SCALAR_NAMES, *_LOGIC]
    + "rsub reciprocal square pow remainder fmod clamp clamp_min clamp_max where".split()
)
_WIDEST = (dtypes.INT64, dtypes.FLOAT64)


def apply(ev: Evaluator, name: str, operands: list[Operand], inputs: list[DType], result: DType) -> Operand:
    """None if it cannot be done. `operands` has an element for each tensor, whose dtypes are `inputs`."""
    kinds = {type_of(operand).kind for operand in operands}
    if name in _LOGIC:
        return compute(ev, _LOGIC[name], *operands) if kinds == {"bool"} else None
    if name in COMPARISONS:
        in_f32 = "float" in kinds and dtypes.FLOAT64 not in inputs
        is_exact = all(d in _WIDEST for d in inputs) or (len(inputs) == 2 and all(d.is_integral for d in inputs))
        return compute(ev, name, *operands) if is_exact and not in_f32 else None
    if name == "where":
        return select(ev, *operands) if type(operands[0]) is bool or result is dtypes.INT64 else None
    if name == "rsub":
        name, operands = "sub", [operands[1], operands[0], *operands[2:]]
    elif name in ("reciprocal", "square"):
        name, operands = ("div", [1, *operands]) if name == "reciprocal" else ("mul", operands * 2)
    elif name == "pow" and result.is_float and operands[1] in (0.5, 2):  # as PyTorch's kernel does
        name, operands = ("sqrt", operands[:1]) if operands[1] == 0.5 else ("mul", operands[:1] * 2)
    elif name == "div" and len(operands) == 3:
        name, operands = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}[operands[2]], operands[:2]
    name = _SCALAR_NAMES.get(name, name)
    is_constant = not any(type(operand) is Value for operand in operands)
    if (result is dtypes.INT64 or (result is dtypes.INT32 and is_constant)) and kinds <= {"int", "bool", "none", "str"}:
        return _on_ints(ev, name, operands)
    if result is dtypes.FLOAT64 or (result is dtypes.FLOAT32 and is_constant):
        return _on_floats(ev, name, operands, result)
    return None


def _on_ints(ev: Evaluator, name: str, operands: list[Operand]) -> Operand:
    operands = [None if operand is None else compute(ev, "Int", operand) for operand in operands]
    first, *rest = operands
    if name in _ROUNDINGS:
        return None if rest else first
    if name in ("add", "sub") and len(rest) == 2:
        return compute(ev, name, first, compute(ev, "mul", *rest))
    if name.startswith("clamp"):
        for limit, bound in zip(rest, ("min",) if name == "clamp_max" else ("max", "min")):
            first = first if limit is None else compute(ev, bound, first, limit)
        return first
    if name == "pow":
        is_small = type(first) is int and type(rest[0]) is int and 0 <= rest[0] < 64
        return first ** rest[0] if is_small else None
    if name in ("trunc_divide", "fmod"):
        if type(first) is int and type(rest[0]) is int:
            quotient = compute(ev, "__round_to_zero_floordiv", first, rest[0])
        elif min(bounds(ev, first)[0], bounds(ev, rest[0])[0]) >= 0:
            quotient = compute(ev, "floordiv", first, rest[0])
        else:
            return None
        return quotient if name == "trunc_divide" else compute(ev, "sub", first, compute(ev, "mul", quotient, rest[0]))
    return compute(ev, name, first, *rest)


def _on_floats(ev: Evaluator, name: str, operands: list[Operand], result: DType) -> Operand:
    if name in _ROUNDINGS:
        value, *decimals = operands
        is_plain = type(value) is float and math.isfinite(value) and not decimals
        return math.copysign(_ROUNDINGS[name](value), value) if is_plain else None
    is_exact = name in _EXACT_IN_FLOATS or (name in ("floordiv", "remainder") and result is dtypes.FLOAT64)
    if not is_exact or operands[2:] not in ([], [1]):
        return None
    return compute(ev, name, *(x if type(x) is Value else round_to(x, result) for x in operands[:2]))
