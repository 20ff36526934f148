"""The strides that eager PyTorch would give a tensor, as far as they can be known.

They decide whether `reshape` and `contiguous` alias or copy, and what `as_strided` sees. Nothing here runs until a
write or an `as_strided` needs the answer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from torchopt._core.analysis.inference import size_of, sized_type
from torchopt._core.facts.records import Trait, has_trait, is_pointwise, record_of
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.shapes import from_the_start, replaced, slice_bounds
from torchopt._core.facts.sizes import Dim, Size, at_most, bounds, product, substitute
from torchopt._core.ir.graph import Value
from torchopt._frontend.values import Ref, Step


class Layout(NamedTuple):
    contiguous: bool | None = None
    strides: tuple[Dim, ...] | None = None
    offset: Dim | None = None


UNKNOWN = Layout()
CONTIGUOUS_FORMAT, PRESERVE_FORMAT, CHANNELS_LAST_FORMAT = 0, 1, 2
_CHANNELS_LAST = (0, 2, 3, 1)


def sizes_of(tensor: Ref | Value) -> tuple[Dim, ...]:
    return sized_type(tensor.first if isinstance(tensor, Ref) else tensor).sizes


def contiguous_layout(tensor: Ref | Value, offset: Dim | None = 0) -> Layout:
    sizes = sizes_of(tensor)
    return Layout(True, _dense_strides(sizes, range(len(sizes))), offset)


def strided(sizes: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None) -> Layout:
    return Layout(_is_dense(sizes, strides, range(len(sizes))), tuple(strides), offset)


def layout_of(ref: Ref) -> Layout:
    pending = [ref]  # a stack of our own, since a layout may depend on a very long chain of others
    while ref.layout is None:
        top = pending[-1]
        sources = [top.parent] if top.parent else _tensors_in(top.origin[1]) if top.origin else []
        if missing := [source for source in sources if source.layout is None]:
            pending += missing
        else:
            top.layout = top.layout or (_view_layout(top, top.parent) if top.parent else _root_layout(top))
            pending.pop()
    layout: Layout = ref.layout
    return layout


def is_view(ref: Ref, parent: Ref) -> bool | None:
    """Whether the `reshape` or `contiguous` that made `ref` aliases its input. None if only the run can tell."""
    layout, old, new = layout_of(parent), sizes_of(parent), sizes_of(ref)
    if not ref.step.name:
        if ref.step.operands == [CHANNELS_LAST_FORMAT] and layout.strides is not None and len(old) == 4:
            return _is_dense(old, layout.strides, _CHANNELS_LAST)
        return layout.contiguous if ref.step.operands == [CONTIGUOUS_FORMAT] else None
    if layout.contiguous or len(old) <= 1 or old == new:
        return True
    if layout.strides is None:
        return None
    if _reshaped_strides(old, layout.strides, new) is not None:
        return True
    return False if _are_static(*old, *new, *layout.strides) else None


def copy_layout(ref: Ref) -> Layout:
    """The layout of `ref` if it is a copy."""
    return contiguous_layout(ref) if ref.step.name else _in_format(ref, ref.step.operands[0])


def _in_format(ref: Ref, memory_format: Any) -> Layout:
    if memory_format == CHANNELS_LAST_FORMAT and ref.type.rank == 4:
        return strided(sizes_of(ref), _dense_strides(sizes_of(ref), _CHANNELS_LAST), 0)
    return contiguous_layout(ref) if memory_format == CONTIGUOUS_FORMAT else UNKNOWN


def memory_order(ref: Ref) -> list[int] | None:
    """The dimensions of a root from the outermost in memory to the innermost, if it fills its storage."""
    layout = layout_of(ref)
    if layout.strides is None or layout.offset not in (0, None):
        return None
    order = list(range(ref.type.rank)) if layout.contiguous else _order(layout.strides)
    return order if _is_dense(sizes_of(ref), layout.strides, order) else None


def may_overlap(ref: Ref) -> bool:
    """False only if no two elements of the view are one element of its root."""
    sizes, strides = sizes_of(ref), layout_of(ref).strides
    if strides is not None and _are_apart(sizes, strides):
        return False
    while ref.parent is not None:
        name, operands = ref.step
        if name == "torch.aten.as_strided" or (name == "torch.aten.unfold" and not _at_most(*operands[1:])):
            return True
        if name in ("torch.aten.expand", "torch.aten.broadcast_to") and product(sizes_of(ref)) != product(
            sizes_of(ref.parent)
        ):
            return True
        ref = ref.parent
    return False


def repeated_dims(root: Ref) -> list[int]:
    """Those along which a tensor that the model stores is only expanded."""
    strides = root.layout and root.layout.strides
    return [dim for dim, stride in enumerate(strides or ()) if stride == 0 and root.type.shape[dim] != 1]


def _at_most(a: Any, b: Any) -> bool:
    return at_most(size_of(a), size_of(b))


def _are_apart(sizes: Sequence[Dim], strides: Sequence[Dim]) -> bool:
    reach: Dim = 0
    for dim in reversed(_order(strides)):
        if not at_most(sizes[dim], 1):
            if not at_most(reach + 1, strides[dim]):
                return 0 in sizes
            reach += strides[dim] * (sizes[dim] - 1)
    return True


def permutation_of(step: Step, rank: int) -> list[int] | None:
    """For a view that only reorders dimensions, which dimension of its input each of its own is."""
    order = list(range(rank))
    if not all(
        type(x) is int for operand in step.operands for x in (operand if isinstance(operand, list) else [operand])
    ):
        return None
    if step.name == "torch.aten.permute":
        return [dim % rank for dim in step.operands[0]]
    if step.name in ("torch.aten.t", "torch.aten.numpy_T"):
        return order[::-1]
    if step.name == "torch.aten.transpose.int":
        if rank:
            a, b = step.operands
            order[a], order[b] = order[b], order[a]
        return order
    if step.name == "torch.aten.movedim.int":
        if rank:
            order.insert(step.operands[1] % rank, order.pop(step.operands[0]))
        return order
    return None


def _are_static(*sizes: Dim) -> bool:
    return Size not in map(type, sizes)


def _order(strides: Sequence[Dim]) -> list[int]:
    """Dynamic sizes count as large. Where one is 1 or 0 at run time, its place makes no difference."""
    typical = [substitute(stride, lambda atom: 1000) for stride in strides]
    return sorted(range(len(strides)), key=lambda dim: -bounds(typical[dim])[0])


def _dense_strides(sizes: Sequence[Dim], order: Sequence[int]) -> tuple[Dim, ...]:
    strides: list[Dim] = [0] * len(sizes)
    stride: Dim = 1
    for dim in reversed(order):
        strides[dim] = stride
        stride *= sizes[dim] or 1
    return tuple(strides)


def _is_dense(sizes: Sequence[Dim], strides: Sequence[Dim], order: Sequence[int]) -> bool | None:
    if 0 in sizes or all(n == 1 or a == b for n, a, b in zip(sizes, strides, _dense_strides(sizes, order))):
        return True
    return False if _are_static(*sizes, *strides) else None


def _root_layout(ref: Ref) -> Layout:
    if ref.origin is None:
        return contiguous_layout(ref)
    name, args = ref.origin
    schema, traits = find_schema(name), record_of(name).traits
    named = {p.name: arg for arg, p in zip(args, schema.parameters if schema else ())}
    if named.get("memory_format") not in (None, PRESERVE_FORMAT):
        return _in_format(ref, named["memory_format"])
    if Trait.GIVEN_STRIDES in traits:
        return _given_layout(ref, named["stride"])
    if Trait.CONTIGUOUS in traits:
        return contiguous_layout(ref)
    inputs = _tensors_in(args)
    if any(x.forward for x in inputs):
        return UNKNOWN  # its shape was changed in place, before or after this op
    has_images = ref.type.rank == 4 and all(x.type.rank <= 4 for x in inputs)  # and no volume without a batch
    if Trait.KEEPS_CHANNELS_LAST in traits and has_images and any(map(_is_channels_last, inputs)):
        return _in_format(ref, CHANNELS_LAST_FORMAT)
    if Trait.KEEPS_CONTIGUOUS in traits:
        plain = all(layout_of(x).contiguous and (x.type.rank < 4 or _is_standard(x)) for x in inputs)
        return contiguous_layout(ref) if plain else UNKNOWN
    if Trait.LIKE_INPUT in traits:
        return _pointwise_layout(ref, inputs[:1])
    return _pointwise_layout(ref, inputs) if is_pointwise(name) else UNKNOWN


def _given_layout(ref: Ref, given: Any) -> Layout:
    """Known only if the strides leave no gap and no overlap, since a root holds one value for each element."""
    if not isinstance(given, list) or len(given) != ref.type.rank:
        return UNKNOWN
    sizes, strides = sizes_of(ref), list(map(size_of, given))
    return strided(sizes, strides, 0) if _is_dense(sizes, strides, _order(strides)) else UNKNOWN


def _is_standard(ref: Ref) -> bool:
    """Dimensions of size 1 can make a contiguous tensor count as channels-last."""
    return 1 not in ref.type.shape[1:] or layout_of(ref).strides == contiguous_layout(ref).strides


def _is_channels_last(ref: Ref) -> bool:
    """Beyond doubt: with a single channel or pixel, PyTorch's guess depends on strides that address nothing."""
    layout = layout_of(ref)
    if ref.type.rank != 4 or layout.strides is None or layout.contiguous is not False:
        return False
    return layout.strides == _dense_strides(sizes_of(ref), _CHANNELS_LAST)


