"""Ops with random results. The standard defines no stream for a `seed`, so they draw as PyTorch's ops do here."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._importers.onnx.node import Maybe, Node, Number, dtype_for
from torchopt.api import Tensor, dtypes, onnx_op
from torchopt.api.shapes import as_tensor, filled, reshape, select, unhalved


def _chances(node: Node, sizes: Sequence[Number]) -> Tensor:
    return filled(node.aten, sizes, 0, dtypes.FLOAT32).uniform(0.0, 1.0)


@onnx_op("Dropout")
def dropout(
    node: Node, x: Tensor, rate: Maybe = None, training: Maybe = None, *, ratio: float = 0.5, seed: int = 0
) -> tuple[Tensor, ...]:
    if training is None or node.constants(training) == [False] or node.constants(rate) == [0]:
        if not node.uses(1):
            return (x,)
        return x, filled(node.aten, x.sizes(), True, dtypes.BOOL if node.opset >= 10 else x.dtype)
    dropped = reshape(select(training, as_tensor(node.aten, ratio if rate is None else rate, dtypes.FLOAT32), 0), [])
    kept = _chances(node, x.sizes()) >= dropped
    return select(kept, (x / (1 - dropped)).to(x.dtype), 0), kept


@onnx_op("Bernoulli")
def bernoulli(node: Node, x: Tensor, *, dtype: int = 0, seed: float = 0.0) -> Tensor:
    return (_chances(node, x.sizes()) < unhalved(x)).to(dtype_for(dtype, x.dtype))


def _zeros(node: Node, like: Maybe, shape: Sequence[int], dtype: int) -> Tensor:
    if like is None:
        return filled(node.aten, shape, 0, dtype_for(dtype))
    return filled(node.aten, like.sizes(), 0, dtype_for(dtype, like.dtype))


@onnx_op("RandomUniform", "RandomUniformLike")
def uniform(
    node: Node, like: Maybe = None, *, shape: Sequence[int] = (), dtype: int = 0, low: float = 0.0, high: float = 1.0,
    seed: float = 0.0,
) -> Tensor:  # fmt: skip
    return _zeros(node, like, shape, dtype).uniform(low, high)


@onnx_op("RandomNormal", "RandomNormalLike")
def normal(
    node: Node, like: Maybe = None, *, shape: Sequence[int] = (), dtype: int = 0, mean: float = 0.0, scale: float = 1.0,
    seed: float = 0.0,
) -> Tensor:  # fmt: skip
    return _zeros(node, like, shape, dtype).normal_functional(mean, scale)


@onnx_op("Multinomial")
def multinomial(node: Node, x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float = 0.0) -> Tensor:
    return unhalved(x).softmax(-1).multinomial(sample_size, True).to(dtype_for(dtype))
