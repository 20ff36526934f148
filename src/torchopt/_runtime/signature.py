"""How a compiled function is called. Every way of calling binds its arguments with this."""

from __future__ import annotations

import ast
import operator
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

KEYWORDS_FOLLOW = "*"  # among the names of parameters, as in Python
# A flat position, None for a constant, a string, or a tuple, list or dict of these.
Nesting = Any


class Slot(NamedTuple):
    """One flat argument or result."""

    name: str
    dtype: str  # as NumPy and PyTorch call it
    shape: tuple[int | None, ...] | None  # None for a Python number
    held_as: str  # the dtype of the compiled code, which may lack a sign or have fewer bits
    any_sign: bool = False  # the module does not say which sign these integers have

    def describe(self) -> str:
        return describe(self.dtype, self.shape or ())


class Signature(NamedTuple):
    name: str
    arguments: tuple[Slot, ...]
    results: tuple[Slot, ...]  # the model's own, then the new values of written arguments
    state: tuple[Slot, ...]  # which follows both
    parameters: tuple[tuple[str, Nesting], ...]  # each with its name, which may be empty
    positional: int  # how many of them a call may give by position
    constants: tuple[str, ...]  # for each None in the parameters' nesting, if the module says
    result_nesting: Nesting
    written: tuple[tuple[int, int], ...]  # an argument, and the result that is its new value
    size_checks: tuple[str, ...]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """The flat arguments. Raises ValueError for a call that differs from the one that was compiled."""
        is_flat = not kwargs and len(args) == self.positional == len(self.parameters) == len(self.arguments)
        if is_flat and all(type(nesting) is int for _, nesting in self.parameters):
            return args
        flat: list[Any] = [None] * len(self.arguments)
        given, constants = self._by_parameter(args, kwargs), list(self.constants)
        for at, (name, nesting) in enumerate(self.parameters):
            path = name or f"argument {at}"
            if at in given:
                _take_apart(given[at], nesting, path, flat, constants)
            elif _is_constant(nesting):
                del constants[: len(leaves(nesting))]
            else:
                raise ValueError(f"`{self.name}` needs `{path}`")
        return flat

    def _by_parameter(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int, Any]:
        given, waiting = {}, list(args)
        for at, (_, nesting) in enumerate(self.parameters[: self.positional]):
            is_left_out = nesting is None and len(args) < self.positional and waiting and hasattr(waiting[0], "shape")
            if waiting and not is_left_out:
                given[at] = waiting.pop(0)
        names = [name for name, _ in self.parameters]
        if waiting:
            keywords = "".join(f", and `{name}` by name" for name in names[self.positional :])
            takes = f"{self.positional} input{'' if self.positional == 1 else 's'}{keywords}"
            raise ValueError(f"`{self.name}` takes {takes}, not {len(args)}")
        for name, value in kwargs.items():
            if name not in names:
                known = ", ".join(f"`{each}`" for each in names if each) or "none that has a name"
                raise ValueError(f"`{self.name}` was compiled without an argument `{name}`; it has {known}")
            if names.index(name) in given:
                raise ValueError(f"`{self.name}` got `{name}` twice")
            given[names.index(name)] = value
        return given

    def check_sizes(self, shapes: Sequence[Sequence[int]]) -> None:
        """Checks what the compiled code relies on, and cannot check itself."""
        for text in self.size_checks:
            if not _evaluate(_parsed(text), shapes):
                named = re.sub(r"arg(\d+)", lambda match: self.arguments[int(match[1])].name, text)
                raise RuntimeError(f"the program failed: the model was compiled for {named}")

    def nest(self, results: Sequence[Any]) -> Any:
        return _filled(self.result_nesting, results)

    def returns(self, result: int) -> bool:
        return any(leaf == result for _, leaf in leaves(self.result_nesting))

    def to_json(self) -> dict[str, Any]:
        """JSON has neither tuples nor keys that are numbers, so the nestings stay Python literals."""
        return self._asdict() | {"parameters": repr(self.parameters), "result_nesting": repr(self.result_nesting)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Signature:
        def slot(name: str, dtype: str, shape: list[int | None] | None, *rest: Any) -> Slot:
            return Slot(name, dtype, None if shape is None else tuple(shape), *rest)

        found = dict(fields)
        found |= {key: tuple(slot(*each) for each in fields[key]) for key in ("arguments", "results", "state")}
        found |= {key: ast.literal_eval(fields[key]) for key in ("parameters", "result_nesting")}
        return cls(**found)


def describe(dtype: str, shape: Sequence[int | None]) -> str:
    """Such as `f32[2, ?]`, as diagnostics have it."""
    short = re.sub(r"^(b?)float(?=\d+$)", r"\1f", dtype).replace("uint", "ui").replace("int", "si")
    return f"{'i1' if dtype == 'bool' else short}[{', '.join('?' if n is None else str(n) for n in shape)}]"


def constant_text(value: object) -> str:
    """Equal for two values that compile to one program. An object's address is no part of its value."""
    if hasattr(value, "item") and not hasattr(value, "__len__"):  # one of NumPy's numbers
        value = value.item()
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def leaves(nesting: Nesting, path: str = "") -> list[tuple[str, Any]]:
    """Each leaf, after the path that leads to it."""
    if isinstance(nesting, dict | tuple | list):
        items = nesting.items() if isinstance(nesting, dict) else enumerate(nesting)
        return [leaf for key, item in items for leaf in leaves(item, f"{path}.{key}" if path else str(key))]
    return [(path, nesting)]


def _is_constant(nesting: Nesting) -> bool:
    return all(leaf is None for _, leaf in leaves(nesting))


def _take_apart(value: Any, nesting: Nesting, path: str, flat: list[Any], constants: list[str]) -> None:
    if type(nesting) is int:
        flat[nesting] = value
    elif nesting is None:
        if constants and (wanted := constants.pop(0)) != constant_text(value):
            raise ValueError(f"`{path}` is {value!r:.80}, but {wanted} was compiled in; compile again for this value")
    elif isinstance(nesting, dict):
        if not isinstance(value, Mapping) or value.keys() != nesting.keys():
            found = f"has the keys {list(value)}" if isinstance(value, Mapping) else f"is a {type(value).__name__}"
            raise ValueError(f"`{path}` {found}, but must be a dict with the keys {list(nesting)}")
        for key, inner in nesting.items():
            _take_apart(value[key], inner, f"{path}.{key}", flat, constants)
    else:
        items = _items_of(value)
        if items is None or len(items) != len(nesting):
            found = f"is a {type(value).__name__}" if items is None else f"has {len(items)} items"
            raise ValueError(f"`{path}` {found}, but must be a sequence of {len(nesting)}")
        for at, (item, inner) in enumerate(zip(items, nesting)):
            _take_apart(item, inner, f"{path}.{at}", flat, constants)


def _items_of(value: Any) -> Sequence[Any] | None:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Mapping) or "torch" not in sys.modules:
        return None
    from torchopt._compat.pytorch import pytree

    node = pytree.SUPPORTED_NODES.get(type(value))  # such as a cache of Transformers
    return None if node is None else node.flatten_fn(value)[0]


