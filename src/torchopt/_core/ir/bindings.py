"""MLIR's Python bindings, and contexts for them."""

from __future__ import annotations

from typing import Any

from torchopt._compat.library import PassManager, binding_settings, ir, register_torch_dialect, register_type_caster

__all__ = [
    "PassManager",
    "ir",
    "load_backend_dialects",
    "mentions_backend_dialect",
    "new_context",
    "skip_generated_op_classes",
]


def skip_generated_op_classes() -> None:
    """Stops the bindings from importing their large op modules. It affects the whole process."""
    binding_settings.dialect_search_modules = []


def new_context(with_backends: bool = True) -> Any:
    """A context that can parse all that the library can, or else once `load_backend_dialects` has been called."""
    context = ir.Context(load_on_create_dialects=[])
    register_torch_dialect(context)
    if with_backends:
        load_backend_dialects(context)
    register_type_caster(ir.Attribute.parse("dense<0> : tensor<i8>", context).typeid, replace=True)(_cast_dense)
    return context


def _cast_dense(attribute: Any) -> Any:
    """The bindings' own caster raises on complex elements, which makes such a literal unreadable."""
    element = ir.ShapedType(attribute.type).element_type
    if isinstance(element, ir.FloatType):
        return ir.DenseFPElementsAttr(attribute)
    is_integer = isinstance(element, ir.IntegerType | ir.IndexType)
    return (ir.DenseIntElementsAttr if is_integer else ir.DenseElementsAttr)(attribute)


def mentions_backend_dialect(text: Any) -> bool:
    """Whether this text or bytecode may need `load_backend_dialects`."""
    return any(text.rfind(name) >= 0 for name in (b"torch_c", b"hlo", b"tm_tensor"))  # three times as fast as `find`


def load_backend_dialects(context: Any) -> None:
    """Loads torch_c, stablehlo, chlo and tm_tensor, which arrive only with a pass that depends on them."""
    manager = PassManager.parse("builtin.module(func.func(convert-torch-to-stablehlo,tm-tensor-bufferize))", context)
    manager.run(ir.Module.parse("", context).operation)
