"""The functions that a caller can run, and how a flat list of tensors maps to their arguments and results."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.names import name_in
from torchopt._core.ir.signature_attributes import INITIAL_STATE, STATE
from torchopt._runtime.interpreter.errors import BadInputs, CannotRun
from torchopt._runtime.interpreter.machine import class_name
from torchopt._runtime.interpreter.outline import operations, symbol_name
from torchopt._runtime.interpreter.tensors import describe, has_shape, read_type, torch_dtype, widen, with_sign_of

_NUMBERS: dict[str, Any] = {"int": int, "float": float, "bool": bool, "number": lambda number: number}


class Entry(NamedTuple):
    function: Any  # the native `func.func`
    is_method: bool  # of the root module of an object graph, which is its first argument
    parameters: list[Type]  # without the module and the state; a `torch.type_bound` stands for its argument's type
    state_count: int


def top_level(root: Any) -> list[Any]:
    return operations(root.regions[0].blocks[0])


def root_instance(root: Any) -> Any:
    """The value of the `torch.nn_module` that no other holds, or None."""
    unused = [op.result for op in top_level(root) if op.name == "torch.nn_module" and not list(op.result.uses)]
    return unused[-1] if unused else None


def find_entries(root: Any) -> dict[str, Entry]:
    """The public functions and the root module's public methods, by name."""
    top = top_level(root)
    functions = {symbol_name(op): op for op in top if op.name == "func.func" and len(op.regions[0].blocks)}
    state = list(_signature(functions[INITIAL_STATE]).results) if _gives_state(functions) else []
    # Our frontend marks the functions that take the state. Without any mark, all do that have room for it.
    marked = [function for function in functions.values() if STATE in function.attributes]
    stateful = marked or [function for function in functions.values() if _has_room(function, len(state))]
    entries = {}
    for name, function in functions.items():
        if _is_public(function) and not (state and name == INITIAL_STATE):
            entries[name] = _entry(function, False, len(state) if function in stateful else 0)
    instance = root_instance(root)
    for op in top:
        if instance is not None and op.name == "torch.class_type" and symbol_name(op) == class_name(instance):
            for method in operations(op.regions[0].blocks[0]):
                attributes = method.attributes
                if method.name == "torch.method" and "isPrivate" not in attributes:
                    entries[name_in(attributes["name"])] = _entry(functions[name_in(attributes["function"])], True, 0)
    return entries


def choose_entry(entries: dict[str, Entry], name: str | None) -> str:
    """`name`, or else `forward`, `main` or the only entry."""
    choices = ", ".join(f"`{entry}`" for entry in entries)
    if not entries:
        raise CannotRun("the module has no public function to run")
    if name is not None and name not in entries:
        raise CannotRun(f"the module has no public function `{name}`; it has {choices}")
    for candidate in (name, "forward", "main"):
        if candidate in entries:
            return str(candidate)
    if len(entries) > 1:
        raise CannotRun(f"the module has several public functions, so one must be named: {choices}")
    return next(iter(entries))


def _signature(function: Any) -> Any:
    return function.attributes["function_type"].value


def _is_public(function: Any) -> bool:
    return "sym_visibility" not in function.attributes or function.attributes["sym_visibility"].value == "public"


def _gives_state(functions: dict[str, Any]) -> bool:
    return INITIAL_STATE in functions and len(functions) > 1 and not len(_signature(functions[INITIAL_STATE]).inputs)


def _has_room(function: Any, count: int) -> bool:
    return min(len(_signature(function).inputs), len(_signature(function).results)) >= count


def _entry(function: Any, is_method: bool, state_count: int) -> Entry:
    types = list(_signature(function).inputs)
    if "arg_attrs" in function.attributes:
        for index, attributes in enumerate(function.attributes["arg_attrs"]):
            if "torch.type_bound" in attributes:
                types[index] = attributes["torch.type_bound"].value
    parameters = [read_type(type_) for type_ in types[is_method : len(types) - state_count]]
    return Entry(function, is_method, parameters, state_count)


def leaves(types: Iterable[Type]) -> list[Type]:
    """The type of each input. A list stays one leaf, as its length is open."""
    found = []
    for type_ in types:
        if type_.kind in ("tuple", "optional"):
            found += leaves(type_.params)
        elif type_.kind != "none":
            found.append(type_)
    return found


def bind_inputs(
    name: str, entry: Entry, inputs: list[torch.Tensor], in_float64: bool = False
) -> tuple[list[Any], list[Any]]:
    """The entry's arguments, made of copies of the inputs, and those copies in the inputs' order."""
    wanted = leaves(entry.parameters)
    lists = sum(type_.kind == "list" for type_ in wanted)
    list_length, left_over = divmod(len(inputs) - len(wanted) + lists, lists or 1)
    if list_length < 0 or left_over or (list_length and not lists):
        raise BadInputs(f"`{name}` takes {len(wanted)} input{'s' * (len(wanted) != 1)}, not {len(inputs)}")
    copies: list[Any] = []

    def build(type_: Type) -> Any:
        if type_.kind == "none":
            return None
        if type_.kind == "optional":
            return build(type_.params[0])
        if type_.kind == "tuple":
            return tuple(map(build, type_.params))
        if type_.kind == "list":
            return [build(type_.params[0]) for _ in range(list_length)]
        if len(copies) == len(inputs):
            raise BadInputs(f"`{name}` takes more than {len(inputs)} inputs")
        copy = _convert(inputs[len(copies)], type_, f"input {len(copies)} of `{name}`")
        copies.append(widen(copy) if in_float64 else copy)
        return copies[-1]

    return [build(type_) for type_ in entry.parameters], copies


def _convert(given: Any, type_: Type, what: str) -> Any:
    tensor = given if isinstance(given, torch.Tensor) else flatten([given])[0]
    if type_.kind in _NUMBERS:
        if tensor.numel() != 1 or tensor.is_complex() or (tensor.is_floating_point() and type_.kind in ("int", "bool")):
            raise BadInputs(f"{what} is {describe(tensor)}, but must be a single {type_.kind}")
        return _NUMBERS[type_.kind](tensor.item())
    if not isinstance(type_, TensorType):
        raise CannotRun(f"{what} has the type `{type_}`, which no array can stand for")
    dtype = tensor.dtype if type_.dtype_or_none is None else torch_dtype(type_.dtype)
    tensor = with_sign_of(tensor.detach(), dtype)
    if tensor.dtype == torch.float32 and dtype.is_floating_point and dtype.itemsize < 4 and dtype != torch.float16:
        tensor = tensor.to(dtype)  # numpy lacks these dtypes, so files hold them as float32
    if tensor.dtype != dtype or not has_shape(tensor, type_):
        raise BadInputs(f"{what} is {describe(tensor)}, but must be {type_.describe()}")
    return tensor.resolve_conj().clone(memory_format=torch.contiguous_format)


def flatten(values: Iterable[Any]) -> list[torch.Tensor]:
    """Copies of the tensors and numbers in nested containers, depth first. `None` is dropped."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value.detach().resolve_conj().resolve_neg().clone())
        elif isinstance(value, list | tuple | dict):
            found += flatten(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, bool | int | float | complex):
            wide = {float: torch.float64, complex: torch.complex128}
            found.append(torch.tensor(value, dtype=wide.get(type(value))))
        elif value is not None:
            raise CannotRun(f"a result is a {type(value).__name__}, which no array can stand for")
    return found
