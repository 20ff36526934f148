"""Finds results that MLIR's bufferization would return as a strided view, though callers expect a contiguous one."""

from __future__ import annotations

from torchopt._facts.types import TensorType
from torchopt._ir.graph import Operand, Value

_SLICES = (
    "tensor.extract_slice", "torch.aten.slice.Tensor", "tosa.slice", "stablehlo.slice", "stablehlo.dynamic_slice",
    "stablehlo.real_dynamic_slice",
)  # fmt: skip
_VIEWS = (
    "torch_c.from_builtin_tensor", "torch_c.to_builtin_tensor", "tensor.cast", "tensor.expand_shape",
    "tensor.collapse_shape", "torch.aten.view", "torch.aten.unsqueeze", "tosa.reshape",
)  # fmt: skip


def needs_copy(result: Operand) -> bool:
    """Bufferization takes any layout with dynamic strides for a contiguous one."""
    type_ = result.type if type(result) is Value else None
    return isinstance(type_, TensorType) and None in type_.shape[1:] and _is_slice(result)


def _is_slice(value: Value) -> bool:
    while (op := value.producer) is not None and op.name in _VIEWS:
        value = op.operands[0]
    if op is not None and op.name in ("scf.if", "tosa.cond_if"):
        return any(_is_slice(block.terminator.operands[op.results.index(value)]) for block in op.regions)
    return op is not None and op.name in _SLICES
