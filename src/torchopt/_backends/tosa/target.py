"""What TOSA takes."""

from __future__ import annotations

from torchopt._backends.arrays.registry import Lowerings
from torchopt._backends.arrays.tensors_only import TensorsOnlyTarget
from torchopt._backends.lowerings.elementwise import needs_precise_quotient
from torchopt._backends.tosa import integers, natives
from torchopt._backends.tosa.conform import outside_version_1
from torchopt._backends.tosa.emitter import TosaEmitter
from torchopt._backends.tosa.options import TARGET, TosaOptions
from torchopt._backends.tosa.support import library_supports
from torchopt._backends.tosa.types import check_signatures, narrowed_types
from torchopt._backends.tosa.unnest import needs_unnesting, unnest
from torchopt._core.diagnostics import codes
from torchopt._core.facts.dtypes import INT32
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Value
from torchopt._core.ir.import_attributes import IN_RANGE
from torchopt._core.ir.literals import is_splat, literal_op, native_attribute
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
        self.context = module._context
        if self.emit.conforms:
            check_signatures(module, self.options, ctx)
        self.emit.narrowed = narrowed_types(module, self.options, ctx)
        super().prepare(module, ctx)

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        types = [value.type for value in op.inputs()]
        has_int32 = any(getattr(type_, "dtype", None) is INT32 for type_ in types)
        self.emit.wraps = self.emit.conforms and has_int32 and IN_RANGE not in op.attributes
        return super().lower(op, rewriter)

    def library_takes(self, op: Op) -> bool:
        """The plain f32 ops that are the bulk of a model. Ours look at their neighbours, so no stamp serves them."""
        if self.emit.conforms or not library_supports(op):
            return super().library_takes(op)
        in_the_open = op.parent is not None and op.parent.name == "func.func"  # `unnest` moves only TOSA ops
        return in_the_open and not self._needs_care(op)

    def _needs_care(self, op: Op) -> bool:
        """True for the operands that the measurement does not reach, and where the library is wrong."""
        name, inputs = op.name.removeprefix("torch.aten."), op.inputs()
        if all(map(literal_op, inputs)) or any(map(self._is_splat, inputs)):
            return True  # some of its folders are wrong: a product with zeros, for one, loses a NaN
        if name == "matmul":  # it mistypes products with vectors, and some broadcast batches
            first, second = (x.tensor_type.shape for x in inputs)
            return min(len(first), len(second)) < 2 or first[:-2] != second[:-2]
        if name == "slice.Tensor":  # it refuses open ends, and lists every position of a step
            return None in op.operands or op.operands[4] != 1
        if name.endswith(".Scalar") and (op.operands[1] == 1 or not 1e-30 < abs(op.operands[1]) < 1e30):
            return True  # the number or its reciprocal may round to zero
        if name.startswith("div."):
            return needs_precise_quotient(op)
        return name.startswith(("add.", "sub.")) and op.operands[2] != 1

    def _is_splat(self, value: Value) -> bool:
        if literal := literal_op(value):
            return value.tensor_type.numel == 1 or is_splat(native_attribute(literal, self.context))
        return value in self.lowered and self.lowered[value].value is None

    def tidy(self, module: Module, ctx: PassContext) -> None:
        bodies = [function.regions[0] for function in module.functions()]
        if self.emit.conforms:
            module.root.attributes[TARGET] = self.options.attach_target(self.options.level)
            return
        for op in [op for body in bodies for op in body if needs_unnesting(op)]:
            self.emit.insert_with(Rewriter(module, op))
            unnest(op, self.emit)
        self.erase_unused(module)
        if found := outside_version_1(module):
            help = "set profiles=pro_int,pro_fp on the pipeline, for output that conforms or an error that says why not"
            message = f"the output lies outside TOSA 1.0: it has {', '.join(found)}"
            ctx.warn(next(iter(found.values())), message, code=codes.OUTSIDE_TOSA, help=help)

    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype.kind == "quant":
            raise Declined("")
        if type_.dtype.is_complex:
            raise Declined(natives.NO_COMPLEX_NUMBERS)
