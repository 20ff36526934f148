"""A captured graph with its signature, whether it comes from `torch.export` or from tracing."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, Node

from torchopt._compat.export import export_config, is_traceable_wrapper_subclass, stored_guards
from torchopt._importers.refusal import CannotImport, refusing
from torchopt._importers.source_lines import traceback_stack

_HELD = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


class Program(NamedTuple):
    graph: Graph
    arguments: list[Node]  # the placeholders for the leaves of the call
    constants: dict[Node, Any]  # those among them that capture has fixed
    held: dict[Node, tuple[str, torch.Tensor]]  # the placeholders for the model's own tensors
    updates: dict[int, Node]  # outputs that are the new value of a placeholder, by position
    in_spec: Any
    out_spec: Any  # None if the results are flat
    ranges: dict[Any, Any]  # of each symbol
    stored_guards: list[str] = []
    argument_names: list[str] = []
    unsaved: Collection[str] = ()  # the names of held tensors that a checkpoint lacks


def calls_in(graph: Graph) -> Iterator[Node]:
    """Those in the graphs of higher-order ops too."""
    for node in graph.nodes:
        if node.op == "call_function":
            yield node
        elif node.op == "get_attr" and isinstance(inner := attribute_of(node), torch.fx.GraphModule):
            yield from calls_in(inner.graph)


def attribute_of(node: Node) -> Any:
    found = node.graph.owning_module
    for name in node.target.split("."):
        found = getattr(found, name)
    return found


def stack_of(node: Node) -> list[Any]:
    return traceback_stack(node.meta.get("stack_trace") or "")


def from_exported(exported: Any) -> Program:
    """`exported` stays as it was."""
    guards, names = stored_guards(exported), exported.module_call_graph[0].signature.forward_arg_names
    if any(map(is_traceable_wrapper_subclass, [*exported.state_dict.values(), *exported.constants.values()])):
        with (
            refusing("cannot take the model's tensor subclasses apart"),
            export_config.patch(enable_auto_functionalized_v2_for_export=False),
        ):
            exported = exported.run_decompositions({})
    signature, tensors = exported.graph_signature, {**exported.constants, **exported.state_dict}
    inputs = list(zip(signature.input_specs, exported.graph.find_nodes(op="placeholder")))
    for spec, _ in inputs:
        if spec.kind is InputKind.TOKEN:
            effect = next(node for node in calls_in(exported.graph) if "with_effects" in str(node.target))
            raise CannotImport(f"cannot import `{effect.args[1]}`, which has a side effect", stack_of(effect))
        if spec.kind is InputKind.CUSTOM_OBJ:
            raise CannotImport(f"cannot import `{spec.target}`, an object whose data is opaque")
    by_name = {spec.target or spec.arg.name: node for spec, node in inputs}
    outputs = signature.output_specs
    has_gradients = any(spec.kind not in (*_UPDATES, OutputKind.USER_OUTPUT) for spec in outputs)
    return Program(
        exported.graph,
        [node for spec, node in inputs if spec.kind is InputKind.USER_INPUT],
        {node: spec.arg.value for spec, node in inputs if isinstance(spec.arg, ConstantArgument)},
        {node: (spec.target, tensors[spec.target]) for spec, node in inputs if spec.kind in _HELD},
        {at: by_name[spec.target] for at, spec in enumerate(outputs) if spec.kind in _UPDATES},
        exported.call_spec.in_spec,
        None if has_gradients else exported.call_spec.out_spec,
        exported.range_constraints,
        guards,
        names or [],
        exported.constants.keys(),
    )
