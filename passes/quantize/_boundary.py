"""The ops that quantize and dequantize, in one spelling, and their removal from a function's signature."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.ir.graph import Attr, Op, Value
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.dead_code import erase_dead_ops
from torchopt._core.rewrite.rewriter import Rewriter
from torchopt._ops.rules.elementwise import PICKS_ELEMENTS

from ._forms import Grid, integer_range

QUANTIZE = "torch.quantized_decomposed.quantize_per_tensor"
DEQUANTIZE = "torch.quantized_decomposed.dequantize_per_tensor"
_STORAGE = {dtypes.QINT8: dtypes.INT8, dtypes.QUINT8: dtypes.UINT8, dtypes.QINT32: dtypes.INT32}


def as_decomposed(op: Op, module: Module) -> None:
    """Writes the reading of one of `torch.ao`'s quantized tensors as PT2E would."""
    if op.name not in ("torch.aten.dequantize.self", "torch.aten.dequantize.tensor", "torch.aten.int_repr"):
        return
    source = op.operands[0].producer
    if (
        source is not None
        and source.name.removeprefix("torch.aten.") in ("relu", *PICKS_ELEMENTS)
        and "dequant" in op.name
    ):
        aten = Rewriter(module, op)
        floats = aten.op(op.name, source.operands[0])
        aten.replace(op, aten.op(source.name, floats, *source.operands[1:]))
        return as_decomposed(floats.value.producer, module)
    makers = ("quantize_per_tensor", "_make_per_tensor_quantized_tensor", "_make_per_channel_quantized_tensor")
    if source is None or source.name.removeprefix("torch.aten.") not in makers:
        return
    aten, dtype = Rewriter(module, op), _STORAGE[source.result.tensor_type.dtype]
    (steps, scale, zero, *rest), limits = source.operands, (*integer_range(dtype), dtype)
    if source.name.endswith(".quantize_per_tensor"):
        steps = aten.op(QUANTIZE, steps, scale, zero, *limits)
    if op.name.endswith("int_repr"):
        aten.replace(op, steps)
    elif "channel" in source.name:
        aten.replace(op, aten.op(DEQUANTIZE.replace("tensor", "channel"), steps, scale, zero, *rest, *limits))
    else:
        aten.replace(op, aten.op(DEQUANTIZE, steps, scale, zero, *limits))


def grid_of(quantize: Op) -> tuple[Value, Grid | None]:
    """What a quantize op rounds, and to what. ONNX's divides first, and then has a scale of 1."""
    x, scale, zero, low, high, code = quantize.operands
    if scale == 1 and x.producer is not None and x.producer.name == "torch.aten.div.Scalar":
        x, scale = x.producer.operands
    dtype = quantize.result.tensor_type.dtype
    is_known = all(isinstance(n, int | float) for n in (scale, zero, low, high)) and scale > 0
    if not (is_known and dtype.kind == "int" and integer_range(dtype)[0] <= zero <= integer_range(dtype)[1]):
        return x, None
    return x, Grid(scale, zero, low, high, dtype)


def strip_boundary(function: Op) -> None:
    """Arguments that are only quantized, and results that are dequantized, become the integers themselves."""
    body = function.regions[0]
    quantizers = [(op, *grid_of(op)) for op in function.walk() if op.name == QUANTIZE]
    arguments, results = [], []
    for at, argument in enumerate(body.arguments):
        ops = {op: grid for op, x, grid in quantizers if x is argument}
        readers = {*ops, *(op.operands[0].producer for op in ops)}
        grids = set(ops.values())
        others = [
            user for user in argument.users if user not in readers and not user.name.endswith(("size.int", "_shape"))
        ]
        if len(grids) != 1 or others or (grid := grids.pop()) is None:
            continue
        for op in ops:
            op.result.replace_uses(argument)
        erase_dead_ops(function)
        argument.type, argument.symbolic = argument.tensor_type.with_dtype(grid.dtype), None
        arguments.append(_description(at, grid.scale, grid.zero))
    returned = list(body.terminator.operands)
    for at, result in enumerate(returned):
        source = result.producer if type(result) is Value else None
        if source is not None and source.name == DEQUANTIZE and len(source.inputs()) == 1:
            returned[at] = source.operands[0]
            results.append(_description(at, *source.operands[1:3]))
    body.terminator.set_operands(returned)
    erase_dead_ops(function)
    function.attributes |= {"torchopt.quantized_arguments": arguments, "torchopt.quantized_results": results}


def _description(index: int, scale: Any, zero: int) -> Attr:
    return Attr(f"{{index = {index}, scale = {scale:.17e}, zero_point = {zero}}}")
