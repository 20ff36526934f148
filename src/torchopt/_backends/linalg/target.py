"""What linalg takes, and which ops are left to the library's patterns."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.target import ArrayTarget
from torchopt._backends.buffers import needs_copy
from torchopt._backends.builtin import from_builtin, to_builtin
from torchopt._backends.linalg import control_flow
from torchopt._backends.linalg.constants import lower_literals
from torchopt._backends.linalg.natives import lowers
from torchopt._backends.linalg.options import LinalgOptions
from torchopt._backends.linalg.windows import LinalgEmitter
from torchopt._backends.support import library_supports
from torchopt._driver.plan.context import PassContext
from torchopt._facts import types as ty
from torchopt._facts.dtypes import FLOAT32, DType
from torchopt._facts.types import TensorType, Type
from torchopt._ir import literals
from torchopt._ir.graph import Op, Value
from torchopt._ir.module import Module
from torchopt._rewrite.decompositions import Declined
from torchopt._rewrite.rewriter import Decline, Rewriter

_RETYPING = ("torch.derefine", "torch.prim.unchecked_cast", "torch.constant.number")


class LinalgTarget(ArrayTarget):
    emit: LinalgEmitter

    def __init__(self, options: LinalgOptions) -> None:
        super().__init__(LinalgEmitter(options.allow_non_finites), lowers)
        self.emit.use_tm_tensor = options.use_tm_tensor

    def prepare(self, module: Module, ctx: PassContext) -> None:
        self.emit.strict_sizes = all("torch.assume_strict_symbolic_shapes" in f.attributes for f in module.functions())

    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype.kind == "quant":
            raise Declined("the scale and zero point of a quantized operand are not known here")

    def library_takes(self, op: Op) -> bool:
        """The library's patterns are faster than ours, so they get the bulk of a model: its plain f32 ops.

        In other dtypes they differ from PyTorch in ways that samples can miss, such as sums that stay in f16.
        """
        return op.name == literals.LITERAL or (
            library_supports("linalg", op) and op.result.tensor_type.dtype is FLOAT32
        )

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        if op.name not in _RETYPING:
            return super().lower(op, rewriter)
        op.result.replace_uses(op.operands[0] if op.operands else op.attributes["value"].value)
        rewriter.erase(op)
        return None

    def apply_lowering(self, op: Op) -> Any:
        """Of a literal, only a single number is read: it then goes into the body of the op that uses it."""
        is_data = op.name == literals.LITERAL and (
            op.result.tensor_type.numel != 1 or op.result.tensor_type.dtype.is_complex
        )
        return None if is_data else super().apply_lowering(op)

    def lower_control_flow(self, op: Op, rewriter: Rewriter) -> None:
        (control_flow.lower_if if op.name == "torch.prim.If" else control_flow.lower_loop)(op, rewriter)

    def read_scalar(self, operand: Value, dtype: DType) -> Array:
        return Array(self.emit, to_builtin(self.emit.builder, operand), (), dtype)

    def bind_scalar(self, held: Array, type_: Type) -> Value:
        type_ = type_ if type_.kind in ty.SCALAR_DTYPES else ty.FLOAT if held.dtype.is_float else ty.INT
        return from_builtin(self.emit.builder, self.emit.scalar(held), type_)

    def finish(self, module: Module, ctx: PassContext) -> None:
        for function in module.functions():
            end = function.regions[0].terminator
            self.emit.insert_with(Rewriter(module, end))
            end.set_operands(
                [self.bind(self.emit.copy(self.read(x)), x.type) if needs_copy(x) else x for x in end.operands]
            )
        lower_literals(module)
        self.cancel_casts(module)
        self.erase_unused(module)
