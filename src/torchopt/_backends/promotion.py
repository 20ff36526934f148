"""PyTorch's type promotion, for lowerings whose result's dtype does not reveal it."""

from __future__ import annotations

from torchopt._core.analysis.inference import rule_arguments
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.promotion import result_type
from torchopt._core.ir.graph import Operand


def operand_dtype(operands: list[Operand]) -> DType:
    """The dtype in which PyTorch compares or combines these tensors and scalars."""
    return result_type(*rule_arguments("", operands))
