"""What export assumed about the arguments' sizes, as bindings and assertions at the start of the function."""

from __future__ import annotations

import ast
import contextlib
import math
import operator
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torchopt._compat.export import PythonPrinter, detect_fake_mode, own_symbol
from torchopt._compat.pytorch import pytree
from torchopt._core.analysis.bindings import ASSERT, LOWEST_REAL_BOUND, bind_symbols, guard_attributes
from torchopt._core.diagnostics.records import Diagnostic, Position
from torchopt._core.facts.sizes import INT64_RANGE
from torchopt._core.ir.graph import Operand, Value
from torchopt._importers.export.fx_nodes import NodeImporter
from torchopt._importers.export.fx_scalars import converted, import_python_call
from torchopt._importers.export.program import Program
from torchopt._importers.refusal import CannotImport, finding
from torchopt._importers.source_lines import is_users, location_of

_OPERATORS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg,
    ast.Not: operator.not_, ast.And: operator.and_, ast.Or: operator.or_, ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_FUNCTIONS = {
    **{f.__name__: f for f in (min, max, abs, round, int, float, math.floor, math.ceil, math.trunc, math.sqrt)},
    **{name: getattr(torch, name) for name in ("sym_min", "sym_max", "sym_float", "sym_int", "sym_not", "sym_ite")},
}
_RELATIONS = {"eq": sympy.Eq, "ne": sympy.Ne, "lt": sympy.Lt, "le": sympy.Le, "gt": sympy.Gt, "ge": sympy.Ge}


class Guard(NamedTuple):
    condition: Any  # a sympy expression
    position: Position | None = None  # where the model's own code asked


@contextlib.contextmanager
def recording_comparisons() -> Iterator[list[Guard]]:
    """Export answers `size == 1` or `size > 0` without a guard, since it takes every dynamic size for 2 or more."""
    found: list[Guard] = []
    originals = {name: getattr(torch.SymInt, f"__{name}__") for name in _RELATIONS}

    def recorder(name: str) -> Any:
        def compare(size: Any, other: Any) -> Any:
            answer, frame = originals[name](size, other), sys._getframe(1)
            if type(other) is int and other <= 2 and is_users(frame.f_code.co_filename):
                asked = _RELATIONS[name](size.node.expr, other, evaluate=False)
                if (holds := statically_known_true(answer)) or statically_known_true(torch.sym_not(answer)):
                    opposite = dict(zip(_RELATIONS, ("ne", "eq", "ge", "gt", "le", "lt")))[name]
                    found.append(Guard(asked if holds else _RELATIONS[opposite](*asked.args, evaluate=False)))
            return answer

        return compare

    for name in originals:
        setattr(torch.SymInt, f"__{name}__", recorder(name))
    try:
        yield found
    finally:
        for name, original in originals.items():
            setattr(torch.SymInt, f"__{name}__", original)


def _symbolic_sizes(program: Program) -> Iterator[tuple[Any, int | None, Any]]:
    """Each placeholder with a dimension and its size, or with None and its value if it is an int."""
    for node in program.arguments:
        example = node.meta.get("val")
        sizes = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
        yield from ((node, dim, size) for dim, size in sizes if isinstance(size, torch.SymInt))


def pins_a_size(program: Program) -> bool:
    """Whether capture took a number that follows from dynamic sizes for a constant."""
    equations = [guard.condition for guard in _live_guards(program) if guard.condition.is_Equality]
    return any(each.rhs.is_Integer and each.rhs > 1 and not each.lhs.is_Symbol for each in equations)


def _live_guards(program: Program) -> list[Guard]:
    mode = detect_fake_mode([node.meta.get("val") for node in program.arguments])
    sizes = [size for _, _, size in _symbolic_sizes(program)]
    environment = mode.shape_env if mode else sizes[0].node.shape_env if sizes else None
    found = []
    for condition, origin, *_ in environment.guards if environment and sizes else ():
        frame = origin.framework_loc
        is_asked = hasattr(frame, "filename") and is_users(frame.filename)
        found.append(Guard(condition, Position(frame.filename, frame.lineno, 0) if is_asked else None))
    return found


