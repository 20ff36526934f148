"""One TorchScript graph as the body of a function."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import torch

from torchopt._compat.pytorch import ScriptNoneType, inline_script_calls, inline_script_forks
from torchopt._core.facts import types
from torchopt._core.facts.types import Type
from torchopt._core.ir.graph import Block, Location, Operand, Value, type_of
from torchopt._importers.overloads import overload_for_number
from torchopt._importers.refusal import CannotImport
from torchopt._importers.script.packed_weights import import_quantized_op
from torchopt._importers.script.script_values import Emitter, convert_type
from torchopt._importers.source_lines import location_of, script_stack

# Node kinds of our own, which PyTorch's inliner leaves alone.
_METHOD_CALL, _CALL_START, _CALL_END = "torchopt::method_call", "torchopt::call_start", "torchopt::call_end"
_SCHEMA_NAME = re.compile(r"(\w+)::([\w.]+)\(")
_WITHOUT_EFFECT_ON_RESULTS = frozenset({"aten::warn", "aten::set_grad_enabled"})
# Context managers that change no result.
_INERT_CLASSES = ("torch.autograd.grad_mode.no_grad", "torch.autograd.profiler.record_function")


class Classes(Protocol):
    """Learns which attributes and methods a graph uses."""

    def is_module(self, script_type: Any) -> bool: ...

    def use_attribute(self, owner: Any, name: str, script_type: Any) -> None: ...

    def use_method(self, owner: Any, name: str) -> tuple[str, Sequence[Type]]:
        """The name to call it by, and its parameters' types after `self`."""


def all_nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from all_nodes(inner)


def with_functions_inlined(graph: Any, classes: Classes) -> Any:
    """A copy in which only calls of modules' methods remain. Python cannot reach a loaded file's other callees."""
    graph = graph.copy()
    inline_script_forks(graph)
    while calls := [node for node in all_nodes(graph) if _is_call(node)]:
        for call in calls:
            _prepare_call(graph, call, classes)
        inline_script_calls(graph)
        for node in all_nodes(graph):
            if node.kind() in ("prim::CallFunction", "prim::CallMethod"):
                raise CannotImport("cannot tell which code this call runs", script_stack(node.sourceRange()))
    return graph


def _is_call(node: Any) -> bool:
    kind = node.kind()
    if kind in ("prim::Enter", "prim::Exit"):
        return not _is_inert(node.inputsAt(0).type())
    return kind in ("prim::CallFunction", "prim::CallMethod")


def _is_inert(script_type: Any) -> bool:
    if script_type.kind() != "ClassType":
        return False
    return re.sub(r"___torch_mangle_\d+\.", "", script_type.qualified_name()).endswith(_INERT_CLASSES)


def _prepare_call(graph: Any, call: Any, classes: Classes) -> None:
    def insert(kind: str, inputs: Sequence[Any] = (), outputs: int = 0) -> Any:
        node = graph.create(kind, list(inputs), outputs).insertBefore(call)
        node.copyMetadata(call)
        return node

    kind, inputs = call.kind(), list(call.inputs())
    if kind == "prim::CallMethod" and _is_inert(inputs[0].type()):
        new = insert("prim::Constant", outputs=1)
    elif kind == "prim::CallMethod" and classes.is_module(inputs[0].type()):
        new = insert(_METHOD_CALL, inputs, 1).s_("name", call.s("name"))
    elif kind in ("prim::Enter", "prim::Exit"):
        if inputs[0].type().name() == "autocast":
            message = "cannot import an `autocast` region from TorchScript"
            raise CannotImport(message, script_stack(inputs[0].node().sourceRange()), help='use capture="export"')
        if kind == "prim::Exit":
            inputs += 3 * [insert("prim::Constant", outputs=1).output().setType(ScriptNoneType.get())]
        new = insert("prim::CallMethod", inputs, 1).s_("name", f"__{kind.removeprefix('prim::').lower()}__")
    else:
        # The inliner forgets the call's line, so fence in what it leaves.
        insert(_CALL_START)
        insert(_CALL_END).moveAfter(call)
        return
    call.output().replaceAllUsesWith(new.output().setType(call.output().type()))
    call.destroy()


