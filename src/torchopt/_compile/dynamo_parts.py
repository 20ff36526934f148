"""Splits a graph of `torch.compile` into the parts that we compile, and the calls that stay with PyTorch."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from torch import fx

from torchopt._compat.pytorch import HigherOrderOperator, pytree
from torchopt._importers.export.program import Program


class Part(NamedTuple):
    inputs: list[fx.Node]
    nodes: list[fx.Node]
    results: list[fx.Node]

    def program(self, module: fx.GraphModule) -> Program:
        graph, copies = fx.Graph(), {}
        for node in self.inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = dict(node.meta)
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in self.results])
        spec = pytree.tree_structure(((0,) * len(self.inputs), {}))
        arguments = [copies[node] for node in self.inputs]
        return Program(fx.GraphModule(module, graph).graph, arguments, {}, {}, {}, spec, None, {})


def is_compiled(node: fx.Node) -> bool:
    """False for what is free, and for what needs PyTorch's memory or its generator, or is there to raise."""
    if _is_free(node) or _reads_memory(node):
        return False
    if isinstance(node.target, HigherOrderOperator) and "rng" in node.target.name():
        return False
    return bool(node.users) and not str(node.target).startswith("aten._assert")


def leaves_the_cpu(node: fx.Node) -> bool:
    examples = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    return is_compiled(node) and any(isinstance(x, torch.Tensor) and x.device.type != "cpu" for x in examples)


def steps(graph: fx.Graph, eager: Collection[fx.Node]) -> list[fx.Node | Part]:
    """In an order in which they can run, with as few parts as that allows. `eager` must stay with PyTorch."""
    levels: dict[fx.Node, int] = {}  # PyTorch's calls have even ones, and the parts between them odd ones
    by_level: dict[int, list[fx.Node]] = defaultdict(list)
    for node in graph.nodes:
        level = max((levels[x] for x in node.all_input_nodes), default=0)
        if not _is_free(node):
            is_ours = is_compiled(node) and node not in eager
            level += level % 2 != is_ours
            by_level[level].append(node)
        levels[node] = level
    needed = set(_sources([graph.output_node()]))
    found: list[fx.Node | Part] = []
    for level, nodes in sorted(by_level.items(), reverse=True):
        if level % 2:
            found.append(part_of(nodes, needed))
        else:
            found += reversed(nodes)
        needed.update(_sources(nodes))
    return [step for step in reversed(found) if not isinstance(step, Part) or step.results]


def part_of(calls: list[fx.Node], needed: Collection[fx.Node]) -> Part:
    """The calls, and the views and sizes that lead to them. Its results are the tensors of `needed` calls."""
    inside, inputs = set(calls), set()
    waiting = [x for call in calls for x in call.all_input_nodes]
    while waiting:
        if (node := waiting.pop()) in inside:
            continue
        is_item = node.target is operator.getitem and not _is_free(node.args[0]) and node.args[0] not in inside
        if _is_free(node) and node.op != "placeholder" and not is_item:
            inside.add(node)
            waiting += node.all_input_nodes
        else:
            inputs.add(node)
    results = set()
    for call in (call for call in calls if call in needed):
        is_tuple = isinstance(call.meta.get("val"), tuple | list)
        results |= {item for item in call.users if item.meta.get("val") is not None} if is_tuple else {call}
    ordered = list(calls[0].graph.nodes)
    inputs |= {x for x in ordered if x.op == "placeholder" and isinstance(x.meta.get("val"), torch.SymInt)}
    return Part(*([node for node in ordered if node in chosen] for chosen in (inputs, inside | results, results)))


def _is_free(node: fx.Node) -> bool:
    """PyTorch expects a result to share the memory that it shares in eager mode, so it takes each view again."""
    if node.op != "call_function" or node.target is operator.getitem:
        return True
    if isinstance(node.meta.get("val"), torch.types.py_sym_types):
        return not (_reads_memory(node) or str(node.target).startswith(("aten._local_scalar_dense", "aten.item")))
    return getattr(node.target, "is_view", False) and not _reads_memory(node)


def _reads_memory(node: fx.Node) -> bool:
    """We take every input for contiguous, and only PyTorch knows how it really lies."""
    return str(node.target).startswith(("aten.as_strided", "aten.sym_stride", "aten.sym_storage_offset"))


def _sources(nodes: Iterable[fx.Node]) -> list[fx.Node]:
    """The nearest calls that are not free, from which these get their operands."""
    seen, waiting = set(), [x for node in nodes for x in node.all_input_nodes]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += node.all_input_nodes if _is_free(node) else []
    return [node for node in seen if not _is_free(node)]
