"""What StableHLO takes."""

from __future__ import annotations

from torchopt._backends.emitting.stamping import Stamper
from torchopt._backends.emitting.tensors_only import TensorsOnlyTarget
from torchopt._backends.stablehlo.emitter import StablehloEmitter
from torchopt._backends.stablehlo.natives import lowers
from torchopt._backends.stablehlo.options import StablehloOptions
from torchopt._core.facts import dtypes
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.decompositions import Declined


class StablehloTarget(TensorsOnlyTarget):
    postponed = (*TensorsOnlyTarget.postponed, "torch.aten.complex")

    def __init__(self, options: StablehloOptions) -> None:
        super().__init__(StablehloEmitter(options), lowers)

    def prepare(self, module: Module, ctx: PassContext) -> None:
        super().prepare(module, ctx)
        self.stamper = Stamper(self, module)

    def _stamps(self, op: Op) -> bool:
        return self.stamper.takes(op)

    def tidy(self, module: Module, ctx: PassContext) -> None:
        self.stamper.write(ctx, {})

    def library_takes(self, op: Op) -> bool:
        return super().library_takes(op) and op.result.tensor_type.dtype is not dtypes.COMPLEX32

    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype.kind == "quant":
            raise Declined("")
        if type_.dtype is dtypes.COMPLEX32:
            raise Declined("StableHLO has no complex numbers of half precision; use complex64")