def _tensors_in(args: Sequence[Any]) -> list[Ref]:
    found = []
    for arg in args:
        if isinstance(arg, list):
            found += _tensors_in(arg)
        elif type(arg) is Ref:
            found.append(arg)
    return found


def _pointwise_layout(ref: Ref, inputs: list[Ref]) -> Layout:
    """The result is dense, with its dimensions in the order that the inputs agree on."""
    sizes = sizes_of(ref)
    if len(sizes) <= 1 or all(layout_of(x).contiguous for x in inputs):
        return contiguous_layout(ref)
    orders = [_significant_order(x, len(sizes)) for x in inputs]
    if None in orders:
        return UNKNOWN
    if all(order == sorted(order or ()) for order in orders):
        return contiguous_layout(ref)
    # The first input that has both of two dimensions decides between them.
    whole = [dim for dim, size in enumerate(sizes) if size not in (0, 1)]
    leading = next((order for order in orders if order and len(order) == len(whole)), None)
    if leading is None:
        return UNKNOWN
    may_broadcast = any(type(sizes[dim]) is Size for dim in whole) and sizes_of(inputs[orders.index(leading)]) != sizes
    rivals = orders if may_broadcast else orders[: orders.index(leading)]
    if any(order != [dim for dim in leading if dim in (order or ())] for order in rivals):
        return UNKNOWN
    return strided(sizes, _dense_strides(sizes, [dim for dim in range(len(sizes)) if dim not in whole] + leading), 0)


