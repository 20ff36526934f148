"""Keeps a function from returning a strided view of a buffer."""

from __future__ import annotations

from torchopt._backends.builtin import from_builtin, to_builtin
from torchopt._backends.linalg.emitter import Array, Emitter, Shared, segments
from torchopt._backends.strided_results import needs_copy
from torchopt._ir.graph import Op, Operand
from torchopt._ir.module import Module
from torchopt._rewrite.rewriter import Rewriter


def copy_returned_slices(module: Module, function: Op, shared: Shared) -> None:
    end = function.regions[0].terminator
    emit = Emitter(Rewriter(module, end), end, shared)

    def contiguous(operand: Operand) -> Operand:
        if not needs_copy(operand):
            return operand
        type_ = operand.type
        x = Array(to_builtin(emit.builder, operand), type_.shape, type_.dtype)
        output = emit.empty(emit.sizes(x), x.dtype)
        copy = emit.structured("linalg.copy", [x], [output], lambda value, _: value, segments(1, 1))[0]
        return from_builtin(emit.builder, copy.value, type_)

    end.set_operands(list(map(contiguous, end.operands)))
