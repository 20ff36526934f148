"""Operator schemas, read on demand from the table that `tools/generate_schemas.py` writes."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from torchopt._startup.tuples import NamedTuple

REQUIRED: Any = object()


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


@cache
def _table() -> str:
    with open(os.path.join(os.path.dirname(__file__), "schemas.tsv"), encoding="ascii") as file:
        return file.read()


def short_name(name: str) -> str:
    return name.removeprefix("torch.")


def all_names() -> list[str]:
    return [line.partition("\t")[0] for line in _table().splitlines() if not line.startswith("#")]


@cache
def find_schema(name: str) -> Schema | None:
    """The schema of `aten.add.Tensor` or `torch.aten.add.Tensor`."""
    table = _table()
    start = _first_line_from(short_name(name) + "\t")
    if not table.startswith(short_name(name) + "\t", start):
        return None
    own_name, parameters, results, tags = table[start : table.index("\n", start)].split("\t")
    return Schema(own_name, _parse_parameters(parameters), _parse_parameters(results), frozenset(tags.split()) - {"-"})


@cache
def overloads(base: str) -> tuple[Schema, ...]:
    """Every overload of a name such as `aten.add`, those in the Torch dialect first."""
    table, names = _table(), [base]
    start = _first_line_from(base + ".")
    while table.startswith(base + ".", start):
        names.append(table[start : table.index("\t", start)])
        start = table.index("\n", start) + 1
    found = [schema for schema in map(find_schema, names) if schema]
    return tuple(sorted(found, key=lambda schema: "registered" not in schema.tags))


def _first_line_from(key: str) -> int:
    """Bisects the sorted table, which is cheaper at start-up than splitting it."""
    table = _table()
    low, high = 0, len(table)
    while low < high:
        start = table.rfind("\n", 0, (low + high) // 2) + 1
        if table[start : start + len(key)] < key:
            low = table.index("\n", start) + 1
        else:
            high = start
    return low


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
