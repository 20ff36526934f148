"""PyTorch's type promotion, for lowerings whose result's dtype does not reveal it."""

from __future__ import annotations

from torchopt._analysis.inference import rule_arguments
from torchopt._facts.dtypes import DType
from torchopt._ir.graph import Operand
from torchopt._rules.common import result_type


def operand_dtype(operands: list[Operand]) -> DType:
    """The dtype in which PyTorch compares or combines these tensors and scalars."""
    return result_type(*rule_arguments("", operands))
