"""The records of ops: for each, its traits, its type rule and its decomposition.

A rule has its op's own signature. It gets a complete `TensorType` for each tensor, a Python value for each constant,
a list for each list, and the `Type` (`INT`, `FLOAT`, `BOOL`, `NUMBER`) of each scalar known only at run time. It
returns the result's type, or a tuple of them.
"""

from __future__ import annotations

import enum
import importlib
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from torchopt._core.facts.choices import guarded
from torchopt._core.facts.schemas import find_schema, short_name
from torchopt._core.facts.tables import rows_starting
from torchopt._core.facts.types import Type

Rule = Callable[..., Any]
_F = TypeVar("_F", bound=Callable[..., Any])
_BUILT_IN = "torchopt._ops."
# The module of each op, so that a run imports only the families that it needs.
INDEX_PATH = os.path.join(os.path.dirname(__file__), os.pardir, os.pardir, "_ops", "index.tsv")


class Trait(enum.Flag):
    """What an op's schema does not say about it."""

    NONE = 0
    PRIMITIVE = enum.auto()  # the targets lower it; a decomposition only brings its rarer forms to the plain one
    MAY_RETURN_INPUT = enum.auto()  # for some operands a result is one of them, or a view of one
    COMPOSITE = enum.auto()  # a layer that stays whole between the frontend and the backend, for passes to see
    PRODUCT = enum.auto()  # it sums products of its first operands, which `precision=` may therefore narrow
    NEEDS_RANGE = enum.auto()  # elementwise, but `precision=` leaves it in f32, as it does every op without a class
    PICKS = enum.auto()  # each element of its result is one of its operand's, so it is exact in any dtype
    CHANNELS_FIRST = enum.auto()  # it depends on the layout, and has a twin `torchopt.channels_last_...`
    COMMUTES = enum.auto()  # its first two operands can change places
    RESHAPE = enum.auto()  # a view that keeps the order of the elements
    MOVES = enum.auto()  # it computes nothing: it only copies elements from its operands, as each reshape does
    # How a new result lies in memory. That decides whether a later `reshape` copies.
    CONTIGUOUS = enum.auto()
    KEEPS_CONTIGUOUS = enum.auto()  # contiguous if the inputs are
    KEEPS_CHANNELS_LAST = enum.auto()  # of rank 4, channels-last if one of its inputs is
    LIKE_INPUT = enum.auto()  # dense, in the order of the first input
    POINTWISE = enum.auto()  # dense, in the order that the inputs agree on
    GIVEN_STRIDES = enum.auto()  # as its `stride` operand says
    KEEPS_FORMAT = KEEPS_CONTIGUOUS | KEEPS_CHANNELS_LAST


class Record(NamedTuple):
    traits: Trait = Trait.NONE
    type_rule: Rule | None = None
    decomposition: Callable[..., Any] | None = None
    on_demand: bool = False
    widen_halves: bool = False
    evaluator: Callable[..., Any] | None = None


# What has been declared of each op. A plugin's fields take the place of ours, whichever was loaded first.
_ours: dict[str, dict[str, Any]] = {}
_plugins: dict[str, dict[str, Any]] = {}
homes: dict[str, str] = {}  # the module that declared each of ours


def declare(*op_names: str, type_rule: Rule | None = None, traits: Trait = Trait.NONE) -> None:
    """Records what is known of ops named like `aten.mm`. `op` does the same, and adds a decomposition."""
    module = _importing_module()
    for name in map(short_name, op_names):
        if type_rule is not None:
            rule = guarded(name, type_rule) if module.startswith(_BUILT_IN) else _on_plain_types(type_rule)
            _add(name, module, type_rule=rule)
        if traits:
            _add(name, module, traits=traits)


def op(
    *op_names: str,
    type_rule: Rule | None = None,
    traits: Trait = Trait.NONE,
    on_demand: bool = False,
    widen_halves: bool = False,
) -> Callable[[_F], _F]:
    """Records ops whose decomposition is the decorated function, which takes a `Builder` and then the operands.

    `torch-decompose` applies it unless the op is named legal. With `on_demand`, the op stays in backend form and only
    `torch-legalize` applies it, for a target that cannot take the op. With `widen_halves`, an op whose float operands
    are all f16, or all bf16, is computed in f32.
    """

    def register(function: _F) -> _F:
        declare(*op_names, type_rule=type_rule, traits=traits)
        module = _importing_module()
        for name in map(short_name, op_names):
            _add(name, module, decomposition=function, on_demand=on_demand, widen_halves=widen_halves)
        return function

    return register


def decomposition(*op_names: str, on_demand: bool = False, widen_halves: bool = False) -> Callable[[_F], _F]:
    """`op`, with only a decomposition."""
    return op(*op_names, on_demand=on_demand, widen_halves=widen_halves)


def type_rule(*op_names: str) -> Callable[[_F], _F]:
    """`declare`, with only the decorated function as the type rule."""

    def register(rule: _F) -> _F:
        declare(*op_names, type_rule=rule)
        return rule

    return register


def evaluator(*op_names: str) -> Callable[[_F], _F]:
    """Records how to compute ops on constants. The function takes the result's type, then the operands as arrays."""

    def register(function: _F) -> _F:
        known = _ours if _importing_module().startswith(_BUILT_IN) else _plugins
        for name in map(short_name, op_names):
            known.setdefault(name, {})["evaluator"] = function
        record_of.cache_clear()
        return function

    return register


@cache
def record_of(op_name: str) -> Record:
    name = short_name(op_name)
    for _, home in rows_starting(INDEX_PATH, name + "\t"):
        importlib.import_module(_BUILT_IN + home)
    return Record(**_ours.get(name, {}) | _plugins.get(name, {}))


def find_rule(op_name: str) -> Rule | None:
    return record_of(op_name).type_rule


def find_evaluator(op_name: str) -> Callable[..., Any] | None:
    importlib.import_module(_BUILT_IN + "evaluators")  # apart from the other fields, since it needs NumPy
    return record_of(op_name).evaluator


def has_trait(op_name: str, trait: Trait) -> bool:
    return bool(record_of(op_name).traits & trait)


def only_moves(op_name: str) -> bool:
    return has_trait(op_name, Trait.MOVES | Trait.RESHAPE)


def is_pointwise(op_name: str) -> bool:
    schema = find_schema(op_name)
    return has_trait(op_name, Trait.POINTWISE) or (schema is not None and "pointwise" in schema.tags)


def all_records() -> dict[str, Record]:
    return {name: record_of(name) for name in [*index(), *_plugins]}


def index() -> list[str]:
    """The ops that have a record of ours."""
    return [name for name, _ in rows_starting(INDEX_PATH)]


def _add(name: str, module: str, **fields: Any) -> None:
    is_ours = module.startswith(_BUILT_IN)
    known = (_ours if is_ours else _plugins).setdefault(name, {})
    if (field := next(iter(fields))) in known:
        raise ValueError(f"{name} has a {field.replace('_', ' ')} already")
    if is_ours and homes.setdefault(name, module) != module:
        raise ValueError(f"{name} has a record already, in {homes[name]}")
    known.update(fields)
    if not is_ours:
        record_of.cache_clear()


def _importing_module() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals.get("__name__", "")


def _on_plain_types(rule: Rule) -> Rule:
    """A plugin's rule may compare types with `is`, which holds only without symbolic sizes."""

    def plain(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(plain, argument))
        return argument.plain if isinstance(argument, Type) else argument

    return lambda *arguments: rule(*map(plain, arguments))
