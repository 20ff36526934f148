"""Products, softmax and normalization."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from torchopt._importers.onnx.node import Node, checked_axis, dtype_for
from torchopt._ops.common.numeric import mean_over, scaled
from torchopt.api import Tensor, onnx_op
from torchopt.api.shapes import (
    along,
    iota,
    merge_axes,
    narrow,
    pad_axes,
    repeat_each,
    reshape,
    select,
    swap_axes,
    unhalved,
)

Maybe = Tensor | None


@onnx_op("MatMul")
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@onnx_op("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Maybe = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    result = scaled((swap_axes(a, 0, 1) if transA else a).mm(swap_axes(b, 0, 1) if transB else b), alpha)
    return (result if c is None or beta == 0 else result + scaled(c, beta)).to(a.dtype)


@onnx_op("Einsum")
def einsum(node: Node, *inputs: Tensor, equation: str) -> Tensor:
    return node.aten.einsum(equation, list(inputs)).to(inputs[0].dtype)


@onnx_op("Det")
def determinant(node: Node, x: Tensor) -> Tensor:
    return x.linalg_det()


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return x.argmax(axis, True).eq(along(iota(x.builder, x.size(axis)), axis, x.rank)).to(x.dtype)


def _register_softmax(op_type: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @onnx_op(op_type)
    def normalize(node: Node, x: Tensor, *, axis: int | None = None) -> Tensor:
        if node.opset >= 13:
            return function(x, checked_axis(-1 if axis is None else axis, x.rank))
        axis = checked_axis(1 if axis is None else axis, x.rank)  # older opsets take all later axes as one
        return reshape(function(merge_axes(x, axis, x.rank - axis), axis), x.sizes())


_register_softmax("Softmax", lambda x, axis: x.softmax(axis))
_register_softmax("LogSoftmax", lambda x, axis: x.log_softmax(axis))
_register_softmax("Hardmax", _hardmax)


def affine(x: Tensor, scale: Maybe, shift: Maybe) -> Tensor:
    x = x if scale is None else x * scale.to(x.dtype)
    return x if shift is None else x + shift.to(x.dtype)


def _standardized(
    x: Tensor, dims: Sequence[int], epsilon: float, centers: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """In float32 at least: the result, the mean, and one over the deviation."""
    x = unhalved(x)
    mean = mean_over(x, dims, True)
    x = x - mean if centers else x
    factor = (mean_over(x * x, dims, True) + epsilon).rsqrt()
    return x * factor, mean, factor


@onnx_op("LayerNormalization")
def layer_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Maybe = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    result, mean, factor = _standardized(x, range(checked_axis(axis, x.rank), x.rank), epsilon)
    return affine(result.to(x.dtype), scale, bias), mean.to(dtype_for(stash_type)), factor.to(dtype_for(stash_type))


@onnx_op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    node: Node, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, ...]:
    result, _, factor = _standardized(x, range(checked_axis(axis, x.rank), x.rank), epsilon, centers=False)
    return result.to(scale.dtype) * scale, factor


@onnx_op("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return affine(_standardized(x, range(2, x.rank), epsilon)[0], along(scale, 1, x.rank), along(bias, 1, x.rank)).to(
        x.dtype
    )


@onnx_op("GroupNormalization")
def group_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if node.opset < 21:  # one scale for each group
        scale, bias = (repeat_each(y, 0, x.size(1) // y.size(0)) for y in (scale, bias))
    return x.group_norm(num_groups, scale, bias, epsilon)


@onnx_op("BatchNormalization")
def batch_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5,
    momentum: float = 0.9, training_mode: int = 0, spatial: int = 1,
) -> tuple[Tensor, ...]:  # fmt: skip
    wide, running = unhalved(x), []
    if training_mode or (node.opset < 14 and node.outputs > 1):
        dims = [0, *range(2, x.rank)]
        observed = wide.mean(dims), node.aten.op("aten.var.correction", wide, dims, correction=0)
        running = [old * momentum + new.to(old.dtype) * (1 - momentum) for old, new in zip((mean, variance), observed)]
        mean, variance = observed
    elif spatial and x.rank > 1:
        return (x.batch_norm(scale, bias, mean, variance, False, 0.0, epsilon, False),)
    factor = scale.to(wide.dtype) * (variance.to(wide.dtype) + epsilon).rsqrt()
    result = affine(
        wide - along(mean.to(wide.dtype), 1, max(x.rank, 2)), *(along(y, 1, max(x.rank, 2)) for y in (factor, bias))
    )
    return result.to(x.dtype), *running


@onnx_op("LpNormalization")
def lp_norm(node: Node, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = x.linalg_vector_norm(p, [axis], True)
    return select(length.eq(0), 0, x / length)


@onnx_op("LRN")
def local_response_norm(
    node: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = pad_axes(x * x, {1: ((size - 1) // 2, size // 2)})
    total = reduce(operator.add, (narrow(squares, 1, at, x.size(1)) for at in range(size)))
    return x / (total * (alpha / size) + bias) ** beta
