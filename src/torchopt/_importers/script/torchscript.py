"""Imports a TorchScript module or function as object-graph IR."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from torchopt._compat.pytorch import (
    ScriptObject,
    has_script_hooks,
    has_script_method,
    script_class_name,
    script_method,
    script_object,
)
from torchopt._core.facts.types import Type
from torchopt._core.ir.bindings import ir, new_context
from torchopt._core.ir.graph import Attr, Block, Location, Op, Operand
from torchopt._core.ir.writer import write_module
from torchopt._importers import tensors
from torchopt._importers.examples import Call
from torchopt._importers.refusal import CannotImport
from torchopt._importers.script.packed_weights import unpacked
from torchopt._importers.script.script_graphs import GraphImporter, all_nodes, with_functions_inlined
from torchopt._importers.script.script_values import (
    TENSOR,
    Emitter,
    convert_type,
    is_packed_weight,
    object_type,
    quoted,
)
from torchopt._importers.tensors import default_dtype_attribute
from torchopt._importers.verification import verified

_PRIVATE = {"isPrivate": Attr("unit")}


def import_script_module(
    program: Any, placeholders: Sequence[Any] | Mapping[str, Call], source: torch.nn.Module | None = None
) -> Any:
    """The native module for a ScriptModule or ScriptFunction.

    `placeholders` has the arguments of `forward`, or a `Call` for each method to export. Each tensor in them becomes
    an argument, and all else a constant. `source` is the module that was scripted: scripting duplicates a submodule
    that has two parents, and `source` tells which were one.
    """
    calls = placeholders if isinstance(placeholders, Mapping) else {"forward": Call(placeholders)}
    with new_context() as context, ir.Location.unknown():
        root = _ProgramImporter(program, calls).run(source)
        root.attributes |= default_dtype_attribute()
        return verified(write_module(root, context))


class _Class:
    """The members of a TorchScript class that the program uses."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attributes: dict[str, Any] = {}
        self.methods: dict[str, dict[str, Any]] = {}


class _ProgramImporter:
    def __init__(self, program: Any, calls: Mapping[str, Call]) -> None:
        self.program = program
        self.calls = calls
        self.is_function = isinstance(program, torch.jit.ScriptFunction)
        modules = [] if self.is_function else [script_object(module) for module in program.modules()]
        self.instances = {script_class_name(module): module for module in modules}
        self.classes: dict[str, _Class] = {}
        self.root = self.class_named(program.qualified_name if self.is_function else next(iter(self.instances)))
        self.top = Emitter(Block(), ir.Location.unknown())
        self.locations: dict[str, Location] = {}

    def run(self, source: torch.nn.Module | None) -> Op:
        if not self.is_function and has_script_hooks(self.program):
            raise CannotImport(
                "cannot import the forward hooks of the outermost module from TorchScript",
                help="wrap the module in another one, or export it",
            )
        for name, call in self.calls.items():
            self.import_entry(name, call)
        objects = _ObjectEmitter(self, source)
        objects.instantiate(self.root, None if self.is_function else script_object(self.program), "")
        self.refuse_written_overlaps(objects.tensors)
        for class_ in self.classes.values():
            self.declare(class_)
        for op in objects.block:
            op.detach()
            self.top.block.insert(op)
        name = self.program.name if self.is_function else self.program.original_name
        return Op("builtin.module", [], (), self.top.loc, {"torch.debug_module_name": name}, [self.top.block])

    def class_named(self, name: str) -> _Class:
        return self.classes.setdefault(name, _Class(name))

    def is_module(self, script_type: Any) -> bool:
        return script_type.kind() == "ClassType" and script_type.qualified_name() in self.instances

    def use_attribute(self, owner: Any, name: str, script_type: Any) -> None:
        if owner.kind() != "ClassType":
            raise CannotImport(f"cannot read the attribute `{name}` through the type `{owner.annotation_str}`")
        self.class_named(owner.qualified_name()).attributes.setdefault(name, script_type)

    def use_method(self, owner: Any, name: str) -> tuple[str, Sequence[Type]]:
        class_ = self.class_named(owner.qualified_name())
        graph = script_method(self.instances[class_.name], name).graph
        parameters = [convert_type(value.type()) for value in graph.inputs()]
        if class_ is self.root and name in self.calls:
            name += ".called"  # the exported method has a signature of its own
        if name not in class_.methods:
            out = Emitter(Block(parameters), None)
            self.define_method(class_, name, graph, out.block.arguments, out, _PRIVATE)
        return name, parameters[1:]

    def entry(self, name: str) -> Any:
        if self.is_function:
            return self.program
        if not has_script_method(self.program, name) and has_script_method(self.program, f"{name}__0"):
            name += "__0"  # an overloaded method, as in `nn.LSTM`, whose first overload takes plain tensors
        if not has_script_method(self.program, name):
            raise CannotImport(
                f"the TorchScript module has no method `{name}`", help="mark methods with `@torch.jit.export`"
            )
        return script_method(script_object(self.program), name)

    def import_entry(self, name: str, call: Call) -> None:
        entry = self.entry(name)
        out = Emitter(Block([object_type(self.root.name)]), None)
        bounds: list[dict[str, Attr]] = [{}]

        def to_argument(tensor: Any) -> Operand:
            bounds.append({"torch.type_bound": Attr(tensors.type_for(tensor).text)})
            return out.block.add_argument(TENSOR)

        args, kwargs, *_ = (Call(call.tensors()) if call.is_flat else call).map(to_argument)
        arguments = [] if self.is_function else [out.block.arguments[0]]
        parameters = entry.schema.arguments[len(arguments) :]
        for parameter, value in zip(parameters, _bind(name, parameters, args, kwargs)):
            arguments.append(out.cast(out.value(value, parameter.type, parameter.name), convert_type(parameter.type)))
        function = self.define_method(self.root, name, entry.graph, arguments, out, {})
        function.attributes |= {"arg_attrs": bounds, **call.attributes()}

    def define_method(
        self, class_: _Class, name: str, graph: Any, arguments: list[Operand], out: Emitter, flags: dict[str, Attr]
    ) -> Op:
        symbol = f"{class_.name}.{name}"
        class_.methods[name] = {"name": name, "function": Attr(f"@{quoted(symbol)}"), **flags}
        graph = with_functions_inlined(graph, self)
        importer = GraphImporter(self, self.locations)
        lines = (importer.location(node) for node in graph.nodes() if node.kind() != "prim::Constant")
        start = out.loc = next(filter(None, lines), self.top.loc)
        importer.import_body(graph, arguments, out)
        attributes = {"sym_name": symbol, "sym_visibility": "private"}
        return self.top.block.insert(Op("func.func", [], (), start, attributes, [out.block]))

    def declare(self, class_: _Class) -> None:
        body = Emitter(Block(), self.top.loc)
        for name, script_type in class_.attributes.items():
            body.emit("torch.attr", attributes={"name": name, "type": Attr(convert_type(script_type).text), **_PRIVATE})
        for method in class_.methods.values():
            body.emit("torch.method", attributes=method)
        body.emit("torch.class_type_terminator")
        self.top.emit("torch.class_type", attributes={"sym_name": class_.name}, regions=[body.block])

    def refuse_written_overlaps(self, named: Mapping[str, torch.Tensor]) -> None:
        """Different views of one storage become separate literals, which is right only while nothing writes them."""
        pairs = tensors.overlapping(named)
        for name in self.calls if pairs else ():
            graph = self.entry(name).inlined_graph
            aliases = graph.alias_db()
            reads = [node.output() for node in all_nodes(graph) if node.kind() == "prim::GetAttr"]
            if any(aliases.has_writers(value) for value in reads if not self.is_module(value.type())):
                raise tensors.refuse_written_overlap(*pairs[0])


