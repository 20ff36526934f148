"""The tensor data that constants hold, at any stage of lowering, and attributes to put in its place."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts.dtypes import BY_NAME, DType
from torchopt._core.facts.types import tensor_type
from torchopt._core.ir import literals
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Attr
from torchopt._core.ir.module import Module

_DATA_ATTRIBUTES = {
    "torch.vtensor.literal": "value", "torch.tensor.literal": "value", "arith.constant": "value",
    "stablehlo.constant": "value", "tosa.const": "values",
}  # fmt: skip


class StoredTensor:
    """One attribute with the ops that hold it."""

    def __init__(self, attribute: Any, dtype: DType) -> None:
        self.attribute = attribute
        self.dtype = dtype
        self.shape: list[int] = list(ir.ShapedType(attribute.type).shape)
        self.type = tensor_type(self.shape, dtype)
        self.element_bytes = max(dtype.bits // 8, 1)
        self.size = (self.type.numel or 0) * self.element_bytes
        self.ops: list[Any] = []  # of the graph, or native

    @property
    def resource_name(self) -> str | None:
        """The name in `dense_resource<...>`, or None for data that is written in place."""
        if not literals.is_resource(self.attribute):
            return None
        name = str(self.attribute).removeprefix("dense_resource<").rpartition("> : tensor<")[0]
        return ir.Attribute.parse(name, self.attribute.context).value if name.startswith('"') else name

    def read(self) -> bytes | None:
        """A copy of the data, or None if the IR does not have it."""
        return literals.read_bytes(self.attribute, self.type)

    def fill(self, data: bytes, resource_name: str | None) -> None:
        type_ = self.attribute.type
        with self.attribute.context, ir.Location.unknown():
            if resource_name is None:
                self.replace(ir.DenseElementsAttr.get(data, type=type_))
            else:
                self.replace(
                    ir.DenseResourceElementsAttr.get_from_buffer(data, resource_name, type_, self.element_bytes)
                )

    def replace(self, attribute: Any) -> None:
        self.attribute = attribute
        for op in self.ops:
            op.attributes[_DATA_ATTRIBUTES[op.name]] = attribute


def new_reference(name: str, like: StoredTensor) -> StoredTensor:
    """A resource without data. Its name gets a suffix if this one is taken."""
    attribute = ir.Attribute.parse(f"dense_resource<{name}> : {like.attribute.type}", like.attribute.context)
    return StoredTensor(attribute, like.dtype)


def stored_tensors(module: Module) -> list[StoredTensor]:
    """Each distinct tensor constant that is neither a splat nor empty, and has a dtype of PyTorch's."""
    return _held_by(module.walk(), module._context)


def native_stored_tensors(root: Any) -> list[StoredTensor]:
    ops = []

    def visit(op: Any) -> Any:
        ops.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return _held_by(ops, root.context)


def _held_by(ops: list[Any], context: Any) -> list[StoredTensor]:
    found: dict[Any, StoredTensor] = {}
    for op in ops:
        attribute = op.attributes[_DATA_ATTRIBUTES[op.name]] if op.name in _DATA_ATTRIBUTES else None
        if type(attribute) is Attr:
            attribute = ir.Attribute.parse(str(attribute), context)
        if not isinstance(attribute, ir.Attribute) or literals.is_splat(attribute):
            continue
        if attribute not in found:
            is_data = isinstance(attribute, ir.DenseElementsAttr) or literals.is_resource(attribute)
            if not is_data or not isinstance(attribute.type, ir.RankedTensorType):
                continue
            element = str(attribute.type.element_type)
            is_signless = element in ("i8", "i16", "i32", "i64")
            dtype = BY_NAME.get("s" + element if is_signless else element)
            if dtype is None or dtype.code < 0:
                continue
            found[attribute] = StoredTensor(attribute, dtype)
        found[attribute].ops.append(op)
    return [tensor for tensor in found.values() if tensor.size]
