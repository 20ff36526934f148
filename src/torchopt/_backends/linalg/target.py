"""What linalg takes."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.buffers import needs_copy
from torchopt._backends.builtin import from_builtin, to_builtin
from torchopt._backends.emitting.signatures import convert_signatures, exits_of
from torchopt._backends.emitting.stamping import Stamper
from torchopt._backends.emitting.target import ArrayTarget
from torchopt._backends.linalg import control_flow
from torchopt._backends.linalg.constants import constant_data
from torchopt._backends.linalg.emitter import LinalgEmitter
from torchopt._backends.linalg.iree_control_flow import separate_paths
from torchopt._backends.linalg.natives import lowers
from torchopt._backends.linalg.options import LinalgOptions
from torchopt._core.facts import types as ty
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Op, Value
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.rewriter import Decline, Rewriter

_RETYPING = ("torch.derefine", "torch.prim.unchecked_cast", "torch.constant.number")


class LinalgTarget(ArrayTarget):
    emit: LinalgEmitter

    def __init__(self, options: LinalgOptions) -> None:
        super().__init__(LinalgEmitter(options.allow_non_finites), lowers)
        self.emit.use_tm_tensor = options.use_tm_tensor
        self.options = options

    def prepare(self, module: Module, ctx: PassContext) -> None:
        self.emit.strict_sizes = all("torch.assume_strict_symbolic_shapes" in f.attributes for f in module.functions())
        self.stamper = Stamper(self, module)

    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype.kind == "quant":
            raise Declined("the scale and zero point of a quantized operand are not known here")

    def _stamps(self, op: Op) -> bool:
        return self.stamper.takes(op)

    def library_takes(self, op: Op) -> bool:
        return op.name == literals.LITERAL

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
        for end in exits_of(module):
            self.emit.insert_with(Rewriter(module, end))
            end.set_operands(
                [self.bind(self.emit.copy(self.read(x)), x.type) if needs_copy(x) else x for x in end.operands]
            )
        separate_paths(module, self.emit)
        # The graph does not mirror a declaration, or a function of several blocks.
        is_mirrored = all(op.native is None for op in module.root.regions[0])
        if is_mirrored:
            convert_signatures(module, self.emit)
        self.cancel_casts(module)
        self.erase_unused(module)
        is_converted = self.stamper.write(ctx, constant_data(module))
        if not (is_mirrored and is_converted):
            ctx.run_pipeline(module, self.options.conversion_steps(with_patterns=not is_mirrored))
        elif not self.options.backend_legal_ops:
            _drop_torch_attributes(module._to_native().body)


def _drop_torch_attributes(functions: Any) -> None:
    for attributes in (view.operation.attributes for view in functions):
        for name in [name for name in attributes if name.startswith("torch.")]:
            del attributes[name]
