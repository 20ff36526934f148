"""Layer, RMS and group norm, without their weights and biases, which `_parameters` adds."""

from __future__ import annotations

from typing import Any

from torchopt.api import Builder, Declined, Tensor, either, named, reshaped, rule
from torchopt.api.shapes import move_axes, product, reshape, same_size

from ._activations import in_floats


def _mean(x: Tensor, dims: Any, count: Any) -> Tensor:
    return either(x.sum(dims, True) / count, x.mean(dims, True))


def _over_its_root_mean_square(x: Tensor, dims: Any, count: Any, eps: float) -> Tensor:
    square = _mean(x * x, dims, count) + eps
    return either(x * either(square.rsqrt(), square**-0.5, square.sqrt().reciprocal()), x / square.sqrt())


def _averaged_axes(x: Tensor, dims: Any, count: Any) -> list[int]:
    if not isinstance(dims, list) or not dims or not x.rank or not all(type(dim) is int for dim in dims):
        raise Declined("its axes are not listed as constants")
    axes = sorted(dim % x.rank for dim in dims)
    if isinstance(count, Tensor):
        array = x.builder.evaluate(count) if count.type.numel == 1 else None
        count = -1 if array is None else array.item()
    is_whole = not isinstance(count, float) or count.is_integer()
    if count is not None and not (is_whole and same_size(count, product(map(x.size, axes)))):
        raise Declined("it does not divide its sum by the number of terms")
    return axes


def _along(x: Tensor, axes: list[int], norm: str, **settings: Any) -> Tensor:
    """The ops normalize the last axes."""
    last = range(x.rank - len(axes), x.rank)
    moved = move_axes(x, axes, last)
    return move_axes(x.builder.op(norm, moved, [moved.size(dim) for dim in last], **settings), last, axes)


def _rms_norm(aten: Builder, x: Tensor, dims: Any, count: Any, eps: float) -> Tensor:
    return _over_its_root_mean_square(x, dims, count, eps)


@rule(_rms_norm, through_casts=True)
def rms_norm(aten: Builder, result: Tensor, x: Tensor, dims: Any, count: Any, eps: float) -> Tensor:
    return _along(in_floats(x, result), _averaged_axes(x, dims, count), "aten.rms_norm", eps=float(eps))


def _layer_norm(aten: Builder, x: Tensor, dims: Any, count: Any, dims_2: Any, count_2: Any, eps: float) -> Tensor:
    return _over_its_root_mean_square(x - _mean(x, dims, count), dims_2, count_2, eps)


@rule(_layer_norm, through_casts=True)
def layer_norm(
    aten: Builder, result: Tensor, x: Tensor, dims: Any, count: Any, dims_2: Any, count_2: Any, eps: float
) -> Tensor:
    axes = _averaged_axes(x, dims, count)
    if axes != _averaged_axes(x, dims_2, count_2):
        raise Declined("its mean and its variance are over different axes")
    return _along(in_floats(x, result), axes, "aten.layer_norm", eps=float(eps))


def _group_norm(
    aten: Builder, x: Tensor, shape: Any, eps: float, cudnn: Any, gain: Tensor, offset: Tensor, sizes: Any
) -> Tensor:
    """ONNX export writes an instance norm with a gain of 1 and an offset of 0."""
    normalized = named("groups", reshaped(x)).layer_norm(shape, None, None, eps, cudnn)
    return reshaped(either(normalized * gain + offset, normalized)).view(sizes)


@rule(_group_norm, through_casts=True)
def group_norm(
    aten: Builder, result: Tensor, x: Tensor, groups: Tensor, shape: Any, eps: float, gain: Any, offset: Any
) -> Tensor:
    if groups.rank < 3 or result.rank < 2 or len(shape) != groups.rank - 2:
        raise Declined("it does not normalize all but the first two axes")
    count, channels = groups.shape[1], result.shape[1]
    if not (count and channels and channels % count == 0 and same_size(groups.size(0), result.size(0))):
        raise Declined("its groups do not divide the channels")
    for tensor, neutral in ((gain, 1), (offset, 0)):
        if tensor is not None and ((array := aten.evaluate(tensor)) is None or (array != neutral).any()):
            raise Declined("it scales or shifts each group")
    assert result.value.producer is not None
    return in_floats(reshape(x, aten.wrap(result.value.producer.size)), result).group_norm(count, eps=float(eps))
