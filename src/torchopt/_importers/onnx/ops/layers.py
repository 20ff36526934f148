"""Products, softmax and normalization."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from torchopt._core.facts.dtypes import widened
from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Maybe, Node, checked_axis, chosen, dtype_for
from torchopt._importers.onnx.ops.elementwise import plus
from torchopt._ops.common.numeric import axes_of, mean_over, scaled, sum_over
from torchopt.api import DType, Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    expand,
    flatten,
    iota,
    merge_axes,
    narrow,
    pad_axes,
    repeat_each,
    reshape,
    same_size,
    select,
    swap_axes,
    unhalved,
)

_HARMLESS_BIAS = 64  # two steps of float16 at its largest


def dtype_for_products(node: Node, dtype: DType, bias: Maybe) -> DType:
    """A product may pass the largest float16, and a large bias bring it back."""
    if dtype is not dtypes.FLOAT16 or bias is None:
        return dtype
    known = node.aten.array_of(bias)
    return dtype if known is not None and (abs(known) <= _HARMLESS_BIAS).all() else dtypes.FLOAT32


def matrix_product(node: Node, a: Tensor, b: Tensor, bias: Maybe = None, is_transposed: int = 0) -> Tensor:
    """`aten.linear` wants its weight transposed. Unless the op is kept, transposing for it would only be undone."""
    if b.rank != 2 or not (is_transposed or node.keeps("aten.linear")):
        return plus(a.mm(b) if a.rank == b.rank == 2 else a @ b, bias)
    weight = b if is_transposed else swap_axes(b, 0, 1)
    if bias is not None and bias.rank and set(bias.shape[:-1]) <= {1} and same_size(bias.size(-1), weight.size(0)):
        return a.linear(weight, flatten(bias))
    return plus(a.linear(weight), bias)


@onnx_op("MatMul")
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return matrix_product(node, a, b)


@onnx_op("Gemm")
def gemm(
    node: Node, a: Tensor, b: Tensor, c: Maybe = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0,
    transB: int = 0,
) -> Tensor:  # fmt: skip
    dtype, c = a.dtype, c if beta else None
    factors = [alpha, 1.0 if c is None else beta]
    if dtype.is_float:
        wide = dtype_for_products(node, dtype, c) if factors == [1, 1] else widened(dtype)
    elif all(float(factor).is_integer() for factor in factors):
        wide, alpha, beta = dtype, int(alpha), int(beta)
    else:
        wide = dtypes.FLOAT64
    a = (swap_axes(a, -1, -2) if transA and a.rank > 1 else a).to(wide)
    c = None if c is None else scaled(c.to(wide), beta)
    if alpha == 1:
        return matrix_product(node, a, b.to(wide), c, transB).to(dtype)
    return plus(matrix_product(node, a, b.to(wide), None, transB) * alpha, c).to(dtype)


@onnx_op("GroupedMatMul")
def grouped_product(
    node: Node, x: Tensor, weights: Tensor, groups: Tensor, bias: Maybe = None, *, transB: int = 0
) -> Tensor:
    """Each row goes through all groups, which needs less memory than a copy of the weights for each row."""
    products = x @ (swap_axes(weights, 1, 2) if transB else weights)
    every = plus(swap_axes(products, 0, 1), bias)
    return every.gather(1, expand(groups.to(dtypes.INT64).unsqueeze(2), [*groups.sizes(), every.size(2)]))


@onnx_op("Einsum")
def einsum(node: Node, *inputs: Tensor, equation: str) -> Tensor:
    operands = list(map(unhalved, inputs) if len(inputs) > 2 else inputs)
    return node.aten.einsum(equation.replace(" ", ""), operands).to(inputs[0].dtype)


@onnx_op("Det")
def determinant(node: Node, x: Tensor) -> Tensor:
    return unhalved(x).linalg_det().to(x.dtype)


@onnx_op("Inverse", domain=MICROSOFT)
def inverse(node: Node, x: Tensor) -> Tensor:
    return unhalved(x).linalg_inv().to(x.dtype)


@onnx_op("CDist", domain=MICROSOFT)
def distances(node: Node, a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    squares = sum_over((a.unsqueeze(1) - b).square(), [2])
    return squares.sqrt() if chosen("metric", metric, {"euclidean": True, "sqeuclidean": False}) else squares


def along_rows(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int, opset: int) -> Tensor:
    """Softmax and its like. Before opset 13, they take the axis and all later ones as one."""
    axis = checked_axis(axis, x.rank)
    if opset >= 13:
        return function(x, axis)
    return reshape(function(merge_axes(x, axis, x.rank - axis), axis), x.sizes())


def _hardmax(x: Tensor, axis: int) -> Tensor:
    candidates = x if x.shape[axis] else pad_axes(x, {axis: (0, 1)}, -math.inf)  # `argmax` needs one
    return candidates.argmax(axis, True).eq(along(iota(x.builder, x.size(axis)), axis, x.rank)).to(x.dtype)


def _register_softmax(op_type: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @onnx_op(op_type)
    def normalize(node: Node, x: Tensor, *, axis: int | None = None) -> Tensor:
        if axis in (-1, x.rank - 1):
            return function(x, checked_axis(-1, x.rank))
        usual = -1 if node.opset >= 13 else 1
        return along_rows(function, x, usual if axis is None else axis, node.opset)


_register_softmax("Softmax", lambda x, axis: x.softmax(axis))
_register_softmax("LogSoftmax", lambda x, axis: x.log_softmax(axis))
_register_softmax("Hardmax", _hardmax)


def _in_one_dtype(x: Tensor, *parameters: Maybe, stash_type: int = 0) -> list[Tensor]:
    """PyTorch's norms take one dtype, and compute in float32 at least."""
    kinds = {each.dtype for each in (x, *parameters) if each is not None}
    if dtypes.FLOAT64 in (*kinds, dtype_for(stash_type)):
        dtype = dtypes.FLOAT64
    else:
        dtype = dtypes.FLOAT32 if len(kinds) > 1 else x.dtype
    return [None if each is None else each.to(dtype) for each in (x, *parameters)]  # type: ignore[misc]


