"""Reads how each function of a module is called, from its types and attributes."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from torchopt._core.facts.dtypes import dtype_named
from torchopt._core.facts.types import SCALAR_DTYPES, TensorType
from torchopt._core.ir import signature_attributes as names
from torchopt._runtime.interpreter.entries import Entry, choose_entry, find_entries
from torchopt._runtime.interpreter.tensors import read_type
from torchopt._runtime.signature import KEYWORDS_FOLLOW, Nesting, Signature, Slot, leaves


def signatures_of(module: Any) -> dict[str, Signature]:
    """The module takes and returns only tensors and numbers, as all do after the frontend."""
    found = {name: _signature(name, entry) for name, entry in find_entries(module.operation).items()}
    if not found:
        raise RuntimeError("the module has no public function to run")
    return found


def _signature(name: str, entry: Entry) -> Signature:
    attributes = dict(entry.function.attributes.items())
    function_type = attributes["function_type"].value
    count, result_count = (len(side) - entry.state_count for side in (function_type.inputs, function_type.results))
    parameters, positional = _parameters(attributes, count)
    result_nesting = 0 if result_count == 1 else tuple(range(result_count))
    if names.RESULTS in attributes:
        result_nesting = ast.literal_eval(attributes[names.RESULTS].value)
    appended = _plain(attributes.get(names.MUTATED_INPUTS, ()))
    written = [*zip(appended, range(result_count - len(appended), result_count))]
    written += map(tuple, _plain(attributes.get(names.RETURNED_INPUTS, ())))

    argument_names = {
        at: path for index, (own, nesting) in enumerate(parameters) for path, at in leaves(nesting, own or f"in{index}")
    }
    result_names = {at: path for path, at in leaves(result_nesting) if isinstance(result_nesting, dict)}
    result_names |= enumerate(_plain(attributes.get(names.RESULT_NAMES, ())))
    state_names = _plain(attributes.get(names.STATE, ()))
    argument_names |= enumerate(state_names, count)
    result_names |= enumerate(state_names, result_count)
    argument_dtypes, result_dtypes = _plain(attributes.get(names.DTYPES, ())) or ([], [])
    unsigned = _plain(attributes.get(names.UNSIGNED_RESULTS, ()))
    arguments = [
        _slot(argument_names.get(at, f"in{at}"), type_, argument_dtypes[at : at + 1], False)
        for at, type_ in enumerate(function_type.inputs)
    ]
    results = [
        _slot(result_names.get(at, f"out{at}"), type_, result_dtypes[at : at + 1], at in unsigned)
        for at, type_ in enumerate(function_type.results)
    ]
    return Signature(
        name,
        tuple(arguments[:count]),
        tuple(results[:result_count]),
        tuple(results[result_count:]),
        parameters,
        positional,
        tuple(_plain(attributes.get(names.CONSTANTS, ()))) if names.ARGUMENTS in attributes else (),
        result_nesting,
        tuple(written),
        tuple(_plain(attributes.get(names.SIZE_CHECKS, ()))),
    )


def _parameters(attributes: dict[str, Any], count: int) -> tuple[tuple[tuple[str, Nesting], ...], int]:
    nestings = ast.literal_eval(attributes[names.ARGUMENTS].value) if names.ARGUMENTS in attributes else range(count)
    listed = _plain(attributes.get(names.PARAMETERS, ()))
    own = [name for name in listed if name != KEYWORDS_FOLLOW]
    if len(own) != len(nestings):  # they have no names, or the function was edited
        own = listed = [""] * len(nestings)
    return tuple(zip(own, nestings)), listed.index(KEYWORDS_FOLLOW) if KEYWORDS_FOLLOW in listed else len(own)


def _slot(name: str, native: Any, noted: Sequence[str], is_unsigned: bool) -> Slot:
    """`noted` has the dtype that it had before it was lowered, if the backend says."""
    type_ = read_type(native)
    if type_.kind in SCALAR_DTYPES:
        return Slot(name, SCALAR_DTYPES[type_.kind].torch_name, None, SCALAR_DTYPES[type_.kind].torch_name)
    if not (isinstance(type_, TensorType) and type_.complete and type_.dtype.kind != "quant"):
        raise RuntimeError(f"`{name}` has the type `{native}`, which a program cannot take or return")
    held = type_.dtype.torch_name
    if any(noted):
        return Slot(name, dtype_named(noted[0]).torch_name, type_.shape, held)
    if is_unsigned and type_.dtype.signed:
        return Slot(name, "u" + held, type_.shape, held)
    is_signless = type_.dtype.kind == "int" and str(native).endswith(
        (f"xi{type_.dtype.bits}>", f"<i{type_.dtype.bits}>")
    )
    return Slot(name, held, type_.shape, held, any_sign=is_signless and type_.dtype.bits == 8)


def _plain(array: Any) -> list[Any]:
    return [item.value if hasattr(item, "value") else _plain(item) for item in array]


def argument_names(module: Any, entry: str | None) -> list[str]:
    """The model's own, where the module is in a form that has a signature."""
    entries = find_entries(module.operation)
    name = choose_entry(entries, entry)
    try:
        return [slot.name for slot in _signature(name, entries[name]).arguments]
    except RuntimeError:
        return []


def unsigned_results(module: Any, entry: str | None) -> list[int]:
    """The positions of those whose lowered type may have lost its sign."""
    entries = find_entries(module.operation)
    function = entries[choose_entry(entries, entry)]
    attributes = dict(function.function.attributes.items())
    count = len(attributes["function_type"].value.results) - function.state_count
    return [at for at in _plain(attributes.get(names.UNSIGNED_RESULTS, ())) if at < count]
