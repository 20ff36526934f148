"""`torch.compile(backend="torchopt")`: each forward and backward graph is compiled, and run through `load`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import fx

from torchopt._compat.export import with_autograd
from torchopt._compat.pytorch import pytree
from torchopt._compile.loading import load
from torchopt._compile.models import compile
from torchopt._importers.export.program import Program


def backend(graph: fx.GraphModule, inputs: list[Any], options: Mapping[str, Any] | None = None, **_: Any) -> Any:
    """`options` has `engine` as for `torchopt.load`, and any other keyword of `torchopt.compile`."""
    return with_autograd(partial(_compile_graph, dict(options or {})))(graph, inputs)


def _is_free(node: fx.Node) -> bool:
    """Views and sizes stay with PyTorch, which expects a result to share the memory that it shares in eager mode."""
    if node.target is operator.getitem:
        return _is_free(node.all_input_nodes[0])
    is_data = any(map(torch.is_tensor, pytree.tree_leaves(node.meta.get("val"))))
    return node.op != "call_function" or not is_data or getattr(node.target, "is_view", False)


def _computed_sources(output: fx.Node) -> list[fx.Node]:
    found, waiting = {}, list(output.all_input_nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found[node] = _is_free(node)
            waiting += node.all_input_nodes if found[node] else []
    return [node for node in output.graph.nodes if found.get(node) is False]


def _compile_graph(options: dict[str, Any], module: fx.GraphModule, _: list[Any]) -> Callable[[list[Any]], Any]:
    output, placeholders = module.graph.output_node(), module.graph.find_nodes(op="placeholder")
    computed = _computed_sources(output)
    program, used = _compiled(module, computed, dict(options)) if computed else (lambda: (), [])

    def run(inputs: list[Any]) -> Any:
        results = pytree.tree_leaves(program(*(inputs[at] for at in used)))
        known = dict(zip(placeholders, inputs)) | dict(zip(computed, map(_laid_out, computed, results)))

        def value_of(node: fx.Node) -> Any:
            if node not in known and node.op == "get_attr":
                known[node] = operator.attrgetter(node.target)(module)
            elif node not in known:
                known[node] = node.target(*fx.map_arg(node.args, value_of), **fx.map_arg(node.kwargs, value_of))
            return known[node]

        return list(fx.map_arg(output.args[0], value_of))

    return run


def _compiled(module: fx.GraphModule, results: list[fx.Node], options: dict[str, Any]) -> tuple[Any, list[int]]:
    """The part of the graph that computes `results`, and which inputs it takes."""
    graph, copies = fx.Graph(), {}  # type: ignore[var-annotated]
    graph.graph_copy(module.graph, copies)
    graph.output([copies[node] for node in results])
    graph = fx.GraphModule(module, graph).graph
    graph.eliminate_dead_code()
    placeholders = graph.find_nodes(op="placeholder")
    used = [at for at, node in enumerate(placeholders) if node.users or isinstance(node.meta.get("val"), torch.SymInt)]
    for node in set(placeholders) - {placeholders[at] for at in used}:
        graph.erase_node(node)
    spec = pytree.tree_structure(((0,) * len(used), {}))
    engine, output_type = options.pop("engine", None), options.pop("output_type", "linalg-on-tensors")
    captured = Program(graph, [placeholders[at] for at in used], {}, {}, {}, spec, None, {})
    return load(compile(captured, (), output_type, **options), engine=engine), used


def _laid_out(node: fx.Node, result: torch.Tensor) -> torch.Tensor:
    """With its dimensions in the order in memory that the views of it were traced with."""
    strides = [step if type(step) is int else step.node.hint or 1 for step in node.meta["val"].stride()]
    order = sorted(range(result.dim()), key=lambda dim: -strides[dim])
    if result.permute(order).is_contiguous():
        return result
    return torch.empty_permuted(result.shape, order, dtype=result.dtype).copy_(result)
