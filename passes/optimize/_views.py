"""Makes one view of two, and none of one that changes nothing."""

from __future__ import annotations

from collections.abc import Callable

from torchopt.api import STATIC_CAST, Decline, Op, Rewriter, Tensor, Trait, has_trait, on_values, sized_type


def is_reshape(op: Op) -> bool:
    return has_trait(op.name, Trait.RESHAPE) and on_values(op) and not _may_change_rank(op)


def _may_change_rank(op: Op) -> bool:
    """A squeeze that keeps a dynamic axis must stay, since its lowering checks that the size is not 1."""
    if op.family != "aten.squeeze":
        return False
    shape, named = op.operands[0].tensor_type.shape, op.operands[1:]
    if named and type(named[0]) is int:
        return bool(shape) and shape[named[0]] is None
    return None in shape


def merge_views(op: Op, rewriter: Rewriter, keeps_order: Callable[[Op], bool] = is_reshape) -> Decline | None:
    if op.name == STATIC_CAST and op.operands[0].type is op.result.type:
        rewriter.replace(op, op.operands[0])
        return None
    if not keeps_order(op):
        return Decline("it is no view")
    result, x = rewriter.wrap([op.result, op.operands[0]])
    inner = x.value.producer
    source = rewriter.wrap(inner.operands[0]) if inner and keeps_order(inner) else x
    if same := [each for each in (source, x) if _has_same_shape(each, result)]:
        rewriter.replace(op, same[0])
    elif source is x:
        return Decline("these are not two views")
    elif source.type.is_static and result.type.is_static:
        rewriter.replace(op, source.view(result.shape))
    elif op.family == "aten.view":
        rewriter.replace(op, rewriter.op(op.name, source, op.operands[1], types=[result.type]))
    else:
        return Decline("the sizes are known only at run time")
    return None


def has_same_sizes(a: Tensor, b: Tensor) -> bool:
    return sized_type(a.value).sizes == sized_type(b.value).sizes


def _has_same_shape(a: Tensor, b: Tensor) -> bool:
    """For two tensors with as many elements: one dynamic size then follows from the others."""
    return has_same_sizes(a, b) or (a.type is b.type and a.shape.count(None) <= 1 and 0 not in a.shape)
