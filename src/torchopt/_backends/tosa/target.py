"""What TOSA takes."""

from __future__ import annotations

from torchopt._backends.arrays.elementwise import needs_precise_quotient
from torchopt._backends.arrays.target import ArrayTarget
from torchopt._backends.support import library_supports
from torchopt._backends.tosa.natives import NO_COMPLEX_NUMBERS, lowers
from torchopt._backends.tosa.unnest import needs_unnesting, unnest
from torchopt._backends.tosa.windows import TosaEmitter
from torchopt._facts.dtypes import FLOAT32
from torchopt._facts.types import TensorType
from torchopt._ir.graph import Op
from torchopt._ir.literals import literal_op
from torchopt._ir.module import Module
from torchopt._rewrite.decompositions import Declined
from torchopt._rewrite.rewriter import Rewriter


class TosaTarget(ArrayTarget):
    name = "tosa"

    def __init__(self, allow_non_finites: bool) -> None:
        super().__init__(TosaEmitter(allow_non_finites), lowers)

    def library_takes(self, op: Op) -> bool:
        """The library's patterns are faster than ours, so they get the plain f32 ops that are the bulk of a model."""
        if not library_supports("tosa", op):
            return super().library_takes(op)
        in_the_open = op.parent is not None and op.parent.name == "func.func"  # `unnest` moves only TOSA ops
        return in_the_open and op.result.tensor_type.dtype is FLOAT32 and not self._needs_care(op)

    def _needs_care(self, op: Op) -> bool:
        """True for the operands that the measurement does not reach, and where the library is wrong."""
        if all(map(literal_op, op.inputs())):
            return True  # it would fold the op, and some of its folders are wrong
        if op.name.startswith("torch.aten.div."):
            return needs_precise_quotient(op)
        if op.name.startswith(("torch.aten.mul.", "torch.aten.add.", "torch.aten.sub.")):
            # It folds a product with 0 and so loses a NaN, and it keeps one with 1.
            return any(x in (0, 1) for x in op.operands[1:2]) or op.operands[2:] not in ([], [1])
        return False

    def tidy(self, module: Module) -> None:
        for function in module.functions():
            for op in filter(needs_unnesting, function.regions[0]):
                self.emit.insert_with(Rewriter(module, op))
                unnest(op, self.emit)

    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype.kind == "quant":
            raise Declined("")
        if type_.dtype.is_complex:
            raise Declined(NO_COMPLEX_NUMBERS)
