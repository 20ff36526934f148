"""Recognizes ops that compute `x * scale + shift` with constants, for `torch-fold-batch-norm`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from torchopt.api import Builder, Op, Value

from ._movement import on_values

_ARITHMETIC = [f"torch.aten.{name}.{form}" for name in ("add", "sub", "mul", "div") for form in ("Tensor", "Scalar")]
# Each with the position of its `eps`.
_BATCH_NORMS = {
    "torch.aten.batch_norm": 7,
    "torch.aten.native_batch_norm": 7,
    "torch.aten._native_batch_norm_legit_no_training": 6,
}
STEP_OPS = (*_ARITHMETIC, *_BATCH_NORMS)


class Affine(NamedTuple):
    """One scale and one shift for each channel, in f64."""

    scale: np.ndarray
    shift: np.ndarray

    def then(self, later: Affine) -> Affine:
        return Affine(self.scale * later.scale, self.shift * later.scale + later.shift)


def is_literal(operand: Any) -> bool:
    return isinstance(operand, Value) and bool(operand.producer and operand.producer.name == "torch.vtensor.literal")


def step_input(op: Op) -> Value | None:
    """The one operand of a scale, shift or batch norm that is not constant, if the result has its type."""
    if op.name not in STEP_OPS or not on_values(op):
        return None
    variables = [value for value in op.inputs() if not is_literal(value)]
    if len(variables) != 1 or variables[0].type is not op.results[0].type:
        return None
    return None if any(result.has_users for result in op.results[1:]) else variables[0]


def step_of(op: Op, axis: int, channels: int, builder: Builder) -> Affine | None:
    """What the op does along `axis`. None unless that is all it does, and it keeps infinities and NaN as they are."""
    x = step_input(op)
    if x is None:
        return None
    found = _batch_norm(op, x, builder) if op.name in _BATCH_NORMS else _arithmetic(op, x, builder)
    if found is None:
        return None
    vectors = [per_channel(np.asarray(array), axis - x.tensor_type.rank, channels) for array in found]
    scale, shift = vectors
    if scale is None or shift is None:
        return None
    # The op itself works in the tensor's dtype, where a number may overflow or vanish.
    narrow = np.stack([scale, shift]).astype(x.tensor_type.dtype.torch_name)
    return Affine(scale, shift) if np.isfinite(narrow).all() and narrow[0].all() else None


def per_channel(array: np.ndarray, axis: int, channels: int) -> np.ndarray | None:
    """The array as a vector, if it varies only along `axis`, which counts from the end."""
    if array.size != 1 and (array.ndim < -axis or not array.shape[axis] == array.size == channels):
        return None
    return np.broadcast_to(array.reshape(-1), channels).astype(np.float64)


def _constant(operand: Any, builder: Builder, like: Value, default: float | None = None) -> np.ndarray | None:
    """The operand as an op on `like` sees it."""
    value = default if operand is None else builder.array_of(operand) if isinstance(operand, Value) else operand
    if value is None or np.size(value) != max(np.shape(value), default=1):
        return None
    return np.asarray(value).astype(like.tensor_type.dtype.torch_name).astype(np.float64)


def _arithmetic(op: Op, x: Value, builder: Builder) -> tuple[Any, Any] | None:
    kind, (first, second, *rest) = op.name.split(".")[2], op.operands
    constant = _constant(second if first is x else first, builder, x)
    if constant is None:
        return None
    if kind == "mul":
        return constant, 0.0
    if kind == "div":
        return (1 / constant, 0.0) if first is x else None
    alpha = rest[0] if kind == "add" else -rest[0]
    return (1.0, alpha * constant) if first is x else (alpha, constant)


def _batch_norm(op: Op, x: Value, builder: Builder) -> tuple[Any, Any] | None:
    eps_at = _BATCH_NORMS[op.name]
    if op.operands[0] is not x or (eps_at == 7 and op.operands[5] is not False):  # in training, it depends on the batch
        return None
    parameters = zip(op.operands[1:5], (1.0, 0.0, None, None))
    weight, bias, mean, variance = (_constant(operand, builder, x, default) for operand, default in parameters)
    if weight is None or bias is None or mean is None or variance is None:
        return None
    scale = weight / np.sqrt(variance + op.operands[eps_at])
    shape = [-1] + [1] * (x.tensor_type.rank - 2)
    return scale.reshape(shape), (bias - mean * scale).reshape(shape)
