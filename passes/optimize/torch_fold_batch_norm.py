"""Fold batch norm, and other scales and shifts for each channel, into the layer before them."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchopt.api import (
    Builder,
    Declined,
    Module,
    Op,
    Pass,
    PassContext,
    Tensor,
    dtypes,
    either,
    named,
    reshaped,
    rule,
    stored_part,
)

_SMALL = 64  # elements; a weight this small may be copied, or written out if it is a splat
# All but the first are in backend form only where they are named legal.
_CONVOLUTIONS = "convolution _convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"


class TorchFoldBatchNorm(Pass, name="torch-fold-batch-norm"):
    """Fold batch norm and constant per-channel scales and shifts into the convolution or linear layer before them.

    It changes rounding, since the weights are scaled in place of the result. It applies to f32 and f64 only.
    """

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        with np.errstate(all="ignore"):
            ctx.count("folded", ctx.rewrite(module, [batch_norms, scales, shifts]))


def _layer(aten: Builder, x: Tensor, weight: Tensor, bias: Any, settings: Any) -> Tensor:
    """A linear layer may have been decomposed into a product, the sum with its bias, and a view."""
    whole = [aten.op(f"aten.{name}", x, weight, bias, settings) for name in _CONVOLUTIONS.split()]
    whole += [x.linear(weight, bias), aten.addmm(bias, x, weight)]
    product = named("layer", either(x.mm(weight), x @ weight))
    return named("y", reshaped(either(named("layer", either(*whole)), product + bias, product)))


def _normalized(aten: Builder, x: Tensor, weight: Tensor, bias: Any, gain: Any, offset: Any, mean: Tensor,
                variance: Tensor, momentum: Any, eps: float, *settings: Any) -> Tensor:  # fmt: skip
    operands = _layer(aten, x, weight, bias, *settings), gain, offset, mean, variance
    return either(
        aten.batch_norm(*operands, False, momentum, eps),
        aten.native_batch_norm(*operands, False, momentum, eps),
        aten.op("aten._native_batch_norm_legit_no_training", *operands, momentum, eps),
    )


@rule(_normalized)
def batch_norms(aten: Builder, layer: Tensor, weight: Tensor, bias: Any, y: Tensor, gain: Any, offset: Any,
                       mean: Tensor, variance: Tensor, eps: float) -> Tensor:  # fmt: skip
    scale = _constant(1 if gain is None else gain, y) / np.sqrt(_constant(variance, y) + eps)
    shift = _constant(0 if offset is None else offset, y) - _constant(mean, y) * scale
    along_channels = [-1] + [1] * (y.rank - 2)
    return _folded(layer, weight, bias, y, scale.reshape(along_channels), shift.reshape(along_channels))


def _scaled(aten: Builder, x: Tensor, weight: Tensor, bias: Any, factor: Any, divisor: Any, *settings: Any) -> Tensor:
    y = _layer(aten, x, weight, bias, *settings)
    return either(aten.op("aten.mul.Tensor", y, factor), aten.op("aten.mul.Scalar", y, factor), y.div(divisor))


@rule(_scaled)
def scales(aten: Builder, layer: Tensor, weight: Tensor, bias: Any, y: Tensor, factor: Any, divisor: Any) -> Any:
    scale = _constant(factor, y) if divisor is None else 1 / _constant(divisor, y)
    return _folded(layer, weight, bias, y, scale, np.zeros(()))


def _shifted(aten: Builder, x: Tensor, weight: Tensor, bias: Any, term: Any, alpha: float, *settings: Any) -> Tensor:
    y = _layer(aten, x, weight, bias, *settings)
    return either(y + term, y.add(term, alpha), y.sub(term, alpha), named("negated", term.sub(y, alpha)))


@rule(_shifted)
def shifts(aten: Builder, result: Tensor, layer: Tensor, weight: Tensor, bias: Any, y: Tensor, term: Any,
                  alpha: float | None, negated: Any) -> Tensor:  # fmt: skip
    if bias is None and negated is None and _op_of(layer).family in ("aten.mm", "aten.matmul"):
        raise Declined("it is the bias of a product already")
    sign = -1.0 if _op_of(result).family == "aten.sub" else 1.0
    factor = sign * (1 if alpha is None else alpha)
    if negated is None:
        return _folded(layer, weight, bias, y, np.ones(()), _constant(term, y) * factor)
    return _folded(layer, weight, bias, y, np.asarray(factor), _constant(term, y))


def _op_of(tensor: Tensor) -> Op:
    assert tensor.value.producer is not None
    return tensor.value.producer


def _constant(operand: Any, like: Tensor) -> np.ndarray:
    """A vector along any axis, or a number, as an op on `like` sees it."""
    if like.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
        raise Declined("it is not in f32 or f64")
    value: Any = operand if isinstance(operand, int | float) else None
    if isinstance(operand, Tensor) and sum(size != 1 for size in operand.shape) <= 1:
        value = like.builder.evaluate(operand)
    if value is None:
        raise Declined("the scale or the shift is not a constant vector")
    return np.asarray(value).astype(like.dtype.torch_name).astype(np.float64)


def _per_channel(array: np.ndarray, axis: int, channels: int) -> np.ndarray:
    """The array as a vector, if it varies only along `axis`, which counts from the end."""
    if array.size != 1 and (array.ndim < -axis or not array.shape[axis] == array.size == channels):
        raise Declined("it does not treat each channel as a whole")
    return np.broadcast_to(array.reshape(-1), channels)


def _folded(layer: Tensor, weight: Tensor, bias: Tensor | None, y: Tensor, scale: Any, shift: Any) -> Tensor:
    """`y * scale + shift`, where `y` is the layer's result or a view of that."""
    aten, op, dtype = layer.builder, _op_of(layer), layer.dtype
    is_product, axis = "conv" not in op.family, 1 - weight.rank
    if is_product and weight.rank != 2:
        raise Declined("the weight is no matrix")
    channels = layer.shape[axis]
    if not channels or (y.shape != layer.shape and (axis != -1 or y.shape[-1:] != (channels,))):
        raise Declined("the channels are not known, or a view mixes them")
    scale, shift = _per_channel(scale, axis, channels), _per_channel(shift, axis, channels)
    if bias is not None:
        shift = shift + _per_channel(_constant(bias, y), -1, channels) * scale
    narrow = np.stack([scale, shift]).astype(dtype.torch_name)
    if not (np.isfinite(narrow).all() and narrow[0].all()):
        raise Declined("a constant is zero or not finite")

    aten.loc, operands = op.loc, list(op.operands)
    if (scale != 1).any():
        operands[2 if op.family == "aten.addmm" else 1] = aten.constant(_scaled_weight(op, weight, scale), dtype)
    has_bias = bias is not None or shift.any()
    takes_bias = op.family not in ("aten.mm", "aten.matmul")
    if has_bias and takes_bias:
        operands[0 if op.family == "aten.addmm" else 2] = aten.constant(shift, dtype)
    result = aten.op(op.name, *operands, types=[layer.type])
    if has_bias and not takes_bias:
        result = result + aten.constant(shift, dtype)
    return result if y.shape == layer.shape else _viewed_like(result, y, layer)


