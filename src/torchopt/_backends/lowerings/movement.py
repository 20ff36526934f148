"""Ops that create tensors or move their elements."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array, replaced
from torchopt._backends.arrays.registry import Site, axis, lowers
from torchopt._backends.lowerings.scalars import as_int, dtype_of_scalar
from torchopt._facts.dtypes import FLOAT32, FLOAT64, INT32, INT64
from torchopt._facts.sizes import Dim, at_most, larger, product, smaller


@lowers("torch.tensor_static_info_cast clone contiguous alias detach")
def _same(site: Site, x: Array, *_: Any) -> Array:
    return x


@lowers("full")
def _full(site: Site, shape: list[Dim], fill: Any, *_: Any) -> Array:
    return site.emit.full(site.refined(shape), fill, site.dtype)


@lowers("arange.start_step")
def _arange(site: Site, start: Any, end: Any, step: Any, *_: Any) -> Array:
    emit, dtype = site.emit, dtype_of_scalar(start, end, step)
    length: Dim | None = site.shape[0]
    if length is None and dtype is INT64:
        start, end, step = (as_int(site, x) for x in (start, end, step))
        length = larger((end - start + step - 1) // step if at_most(1, step) else -((start - end) // step), 0)
    elif length is None:
        span = emit.array(end, FLOAT64) - start
        length = larger(as_int(site, emit.divide_precisely(span, emit.array(step, FLOAT64)).apply("ceil")), 0)
    assert length is not None
    if site.dtype.is_integral:
        dtype = INT64 if site.dtype is INT64 else INT32 if dtype is INT64 else dtype
    elif site.dtype is not FLOAT64 and _is_exact_in_f32(start, step, length):
        return (emit.iota(length, INT32).to(FLOAT32) * step + start).to(site.dtype)
    return (emit.iota(length, INT32 if dtype.is_float else dtype).to(dtype) * step + start).to(site.dtype)


def _is_exact_in_f32(start: Any, step: Any, length: Dim) -> bool:
    """True if f64, which many devices lack, would change a result by no more than its last bit."""
    if not (isinstance(start, int | float) and isinstance(step, int | float)):
        return False
    whole = float(start).is_integer() and float(step).is_integer()
    return start * step >= 0 or (whole and abs(start) < 2**24)


@lowers("view reshape _unsafe_view")
def _view(site: Site, x: Array, shape: list[Dim]) -> Array:
    shape = site.refined(shape)
    for dim, size in enumerate(shape):
        if size == -1:
            rest = product(replaced(shape, dim))
            shape[dim] = 0 if rest == 0 else x.numel // rest
        elif not isinstance(size, int) and not at_most(0, size):  # it may turn out to be -1
            rest = product(replaced(shape, dim))
            inferred = site.emit.array(x.numel, INT64) / site.emit.array(rest, INT64).maximum(1)
            shape[dim] = as_int(site, site.emit.array(size, INT64).eq(-1).where(inferred, size))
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
    dim = axis(dim, x.rank)
    return x if len(site.shape) == x.rank else site.emit.assume(x, replaced(x.shape, dim, 1)).squeeze(dim)


@lowers("broadcast_to expand")
def _broadcast_to(site: Site, x: Array, shape: list[Dim], *_: Any) -> Array:
    shape = site.refined(shape)
    for dim, own in enumerate(x.shape, len(shape) - x.rank):
        if shape[dim] == -1:
            shape[dim] = own
        elif not at_most(0, shape[dim]) and shape[dim] != own:
            shape[dim] = as_int(
                site, site.emit.array(shape[dim], INT64).eq(-1).where(site.emit.array(own, INT64), shape[dim])
            )
    return x.broadcast(shape)


def _from_the_start(site: Site, index: Dim, size: Dim) -> Dim:
    """An index that counts from the end if it is negative."""
    if at_most(0, index):
        return index
    if at_most(index, -1):
        return index + size
    value = site.emit.array(index, INT64)
    return as_int(site, (value < 0).where(value + size, value))


def _slice_bounds(site: Site, size: Dim, start: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim]:
    """The first index and the number of elements."""
    first, last = (
        default if index is None else smaller(larger(_from_the_start(site, index, size), 0), size)
        for index, default in ((start, 0), (end, size))
    )
    return first, (larger(last - first, 0) + step - 1) // step


@lowers("slice.Tensor")
def _slice(site: Site, x: Array, dim: Any, start: Dim | None, end: Dim | None, step: Dim) -> Array:
    dim = axis(dim, x.rank)
    first, length = _slice_bounds(site, x.shape[dim], start, end, step)
    declared = site.shape[dim]
    if isinstance(start, int) and start >= 0:
        # Where the start is beyond the end nothing is read, so it needs no clamping if the target allows that.
        first = start if declared is not None or not site.emit.has_empty_tensors else first
        if not site.emit.has_empty_tensors and not isinstance(length, int):
            length = (_slice_bounds(site, x.shape[dim], 0, end, 1)[1] - start + step - 1) // step
    return x.narrow(dim, first, length if declared is None else declared, step)


@lowers("select.int")
def _select(site: Site, x: Array, dim: Any, index: Dim) -> Array:
    dim = axis(dim, x.rank)
    return x.narrow(dim, _from_the_start(site, index, x.shape[dim]), 1).squeeze(dim)


@lowers("slice_scatter")
def _slice_scatter(
    site: Site, x: Array, source: Array, dim: Any, start: Dim | None, end: Dim | None, step: Dim
) -> Array:
    emit, dim = site.emit, axis(dim, x.rank)
    if source.is_empty:
        return x
    size, length = x.shape[dim], source.shape[dim]
    first = _slice_bounds(site, size, start, end, step)[0]
    source = emit.assume(source.to(x.dtype), replaced(x.shape, dim, length))
    if step == 1 or length == 1:
        return emit.overwrite(x, dim, first, source)
    return emit.overwrite_every(x, dim, first, step, source)


@lowers("cat")
def _cat(site: Site, parts: list[Array], dim: Any) -> Array:
    rank = len(site.shape)  # PyTorch skips an empty vector beside tensors of any rank
    return site.emit.concat([x.to(site.dtype) for x in parts if x.rank == rank], axis(dim, rank))


@lowers("flip")
def _flip(site: Site, x: Array, dims: list[Any]) -> Array:
    return site.emit.reverse(x, [axis(dim, x.rank) for dim in dims]) if x.rank else x


@lowers("constant_pad_nd")
def _pad(site: Site, x: Array, amounts: list[Dim], fill: Any) -> Array:
    padding: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for dim, before, after in zip(reversed(range(x.rank)), amounts[::2], amounts[1::2]):
        padding[dim] = (larger(before, 0), larger(after, 0))
        cut_before, cut_after = larger(-before, 0), larger(-after, 0)
        x = x.narrow(dim, cut_before, x.shape[dim] - cut_before - cut_after)
    return site.emit.pad(x, padding, fill)
