"""PyTorch's type promotion among tensors and numbers."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.choices import SCALAR_DTYPES
from torchopt._core.facts.dtypes import DType, promote_types
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.types import TensorType, Type


def scalar_dtype(value: Any) -> DType:
    """The dtype that a number has in promotion: a Python float counts as f32."""
    found = SCALAR_DTYPES.get(value.kind if isinstance(value, Type) else type(value).__name__)
    if found is None:
        raise Undecidable("whether a scalar operand is an int or a float is known only at run time")
    return found


def result_type(*operands: Any) -> DType:
    """PyTorch's promotion: a tensor of rank 0, and after it a number, counts only if it is of a higher category."""
    ranked_dtype = rank_0_dtype = None
    numbers = []
    for operand in operands:
        if type(operand) is not TensorType:
            if operand is not None:
                numbers.append(operand)
        elif operand.sizes:
            ranked_dtype = promote_types(ranked_dtype, operand.dtype) if ranked_dtype else operand.dtype
        else:
            rank_0_dtype = promote_types(rank_0_dtype, operand.dtype) if rank_0_dtype else operand.dtype
    found = _outranking(ranked_dtype, rank_0_dtype) if ranked_dtype and rank_0_dtype else ranked_dtype or rank_0_dtype
    for number in numbers:
        if found is None:
            found = scalar_dtype(number)
        elif found.category < 2 or type(number) is complex:
            found = _outranking(found, scalar_dtype(number))
    if found is None:
        raise TypeConflict("it needs at least one operand that is not None")
    return found


def _outranking(strong: DType, weak: DType) -> DType:
    if weak.category <= strong.category:
        return strong
    return dtypes.complex_of(strong) if strong.is_float else weak
