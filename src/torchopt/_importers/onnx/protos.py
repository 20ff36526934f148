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
from torchopt._core.ir.onnx_form import BITS, DOMAIN, DTYPES, NARROW_INTEGERS, OPSET, PREFIX

Scope = MutableMapping[str, Operand]
_RESOURCE_ELEMENTS = 256
_MAX_FUNCTION_DEPTH, _MAX_NODES = 64, 2_000_000


class BadModel(Exception):
    """The message says what is wrong with the model, or what it holds that cannot be imported."""


def opsets_of(proto: Any) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in proto.opset_import}


def dtype_of(code: int, what: str) -> dtypes.DType:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise BadModel(f"{what} has the element type {name}, which is not supported")
    return DTYPES[code]


class GraphReader:
    """Use it inside the MLIR context. Inner values get no types: we infer them, and files have stale ones."""

    def __init__(self, opsets: dict[str, int], functions: Iterable[Any] = (), folder: str = "") -> None:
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
            scope[sparse.values.name] = self.constant(_dense(sparse), block)
        self.read_nodes(graph.node, block, scope)
        return [_look_up(scope, output.name, "the graph returns") for output in graph.output]

    def read_nodes(self, nodes: Iterable[Any], block: Block, scope: Scope) -> None:
        for node in nodes:
            self.nodes_left -= 1
            if self.nodes_left < 0:
                raise BadModel(f"with its functions expanded, it has more than {_MAX_NODES} nodes")
            domain = "" if node.domain == "ai.onnx" else node.domain
            title = f"`{node.name or next(iter(node.output), '')}`"
            operands = [_look_up(scope, name, f"the node {title} reads") if name else None for name in node.input]
            kind = f"{domain}{'.' * bool(domain)}{node.op_type}, opset {self.opsets.get(domain, '?')}"
            loc = ir.Location.name(f"{ONNX_NODE}{title} ({kind}) of ({', '.join(node.input)})")
            loc = (loc, self.calls[-1]) if self.calls else loc
            attributes = {
                each.name: found
                for each in node.attribute
                if (found := self.given.get(each.ref_attr_name) if each.ref_attr_name else each) is not None
            }
            if function := self.functions.get((node.domain, node.op_type, node.overload)):
                results = self.read_function(function, block, operands, attributes, loc)
            else:
                results = self.read_node(node, domain, block, operands, attributes, scope, loc)
            scope.update(zip(node.output, results))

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
        regions = []
        for name, attribute in sorted(given.items()):
            if attribute.type == AttributeProto.GRAPH:
                regions.append(self.read_region(attribute.g, scope, loc))
            elif attribute.type == AttributeProto.SPARSE_TENSOR:
                attributes[PREFIX + "value"] = self.tensor(_dense(attribute.sparse_tensor))
            else:
                attributes[PREFIX + name] = self.attribute(attribute)
                attributes |= _width(attribute.t) if attribute.type == AttributeProto.TENSOR else {}
        results = [types.UNKNOWN_TENSOR if name else types.NONE for name in node.output]
        op = block.insert(Op(PREFIX + node.op_type, operands, results, loc, attributes, regions))
        op.operator = "onnx." + node.op_type
        return op.results

    def read_region(self, graph: Any, outer: Scope, loc: Location) -> Block:
        block = Block([types.UNKNOWN_TENSOR] * len(graph.input))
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
        self.given = {each.name: each for each in function.attribute_proto} | dict(given)
        self.opsets = self.opsets | opsets_of(function)
        self.calls.append(loc)
        self.read_nodes(function.node, block, scope)
        self.calls.pop()
        self.given, self.opsets = saved
        return [scope.get(name) for name in function.output]

    def constant(self, tensor: Any, block: Block) -> Operand:
        attributes = {PREFIX + "value": self.tensor(tensor), **_width(tensor)}
        loc = ir.Location.name(f"{ONNX_NODE}`{tensor.name}` (an initializer)")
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

        value = helper.get_attribute_value(attribute)
        return (
            ir.ArrayAttr.get([_native(convert(item)) for item in value]) if isinstance(value, list) else convert(value)
        )

    def tensor(self, tensor: Any) -> Any:
        dtype = _stored_dtype(tensor)
        try:
            if tensor.data_location == TensorProto.EXTERNAL:  # `onnx` refuses a path that leaves the folder
                reference, tensor = tensor, TensorProto()
                tensor.CopyFrom(reference)  # so that the model does not come to hold the data too
            array = numpy_helper.to_array(tensor, self.folder)
        except (ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
            raise BadModel(f"cannot read the tensor `{tensor.name}`: {error}") from None
        array = np.ascontiguousarray(array.astype(dtype.torch_name) if tensor.data_type in NARROW_INTEGERS else array)
        type_ = ir.Type.parse(literals.builtin_tensor_text(tensor.dims, dtype.name))
        if array.size == 0:
            return ir.Attribute.parse(f"dense<> : {type_}")
        data = array.reshape(-1) if dtype is dtypes.BOOL else array.reshape(-1).view(np.uint8)
        if array.size < _RESOURCE_ELEMENTS or not dtype.is_float:
            return ir.DenseElementsAttr.get(data, type=type_)
        key = "_" + re.sub(r"[^\w.]", "_", tensor.name, flags=re.ASCII)
        return ir.DenseResourceElementsAttr.get_from_buffer(data, key, type_, alignment=array.itemsize)


def _native(value: Any) -> Any:
    return ir.StringAttr.get(value) if isinstance(value, str) else value


def _stored_dtype(tensor: Any) -> dtypes.DType:
    narrow = NARROW_INTEGERS.get(tensor.data_type)
    return narrow[0] if narrow else dtype_of(tensor.data_type, f"the tensor `{tensor.name}`")


def _width(tensor: Any) -> dict[str, int]:
    return {BITS: NARROW_INTEGERS[tensor.data_type][1]} if tensor.data_type in NARROW_INTEGERS else {}


def _dense(sparse: Any) -> Any:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    array = np.zeros(sparse.dims, values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return numpy_helper.from_array(array, sparse.values.name)


def _look_up(scope: Scope, name: str, who: str) -> Operand:
    if name not in scope:
        raise BadModel(f"{who} `{name}`, which nothing before it defines")
    return scope[name]


def function_body(
    op_type: str, opset: int, attributes: dict[str, Any], inputs: Sequence[Type], outputs: int, loc: Location
) -> Block | None:
    """What the standard defines the op to be, as a block with an argument for each input. None if it does not."""
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    names = [f"in{at}" * (type_ is not types.NONE) for at, type_ in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"out{at}" for at in range(outputs)], **attributes)
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    if not versions:
        return None
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_context_dependent_function:
        codes = {dtype: code for code, dtype in DTYPES.items()}
        protos = [
            helper.make_tensor_type_proto(codes[t.dtype], t.shape)
            if isinstance(t, types.TensorType)
            else onnx.TypeProto()
            for t in inputs
        ]
        texts = [proto.SerializeToString() for proto in protos]
        text = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), texts)
    else:
        text = schema.get_function_with_opset_version(version)
    if not text:
        return None
    given = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}
    block, reader = Block(inputs), GraphReader({})
    reader.opsets = {"": version}
    given |= {each.name: each for each in node.attribute}
    results = reader.read_function(onnx.FunctionProto.FromString(text), block, block.arguments, given, loc)
    block.insert(Op("torch.operator_terminator", results[:outputs], (), loc))
    return block
