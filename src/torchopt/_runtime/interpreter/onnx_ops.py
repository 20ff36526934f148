"""Runs an ONNX op on onnxruntime if that is installed and can, and else on the reference evaluator of `onnx`."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch.utils.weak import WeakTensorKeyDictionary

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.onnx_form import (
    BITS,
    DOMAIN,
    DTYPES,
    MICROSOFT,
    NARROW_INTEGERS,
    OPSET,
    PREFIX,
    node_attributes,
    plain,
)
from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.outline import nested, op_name, operations
from torchopt._runtime.interpreter.tensors import from_bytes, read_literal, to_bytes, torch_dtype

_NUMPY = {torch_dtype(dtype): helper.tensor_dtype_to_np_dtype(code) for code, dtype in DTYPES.items()}
_TORCH = {numpy: dtype for dtype, numpy in _NUMPY.items()}
# The IR holds integers of 2 and 4 bits in bytes, so the tensors that stand for them are remembered.
_NARROW = {
    helper.tensor_dtype_to_np_dtype(code): (torch_dtype(dtype), bits) for code, (dtype, bits) in NARROW_INTEGERS.items()
}
_narrow_dtypes = WeakTensorKeyDictionary()
_IR_VERSION = 10  # onnxruntime refuses one that is newer than it knows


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
    results = iter(_on_onnxruntime(node, opset, inputs) or _on_reference(op, node, opset, inputs))
    return [_to_torch(next(results)) if name else None for name in node.output]


def _model(node: onnx.NodeProto, opset: int, inputs: list[str], constants: list[onnx.TensorProto]) -> onnx.ModelProto:
    graph = helper.make_graph([node], "op", _untyped(inputs), _untyped(filter(None, node.output)), constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _on_onnxruntime(node: onnx.NodeProto, opset: int, inputs: dict[str, Any]) -> list[Any] | None:
    """It has the contrib ops, and fewer faults than the reference. It lacks some dtypes, and we pass no sequences."""
    if node.op_type == "Constant" or not find_spec("onnxruntime"):
        return None
    import onnxruntime

    if node.op_type == "Loop":  # it infers the types of the carried values, but not of these two
        for argument, code in zip(node.attribute[-1].g.input, (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)):
            argument.type.CopyFrom(helper.make_tensor_type_proto(code, []))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        model = _model(node, opset, [], [numpy_helper.from_array(array, name) for name, array in inputs.items()])
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, {})
    except Exception:  # its errors share no base class
        return None


def _on_reference(op: Any, node: onnx.NodeProto, opset: int, inputs: dict[str, Any]) -> list[Any]:
    if node.domain or not onnx.defs.has(node.op_type, opset):
        reason = "it refuses these operands" if find_spec("onnxruntime") else "`pip install onnxruntime` gets it"
        raise CannotRun(f"only onnxruntime can run this `{node.op_type}`, and {reason}")
    if any(op_name(each) == PREFIX + "Loop" and len(each.results) > len(each.operands) - 2 for each in nested(op)):
        raise CannotRun("the reference evaluator of ONNX gives a loop's scan outputs another shape than the standard")
    if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        raise CannotRun(f"the reference evaluator of ONNX gives `{node.op_type}` the meaning that it has from opset 13")
    if node.op_type == "DequantizeLinear":
        opset = max(opset, 19)  # it lacks the earlier versions, which mean the same
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(_model(node, opset, list(inputs), [])).run(None, inputs)


def _untyped(names: Any) -> list[Any]:
    return list(map(helper.make_empty_tensor_value_info, names))


def _named(values: Any, names: dict[Any, str]) -> list[str]:
    return [names.setdefault(x, "" if str(x.type) == "!torch.none" else f"v{len(names)}") for x in values]


def _node(op: Any, opset: int, names: dict[Any, str]) -> Any:
    attributes = {op.attributes[at].name: op.attributes[at].attr for at in range(len(op.attributes))}
    op_type = op_name(op).removeprefix(PREFIX)
    domain = plain(attributes.get(DOMAIN, ""))
    declared = onnx.defs.get_schema(op_type, opset).attributes if not domain and onnx.defs.has(op_type, opset) else {}
    given = {
        name: _tensor_attribute(value, plain(attributes.get(BITS))) if isinstance(value, ir.Attribute) else value
        for name, value in node_attributes(attributes).items()
    }
    graphs = sorted(name for name, each in declared.items() if each.type == onnx.AttributeProto.GRAPH)
    given |= {name: _graph(region.blocks[0], opset, names) for name, region in zip(graphs, op.regions)}
    node = helper.make_node(op_type, _named(op.operands, names), _named(op.results, names), domain=domain)
    node.attribute.extend(
        helper.make_attribute(name, value, attr_type=int(declared[name].type) if value == [] and declared else None)
        for name, value in given.items()
    )
    return node


def _tensor_attribute(literal: Any, bits: int | None) -> onnx.TensorProto:
    tensor = read_literal(literal)
    narrow = [numpy for numpy, stored in _NARROW.items() if stored == (tensor.dtype, bits)]
    return numpy_helper.from_array(_to_numpy(tensor).astype(narrow[0]) if narrow else _to_numpy(tensor))


def _graph(block: Any, opset: int, names: dict[Any, str]) -> Any:
    *body, end = operations(block)
    inputs = _untyped(_named(block.arguments, names))
    nodes = [_node(op, opset, names) for op in body if op.name != "torch.constant.none"]
    return helper.make_graph(nodes, "region", inputs, _untyped(_named(end.operands, names)))


def _to_numpy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        array = np.frombuffer(to_bytes(value), _NUMPY[value.dtype]).reshape(value.shape)
        return array.astype(_narrow_dtypes.get(value, array.dtype))
    return list(map(_to_numpy, value)) if isinstance(value, list) else value


def _to_torch(value: Any) -> Any:
    if isinstance(value, list) or value is None:
        return value and list(map(_to_torch, value))
    array = np.asarray(value)
    if array.dtype in _NARROW:
        tensor = _to_torch(array.astype(_NUMPY[_NARROW[array.dtype][0]]))
        _narrow_dtypes[tensor] = array.dtype
        return tensor
    if array.dtype not in _TORCH:
        raise CannotRun(f"PyTorch has no tensors of {array.dtype}")
    return from_bytes(array.tobytes(), _TORCH[array.dtype], array.shape)