def _bind(method: str, parameters: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    names = [parameter.name for parameter in parameters]
    signature = f"`{method}({', '.join(names)})`"
    if len(args) > len(names):
        raise CannotImport(f"{signature} cannot take {len(args)} arguments")
    if unknown := kwargs.keys() - names[len(args) :]:
        raise CannotImport(f"{signature} cannot take the keyword argument `{min(unknown)}`")
    for parameter in parameters[len(args) :]:
        if parameter.name not in kwargs and not parameter.has_default_value():
            raise CannotImport(f"{signature} needs an example for `{parameter.name}`")
    return list(args) + [kwargs.get(parameter.name, parameter.default_value) for parameter in parameters[len(args) :]]


class _ObjectEmitter(Emitter):
    """Emits the objects and what their slots hold, each tensor and each module once."""

    def __init__(self, importer: _ProgramImporter, source: torch.nn.Module | None) -> None:
        super().__init__(Block(), importer.top.loc)
        self.importer = importer
        self.sources = {} if source is None else dict(source.named_modules(remove_duplicate=False))
        self.known: dict[Hashable, Operand] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.alive: list[Any] = []  # what `known` has by address must not be freed

    def tensor(self, tensor: torch.Tensor, name: str) -> Operand:
        key = tensors.identity(tensor)
        if key not in self.known:
            self.alive.append(tensor)
            self.known[key], self.tensors[name] = super().tensor(tensor, name), tensor
        return self.known[key]

    def object(self, value: Any, script_type: Any, name: str) -> Operand:
        class_name = script_type.qualified_name()
        if is_packed_weight(script_type):
            return unpacked(self, value, name)
        if class_name.startswith("__torch__.torch.classes."):
            raise CannotImport(f"cannot import `{name}`: the data of a `{script_type.name()}` is opaque")
        key = class_name, id(self.sources[name]) if name in self.sources else _address(value)
        if key not in self.known:
            self.alive.append(value)
            self.known[key] = self.instantiate(self.importer.class_named(class_name), value, f"{name}.")
        return self.known[key]

    def instantiate(self, class_: _Class, instance: Any, prefix: str) -> Operand:
        slots = Emitter(Block(), self.loc)
        for name, script_type in class_.attributes.items():
            try:
                held = instance.getattr(name) if isinstance(instance, torch.ScriptObject) else getattr(instance, name)
            except (RuntimeError, AttributeError) as error:
                raise CannotImport(f"cannot read the attribute `{prefix}{name}`: {error}") from None
            slots.emit("torch.slot", [self.value(held, script_type, prefix + name)], attributes={"name": name})
        slots.emit("torch.nn_module_terminator")
        return self.emit("torch.nn_module", [], [object_type(class_.name)], regions=[slots.block]).result


def _address(instance: Any) -> int:
    """Each read of a submodule gives a new wrapper, whose hash is the module's address."""
    return hash(instance) if isinstance(instance, ScriptObject) else id(instance)
