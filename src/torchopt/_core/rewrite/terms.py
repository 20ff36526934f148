"""The terms that tracing a `find` function gives, and the search for each of them in the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.schemas import REQUIRED, find_schema
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._core.rewrite.binding import coerce
from torchopt._core.rewrite.builder import Builder

STATIC_CAST = "torch.tensor_static_info_cast"
_CAST = "torch.aten.to.dtype"
_MUL = "aten.mul"
# How far a number may be from the one in a rule, by the bits of the tensors around it. Models write 0.79788456.
_TOLERANCES = {16: 2.0**-8, 32: 1e-6}


class Found(NamedTuple):
    """A match so far: what each name stands for, and the ops that it has taken."""

    names: dict[str, Any]
    ops: tuple[Op, ...] = ()

    def taking(self, *ops: Op) -> Found:
        return Found(self.names, self.ops + ops)


class Search:
    """One attempt to match. It remembers the failure that got furthest."""

    def __init__(self, builder: Builder, root: Value, through_casts: bool) -> None:
        self.builder = builder
        self.root = root
        self.through_casts = through_casts
        self.progress = 0
        self.reason = ""

    def stop(self, found: Found, reason: Callable[[], str]) -> None:
        if (progress := len(set(found.ops))) > self.progress:
            self.progress, self.reason = progress, reason()

    def refuse(self, found: Found, reason: str) -> None:
        """A whole match that does not count. Its reason tells more than that of any other failure."""
        self.progress, self.reason = max(self.progress, len(set(found.ops))), reason

    def match(self, term: Any, operand: Operand, found: Found) -> Iterator[Found]:
        if isinstance(term, Term):
            yield from term._match(self, operand, found)
        elif isinstance(term, list | tuple):
            if isinstance(operand, list):
                yield from self.match_each(term, operand, found)
        elif self._equals(term, operand):
            yield found
        else:
            self.stop(found, lambda: f"it needs {term!r} where there is {_describe(operand)}")

    def match_each(self, terms: Sequence[Any], operands: Sequence[Operand], found: Found) -> Iterator[Found]:
        if len(terms) != len(operands):
            self.stop(found, lambda: f"it needs {len(terms)} items where there are {len(operands)}")
        elif not terms:
            yield found
        else:
            for first in self.match(terms[0], operands[0], found):
                yield from self.match_each(terms[1:], operands[1:], first)

    def bind(self, name: str, value: Any, found: Found) -> Iterator[Found]:
        if name not in found.names:
            yield Found({**found.names, name: value}, found.ops)
        elif found.names[name] == value:
            yield found
        else:
            self.stop(found, lambda: f"`{name}` stands for two different values")

    def source_of(self, operand: Operand, found: Found) -> tuple[Operand, Found]:
        """The value behind the casts that this rule looks through."""
        while operand is not self.root and (op := _producer(operand)) is not None:
            if op.name != STATIC_CAST and not (self.through_casts and is_float_cast(op)):
                break
            operand, found = op.operands[0], found.taking(op)
        return operand, found

    def number_of(self, operand: Operand) -> float | None:
        """Of a number, or of a constant tensor with one element."""
        if type(operand) in (int, float):
            return operand
        if not is_tensor(operand) or operand.type.numel != 1 or operand.type.dtype.kind not in ("int", "float"):
            return None
        array = self.builder.evaluate(operand)
        return None if array is None else array.item()

    def _equals(self, wanted: Any, operand: Operand) -> bool:
        if type(wanted) not in (int, float):
            return coerce(wanted, "") == operand
        number = self.number_of(operand)
        if number is None or float(wanted).is_integer():
            return number == wanted
        stored = (operand if type(operand) is Value else self.root).tensor_type
        return math.isclose(number, wanted, rel_tol=_TOLERANCES.get(stored.dtype.bits, 1e-14))


def is_tensor(operand: Operand) -> bool:
    """Whether it is a tensor of a known rank and dtype, which nothing can write to."""
    type_ = operand.type if type(operand) is Value else None
    return type(type_) is TensorType and type_.complete and not type_.mutable


def on_values(op: Op) -> bool:
    """True if each tensor that the op takes or gives has a known rank and dtype, and nothing can write to it."""
    return all(is_tensor(value) for value in op.inputs() + op.results if type(value.type) is TensorType)


def is_float_cast(op: Op) -> bool:
    return op.name == _CAST and on_values(op) and op.self.type.dtype.is_float and op.result.tensor_type.dtype.is_float


def before_widening(tensor: Value) -> Value:
    """The tensor from which this one was cast without loss."""
    while (op := tensor.producer) is not None:
        widens = is_float_cast(op) and op.self.type.dtype.bits < op.result.tensor_type.dtype.bits
        if not (widens or (op.name == STATIC_CAST and on_values(op))):
            break
        tensor = op.operands[0]
    return tensor


def _producer(operand: Operand) -> Op | None:
    """Of a first result: a term stands for no other."""
    op = operand.producer if type(operand) is Value else None
    return op if op is not None and op.results[0] is operand and on_values(op) else None


def _describe(operand: Operand) -> str:
    if type(operand) is not Value:
        return repr(operand)
    return f"`{operand.producer.name.removeprefix('torch.')}`" if operand.producer else "an argument"


def _binary(family: str, swapped: bool = False) -> Callable[[Term, Any], Term]:
    return lambda self, other: call(family, *((other, self) if swapped else (self, other)))


class Term:
    """Stands for a tensor while `find` is traced, and has a tensor's methods and operators."""

    def _match(self, search: Search, operand: Operand, found: Found) -> Iterator[Found]:
        raise NotImplementedError

    def _roots(self) -> set[str]:
        """The families of the ops that can give it."""
        return set()

    def _size(self) -> int:
        """The fewest ops that a match has."""
        return 0

    def __getattr__(self, name: str) -> Callable[..., Term]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *arguments, **keywords: call("aten." + name, self, *arguments, **keywords)

    __add__ = __radd__ = _binary("aten.add")
    __mul__ = __rmul__ = _binary(_MUL)
    __sub__ = _binary("aten.sub")
    __rsub__ = _binary("aten.rsub")
    __pow__ = _binary("aten.pow")
    __matmul__ = _binary("aten.matmul")
    __and__ = _binary("aten.bitwise_and")
    __or__ = _binary("aten.bitwise_or")
    __lt__ = _binary("aten.lt")
    __le__ = _binary("aten.le")
    __gt__ = _binary("aten.gt")
    __ge__ = _binary("aten.ge")

    def __truediv__(self, other: Any) -> Term:
        return call("aten.div", self, other) if isinstance(other, Term) else self * (1 / other)

    def __neg__(self) -> Term:
        return call("aten.neg", self)


