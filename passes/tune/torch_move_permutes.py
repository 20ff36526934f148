"""Move permutes forward through the graph, until they cancel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchopt.api import (
    STATIC_CAST,
    Builder,
    Decline,
    Declined,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Tensor,
    Trait,
    has_trait,
    is_constant,
    is_pointwise,
    is_tensor,
    on_values,
    pattern,
    sized_type,
    try_pattern,
)
from torchopt.api.shapes import permute, reshape

from ..optimize._views import is_reshape
from ..optimize.torch_simplify_movement import MOVEMENT, PERMUTE, order_of
from ._shapes import matching_runs

_FURTHEST = 200  # ops that are searched for a permute that would cancel
Order = list[int]
# From an op and the permutation of its operands: the same op before that permutation, and the one that must follow.
Mover = Callable[[Op, Builder, Order], tuple[Tensor, Order]]


class TorchMovePermutes(Pass, name="torch-move-permutes"):
    """Move each permute past the ops that work in any layout, so that those between two layers cancel."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        for op in module.walk():  # once and in order, so that no permute moves back
            if op.block is not None and op.results and op.results[0].has_users:
                ctx.count("moved", try_pattern(module, op, moved))
        ctx.rewrite(module, MOVEMENT)


@pattern()
def moved(op: Op, aten: Rewriter) -> Decline | None:
    if len(op.results) == 1 and is_tensor(op.result) and (found := PERMUTE.match(result := aten.wrap(op.result))):
        order = order_of(result)
        aten.replace(op, _permuted(found.x, order))
        return None
    if (mover := _mover_of(op)) is None:
        return Decline("it depends on the layout")
    result, tensors = aten.wrap(op.result), aten.wrap(list(filter(is_tensor, op.inputs())))
    large = [x for x in tensors[: 1 if op.family == "aten.index_select" else None] if not _is_free_to_permute(x)]
    orders = [order_of(x) for x in large if PERMUTE.match(x) and (x.rank == result.rank or len(large) == 1)]
    if not orders or (is_pointwise(op.name) and len(orders[0]) != result.rank):
        return Decline("no operand is permuted")
    is_larger = op.family in ("aten.broadcast_to", "aten.index_select") or has_trait(op.name, Trait.RESHAPE)
    if (orders != [orders[0]] * len(large) or is_larger) and not _meets_a_permute(op):
        return Decline("it would gain nothing")
    before, order = mover(op, aten, orders[0])
    aten.replace(op, permute(before, order))
    return None


def _mover_of(op: Op) -> Mover | None:
    if len(op.results) != 1 or not is_tensor(op.result) or not on_values(op):
        return None
    if is_pointwise(op.name) or op.name == "torch.aten.to.dtype":
        return _pointwise
    return _view if is_reshape(op) or op.name == STATIC_CAST else _MOVERS.get(op.family)


def _is_free_to_permute(x: Tensor) -> bool:
    return sum(size != 1 for size in x.shape) <= 1 or is_constant(x.value)


def _meets_a_permute(op: Op) -> bool:
    reached = [op]
    for each in reached:
        for user in each.result.users:
            if user.family in ("aten.permute", "aten.transpose"):
                return True
            if len(reached) < _FURTHEST and user not in reached and _mover_of(user):
                reached.append(user)
    return False


def _inverse(order: Sequence[int]) -> Order:
    return sorted(range(len(order)), key=order.__getitem__)


def _permuted(x: Tensor, order: Order) -> Tensor:
    if found := PERMUTE.match(x):
        return permute(found.x, [order_of(x)[dim] for dim in order])
    return permute(x, order)


def _before(x: Any, order: Order) -> Any:
    """What the permutation makes `x` of."""
    if not isinstance(x, Tensor) or not x.rank:
        return x
    if PERMUTE.match(x) and x.rank == len(order):
        return _permuted(x, _inverse(order))
    x, back = reshape(x, [1] * (len(order) - x.rank) + x.sizes()), _inverse(order)
    return reshape(x, [x.size(dim) for dim in back]) if sum(size != 1 for size in x.shape) <= 1 else permute(x, back)


