"""Fold batch norm, and other scales and shifts for each channel, into the layer before them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from torchopt.api import Decline, Module, Op, Pass, PassContext, Rewriter, Value, dtypes, pattern

from ._affine_steps import STEP_OPS, Affine, is_literal, per_channel, step_input, step_of
from ._movement import RESHAPES, on_values

_SMALL = 64  # elements; a weight this small may be copied, or written out if it is a splat
_CONVOLUTIONS = ("convolution", "_convolution", "conv1d", "conv2d", "conv3d")
_TRANSPOSED = ("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")


class TorchFoldBatchNorm(Pass, name="torch-fold-batch-norm"):
    """Fold batch norm and constant per-channel scales and shifts into the convolution or linear layer before them.

    It changes rounding, since the weights are scaled in place of the result. It applies to f32 and f64 only.
    """

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        with np.errstate(all="ignore"):
            ctx.rewrite(module, [folded])


class Layer(NamedTuple):
    op: Op
    weight_at: int
    bias_at: int | None
    weight_axis: int  # where the weight has the output channels
    groups: int = 1  # of a transposed convolution, whose weight has only one group's channels along that axis


@pattern(*STEP_OPS)
def folded(op: Op, rewriter: Rewriter) -> Decline | None:
    x = step_input(op)
    if x is None or x.tensor_type.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
        return Decline("it is not a constant scale or shift in f32 or f64")
    # A linear layer may have been decomposed into a product, the sum with its bias, and a view.
    view, x = _peel(x, op, RESHAPES)
    bias, x = _peel(x, op, STEP_OPS)
    layer = _layer(x.producer) if x.producer and _is_private(x, op) else None
    if layer is None:
        return Decline("it is not the only user of a layer with constant weights")
    shape, weight = x.tensor_type.shape, layer.op.operands[layer.weight_at]
    axis = 1 - weight.tensor_type.rank
    channels = shape[axis]
    if not channels or (view and (axis != -1 or view.result.tensor_type.shape[-1:] != shape[-1:])):
        return Decline("the channels are not known, or a view mixes them")

    steps, affine = [], Affine(np.ones(channels), np.zeros(channels))
    for step in ([bias] if bias else []) + _chain(op):
        found = step_of(step, step.results[0].tensor_type.rank + axis, channels, rewriter)
        if found is None:
            break
        steps.append(step)
        affine = affine.then(found)
    if op not in steps:
        return Decline("it does not treat each channel as a whole, or a constant is zero or not finite")
    if layer.bias_at is None and len(steps) == 1 and (affine.scale == 1).all():
        return Decline("it is the bias of a product already")

    result = _rebuild(layer, affine, rewriter)
    if result is None:
        return Decline("the new weights would be larger, overflow or vanish")
    if view:
        result = rewriter.create(view.name, [result, *view.operands[1:]], [view.result.type]).result
    steps[-1].results[0].replace_uses(result)
    for step in reversed(steps[steps.index(op) :]):
        rewriter.erase(step)
    return None


def _is_private(value: Value, step: Op) -> bool:
    """True if changing `value` affects one op only, and its producer runs as often as `step`."""
    return len(value.users) == 1 and value.producer is not None and value.producer.block is step.block


def _peel(value: Value, step: Op, names: tuple[str, ...]) -> tuple[Op | None, Value]:
    """The op that gives `value` and its input, if it has one of these names; else None and `value`."""
    op = value.producer
    if op is None or op.name not in names or not _is_private(value, step) or not on_values(op):
        return None, value
    source = step_input(op) if names is STEP_OPS else op.operands[0]
    return (op, source) if source else (None, value)


def _chain(op: Op) -> list[Op]:
    """`op` and the scales and shifts that follow it. Folding them at once rounds the weights only once."""
    chain = [op]
    while len(users := (value := chain[-1].results[0]).users) == 1:
        if users[0].block is not op.block or step_input(users[0]) is not value:
            break
        chain.append(users[0])
    return chain


def _layer(op: Op) -> Layer | None:
    name, operands = op.name.removeprefix("torch.aten."), op.operands
    if name in _TRANSPOSED:
        layer = Layer(op, 1, 2, 1, operands[6])
    elif name in _CONVOLUTIONS[:2] and operands[6] is not False:
        layer = Layer(op, 1, 2, 1, operands[8] if operands[6] is True else None)  # type: ignore[arg-type]
    elif name.removesuffix(".padding") in _CONVOLUTIONS or name == "linear":
        layer = Layer(op, 1, 2, 0)
    elif name in ("mm", "matmul"):
        layer = Layer(op, 1, None, 1)
    elif name == "addmm" and operands[3:] == [1, 1]:
        layer = Layer(op, 2, 0, 1)
    else:
        return None
    weight = operands[layer.weight_at]
    if not on_values(op) or not is_literal(weight) or not isinstance(layer.groups, int):
        return None
    return layer if "conv" in name or weight.tensor_type.rank == 2 else None


def _rebuild(layer: Layer, affine: Affine, rewriter: Rewriter) -> Value | None:
    """The layer with `affine` in its weight and bias, or None if that is not safe."""
    operands, type_ = list(layer.op.operands), layer.op.result.tensor_type
    bias = None if layer.bias_at is None else operands[layer.bias_at]
    array = np.zeros(1) if bias is None else rewriter.array_of(bias)
    shift = None if array is None else per_channel(array, -1, len(affine.scale))
    if shift is None:
        return None
    shift = (shift * affine.scale + affine.shift).astype(type_.dtype.torch_name)
    if not np.isfinite(shift).all():
        return None
    rewriter.loc = layer.op.loc
    if (affine.scale != 1).any():
        if (weight := _scaled_weight(layer, affine.scale, rewriter)) is None:
            return None
        operands[layer.weight_at] = rewriter.constant(weight, type_.dtype)
    if layer.bias_at is not None and (bias is not None or shift.any()):
        operands[layer.bias_at] = rewriter.constant(shift, type_.dtype)
    result = rewriter.create(layer.op.name, operands, [type_]).result
    if layer.bias_at is None and shift.any():
        return rewriter.op("aten.add.Tensor", result, rewriter.constant(shift, type_.dtype), types=[type_]).value
    return result


def _scaled_weight(layer: Layer, scale: np.ndarray, rewriter: Rewriter) -> Any:
    value = layer.op.operands[layer.weight_at]
    old = rewriter.array_of(value)
    if old is None or not old.size or (old.size > _SMALL and (len(value.users) > 1 or not any(old.strides))):
        return None
    if layer.weight_axis == 0:
        grouped = old.reshape(len(scale), -1) * scale[:, None]
    else:
        grouped = old.reshape(layer.groups, len(old) // layer.groups, old.shape[1], -1)
        grouped = grouped * scale.reshape(layer.groups, 1, -1, 1)
    new = grouped.astype(old.dtype).reshape(old.shape)
    # A weight that became zero would turn an infinite input into NaN.
    return new if np.isfinite(new).all() and np.count_nonzero(new) == np.count_nonzero(old) else None
