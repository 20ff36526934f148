"""Merge or drop ops that only move data."""

from __future__ import annotations

from torchopt.api import Decline, Module, Op, Pass, PassContext, Rewriter, Value, pattern

from ._movement import CASTS, COPIES, RESHAPES, STATIC_CAST, on_values

PERMUTES = ("torch.aten.permute", "torch.aten.transpose.int", "torch.aten.t", "torch.aten.numpy_T")
_EXPANDS = ("torch.aten.broadcast_to", "torch.aten.expand")
_SLICE, _PAD = "torch.aten.slice.Tensor", "torch.aten.constant_pad_nd"
_TO_THE_END = 2**63 - 1


class TorchSimplifyMovement(Pass, name="torch-simplify-movement"):
    """Compose transposes, merge chains of views, and drop ops that return their input. No value changes."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        ctx.rewrite(module, [dropped_identities, composed_permutes, merged_views])


@pattern(*COPIES, *CASTS, *RESHAPES, *PERMUTES, *_EXPANDS, _SLICE, _PAD)
def dropped_identities(op: Op, rewriter: Rewriter) -> Decline | None:
    if not on_values(op) or not _is_identity(op):
        return Decline("it may change its input")
    rewriter.replace(op, op.operands[0])
    return None


@pattern(*PERMUTES)
def composed_permutes(op: Op, rewriter: Rewriter) -> Decline | None:
    inner = op.operands[0].producer
    first, second = inner and _order(inner), _order(op)
    if not first or not second:
        return Decline("these are not two known permutations")
    rewriter.replace(op, rewriter.permute(inner.operands[0], [first[dim] for dim in second]))
    return None


@pattern(*RESHAPES, *PERMUTES)
def merged_views(op: Op, rewriter: Rewriter) -> Decline | None:
    inner = op.operands[0].producer
    if inner is None or not _keeps_order(op) or not _keeps_order(inner):
        return Decline("these are not two views")
    source, result = inner.operands[0], op.result.tensor_type
    only_ones = "squeeze" in op.name and "squeeze" in inner.name
    if _has_same_shape(source, op.result) or (only_ones and source.type is result):
        rewriter.replace(op, source)
    elif source.type.is_static and result.is_static:
        rewriter.replace(op, rewriter.view(source, result.shape))
    elif op.name == inner.name == "torch.aten.view":
        rewriter.replace(op, rewriter.op(op.name, source, op.operands[1], types=[result]))
    else:
        return Decline("the sizes are known only at run time")
    return None


def _is_identity(op: Op) -> bool:
    source, *settings = op.operands
    before, after = source.tensor_type, op.result.tensor_type
    if op.name == STATIC_CAST:
        return before is after
    if op.name in COPIES or op.name in CASTS:
        return before.dtype is after.dtype
    if op.name == _PAD:
        return isinstance(settings[0], list) and all(amount == 0 for amount in settings[0])
    if op.name in RESHAPES or op.name in PERMUTES:
        return _order(op) == list(range(before.rank)) or (_keeps_order(op) and _has_same_shape(source, op.result))
    if before is after and before.is_static:
        return True
    if op.name == _SLICE:
        _dim, start, end, step = settings
        return start in (0, None) and end in (_TO_THE_END, None) and step == 1
    sizes = settings[0]
    if not isinstance(sizes, list) or len(sizes) != before.rank:
        return False
    return all(size in (-1, before.shape[dim]) or _is_size_of(size, source, dim) for dim, size in enumerate(sizes))


def _is_size_of(size: Value | int, tensor: Value, dim: int) -> bool:
    query = size.producer if isinstance(size, Value) else None
    return query is not None and query.name == "torch.aten.size.int" and query.operands == [tensor, dim]


def _has_same_shape(a: Value, b: Value) -> bool:
    """For two tensors with as many elements: one dynamic size then follows from the others."""
    return a.type is b.type and a.tensor_type.shape.count(None) <= 1 and 0 not in a.tensor_type.shape


def _order(op: Op) -> list[int] | None:
    """The permutation that the op applies, if it is known."""
    if op.name not in PERMUTES or not on_values(op) or len(op.inputs()) > 1:
        return None
    order = list(range(op.result.tensor_type.rank))
    if not order or len(op.operands) == 1:
        return order[::-1]
    if op.name == "torch.aten.permute":
        return [order[dim] for dim in op.operands[1]]
    a, b = op.operands[1:]
    order[a], order[b] = order[b], order[a]
    return order


def _keeps_order(op: Op) -> bool:
    """True for a view, and for a permutation that moves only dimensions of size 1."""
    if (order := _order(op)) is None:
        return op.name in RESHAPES and on_values(op)
    moved = [dim for dim in order if op.operands[0].tensor_type.shape[dim] != 1]
    return moved == sorted(moved)