def _over_last_axes(name: str, x: Tensor, axis: int, scale: Tensor, shifts: Sequence[Maybe], epsilon: float) -> Tensor:
    """ONNX lets the scale and the shift broadcast, also along axes that are not normalized."""
    sizes = x.sizes()[checked_axis(axis, x.rank) :]
    given = [each for each in (scale, *shifts) if each is not None]
    if any(size != 1 for each in given for size in each.shape[: -len(sizes)]):
        plain = x.builder.call(name, x, sizes, None, *[None] * len(shifts), epsilon)
        return reduce(plus, shifts, plain * scale)

    def fitted(each: Maybe) -> Maybe:
        return None if each is None else expand(reshape(each, each.sizes()[-len(sizes) :]), sizes)

    return x.builder.call(name, x, sizes, *map(fitted, (scale, *shifts)), epsilon)


@onnx_op("LayerNormalization")
def layer_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Maybe = None, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:  # fmt: skip
    wide, scale, bias = _in_one_dtype(x, scale, bias, stash_type=stash_type)
    result = _over_last_axes("aten.layer_norm", wide, axis, scale, [bias], epsilon).to(x.dtype)
    if node.outputs == 1:
        return (result,)
    _, *statistics = unhalved(wide).native_layer_norm(x.sizes()[axis:], None, None, epsilon)
    return result, *(each.to(dtype_for(stash_type)) for each in statistics)


@onnx_op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    node: Node, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, ...]:
    wide, weight = _in_one_dtype(x, scale, stash_type=stash_type)
    result = _over_last_axes("aten.rms_norm", wide, axis, weight, [], epsilon).to(scale.dtype)
    if node.outputs == 1:
        return (result,)
    _, factor = node.aten.op("aten._fused_rms_norm", wide, x.sizes()[axis:], None, epsilon)
    return result, factor.to(dtype_for(stash_type))


@onnx_op("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return x.group_norm(x.shape[1] or scale.size(0), scale, bias, epsilon)


@onnx_op("GroupNormalization")
def group_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if node.opset < 21:  # one scale for each group
        scale, bias = (repeat_each(y, 0, x.size(1) // y.size(0)) for y in (scale, bias))
    wide, scale, bias = _in_one_dtype(x, scale, bias, stash_type=stash_type)
    return wide.group_norm(num_groups, scale, bias, epsilon).to(x.dtype)


@onnx_op("BatchNormalization")
def batch_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5,
    momentum: float = 0.9, training_mode: int = 0, spatial: int = 1,
) -> tuple[Tensor, ...]:  # fmt: skip
    wide, *parameters = _in_one_dtype(x, *map(flatten, (scale, bias, mean, variance)))
    if not spatial or x.rank == 1:  # each element of a sample is a channel
        wide = merge_axes(wide, 1, x.rank - 1)
    trains = bool(training_mode or (any(map(node.has, range(1, 5))) and node.opset < 14))
    history = [None, None] if trains else parameters[2:]
    result = reshape(wide.batch_norm(*parameters[:2], *history, trains, 0.0, epsilon, False), x.sizes()).to(x.dtype)
    if not trains:
        return (result,)
    # PyTorch's running variance is the unbiased one, and ONNX's is not.
    observed = node.aten.op("aten.var_mean.correction", unhalved(wide), [0, *range(2, wide.rank)], correction=0)
    return result, *(
        (unhalved(old) * momentum + reshape(new, old.sizes()) * (1 - momentum)).to(old.dtype)
        for old, new in zip((mean, variance), observed[::-1])
    )


@onnx_op("MeanVarianceNormalization")
def standardize(node: Node, x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    mean = partial(mean_over, axes=axes_of([checked_axis(axis, x.rank) for axis in axes], x.rank), keepdim=True)
    centered = unhalved(x) - mean(unhalved(x))
    return (centered / (mean(centered.square()).sqrt() + epsilon)).to(x.dtype)


@onnx_op("LpNormalization")
def lp_norm(node: Node, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = unhalved(x).linalg_vector_norm(p, [axis], True)
    return select(length.eq(0), 0, x / length).to(x.dtype)


@onnx_op("LRN")
def local_response_norm(
    node: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = pad_axes(unhalved(x).square(), {1: ((size - 1) // 2, size // 2)})
    total = reduce(operator.add, (narrow(squares, 1, at, x.size(1)) for at in range(size)))
    return (x / (total * (alpha / size) + bias) ** beta).to(x.dtype)
