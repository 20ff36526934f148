"""Run-time integers as polynomials, so that equal sizes are seen to be equal and common factors cancel."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

LARGEST_SIZE = 2**60
INT64_RANGE = (-(2**63), 2**63 - 1)
_PROOF_STEPS = 6
_MOST_TERMS = 48  # a product with more is not multiplied out
_LONGEST_KEY = 250  # a longer expression is forgotten, which keeps long chains of arithmetic linear
_serials = itertools.count()


class Source(NamedTuple):
    """Where an integer can be read: a dimension of `holder`, or with `dim` None, `holder` itself."""

    holder: Any  # a `Value`, or in a backend an `Array`
    dim: int | None


class Atom:
    """A factor of a polynomial: a `read` of a `Source`, or `floordiv`, `min`, `max`, `broadcast` or `mul`."""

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
    """An integer known only at run time. `==` says that two are provably equal.

    `source` is a place where this very integer can be read, if there is one nearer than its atoms.
    """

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

    def __str__(self) -> str:
        return "?"

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        terms = dict(self.terms)
        for atoms, factor in terms_of(other).items():
            terms[atoms] = terms.get(atoms, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        if len(self.terms) * len(terms_of(other)) > _MOST_TERMS and isinstance(other, Size):
            return _atom("mul", *_ordered(self, other))
        terms: Terms = {}
        for (left, m), (right, n) in itertools.product(self.terms.items(), terms_of(other).items()):
            atoms = tuple(sorted(left + right, key=lambda atom: atom.key))
            terms[atoms] = terms.get(atoms, 0) + m * n
        return from_terms(terms)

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

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


Dim = int | Size


def read_from(source: Source, known: Size | None = None, limits: tuple[int, int] | None = None) -> Size:
    """The integer that `source` holds. It equals `known` if that is given, and is else new, within `limits`."""
    if known is not None and is_short(known):
        return Size(known.terms, source)
    limits = limits or (INT64_RANGE if source.dim is None else (0, LARGEST_SIZE))
    return Size({(Atom("read", (source,), limits),): 1}, source)


def is_short(size: Size) -> bool:
    return len(size.key) < _LONGEST_KEY


def bounds(size: Dim, of_atom: Callable[[Atom], tuple[int, int]] = operator.attrgetter("bounds")) -> tuple[int, int]:
    """The least and the greatest value that `size` can have."""
    if not isinstance(size, Size):
        return size, size
    low = high = 0
    for atoms, factor in size.terms.items():
        ends = [factor]
        for atom in atoms:
            ends = [end * bound for end in (min(ends), max(ends)) for bound in of_atom(atom)]
        low, high = low + min(ends), high + max(ends)
    is_a_dimension = size.source is not None and size.source.dim is not None
    return (max(low, 0), min(high, LARGEST_SIZE)) if is_a_dimension else (low, high)


def at_most(a: Dim, b: Dim, bounds: Callable[[Dim], tuple[int, int]] = bounds) -> bool:
    """True if `a <= b` is certain."""
    if not isinstance(a, Size) and not isinstance(b, Size):
        return a <= b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return a_high <= b_low or (a_low <= b_high and _not_positive(a - b, bounds, iter(range(_PROOF_STEPS))))


def _not_positive(excess: Dim, bounds: Callable[[Dim], tuple[int, int]], steps: Iterator[int]) -> bool:
    low, high = bounds(excess)
    if high <= 0 or low > 0:
        return high <= 0
    for atoms, factor in terms_of(excess).items():
        if len(atoms) != 1 or atoms[0].kind in ("read", "broadcast", "mul") or next(steps, None) is None:
            continue
        (x, y), kind = atoms[0].operands, atoms[0].kind
        rest = excess - Size({atoms: factor})
        if kind != "floordiv":
            cases = (_not_positive(rest + factor * z, bounds, steps) for z in (x, y))
            if (kind == "min") != (factor > 0):
                return all(cases)  # nothing is lost by this split, so no other can do better
            if any(cases):
                return True
        elif type(y) is int and y > 0:
            worst = x if factor > 0 else x - y + 1  # y * (x // y) lies between these two
            if _not_positive(rest * y + factor * worst - y + 1, bounds, steps):
                return True
    return False


def smaller(a: Dim, b: Dim) -> Dim:
    return a if at_most(a, b) else b if at_most(b, a) else _atom("min", *_ordered(a, b))


def larger(a: Dim, b: Dim) -> Dim:
    return b if at_most(a, b) else a if at_most(b, a) else _atom("max", *_ordered(a, b))


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = size if total == 1 else total if size == 1 else total * size
    return total


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to, given that they do."""
    if b == 1 or a == b:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int) or includes(a, b):
        return a
    return b if includes(b, a) else _atom("broadcast", *_ordered(a, b))


