"""The ops of `torch.ao.nn.quantized`, as dequantize, op, quantize. Their packed weights are imported as tuples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from torchopt._compat.pytorch import has_script_method
from torchopt._core.facts import dtypes, types
from torchopt._core.facts.types import Type, container_type
from torchopt._core.ir.graph import Operand
from torchopt._importers.script.script_values import PACKED, TENSOR, Emitter

_WITH_OWN_RANGE = ("add", "mul", "hardswish", "matmul")  # these end with the result's scale and zero point


def unpacked(out: Emitter, packed: Any, name: str) -> Operand:
    """Weight, bias, stride, padding, dilation, whether it is transposed, output padding and groups."""
    if has_script_method(packed, "stride"):
        weight, bias = packed.unpack()
        geometry = [packed.stride(), packed.padding(), packed.dilation()]
        settings = [*geometry, packed.transpose(), packed.output_padding(), packed.groups()]
    else:
        (weight, bias), settings = torch.ops.quantized.linear_unpack(packed), [[], [], [], False, [], 1]
    items = [out.leaf(weight, name + ".weight"), out.leaf(bias, name + ".bias")]
    items += [out.container(types.container_type("list", types.INT), x) if type(x) is list else x for x in settings]
    return out.container(PACKED, items)


def import_quantized_op(out: Emitter, name: str, operands: Sequence[Operand]) -> Operand | None:
    """`name` is without `quantized.` and the overload. None for an op that we do not know."""

    def emit(op_name: str, *arguments: Operand, type_: Type = TENSOR) -> Operand:
        return out.emit("torch." + op_name, arguments, [type_]).result

    def floats(x: Operand) -> Operand:
        return emit("aten.dequantize.self", x)

    base = name.partition("_dynamic")[0].removesuffix("_relu")
    x, *rest = operands
    if base in _WITH_OWN_RANGE and len(rest) >= 2:
        extra = [1] * (base == "add")
        op_name = f"aten.{base}" + ".Tensor" * (base in ("add", "mul"))
        result = emit(op_name, *map(floats, operands[:-2]), *extra)
    elif base == "cat" and x.producer is not None and x.producer.name == "torch.prim.ListConstruct":
        parts = out.container(container_type("list", TENSOR), list(map(floats, x.producer.operands)))
        result, x = emit("aten.cat", parts, rest[0]), x.producer.operands[0]
    elif base in ("linear", "conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d"):
        weight, bias, *settings = out.emit("torch.prim.TupleUnpack", rest[:1], PACKED.params).results
        x_floats = _as_if_quantized(out, x, rest[1]) if name.endswith("_dynamic") else floats(x)
        op_name, settings = ("aten.linear", []) if base == "linear" else ("aten.convolution", settings)
        result = emit(op_name, x_floats, floats(weight), bias, *settings)
    else:
        return None
    result = emit("aten.relu", result) if "_relu" in name else result
    if "_dynamic" in name:
        return result
    return emit("aten.quantize_per_tensor", result, *operands[-2:], emit("prim.dtype", x, type_=types.INT))


def _as_if_quantized(out: Emitter, x: Operand, has_seven_bits: Operand) -> Operand:
    """`x`, rounded to a grid that is chosen from its own range."""
    flag = out.emit("torch.aten.Int.bool", [has_seven_bits], [types.INT]).result
    high = out.emit(
        "torch.aten.sub.int", [255, out.emit("torch.aten.mul.int", [flag, 128], [types.INT]).result], [types.INT]
    )
    limits = [0, high.result]
    prefix, dtype = "torch.quantized_decomposed.", dtypes.UINT8.code
    grid = out.emit(prefix + "choose_qparams.tensor", [x, *limits, 6.1e-5, dtype], [TENSOR] * 2).results
    steps = out.emit(prefix + "quantize_per_tensor.tensor", [x, *grid, *limits, dtype], [TENSOR]).result
    return out.emit(prefix + "dequantize_per_tensor.tensor", [steps, *grid, *limits, dtype, None], [TENSOR]).result