class GraphImporter:
    """Imports the nodes of a graph that `with_functions_inlined` has made."""

    def __init__(self, classes: Classes, locations: dict[str, Location]) -> None:
        self.classes = classes
        self.locations = locations
        self.values: dict[int, Operand] = {}
        self.callers: list[Location] = []

    def import_body(self, graph: Any, arguments: Sequence[Operand], out: Emitter) -> None:
        (result,) = self.import_block(graph, arguments, out)
        out.emit("func.return", [out.cast(result, convert_type(next(graph.outputs()).type()))])

    def import_block(self, block: Any, arguments: Sequence[Operand], out: Emitter) -> list[Operand]:
        self.define(block.inputs(), arguments)
        for node in block.nodes():
            out.loc = self.location(node) or out.loc
            try:
                self.define(node.outputs(), self.import_node(node, out))
            except CannotImport as refusal:
                if refusal.diagnostic.frames:
                    raise
                raise CannotImport(str(refusal), script_stack(node.sourceRange())) from None
        return [self.values[value.unique()] for value in block.outputs()]

    def define(self, script_values: Any, operands: Sequence[Operand]) -> None:
        self.values.update((value.unique(), operand) for value, operand in zip(script_values, operands))

    def location(self, node: Any) -> Location:
        text = node.sourceRange()
        if text not in self.locations:
            stack = script_stack(text)
            self.locations[text] = location_of(stack) if stack else None
        own = self.locations[text]
        caller = self.callers[-1] if self.callers else None
        return (own, caller) if own and caller else own or caller

    def import_node(self, node: Any, out: Emitter) -> Sequence[Operand]:
        kind = node.kind()
        if kind == _CALL_START:
            self.callers.append(out.loc)
        elif kind == _CALL_END:
            self.callers.pop()
        if kind in (_CALL_START, _CALL_END) or kind in _WITHOUT_EFFECT_ON_RESULTS:
            return []
        if kind == "prim::Constant":
            return [_constant(node, out)]
        subject = node.output() if kind == "prim::CreateObject" else node.inputsAt(0) if node.inputsSize() else None
        if subject is not None and _is_inert(subject.type()):
            return [None] * node.outputsSize()
        operands = [self.values[value.unique()] for value in node.inputs()]
        results = [convert_type(value.type()) for value in node.outputs()]
        if kind in ("prim::ListConstruct", "prim::TupleConstruct", "prim::DictConstruct"):
            return [out.container(results[0], operands)]
        if kind in ("prim::GetAttr", "prim::SetAttr", _METHOD_CALL):
            return self.import_member_use(node, operands, results, out)
        if kind == "prim::If":
            return self.import_if(node, operands, results, out)
        if kind == "prim::Loop":
            return self.import_loop(node, operands, results, out)
        if kind == "prim::PythonOp":
            return self.import_python_call(node, operands, results, out)
        if kind in ("prim::EnumValue", "prim::unchecked_cast"):
            return [out.cast(operands[0], results[0])]
        if kind == "prim::isinstance" and node.inputsAt(0).type().kind() in (
            "TensorType",
            "ListType",
        ):  # after inlining
            return [any(node.inputsAt(0).type().isSubtypeOf(each) for each in node.tys("types"))]
        if kind == "prim::isinstance" and _tests_for_presence(node):
            return out.emit("torch.aten.__isnot__", [operands[0], None], results).results
        if kind.startswith("quantized::") and (result := import_quantized_op(out, kind.partition("::")[2], operands)):
            return [result]
        name = _with_numbers(_op_name(node, operands), node, operands, out)
        return out.emit("torch." + name, operands, results).results

    def import_member_use(self, node: Any, operands: list[Operand], results: list[Type], out: Emitter) -> list[Value]:
        owner, name = node.inputsAt(0).type(), node.s("name")
        if node.kind() == _METHOD_CALL:
            name, parameters = self.classes.use_method(owner, name)
            operands[1:] = map(out.cast, operands[1:], parameters)
            return out.emit("torch.prim.CallMethod", operands, results, {"name": name}).results
        if node.kind() == "prim::GetAttr":
            self.classes.use_attribute(owner, name, node.output().type())
        return out.emit("torch." + node.kind().replace("::", "."), operands, results, {"name": name}).results

    def import_python_call(
        self, node: Any, operands: list[Operand], results: list[Type], out: Emitter
    ) -> list[Operand]:
        """A trace keeps the ops of an `autograd.Function`'s forward in a graph of their own."""
        if not node.hasAttribute("Subgraph"):
            raise CannotImport(f"`{node.pyname()}` is left to Python, so its ops are unknown")
        inner = GraphImporter(self.classes, self.locations)
        inner.callers.append(out.loc)
        returned = inner.import_block(node.g("Subgraph"), operands, out)
        return [out.container(results[0], returned)] if results[0].kind == "tuple" else returned

    def import_if(self, node: Any, operands: list[Operand], results: list[Type], out: Emitter) -> list[Value]:
        regions = []
        for branch in node.blocks():
            inner = Emitter(Block(), out.loc)
            yielded = self.import_block(branch, [], inner)
            inner.emit("torch.prim.If.yield", list(map(inner.cast, yielded, results)))
            regions.append(inner.block)
        return out.emit("torch.prim.If", operands, results, regions=regions).results

    def import_loop(self, node: Any, operands: list[Operand], results: list[Type], out: Emitter) -> list[Value]:
        (body,) = node.blocks()
        carried = [convert_type(value.type()) for value in body.inputs()][1:]
        inner = Emitter(Block([types.INT, *carried]), out.loc)
        again, *yielded = self.import_block(body, inner.block.arguments, inner)
        inner.emit("torch.prim.Loop.condition", [again, *map(inner.cast, yielded, carried)])
        operands[2:] = map(out.cast, operands[2:], carried)
        loop = out.emit("torch.prim.Loop", operands, carried, regions=[inner.block])
        return list(map(out.cast, loop.results, results))


