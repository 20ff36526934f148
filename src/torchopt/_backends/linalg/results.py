"""Keeps a function from returning a strided view of a buffer."""

from __future__ import annotations

from torchopt._backends.builtin import from_builtin, to_builtin
from torchopt._backends.linalg.emitter import Array, Emitter, Shared, segments
from torchopt._facts.types import TensorType
from torchopt._ir.graph import Op, Operand, Value
from torchopt._ir.module import Module
from torchopt._rewrite.rewriter import Rewriter

_SLICES = ("tensor.extract_slice", "torch.aten.slice.Tensor")
_VIEWS = (
    "torch_c.from_builtin_tensor", "torch_c.to_builtin_tensor", "tensor.cast", "tensor.expand_shape",
    "tensor.collapse_shape", "torch.aten.view", "torch.aten.unsqueeze",
)  # fmt: skip


def copy_returned_slices(module: Module, function: Op, shared: Shared) -> None:
    """Bufferization takes any layout with dynamic strides for a contiguous one, so callers would misread a slice."""
    end = function.regions[0].terminator
    emit = Emitter(Rewriter(module, end), end, shared)

    def contiguous(operand: Operand) -> Operand:
        type_ = operand.type if type(operand) is Value else None
        if not (isinstance(type_, TensorType) and None in type_.shape[1:] and _is_slice(operand)):
            return operand
        x = Array(to_builtin(emit.builder, operand), type_.shape, type_.dtype)
        output = emit.empty(emit.sizes(x), x.dtype)
        copy = emit.structured("linalg.copy", [x], [output], lambda value, _: value, segments(1, 1))[0]
        return from_builtin(emit.builder, copy.value, type_)

    end.set_operands(list(map(contiguous, end.operands)))


def _is_slice(value: Value) -> bool:
    while (op := value.producer) is not None and op.name in _VIEWS:
        value = op.operands[0]
    if op is not None and op.name == "scf.if":
        return any(_is_slice(block.terminator.operands[op.results.index(value)]) for block in op.regions)
    return op is not None and op.name in _SLICES
