"""What TOSA takes."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Lowerings
from torchopt._backends.builtin import FROM_TENSOR
from torchopt._backends.emitting.stamping import Stamper
from torchopt._backends.emitting.tensors_only import TensorsOnlyTarget
from torchopt._backends.lowerings.elementwise import needs_precise_quotient
from torchopt._backends.tosa import integers, narrowing, natives
from torchopt._backends.tosa.conform import outside_version_1
from torchopt._backends.tosa.emitter import TosaEmitter
from torchopt._backends.tosa.options import TARGET, TosaOptions
from torchopt._backends.tosa.types import check_signatures, narrowed_types
from torchopt._backends.tosa.unnest import is_too_deep, repeats_a_kind, unnest
from torchopt._core.diagnostics import codes
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op
from torchopt._core.ir.import_attributes import IN_RANGE
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.rewriter import Decline, Rewriter


class TosaTarget(TensorsOnlyTarget):
    emit: TosaEmitter

    def __init__(self, options: TosaOptions) -> None:
        own = Lowerings(natives.lowers | integers.lowers)
        super().__init__(TosaEmitter(options), own)
        self.options = options

    def prepare(self, module: Module, ctx: PassContext) -> None:
        self.module, self.stamper = module, Stamper(self, module)
        self.emit.ranges.context = module._context
        if self.emit.conforms:
            check_signatures(module, self.options, ctx)
        self.emit.narrowed = narrowed_types(module, self.options, ctx)
        super().prepare(module, ctx)

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        types = [value.type for value in op.inputs()]
        has_integers = any(isinstance(type_, TensorType) and type_.dtype.kind == "int" for type_ in types)
        self.emit.wraps = self.emit.conforms and has_integers and IN_RANGE not in op.attributes
        return super().lower(op, rewriter)

    def custom_call(self, name: str, settings: str, has_effects: bool) -> tuple[str, dict[str, Any]]:
        domain, _, operator = name.partition(".")
        return "tosa.custom", {"domain_name": domain, "operator_name": operator, "implementation_attrs": settings}

    def _stamps(self, op: Op) -> bool:
        """The copy goes into the graph at once, for the passes that follow. The op becomes the cast of its result."""
        if op.name.startswith("torch.aten.div.") and op.result.type.kind == "tensor" and needs_precise_quotient(op):
            return False
        if (stamp := self.stamper.stamp_of(op)) is None or self.emit.narrows(op.result.tensor_type.dtype):
            return False
        self.emit.insert_with(rewriter := Rewriter(self.module, op))
        inputs = [self.read(x).value for x in op.inputs()]
        if None in inputs:  # it is all one number, which the lowering can fold
            return False
        op.set_operands(stamp.copy_with(rewriter, inputs))
        op.name, op.operator, type_ = FROM_TENSOR, None, op.result.tensor_type
        self.lowered[op.result] = Array(self.emit, op.operands[0], type_.sizes, type_.dtype)
        return True

    def finish(self, module: Module, ctx: PassContext) -> None:
        self.stamper.release()
        super().finish(module, ctx)

    def tidy(self, module: Module, ctx: PassContext) -> None:
        if self.emit.conforms:
            narrowing.report(self.emit.suspects, self.emit.ranges, self.emit.wrapping_steps, ctx)
        is_nested = is_too_deep if self.emit.conforms else repeats_a_kind
        for op in [op for function in module.functions() for op in function.regions[0] if op.regions and is_nested(op)]:
            if not any(inner.name.startswith(("torch.", "torch_c.")) for inner in op.walk()):
                self.emit.insert_with(Rewriter(module, op))
                unnest(op, self.emit)
                self.erase_unused(module)
        if self.emit.conforms:
            module.root.attributes[TARGET] = self.options.attach_target(self.options.level)
            return
        if found := outside_version_1(module):
            help = "set profiles=pro_int,pro_fp on the pipeline, for output that conforms or an error that says why not"
            message = f"the output lies outside TOSA 1.0: it has {', '.join(found)}"
            ctx.warn(next(iter(found.values())), message, code=codes.OUTSIDE_TOSA, help=help)
        if any(op.native or op.name.startswith(("torch.", "torch_c.")) for op in module.walk()):
            ctx.run_pipeline(module, self.options.conversion_steps())
        elif not self.options.backend_legal_ops:
            for function in module.functions():
                function.attributes = {
                    name: x for name, x in function.attributes.items() if not name.startswith("torch.")
                }

    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype.kind == "quant":
            raise Declined("")
        if type_.dtype.is_complex:
            raise Declined(natives.NO_COMPLEX_NUMBERS)
