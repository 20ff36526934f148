"""Result types from PyTorch's meta kernels, for ops that have no rule of ours. It imports torch only when asked."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from torchopt._core.facts import types
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import Schema, find_schema
from torchopt._core.facts.types import TensorType, Type

Types = tuple[Type, ...]
_SCALARS = {"int": types.INT, "float": types.FLOAT, "bool": types.BOOL, "Scalar": types.NUMBER}
# Errors of these exact classes come from PyTorch's checks. Its subclasses mean that it cannot tell.
_REJECTIONS = (RuntimeError, IndexError, ValueError)
_known: dict[tuple[str, str], Types | None] = {}


def infer_with_torch(op_name: str, arguments: list[Any]) -> Types | None:
    """Takes what a rule takes, and raises what a rule raises. None if PyTorch cannot tell either."""
    schema = find_schema(op_name)
    if schema is None or len(schema.parameters) != len(arguments):
        return None
    kinds = {result.type for result in schema.results}
    if "Tensor" not in kinds or not kinds <= {"Tensor", *_SCALARS}:
        return None
    key = (schema.name, repr(arguments))
    if key not in _known:
        _known[key] = _infer(schema, arguments)
    return _known[key]


def _infer(schema: Schema, arguments: list[Any]) -> Types | None:
    from torchopt._core.rewrite.pytorch import fake_tensors as fake

    overload = fake.find_overload(schema.name)
    if overload is None:
        return None

    def attempt(stand_in: Callable[[str], Any] | None = None) -> Types:
        with fake.fake_mode() as sizes:
            operands = fake.fake_arguments(overload, arguments, stand_in or fake.symbols_from(sizes))
            results = fake.call(overload, overload, operands)
        return tuple(
            _SCALARS.get(declared.type) or (types.NONE if result is None else fake.type_of_fake(result))
            for declared, result in zip(schema.results, results if len(schema.results) > 1 else [results])
        )

    numbers = list(_numbers(arguments))
    symbolic = None
    try:
        symbolic = attempt()
    except Undecidable:
        raise
    except Exception as error:  # PyTorch's kernels raise errors of any class
        if None not in numbers and type(error) in _REJECTIONS and _is_about_operands(str(error)):
            raise TypeConflict(f"PyTorch rejects the operands: {fake.first_line(error)}") from None
    if None not in numbers:
        return symbolic

    # Many kernels take no symbols, and those that do assume that no size is 1. So examples are tried too. They can
    # show that a rank or a size varies, but never that a size is static.
    examples = []
    for size in sorted({0, 1, 2, 3, 16, *(n for n in numbers if n is not None and n > 0)})[:12]:
        with suppress(Exception):
            examples.append(attempt(_always(size)))
    if symbolic is None and not examples:
        return None
    found = symbolic or tuple(map(_without_sizes, examples[0]))
    for example in examples:
        found = tuple(map(_shared, found, example))
    return found


def _is_about_operands(message: str) -> bool:
    return not any(word in message.lower() for word in ("meta", "fake", "symbolic", "symint", "data pointer"))


def _numbers(arguments: list[Any]) -> Iterator[int | None]:
    """Every size and int among the arguments, with None for anything known only at run time."""
    for argument in arguments:
        if isinstance(argument, TensorType):
            yield from argument.shape
        elif isinstance(argument, list):
            yield from _numbers(argument)
        elif isinstance(argument, int | Type):
            yield argument if isinstance(argument, int) else None


def _always(size: int) -> Callable[[str], float]:
    return lambda kind: float(size) if kind == "float" else size


def _without_sizes(type_: Type) -> Type:
    return type_.with_shape([None] * type_.rank) if isinstance(type_, TensorType) else type_


def _shared(a: Type, b: Type) -> Type:
    if a is b:
        return a
    if isinstance(a, TensorType) and isinstance(b, TensorType) and (joined := types.join(a, b)).complete:
        return joined
    raise Undecidable("the rank or dtype of its result depends on a value known only at run time")
