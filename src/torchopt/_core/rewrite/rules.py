"""Rules: patterns that are written like decompositions. One function says what to find, and one what replaces it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from torchopt._core.facts import types
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import overloads
from torchopt._core.ir.graph import Op, Value, type_of
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import RunTimeValue, Tensor, unwrap
from torchopt._core.rewrite.rewriter import NearMiss, Pattern, Rewriter
from torchopt._core.rewrite.terms import Found, Search, Term, Variable, call, is_float_cast, is_tensor

Function = Callable[..., Any]


class _Tracer:
    """The `aten` of a `find` function."""

    op = staticmethod(call)

    def __getattr__(self, name: str) -> Function:
        return lambda *arguments, **keywords: call("aten." + name, *arguments, **keywords)


def _parameters(function: Function) -> Iterator[tuple[str, str]]:
    """The name and the kind of each, after the builder."""
    import inspect

    for parameter in [*inspect.signature(function).parameters.values()][1:]:
        kind = getattr(parameter.annotation, "__name__", parameter.annotation)
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield parameter.name, "*"
        else:
            yield parameter.name, kind if kind in ("Tensor", "float") else ""


class Form:
    """What a `find` function computes, as something to look for.

    A parameter that is annotated `float` stands for a constant number, even one in a tensor. With `through_casts`,
    casts between floats do not count, unless one rounds to fewer bits than any operand has. With `shared`, other ops
    may use the inner values of a match.
    """

    def __init__(self, find: Function, *, through_casts: bool = False, shared: bool = False) -> None:
        self._term: Term = find(_Tracer(), *(Variable(name, kind) for name, kind in _parameters(find)))
        self._through_casts = through_casts
        self._shared = shared

    def match(self, tensor: Tensor) -> Any:
        """The first match that gives `tensor`, with an attribute for each name in it, or else None."""
        for found in self._matches(Search(tensor.builder, tensor.value, self._through_casts)):
            return _Names(**{name: tensor.builder.wrap(value) for name, value in found.names.items()})
        return None

    def _matches(self, search: Search) -> Iterator[Found]:
        for found in search.match(self._term, search.root, Found({})):
            if objection := self._objection(found, search.root):
                search.refuse(found, objection)
            else:
                yield found

    def _objection(self, found: Found, root: Value) -> str:
        for op in () if self._shared else found.ops:
            users = (user for result in op.results if result is not root for user in result.users)
            if other := next((user for user in users if user not in found.ops and user.family != "aten.size"), None):
                return f"the result of its `{op.family}` is also used by `{other.family}`"
            if root.producer and op.block is not root.producer.block:
                return f"its `{op.family}` is outside this branch or loop"
        if self._through_casts and (casts := [op for op in found.ops if is_float_cast(op)]):
            given = [x.type for x in found.names.values() if is_tensor(x) and x.producer not in found.ops]
            fewest = min((type_.dtype.bits for type_ in given if type_.dtype.is_float), default=0)
            if any(op.result.tensor_type.dtype.bits < fewest for op in casts):
                return "it rounds an inner value to fewer bits than its operands have"
        return ""


class _Names(SimpleNamespace):
    def __getattr__(self, name: str) -> None:
        return None  # of an alternative that was not taken


def rule(find: Function, *, through_casts: bool = False, shared: bool = False) -> Callable[[Function], Pattern]:
    """Makes a pattern that replaces what `find` computes by what the decorated function builds.

    That function takes a builder, and then any of the names in `find`, or `result`. It may raise `Declined`.
    """
    form = Form(find, through_casts=through_casts, shared=shared)
    families, size = sorted(form._term._roots()), form._term._size()
    if not families:
        raise TypeError(f"`{find.__name__}` must end in an op")
    op_names = [name for family in families for name in (family, *(schema.name for schema in overloads(family)))]

    def register(replace: Function) -> Pattern:
        wanted = list(_parameters(replace))

        def apply(op: Op, rewriter: Rewriter) -> None:
            if not op.results or not is_tensor(op.results[0]):
                raise Declined("it gives no tensor of a known type")
            search = Search(rewriter, op.results[0], through_casts)
            for found in form._matches(search):
                try:
                    return _replace(op, rewriter, replace, wanted, {"result": search.root, **found.names})
                except (Declined, RunTimeValue, TypeConflict, Undecidable) as error:
                    rewriter._roll_back(0)
                    search.refuse(found, str(error))
            is_near = search.progress > max(size // 2, 1)
            raise NearMiss(search.reason) if is_near else Declined(search.reason)

        apply.__name__ = replace.__name__
        return Pattern(tuple("torch." + name for name in op_names), apply)

    return register


def _replace(op: Op, rewriter: Rewriter, replace: Function, wanted: list[tuple[str, str]], names: Any) -> None:
    if any(result.has_users for result in op.results[1:]):
        raise Declined(f"another result of its `{op.family}` is used")
    new = unwrap(replace(rewriter, *_arguments(rewriter, wanted, names)))
    old, made = op.results[0].tensor_type, type_of(new)
    if not (isinstance(made, types.TensorType) and types.meet(made, old)):
        raise Declined(f"the replacement has the type {made}, not {old}")
    rewriter.replace(op, new, *[None] * (len(op.results) - 1))


def _arguments(builder: Builder, wanted: list[tuple[str, str]], names: dict[str, Any]) -> Iterator[Any]:
    for name, kind in wanted:
        value = builder.wrap(names.get(name))
        yield from value or () if kind == "*" else [value]
