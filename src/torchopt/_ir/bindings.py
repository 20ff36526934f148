"""Loads the MLIR bindings cheaply. The private imports here are why the wheel is pinned."""

from __future__ import annotations

import sys
from typing import Any

# `ir.py` tolerates a missing numpy, whose import would be most of our start-up time.
_masked = "numpy" not in sys.modules
if _masked:
    sys.modules["numpy"] = None  # type: ignore[assignment]
try:
    from torch_mlir import ir
finally:
    if _masked:
        del sys.modules["numpy"]

from torch_mlir._mlir_libs._mlir import globals as _globals  # noqa: E402
from torch_mlir._mlir_libs._mlir import register_type_caster as _register_caster  # noqa: E402
from torch_mlir._mlir_libs._torchMlir import register_dialect as _register_torch  # noqa: E402
from torch_mlir.passmanager import PassManager  # noqa: E402

__all__ = ["PassManager", "ir", "load_backend_dialects", "new_context", "skip_generated_op_classes"]


def skip_generated_op_classes() -> None:
    """Stops the bindings from importing their large op modules. It affects the whole process."""
    _globals.dialect_search_modules = []


def new_context() -> Any:
    """A context that can parse all that the library can."""
    context = ir.Context(load_on_create_dialects=[])
    _register_torch(context)
    load_backend_dialects(context)
    _register_caster(ir.Attribute.parse("dense<0> : tensor<i8>", context).typeid, replace=True)(_cast_dense)
    return context


def _cast_dense(attribute: Any) -> Any:
    """The bindings' own caster raises on complex elements, which makes such a literal unreadable."""
    element = ir.ShapedType(attribute.type).element_type
    if isinstance(element, ir.FloatType):
        return ir.DenseFPElementsAttr(attribute)
    is_integer = isinstance(element, ir.IntegerType | ir.IndexType)
    return (ir.DenseIntElementsAttr if is_integer else ir.DenseElementsAttr)(attribute)


def load_backend_dialects(context: Any) -> None:
    """Loads torch_c, stablehlo, chlo and tm_tensor, which arrive only with a pass that depends on them."""
    manager = PassManager.parse("builtin.module(func.func(convert-torch-to-stablehlo,tm-tensor-bufferize))", context)
    manager.run(ir.Module.parse("", context).operation)
