"""`torch.compile(backend="torchopt")`: each forward and backward graph is compiled, and run through `load`."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from torchopt._compat.export import with_autograd
from torchopt._compat.pytorch import pytree
from torchopt._compile import dynamo_parts
from torchopt._compile.dynamo_parts import Part
from torchopt._compile.errors import CompileError
from torchopt._compile.loading import load
from torchopt._compile.models import compile

_LOADING = ("engine", "threads")


def backend(graph: fx.GraphModule, inputs: list[Any], options: Mapping[str, Any] | None = None, **_: Any) -> Any:
    """`options` has `engine` and `threads` as for `torchopt.load`, and any other keyword of `torchopt.compile`."""
    return with_autograd(partial(_compile_graph, dict(options or {})))(graph, inputs)


def _compile_graph(options: dict[str, Any], module: fx.GraphModule, _: list[Any]) -> Callable[[list[Any]], Any]:
    loading = {name: options[name] for name in _LOADING if name in options}
    options = {name: value for name, value in options.items() if name not in _LOADING}

    def plan(eager: Sequence[fx.Node]) -> list[tuple[fx.Node | Part, Any]]:
        return [
            (step, load(compile(step.program(module), **options), **loading) if isinstance(step, Part) else None)
            for step in dynamo_parts.steps(module.graph, set(eager))
        ]

    reasons = {node: "it is not on the CPU" for node in module.graph.nodes if dynamo_parts.leaves_the_cpu(node)}
    try:
        steps = plan(list(reasons))
    except CompileError:
        if not (refused := _refused_calls(module, reasons, {"output_type": "linalg-on-tensors"} | options)):
            raise
        reasons |= refused
        steps = plan(list(reasons))
    if reasons:
        lines = dict.fromkeys(f"`{node.target}`: {reason}" for node, reason in reasons.items())
        warnings.warn("torchopt leaves these ops to eager PyTorch:\n  " + "\n  ".join(lines), stacklevel=2)
    return partial(_run, module, module.graph.find_nodes(op="placeholder"), steps)


def _refused_calls(module: fx.GraphModule, known: Mapping[fx.Node, str], options: dict[str, Any]) -> dict[fx.Node, str]:
    """Compiles each kind of call by itself, to find those that we cannot compile."""
    if options["output_type"] == "torch":
        options = options | {"output_type": "linalg-on-tensors"}
    verdicts: dict[str, str | None] = {}
    refused = {}
    for node in module.graph.nodes:
        if node in known or not dynamo_parts.is_compiled(node):
            continue
        part = dynamo_parts.part_of([node], [node])
        kind = repr([node.target, fx.map_arg((node.args, node.kwargs, part.results), lambda x: x.meta.get("val"))])
        if kind not in verdicts:
            try:
                with warnings.catch_warnings(action="ignore"):
                    compile(part.program(module), **options)
                verdicts[kind] = None
            except CompileError as error:
                verdicts[kind] = next(each.message for each in error.diagnostics if each.severity == "error")
        if reason := verdicts[kind]:
            refused[node] = reason
    return refused


def _run(
    module: fx.GraphModule, placeholders: list[fx.Node], steps: list[tuple[fx.Node | Part, Any]], inputs: list[Any]
) -> list[Any]:
    known = dict(zip(placeholders, inputs))

    def value_of(node: fx.Node) -> Any:
        if node not in known and node.op == "get_attr":
            known[node] = operator.attrgetter(node.target)(module)
        elif node not in known:
            known[node] = node.target(*fx.map_arg(node.args, value_of), **fx.map_arg(node.kwargs, value_of))
        return known[node]

    for step, program in steps:
        if isinstance(step, Part):
            results = pytree.tree_leaves(program(*map(value_of, step.inputs)))
            known.update(zip(step.results, map(_laid_out, step.results, results), strict=True))
        else:
            value_of(step)
    return list(fx.map_arg(module.graph.output_node().args[0], value_of))


def _laid_out(node: fx.Node, result: Any) -> Any:
    """With its dimensions in the order in memory that the views of it were traced with."""
    if not isinstance(example := node.meta["val"], torch.Tensor):
        return example.node.pytype(result) if isinstance(example, torch.types.py_sym_types) else result
    strides = [step if type(step) is int else step.node.hint or 1 for step in example.stride()]
    order = sorted(range(result.dim()), key=lambda dim: -strides[dim])
    if result.permute(order).is_contiguous():
        return result
    return torch.empty_permuted(result.shape, order, dtype=result.dtype).copy_(result)
