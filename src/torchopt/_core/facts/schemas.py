"""Operator schemas, read on demand from the table that `tools/generate_schemas.py` writes."""

from __future__ import annotations

import os
from functools import cache
from typing import Any, NamedTuple

from torchopt._core.facts.tables import rows_starting

REQUIRED: Any = object()
_TABLE = os.path.join(os.path.dirname(__file__), "schemas.tsv")


class Parameter(NamedTuple):
    name: str
    type: str  # as TorchScript writes it: `Tensor`, `Tensor?[]`, `int[]?`, `Scalar`, ...
    alias: str  # "" for none, "r" if a result may alias it, "w" if the op writes it
    keyword_only: bool
    default: Any


class Schema(NamedTuple):
    name: str  # without the `torch.` prefix, such as `aten.add.Tensor`
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    tags: frozenset[str]  # of `registered` (the Torch dialect has the op), `pointwise` and `random`


def short_name(name: str) -> str:
    return name.removeprefix("torch.")


@cache
def family_of(name: str) -> str:
    """`aten.add` for `torch.aten.add.Tensor`."""
    return ".".join(short_name(name).split(".")[:2])


def all_names() -> list[str]:
    return [row[0] for row in rows_starting(_TABLE)]


@cache
def find_schema(name: str) -> Schema | None:
    """The schema of `aten.add.Tensor` or `torch.aten.add.Tensor`."""
    for own_name, parameters, results, tags in rows_starting(_TABLE, short_name(name) + "\t"):
        tag_set = frozenset(tags.split()) - {"-"}
        return Schema(own_name, _parse_parameters(parameters), _parse_parameters(results), tag_set)
    return None


@cache
def overloads(base: str) -> tuple[Schema, ...]:
    """Every overload of a name such as `aten.add`, those in the Torch dialect first."""
    names = [base, *(row[0] for row in rows_starting(_TABLE, base + "."))]
    found = [schema for schema in map(find_schema, names) if schema]
    return tuple(sorted(found, key=lambda schema: "registered" not in schema.tags))


def _parse_parameters(text: str) -> tuple[Parameter, ...]:
    parameters = []
    for field in text.split(";") if text else ():
        name, type_, flags, default = field.split("|")
        parameters.append(Parameter(name, type_, flags.strip("*"), "*" in flags, _parse_default(default)))
    return tuple(parameters)


def _parse_default(text: str) -> Any:
    if text.startswith("["):
        return [_parse_default(item) for item in text[1:-1].split(",") if item]
    if text.startswith("'"):
        return text[1:-1]
    words = {"": REQUIRED, "None": None, "True": True, "False": False}
    if text in words:
        return words[text]
    return int(text) if text.lstrip("-").isdigit() else float(text)
