"""Conditions on dynamic sizes that export assumed, because the model's Python code branched on them."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from torchopt._compat.export import PythonReferenceAnalysis, sympy_interp
from torchopt._diagnostics.records import Diagnostic, Position
from torchopt._importers.refusal import finding
from torchopt._importers.source_lines import is_users


class Guard(NamedTuple):
    condition: Any  # a sympy expression
    text: str
    position: Position


class DynamicSize(NamedTuple):
    argument: int  # counts tensor arguments only
    axis: int
    text: str


def _tensor_arguments(program: Any) -> list[Any]:
    nodes = program.graph.find_nodes(op="placeholder")
    names = set(program.graph_signature.user_inputs)
    return [node for node in nodes if node.name in names and isinstance(node.meta.get("val"), torch.Tensor)]


def dynamic_sizes(program: Any) -> dict[Any, DynamicSize]:
    """The size of an argument that each symbol stands for."""
    sizes: dict[Any, DynamicSize] = {}
    for at, node in enumerate(_tensor_arguments(program)):
        for axis, size in enumerate(node.meta["val"].shape):
            if isinstance(size, torch.SymInt):
                sizes.setdefault(size.node._expr, DynamicSize(at, axis, f"{node.name}.size({axis})"))
    return sizes


def guards_of(program: Any) -> list[Guard]:
    sizes = dynamic_sizes(program)
    if not sizes:
        return []
    shape_env = _tensor_arguments(program)[0].meta["val"].fake_mode.shape_env
    guards = []
    for condition, origin, *_ in shape_env.guards:
        frame = origin.framework_loc
        if hasattr(frame, "filename") and is_users(frame.filename) and condition.free_symbols <= sizes.keys():
            names = {symbol: type(symbol)(sizes[symbol].text, integer=True) for symbol in condition.free_symbols}
            if not condition.is_Equality or not all(side.is_Symbol for side in condition.args):
                guards.append(
                    Guard(condition, str(condition.xreplace(names)), Position(frame.filename, frame.lineno, 0))
                )
    return guards


def assertions(program: Any, guards: list[Guard]) -> torch.fx.Graph:
    """A graph that takes the program's tensor arguments and checks the guards."""
    graph = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    arguments = [graph.placeholder(node.name) for node in _tensor_arguments(program)]
    sizes = {}
    for symbol, size in dynamic_sizes(program).items():
        node = graph.call_function(torch.ops.aten.sym_size.int, (arguments[size.argument], size.axis))
        node.meta["val"] = 0
        sizes[symbol] = torch.fx.Proxy(node, tracer)
    for guard in guards:
        holds = sympy_interp(PythonReferenceAnalysis, sizes, guard.condition).node
        message = f"the model was exported for {guard.text}"
        check = graph.call_function(torch.ops.aten._assert_scalar.default, (holds, message))
        check.meta["stack_trace"] = f'File "{guard.position.file}", line {guard.position.line}'
    graph.output(())
    return graph


def narrowed_ranges(program: Any) -> list[Diagnostic]:
    """Warnings for the sizes that a placeholder left open and that export found bounds for."""
    found = []
    for symbol, size in dynamic_sizes(program).items():
        bounds = program.range_constraints.get(symbol)
        if bounds is not None and (bounds.lower > 2 or bounds.upper.is_Integer):
            text = f"{bounds.lower} <= {size.text}" + (f" <= {bounds.upper}" if bounds.upper.is_Integer else "")
            found.append(finding("warning", f"export assumed {text}", notes=["this is not checked at run time"]))
    return found
