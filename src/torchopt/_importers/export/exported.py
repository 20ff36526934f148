"""Imports a `torch.export` program as a function on value tensors."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from torchopt._compat.export import export_config, fx_importer, rewrite_as_strided
from torchopt._compat.pytorch import HigherOrderOperator, OpOverload, schema_of
from torchopt._importers import tensors
from torchopt._importers.export.fx_nodes import NodeImporter, TypesAndLocations
from torchopt._importers.refusal import CannotImport, refusing
from torchopt._importers.source_lines import traceback_stack
from torchopt._importers.structure import arguments_attribute, results_attribute
from torchopt._importers.verification import verified
from torchopt._ir.bindings import ir, new_context

aten = torch.ops.aten
_HELD = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_STATE_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_PURE_HIGHER_ORDER = ("cond", "while_loop", "scan", "map_impl", "wrap_with_set_grad_enabled")
# Their schemas do not say that they write the running statistics when this argument is true.
_UPDATES_STATISTICS = ("training", "use_input_stats")


def import_exported_program(program: Any, name: str = "ExportedProgram", checks: Any = None) -> Any:
    """The native module for an ExportedProgram, which stays as it was.

    `checks` is a graph of assertions on the tensor arguments, which `forward` runs first.
    """
    if any(map(_needs_retracing, _calls(program.graph_module))):
        with (
            refusing("PyTorch cannot make the exported program functional"),
            export_config.patch(enable_auto_functionalized_v2_for_export=False),
        ):
            program = program.run_decompositions({})
        _resolve_strides(program)
    with new_context() as context, ir.Location.unknown():
        library = fx_importer.FxImporter(context=context)
        library.module.operation.attributes["torch.debug_module_name"] = ir.StringAttr.get(name)
        with ir.InsertionPoint(library.module.body):
            _ProgramImporter(program, library, checks).run()
        return verified(library.module)


def _calls(module: Any) -> Iterator[Node]:
    for inner in module.modules():
        if isinstance(inner, torch.fx.GraphModule):
            yield from (node for node in inner.graph.nodes if node.op == "call_function")


def _needs_retracing(node: Node) -> bool:
    """Retracing turns writes into values. It takes as long as the export did and splits some ops, so most skip it."""
    target = node.target
    if isinstance(target, HigherOrderOperator):
        return bool(node.args[2]) if target.name() == "wrap_with_autocast" else target.name() not in _PURE_HIGHER_ORDER
    if not isinstance(target, OpOverload):
        return "autocast" in getattr(target, "__name__", "") or "grad" in getattr(target, "__name__", "")
    given = dict(zip((parameter.name for parameter in schema_of(target).arguments), node.args)) | node.kwargs
    if given.get("running_mean") is not None and any(given.get(flag) for flag in _UPDATES_STATISTICS):
        return True
    return target is aten.as_strided.default or (schema_of(target).is_mutable and target is not aten.detach_.default)


def _resolve_strides(program: Any) -> None:
    """Value tensors have no strides, so `as_strided` becomes indexing while they are still known."""
    for node in _calls(program.graph_module):
        if node.target is aten.as_strided.default:
            try:
                rewrite_as_strided(node.graph)
            except (ValueError, NotImplementedError) as error:
                stack = traceback_stack(node.meta.get("stack_trace") or "")
                raise CannotImport(f"cannot import `as_strided`: {error}", stack) from None


class _ProgramImporter:
    def __init__(self, program: Any, library: Any, checks: Any) -> None:
        self.checks = checks
        self.program = program
        self.library = library
        self.types = TypesAndLocations(ir.Context.current)
        self.signature = signature = program.graph_signature
        self.inputs = list(zip(signature.input_specs, program.graph.find_nodes(op="placeholder")))
        held = {**program.constants, **program.state_dict}
        self.held = {spec.target: held[spec.target] for spec in signature.input_specs if spec.kind in _HELD}
        written = {spec.target for spec in signature.output_specs if spec.kind in _STATE_UPDATES}
        self.state = [name for name in self.held if name in written]
        self.literals: dict[Hashable, Any] = {}

    def run(self) -> None:
        self.refuse_unsupported()
        loc = next(filter(None, map(self.types.get_node_location, self.program.graph.nodes)), ir.Location.unknown())
        with loc:
            self.import_forward(loc)
            if self.state:
                function, nodes = self.new_function("initial_state")
                with ir.InsertionPoint(nodes.block):
                    _finish(function, [nodes.constant(self.held[name], name) for name in self.state])

    def refuse_unsupported(self) -> None:
        for spec, _ in self.inputs:
            if spec.kind is InputKind.TOKEN:
                effects = [node for node in _calls(self.program.graph_module) if "with_effects" in str(node.target)]
                stack = traceback_stack(effects[0].meta.get("stack_trace") or "")
                raise CannotImport(f"cannot import `{effects[0].args[1]}`, which has a side effect", stack)
            if spec.kind is InputKind.CUSTOM_OBJ:
                raise CannotImport(f"cannot import `{spec.target}`, an object whose data is opaque")
        used = {spec.target for spec, node in self.inputs if node.users}
        live = {name: tensor for name, tensor in self.held.items() if name in used or name in self.state}
        for name in self.state:
            for other, tensor in live.items():
                if other != name and tensors.overlapping({name: live[name], other: tensor}):
                    raise tensors.refuse_written_overlap(name, other)

    def new_function(self, name: str) -> tuple[Any, NodeImporter]:
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get([], [])),
        }
        function = ir.Operation.create("func.func", attributes=attributes, regions=1)
        return function, NodeImporter(self.library, self.types, ir.Block.create_at_start(function.regions[0]))

    def import_forward(self, loc: Any) -> None:
        function, nodes = self.new_function("forward")
        outputs = self.signature.output_specs
        written = {spec.target for spec in outputs if spec.kind is OutputKind.USER_INPUT_MUTATION}
        values: dict[Node, Any] = {}
        mutable = {}
        with ir.InsertionPoint(nodes.block):
            for spec, node in self.inputs:
                if isinstance(spec.arg, ConstantArgument):
                    values[node] = partial(nodes.constant, spec.arg.value)
                elif spec.kind is InputKind.USER_INPUT:
                    is_written = spec.arg.name in written
                    values[node] = nodes.block.add_argument(self.types.node_val_to_type(node, mutable=is_written), loc)
                    if is_written:
                        mutable[spec.arg.name] = values[node]
                        values[node] = nodes.emit("copy.to_vtensor", [values[node]], self.types.node_val_to_type(node))
            if self.checks is not None:
                arguments = [value for node, value in values.items() if isinstance(node.meta.get("val"), torch.Tensor)]
                nodes.import_graph(self.checks, arguments, loc)
            for spec, node in self.inputs:
                if spec.target in self.state:
                    values[node] = nodes.block.add_argument(self.types.node_val_to_type(node), loc)
                elif spec.kind in _HELD:
                    values[node] = partial(self.literal, nodes, spec.target)
            results = nodes.import_graph(self.program.graph, [values[node] for _, node in self.inputs], loc)
            by_kind = list(zip(outputs, results))
            for spec, value in by_kind:
                if spec.kind is OutputKind.USER_INPUT_MUTATION:
                    where = value.owner.location if isinstance(value, ir.OpResult) else loc
                    ir.Operation.create("torch.overwrite.tensor.contents", [], [value, mutable[spec.target]], loc=where)
            returned = [value for spec, value in by_kind if spec.kind is OutputKind.USER_OUTPUT and value is not None]
            updates = {spec.target: value for spec, value in by_kind if spec.kind in _STATE_UPDATES}
            with nodes.last_location:
                _finish(function, returned + [updates[name] for name in self.state])
        self.describe(function, [value is not None for spec, value in by_kind if spec.kind is OutputKind.USER_OUTPUT])

    def describe(self, function: Any, is_result: list[bool]) -> None:
        given = [spec.arg for spec, _ in self.inputs if spec.kind is InputKind.USER_INPUT]
        in_spec, out_spec = self.program.call_spec
        texts = arguments_attribute(in_spec, [not isinstance(argument, ConstantArgument) for argument in given])
        for name, text in (texts | results_attribute(out_spec, is_result)).items():
            function.attributes[name] = ir.StringAttr.get(text)
        if self.state:
            function.attributes["torchopt.state"] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, self.state)))

    def literal(self, nodes: NodeImporter, name: str) -> Any:
        key = tensors.identity(self.held[name])
        if key not in self.literals:
            self.literals[key] = nodes.constant(self.held[name], name)
        return self.literals[key]


def _finish(function: Any, results: list[Any]) -> None:
    ir.Operation.create("func.return", [], results)
    type_of = operator.attrgetter("type")
    arguments = function.regions[0].blocks[0].arguments
    signature = ir.FunctionType.get(list(map(type_of, arguments)), list(map(type_of, results)))
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
