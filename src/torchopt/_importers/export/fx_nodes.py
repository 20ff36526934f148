"""The library's importer of FX nodes, with what it lacks or gets wrong."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from torchopt._compat.export import fx_importer
from torchopt._compat.pytorch import HigherOrderOperator, OpOverload, pytree, schema_of
from torchopt._importers.export import fx_control_flow, fx_scalars
from torchopt._importers.overloads import overload_for_number
from torchopt._importers.refusal import CannotImport
from torchopt._importers.source_lines import location_of, traceback_stack
from torchopt._importers.tensors import DTYPES, elements_attribute, type_for
from torchopt._ir.bindings import ir

aten = torch.ops.aten
_IDENTITIES = (aten.lift_fresh.default, aten.lift_fresh_copy.default, aten.detach_.default, aten.detach.default)
# These speak to the tracer. The types already say what the first one checks.
_HINTS = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)
_ASSERTIONS = (aten._assert_scalar.default, aten._assert_async.msg, aten._assert_async.default)
_RENAMED = {
    aten.sym_size.int: aten.size.int, aten.sym_numel.default: aten.numel.default,
    aten._local_scalar_dense.default: aten.item.default,
}  # fmt: skip
_LIST_ITEMS = {
    "IntType": "int", "SymIntType": "int", "FloatType": "float", "BoolType": "bool", "StringType": "str",
    "NumberType": "number", "TensorType": "vtensor",
}  # fmt: skip


class TypesAndLocations(fx_importer.ContextCache):
    def __init__(self, context: Any) -> None:
        super().__init__(context)
        self.locations: dict[str, Any] = {}

    def dtype_to_type(self, dtype: torch.dtype) -> Any:
        return ir.Type.parse(type_for(torch.empty((), dtype=dtype, device="meta")).dtype.name)

    def node_val_to_type(self, node: Node, *, mutable: bool = False) -> Any:
        return self.value_info_to_type(node.meta.get("val"), mutable=mutable)

    def value_info_to_type(self, val: Any, *, tensor_meta: Any = None, mutable: bool = False) -> Any:
        if isinstance(val, torch.Tensor):
            return self.get_vtensor_type(val.shape, val.dtype, val=val, mutable=mutable)
        if isinstance(val, list | tuple):
            return ir.Type.parse("!torch.list<vtensor>")
        return super().value_info_to_type(val)

    def get_node_location(self, node: Node) -> Any:
        text = node.meta.get("stack_trace") or ""
        if text not in self.locations:
            stack = traceback_stack(text)
            self.locations[text] = location_of(stack) if stack else None
        return self.locations[text]


class NodeImporter(fx_importer.GraphNodeImporter):
    """Imports one functional graph into a block. A node with several results is bound to a list of values."""

    def __init__(self, importer: Any, types: TypesAndLocations, block: Any) -> None:
        super().__init__(importer, ir.Context.current, types, block)
        self.types = types
        self.block = block
        self.results: dict[Node, Sequence[Any]] = {}

    def nested(self, block: Any) -> NodeImporter:
        return NodeImporter(self.fx_importer, self.types, block)

    def import_graph(self, graph: Any, arguments: Sequence[Any], loc: Any) -> list[Any]:
        """Returns the graph's outputs, with None for None. An argument may be a function that makes its value."""
        for node, argument in zip(graph.find_nodes(op="placeholder"), arguments):
            self.bind_node_value(node, argument)
        with ir.InsertionPoint(self.block):
            for node in graph.nodes:
                if node.op == "call_function":
                    loc = self.types.get_node_location(node) or loc
                    with loc:
                        self.import_located(node)
            self.last_location = loc
            (outputs,) = graph.output_node().args
            with loc:
                return [x if x is None else self.operand(x) for x in pytree.tree_leaves(outputs)]

    def import_located(self, node: Node) -> None:
        try:
            self.import_call(node)
        except CannotImport as refusal:
            if refusal.diagnostic.frames:
                raise
            stack = traceback_stack(node.meta.get("stack_trace") or "")
            raise CannotImport(str(refusal), stack, help=refusal.diagnostic.help) from None

    def import_call(self, node: Node) -> None:
        target, loc = node.target, ir.Location.current
        if target is operator.getitem and node.args[0] in self.results:
            self.bind_node_value(node, self.results[node.args[0]][node.args[1]] or self.operand(None))
        elif target is operator.getitem:
            self._import_getitem(loc, node)
        elif target in _IDENTITIES:
            self.bind_node_value(node, self.operand(node.args[0]))
        elif target in _ASSERTIONS:
            self.import_assertion(node)
        elif target in _HINTS or (not node.users and isinstance(node.meta.get("val"), torch.types.py_sym_types)):
            pass
        elif isinstance(target, OpOverload):
            self._import_torch_op_overload(loc, node, _RENAMED.get(target) or _overload_for_scalars(node))
        elif isinstance(target, HigherOrderOperator):
            self.results[node] = fx_control_flow.import_higher_order(self, node)
        else:
            self.bind_node_value(node, fx_scalars.import_python_call(self, target, node.args))

    def import_assertion(self, node: Node) -> None:
        condition, message = (*node.args, "an assertion of the model failed")[:2]
        if condition is not True and not fx_scalars.bounds_a_count(condition):
            holds = fx_scalars.converted(self, self.operand(condition), "bool")
            ir.Operation.create("torch.runtime.assert", [], [holds], {"message": ir.StringAttr.get(message)})

    def emit(self, name: str, operands: Sequence[Any], result: Any) -> Any:
        """One op with one result. `result` is a type, or a Torch type's name such as `int`."""
        type_ = ir.Type.parse(f"!torch.{result}") if isinstance(result, str) else result
        values = [self.operand(operand) for operand in operands]
        return fx_importer._emit_operation(f"torch.{name}", [type_], values, ir.Location.current).result

    def operand(self, argument: Any, expected: Any = None) -> Any:
        """The value of a node's argument. `expected` is the type that the op's schema has for it."""
        if expected is not None and expected.kind() == "OptionalType" and argument is not None:
            expected = expected.getElementType()
        kind = None if expected is None else expected.kind()
        if isinstance(argument, list | tuple):
            return self.list_operand(argument, expected.getElementType() if kind == "ListType" else None)
        if kind == "ListType" and type(argument) is int:
            return self.list_operand([argument], expected.getElementType())
        if kind == "NumberType" and _is_bool(argument):
            kind = "IntType"  # the dialect's scalars are ints and floats
        if isinstance(argument, Node):
            value = self.node_value(argument)
            return fx_scalars.converted(self, value, _LIST_ITEMS[kind]) if kind in ("FloatType", "IntType") else value
        if kind in ("FloatType", "IntType", "BoolType") and isinstance(argument, int):
            argument = {"FloatType": float, "IntType": int, "BoolType": bool}[kind](argument)
        return argument if isinstance(argument, ir.Value) else self.constant(argument)

    def node_value(self, node: Node) -> Any:
        if node.op == "get_attr" and (node, 0) not in self._v:
            held = operator.attrgetter(node.target)(node.graph.owning_module)
            self.bind_node_value(node, self.constant(held, node.target))
        return self.resolve_node_value(node)

    def list_operand(self, items: Sequence[Any], item_type: Any) -> Any:
        values = [self.operand(item, item_type) for item in items]
        optional = item_type is not None and item_type.kind() == "OptionalType"
        kind = (item_type.getElementType() if optional else item_type).kind() if item_type else "IntType"
        if kind not in _LIST_ITEMS:
            raise CannotImport(f"cannot import a list of `{item_type}`")
        name = f"optional<{_LIST_ITEMS[kind]}>" if optional else _LIST_ITEMS[kind]
        return self.emit("prim.ListConstruct", values, f"list<{name}>")

    def constant(self, value: Any, name: str = "constant") -> Any:
        if isinstance(value, torch.Tensor):
            attributes = {"value": elements_attribute(value, name)}
            return ir.Operation.create(
                "torch.vtensor.literal", [ir.Type.parse(type_for(value).text)], [], attributes
            ).result
        if isinstance(value, complex):
            return self.emit("aten.Complex.float_float", [value.real, value.imag], "number")
        if isinstance(value, torch.dtype) and value in DTYPES:
            value = DTYPES[value].code
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise CannotImport(f"the integer {value} does not fit in 64 bits")
        if fx_importer.LITERAL_CONVERTER_MAP.lookup(type(value)) is None:
            raise CannotImport(f"cannot import a constant of type `{type(value).__name__}`")
        return self._import_literal(value)

    def wrapped_number(self, number: Any, node: Node) -> Any:
        """A Python number in a tensor's place, as a tensor that promotes the way the number does."""
        example = number.meta["val"] if isinstance(number, Node) else number
        example = example.node.pytype(0) if isinstance(example, torch.types.py_sym_types) else example
        others = [x.meta["val"] for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor)]
        other = torch.empty(1, dtype=others[-1].dtype) if others else example
        dtype = torch.result_type(other, example)
        return self.emit("aten.full", [[], number, dtype, None, None, None], self.types.get_vtensor_type((), dtype))

    def _import_torch_op_overload(self, loc: Any, node: Node, concrete_target: Any = None) -> None:
        self.current, self.widened = node, _result_with_bools_as_ints(node, concrete_target)
        super()._import_torch_op_overload(loc, node, concrete_target)
        if self.widened is not None:
            operands = [self.resolve_node_value(node), torch.bool, False, False, None]
            self._v[node, 0] = self.emit("aten.to.dtype", operands, self.types.node_val_to_type(node))

    def _unpack_node_result_types(self, node: Node, schema: Any) -> list[Any]:
        if self.widened is not None:
            return [self.types.value_info_to_type(self.widened)]
        return super()._unpack_node_result_types(node, schema)

    def _import_argument(self, loc: Any, arg: Any, expected_jit_type: Any = None) -> Any:
        if isinstance(expected_jit_type, torch.TensorType) and _is_number(arg):
            return self.wrapped_number(arg, self.current)
        return self.operand(arg, expected_jit_type)

    def _import_default_value(self, loc: Any, arg: Any, expected_jit_type: Any) -> Any:
        return self.operand(arg, expected_jit_type)


