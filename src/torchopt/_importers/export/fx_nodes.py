"""Imports the nodes of an FX graph as Torch ops."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, Node

from torchopt._compat.export import python_kernel
from torchopt._compat.pytorch import HigherOrderOperator, OpOverload, pytree, schema_of
from torchopt._core.analysis.bindings import ASSERT, check_attributes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.facts import types
from torchopt._core.facts.records import record_of
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.types import TensorType, Type, parse_type, tensor_type
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Block, Device, Location, Op, Operand, TypedList, Value, type_of
from torchopt._core.ir.literals import LITERAL, round_to
from torchopt._core.ir.locations import in_layer
from torchopt._core.ir.weight_store import resource_name
from torchopt._importers.export import fx_control_flow, fx_scalars
from torchopt._importers.export.fx_memory import WRITE_NOTHING, arguments_of, needs_memory, op_name
from torchopt._importers.export.program import attribute_of, stack_of
from torchopt._importers.export.retracing import traced_call
from torchopt._importers.overloads import overload_for_number, overload_for_tensor
from torchopt._importers.refusal import CannotImport, finding, refusing
from torchopt._importers.source_lines import location_of
from torchopt._importers.tensors import DTYPES, elements_attribute, memory_attributes, type_of_example

aten = torch.ops.aten
# These speak to the tracer or the profiler. The types already say what the first one checks.
_HINTS = ("aten._assert_tensor_metadata", "aten.sym_constrain_range_for_size", "profiler.")
_ASSERTIONS = (aten._assert_scalar.default, aten._assert_async.msg, aten._assert_async.default)
_RENAMED = {
    aten.sym_size.int: aten.size.int, aten.sym_numel.default: aten.numel.default,
    aten._local_scalar_dense.default: aten.item.default, aten.lift_fresh.default: aten.lift_fresh_copy.default,
}  # fmt: skip
_SCALAR_KINDS = {"IntType": "int", "SymIntType": "int", "FloatType": "float", "BoolType": "bool"}
_LIST_ITEMS = {**_SCALAR_KINDS, "StringType": "str", "NumberType": "number"}
_ENUMS = {
    **{dtype: ours.code for dtype, ours in DTYPES.items()},
    **{getattr(torch, name): at for at, name in enumerate(["strided", "sparse_coo", "sparse_csr"])},
    **{
        getattr(torch, name): at
        for at, name in enumerate(["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"])
    },
}
_KEEP_OR_DEFINE = "name it in `backend_legal_ops` and lower it yourself, or give it a decomposition in a plugin"
_FACTOR_BY_LAYOUT = (torch.ops.aten._linalg_det.default, torch.ops.aten._linalg_slogdet.default)


class NodeImporter:
    """Appends ops to `block`. With `mutable`, every tensor is one. A node with several results has a tuple of them."""

    def __init__(self, block: Block, mutable: bool, keeps_whole: Callable[[str], bool]) -> None:
        self.block = block
        self.mutable = self.has_been_mutable = mutable
        self.keeps_whole = keeps_whole
        self.loc: Location = None
        self.values: dict[Node, Any] = {}
        self.remarks: list[Diagnostic] = []
        self.absent: dict[str, torch.Tensor] = {}  # those on the meta device, by the names of their resources
        self.locations: dict[str | None, Location] = {}

    def import_graph(self, graph: Graph, arguments: Sequence[Any]) -> list[Operand]:
        """Returns the leaves of the graph's output. An argument may be a function that makes its value."""
        outer, self.values = self.values, dict(zip(graph.find_nodes(op="placeholder"), arguments))
        try:
            for node in graph.nodes:
                if node.op == "call_function":
                    self.loc = self.location_of(node) or self.loc
                    self.values[node] = self.import_located(node)
            return [self.operand(x) for x in pytree.tree_leaves(graph.output_node().args)]
        finally:
            self.values = outer

    def location_of(self, node: Node) -> Location:
        text, layers = node.meta.get("stack_trace"), node.meta.get("nn_module_stack") or {}
        path = next((path for path, _class in reversed(layers.values())), "")
        if text not in self.locations:
            self.locations[text] = location_of(stack) if (stack := stack_of(node)) else None
        return in_layer(self.locations[text], _layer_path(path), ir.Context.current)

    def import_located(self, node: Node) -> Any:
        try:
            return self.import_call(node)
        except CannotImport as refusal:
            if refusal.diagnostic.frames:
                raise
            raise CannotImport(str(refusal), stack_of(node), help=refusal.diagnostic.help) from refusal.__cause__

    def import_call(self, node: Node) -> Any:
        target = node.target
        if target is operator.getitem:
            return self.items_of(node.args[0])[node.args[1]]
        if not node.users and isinstance(node.meta.get("val"), torch.types.py_sym_types):
            return None
        if isinstance(target, HigherOrderOperator):
            return tuple(fx_control_flow.import_higher_order(self, node))
        if not isinstance(target, OpOverload):
            return fx_scalars.import_python_call(self, target, node.args)
        if target in WRITE_NOTHING or (target is aten.detach.default and not self.mutable):
            return self.operand(node.args[0])
        if target in _ASSERTIONS:
            return self.import_assertion(node)
        name = op_name(target)
        if name.startswith(_HINTS):
            return None
        if "to_sparse" in name:
            self.remark_on_sparse("this sparse tensor", stack_of(node))
            return self.emit("aten.clone", [node.args[0], None], type_of_example(node.meta["val"], self.mutable))
        if target.namespace in ("aten", "prims") or find_schema(name):
            return self.import_op(node, _overload_for_scalars(node, _RENAMED.get(target, target)))
        return self.import_custom_op(node)

    def remark_on_sparse(self, what: str, stack: Sequence[Any] = ()) -> None:
        self.remarks.append(finding("remark", f"{what} is computed with as a dense one", stack))

    def items_of(self, node: Node) -> Sequence[Operand]:
        if type(whole := self.values[node]) is Value:
            results = [type_of_example(item, self.mutable) for item in node.meta["val"]]
            self.values[node] = tuple(self.create("torch.prim.ListUnpack", [whole], results).results)
        return self.values[node]

    def import_assertion(self, node: Node) -> None:
        condition, message = (*node.args, "an assertion of the model failed")[:2]
        if condition is not True and not fx_scalars.bounds_a_count(condition):
            holds = fx_scalars.converted(self, self.operand(condition), "bool")
            is_check = node.target is aten._assert_scalar.default
            self.create(ASSERT, [holds], (), check_attributes(message) if is_check else {"message": message})

    def import_op(self, node: Node, target: Any) -> Any:
        schema, example = schema_of(target), node.meta.get("val")
        given = dict(zip((p.name for p in schema.arguments), node.args)) | node.kwargs
        is_bool = isinstance(example, torch.Tensor) and example.dtype is torch.bool
        operands, keeps_bool = [], False
        for parameter in schema.arguments:
            argument = given.get(parameter.name, parameter.default_value)
            if parameter.type.kind() == "TensorType" and _is_number(argument):
                operands.append(self.wrapped_number(argument, node))
            elif (
                is_bool and "number" in str(parameter.type) and isinstance(_example_of(argument), bool | torch.SymBool)
            ):
                operands.append(self.operand(argument))  # `mask + True` stays bool, and `mask + 1` would not
                keeps_bool = True
            else:
                operands.append(self.operand(argument, parameter.type))
        if target in _FACTOR_BY_LAYOUT and not _example_of(node.args[0]).is_contiguous():
            matrix = _example_of(node.args[0])
            if not matrix.is_complex():  # our decomposition is that of the contiguous case
                operands[0] = self.emit(
                    "aten.transpose.int", [operands[0], -1, -2], type_of_example(matrix, self.mutable)
                )
        examples = [example] if len(schema.returns) == 1 else example if schema.returns else ()
        op = self.create("torch." + op_name(target), operands, [type_of_example(x, self.mutable) for x in examples])
        op.operator = op.name if keeps_bool else None
        return op.results[0] if len(examples) == 1 else tuple(op.results)

    def is_kept(self, custom_op: Any) -> bool:
        return self.keeps_whole(op_name(custom_op)) or bool(record_of(op_name(custom_op)).decomposition)

    def import_custom_op(self, node: Node) -> Any:
        name = op_name(node.target)
        if self.is_kept(node.target):
            given = arguments_of(node)
            written = [
                given.get(p.name) for p in schema_of(node.target).arguments if p.alias_info and p.alias_info.is_write
            ]
            results = self.functional_form(node.target, given, [node.meta.get("val"), *map(_example_of, written)])
            for target, value in zip(written, results[1:]):
                if target is not None:
                    self.create("torch.overwrite.tensor.contents", [value, self.operand(target)], ())
            return pytree.tree_map_only(Value, self.as_own, results[0])
        if (body := python_kernel(node.target)) is None:
            raise CannotImport(f"the custom op `{name}` has no body in Python to trace", help=_KEEP_OR_DEFINE)
        with refusing(f"cannot trace the body of the custom op `{name}`", help=_KEEP_OR_DEFINE):
            results = self.inline(body, node)
        return tuple(results) if isinstance(node.meta.get("val"), list | tuple) else results[0] if results else None

    def functional_form(self, target: Any, given: dict[str, Any], examples: Sequence[Any]) -> list[Any]:
        """A custom op on values. It returns its own results, then the new value of each argument that it writes."""
        parameters = schema_of(target).arguments
        operands = [self.as_value(self.operand(given.get(p.name, p.default_value), p.type)) for p in parameters]
        is_list = len(schema_of(target).returns) == 1 and isinstance(examples[0], list | tuple)
        if any(isinstance(example, list | tuple) for example in examples[1:]):
            raise CannotImport(f"cannot import `{op_name(target)}`, a custom op that writes a list of tensors")
        leaves, spec = pytree.tree_flatten(list(examples), is_leaf=lambda x: is_list and x is examples[0])
        results = [type_of_example(example) for example in leaves if example is not None]
        values = iter(self.create("torch." + op_name(target), operands, results).results)
        return pytree.tree_unflatten([None if example is None else next(values) for example in leaves], spec)

    def inline(self, function: Callable[..., Any], node: Node) -> list[Operand]:
        """Imports what `function` does with the node's arguments. Its ops keep the node's location."""
        graph, inputs = traced_call(function, node.args, node.kwargs)
        return self.import_apart(graph, list(map(self.operand, inputs)))

    def import_apart(self, graph: Graph, arguments: Sequence[Operand]) -> list[Operand]:
        """Imports a graph that was not looked at when `mutable` was chosen."""
        if self.mutable or not needs_memory(graph):
            return self.import_graph(graph, arguments)
        self.mutable = self.has_been_mutable = True
        results = self.import_graph(graph, list(map(self.as_own, arguments)))
        self.mutable = False
        return list(map(self.as_value, results))

    # Ops and operands

    def create(self, name: str, operands: list[Operand], results: Sequence[Type], *rest: Any) -> Op:
        return self.block.insert(Op(name, operands, results, self.loc, *rest))

    def emit(self, name: str, operands: Sequence[Any], result: Type | str) -> Value:
        """One op with one result. `result` is a type, or a Torch type's name such as `int`."""
        type_ = parse_type(f"!torch.{result}") if isinstance(result, str) else result
        return self.create("torch." + name, [self.operand(operand) for operand in operands], [type_]).result

    def as_value(self, operand: Operand) -> Operand:
        if isinstance(operand, list):
            has_tensors = "tensor" in type_of(operand).text
            return [self.as_value(item) for item in operand] if has_tensors else operand
        type_ = type_of(operand)
        if not (isinstance(type_, TensorType) and type_.mutable):
            return operand
        return self.emit("copy.to_vtensor", [operand], tensor_type(type_.shape, type_.dtype))

    def as_own(self, operand: Operand, attributes: dict[str, Any] | None = None) -> Operand:
        """A value as the kind of tensor that this graph works on."""
        type_ = type_of(operand)
        if not (self.mutable and isinstance(type_, TensorType)) or type_.mutable:
            return operand
        return self.create(
            "torch.copy.to_tensor", [operand], [tensor_type(type_.shape, type_.dtype, True)], attributes
        ).result

    def operand(self, argument: Any, expected: Any = None) -> Operand:
        """The value of a node's argument. `expected` is the type that the op's schema has for it."""
        if isinstance(argument, Node):
            argument = self.node_value(argument)
        if argument is None:
            return None
        if expected is not None and expected.kind() == "OptionalType":
            expected = expected.getElementType()
        kind = None if expected is None else expected.kind()
        if isinstance(argument, list | tuple) or (kind == "ListType" and type(argument) is int):
            items: Any = [argument] if type(argument) is int else argument
            return self.list_operand(items, expected.getElementType() if kind == "ListType" else None)
        operand = argument if type(argument) is Value else self.constant(argument)
        if kind == "NumberType" and type_of(operand) is types.BOOL:
            kind = "IntType"  # the dialect's scalars are ints and floats
        return fx_scalars.converted(self, operand, _SCALAR_KINDS[kind]) if kind in _SCALAR_KINDS else operand

    def node_value(self, node: Node) -> Any:
        if node.op == "get_attr" and node not in self.values:
            self.values[node] = self.tensor(attribute_of(node), node.target)
        elif callable(self.values[node]):
            self.values[node] = self.values[node]()
        return self.values[node]

    def list_operand(self, items: Sequence[Any], item_type: Any) -> Operand:
        values = [self.operand(item, item_type) for item in items]
        optional = item_type is not None and item_type.kind() == "OptionalType"
        kind = (item_type.getElementType() if optional else item_type).kind() if item_type else "IntType"
        if kind not in (*_LIST_ITEMS, "TensorType"):
            raise CannotImport(f"cannot import a list of `{item_type}`")
        name = _LIST_ITEMS.get(kind) or ("tensor" if self.mutable else "vtensor")
        name = f"optional<{name}>" if optional else name
        return values if name == "int" else TypedList(values, parse_type(f"!torch.list<{name}>"))

    def literal(self, tensor: torch.Tensor, name: str) -> Value:
        if tensor.layout is not torch.strided:
            self.remark_on_sparse(f"the sparse tensor `{name}`")
        data = elements_attribute(tensor, name)
        if tensor.is_meta and tensor.numel():
            self.absent[resource_name(data)] = tensor
        return self.create(LITERAL, [], [type_of_example(tensor)], {"value": data}).result

    def tensor(self, tensor: torch.Tensor, name: str) -> Operand:
        if not isinstance(tensor, torch.Tensor):
            raise CannotImport(f"cannot import a constant of type `{type(tensor).__name__}`")
        return self.as_own(self.literal(tensor, name), memory_attributes(tensor) if self.mutable else None)

    def constant(self, value: Any) -> Operand:
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise CannotImport(f"the integer {value} does not fit in 64 bits")
        if type(value) in (int, float, bool, str, Device):
            return value
        if isinstance(value, complex):
            return self.emit("aten.Complex.float_float", [value.real, value.imag], "number")
        if isinstance(value, torch.device):
            return Device("cpu" if value.type == "meta" else str(value))
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format) and value in _ENUMS:
            return _ENUMS[value]
        if isinstance(value, torch.dtype):
            raise CannotImport(f"the Torch dialect has no element type for `{value}`")
        return self.tensor(value, "constant")

    def wrapped_number(self, number: Any, node: Node) -> Operand:
        """A Python number in a tensor's place, as a tensor that promotes the way the number does."""
        example = _example_of(number)
        example = example.node.pytype(0) if isinstance(example, torch.types.py_sym_types) else example
        others = [x for x in map(_example_of, node.all_input_nodes) if isinstance(x, torch.Tensor)]
        dtype = torch.result_type(torch.empty(1, dtype=others[-1].dtype) if others else example, example)
        result = node.meta.get("val")
        if isinstance(result, torch.Tensor) and result.is_floating_point() and not dtype.is_floating_point:
            dtype = result.dtype
        if dtype.is_floating_point and dtype.itemsize < 4 and others and others[-1].dim():
            dtype = torch.float32  # which halves are computed in
        if isinstance(number, complex):
            return self.tensor(torch.tensor(number, dtype=dtype), "number")
        if type(number) is int and DTYPES[dtype].kind == "int":
            number = round_to(number, DTYPES[dtype])  # it wraps around, where `full` would refuse it
        operands: list[Any] = [[], self.operand(number, torch.NumberType.get()), dtype, None, None, None]
        return self.emit("aten.full", operands, tensor_type((), DTYPES[dtype], self.mutable))


def _example_of(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def _is_number(argument: Any) -> bool:
    return isinstance(_example_of(argument), (int, float, complex, *torch.types.py_sym_types))


def _overload_for_scalars(node: Node, target: Any) -> Any:
    if list(map(_is_number, node.args[:2])) != [False, True]:
        return target
    return _other_overload(target, overload_for_tensor if isinstance(node.args[1], complex) else overload_for_number)


@cache
def _other_overload(target: Any, choose: Callable[[str], str | None]) -> Any:
    other = choose(op_name(target))
    return operator.attrgetter(other if other.count(".") > 1 else other + ".default")(torch.ops) if other else target


@cache
def _layer_path(source: str) -> str:
    """`torch.compile` names a layer by the code that reaches it, such as `L['self']._modules['layers'][0]`."""
    path = re.sub(r"^L\['\w+'\]|\._modules|getattr\(", "", source)
    return re.sub(r"\['?(\w+)'?\]|, '(\w+)'\)", lambda match: f".{match[1] or match[2]}", path).lstrip(".")
