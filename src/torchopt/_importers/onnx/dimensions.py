"""Dimensions that share a name.

The standard says that they are equal, but exporters reuse names freely and onnxruntime never checks them. So two such
dimensions start as separate symbols, and become one only where the graph lines them up with each other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from torchopt._core.analysis.bindings import BIND, bind_symbols
from torchopt._core.analysis.inference import sized_type
from torchopt._core.facts import sizes
from torchopt._core.facts.conditions import compare
from torchopt._core.facts.sizes import Atom, Dim, Size
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Block, Value
from torchopt._frontend.evaluator import Evaluator

_DECLARED_NAME = "torchopt.declared_name"  # on a symbol: what the file calls it


def declare_names(body: Block, arguments: dict[str, tuple[Value, list[int | str | None]]]) -> None:
    """Gives each dynamic size of these arguments a symbol of its own, which remembers its name in the file."""
    symbols: dict[str, Value] = {}
    for input_name, (argument, declared) in arguments.items():
        shape: list[int | str] = []
        for dim, size in enumerate(declared):
            is_free = size is not None and size not in symbols and size not in shape
            shape.append(size if size is not None and (isinstance(size, int) or is_free) else f"{input_name}.{dim}")
        bind_symbols(body, argument, shape, symbols, lambda _: (0, sizes.INT64_RANGE[1]), None)
        for own, size in zip(shape, declared):
            if isinstance(own, str) and size is not None and (symbol := symbols[own].producer):
                symbol.attributes[_DECLARED_NAME] = size


def _substituted(size: Dim, replacement: Callable[[Atom], Dim | None]) -> Dim:
    """Also inside quotients and the like. `replacement` gives None for an atom that stays."""

    def replaced(atom: Atom) -> Dim:
        if (found := replacement(atom)) is not None:
            return found
        if atom.kind == "read":
            return Size({(atom,): 1})
        a, b = (_substituted(operand, replacement) for operand in atom.operands)
        return 0 if atom.kind == "floordiv" and 0 in (a, b) else sizes.ARITHMETIC[atom.kind](a, b)

    return sizes.substitute(size, replaced)


class Names:
    """The names of one function's dimensions."""

    def __init__(self, ev: Evaluator) -> None:
        self._ev = ev
        self._symbols: dict[Atom, Value] = {}
        self._first_of_its_name: dict[Atom, Dim] = {}
        firsts: dict[str, Dim] = {}
        for binding in (op for op in ev.heap.entry.block if op.name == BIND):
            argument, *symbols = binding.operands
            dynamic = [size for size in sized_type(argument).sizes if isinstance(size, Size)]
            for size, symbol in zip(dynamic, symbols):
                if (name := symbol.producer.attributes.get(_DECLARED_NAME)) and (atom := sizes.only_atom(size)):
                    self._symbols[atom] = symbol
                    self._first_of_its_name[atom] = firsts.setdefault(name, size)

    @staticmethod
    def of(ev: Evaluator) -> Names:
        if Names not in ev.memo:
            ev.memo[Names] = Names(ev)
        found: Names = ev.memo[Names]
        return found

    def believed(self, size: Dim) -> Dim:
        """The size, if all names are true."""
        return _substituted(self._ev.facts.simplify(size), self._first_of_its_name.get)

    def line_up(self, a: Dim, b: Dim) -> None:
        """Makes two sizes one, if their names say so. Inside a branch or a loop, that could not hold for all runs."""
        ev = self._ev
        a, b = ev.facts.simplify(a), ev.facts.simplify(b)
        if a == b or ev.heap.region is not ev.heap.entry or self.believed(a) != self.believed(b):
            return
        left, right = ({atom for atom in sizes.symbols_in(size) if atom in self._symbols} for size in (a, b))
        unpaired = {self._first_of_its_name[atom]: atom for atom in sorted(left - right, key=lambda atom: atom.key)}
        for atom in sorted(right - left, key=lambda atom: atom.key):
            if other := unpaired.pop(self._first_of_its_name[atom], None):
                self._merge(*sorted((atom, other), key=lambda atom: atom.key))

    def _merge(self, older: Atom, newer: Atom) -> None:
        kept, dropped = self._symbols[older], self._symbols.pop(newer)
        dropped.replace_uses(kept)
        self._ev.facts.learn(compare("eq", Size({(older,): 1}), Size({(newer,): 1})))
        self.refresh(self._ev.heap.entry.block.arguments)

    def refresh(self, values: Iterable[object]) -> None:
        """Tells tensors of the sizes that have become one, and lines up those that they were broadcast from."""
        for value in values if self._symbols else ():
            if type(value) is Value and isinstance(value.type, TensorType) and not value.type.is_static:
                shape = sized_type(value).sizes
                for size in shape:
                    if (atom := sizes.only_atom(size)) and atom.kind == "broadcast":
                        self.line_up(*atom.operands)
                value.symbolic = value.type.sized(map(self._ev.facts.simplify, shape))

    def vanishes_with(self, count: Dim, size: Dim) -> bool:
        """Whether `count` is 0 whenever `size` is."""
        count, size = self.believed(count), self.believed(size)
        if not isinstance(size, Size):
            return size != 0 or count == 0
        if len(size.terms) > 1:
            return count // size * size == count
        return all(_substituted(count, {atom: 0}.get) == 0 for atom in next(iter(size.terms)))
