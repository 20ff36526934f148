"""Lets a rule be written for constant `dim` and flag operands, and still answer when they come at run time.

Such an operand has few possible values. The rule runs once for each, and what all the answers share is the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torchopt._facts import dtypes
from torchopt._facts.schemas import Parameter, find_schema
from torchopt._facts.types import TensorType, Type, join, tensor_type
from torchopt._rules.registry import Rule, TypeConflict, Undecidable, type_rule

_F = TypeVar("_F", bound=Rule)
_MAX_TRIALS = 4096
SCALAR_DTYPES = {"bool": dtypes.BOOL, "int": dtypes.INT64, "float": dtypes.FLOAT32, "complex": dtypes.COMPLEX64}


class NeedsValue(Undecidable):
    """A rule cannot go on without the value of `operand`, which is one of `options` (empty if they are too many)."""

    def __init__(self, operand: Any, options: Sequence[Any] = ()) -> None:
        super().__init__("an operand is known only at run time")
        self.operand = operand
        self.options = options


class _Unknown(Type):
    """One run-time scalar, told apart from others of its type by identity."""

    __slots__ = ("parameter", "size")

    def __init__(self, type: Type, parameter: str) -> None:
        super().__init__(type.text, type.kind)
        self.parameter = parameter
        self.size = getattr(type, "size", None)


def rule(names: str) -> Callable[[_F], _F]:
    """Like `type_rule`, for names separated by spaces. One with no namespace is in `aten`."""

    def register(function: _F) -> _F:
        for name in names.split():
            full_name = name if name.startswith(("prim.", "prims.", "quantized_decomposed.")) else "aten." + name
            type_rule(full_name)(_guarded(full_name, function))
        return function

    return register


def _guarded(name: str, function: Rule) -> Rule:
    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (NeedsValue, AttributeError):  # the second: a number stands where the schema has a tensor
            schema = find_schema(name)
            assert schema is not None
        return _try_all(function, [_marked(*pair) for pair in zip(arguments, schema.parameters)], [_MAX_TRIALS])

    return guarded


def _marked(argument: Any, parameter: Parameter) -> Any:
    if isinstance(argument, list):
        return [_marked(item, parameter) for item in argument]
    if isinstance(argument, TensorType) or (argument is None and "?" in parameter.type):
        return argument
    kind = argument.kind if isinstance(argument, Type) else type(argument).__name__
    if parameter.type.startswith("Tensor"):
        if kind not in SCALAR_DTYPES:
            raise Undecidable(f"`{parameter.name}` is not known to be a tensor")
        return tensor_type((), SCALAR_DTYPES[kind])
    return _Unknown(argument, parameter.name) if isinstance(argument, Type) else argument


def _try_all(function: Rule, arguments: list[Any], trials_left: list[int]) -> Any:
    try:
        return function(*arguments)
    except NeedsValue as need:
        operand, options = need.operand, need.options
    undecidable = Undecidable(f"`{getattr(operand, 'parameter', 'an operand')}` is known only at run time")
    trials_left[0] -= len(options)
    if not options or trials_left[0] < 0:
        raise undecidable
    answers, conflicts = [], []
    for option in options:
        try:
            found = _try_all(function, _substituted(arguments, operand, option), trials_left)
            answers.append((found,) if isinstance(found, Type) else tuple(found))
        except TypeConflict as conflict:
            conflicts.append(conflict)
    if not answers:
        raise conflicts[0]
    shared = answers[0]
    for answer in answers[1:]:
        shared = tuple(map(join, shared, answer))
    if not all(result.complete for result in shared):
        raise undecidable
    return shared[0] if len(shared) == 1 else shared


def _substituted(arguments: list[Any], old: Type, new: Any) -> list[Any]:
    return [new if x is old else _substituted(x, old, new) if isinstance(x, list) else x for x in arguments]
