"""Run-time integers as polynomials, so that equal sizes are seen to be equal and common factors cancel."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torchopt._backends.arrays.array import Array

LARGEST_SIZE = 2**60
_INT64_RANGE = (-(2**63), 2**63 - 1)
_LONGEST_KEY = 400  # a longer expression is forgotten, which keeps long chains of arithmetic linear
_serials = itertools.count()


class Source(NamedTuple):
    """Where a value can be read: a dimension of an array, or with `dim` None, the array's only element."""

    array: Array
    dim: int | None


class Atom:
    """A factor that is no polynomial: a `read` of a `Source`, or a `floordiv`, `min`, `max` or `broadcast`."""

    __slots__ = ("bounds", "key", "kind", "operands")

    def __init__(self, kind: str, operands: tuple[Any, ...], bounds: tuple[int, int]) -> None:
        self.kind = kind
        self.operands = operands
        self.bounds = bounds
        self.key = f"#{next(_serials):09}" if kind == "read" else f"{kind}{operands}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)


Terms = dict[tuple[Atom, ...], int]


class Size:
    """An integer known only at run time. `==` says that two are provably equal."""

    __slots__ = ("key", "source", "terms")

    def __init__(self, terms: Terms, source: Source | None = None) -> None:
        self.terms = terms
        self.source = source
        self.key = "+".join(sorted("*".join([str(n), *(atom.key for atom in atoms)]) for atoms, n in terms.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for atoms, factor in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + factor
        return _from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        terms: Terms = {}
        for (left, m), (right, n) in itertools.product(self.terms.items(), _terms(other).items()):
            atoms = tuple(sorted(left + right, key=lambda atom: atom.key))
            terms[atoms] = terms.get(atoms, 0) + m * n
        return _from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)


Dim = int | Size


def read_from(source: Source, known: Size | None = None) -> Size:
    """The integer that `source` holds, which equals `known` if that is given."""
    if known is not None and len(known.key) < _LONGEST_KEY:
        return Size(known.terms, source)
    largest = LARGEST_SIZE if source.dim is not None else source.array.largest
    return Size({(Atom("read", (source,), _INT64_RANGE if largest is None else (0, largest)),): 1}, source)


def bounds(size: Dim) -> tuple[int, int]:
    low = high = 0
    for atoms, factor in _terms(size).items():
        ends = [factor]
        for atom in atoms:
            ends = [end * bound for end in (min(ends), max(ends)) for bound in atom.bounds]
        low, high = low + min(ends), high + max(ends)
    is_a_dimension = isinstance(size, Size) and size.source is not None and size.source.dim is not None
    return (max(low, 0), min(high, LARGEST_SIZE)) if is_a_dimension else (low, high)


def at_most(a: Dim, b: Dim) -> bool:
    """True if `a <= b` is certain."""
    if bounds(a)[1] <= bounds(b)[0] or bounds(a - b)[1] <= 0:
        return True
    low, high = only_atom(a), only_atom(b)
    if low is not None and low.kind in ("min", "max"):
        return (any if low.kind == "min" else all)(at_most(operand, b) for operand in low.operands)
    if high is not None and high.kind in ("min", "max"):
        return (any if high.kind == "max" else all)(at_most(a, operand) for operand in high.operands)
    return False


def smaller(a: Dim, b: Dim) -> Dim:
    return a if at_most(a, b) else b if at_most(b, a) else _atom("min", a, b, map(min, bounds(a), bounds(b)))


def larger(a: Dim, b: Dim) -> Dim:
    return b if at_most(a, b) else a if at_most(b, a) else _atom("max", a, b, map(max, bounds(a), bounds(b)))


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = size if total == 1 else total if size == 1 else total * size
    return total


def broadcast_shapes(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for at, size in enumerate(shape, len(result) - len(shape)):
            result[at] = _broadcast(result[at], size)
    return tuple(result)


def includes(whole: Dim, part: Dim) -> bool:
    """True if `whole` came from broadcasting `part`."""
    atom = only_atom(whole)
    return whole == part or (
        atom is not None and atom.kind == "broadcast" and any(includes(x, part) for x in atom.operands)
    )


def only_atom(size: Dim) -> Atom | None:
    terms = list(_terms(size).items())
    return terms[0][0][0] if len(terms) == 1 and len(terms[0][0]) == 1 and terms[0][1] == 1 else None


def _broadcast(a: Dim, b: Dim) -> Dim:
    if b == 1 or a == b:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int) or includes(a, b):
        return a
    first, second = sorted((a, b), key=repr)
    return b if includes(b, a) else _atom("broadcast", first, second, (0, LARGEST_SIZE))


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if a == b:
        return 1
    if len(_terms(b)) == 1 and (exact := _divide_exactly(a, *next(iter(_terms(b).items())))) is not None:
        return exact
    low, high = bounds(a)
    return _atom("floordiv", a, b, (0, high) if low >= 0 and bounds(b)[0] >= 0 else _INT64_RANGE)


def _divide_exactly(size: Dim, divisors: tuple[Atom, ...], by: int) -> Dim | None:
    terms: Terms = {}
    for atoms, factor in _terms(size).items():
        if by == 0 or (factor % by and (atoms or divisors)):  # a constant term alone may leave a remainder
            return None
        left = list(atoms)
        for divisor in divisors:
            if divisor not in left:
                return None
            left.remove(divisor)
        terms[tuple(left)] = factor // by
    return _from_terms(terms)


def _atom(kind: str, a: Dim, b: Dim, limits: Iterable[int]) -> Size:
    low, high = limits
    return Size({(Atom(kind, (a, b), (low, high)),): 1})


def _terms(size: Dim) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size}


def _from_terms(terms: Terms) -> Dim:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get((), 0)