class Variable(Term):
    """A parameter of `find`. Its `kind` is `Tensor`, `float`, `*` for all further operands, or "" for any operand."""

    def __init__(self, name: str, kind: str) -> None:
        self._name = name
        self._kind = kind

    def _match(self, search: Search, operand: Operand, found: Found) -> Iterator[Found]:
        value = operand
        if self._kind == "float":
            value = search.number_of(operand)
        elif is_tensor(operand) and search.through_casts:
            value = before_widening(operand)
        if (self._kind == "float" and value is None) or (self._kind == "Tensor" and not is_tensor(operand)):
            wanted = "a constant number" if self._kind == "float" else "a tensor"
            search.stop(found, lambda: f"`{self._name}` must be {wanted}, not {_describe(operand)}")
        else:
            yield from search.bind(self._name, value, found)


def _is_variable(term: Any, kind: str) -> bool:
    return isinstance(term, Variable) and term._kind == kind


def _size_of(terms: Sequence[Any]) -> int:
    return sum(x._size() if isinstance(x, Term) else _size_of(x) if isinstance(x, list) else 0 for x in terms)


class _Call(Term):
    """An op of a family. The operands that it leaves out must have their defaults, if they have any."""

    def __init__(self, family: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        self._family = family
        self._arguments = list(arguments)
        self._keywords = keywords

    def _roots(self) -> set[str]:
        return {self._family}

    def _size(self) -> int:
        return 1 + _size_of([*self._arguments, *self._keywords.values()])

    def _match(self, search: Search, operand: Operand, found: Found) -> Iterator[Found]:
        if self._family != "aten.to":
            operand, found = search.source_of(operand, found)
        op = _producer(operand)
        if op is None or self._family not in (op.family, op.name.removeprefix("torch.")):
            search.stop(found, lambda: f"it needs `{self._family}` where there is {_describe(operand)}")
            return
        terms, operands, found = self._arguments, op.operands, found.taking(op)
        if terms and _is_variable(terms[-1], "*"):
            operands = [*operands[: len(terms) - 1], operands[len(terms) - 1 :]]
        elif schema := find_schema(op.name):
            rest = schema.parameters[len(terms) :]
            if not self._keywords.keys() <= {parameter.name for parameter in rest}:
                return
            terms = [*terms, *(self._keywords.get(parameter.name, parameter.default) for parameter in rest)]
            terms = [_ANYTHING if term is REQUIRED else term for term in terms]
        yield from search.match_each(terms, operands, found)
        if len(self._arguments) == 2 and not self._keywords and has_trait(op.name, Trait.COMMUTES):
            yield from search.match_each(terms, [operands[1], operands[0], *operands[2:]], found)


class _Anything(Term):
    def _match(self, search: Search, operand: Operand, found: Found) -> Iterator[Found]:
        yield found


_ANYTHING = _Anything()


class _Factors(NamedTuple):
    tensors: list[Operand]
    number: float
    ops: tuple[Op, ...]


class _Product(Term):
    """Factors in any order and grouping. Its numbers count as one, which is 1 if the graph has none."""

    def __init__(self, factors: Sequence[Any]) -> None:
        self._all: list[Any] = [x for each in factors for x in (each._all if isinstance(each, _Product) else [each])]
        self._tensors = [x for x in self._all if isinstance(x, Term) and not _is_variable(x, "float")]
        self._unknown = [x for x in self._all if _is_variable(x, "float")]
        self._number = math.prod(x for x in self._all if not isinstance(x, Term))
        if len(self._unknown) > 1:
            raise TypeError("a product in a rule can have only one unknown number")

    def _roots(self) -> set[str]:
        return {_MUL, "aten.div", "aten.pow", "aten.square"}

    def _size(self) -> int:
        return max(len(self._tensors) - 1, 1) + _size_of(self._tensors)

    def _match(self, search: Search, operand: Operand, found: Found) -> Iterator[Found]:
        for factors in _factorings(search, operand, len(self._tensors)):
            if len(factors.tensors) != len(self._tensors) or (operand is search.root and not factors.ops):
                continue
            term, number = self._number, factors.number
            if self._unknown:
                term, number = self._unknown[0], number / self._number
            for numbered in search.match(term, number, found.taking(*factors.ops)):
                for order in dict.fromkeys(permutations(factors.tensors)):
                    yield from search.match_each(self._tensors, order, numbered)
        search.stop(found, lambda: f"it needs a product of {len(self._tensors)} where there is {_describe(operand)}")


def _factorings(search: Search, operand: Operand, most: int, depth: int = 4) -> Iterator[_Factors]:
    """Each way to read it as a number times at most `most` others, with those that take it furthest apart first."""
    if (number := search.number_of(operand)) is not None:
        yield _Factors([], number, ())
        return
    source, casts = search.source_of(operand, Found({}))
    op = _producer(source) if depth else None
    if op is not None and is_tensor(source) and source.type.dtype.is_float and (parts := _parts_of(search, op)):
        ways = [_Factors([], 1, (*casts.ops, op))]
        for part in parts:
            ways = [
                _Factors(way.tensors + more.tensors, way.number * more.number, way.ops + more.ops)
                for way in ways
                for more in _factorings(search, part, most - len(way.tensors), depth - 1)
            ]
        yield from ways
    if most:
        yield _Factors([operand], 1, ())


def _parts_of(search: Search, op: Op) -> list[Operand]:
    if op.family == _MUL:
        return op.operands
    if op.family == "aten.square":
        return op.operands * 2
    number = search.number_of(op.operands[1]) if op.family in ("aten.div", "aten.pow") else None
    if op.family == "aten.pow" and number in (2, 3):
        return op.operands[:1] * int(number or 0)
    if op.family == "aten.div" and number and op.operands[2:] in ([], [None]):
        return [op.operands[0], 1 / number]
    return []


class _Either(Term):
    def __init__(self, options: Sequence[Any]) -> None:
        self._options = options

    def _roots(self) -> set[str]:
        return {family for option in self._options for family in option._roots()}

    def _size(self) -> int:
        return min(_size_of([option]) for option in self._options)

    def _match(self, search: Search, operand: Operand, found: Found) -> Iterator[Found]:
        for option in self._options:
            yield from search.match(option, operand, found)


class _Named(Term):
    def __init__(self, name: str, term: Term) -> None:
        self._name = name
        self._term = term

    def _roots(self) -> set[str]:
        return self._term._roots()

    def _size(self) -> int:
        return self._term._size()

    def _match(self, search: Search, operand: Operand, found: Found) -> Iterator[Found]:
        for inner in search.match(self._term, operand, found):
            yield from search.bind(self._name, search.source_of(operand, found)[0], inner)


class _Reshaped(Term):
    def __init__(self, term: Term) -> None:
        self._term = term

    def _size(self) -> int:
        return self._term._size()

    def _match(self, search: Search, operand: Operand, found: Found) -> Iterator[Found]:
        source, behind = search.source_of(operand, found)
        if (op := _producer(source)) is not None and has_trait(op.name, Trait.RESHAPE):
            yield from self._match(search, op.operands[0], behind.taking(op))
        yield from search.match(self._term, operand, found)


def call(family: str, /, *arguments: Any, **keywords: Any) -> Term:
    return _Product(arguments) if family == _MUL else _Call(family.removeprefix("torch."), arguments, keywords)


def either(*options: Any) -> Any:
    """In a `find` function: the first of these that fits. A name that the match leaves out is then None."""
    return _Either(options)


def named(name: str, term: Any) -> Any:
    """In a `find` function: `term`, whose value the replacement can then ask for by this name."""
    return _Named(name, term)


def reshaped(term: Any) -> Any:
    """In a `find` function: `term` behind any number of views that keep the order of its elements."""
    return _Reshaped(term)
