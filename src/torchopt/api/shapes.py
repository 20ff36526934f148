"""Size arithmetic, movement and selection on tensors. Each helper builds no op where it would change nothing.

A size is an int or a `Scalar`. A `Scalar` never equals an int, so `size == 1` means "known to be 1".
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from torchopt._core.analysis.inference import size_of, sized_type
from torchopt._core.facts.sizes import ARITHMETIC
from torchopt._core.rewrite.handles import unwrap
from torchopt.api import Builder, Declined, DType, Scalar, Tensor, dtypes

Size = Any
Sizes = Sequence[Any]


def axis(dim: int, rank: int) -> int:
    """`dim` counted from the front. As in PyTorch, a tensor of rank 0 has the axes 0 and -1."""
    dim, rank = operator.index(dim), max(rank, 1)
    if not -rank <= dim < rank:
        raise Declined(f"axis {dim} is out of range for rank {rank}")
    return dim % rank


def per_axis(values: Sizes, count: int) -> list[Any]:
    """A stride, padding or the like for each of `count` axes; a single value stands for all."""
    if isinstance(values, Scalar):
        raise Declined("the length of a list of sizes is known only at run time")
    if len(values) not in (1, count):
        raise Declined(f"needs 1 or {count} values where there are {len(values)}")
    return list(values) * (count // len(values))


def product(sizes: Iterable[Size]) -> Size:
    sizes = list(sizes)
    total = 1
    for size in sorted(sizes, key=lambda size: isinstance(size, Scalar)) if 0 not in sizes else [0]:
        total = total * size
    return total


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if are_static(a, b) else _run_time_op("min", a, b)


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if are_static(a, b) else _run_time_op("max", a, b)


def _run_time_op(kind: str, a: Size, b: Size) -> Size:
    known = ARITHMETIC[kind](size_of(unwrap(a)), size_of(unwrap(b)))
    for size in (a, b):
        if size_of(unwrap(size)) == known:
            return size
    return (a if isinstance(a, Scalar) else b).builder.op(f"prim.{kind}.int", a, b)


def are_static(*sizes: Size) -> bool:
    return not any(isinstance(size, Scalar) for size in sizes)


def ceil_div(a: Size, b: Size) -> Size:
    return (a + (b - 1)) // b


def same_size(a: Size, b: Size) -> bool:
    return size_of(unwrap(a)) == size_of(unwrap(b))


def _has_sizes(x: Tensor, sizes: Sizes) -> bool:
    return list(sized_type(x.value).sizes) == [size_of(unwrap(size)) for size in sizes]


def broadcast_sizes(*shapes: Sizes) -> list[Size]:
    rank = max(map(len, shapes), default=0)
    result: list[Size] = [1] * rank
    for shape in shapes:
        for dim, size in enumerate(shape, rank - len(shape)):
            known = result[dim]
            if known == 1 or (size != 1 and are_static(size)):
                result[dim] = size
            elif isinstance(known, Scalar) and size != 1 and not same_size(known, size):
                result[dim] = larger(known, size) * smaller(smaller(known, size), 1)  # the larger, unless one is 0
    return result


def reshape(x: Tensor, sizes: Sizes) -> Tensor:
    return x if _has_sizes(x, sizes) else x.builder.op("aten.view", x, list(sizes))


def expand(x: Tensor, sizes: Sizes) -> Tensor:
    return x if _has_sizes(x, sizes) else x.builder.op("aten.broadcast_to", x, list(sizes))


def sizes_with(x: Tensor, dim: int, *new: Size, replacing: int = 1) -> list[Size]:
    """The sizes of `x`, with `new` in place of `replacing` axes from `dim` on."""
    return [*map(x.size, range(dim)), *new, *map(x.size, range(dim + replacing, x.rank))]


def split_axis(x: Tensor, dim: int, sizes: Sizes) -> Tensor:
    return x if len(sizes) == 1 else reshape(x, sizes_with(x, dim, *sizes))


def merge_axes(x: Tensor, dim: int, count: int) -> Tensor:
    if count == 1:
        return x
    return reshape(x, sizes_with(x, dim, product(map(x.size, range(dim, dim + count))), replacing=count))


def flatten(x: Tensor) -> Tensor:
    return merge_axes(x, 0, x.rank)


def permute(x: Tensor, order: Iterable[int]) -> Tensor:
    order = list(order)
    return x if order == sorted(order) else x.builder.op("aten.permute", x, order)


def swap_axes(x: Tensor, first: int, second: int) -> Tensor:
    first, second = axis(first, x.rank), axis(second, x.rank)
    return x if first == second else x.builder.op("aten.transpose.int", x, first, second)


def move_axes(x: Tensor, sources: Sequence[int], targets: Sequence[int]) -> Tensor:
    placed = {axis(target, x.rank): axis(source, x.rank) for source, target in zip(sources, targets)}
    others = (dim for dim in range(x.rank) if dim not in placed.values())
    return permute(x, [placed[dim] if dim in placed else next(others) for dim in range(x.rank)])


def with_size(x: Tensor, dim: int, size: Size) -> Tensor:
    """`x` with a type that shows what we know about one of its sizes."""
    if x.shape[dim] is not None or not are_static(size):
        return x
    return x.builder.cast(x, x.type.with_shape((*x.shape[:dim], size, *x.shape[dim + 1 :])))


def narrow(x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    if start == 0 and length == x.shape[dim]:
        return x
    return with_size(x.builder.op("aten.slice.Tensor", x, dim, start, start + length, 1), dim, length)


def pick(x: Tensor, dim: int, index: Size) -> Tensor:
    """One non-negative `index` along `dim`, without that axis."""
    return x.builder.op("aten.squeeze.dim", narrow(x, dim, index, 1), dim)


def join(parts: Sequence[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else parts[0].builder.op("aten.cat", list(parts), dim)


def stack(parts: Sequence[Tensor], dim: int) -> Tensor:
    return join([part.unsqueeze(dim) for part in parts], dim)


def pad_axes(x: Tensor, amounts: dict[int, tuple[Size, Size]], value: Any = 0) -> Tensor:
    """Pads each axis in `amounts` by (before, after)."""
    padded = [dim for dim, pair in amounts.items() if pair != (0, 0)]
    if not padded:
        return x
    flat = [amount for dim in reversed(range(min(padded), x.rank)) for amount in amounts.get(dim, (0, 0))]
    return x.builder.op("aten.constant_pad_nd", x, flat, value)


def repeat_each(x: Tensor, dim: int, times: Size) -> Tensor:
    """Each element along `dim`, `times` times in a row."""
    if times == 1:
        return x
    copies = expand(x.unsqueeze(dim + 1), sizes_with(x, dim + 1, times, replacing=0))
    return merge_axes(copies, dim, 2)


def along(x: Tensor, dim: int, rank: int) -> Tensor:
    """`x` with unit axes behind it, so that its first axis broadcasts along axis `dim` of a tensor of `rank`."""
    missing = rank - dim - x.rank
    return reshape(x, [*x.sizes(), *[1] * missing]) if missing else x


def iota(aten: Builder, length: Size, dtype: DType = dtypes.INT64) -> Tensor:
    return aten.op("aten.arange.start_step", 0, length, 1, dtype)


def filled(aten: Builder, sizes: Sizes, value: Any, dtype: DType) -> Tensor:
    if isinstance(value, Scalar) and value.value.type.kind == "bool":
        value = aten.op("aten.Int.bool", value)
    return aten.op("aten.full", list(sizes), value, dtype)


def shifted(x: Tensor, offset: Any) -> Tensor:
    return x if offset is None or offset == 0 else x + offset


def as_tensor(aten: Builder, value: Any, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(dtype)
    return aten.full([], value, dtype=dtype) if isinstance(value, Scalar) else aten.constant(value, dtype)


def select(condition: Tensor, chosen: Any, other: Any, dtype: DType | None = None) -> Tensor:
    """`where`, of which a number takes the dtype of the tensor beside it."""
    aten = condition.builder
    dtype = dtype or (chosen if isinstance(chosen, Tensor) else other).dtype
    return aten.op("aten.where.self", condition, as_tensor(aten, chosen, dtype), as_tensor(aten, other, dtype))


def unhalved(x: Tensor) -> Tensor:
    """`x` in the dtype in which PyTorch computes with it."""
    return x.to(dtypes.widened(x.dtype))


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of `dtype`."""
    if dtype.is_float:
        return float("-inf"), float("inf")
    return (-(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1) - 1) if dtype.signed else (0, 2**dtype.bits - 1)
