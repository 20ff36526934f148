"""Ops that create tensors or move their elements."""

from __future__ import annotations

import math
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.registry import Site, axis, known_length, lowers
from torchopt._backends.lowerings.scalars import as_int, dtype_of_scalar
from torchopt._compat.releases import arange_truncates_bounds
from torchopt._core.facts.dtypes import FLOAT32, FLOAT64, INT32, INT64
from torchopt._core.facts.shapes import from_the_start, if_negative, range_length, replaced, slice_bounds, view_sizes
from torchopt._core.facts.sizes import Dim, Size, larger, product


@lowers("torch.tensor_static_info_cast clone contiguous alias detach")
def _same(site: Site, x: Array, *_: Any) -> Array:
    return x


@lowers("full")
def _full(site: Site, shape: list[Dim], fill: Any, *_: Any) -> Array:
    return site.emit.full(site.refined(known_length(shape)), fill, site.dtype)


@lowers("prim.Uninitialized")
def _never_read(site: Site) -> Any:
    is_tensor = site.op.result.type.kind == "tensor"
    return site.emit.full([size or 0 for size in site.shape], 0, site.dtype) if is_tensor else 0


@lowers("arange.start_step")
def _arange(site: Site, start: Any, end: Any, step: Any, *_: Any) -> Array:
    if site.dtype is INT64 and arange_truncates_bounds():
        start, end, step = (as_int(site, x) for x in (start, end, step))
    emit, dtype = site.emit, dtype_of_scalar(start, end, step)
    length: Dim | None = site.shape[0]
    if length is None and dtype is INT64:
        start, end, step = (as_int(site, x) for x in (start, end, step))
        length = range_length(start, end, step)
        emit.expect("ge", length, 0, "the bounds contradict the sign of the step")
    elif length is None and type(start) is float and abs(start) < 2**31 and isinstance(end, Size) and step == 1:
        length = larger(end - math.floor(start), 0)  # so that it stays a size
    elif length is None:
        span = emit.array(end, FLOAT64) - start
        length = larger(as_int(site, emit.divide_precisely(span, emit.array(step, FLOAT64)).apply("ceil")), 0)
    assert length is not None
    if site.dtype.is_integral:
        start, step, dtype = as_int(site, start), as_int(site, step), INT64 if site.dtype is INT64 else INT32
    elif site.dtype is not FLOAT64 and _is_exact_in_f32(start, step, length):
        dtype = FLOAT32
    counts = emit.iota(length, INT32 if dtype.is_float else dtype)
    result = emit.map(lambda count: (count.to(dtype) * step + start).to(site.dtype), counts)
    is_counting = site.dtype is INT64 and all(type(number) is int and number >= 0 for number in (start, step, length))
    return result.counting_to(start + (length - 1) * step) if is_counting and length else result


def _is_exact_in_f32(start: Any, step: Any, length: Dim) -> bool:
    """True if f64, which many devices lack, would change a result by no more than its last bit."""
    if not (isinstance(start, int | float) and isinstance(step, int | float)):
        return False
    whole = float(start).is_integer() and float(step).is_integer()
    return start * step >= 0 or (whole and abs(start) < 2**24)


@lowers("view reshape _unsafe_view")
def _view(site: Site, x: Array, wanted: list[Dim]) -> Array:
    shape = site.refined(view_sizes(x.numel, site.refined(known_length(wanted))))
    site.emit.expect("eq", product(shape), x.numel, "the new shape has another number of elements")
    return x.reshape(shape)


@lowers("permute")
def _permute(site: Site, x: Array, order: list[Any]) -> Array:
    return x.permute([axis(dim, x.rank) for dim in order])


@lowers("transpose.int")
def _transpose(site: Site, x: Array, first: Any, second: Any) -> Array:
    swaps = {axis(first, x.rank): axis(second, x.rank), axis(second, x.rank): axis(first, x.rank)}
    return x.permute([swaps.get(dim, dim) for dim in range(x.rank)])


@lowers("unsqueeze")
def _unsqueeze(site: Site, x: Array, dim: Any) -> Array:
    return x.unsqueeze(axis(dim, x.rank + 1))


