"""Our own ops, which tuning builds. Each becomes one nest of loops, with the tiles that it names.

`tiles` says for each loop how many steps go into one piece of straight vector code, and `chunks` how many into one
piece of work for a thread, with 0 for all. The loops are those along the result, and then those that are summed over.
Neither changes the result. If they are empty, the consumer chooses.
"""

from __future__ import annotations

from torchopt._core.facts.sizes import Dim
from torchopt._ops.common.numeric import dtype_or
from torchopt._ops.rules.common import dtype_of, ranked, unified
from torchopt._ops.rules.windows import window_counts
from torchopt.api import Builder, Tensor, TensorType, Trait, TypeConflict, dtypes, op, tensor_type
from torchopt.api.shapes import unhalved


def _contracted(a: TensorType, b: TensorType, equation: str, dtype: int, *_: object) -> TensorType:
    inputs, output = equation.split("->")
    sizes: dict[str, Dim] = {}
    for labels, x in zip(inputs.split(","), (a, b)):
        for label, size in zip(labels, ranked(x, len(labels))):
            (sizes[label],) = unified((sizes.get(label, size),), (size,))
    if not set(output) <= sizes.keys():
        raise TypeConflict(f"the result of `{equation}` has an axis that no operand has")
    return tensor_type([sizes[label] for label in output], dtype_of(dtype))


@op("torchopt.contract", type_rule=_contracted, traits=Trait.PRODUCT, on_demand=True)
def contract(aten: Builder, a: Tensor, b: Tensor, equation: str, dtype: int, *_: object) -> Tensor:
    """`einsum` of two operands, which are converted to `dtype` as they are read."""
    wide = dtype_or(dtype, a.dtype)
    return aten.einsum(equation, [a.to(wide), b.to(wide)])


def _slid(x: TensorType, weight: TensorType, stride: list[int], dilation: list[int], *_: object) -> TensorType:
    batch, *plane, _channels = ranked(x, 4)
    kernel = ranked(weight, 3, 4, what="the weight")
    counts = window_counts(tuple(plane), kernel[:2], stride, [0], dilation)
    return tensor_type([batch, *counts, kernel[-1]], dtypes.promote_types(x.dtype, dtypes.FLOAT32))


@op("torchopt.slide", type_rule=_slid, traits=Trait.PRODUCT, on_demand=True)
def slide(aten: Builder, x: Tensor, weight: Tensor, stride: list[int], dilation: list[int], *_: object) -> Tensor:
    """A convolution of `[batch, height, width, channels]` without padding.

    The weight is `[height, width, channels, filters]`, or for a depthwise one `[height, width, channels]`.
    """
    x = unhalved(x).permute([0, 3, 1, 2])
    filters = weight.permute([3, 2, 0, 1]) if weight.rank == 4 else weight.permute([2, 0, 1]).unsqueeze(1)
    groups = 1 if weight.rank == 4 else weight.size(2)
    result = aten.convolution(x, filters.to(x.dtype), None, stride, [0, 0], dilation, False, [0, 0], groups)
    return result.permute([0, 2, 3, 1])
