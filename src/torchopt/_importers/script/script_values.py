"""TorchScript's types and run-time values as Torch IR."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torchopt._core.facts import types
from torchopt._core.facts.types import Type, container_type, parse_type
from torchopt._core.ir.graph import Attr, Block, Device, Location, Op, Operand, Value, type_of
from torchopt._importers.refusal import CannotImport
from torchopt._importers.tensors import DTYPES, elements_attribute, memory_attributes, type_for

# Sizes that a trace recorded are left out: they hold for its example only.
TENSOR = types.tensor_type(None, None, mutable=True)
_ANY = parse_type("!torch.any")
_SIMPLE_TYPES = {
    "TensorType": TENSOR, "IntType": types.INT, "SymIntType": types.INT, "FloatType": types.FLOAT,
    "BoolType": types.BOOL, "NumberType": types.NUMBER, "ComplexType": types.NUMBER, "StringType": types.STR,
    "NoneType": types.NONE, "DeviceObjType": types.DEVICE, "GeneratorType": parse_type("!torch.Generator"),
}  # fmt: skip
_CONTAINERS = {
    "ListType": "list", "TupleType": "tuple", "DictType": "dict", "OptionalType": "optional", "UnionType": "union"
}  # fmt: skip


_INTS = container_type("list", types.INT)
PACKED = container_type("tuple", TENSOR, container_type("optional", TENSOR), *[_INTS] * 3, types.BOOL, _INTS, types.INT)


def is_packed_weight(script_type: Any) -> bool:
    name = script_type.qualified_name() if script_type.kind() == "ClassType" else ""
    return name.endswith(("quantized.LinearPackedParamsBase", "Conv2dPackedParamsBase", "Conv3dPackedParamsBase"))


def convert_type(script_type: Any) -> Type:
    """An enum stands for its value. A type that the dialect lacks is `!torch.any`."""
    kind = script_type.kind()
    if kind in _SIMPLE_TYPES:
        return _SIMPLE_TYPES[kind]
    if kind == "OptionalType":
        return container_type("optional", convert_type(script_type.getElementType()))
    if kind in _CONTAINERS:
        return container_type(_CONTAINERS[kind], *map(convert_type, script_type.containedTypes()))
    if kind == "EnumType":
        return convert_type(script_type.containedTypes()[0])
    if is_packed_weight(script_type):
        return PACKED
    return object_type(script_type.qualified_name()) if kind == "ClassType" else _ANY


def object_type(class_name: str) -> Type:
    return parse_type(f"!torch.nn.Module<{quoted(class_name)}>")


def quoted(text: str) -> str:
    """An MLIR string literal."""
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode()) + '"'


class Emitter:
    """Appends ops to a block."""

    def __init__(self, block: Block, loc: Location) -> None:
        self.block = block
        self.loc = loc

    def emit(
        self,
        name: str,
        operands: Sequence[Operand] = (),
        results: Sequence[Type] = (),
        attributes: dict[str, Any] | None = None,
        regions: Sequence[Block] = (),
    ) -> Op:
        return self.block.insert(Op(name, list(operands), results, self.loc, attributes, regions))

    def cast(self, operand: Operand, type_: Type) -> Operand:
        """TorchScript lets a subtype stand for a type, where the dialect wants an op to say so."""
        actual = type_of(operand)
        if actual is type_:
            return operand
        if actual.kind == type_.kind == "tensor":
            return self.emit("torch.tensor_static_info_cast", [operand], [type_]).result
        if type_.kind == "tensor" and actual.kind in ("int", "float", "bool"):
            return self.number_as_tensor(operand, [])
        if actual.kind == type_.kind == "tuple":
            items = self.emit("torch.prim.TupleUnpack", [operand], actual.params).results
            return self.container(type_, items)
        if type_.kind == "optional" and actual.kind not in ("none", "optional", "union"):
            operand = self.cast(operand, type_.params[0])
        widens = type_.kind in ("optional", "union", "any", "number") and actual.kind not in ("union", "any")
        is_impossible = actual.kind == "none" or {actual.kind, type_.kind} == {"tensor", "list"}
        if is_impossible and not widens:  # left by inlining, in a branch that never runs
            return self.emit("torch.prim.Uninitialized", [], [type_]).result
        return self.emit("torch.derefine" if widens else "torch.prim.unchecked_cast", [operand], [type_]).result

    def number_as_tensor(self, number: Operand, partners: Sequence[Operand]) -> Value:
        """A tensor of rank 0, of the dtype that `number` and the first of `partners` promote to."""
        if not partners:
            return self.emit("torch.aten.full", [[], number, None, None, None, None], [TENSOR]).result
        one = self.emit("torch.aten.new_ones", [partners[0], [], None, None, None, None], [TENSOR]).result
        return self.emit("torch.aten.mul.Scalar", [one, number], [TENSOR]).result

    def container(self, type_: Type, items: Sequence[Operand]) -> Value:
        """A list, a tuple, or a dict whose keys and values alternate in `items`."""
        wanted = [type_.params[at % len(type_.params)] for at in range(len(items))]
        items = [self.cast(item, item_type) for item, item_type in zip(items, wanted)]
        if type_.kind != "dict":
            return self.emit(f"torch.prim.{type_.kind.title()}Construct", items, [type_]).result
        sizes = {"operandSegmentSizes": Attr(f"array<i32: {len(items) // 2}, {len(items) // 2}>")}
        return self.emit("torch.prim.DictConstruct", items[::2] + items[1::2], [type_], sizes).result

    def value(self, value: Any, script_type: Any, name: str) -> Operand:
        """The IR for a Python value that TorchScript holds as `script_type`. Messages call it `name`."""
        kind = script_type.kind()
        if kind in ("OptionalType", "UnionType") and value is not None:
            choices = [t for t in script_type.containedTypes() if _could_be(value, t)]
            if choices:
                return self.value(value, choices[0], name)
        if kind == "AnyType" and isinstance(value, list | tuple | dict):
            raise CannotImport(f"`{name}` is a container of type `Any`", help="annotate it with its exact type")
        if not _could_be(value, script_type):
            found = "a tensor" if isinstance(value, torch.Tensor | Value) else f"of type `{type(value).__name__}`"
            raise CannotImport(
                f"`{name}` is {found}, but TorchScript expects `{script_type.annotation_str}`",
                help="TorchScript takes a parameter without a type annotation for a tensor",
            )
        if kind in ("ListType", "TupleType", "DictType"):
            return self.collection(value, script_type, name)
        if kind == "ClassType":
            return self.object(value, script_type, name)
        return float(value) if kind == "FloatType" else self.leaf(value, name)

    def collection(self, value: Any, script_type: Any, name: str) -> Operand:
        inner, items = script_type.containedTypes(), []
        if isinstance(value, Mapping):
            for key, item in value.items():
                items += [self.value(key, inner[0], name), self.value(item, inner[1], f"{name}.{key}")]
        else:
            items = [self.value(item, inner[at % len(inner)], f"{name}.{at}") for at, item in enumerate(value)]
        return self.container(convert_type(script_type), items)

    def object(self, value: Any, script_type: Any, name: str) -> Operand:
        raise CannotImport(f"cannot import `{name}`, a constant object of the class `{script_type.name()}`")

    def tensor(self, tensor: torch.Tensor, name: str) -> Operand:
        if tensor.is_quantized and tensor.qscheme() is torch.per_tensor_affine:
            parts = [self.tensor(tensor.int_repr(), name), tensor.q_scale(), tensor.q_zero_point()]
            return self.emit("torch.aten._make_per_tensor_quantized_tensor", parts, [TENSOR]).result
        if tensor.is_quantized and tensor.qscheme() is torch.per_channel_affine:
            parts = [tensor.int_repr(), tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()]
            parts = [*(self.tensor(part, name) for part in parts), tensor.q_per_channel_axis()]
            return self.emit("torch.aten._make_per_channel_quantized_tensor", parts, [TENSOR]).result
        data = {"value": elements_attribute(tensor, name), **memory_attributes(tensor)}
        return self.emit("torch.tensor.literal", [], [type_for(tensor, mutable=True)], data).result

    def leaf(self, value: Any, name: str) -> Operand:
        if value is None or type(value) in (Value, bool, int, float, str):
            return value
        if isinstance(value, torch.Tensor):
            return self.tensor(value, name)
        if isinstance(value, enum.Enum):
            return value.value
        if isinstance(value, torch.device):
            return Device(value)
        if isinstance(value, torch.dtype) and value in DTYPES:
            return DTYPES[value].code
        if isinstance(value, complex):
            return self.emit("torch.aten.Complex.float_float", [value.real, value.imag], [types.NUMBER]).result
        raise CannotImport(f"cannot import `{name}`, a value of type `{type(value).__name__}`")


_PYTHON_TYPES: dict[str, Any] = {
    "TensorType": torch.Tensor | Value, "IntType": int | torch.dtype, "FloatType": float | int, "BoolType": bool,
    "NumberType": int | float | complex, "StringType": str, "NoneType": type(None), "DeviceObjType": torch.device,
    "ListType": list | tuple, "TupleType": list | tuple, "DictType": Mapping,
}  # fmt: skip


def _could_be(value: Any, script_type: Any) -> bool:
    kind = script_type.kind()
    if kind in ("OptionalType", "UnionType"):
        return value is None or any(_could_be(value, choice) for choice in script_type.containedTypes())
    fits = isinstance(value, _PYTHON_TYPES.get(kind, object))
    return fits and (kind != "TupleType" or len(value) == len(script_type.containedTypes()))