@lowers("squeeze.dim")
def _squeeze(site: Site, x: Array, dim: Any) -> Array:
    dim, stays = axis(dim, x.rank), len(site.shape) == x.rank
    if x.rank:
        site.emit.expect("ne" if stays else "eq", x.shape[dim], 1, "this size would change the result's rank")
    return x if stays else site.emit.assume(x, replaced(x.shape, dim, 1)).squeeze(dim)


@lowers("broadcast_to expand")
def _broadcast_to(site: Site, x: Array, shape: list[Dim], *_: Any) -> Array:
    shape = site.refined(known_length(shape))
    for dim, own in enumerate(x.shape, len(shape) - x.rank):
        shape[dim] = own if shape[dim] == own else site.emit.facts.simplify(if_negative(shape[dim], own, shape[dim]))
    return x.broadcast(shape)


def _slice_bounds(site: Site, size: Dim, start: Dim | None, end: Dim | None, step: Dim) -> list[Dim]:
    site.emit.expect("gt", step, 0, "the step must be positive")
    return list(map(site.emit.facts.simplify, slice_bounds(size, start, end, step)))


@lowers("slice.Tensor")
def _slice(site: Site, x: Array, dim: Any, start: Dim | None, end: Dim | None, step: Dim) -> Array:
    dim = axis(dim, x.rank)
    first, length = _slice_bounds(site, x.shape[dim], start, end, step)
    declared = site.shape[dim]
    if declared is not None:
        site.emit.expect("eq", length, declared, "the slice reaches beyond the tensor")
    if isinstance(start, int) and start >= 0:
        # Where the start is beyond the end nothing is read, so it needs no clamping if the target allows that.
        first = start if declared is not None or not site.emit.has_empty_tensors else first
        if not site.emit.has_empty_tensors and not isinstance(length, int):
            length = (_slice_bounds(site, x.shape[dim], 0, end, 1)[1] - start + step - 1) // step
    return x.narrow(dim, first, length if declared is None else declared, step)


@lowers("select.int")
def _select(site: Site, x: Array, dim: Any, index: Dim) -> Array:
    dim = axis(dim, x.rank)
    site.emit.expect("ge", index, -x.shape[dim], "the index is out of range")
    site.emit.expect("lt", index, x.shape[dim], "the index is out of range")
    return x.narrow(dim, from_the_start(index, x.shape[dim]), 1).squeeze(dim)


@lowers("slice_scatter")
def _slice_scatter(
    site: Site, x: Array, source: Array, dim: Any, start: Dim | None, end: Dim | None, step: Dim
) -> Array:
    emit, dim = site.emit, axis(dim, x.rank)
    if source.is_empty:
        return x
    size, length = x.shape[dim], source.shape[dim]
    first, room = _slice_bounds(site, size, start, end, step)
    for given, wanted in zip(source.shape, replaced(x.shape, dim, room), strict=True):
        emit.expect("eq", given, wanted, "the source and the slice differ in size")
    source = emit.assume(source.to(x.dtype), replaced(x.shape, dim, length))
    if step == 1 or length == 1:
        return emit.overwrite(x, dim, first, source)
    return emit.overwrite_every(x, dim, first, step, source)


@lowers("cat")
def _cat(site: Site, parts: list[Array], dim: Any) -> Array:
    rank = len(site.shape)  # PyTorch skips an empty vector beside tensors of any rank
    return site.emit.concat([x.to(site.dtype) for x in known_length(parts) if x.rank == rank], axis(dim, rank))


@lowers("flip")
def _flip(site: Site, x: Array, dims: list[Any]) -> Array:
    return site.emit.reverse(x, [axis(dim, x.rank) for dim in dims]) if x.rank else x


@lowers("constant_pad_nd")
def _pad(site: Site, x: Array, amounts: list[Dim], fill: Any) -> Array:
    padding: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for dim, before, after in zip(reversed(range(x.rank)), amounts[::2], amounts[1::2]):
        padding[dim] = (larger(before, 0), larger(after, 0))
    x = site.emit.pad(x, padding, fill)
    for dim, before, after in zip(reversed(range(x.rank)), amounts[::2], amounts[1::2]):
        cut_before, cut_after = larger(-before, 0), larger(-after, 0)
        site.emit.expect("le", cut_before + cut_after, x.shape[dim], "the padding gives a negative size")
        x = x.narrow(dim, cut_before, x.shape[dim] - cut_before - cut_after)
    return x
