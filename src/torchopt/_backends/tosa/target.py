"""What TOSA takes."""

from __future__ import annotations

from torchopt._backends.arrays.target import ArrayTarget
from torchopt._backends.tosa.natives import NO_COMPLEX_NUMBERS, lowers
from torchopt._backends.tosa.unnest import needs_unnesting, unnest
from torchopt._backends.tosa.windows import TosaEmitter
from torchopt._facts.types import TensorType
from torchopt._ir.module import Module
from torchopt._pipeline.context import PassContext
from torchopt._rewrite.decompositions import Declined
from torchopt._rewrite.rewriter import Rewriter


class TosaTarget(ArrayTarget):
    name = "tosa"

    def __init__(self, allow_non_finites: bool) -> None:
        super().__init__(TosaEmitter(allow_non_finites), lowers)

    def finish(self, module: Module, ctx: PassContext) -> None:
        super().finish(module, ctx)
        for function in module.functions():
            for op in filter(needs_unnesting, function.regions[0]):
                self.emit.builder = Rewriter(module, op)
                unnest(op, self.emit)

    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype.kind == "quant":
            raise Declined("")
        if type_.dtype.is_complex:
            raise Declined(NO_COMPLEX_NUMBERS)
