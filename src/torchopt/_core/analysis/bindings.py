"""What `torch.bind_symbolic_shape` says about a function's arguments, as conditions on their sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torchopt._core.facts import sizes
from torchopt._core.facts.conditions import Condition, Facts, compare
from torchopt._core.facts.sizes import Atom, Dim, Size, Source
from torchopt._core.facts.types import INT
from torchopt._core.ir.graph import Attr, Block, Location, Op, Value

BIND, SYMBOL = "torch.bind_symbolic_shape", "torch.symbolic_int"
ASSERT = "torch.runtime.assert"
GUARD = "torchopt.guard"  # on an assertion that stands for an assumption of export: the condition, as text
# Export gives every size a lower bound of 2 for its own convenience, and PyTorch runs the program on 0 and 1 as well.
LOWEST_REAL_BOUND = 3
# An affine map's expression is Python once these are swapped; `@` has the precedence of a division.
_SPELLINGS = {"floordiv": "//", "ceildiv": "@", "mod": "%"}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "FloorDiv": operator.floordiv,
    "Mod": operator.mod, "MatMult": lambda a, b: -(-a // b),
}  # fmt: skip


class Bindings:
    """Takes the bindings of one function in turn. Each symbol comes to stand for the first size that fixes it."""

    def __init__(self) -> None:
        self.shapes: dict[Value, list[Dim]] = {}  # each argument's own sizes, which the conditions relate
        self._unknowns: dict[Value, Size] = {}
        self._symbols: dict[Atom, Op] = {}
        self._solved: dict[Atom, Dim] = {}
        self._waiting: list[tuple[Dim, Dim]] = []

    def add(self, binding: Op) -> list[Condition]:
        tensor, *symbols = binding.operands
        own = [sizes.read_from(Source(tensor, at)) if n is None else n for at, n in enumerate(tensor.type.shape)]
        shape = self.shapes.setdefault(tensor, own)
        self._waiting += zip(shape, bound_shape(binding, list(map(self._unknown, symbols))))
        conditions: list[Condition] = []
        while True:
            waiting, self._waiting = self._waiting, []
            for size, expression in waiting:
                conditions += self._solve(size, expression)
            if len(self._waiting) == len(waiting):
                return conditions

    def _unknown(self, symbol: Any) -> Dim:
        if type(symbol) is not Value:
            return int(symbol)
        if symbol not in self._unknowns:
            self._unknowns[symbol] = unknown = sizes.read_from(Source(symbol, None))
            if symbol.producer is not None and symbol.producer.name == SYMBOL:
                self._symbols[sizes.symbols_in(unknown)[0]] = symbol.producer
        return self._unknowns[symbol]

    def _solve(self, size: Dim, expression: Dim) -> Iterator[Condition]:
        free = [atom for atom in sizes.symbols_in(expression) if atom not in self._solved]
        if len(free) > 1 or (free and (free[0],) not in sizes.terms_of(expression)):
            self._waiting.append((size, expression))
            return
        for atom in free:
            factor = sizes.terms_of(expression)[atom,]
            value = self._solved[atom] = (size - self._in_sizes(expression - Size({(atom,): factor}))) // factor
            low, high = symbol_range(self._symbols[atom]) if atom in self._symbols else (0, sizes.LARGEST_SIZE)
            yield from [compare("ge", value, low)] * (low > 0) + [compare("le", value, high)] * (high < 2**59)
        if size != (wanted := self._in_sizes(expression)):
            yield compare("eq", size, wanted)

    def _in_sizes(self, expression: Dim) -> Dim:
        def replacement(atom: Atom) -> Dim:
            if atom.kind == "read":
                return self._solved[atom]
            return sizes.ARITHMETIC[atom.kind](*map(self._in_sizes, atom.operands))

        return sizes.substitute(expression, replacement)

    def assume(self, binding: Op, facts: Facts) -> None:
        """Gives the bound argument its sizes. A backend checks them, or declares them."""
        for condition in self.add(binding):
            facts.learn(condition)
        tensor = binding.operands[0]
        tensor.symbolic = tensor.type.sized(map(facts.simplify, self.shapes[tensor]))


def guard_attributes(condition: str) -> dict[str, str]:
    return {"message": f"the model was exported for {condition}", GUARD: condition}


def check_attributes(message: str) -> dict[str, str]:
    """For a `torch._check`, on which export relies as it does on a guard."""
    condition = message.partition(" for expression ")[2].rpartition(" on node ")[0] or message
    return {"message": message, GUARD: f"the model's check {condition}"}


def symbol_range(symbol: Op) -> tuple[int, int]:
    low, high = symbol.attributes["min_val"].value, symbol.attributes["max_val"].value
    return (low if low >= LOWEST_REAL_BOUND or low == high else 0), high


def bound_shape(binding: Op, symbols: Sequence[Dim]) -> list[Dim]:
    import ast  # a static model never needs it

    text = str(binding.attributes["shape_expressions"]).partition("-> ")[2].removesuffix(">")
    for word, sign in _SPELLINGS.items():
        text = text.replace(word, sign)

    def evaluate(node: Any) -> Any:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op).__name__](evaluate(node.left), evaluate(node.right))
        if isinstance(node, ast.UnaryOp):
            return -evaluate(node.operand)
        return symbols[int(node.id[1:])] if isinstance(node, ast.Name) else node.value

    shape: Any = ast.parse(f"[{text[1:-1]}]", mode="eval").body
    return list(map(evaluate, shape.elts))


def argument_bindings(body: Block) -> list[Op]:
    if body.parent is None or body.parent.name != "func.func":
        return []
    return [op for argument in body.arguments for op in argument.users if op.name == BIND and op.block is body]


def assume_bindings(body: Block) -> None:
    bindings, facts = Bindings(), Facts()
    for op in argument_bindings(body):
        bindings.assume(op, facts)


def bind_symbols(
    block: Block,
    argument: Value,
    shape: Sequence[int | str],
    symbols: dict[str, Value],
    range_of: Callable[[str], tuple[int, int]],
    loc: Location,
) -> None:
    """Appends the binding of an argument whose dynamic sizes have names. `symbols` keeps the value of each."""
    names = list(dict.fromkeys(size for size in shape if isinstance(size, str)))
    for name in (name for name in names if name not in symbols):
        attributes = {"symbol_name": name, **dict(zip(("min_val", "max_val"), range_of(name)))}
        symbols[name] = block.insert(Op(SYMBOL, [], [INT], loc, attributes)).result
    sizes_text = ", ".join(f"s{names.index(size)}" if isinstance(size, str) else str(size) for size in shape)
    affine = Attr(f"affine_map<()[{', '.join(f's{at}' for at in range(len(names)))}] -> ({sizes_text})>")
    block.insert(Op(BIND, [argument, *map(symbols.get, names)], (), loc, {"shape_expressions": affine}))