def _is_number(argument: Any) -> bool:
    value = argument.meta.get("val") if isinstance(argument, Node) else argument
    return isinstance(value, (int, float, complex, *torch.types.py_sym_types))


def _is_bool(argument: Any) -> bool:
    return isinstance(argument.meta.get("val") if isinstance(argument, Node) else argument, bool | torch.SymBool)


def _result_with_bools_as_ints(node: Node, target: Any) -> torch.Tensor | None:
    """The result of a call such as `mask + True` once it says `mask + 1`, if that is no longer a bool tensor."""
    result = node.meta.get("val")
    if not isinstance(result, torch.Tensor) or result.dtype is not torch.bool:
        return None
    given = dict(zip((parameter.name for parameter in schema_of(target).arguments), node.args)) | node.kwargs
    bools = [p.name for p in schema_of(target).arguments if "number" in str(p.type) and _is_bool(given.get(p.name))]
    if not bools:
        return None
    with result.fake_mode:
        widened = target(**torch.fx.map_arg(given | dict.fromkeys(bools, 1), lambda argument: argument.meta["val"]))
    return None if widened.dtype is torch.bool else widened


def _overload_for_scalars(node: Node) -> Any:
    if list(map(_is_number, node.args[:2])) != [False, True]:
        return node.target
    other = overload_for_number(str(node.target).removesuffix(".default"))
    return operator.attrgetter(other)(torch.ops) if other else node.target