def _constant(node: Any, out: Emitter) -> Operand:
    output = node.output()
    if output.type().kind() == "FunctionType" or not output.uses():
        return None
    try:
        value = output.toIValue()
    except RuntimeError as error:
        raise CannotImport(f"cannot read a constant of type `{output.type()}`: {error}") from None
    if output.type().kind() == "TensorType" and not isinstance(value, torch.Tensor):
        return out.leaf(value, "constant")  # a trace's Python number in a tensor's place: see `_with_numbers`
    return out.cast(out.value(value, output.type(), "constant"), convert_type(output.type()))


def _tests_for_presence(node: Any) -> bool:
    """True for `isinstance(x, T)` where x is an `Optional[T]`."""
    tested = node.inputsAt(0).type()
    return tested.kind() == "OptionalType" and node.tys("types") == [tested.getElementType()]


def _with_numbers(name: str, node: Any, operands: list[Operand], out: Emitter) -> str:
    """The op to call where a trace has numbers in tensors' places. A plain tensor would promote differently."""
    places = [at for at, value in enumerate(node.inputs()) if value.type().kind() == "TensorType"]
    numbers = [at for at in places if type_of(operands[at]).kind in ("int", "float", "bool", "number")]
    if numbers == [1] and (other := overload_for_number(name)):
        return other
    is_true_division = name.startswith(("aten.div", "aten.true_divide")) and operands[2:] in ([], [None])
    for at in numbers:
        if is_true_division and type(operands[at]) in (int, bool):
            operands[at] = float(operands[at])  # it must not wrap around in the other operand's dtype
        operands[at] = out.number_as_tensor(operands[at], [operands[i] for i in places if i not in numbers])
    return name


def _op_name(node: Any, operands: list[Operand]) -> str:
    schema = _SCHEMA_NAME.match(node.schema())
    name = f"{schema[1]}.{schema[2]}" if schema else node.kind().replace("::", ".")
    return name.removesuffix("enum") + type_of(operands[0]).kind if name in ("aten.eq.enum", "aten.ne.enum") else name
