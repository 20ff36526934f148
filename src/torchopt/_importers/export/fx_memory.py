"""Whether a graph's memory matters, and which of its inputs it may write.

Such a graph is imported on mutable tensors, and the frontend follows its writes as it does for TorchScript. PyTorch's
own functionalization misses aliases and strides.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from torchopt._compat.pytorch import HigherOrderOperator, OpOverload, pytree, schema_of
from torchopt._core.facts.records import Trait, has_trait
from torchopt._importers.export.program import attribute_of, calls_in

# Their schemas say otherwise, but they change only what autograd knows.
WRITE_NOTHING = (torch.ops.aten.detach_.default, torch.ops.aten.requires_grad_.default)
# A norm's schema does not say that it writes the running statistics when one of these is true.
_UPDATES_STATISTICS = ("training", "use_input_stats")
# Higher-order ops that run their graph once, on their own operands: where the graph stands, and where those start.
REGIONS = {"wrap_with_set_grad_enabled": (1, 2), "wrap_with_autocast": (4, 5), "invoke_subgraph": (0, 2)}


def op_name(target: Any) -> str:
    return str(target).removesuffix(".default")


def arguments_of(node: Node) -> dict[str, Any]:
    return dict(zip((parameter.name for parameter in schema_of(node.target).arguments), node.args)) | node.kwargs


def needs_memory(graph: Graph) -> bool:
    return any(_written(node) or "as_strided" in str(node.target) for node in calls_in(graph))


def written_inputs(graph: Graph) -> set[Node]:
    pending = [target for node in graph.nodes for target in _written(node)]
    reached: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            pending += _sources(node)
    return {node for node in reached if node.op == "placeholder"}


def _region(node: Node) -> tuple[Graph, dict[Node, Any]] | None:
    if not isinstance(node.target, HigherOrderOperator) or node.target.name() not in REGIONS:
        return None
    callee, first = REGIONS[node.target.name()]
    graph = attribute_of(node.args[callee]).graph
    return graph, dict(zip(graph.find_nodes(op="placeholder"), node.args[first:]))


def _nodes_in(arguments: Any) -> list[Node]:
    return [x for x in pytree.tree_leaves(arguments) if isinstance(x, Node)]


def _written(node: Node) -> list[Node]:
    if region := _region(node):
        return _nodes_in([region[1][inner] for inner in written_inputs(region[0])])
    if not isinstance(node.target, OpOverload) or node.target in WRITE_NOTHING:
        return []
    schema, names = schema_of(node.target), []
    if schema.is_mutable:
        names = [p.name for p in schema.arguments if p.alias_info and p.alias_info.is_write]
    elif "norm" in schema.name and "backward" not in schema.name and "functional" not in schema.name:
        names = ["running_mean", "running_var"] * any(map(arguments_of(node).get, _UPDATES_STATISTICS))
    return _nodes_in([arguments_of(node).get(name) for name in names])


def _sources(node: Node) -> list[Node]:
    """The nodes that this one may be, or be a view of."""
    if node.target is operator.getitem and (region := _region(node.args[0])):
        pending, seen = _nodes_in(pytree.tree_leaves(region[0].output_node().args)[node.args[1]]), set()
        while pending:
            seen.add(inner := pending.pop())
            pending += set(_sources(inner)) - seen
        return _nodes_in([region[1].get(inner) for inner in seen])
    if node.target is operator.getitem:
        return node.all_input_nodes[:1]
    if not isinstance(node.target, OpOverload):
        return []
    names = [parameter.name for parameter in schema_of(node.target).arguments if parameter.alias_info]
    if names:
        found = _nodes_in([arguments_of(node).get(name) for name in names])
    else:
        found = node.all_input_nodes * has_trait(op_name(node.target), Trait.MAY_RETURN_INPUT)
    is_conversion = op_name(node.target).startswith("aten.to.")
    return [x for x in found if not is_conversion or x.meta["val"].dtype is node.meta["val"].dtype]