def broadcast_shapes(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    if not any(shapes[1:]):
        return tuple(shapes[0])
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for at, size in enumerate(shape, len(result) - len(shape)):
            result[at] = broadcast(result[at], size)
    return tuple(result)


def includes(whole: Dim, part: Dim) -> bool:
    """True if `whole` came from broadcasting `part`."""
    atom = only_atom(whole)
    return whole == part or (
        atom is not None and atom.kind == "broadcast" and any(includes(x, part) for x in atom.operands)
    )


def only_atom(size: Dim) -> Atom | None:
    terms = list(terms_of(size).items())
    return terms[0][0][0] if len(terms) == 1 and len(terms[0][0]) == 1 and terms[0][1] == 1 else None


def symbols_in(size: Dim) -> list[Atom]:
    """The `read` atoms that a size is made of."""
    found = []
    for atom in itertools.chain.from_iterable(terms_of(size)):
        found += [atom] if atom.kind == "read" else [inner for x in atom.operands for inner in symbols_in(x)]
    return found


def follows_from_shapes(size: Dim) -> bool:
    """False if it depends on data."""
    return all(atom.operands[0].dim is not None for atom in symbols_in(size))


def substitute(size: Dim, replacement: Callable[[Atom], Dim]) -> Dim:
    return sum(product([factor, *map(replacement, atoms)]) for atoms, factor in terms_of(size).items())


def describe(size: Dim, name_of: Callable[[Atom], str]) -> str:
    """`size` as Python would write it, given the names of its symbols."""

    def factor_text(atom: Atom) -> str:
        if atom.kind == "read":
            return name_of(atom)
        a, b = (describe(operand, name_of) for operand in atom.operands)
        if atom.kind != "floordiv":
            return f"{atom.kind}({a}, {b})"
        return "(" + " // ".join(f"({text})" if " " in text else text for text in (a, b)) + ")"

    terms = [
        " * ".join([*[str(factor)] * (factor != 1 or not atoms), *map(factor_text, atoms)])
        for atoms, factor in sorted(terms_of(size).items(), key=lambda term: not term[0])
    ]
    return " + ".join(terms).replace("+ -", "- ")


def terms_of(size: Dim) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size}


def from_terms(terms: Terms) -> Dim:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get((), 0)


def combined_bounds(kind: str, a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    """The bounds of an atom, from those of its operands."""
    if kind == "floordiv":
        if b[0] > 0:
            return min(a[0] // b[0], a[0] // b[1]), max(a[1] // b[0], a[1] // b[1])
        return (0, a[1]) if a[0] >= 0 and b[0] >= 0 else INT64_RANGE
    if kind == "mul":
        return min(x * y for x in a for y in b), max(x * y for x in a for y in b)
    if kind == "broadcast":
        return max(min(a[0], b[0]), 0), min(max(a[1], b[1]), LARGEST_SIZE)
    pick = min if kind == "min" else max
    return pick(a[0], b[0]), pick(a[1], b[1])


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Size):
        exact = _divide_exactly(a, b)
        return _atom("floordiv", a, b) if exact is None else exact
    if b <= 0:
        return _atom("floordiv", a, b) if b == 0 else _floor_divide(-a, -b)
    # Whole multiples come out, so that one quotient has one form.
    whole = from_terms({atoms: n // b for atoms, n in terms_of(a).items() if not atoms or n % b == 0})
    rest = a - whole * b
    if not isinstance(rest, Size):
        return whole
    constant = rest.terms.get((), 0)
    inner = only_atom(rest - constant)
    if inner is not None and inner.kind == "floordiv" and type(by := inner.operands[1]) is int and by > 0:
        return whole + (inner.operands[0] + constant * by) // (by * b)
    return whole + _atom("floordiv", rest, b)


def _divide_exactly(size: Dim, divisor: Size) -> Dim | None:
    """Long division, or None if it leaves a remainder."""

    def leading(of: Dim) -> tuple[tuple[Atom, ...], int]:
        return max(terms_of(of).items(), key=lambda term: (len(term[0]), [atom.key for atom in term[0]]))

    divisors, by = leading(divisor)
    quotient: Dim = 0
    while size != 0:
        atoms, factor = leading(size)
        left = list(atoms)
        for atom in divisors:
            if atom not in left or factor % by:
                return None
            left.remove(atom)
        step = from_terms({tuple(left): factor // by})
        quotient, size = quotient + step, size - step * divisor
    return quotient


def _ordered(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    return (b, a) if isinstance(a, int) or (isinstance(b, Size) and b.key < a.key) else (a, b)


def _atom(kind: str, a: Dim, b: Dim) -> Dim:
    if kind in ("min", "max") and type(b) is int:
        shift = terms_of(a).get((), 0)
        inner = only_atom(a - shift)
        if inner is not None and inner.kind == kind and type(limit := inner.operands[1]) is int:
            return ARITHMETIC[kind](inner.operands[0] + shift, ARITHMETIC[kind](limit + shift, b))
    low, high = combined_bounds(kind, bounds(a), bounds(b))
    return low if low == high else Size({(Atom(kind, (a, b), (low, high)),): 1})


# By the names of the ops on ints, which are also the kinds of atoms.
ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "floordiv": operator.floordiv,
    "remainder": operator.mod, "min": smaller, "max": larger, "broadcast": broadcast,
}  # fmt: skip
