"""Loads the MLIR bindings cheaply. The private imports here are why the wheel is pinned."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any

# `ir.py` tolerates a missing numpy, whose import would be most of our start-up time. The bindings import `logging`,
# a tenth of it, only to narrate their own loading.
_logger = SimpleNamespace(debug=lambda *_: None, warning=lambda message, **_: print(message, file=sys.stderr))
_stand_ins: dict[str, Any] = {"numpy": None, "logging": SimpleNamespace(getLogger=lambda _: _logger)}
_masked = {name: stand_in for name, stand_in in _stand_ins.items() if name not in sys.modules}
sys.modules.update(_masked)
try:
    from torch_mlir import ir
finally:
    for _name in _masked:
        del sys.modules[_name]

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
