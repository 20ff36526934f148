"""What an op in backend form costs. A size that only the run knows counts as 1."""

from __future__ import annotations

import math

from torchopt._core.facts.records import Trait, has_trait, only_moves
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Operand, Value


def elements_of(operand: Operand) -> int:
    type_ = operand.type if type(operand) is Value else None
    return math.prod(size or 1 for size in type_.shape) if isinstance(type_, TensorType) and type_.complete else 0


def bytes_of(operand: Operand) -> int:
    return elements_of(operand) and elements_of(operand) * max(operand.type.dtype.bits // 8, 1)


def arithmetic_of(op: Op) -> int:
    """Its operations, over all trips of the loops around it. A multiply-add counts as two, and any function as one."""
    trips, loop = 1, op.parent
    while loop is not None:
        if loop.name == "torch.prim.Loop" and type(loop.operands[0]) is int and loop.operands[0] < 2**31:
            trips *= loop.operands[0]
        loop = loop.parent
    if has_trait(op.name, Trait.PRODUCT):
        return trips * 2 * _multiplications(op)
    sizes = [elements_of(x) for x in op.inputs()]
    is_free = op.regions or not op.results or only_moves(op.name) or op.family in ("aten.size", "aten.embedding")
    return (
        0
        if is_free or not any(sizes) or not op.name.startswith("torch.")
        else trips * max(*sizes, elements_of(op.results[0]))
    )


def _multiplications(op: Op) -> int:
    first, second = op.operands[:2]
    made, terms = elements_of(op.results[0]), first.type.shape[-1] or 1
    if op.family == "aten.scaled_dot_product_attention":
        return (elements_of(first) + made) * (second.type.shape[-2] or 1)
    if op.family.endswith("convolution"):
        return elements_of(first if op.transposed else op.result) * elements_of(second) // (second.type.shape[0] or 1)
    if op.family == "torchopt.slide":
        return made * elements_of(second) // second.type.shape[-1]
    if op.family == "torchopt.contract":
        labels = op.equation.partition("->")[0].replace(",", "")
        return math.prod(size or 1 for size in dict(zip(labels, first.type.shape + second.type.shape)).values())
    return made * terms
