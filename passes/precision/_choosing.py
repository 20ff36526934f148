"""Which ops are computed in 16 bits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from torchopt.api import (
    STATIC_CAST,
    DType,
    Module,
    Op,
    Rewriter,
    Trait,
    Value,
    dtypes,
    has_trait,
    is_constant,
    is_pointwise,
    is_tensor,
    on_values,
    only_moves,
    stored_part,
)

_LARGEST = {dtypes.FLOAT16: 65504.0, dtypes.BFLOAT16: 3.3895e38}
_SMALLEST_NORMAL = {dtypes.FLOAT16: 2.0**-14, dtypes.BFLOAT16: 2.0**-126}


def narrowed_operands(op: Op) -> list[Value]:
    """Attention takes a mask in f32, whose huge numbers then still work."""
    mask = getattr(op, "attn_mask", None)
    return [x for x in op.inputs() if is_tensor(x) and x.tensor_type.dtype is dtypes.FLOAT32 and x is not mask]


class Chooser:
    """Each product is chosen. So is an op between two of them, if that saves casts and it needs no range."""

    def __init__(self, module: Module, dtype: DType, keeps: Callable[[Op], bool], only: set[str]) -> None:
        self._module = module
        self._dtype = dtype
        self._keeps = keeps
        self._only = only
        self.remarks: dict[Op, str] = {}

    def choose(self, function: Op) -> list[Op]:
        ops = [op for op in function.walk() if _is_in_f32(op) and not self._keeps(op)]
        if self._only:
            return [op for op in ops if op.name in self._only and not is_constant(op.result) and self._fits(op)]
        products = {op for op in ops if has_trait(op.name, Trait.PRODUCT) and _is_on_data(op) and self._fits(op)}
        possible = set(products)
        for op in ops:
            if op not in products and self._can_follow(op, possible):
                possible.add(op)
        chosen = set(products)
        for op in reversed(ops):
            if op in possible and (only_moves(op.name) or any(user in chosen for user in op.result.users)):
                chosen.add(op)
        # A move saves no cast once the op before it stays in f32.
        for op in ops:
            if op in chosen and op not in products and not self._can_follow(op, chosen):
                chosen.remove(op)
        return [op for op in ops if op in chosen or _looks_up_narrow_weights(op, products)]

    def _can_follow(self, op: Op, narrow: set[Op]) -> bool:
        picks = only_moves(op.name) or has_trait(op.name, Trait.PICKS) or op.name == STATIC_CAST
        if not (picks or is_pointwise(op.name)) or has_trait(op.name, Trait.NEEDS_RANGE):
            return False
        given = narrowed_operands(op)
        others = [x for x in given if x.producer not in narrow]
        is_square = op.family == "aten.mul" and len(set(given)) < len(given)
        return len(others) < len(given) and not is_square and all(map(is_constant, others)) and not self._objection(op)

    def _fits(self, op: Op) -> bool:
        if objection := self._objection(op):
            self.remarks[op] = objection
        return not objection

    def _objection(self, op: Op) -> str:
        aten = Rewriter(self._module, op)
        arrays = [aten.evaluate(x) for x in narrowed_operands(op)]
        arrays += [np.asarray(x) for x in op.operands if type(x) is float and not has_trait(op.name, Trait.PRODUCT)]
        for array in (stored_part(each) for each in arrays if each is not None and each.size):
            largest = max(abs(array.max()), abs(array.min()))
            if largest > _LARGEST[self._dtype] and (np.isfinite(array) & (abs(array) > _LARGEST[self._dtype])).any():
                return f"a weight of {largest:.3g} would overflow {self._dtype}"
            if 0 < largest < _SMALLEST_NORMAL[self._dtype] and array.ndim > 1:
                return f"its weights, of at most {largest:.3g}, would vanish in {self._dtype}"
        return ""


def _is_in_f32(op: Op) -> bool:
    if len(op.results) != 1 or not is_tensor(op.result) or op.regions or not on_values(op):
        return False
    floats = {x.tensor_type.dtype for x in op.inputs() if is_tensor(x) and x.tensor_type.dtype.is_float}
    return floats == {dtypes.FLOAT32} and op.result.tensor_type.dtype is dtypes.FLOAT32 and op.family != "aten.to"


def _source_of(value: Value) -> Value:
    while value.producer is not None and only_moves(value.producer.name) and value.producer.inputs():
        value = value.producer.inputs()[0]
    return value


def _is_on_data(op: Op) -> bool:
    """False for arithmetic on positions, such as the angles of a rotary embedding, and for one on constants alone."""
    sources = [_source_of(x).producer for x in op.operands[:2]]
    counts = [each for each in sources if each and each.family in ("aten.to", "aten.arange")]
    is_on_positions = any(each.family == "aten.arange" or each.self.type.dtype.kind == "int" for each in counts)
    is_on_weights = any(
        each.family == "aten.to" and is_constant(each.result) and each.self.type.dtype.bits <= 8 for each in counts
    )
    return (not is_on_positions or is_on_weights) and not is_constant(op.result)


def _looks_up_narrow_weights(op: Op, products: set[Op]) -> bool:
    """A table that a product shares is then stored once."""
    return op.family == "aten.embedding" and any(user in products for user in op.weight.users)
