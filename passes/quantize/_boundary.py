"""The ops that quantize and dequantize, in one spelling, and their removal from a function's signature."""

from __future__ import annotations

from typing import Any

from torchopt.api import (
    Attr,
    Builder,
    Decline,
    Form,
    Module,
    Op,
    Rewriter,
    Tensor,
    Trait,
    Value,
    dtypes,
    either,
    erase_dead_ops,
    has_trait,
    is_tensor,
    named,
    only_moves,
    pattern,
    rule,
)
from torchopt.api.shapes import value_range

from ._forms import Grid

QUANTIZE = "torch.quantized_decomposed.quantize_per_tensor"
DEQUANTIZE = "torch.quantized_decomposed.dequantize_per_tensor"
BY_CHANNEL = "torch.quantized_decomposed.dequantize_per_channel"
_STORAGE = {dtypes.QINT8: dtypes.INT8, dtypes.QUINT8: dtypes.UINT8, dtypes.QINT32: dtypes.INT32}


def picks(op: Op) -> bool:
    """Whether each element of its result is one of its first operand's."""
    has_one_source = is_tensor(op.operands[0]) and op.family not in ("aten.constant_pad_nd", "aten.slice_scatter")
    return has_one_source and (only_moves(op.name) or has_trait(op.name, Trait.PICKS))


def _read(aten: Builder, x: Tensor, scale: Any, zero: Any, dim: Any) -> Tensor:
    """One of `torch.ao`'s quantized tensors, as floats or as integers."""
    by_tensor = aten.op("aten._make_per_tensor_quantized_tensor", x, scale, zero)
    by_channel = aten.op("aten._make_per_channel_quantized_tensor", x, scale, zero, dim)
    held = named("held", either(x.quantize_per_tensor(scale, zero), by_tensor, by_channel))
    return either(held.dequantize(), held.int_repr())


@rule(_read, shared=True)
def as_in_pt2e(aten: Builder, result: Tensor, held: Tensor, x: Tensor, scale: Any, zero: Any, dim: Any) -> Tensor:
    dtype = _STORAGE[held.dtype]
    limits = (*value_range(dtype), dtype)
    steps = aten.op(QUANTIZE, x, scale, zero, *limits) if x.dtype.is_float else x
    if not result.dtype.is_float:
        return steps
    if dim is None:
        return aten.op(DEQUANTIZE, steps, scale, zero, *limits)
    return aten.op(BY_CHANNEL, steps, scale, zero, dim, *limits)


@pattern("torch.aten.dequantize.self", "torch.aten.dequantize.tensor")
def dequantized_earlier(op: Op, aten: Rewriter) -> Decline | None:
    source = op.operands[0].producer
    if source is None or not source.operands or not (source.family == "aten.relu" or picks(source)):
        return Decline("it does not follow a ReLU or a movement")
    aten.replace(op, aten.op(source.name, aten.op(op.name, source.operands[0]), *source.operands[1:]))
    return None


def _rounded(aten: Builder, x: Tensor, scale: float, zero: float, low: float, high: float) -> Tensor:
    """ONNX divides first."""
    return either(*(aten.op(QUANTIZE, *start, zero, low, high) for start in ((x.div(scale), 1), (x, scale))))


_ROUNDED = Form(_rounded, shared=True)


def grid_of(steps: Tensor) -> tuple[Value, Grid] | None:
    """What was quantized, and to what. None if that is known only at run time, or is no grid of integers."""
    found, (lowest, highest) = _ROUNDED.match(steps), value_range(steps.dtype)
    if not (found and steps.dtype.kind == "int" and found.scale > 0 and lowest <= found.zero <= highest):
        return None
    return found.x.value, Grid(found.scale, found.zero, found.low, found.high, steps.dtype)


def dequantizer_of(result: object) -> Op | None:
    source = result.producer if type(result) is Value else None
    return source if source is not None and source.name == DEQUANTIZE and len(source.inputs()) == 1 else None


def strip_boundary(module: Module, function: Op) -> None:
    """Arguments that are only quantized, and results that are dequantized, become the integers themselves."""
    body = function.regions[0]
    quantizers = {op: grid_of(Rewriter(module, op).wrap(op.result)) for op in function.walk() if op.name == QUANTIZE}
    arguments, results = [], []
    for at, argument in enumerate(body.arguments):
        ops = {op: found[1] for op, found in quantizers.items() if found and found[0] is argument}
        readers, grids = {*ops, *(op.operands[0].producer for op in ops)}, set(ops.values())
        if len(grids) != 1 or any(user not in readers and user.family != "aten.size" for user in argument.users):
            continue
        for op in ops:
            op.result.replace_uses(argument)
        erase_dead_ops(function)
        grid = grids.pop()
        argument.type, argument.symbolic = argument.tensor_type.with_dtype(grid.dtype), None
        arguments.append(_description(at, grid.scale, grid.zero))
    returned = list(body.terminator.operands)
    for at, source in enumerate(map(dequantizer_of, returned)):
        if source is not None:
            returned[at] = source.operands[0]
            results.append(_description(at, *source.operands[1:3]))
    body.terminator.set_operands(returned)
    erase_dead_ops(function)
    function.attributes |= {"torchopt.quantized_arguments": arguments, "torchopt.quantized_results": results}


def _description(index: int, scale: float, zero: int) -> Attr:
    return Attr(f"{{index = {index}, scale = {scale:.17e}, zero_point = {zero}}}")
