"""The strides that eager PyTorch would give a tensor, as far as they can be known.

They decide whether `reshape` and `contiguous` alias or copy, and what `as_strided` sees. Nothing here runs until a
write or an `as_strided` needs the answer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from torchopt._facts.schemas import find_schema
from torchopt._facts.types import TensorType
from torchopt._frontend.values import Ref, Step
from torchopt._ir.graph import Value
from torchopt._rules.registry import Trait, has_trait, record_of


class Layout(NamedTuple):
    contiguous: bool | None = None
    strides: tuple[int, ...] | None = None
    offset: int | None = None


UNKNOWN = Layout()
CONTIGUOUS_FORMAT, PRESERVE_FORMAT = 0, 1


def contiguous_layout(type_: TensorType, offset: int | None = 0) -> Layout:
    sizes = _static_sizes(type_)
    return Layout(True, None if sizes is None else contiguous_strides(sizes), offset)


def contiguous_strides(sizes: Sequence[int]) -> tuple[int, ...]:
    return _dense_strides(sizes, range(len(sizes)))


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
    layout = layout_of(parent)
    if not ref.step.name:
        return layout.contiguous if ref.step.operands == [CONTIGUOUS_FORMAT] else None
    old, new = _static_sizes(parent.type), _static_sizes(ref.type)
    if layout.contiguous or parent.type.rank <= 1 or (old is not None and old == new):
        return True
    if old is None or new is None or layout.strides is None:
        return None
    return _reshaped_strides(old, layout.strides, new) is not None


def copy_layout(ref: Ref) -> Layout:
    """The layout of `ref` if it is a copy."""
    return contiguous_layout(ref.type) if ref.step.name or ref.step.operands == [CONTIGUOUS_FORMAT] else UNKNOWN


def memory_order(ref: Ref) -> list[int] | None:
    """The dimensions of a root from the outermost in memory to the innermost, if it fills its storage."""
    layout = layout_of(ref)
    if layout.contiguous or layout.strides is None:
        return list(range(ref.type.rank)) if layout.contiguous and not layout.offset else None
    order, sizes = _order(layout.strides), ref.type.sizes
    is_dense = all(n == 1 or a == b for n, a, b in zip(sizes, layout.strides, _dense_strides(sizes, order)))
    return order if is_dense and not layout.offset else None


def may_overlap(ref: Ref) -> bool:
    """False only if no two elements of the view are one element in memory."""
    sizes, strides = _static_sizes(ref.type), layout_of(ref).strides
    if sizes is None or strides is None:
        return True
    reach = 0
    for stride, size in sorted((stride, size) for stride, size in zip(strides, sizes) if size > 1):
        if stride <= reach:
            return 0 not in sizes
        reach += stride * (size - 1)
    return False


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


def _static_sizes(type_: TensorType) -> tuple[int, ...] | None:
    return type_.shape if type_.is_static else None  # type: ignore[return-value]


def _order(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda dim: -strides[dim])


def _dense_strides(sizes: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, stride = [0] * len(sizes), 1
    for dim in reversed(order):
        strides[dim] = stride
        stride *= max(sizes[dim], 1)
    return tuple(strides)


def strided(sizes: Sequence[int], strides: Sequence[int], offset: int | None) -> Layout:
    wanted = contiguous_strides(sizes)
    contiguous = 0 in sizes or all(size == 1 or a == b for size, a, b in zip(sizes, strides, wanted))
    return Layout(contiguous, tuple(strides), offset)


def _root_layout(ref: Ref) -> Layout:
    if ref.origin is None:
        return contiguous_layout(ref.type)
    name, args = ref.origin
    schema, traits = find_schema(name), record_of(name).traits
    formats = [arg for arg, p in zip(args, schema.parameters if schema else ()) if p.name == "memory_format"]
    if formats and formats[0] not in (None, PRESERVE_FORMAT):
        return contiguous_layout(ref.type) if formats[0] == CONTIGUOUS_FORMAT else UNKNOWN
    if Trait.CONTIGUOUS in traits:
        return contiguous_layout(ref.type)
    inputs = _tensors_in(args)
    if any(x.forward for x in inputs):
        return UNKNOWN  # its shape was changed in place, before or after this op
    if Trait.KEEPS_CONTIGUOUS in traits:
        plain = all(layout_of(x).contiguous and (x.type.rank < 4 or _is_standard(x)) for x in inputs)
        return contiguous_layout(ref.type) if plain else UNKNOWN
    if Trait.LIKE_INPUT in traits:
        return _pointwise_layout(ref.type, inputs[:1])
    is_pointwise = Trait.POINTWISE in traits or (schema and "pointwise" in schema.tags)
    return _pointwise_layout(ref.type, inputs) if is_pointwise else UNKNOWN


def _is_standard(ref: Ref) -> bool:
    """Dimensions of size 1 can make a contiguous tensor count as channels-last."""
    return 1 not in ref.type.shape[1:] or layout_of(ref).strides == contiguous_layout(ref.type).strides


def _tensors_in(args: Sequence[Any]) -> list[Ref]:
    found = []
    for arg in args:
        if isinstance(arg, list):
            found += _tensors_in(arg)
        elif type(arg) is Ref:
            found.append(arg)
    return found


def _pointwise_layout(type_: TensorType, inputs: list[Ref]) -> Layout:
    """The result is dense, with its dimensions in the order that the inputs agree on."""
    if type_.rank <= 1 or all(layout_of(x).contiguous for x in inputs):
        return contiguous_layout(type_)
    sizes = _static_sizes(type_)
    orders = [_significant_order(x, type_.rank) for x in inputs]
    if sizes is None or None in orders:
        return UNKNOWN
    if all(order == sorted(order or ()) for order in orders):
        return contiguous_layout(type_)
    leading = orders[0] or []
    if len(leading) != sum(size > 1 for size in sizes):
        return UNKNOWN
    if any(order != [dim for dim in leading if dim in (order or ())] for order in orders):
        return UNKNOWN
    return strided(sizes, _dense_strides(sizes, [d for d, size in enumerate(sizes) if size <= 1] + leading), 0)


def _significant_order(ref: Ref, rank: int) -> list[int] | None:
    sizes, strides = _static_sizes(ref.type), layout_of(ref).strides
    if sizes is None or strides is None:
        return None
    dims = [dim for dim in _order(strides) if sizes[dim] > 1 and strides[dim]]
    return [dim + rank - len(sizes) for dim in dims] if len({strides[dim] for dim in dims}) == len(dims) else None


def _view_layout(ref: Ref, parent: Ref) -> Layout:
    outer, (name, operands) = layout_of(parent), ref.step
    if ref.undecided and (aliases := is_view(ref, parent)) is not True:
        return copy_layout(ref) if aliases is False else UNKNOWN if name else copy_layout(ref)._replace(offset=None)
    if not name:
        return outer
    if has_trait(name, Trait.RESHAPE) and outer.contiguous:
        return contiguous_layout(ref.type, outer.offset)
    old, new = _static_sizes(parent.type), _static_sizes(ref.type)
    if old is not None and new is not None and outer.strides is not None:
        found = _view_strides(ref.step, old, outer.strides, new)
        if found is not None:
            strides, shift = found
            base = 0 if name == "torch.aten.as_strided" else outer.offset
            return strided(new, strides, None if shift is None or base is None else base + shift)
    keeps_rows = name == "torch.aten.select.int" or (name == "torch.aten.slice.Tensor" and operands[3] == 1)
    if outer.contiguous and keeps_rows and operands[0] in (0, -parent.type.rank):
        return contiguous_layout(ref.type, None)
    return UNKNOWN


def _view_strides(
    step: Step, old: Sequence[int], strides: Sequence[int], new: Sequence[int]
) -> tuple[Sequence[int], int | None] | None:
    """The strides of a view with static sizes, and how far it moves the offset."""
    name, operands = step.name.removeprefix("torch.aten."), step.operands
    kept, rank = list(strides), len(old)
    if (order := permutation_of(step, rank)) is not None:
        return [strides[dim] for dim in order], 0
    if has_trait(step.name, Trait.RESHAPE):
        reshaped = _reshaped_strides(old, strides, new)
        return None if reshaped is None else (reshaped, 0)
    if name in ("expand", "broadcast_to"):
        added = len(new) - rank
        found = [stride if a == b else 0 for stride, a, b in zip(strides, old, new[added:])]
        for dim in reversed(range(added)):  # a new dimension of size 1 steps over all that follows it
            found.insert(0, found[0] * new[dim + 1] if new[dim] == 1 and found else 0)
        return found, 0
    if name == "select.int" and type(operands[0]) is int:
        dim, index = operands
        stride = kept.pop(dim)
        return kept, index % old[dim] * stride if type(index) is int else None
    if any(type(x) is Value for operand in operands for x in (operand if isinstance(operand, list) else [operand])):
        return None
    if name == "slice.Tensor":
        dim, start, end, stride = operands
        kept[dim] *= stride
        return kept, slice(start, end).indices(old[dim])[0] * strides[dim]
    if name == "diagonal":
        shift, a, b = operands[0], operands[1] % rank, operands[2] % rank
        rest = [stride for dim, stride in enumerate(strides) if dim not in (a, b)]
        return [*rest, strides[a] + strides[b]], shift * strides[b] if shift >= 0 else -shift * strides[a]
    if name == "unfold" and rank:
        kept[operands[0]] *= operands[2]
        return [*kept, strides[operands[0]]], 0
    return (operands[1], operands[2]) if name == "as_strided" else None


def _reshaped_strides(old: Sequence[int], strides: Sequence[int], new: Sequence[int]) -> list[int] | None:
    """Strides that show the same memory in the new shape, if there are any."""
    if 0 in old:
        return list(contiguous_strides(new))
    runs: list[list[int]] = []  # [length, stride] of each evenly spaced run of elements, innermost first
    for size, stride in zip(reversed(old), reversed(strides)):
        if size != 1 and runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= size
        elif size != 1:
            runs.append([size, stride])
    found, following = [], 1
    for size in reversed(new):
        if size == 1:
            found.append(following)
            continue
        if not runs or runs[0][0] % size:
            return None
        length, stride = runs[0]
        found.append(stride)
        following = stride * size
        runs[:1] = [] if length == size else [[length // size, following]]
    return found[::-1]
