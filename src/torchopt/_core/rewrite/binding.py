"""Chooses an overload for Python arguments, and fills in its operands."""

from __future__ import annotations

from typing import Any

from torchopt._core.analysis.inference import infer_types
from torchopt._core.facts import types
from torchopt._core.facts.dtypes import BOOL, DType
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import REQUIRED, Schema, overloads
from torchopt._core.ir.graph import Device, IRError, Operand, TypedList, Value

_ACCEPTS = {
    "Tensor": ("tensor",),
    "int": ("int",),
    "float": ("float", "int"),
    "bool": ("bool",),
    "Scalar": ("int", "float", "bool", "number"),
    "str": ("str",),
    "Device": ("Device", "str"),
}
_KINDS = {int: "int", float: "float", bool: "bool", str: "str", Device: "Device", type(None): "none", DType: "int"}
_LIST_TYPES = {
    "Tensor?": types.parse_type("!torch.list<optional<vtensor>>"),
    "Tensor": types.parse_type("!torch.list<vtensor>"),
    "float": types.parse_type("!torch.list<float>"),
    "bool": types.parse_type("!torch.list<bool>"),
}
_chosen: dict[object, Schema] = {}


def choose_overload(base: str, arguments: list[Operand], keywords: dict[str, Operand]) -> Schema:
    """The overload of `base` (such as `aten.add`) that takes these arguments; one of the dialect's if possible."""
    key = (base, *map(_kind, arguments), *zip(keywords, map(_kind, keywords.values())))
    found = _chosen.get(key)
    if found is None:
        found = next((schema for schema in overloads(base) if _fits(schema, arguments, keywords)), None)
        if found is None:
            raise IRError(f"no overload of {base} takes {list(key[1:])}")
        _chosen[key] = found
    return found


def bind(schema: Schema, arguments: list[Operand], keywords: dict[str, Operand]) -> list[Operand]:
    """All of the op's operands, in order."""
    values = _arrange(schema, arguments, keywords)
    if values is None:
        names = ", ".join(parameter.name for parameter in schema.parameters)
        raise IRError(f"{schema.name} takes ({names}), not {len(arguments)} arguments and {sorted(keywords)}")
    return [
        value if type(value) is Value or value is None else coerce(value, parameter.type)
        for parameter, value in zip(schema.parameters, values)
    ]


def coerce(value: Operand, wanted: str) -> Operand:
    """A constant or list as an operand of the schema type `wanted`."""
    wanted = wanted.removesuffix("?")
    if isinstance(value, list):
        element = wanted.removesuffix("[]")
        items = [coerce(item, element) for item in value] if element == "float" else list(value)
        return TypedList(items, _LIST_TYPES[element]) if element in _LIST_TYPES else items
    if type(value) is DType:
        return value.code
    if wanted == "float" and type(value) is int:
        return float(value)
    if wanted == "Scalar" and type(value) is bool:
        return int(value)  # the dialect's scalar operands take no bool
    return Device(value) if wanted == "Device" and type(value) is str else value


def is_bool(operand: Any) -> bool:
    return type(operand) is bool or (type(operand) is Value and operand.type is types.BOOL)


def is_bool_by_its_scalars(schema: Schema, arguments: list[Operand], keywords: dict[str, Operand]) -> bool:
    """True for a call such as `mask + True`, whose result is no longer bool once `coerce` has made it `mask + 1`."""
    if not any(map(is_bool, (*arguments, *keywords.values()))):
        return False
    values = _arrange(schema, arguments, keywords) or []
    if not any(is_bool(value) and p.type.startswith("Scalar") for p, value in zip(schema.parameters, values)):
        return False
    try:
        found = infer_types(schema.name, [value.code if type(value) is DType else value for value in values]) or ()
    except (TypeConflict, Undecidable):
        return False
    return [isinstance(type_, types.TensorType) and type_.dtype is BOOL for type_ in found] == [True]


def _arrange(schema: Schema, arguments: list[Operand], keywords: dict[str, Operand]) -> list[Operand] | None:
    if len(arguments) == len(schema.parameters) and not keywords:
        return arguments
    rest = schema.parameters[len(arguments) :]
    if len(arguments) > len(schema.parameters) or (keywords and not keywords.keys() <= {p.name for p in rest}):
        return None
    values = arguments + [keywords.get(parameter.name, parameter.default) for parameter in rest]
    return None if any(value is REQUIRED for value in values) else values


def _fits(schema: Schema, arguments: list[Operand], keywords: dict[str, Operand]) -> bool:
    values = _arrange(schema, arguments, keywords)
    return values is not None and all(
        parameter.alias != "w" and (value is parameter.default or _accepts(parameter.type, _kind(value)))
        for parameter, value in zip(schema.parameters, values)
    )


def _accepts(wanted: str, kind: Any) -> bool:
    if wanted.endswith("?"):
        return kind == "none" or _accepts(wanted[:-1], kind)
    if wanted.endswith("[]"):
        return isinstance(kind, frozenset) and all(_accepts(wanted[:-2], item) for item in kind)
    return kind in _ACCEPTS.get(wanted, ())


def _kind(value: Operand) -> Any:
    if type(value) is Value:
        return value.type.kind
    if isinstance(value, list):
        return frozenset(map(_kind, value))
    return _KINDS.get(type(value), type(value).__name__)
