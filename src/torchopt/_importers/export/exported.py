"""Imports a captured program as the function `forward`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from torchopt._compat.export import sparse_encoding
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.facts.types import parse_type
from torchopt._core.ir.bindings import ir, new_context
from torchopt._core.ir.graph import Block, Op, Operand, Value
from torchopt._core.ir.import_attributes import EXACT_TYPES, WEIGHTS
from torchopt._core.ir.signature_attributes import INITIAL_STATE, STATE
from torchopt._core.ir.writer import write_module
from torchopt._core.safetensors import Layout
from torchopt._importers import tensors
from torchopt._importers.export.four_bit_weights import import_packed, is_four_bit_weight
from torchopt._importers.export.fx_memory import needs_memory, written_inputs
from torchopt._importers.export.fx_nodes import NodeImporter
from torchopt._importers.export.program import Program
from torchopt._importers.export.size_guards import Guard, GuardImporter
from torchopt._importers.refusal import finding
from torchopt._importers.structure import argument_attributes, results_attribute
from torchopt._importers.verification import verified


def import_program(
    program: Program,
    name: str,
    keeps_whole: Callable[[str], bool],
    guards: Sequence[Guard] = (),
    positional: Sequence[str] | None = None,
) -> tuple[Any, list[Diagnostic]]:
    """The native module, and what there is to say about it. `keeps_whole` names the custom ops not to trace.

    `positional` names the model's positional parameters, of which the program knows only those that were given.
    """
    with new_context() as context, ir.Location.unknown():
        importer, top = _ProgramImporter(program, keeps_whole), Block()
        top.insert(importer.forward(guards, program.argument_names if positional is None else positional))
        if importer.state:
            top.insert(importer.initial_state())
        attributes = {"torch.debug_module_name": name, **tensors.default_dtype_attribute()}
        attributes |= {EXACT_TYPES: True} if importer.nodes.has_been_mutable else {}
        attributes |= {WEIGHTS: importer.absent_weights()} if importer.nodes.absent else {}
        module = write_module(Op("builtin.module", [], (), None, attributes, [top]), context)
        return verified(module), importer.nodes.remarks


class _ProgramImporter:
    def __init__(self, program: Program, keeps_whole: Callable[[str], bool]) -> None:
        self.program = program
        self.written = written_inputs(program.graph) | set(program.updates.values())
        self.nodes = NodeImporter(Block(), needs_memory(program.graph), keeps_whole)
        self.loc = self.nodes.loc = next(filter(None, map(self.nodes.location_of, program.graph.nodes)), None)
        self.shared: dict[Hashable, Operand] = {}  # tied weights are one tensor
        keys = {tensors.identity(program.held[node][1]) for node in self.written & program.held.keys()}
        first = {tensors.identity(tensor): (name, tensor) for name, tensor in reversed(program.held.values())}
        self.state = {
            key: first[key] for _, tensor in program.held.values() if (key := tensors.identity(tensor)) in keys
        }
        live = {tensors.identity(tensor): (name, tensor) for node, (name, tensor) in program.held.items() if node.users}
        for key, (name, tensor) in self.state.items():
            for other, overlapped in (pair for other_key, pair in live.items() if other_key != key):
                if tensors.overlapping({name: tensor, other: overlapped}):
                    raise tensors.refuse_written_overlap(name, other)

    def forward(self, guards: Sequence[Guard], positional: Sequence[str]) -> Op:
        program, nodes, body = self.program, self.nodes, self.nodes.block
        arguments = {node: self.argument(node) for node in program.arguments if node not in program.constants}
        state = {key: body.add_argument(tensors.type_for(tensor)) for key, (_, tensor) in self.state.items()}
        values: dict[Node, Any] = {**program.constants}
        values |= {node: (nodes.as_own if nodes.mutable else nodes.as_value)(x) for node, x in arguments.items()}
        for key, (_, tensor) in self.state.items():
            self.shared[key] = nodes.as_own(state[key], tensors.memory_attributes(tensor))
        values |= {node: partial(self.held_tensor, node, *held) for node, held in program.held.items()}
        outputs = nodes.import_graph(
            program.graph, [values[node] for node in program.graph.find_nodes(op="placeholder")]
        )
        for at, node in program.updates.items():
            if node in arguments:
                nodes.create("torch.overwrite.tensor.contents", [nodes.as_value(outputs[at]), arguments[node]], ())
            else:
                self.shared[tensors.identity(program.held[node][1])] = outputs[at]
        results = [output for at, output in enumerate(outputs) if at not in program.updates]
        returned = [*(x for x in results if x is not None), *(self.shared[key] for key in self.state)]
        nodes.create("func.return", list(map(nodes.as_value, returned)), ())
        self.start_with_guards(arguments, guards)
        attributes: dict[str, Any] = {"sym_name": "forward"}
        constants = {at: program.constants[node] for at, node in enumerate(program.arguments) if node not in arguments}
        attributes |= argument_attributes(program.in_spec, constants, positional)
        if program.out_spec is not None:
            attributes |= results_attribute(program.out_spec, [x is not None for x in results])
        if self.state:
            attributes[STATE] = [name for name, _ in self.state.values()]
        return Op("func.func", [], (), self.loc, attributes, [body])

    def argument(self, node: Node) -> Value:
        example = node.meta.get("val")
        type_ = tensors.type_of_example(example, mutable=node in self.written)
        if isinstance(example, torch.Tensor) and example.layout is not torch.strided:
            type_ = parse_type(f"{type_.text[:-1]},{sparse_encoding(example)}>")
        return self.nodes.block.add_argument(type_)

    def start_with_guards(self, arguments: dict[Node, Value], guards: Sequence[Guard]) -> None:
        """They are built last, because tracing a custom op's body may add some."""
        nodes, body = self.nodes, self.nodes.block
        nodes.block, nodes.loc, first = Block(), self.loc, body.first
        GuardImporter(self.program, nodes, arguments).run(guards)
        for op in nodes.block:
            op.detach()
            body.insert(op, first)

    def held_tensor(self, node: Node, name: str, tensor: torch.Tensor) -> Operand:
        key = tensors.identity(tensor)
        if key not in self.shared and is_four_bit_weight(node, tensor):
            self.shared[key] = import_packed(self.nodes, name, tensor)
        elif key not in self.shared:
            if tensor.is_meta and node.users and name in self.program.unsaved:
                message = f"`{name}` is on the meta device and not in the `state_dict`, so no checkpoint will have it"
                help = "build the layer that computes it on the CPU, or save the tensor beside the checkpoint"
                self.nodes.remarks.append(finding("warning", message, help=help))
            self.shared[key] = self.nodes.tensor(tensor, name)
        return self.shared[key]

    def absent_weights(self) -> dict[str, Any]:
        """How a checkpoint has each tensor that is on the meta device."""
        names: dict[int, list[str]] = {}
        for name, tensor in self.program.held.values():
            names.setdefault(id(tensor), []).append(name)
        return {
            key: {"names": names.get(id(tensor), [key]), "dtype": Layout.of(tensors.dtype_of(tensor), ()).dtype}
            for key, tensor in self.nodes.absent.items()
        }

    def initial_state(self) -> Op:
        nodes = self.nodes
        nodes.block, nodes.loc = Block(), self.loc
        nodes.create("func.return", [nodes.literal(tensor, name) for name, tensor in self.state.values()], ())
        return Op("func.func", [], (), self.loc, {"sym_name": INITIAL_STATE}, [nodes.block])