def _filled(nesting: Nesting, results: Sequence[Any]) -> Any:
    if type(nesting) is int:
        return results[nesting]
    if isinstance(nesting, dict):
        return {key: _filled(item, results) for key, item in nesting.items()}
    return type(nesting)(_filled(item, results) for item in nesting) if isinstance(nesting, tuple | list) else nesting


_OPERATORS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: lambda a, b: b and a // b,
    ast.USub: operator.neg, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.LtE: operator.le,
    "min": min, "max": max, "mul": operator.mul, "broadcast": lambda a, b: b if a == 1 else a,
}  # fmt: skip


@cache
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _evaluate(node: ast.expr, shapes: Sequence[Sequence[int]]) -> int:
    """The text comes from a file, so it is never handed to `eval`."""
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Call(func=ast.Attribute(value=ast.Name(id=argument)), args=[dim]):
            return shapes[int(argument.removeprefix("arg"))][_evaluate(dim, shapes)]
        case ast.Call(func=ast.Name(id=name), args=[a, b]):
            return _OPERATORS[name](_evaluate(a, shapes), _evaluate(b, shapes))
        case ast.BinOp(left=a, op=sign, right=b) | ast.Compare(left=a, ops=[sign], comparators=[b]):
            return _OPERATORS[type(sign)](_evaluate(a, shapes), _evaluate(b, shapes))
        case ast.UnaryOp(op=sign, operand=a):
            return _OPERATORS[type(sign)](_evaluate(a, shapes))
    raise ValueError(f"`{ast.unparse(node)}` is not a condition on sizes")
