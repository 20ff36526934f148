"""Turns Python code into a graph of aten ops, by running it on fake tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx

from torchopt._compat.export import detect_fake_mode
from torchopt._compat.pytorch import pytree
from torchopt._importers.export.program import attribute_of


def traced(function: Callable[..., Any], examples: Sequence[Any], **options: Any) -> Graph:
    """`function` takes the examples one by one, and the graph returns the leaves of its result."""
    mode = detect_fake_mode(examples)
    allowed, mode.allow_non_fake_inputs = mode.allow_non_fake_inputs, True
    try:
        with mode:
            return make_fx(lambda *values: pytree.tree_leaves(function(*values)), **options)(*examples).graph
    finally:
        mode.allow_non_fake_inputs = allowed


def traced_call(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Graph, list[Node]]:
    """The graph of a call on nodes, and the nodes that its placeholders stand for."""
    leaves = dict.fromkeys(x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Node))
    inputs = [x for x in leaves if x.op != "get_attr" or isinstance(x.meta.get("val"), torch.Tensor)]

    def run(*examples: Any) -> Any:
        values = dict(zip(inputs, examples))
        given, named = torch.fx.map_arg((args, kwargs), lambda x: values[x] if x in values else attribute_of(x))
        return function(*pytree.tree_map(lambda x: x, given), **named)

    return traced(run, pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, [x.meta["val"] for x in inputs])), inputs
