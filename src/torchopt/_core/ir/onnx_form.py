"""How ONNX stands in MLIR: the form that `torch-mlir-import-onnx` and `iree-import-onnx` write too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.ir.bindings import ir

PREFIX = "torch.onnx."  # of each attribute, and of each op as the graph names it
OPSET, OPSETS = "torch.onnx_meta.opset_version", "torch.onnx_meta.opset_versions"
# Ours alone: an op's domain, and the width of a constant whose narrow integers are stored as bytes.
DOMAIN, BITS = "torch.onnx_meta.domain", "torch.onnx_meta.bits"
MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own ops

# By the numbers of `TensorProto.DataType`.
DTYPES = {
    1: dtypes.FLOAT32, 2: dtypes.UINT8, 3: dtypes.INT8, 4: dtypes.UINT16, 5: dtypes.INT16, 6: dtypes.INT32,
    7: dtypes.INT64, 9: dtypes.BOOL, 10: dtypes.FLOAT16, 11: dtypes.FLOAT64, 12: dtypes.UINT32, 13: dtypes.UINT64,
    14: dtypes.COMPLEX64, 15: dtypes.COMPLEX128, 16: dtypes.BFLOAT16, 17: dtypes.FLOAT8_E4M3FN,
    18: dtypes.FLOAT8_E4M3FNUZ, 19: dtypes.FLOAT8_E5M2, 20: dtypes.FLOAT8_E5M2FNUZ, 24: dtypes.FLOAT8_E8M0FNU,
}  # fmt: skip
NARROW_INTEGERS = {21: (dtypes.UINT8, 4), 22: (dtypes.INT8, 4), 25: (dtypes.UINT8, 2), 26: (dtypes.INT8, 2)}


def node_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The node's attributes as Python values. A tensor stays an MLIR attribute."""
    return {name[len(PREFIX) :]: plain(value) for name, value in attributes.items() if name.startswith(PREFIX)}


def plain(value: Any) -> Any:
    if isinstance(value, ir.ArrayAttr):
        return list(map(plain, value))
    if isinstance(value, ir.DictAttr):
        return {value[at].name: plain(value[at].attr) for at in range(len(value))}
    return value.value if isinstance(value, ir.IntegerAttr | ir.FloatAttr | ir.StringAttr | ir.BoolAttr) else value
