"""The tensor data that constants hold, at any stage of lowering, and attributes to put in its place."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torchopt._core.facts.dtypes import BY_NAME, DType
from torchopt._core.facts.types import tensor_type
from torchopt._core.ir import literals, weight_store
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Attr
from torchopt._core.ir.import_attributes import WEIGHTS
from torchopt._core.ir.module import Module
from torchopt._core.safetensors import Layout, WantedWeight

_ELIDED = "__elided__"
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
        return weight_store.resource_name(self.attribute) if literals.is_resource(self.attribute) else None

    @property
    def layout(self) -> Layout:
        return Layout.of(self.dtype, self.shape)

    @property
    def is_absent(self) -> bool:
        """True if the IR only names it. This costs a copy of the data, if there is any."""
        return self.resource_name is not None and not self.is_elided and self.read() is None

    @property
    def is_elided(self) -> bool:
        return (self.resource_name or "").startswith(_ELIDED)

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

    def refer_to(self, name: str) -> str:
        """Leaves only a name in the IR, which gets a suffix if it is taken. Returns that name."""
        self.replace(weight_store.new_reference(name, self.attribute.type))
        return str(self.resource_name)

    def replace(self, attribute: Any) -> None:
        self.attribute = attribute
        for op in self.ops:
            op.attributes[_DATA_ATTRIBUTES[op.name]] = attribute


def wanted_weights(absent: Iterable[StoredTensor], attributes: Any) -> dict[str, WantedWeight]:
    """What a file must have for these tensors, by the names of their resources. `attributes` are the module's."""
    notes, wanted = attributes[WEIGHTS] if WEIGHTS in attributes else {}, {}  # noqa: SIM401
    for tensor in absent:
        key = str(tensor.resource_name)
        note = notes[key] if key in notes else {}  # noqa: SIM401
        names = [name.value for name in note["names"]] if "names" in note else [key]
        dtype, digest = (note[field].value if field in note else "" for field in ("dtype", "digest"))
        wanted[key] = WantedWeight(tensor.layout, names, dtype, digest)
    return wanted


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
