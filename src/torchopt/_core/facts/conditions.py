"""Questions about sizes, and the one object that answers them with yes, no or unknown."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torchopt._core.facts import sizes
from torchopt._core.facts.sizes import Atom, Dim, Size, from_terms, only_atom, symbols_in, terms_of

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LONGEST_KEY = 4000  # a longer expression is left as it is
_ENDLESS = 2**256  # beyond any product of sizes


class Condition(NamedTuple):
    """`left` stands to `right` as `relation` says, which is `eq`, `ne` or `le`."""

    relation: str
    left: Dim
    right: Dim

    def negated(self) -> Condition:
        return compare({"eq": "ne", "ne": "eq", "le": "gt"}[self.relation], self.left, self.right)

    def describe(self, name_of: Callable[[Atom], str]) -> str:
        sign = {"eq": "==", "ne": "!=", "le": "<="}[self.relation]
        return f"{sizes.describe(self.left, name_of)} {sign} {sizes.describe(self.right, name_of)}"

    def is_on_dimensions(self) -> bool:
        """False if it depends on a number that is not the size of a tensor."""
        return sizes.follows_from_shapes(self.left - self.right)


def compare(kind: str, a: Dim, b: Dim) -> Condition:
    """`kind` is one of `COMPARISONS`."""
    if kind in ("gt", "ge"):
        a, b = b, a
    if kind in ("lt", "gt"):
        a, b = (a, b - 1) if isinstance(b, int) else (a + 1, b)
    return Condition(kind if kind in ("eq", "ne") else "le", a, b)


class Facts:
    """What assertions and branches have settled about sizes.

    A fact is learned for a scope, such as one side of a branch. `is_visible` says whether a scope's facts hold at the
    place that asks. Those of the scope None hold from then on, for all who have the same sizes.
    """

    def __init__(self, is_visible: Callable[[Any], bool] = lambda scope: True) -> None:
        self._is_visible = is_visible
        self._equals: dict[Atom, list[tuple[Dim, Any]]] = {}
        self._ranges: dict[Dim, list[tuple[tuple[int, int], Any]]] = {}
        self._excluded: dict[Dim, list[tuple[int, Any]]] = {}
        self._answers: dict[Any, Any] | None = None

    def holds(self, condition: Condition) -> bool | None:
        a, b = self.simplify(condition.left), self.simplify(condition.right)
        if condition.relation == "le":
            return True if self._at_most(a, b) else False if self._at_most(b + 1, a) else None
        if self._at_most(a, b) and self._at_most(b, a):
            return condition.relation == "eq"
        scale, part, constant = _split(a - b)
        if not isinstance(part, Size) or constant % scale or -constant // scale in self._known(self._excluded, part):
            return condition.relation == "ne"
        return condition.relation == "ne" if self._at_most(a + 1, b) or self._at_most(b + 1, a) else None

    def learn(self, condition: Condition, scope: Any = None) -> None:
        difference = self.simplify(condition.left) - self.simplify(condition.right)
        scale, part, constant = _split(difference)
        if not isinstance(part, Size):
            return
        root = -constant // scale
        if condition.relation == "le":
            self._narrow(part, (-_ENDLESS, root) if scale > 0 else (-(constant // scale), _ENDLESS), scope)
        elif constant % scale:
            return
        elif condition.relation == "eq":
            self._equate(part, root, scope)
        else:
            self._excluded.setdefault(part, []).append((root, scope))
            low, high = self.bounds(part)
            self._narrow(part, (low + (low == root), high - (high == root)), scope)

    def simplify(self, size: Dim) -> Dim:
        """The same size, in the form that all sizes known to equal it have."""
        if not isinstance(size, Size) or not self._ranges or len(size.key) > _LONGEST_KEY:
            return size
        simpler = sizes.substitute(size, partial(self._once, self._simplify_atom))
        if not isinstance(simpler, Size) or size.source is None:
            return simpler
        return size if simpler == size else Size(simpler.terms, size.source)

    def bounds(self, size: Dim) -> tuple[int, int]:
        if not self._ranges or not isinstance(size, Size):
            return sizes.bounds(size)
        low, high = sizes.bounds(size, partial(self._once, self._atom_bounds))
        scale, part, constant = _split(size)
        for limits in self._known(self._ranges, part):
            least, greatest = sorted(limit * scale + constant for limit in limits)
            low, high = max(low, least), min(high, greatest)
        return low, high

    def _once(self, answer: Callable[[Atom], Any], atom: Atom) -> Any:
        """Within one question, an atom that is nested in many others is worked out once."""
        if atom.kind == "read":
            return answer(atom)
        if self._answers is None:
            self._answers = {}
            try:
                return answer(atom)
            finally:
                self._answers = None
        if (answer, atom) not in self._answers:
            self._answers[answer, atom] = answer(atom)
        return self._answers[answer, atom]

    def _known(self, table: dict[Any, list[tuple[Any, Any]]], key: Any) -> list[Any]:
        return [fact for fact, scope in table.get(key, ()) if scope is None or self._is_visible(scope)]

    def _at_most(self, a: Dim, b: Dim) -> bool:
        return sizes.at_most(a, b, self.bounds)

    def _narrow(self, part: Size, limits: tuple[int, int], scope: Any) -> None:
        self._ranges.setdefault(part, []).append((limits, scope))
        if scope is None and (atom := only_atom(part)):
            atom.bounds = self._atom_bounds(atom)

    def _equate(self, part: Size, value: int, scope: Any) -> None:
        """Solves `part == value` for its newest symbol, so that sizes are told in terms of the oldest."""
        self._narrow(part, (value, value), scope)
        lone = [atoms for atoms, factor in part.terms.items() if len(atoms) == 1 and abs(factor) == 1]
        for (atom,) in sorted(lone, key=lambda atoms: atoms[0].key, reverse=True):
            factor = part.terms[atom,]
            solution = (value - part + Size({(atom,): factor})) * factor
            if atom.kind == "read" and atom not in symbols_in(solution) or not isinstance(solution, Size):
                low, high = self._atom_bounds(atom)
                self._equals.setdefault(atom, []).append((solution, scope))
                self.learn(compare("ge", solution, low), scope)
                self.learn(compare("le", solution, high), scope)
                return

    def _simplify_atom(self, atom: Atom) -> Dim:
        if equals := self._known(self._equals, atom):
            return self.simplify(equals[-1])
        if atom.kind == "read":
            return Size({(atom,): 1})
        a, b = map(self.simplify, atom.operands)
        if atom.kind not in ("floordiv", "mul"):
            for x, y in ((a, b), (b, a)):
                if atom.kind == "broadcast" and self.holds(compare("ne", x, 1)):
                    return x
                if atom.kind != "broadcast" and self._at_most(x, y):
                    return x if atom.kind == "min" else y
        return Size({(atom,): 1}) if (a, b) == atom.operands or b == 0 else sizes.ARITHMETIC[atom.kind](a, b)

    def _atom_bounds(self, atom: Atom) -> tuple[int, int]:
        found = [atom.bounds, *self._known(self._ranges, Size({(atom,): 1}))]
        if atom.kind != "read":
            found.append(sizes.combined_bounds(atom.kind, *map(self.bounds, atom.operands)))
        return max(low for low, _ in found), min(high for _, high in found)


def _split(size: Dim) -> tuple[int, Dim, int]:
    """`size` as `scale * part + constant`, with one `part` for all sizes that differ only in the other two."""
    terms = dict(terms_of(size))
    constant = terms.pop((), 0)
    if not terms:
        return 1, 0, constant
    first = terms[min(terms, key=lambda atoms: [atom.key for atom in atoms])]
    scale = math.gcd(*terms.values()) * (1 if first > 0 else -1)
    return scale, from_terms({atoms: factor // scale for atoms, factor in terms.items()}), constant