def _significant_order(ref: Ref, rank: int) -> list[int] | None:
    sizes, strides = sizes_of(ref), layout_of(ref).strides
    if strides is None:
        return None
    dims = [dim for dim in _order(strides) if sizes[dim] not in (0, 1) and strides[dim] != 0]
    return [dim + rank - len(sizes) for dim in dims] if len({strides[dim] for dim in dims}) == len(dims) else None


def _view_layout(ref: Ref, parent: Ref) -> Layout:
    outer, name = layout_of(parent), ref.step.name
    if ref.undecided and (aliases := is_view(ref, parent)) is not True:
        return copy_layout(ref) if aliases is False else UNKNOWN if name else copy_layout(ref)._replace(offset=None)
    if not name:
        return outer
    if has_trait(name, Trait.RESHAPE) and outer.contiguous:
        return contiguous_layout(ref, outer.offset)
    found = outer.strides is not None and _view_strides(ref.step, sizes_of(parent), outer.strides, sizes_of(ref))
    if not found:
        return UNKNOWN
    base = 0 if name == "torch.aten.as_strided" else outer.offset
    return strided(sizes_of(ref), found[0], None if base is None else base + found[1])


def _view_strides(
    step: Step, old: Sequence[Dim], strides: Sequence[Dim], new: Sequence[Dim]
) -> tuple[Sequence[Dim], Dim] | None:
    """The strides of a view, and how far it moves the offset."""
    name, kept, rank = step.name.removeprefix("torch.aten."), list(strides), len(old)
    if (order := permutation_of(step, rank)) is not None:
        return [strides[dim] for dim in order], 0
    if name == "unsqueeze" and type(dim := step.operands[0]) is int:
        dim %= rank + 1
        return [*kept[:dim], strides[dim] * old[dim] if dim < rank else 1, *kept[dim:]], 0
    if name == "squeeze.dim" and type(dim := step.operands[0]) is int:
        return strides if len(new) == rank else replaced(strides, dim % rank), 0
    if has_trait(step.name, Trait.RESHAPE):
        reshaped = _reshaped_strides(old, strides, new)
        return None if reshaped is None else (reshaped, 0)
    if name in ("expand", "broadcast_to"):
        added = len(new) - rank
        if any(a != b and type(a) is Size for a, b in zip(old, new[added:])):
            return None
        found = [stride if a == b else 0 for stride, a, b in zip(strides, old, new[added:])]
        for dim in reversed(range(added)):  # a new dimension of size 1 steps over all that follows it
            found.insert(0, found[0] * new[dim + 1] if new[dim] == 1 and found else 0)
        return found, 0
    if name not in ("as_strided", "select.int", "slice.Tensor", "diagonal", "unfold"):
        return None
    operands: Any = [
        list(map(size_of, x)) if isinstance(x, list) else x if x is None else size_of(x) for x in step.operands
    ]
    if name == "as_strided":
        return operands[1], operands[2]
    if not _are_static(*(operands if name == "diagonal" else operands[:1])) or not rank:
        return None
    if name == "diagonal":
        shift, a, b = operands[0], operands[1] % rank, operands[2] % rank
        rest = [stride for dim, stride in enumerate(strides) if dim not in (a, b)]
        return [*rest, strides[a] + strides[b]], shift * strides[b] if shift >= 0 else -shift * strides[a]
    dim = operands[0] % rank
    if name == "select.int":
        return replaced(strides, dim), from_the_start(operands[1], old[dim]) * strides[dim]
    kept[dim] *= operands[-1]
    if name == "unfold":
        return [*kept, strides[dim]], 0
    return kept, slice_bounds(old[dim], *operands[1:])[0] * strides[dim]


def _reshaped_strides(old: Sequence[Dim], strides: Sequence[Dim], new: Sequence[Dim]) -> Sequence[Dim] | None:
    """Strides that show the same memory in the new shape, if there are any whatever the dynamic sizes are."""
    if 0 in old:
        return _dense_strides(new, range(len(new)))
    runs: list[list[Dim]] = []  # [length, stride] of each evenly spaced run of elements, innermost first
    for size, stride in zip(reversed(old), reversed(strides)):
        if size != 1 and runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= size
        elif size != 1:
            runs.append([size, stride])
    found: list[Dim] = []
    following: Dim = runs[0][1] if runs else 1
    for size in reversed(new):
        if size == 1:
            found.append(following)
            continue
        if not runs or size == 0 or (len(runs) > 1 and runs[0][0] % size != 0):
            return None
        length, stride = runs[0]
        found.append(stride)
        following = stride * size
        runs[:1] = [] if length == size else [[length // size, following]]
    return found[::-1]