def _viewed_like(x: Tensor, y: Tensor, layer: Tensor) -> Tensor:
    view = _op_of(y)
    if view.family == "aten.add" or y.value is layer.value:
        return x
    source = _viewed_like(x, x.builder.wrap(view.operands[0]), layer)
    return x.builder.op(view.name, source, *view.operands[1:], types=[y.type])


def _scaled_weight(op: Op, weight: Tensor, scale: np.ndarray) -> np.ndarray:
    old = weight.builder.evaluate(weight)
    if old is None or not old.size:
        raise Declined("the weight is not a constant")
    if old.size > _SMALL and _would_grow(weight, old):
        raise Declined("the weight is shared, a splat or stored in fewer bits, so the model would grow")
    transposed = getattr(op, "transposed", op.family in ("aten.mm", "aten.matmul", "aten.addmm") or "trans" in op.name)
    groups = getattr(op, "groups", 1)
    if type(transposed) is not bool or type(groups) is not int:
        raise Declined("its settings are known only at run time")
    if transposed:  # its second axis has the output channels of one group
        grouped = old.reshape(groups, len(old) // groups, old.shape[1], -1) * scale.reshape(groups, 1, -1, 1)
    else:
        grouped = old.reshape(len(scale), -1) * scale[:, None]
    new = grouped.astype(old.dtype).reshape(old.shape)
    # A weight that became zero would turn an infinite input into NaN.
    if not np.isfinite(new).all() or np.count_nonzero(new) != np.count_nonzero(old):
        raise Declined("a new weight would overflow or vanish")
    return new


def _would_grow(weight: Tensor, array: np.ndarray) -> bool:
    value = weight.value
    while len(value.users) == 1 and value.producer and (inputs := value.producer.inputs()):
        value = max(inputs, key=lambda x: x.tensor_type.numel or 0)
    is_narrower = value.tensor_type.dtype.bits < weight.dtype.bits
    return len(value.users) > 1 or is_narrower or stored_part(array).size < array.size
