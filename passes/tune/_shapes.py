"""Small builders that the tuning passes share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt.api import Declined, DType, Tensor, before_widening, dtypes, is_constant, is_tensor, only_moves
from torchopt.api.shapes import ceil_div, pad_axes, split_axis

from ..optimize.torch_simplify_movement import PERMUTE, order_of


def computed_in(dtype: DType) -> DType:
    if not dtype.is_float or dtype.bits < 16:
        raise Declined("it does not compute on floats")
    return dtypes.promote_types(dtype, dtypes.FLOAT32)


def narrowest(x: Tensor) -> Tensor:
    """The tensor from which this one was cast without loss: narrower floats, bytes, or differences of bytes."""
    source = x.builder.wrap(before_widening(x.value))
    op = source.value.producer
    if op is None or op.name != "torch.aten.to.dtype" or source.dtype.bits < 32:
        return source
    steps = x.builder.wrap(op.self)
    return steps if steps.dtype.kind == "int" and _holds_bytes(steps) else source


def _holds_bytes(steps: Tensor) -> bool:
    op = steps.value.producer
    if steps.dtype.bits == 8 or op is None:
        return steps.dtype.bits == 8 and steps.dtype.kind == "int"
    if (array := steps.builder.array_of(steps)) is not None:
        return bool(array.min() > -256 and array.max() < 256)
    is_shift = op.name == "torch.aten.sub.Scalar" and type(op.other) is int and abs(op.other) < 256 and op.alpha == 1
    given = [x for x in steps.builder.wrap(op.inputs()) if isinstance(x, Tensor)]
    is_moved = only_moves(op.name) and (op.family != "aten.constant_pad_nd" or op.value == 0)
    return (is_shift or is_moved or op.family == "aten.to") and all(map(_holds_bytes, given))


def is_stored(x: Tensor) -> bool:
    """Whether it is a constant that takes no more memory than the weights from which it is computed."""
    if not is_constant(source := x.value):
        return False
    while source.producer is not None and (given := list(filter(is_tensor, source.producer.inputs()))):
        source = max(given, key=lambda each: each.tensor_type.numel or 0)
    return source.tensor_type.dtype.bits >= x.dtype.bits


def padded_to(x: Tensor, dim: int, multiple: int) -> Tensor:
    """With zeros at the end of an axis, so that its size is a multiple."""
    size = x.size(dim)
    return pad_axes(x, {dim: (0, ceil_div(size, multiple) * multiple - size)})


def in_panels(x: Tensor, dim: int, width: int) -> Tensor:
    """With the axes `[panels, width]` in place of one."""
    return split_axis(padded_to(x, dim, width), dim, [ceil_div(x.size(dim), width), width])


def every(x: Tensor, dim: int, start: int, count: Any, step: int) -> Tensor:
    """`count` elements along an axis, `step` apart."""
    if start == 0 and step == 1 and count == x.shape[dim]:
        return x
    return x.slice(dim, start, (count - 1) * step + (start + 1), step)


def as_stored(x: Tensor, labels: str) -> tuple[Tensor, str]:
    """The tensor before a permutation, and the labels of its axes there. A product reads axes in any order."""
    if not (found := PERMUTE.match(x)):
        return x, labels
    order = order_of(x)
    return found.x, "".join(labels[order.index(dim)] for dim in range(x.rank))


def contract(
    a: Tensor, b: Tensor, equation: str, dtype: DType, tiles: dict[str, int], chunks: dict[str, int]
) -> Tensor:
    """A loop that `tiles` does not name takes one step at a time, and one that `chunks` does not name is split up."""
    inputs, _, output = equation.partition("->")
    steps = [tiles.get(label, 1) for label in dict.fromkeys(output + inputs.replace(",", ""))]
    return a.builder.op("torchopt.contract", a, b, equation, dtype, steps, [chunks.get(label, 1) for label in output])


def matching_runs(old: Sequence[Any], new: Sequence[Any]) -> list[tuple[list[int], list[int]]]:
    """For a view between two shapes of symbolic sizes: the shortest runs of axes that hold the same elements.

    An axis of size 1 is in no run.
    """
    left, right = ([dim for dim, size in enumerate(shape) if size != 1] for shape in (old, new))
    runs = []
    while left or right:
        ends = ((a, b) for a in range(1, len(left) + 1) for b in range(1, len(right) + 1))
        found = next(((a, b) for a, b in ends if _product(old, left[:a]) == _product(new, right[:b])), None)
        if found is None:
            raise Declined("the sizes of a view are not known to match")
        runs.append((left[: found[0]], right[: found[1]]))
        left, right = left[found[0] :], right[found[1] :]
    return runs


def _product(shape: Sequence[Any], dims: list[int]) -> Any:
    total: Any = 1
    for dim in dims:
        total = total * shape[dim]
    return total
