"""What StableHLO takes."""

from __future__ import annotations

import json
from typing import Any

from torchopt._backends.builtin import element_text
from torchopt._backends.emitting.stamping import Stamper
from torchopt._backends.emitting.tensors_only import TensorsOnlyTarget
from torchopt._backends.stablehlo.emitter import StablehloEmitter
from torchopt._backends.stablehlo.natives import lowers
from torchopt._backends.stablehlo.options import StablehloOptions
from torchopt._core.facts import dtypes
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Attr, Op
from torchopt._core.ir.import_attributes import SETTINGS, WHOLE
from torchopt._core.ir.literals import dense_attribute
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.functions import Functions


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
        for call in Functions(module).calls():
            if (name := call.attributes.get(WHOLE)) is not None:
                settings, callee = _attributes_in(call.attributes.get(SETTINGS, "{}")), call.attributes["callee"]
                call.name = "stablehlo.composite"
                call.attributes = {"name": name, "composite_attributes": settings, "decomposition": callee}
        self.stamper.write(ctx, {})

    def custom_call(self, name: str, settings: str, has_effects: bool) -> tuple[str, dict[str, Any]]:
        """Version 4 is XLA's typed interface for foreign functions."""
        attributes = {"api_version": Attr("4 : i32"), "backend_config": _attributes_in(settings)}
        return "stablehlo.custom_call", {"call_target_name": name, "has_side_effect": has_effects, **attributes}

    def library_takes(self, op: Op) -> bool:
        return super().library_takes(op) and op.result.tensor_type.dtype is not dtypes.COMPLEX32

    def check_dtype(self, type_: TensorType) -> None:
        if type_.dtype.kind == "quant":
            raise Declined("")
        if type_.dtype is dtypes.COMPLEX32:
            raise Declined("StableHLO has no complex numbers of half precision; use complex64")


def _attributes_in(settings: str) -> dict[str, Any]:
    """A list of numbers is a tensor, which is what a foreign function can read."""

    def attribute(value: Any) -> Any:
        if isinstance(value, list) and all(type(item) in (bool, int, float) for item in value):
            dtype = dtypes.FLOAT64 if float in map(type, value) else dtypes.INT64
            return dense_attribute(value, [len(value)], dtype, element_text(dtype))
        return json.dumps(value) if isinstance(value, list) else value

    return {name: attribute(value) for name, value in json.loads(settings).items()}