def _pointwise(op: Op, aten: Builder, order: Order) -> tuple[Tensor, Order]:
    return aten.op(op.name, *(_before(x, order) for x in aten.wrap(op.operands))), order


def _along_an_axis(op: Op, aten: Builder, order: Order) -> tuple[Tensor, Order]:
    first, dim, *rest = aten.wrap(op.operands)
    if type(dim) is not int or any(x.rank != len(order) for x in (first if isinstance(first, list) else [first])):
        raise Declined("its axis is known only at run time, or an operand has another rank")
    first = [_before(x, order) for x in first] if isinstance(first, list) else _before(first, order)
    return aten.op(op.name, first, order[dim], *rest), order


def _along_axes(op: Op, aten: Builder, order: Order) -> tuple[Tensor, Order]:
    x, dims, *rest = aten.wrap(op.operands)
    if len(op.inputs()) > 1 or not dims:
        raise Declined("its axes are not listed as constants")
    axes = sorted(order[dim] for dim in dims)
    result = aten.op(op.name, _before(x, order), axes, *rest)
    kept = [dim for dim in order if result.rank == x.rank or dim not in axes]
    return result, [sorted(kept).index(dim) for dim in kept]


def _broadcast(op: Op, aten: Builder, order: Order) -> tuple[Tensor, Order]:
    x, sizes = aten.wrap(op.operands)
    if not isinstance(sizes, list) or len(sizes) != x.rank:
        raise Declined("it adds axes")
    return _before(x, order).broadcast_to([sizes[dim] for dim in _inverse(order)]), order


def _padding(op: Op, aten: Builder, order: Order) -> tuple[Tensor, Order]:
    x, amounts, value = aten.wrap(op.operands)
    pairs = [*zip(amounts[::2], amounts[1::2]), *[(0, 0)] * (x.rank - len(amounts) // 2)][::-1]
    flat = [amount for dim in reversed(_inverse(order)) for amount in pairs[dim]]
    return _before(x, order).constant_pad_nd(flat, value), order


def _looked_up(op: Op, aten: Builder, order: Order) -> tuple[Tensor, Order]:
    return aten.op(op.name, _before(aten.wrap(op.self), order), op.values), order


def _view(op: Op, aten: Builder, order: Order) -> tuple[Tensor, Order]:
    """Possible if the axes that it joins are neighbours before the permutation too."""
    x, result = aten.wrap([op.operands[0], op.result])
    stored = [dim for dim in _inverse(order) if x.shape[dim] != 1]
    places: dict[int, tuple[int, int]] = {}
    for old, new in matching_runs(sized_type(x.value).sizes, sized_type(op.result).sizes):
        start = stored.index(old[0])
        if stored[start : start + len(old)] != old:
            raise Declined("it joins axes that lie apart")
        places |= {dim: (start, dim) for dim in new}
    for dim in range(result.rank):  # an axis of size 1 stays behind the one before it
        places.setdefault(dim, (places[dim - 1][0] if dim else -1, dim))
    back = sorted(places, key=places.__getitem__)
    sizes = _sizes_of_view(op, aten)
    return reshape(_before(x, order), [sizes[dim] for dim in back]), _inverse(back)


def _sizes_of_view(op: Op, aten: Builder) -> list[Any]:
    """Without a read of the result itself."""
    x, result = aten.wrap([op.operands[0], op.result])
    listed = aten.wrap(op.operands[1]) if op.family == "aten.view" else [None] * result.rank
    known = dict(zip(sized_type(x.value).sizes, range(x.rank)))
    sizes = []
    for size, given in zip(sized_type(op.result).sizes, listed):
        if type(size) is not int and size not in known and given is None:
            raise Declined("one of its sizes cannot be computed")
        sizes.append(size if type(size) is int else x.size(known[size]) if size in known else given)
    return sizes


_MOVERS: dict[str, Mover] = {
    **dict.fromkeys(["aten.slice", "aten.cat", "aten.index_select"], _along_an_axis),
    **dict.fromkeys(["aten.sum", "aten.amax", "aten.amin", "aten.flip"], _along_axes),
    "aten.broadcast_to": _broadcast,
    "aten.constant_pad_nd": _padding,
    "torchopt.table": _looked_up,
}