def _names(program: Program) -> dict[str, str]:
    """How messages spell each symbol."""
    found: dict[str, str] = {}
    for node, dim, size in _symbolic_sizes(program):
        for symbol in (own_symbol(size), size.node.expr):
            found.setdefault(str(symbol), node.name if dim is None else f"{node.name}.size({dim})")
    return found


def _spelled(text: str, names: dict[str, str]) -> str:
    return re.sub(r"\b[su]\d+\b", lambda match: names.get(match[0], match[0]), text)


def branch_warnings(program: Program) -> list[Diagnostic]:
    """One for each place where the model's Python code branched on a dynamic size."""
    found, names = [], _names(program)
    for condition, position in _live_guards(program):
        is_sameness = condition.is_Equality and all(side.is_Symbol for side in condition.args)
        if position and not is_sameness and set(map(str, condition.free_symbols)) <= names.keys():
            text = _spelled(PythonPrinter().doprint(condition), names)
            message = f"the model branches on a dynamic size, and export kept only the branch for {text}"
            advice = 'capture="script" keeps both branches'
            found.append(finding("warning", message, [position], ["this is checked at run time"], advice))
    return found


class GuardImporter:
    def __init__(self, program: Program, nodes: NodeImporter, arguments: dict[Any, Operand]) -> None:
        self.program = program
        self.nodes = nodes
        self.arguments = arguments
        self.names = _names(program)
        self.scope: dict[str, Any] = {}

    def run(self, more: Sequence[Guard]) -> None:
        sizes = list(_symbolic_sizes(self.program))
        if not sizes:
            return
        bound, conditions = self.bind_shapes(sizes), []
        for at, (node, dim, size) in enumerate(sizes):
            own, argument, expression = (
                sympy.Symbol(f"u{10**6 + at}", integer=True),
                self.arguments[node],
                size.node.expr,
            )
            value = argument if dim is None else self.nodes.emit("aten.size.int", [argument, dim], "int")
            self.scope[own.name], self.names[own.name] = value, node.name if dim is None else f"{node.name}.size({dim})"
            if own_symbol(size).is_Symbol:
                self.scope.setdefault(own_symbol(size).name, value)
            if expression.is_Symbol:
                self.scope.setdefault(expression.name, value)
            if (node, dim) not in bound and (dim is None or not expression.is_number):
                conditions += [Guard(sympy.Eq(own, expression, evaluate=False)), *self.range_of(own, expression, dim)]
        for own, expression in (guard.condition.args for guard in conditions if guard.condition.is_Equality):
            self.solve_root(own, expression)
        live = _live_guards(self.program)
        for condition, position in dict.fromkeys([*conditions, *live, *more]):
            if set(map(str, condition.free_symbols)) <= self.scope.keys():  # the others are on strides, or on data
                self.check(PythonPrinter().doprint(condition), position)
        self.scope["L"] = self.by_parameter()
        for text in () if live else self.program.stored_guards:
            self.check(text, None)

    def bounds(self, expression: Any) -> tuple[int, int]:
        known = self.program.ranges.get(expression)
        ends = (known.lower, known.upper) if known is not None else (None, None)
        low, high = (int(end) if isinstance(end, sympy.Integer) else limit for end, limit in zip(ends, INT64_RANGE))
        return low, high

    def range_of(self, own: Any, expression: Any, dim: int | None) -> list[Guard]:
        low, high = self.bounds(expression)
        is_real = low > INT64_RANGE[0] if dim is None else low >= LOWEST_REAL_BOUND and expression.is_Symbol
        return [Guard(own >= low)] * is_real + [Guard(own <= high)] * (high < 2**59)

    def bind_shapes(self, sizes: list[tuple[Any, int | None, Any]]) -> set[tuple[Any, int | None]]:
        """Says which sizes are equal, and their ranges. Returns the dimensions that need no more than that."""
        uses = Counter(size.node.expr for _, dim, size in sizes if dim is not None)
        symbols: dict[Any, Value] = {}
        bound: set[tuple[Any, int | None]] = set()
        for node, argument in self.arguments.items():
            own = {dim: size.node.expr for holder, dim, size in sizes if holder is node and dim is not None}
            own = {dim: expression for dim, expression in own.items() if not expression.is_number}
            if not own or argument.type.mutable or not all(expression.is_Symbol for expression in own.values()):
                continue
            bound |= {(node, dim) for dim in own}
            if not any(uses[symbol] > 1 or self.range_of(sympy.Dummy(), symbol, 0) for symbol in own.values()):
                continue
            shape = [own[dim].name if dim in own else size for dim, size in enumerate(argument.type.shape)]
            ranges = {
                symbol.name: (max(low, 0), high) for symbol in own.values() for low, high in [self.bounds(symbol)]
            }
            bind_symbols(self.nodes.block, argument, shape, symbols, ranges.__getitem__, self.nodes.loc)
        for node, dim, size in sizes:  # a symbol's first reading must be one that the bindings relate
            if (node, dim) in bound and size.node.expr.name not in self.scope:
                self.scope[size.node.expr.name] = self.nodes.emit("aten.size.int", [self.arguments[node], dim], "int")
        return bound

    def solve_root(self, own: Any, expression: Any) -> None:
        """A derived size such as `2 * n + 1` may be the only place where `n` shows."""
        unknown = [symbol for symbol in expression.free_symbols if symbol.name not in self.scope]
        if len(unknown) == 1 and (factor := expression.coeff(unknown[0])).is_Integer and factor:
            text = f"({own} - ({PythonPrinter().doprint(expression - factor * unknown[0])})) // {factor}"
            self.scope[unknown[0].name] = self.evaluate(ast.parse(text, mode="eval").body)
            self.names[unknown[0].name] = _spelled(f"({text})", self.names)

    def by_parameter(self) -> dict[str, Any]:
        """The arguments as stored guards name them."""
        flat = [self.arguments.get(node) for node in self.program.arguments]
        args, kwargs = pytree.tree_unflatten(flat, self.program.in_spec)
        found: dict[str, Any] = {"flat_args": flat, "args": args, "kwargs": kwargs, **kwargs}
        variadic: dict[str, list[Any]] = {}
        for name, value in zip(self.program.argument_names, args):
            found[name] = value
            variadic.setdefault(name.rpartition("_")[0], []).append(value)
        return variadic | found

    def check(self, text: str, position: Position | None) -> None:
        spelled = re.sub(
            r"L\['(\w+)'\]", r"\1", re.sub(r"\.size\(\)\[(\d+)\]", r".size(\1)", _spelled(text, self.names))
        )
        loc, self.nodes.loc = self.nodes.loc, location_of([position]) if position else self.nodes.loc
        try:
            holds = converted(self.nodes, self.evaluate(ast.parse(text, mode="eval").body), "bool")
            self.nodes.create(ASSERT, [holds], (), guard_attributes(spelled))
        except (CannotImport, LookupError, AttributeError, TypeError, SyntaxError):
            notes = ["this is not checked at run time"]
            self.nodes.remarks.append(finding("warning", f"export assumed {spelled}", notes=notes))
        self.nodes.loc = loc

    def evaluate(self, tree: Any) -> Any:
        """Builds the ops for an expression. No part of it is run, since it may come from a file."""

        def apply(function: Any, *operands: Any) -> Operand:
            return import_python_call(self.nodes, function, list(map(self.evaluate, operands)))

        match tree:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.scope[name]
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), dim):
                return self.nodes.emit("aten.size.int", [self.evaluate(tensor), self.evaluate(dim)], "int")
            case ast.Subscript(container, key):
                return self.evaluate(container)[self.evaluate(key)]
            case ast.UnaryOp(kind, operand):
                return apply(_OPERATORS[type(kind)], operand)
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                return apply(_OPERATORS[type(kind)], left, right)
            case ast.BoolOp(kind, [left, *rest]):
                return apply(_OPERATORS[type(kind)], left, ast.BoolOp(kind, rest) if rest[1:] else rest[0])
            case ast.IfExp(test, then, otherwise):
                return apply(torch.sym_ite, test, then, otherwise)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
                if len(operands) > 2 and name.endswith(("min", "max")):
                    operands = [operands[0], ast.Call(tree.func, operands[1:], [])]
                return apply(_FUNCTIONS[name], *operands)
        raise LookupError(tree)
