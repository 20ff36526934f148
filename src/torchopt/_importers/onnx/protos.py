"""Turns ONNX's graphs, nodes and tensors into ops. Importing this module imports `onnx`."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from torchopt._core.diagnostics.records import ONNX_NODE
from torchopt._core.facts import dtypes, types
from torchopt._core.facts.types import Type, tensor_type
from torchopt._core.ir import literals
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Block, Location, Op, Operand
from torchopt._core.ir.locations import in_layer
from torchopt._core.ir.onnx_form import BITS, DOMAIN, DTYPES, NARROW_INTEGERS, OPSET, PREFIX

Scope = MutableMapping[str, Operand]
_RESOURCE_ELEMENTS = 256
_MAX_FUNCTION_DEPTH, _MAX_NODES = 64, 2_000_000


class BadModel(Exception):
    """The message says what is wrong with the model, or what it holds that cannot be imported."""


def text_of(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    if isinstance(name, bytes):
        raise BadModel(f"the name `{name.decode(errors='backslashreplace')}` is not UTF-8, so the file may be damaged")
    return name


def _domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else text_of(proto.domain)


def opsets_of(proto: Any) -> dict[str, int]:
    return {_domain_of(each): each.version for each in proto.opset_import}


def dtype_of(code: int, what: str) -> dtypes.DType:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise BadModel(f"{what} has the element type {name}, which is not supported")
    return DTYPES[code]


class GraphReader:
    """Use it inside the MLIR context. Inner values get no types: we infer them, and files have stale ones."""

    def __init__(self, opsets: dict[str, int], functions: Iterable[Any], folder: str) -> None:
        self.opsets = self.model_opsets = opsets
        self.functions = {(each.domain, each.name, each.overload): each for each in functions}
        self.folder = folder
        self.given: Mapping[str, Any] = {}  # the attributes of the call whose function is being read
        self.calls: list[Location] = []
        self.nodes_left = _MAX_NODES

    def read_graph(self, graph: Any, block: Block, scope: Scope) -> list[Operand]:
        for tensor in graph.initializer:
            scope[tensor.name] = self.constant(tensor, block)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = self.constant(self.dense(sparse), block)
        self.read_nodes(graph.node, block, scope)
        return [_look_up(scope, output.name, "the graph returns") for output in graph.output]

    def read_nodes(self, nodes: Iterable[Any], block: Block, scope: Scope) -> None:
        for node in nodes:
            self.nodes_left -= 1
            if self.nodes_left < 0:
                raise BadModel(f"with its functions expanded, it has more than {_MAX_NODES} nodes")
            domain, op_type = _domain_of(node), text_of(node.op_type)
            title = f"`{node.name or next(iter(node.output), '')}`"
            operands = [_look_up(scope, name, f"the node {title} reads") if name else None for name in node.input]
            kind = f"{domain}.{op_type}" if domain else op_type
            inputs = ", ".join(map(text_of, node.input))
            loc = ir.Location.name(f"{ONNX_NODE}{title} ({kind}, opset {self.opsets.get(domain, '?')}) of ({inputs})")
            loc = in_layer(loc, _layer_of(node), loc.context)
            loc = (loc, self.calls[-1]) if self.calls else loc
            attributes = {
                text_of(each.name): found
                for each in node.attribute
                if (found := self.given.get(each.ref_attr_name) if each.ref_attr_name else each) is not None
            }
            if function := self.functions.get((node.domain, node.op_type, node.overload)):
                results = self.read_function(function, block, operands, attributes, loc)
            else:
                results = self.read_node(node, domain, block, operands, attributes, scope, loc)
            scope.update(zip(map(text_of, node.output), results))

    def read_node(
        self,
        node: Any,
        domain: str,
        block: Block,
        operands: list[Operand],
        given: dict[str, Any],
        scope: Scope,
        loc: Any,
    ) -> list[Any]:
        attributes: dict[str, Any] = {DOMAIN: domain} if domain else {}
        if self.opsets.get("") != self.model_opsets.get("") and "" in self.opsets:
            attributes[OPSET] = self.opsets[""]
        op_type, regions = text_of(node.op_type), []
        for name, attribute in sorted(given.items()):
            if attribute.type == AttributeProto.GRAPH:
                regions.append(self.read_region(attribute.g, scope, loc))
            elif attribute.type == AttributeProto.SPARSE_TENSOR:
                attributes[PREFIX + "value"] = self.tensor(self.dense(attribute.sparse_tensor))
            else:
                attributes[PREFIX + name] = self.attribute(attribute)
                attributes |= _width(attribute.t) if attribute.type == AttributeProto.TENSOR else {}
        results = [types.UNKNOWN_TENSOR if name else types.NONE for name in node.output]
        op = block.insert(Op(PREFIX + op_type, operands, results, loc, attributes, regions))
        op.operator = "onnx." + op_type
        return op.results

    def read_region(self, graph: Any, outer: Scope, loc: Location) -> Block:
        block = Block(map(_region_argument_type, graph.input))
        scope = ChainMap(dict(zip((each.name for each in graph.input), block.arguments)), outer)
        block.insert(Op("torch.operator_terminator", self.read_graph(graph, block, scope), (), loc))
        return block

    def read_function(
        self, function: Any, block: Block, operands: Sequence[Operand], given: Mapping[str, Any], loc: Location
    ) -> list[Operand]:
        if len(self.calls) == _MAX_FUNCTION_DEPTH:
            raise BadModel(f"the function `{function.name}` calls itself, or calls are nested too deeply")
        scope: Scope = dict.fromkeys(function.input) | dict(zip(function.input, operands))
        saved = self.given, self.opsets
        self.given = {text_of(each.name): each for each in function.attribute_proto} | dict(given)
        self.opsets = self.opsets | opsets_of(function)
        self.calls.append(loc)
        self.read_nodes(function.node, block, scope)
        self.calls.pop()
        self.given, self.opsets = saved
        return [scope.get(name) for name in function.output]

    def constant(self, tensor: Any, block: Block) -> Operand:
        attributes = {PREFIX + "value": self.tensor(tensor), **_width(tensor)}
        loc = ir.Location.name(f"{ONNX_NODE}`{text_of(tensor.name)}` (an initializer)")
        op = block.insert(
            Op(PREFIX + "Constant", [], [tensor_type(tensor.dims, _stored_dtype(tensor))], loc, attributes)
        )
        op.operator = "onnx.Constant"
        return op.result

    def attribute(self, attribute: Any) -> Any:
        def convert(value: Any) -> Any:
            if isinstance(value, TensorProto):
                return self.tensor(value) if value.data_type != TensorProto.STRING else "strings"
            if isinstance(value, bytes):
                return value.decode(errors="replace")
            if isinstance(value, int):
                return ir.IntegerAttr.get(ir.IntegerType.get_signed(64), value)
            return ir.FloatAttr.get_f32(value) if isinstance(value, float) else str(value)

        if attribute.type == AttributeProto.UNDEFINED:
            raise BadModel(f"the attribute `{text_of(attribute.name)}` has no type")
        value = helper.get_attribute_value(attribute)
        return (
            ir.ArrayAttr.get([_native(convert(item)) for item in value]) if isinstance(value, list) else convert(value)
        )

    def array(self, tensor: Any) -> np.ndarray:
        _stored_dtype(tensor)
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative size")
            if tensor.data_location == TensorProto.EXTERNAL:  # `onnx` refuses a path that leaves the folder
                reference, tensor = tensor, TensorProto()
                tensor.CopyFrom(reference)  # so that the model does not come to hold the data too
            return numpy_helper.to_array(tensor, self.folder)
        except (ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
            raise BadModel(f"cannot read the tensor `{text_of(tensor.name)}`: {error}") from None

    def dense(self, sparse: Any) -> Any:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        name = text_of(sparse.values.name)
        try:
            array = np.zeros(sparse.dims, values.dtype)
            array[np.unravel_index(indices, array.shape) if indices.ndim == 1 else tuple(indices.T)] = values
        except (ValueError, TypeError, IndexError, MemoryError) as error:
            raise BadModel(f"cannot read the sparse tensor `{name}`: {error}") from None
        return numpy_helper.from_array(array, name)

    def tensor(self, tensor: Any) -> Any:
        dtype, array = _stored_dtype(tensor), self.array(tensor)
        array = np.ascontiguousarray(array.astype(dtype.torch_name) if tensor.data_type in NARROW_INTEGERS else array)
        type_ = ir.Type.parse(literals.builtin_tensor_text(tensor.dims, dtype.name))
        if array.size == 0:
            return ir.Attribute.parse(f"dense<> : {type_}")
        data = array.reshape(-1) if dtype is dtypes.BOOL else array.reshape(-1).view(np.uint8)
        if array.size < _RESOURCE_ELEMENTS or not dtype.is_float:
            return ir.DenseElementsAttr.get(data, type=type_)
        key = "_" + re.sub(r"[^\w.]", "_", text_of(tensor.name), flags=re.ASCII)
        return ir.DenseResourceElementsAttr.get_from_buffer(data, key, type_, alignment=array.itemsize)


def _native(value: Any) -> Any:
    return ir.StringAttr.get(value) if isinstance(value, str) else value


def _stored_dtype(tensor: Any) -> dtypes.DType:
    narrow = NARROW_INTEGERS.get(tensor.data_type)
    return narrow[0] if narrow else dtype_of(tensor.data_type, f"the tensor `{tensor.name}`")


def _width(tensor: Any) -> dict[str, int]:
    return {BITS: NARROW_INTEGERS[tensor.data_type][1]} if tensor.data_type in NARROW_INTEGERS else {}


def _layer_of(node: Any) -> str:
    """The path of the PyTorch module that a node came from. PyTorch's older exporter puts it in the node's name."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # the paths from the outermost module in, and then the op
            paths = re.findall(r"'([^']*)'", str(entry.value))[1:-1]
            return paths[-1] if paths else ""
    parts: list[str] = []
    for scope in str(node.name).split("/")[1:-1] if str(node.name).startswith("/") else ():
        if parts and scope.startswith(parts[-1] + "."):  # an item of a container repeats the container's name
            parts.pop()
        parts.append(scope)
    return ".".join(parts)


def _region_argument_type(value: Any) -> Type:
    """A loop gives its body the counter and the condition in the shape that the body declares."""
    rank, dtype = len(value.type.tensor_type.shape.dim), DTYPES.get(value.type.tensor_type.elem_type)
    return tensor_type([None], dtype) if rank == 1 and dtype else types.UNKNOWN_TENSOR


def _look_up(scope: Scope, name: str, who: str) -> Operand:
    if name not in scope:
        raise BadModel(f"{who} `{text_of(name)}`, which nothing before it defines")
    return scope[name]
