"""Compute ops on constants at compile time."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchopt.api import (
    Decline,
    Declined,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    TensorType,
    Value,
    option,
    pattern,
)

from ._constant_ops import ELEMENTWISE, EVALUATORS, REARRANGING, sizes_of
from ._movement import on_values


class TorchFoldConstants(Pass, name="torch-fold-constants"):
    """Compute ops on constants at compile time, unless the result is larger than its operands.

    It may change rounding: exp, log, sin, cos, tanh and rsqrt are computed in f64 and rounded once.
    """

    per_function = True
    max_bytes: int = option(1 << 28, "Leave an op alone if its result or an operand is larger than this.")
    small_bytes: int = option(256, "A result of at most this size may be larger than its operands.")

    def run(self, module: Module, ctx: PassContext) -> None:
        @pattern(*EVALUATORS)
        def folded(op: Op, rewriter: Rewriter) -> Decline | None:
            try:
                array = self._evaluate(op, rewriter)
            except Declined as declined:
                return Decline(str(declined))
            result = op.result.tensor_type
            # A single number makes a splat, which stores it once.
            values = array.flat[0].item() if _is_splat(array) else array
            rewriter.replace(op, rewriter.constant(values, result.dtype, array.shape))
            return None

        ctx.rewrite(module, [folded, folded_numbers])

    def _evaluate(self, op: Op, rewriter: Rewriter) -> np.ndarray:
        inputs = set(op.inputs())
        if not on_values(op) or not all(x.producer and x.producer.name == "torch.vtensor.literal" for x in inputs):
            raise Declined("an operand is not a constant")
        result = op.result.tensor_type
        sizes = [_bytes(value.tensor_type) for value in (op.result, *inputs)]
        if not all(0 < size <= self.max_bytes for size in sizes):
            raise Declined("a tensor is too large, empty or of a dynamic size")
        if sizes[0] > max(self.small_bytes, sum(sizes[1:])):
            raise Declined("the result is larger than the operands")
        arrays = {value: _read(value, rewriter) for value in inputs}
        splats = [value for value, array in arrays.items() if _is_splat(array)]
        stays_splat = len(splats) == len(arrays) and (op.name in ELEMENTWISE or op.name in REARRANGING)
        stored = sum(_bytes(value.tensor_type) for value in inputs.difference(splats))
        if not stays_splat and sizes[0] > max(self.small_bytes, stored):
            raise Declined("a splat would have to be written out")

        if stays_splat and op.name in REARRANGING:
            found = arrays[op.operands[0]].flat[0]
        else:
            if op.name in ELEMENTWISE:
                arrays.update({value: arrays[value].flat[:1].reshape([1] * arrays[value].ndim) for value in splats})
            with np.errstate(all="ignore"):
                found = EVALUATORS[op.name](result, *_substituted(op.operands, arrays))
        return np.broadcast_to(found, sizes_of(result))


@pattern("torch.aten.Int.Tensor", "torch.aten.Float.Tensor", "torch.aten.item")
def folded_numbers(op: Op, rewriter: Rewriter) -> Decline | None:
    tensor = op.operands[0]
    is_one_number = tensor.type.complete and tensor.type.numel == 1 and tensor.type.dtype.kind == op.result.type.kind
    values = rewriter.values_of(tensor) if is_one_number else None
    if values is None or values[0] >= 2**63:
        return Decline("it is not a constant of the result's kind")
    rewriter.replace(op, values[0])
    return None


def _bytes(type_: TensorType) -> int:
    return (type_.numel or 0) * max(type_.dtype.bits // 8, 1)


def _is_splat(array: np.ndarray) -> bool:
    return array.size == 1 or not any(array.strides)


def _read(value: Value, rewriter: Rewriter) -> np.ndarray:
    array = rewriter.array_of(value)
    if array is None:
        raise Declined("the data of an operand is elided")
    return array


def _substituted(operands: list[Any], arrays: dict[Value, np.ndarray]) -> list[Any]:
    return [
        arrays[x] if isinstance(x, Value) else _substituted(x, arrays) if isinstance(x, list) else x for x in operands
    ]
