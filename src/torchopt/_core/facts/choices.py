"""Lets a rule be written for constant `dim` and flag operands, and still answer when they come at run time.

Such an operand has few possible values. The rule runs once for each, and what all the answers share is the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import Parameter, find_schema
from torchopt._core.facts.sizes import Size, Source, is_short, read_from, symbols_in
from torchopt._core.facts.types import TensorType, Type, join, tensor_type

Rule = Callable[..., Any]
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


def unknown() -> Size:
    """A size that no operand tells, such as one that depends on data."""
    return read_from(Source(None, 0))


def guarded(name: str, function: Rule) -> Rule:
    """`function` meets no size of None, and no run-time operand where it needs a constant."""

    def rule(*given: Any) -> Any:
        arguments = _with_symbols(given)
        try:
            found = function(*arguments)
        except (NeedsValue, AttributeError):  # the second: a number stands where the schema has a tensor
            schema = find_schema(name)
            assert schema is not None
            found = _try_all(function, [_marked(*pair) for pair in zip(arguments, schema.parameters)], [_MAX_TRIALS])
        return _without_unknowns(found) if isinstance(found, Type) else tuple(map(_without_unknowns, found))

    return rule


def _with_symbols(arguments: Sequence[Any]) -> list[Any]:
    return [
        x.with_shape(unknown() if size is None else size for size in x.sizes)
        if type(x) is TensorType and None in x.sizes
        else _with_symbols(x)
        if isinstance(x, list)
        else x
        for x in arguments
    ]


def _without_unknowns(type_: Any) -> Type:
    """A rule's own symbols stand for nothing that another op could share. Long expressions are forgotten too."""

    def is_kept(size: Any) -> bool:
        return type(size) is Size and is_short(size) and all(a.operands[0].holder is not None for a in symbols_in(size))

    return (
        type_
        if type_.symbolic is None
        else type_.with_shape(n if type(n) is int or is_kept(n) else None for n in type_.sizes)
    )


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
