"""Runs an ONNX op on the reference evaluator of the `onnx` package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.onnx_form import BITS, DOMAIN, DTYPES, OPSET, PREFIX, node_attributes
from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.outline import nested, op_name, operations
from torchopt._runtime.interpreter.tensors import from_bytes, read_literal, to_bytes, torch_dtype

_NUMPY = {torch_dtype(dtype): helper.tensor_dtype_to_np_dtype(code) for code, dtype in DTYPES.items()}
_TORCH = {numpy: dtype for dtype, numpy in _NUMPY.items()}


def evaluate(op: Any, values: Mapping[Any, Any]) -> list[Any]:
    """`values` has what the op and its regions read."""
    names: dict[Any, str] = {}
    holder = op
    while OPSET not in holder.attributes and holder.parent is not None:
        holder = holder.parent
    opset = holder.attributes[OPSET].value if OPSET in holder.attributes else onnx.defs.onnx_opset_version()
    node = _node(op, opset, names)
    own = {value for inner in nested(op) for value in inner.results}
    inputs = {name: _to_numpy(values[x]) for x, name in names.items() if name and x in values and x not in own}
    graph = helper.make_graph([node], "op", _untyped(inputs), _untyped(filter(None, node.output)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    with np.errstate(all="ignore"):
        results = iter(ReferenceEvaluator(model).run(None, inputs))
    return [_to_torch(next(results)) if name else None for name in node.output]


def _untyped(names: Any) -> list[Any]:
    return list(map(helper.make_empty_tensor_value_info, names))


def _named(values: Any, names: dict[Any, str]) -> list[str]:
    return [names.setdefault(x, "" if str(x.type) == "!torch.none" else f"v{len(names)}") for x in values]


def _node(op: Any, opset: int, names: dict[Any, str]) -> Any:
    attributes = {op.attributes[at].name: op.attributes[at].attr for at in range(len(op.attributes))}
    op_type = op_name(op).removeprefix(PREFIX)
    if DOMAIN in attributes or BITS in attributes or not onnx.defs.has(op_type, opset):
        raise CannotRun(f"the reference evaluator of ONNX cannot run this `{op_type}`")
    if op_type == "Loop" and len(op.results) > len(op.operands) - 2:
        raise CannotRun("the reference evaluator of ONNX gives a loop's scan outputs another shape than the standard")
    declared = onnx.defs.get_schema(op_type, opset).attributes
    given = {
        name: numpy_helper.from_array(_to_numpy(read_literal(value))) if isinstance(value, ir.Attribute) else value
        for name, value in node_attributes(attributes).items()
    }
    graphs = sorted(name for name, each in declared.items() if each.type == onnx.AttributeProto.GRAPH)
    given |= {name: _graph(region.blocks[0], opset, names) for name, region in zip(graphs, op.regions)}
    node = helper.make_node(op_type, _named(op.operands, names), _named(op.results, names))
    node.attribute.extend(
        helper.make_attribute(name, value, attr_type=int(declared[name].type) if value == [] else None)
        for name, value in given.items()
    )
    return node


def _graph(block: Any, opset: int, names: dict[Any, str]) -> Any:
    *body, end = operations(block)
    inputs = _untyped(_named(block.arguments, names))
    nodes = [_node(op, opset, names) for op in body if op.name != "torch.constant.none"]
    return helper.make_graph(nodes, "region", inputs, _untyped(_named(end.operands, names)))


def _to_numpy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return np.frombuffer(to_bytes(value), _NUMPY[value.dtype]).reshape(value.shape).copy()
    return list(map(_to_numpy, value)) if isinstance(value, list) else value


def _to_torch(value: Any) -> Any:
    if isinstance(value, list) or value is None:
        return value and list(map(_to_torch, value))
    array = np.asarray(value)
    if array.dtype not in _TORCH:
        raise CannotRun(f"PyTorch has no tensors of {array.dtype}")
    return from_bytes(array.tobytes(), _TORCH[array.dtype], array.shape)
