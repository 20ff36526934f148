"""Merge or drop ops that only move data."""

from __future__ import annotations

from typing import Any

from torchopt.api import (
    STATIC_CAST,
    Builder,
    Decline,
    Declined,
    Form,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Tensor,
    Trait,
    either,
    has_trait,
    named,
    on_values,
    pattern,
    rule,
    sized_type,
)

_TO_THE_END = 2**63 - 1


class TorchSimplifyMovement(Pass, name="torch-simplify-movement"):
    """Compose transposes, merge chains of views, and drop ops that return their input. No value changes."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        ctx.rewrite(module, MOVEMENT)


def permuted(x: Tensor, order: Any, first: Any, second: Any) -> Tensor:
    """For a `find` function: any spelling of a permutation. `order_of` tells which one it is."""
    return either(x.permute(order), x.transpose(first, second), x.t(), x.numpy_T())


def order_of(tensor: Tensor) -> list[int]:
    """The permutation that gave this tensor."""
    op, order = tensor.value.producer, list(range(tensor.rank))
    if op is None or len(op.inputs()) > 1:
        raise Declined("the permutation is known only at run time")
    if not order or len(op.operands) == 1:
        return order[::-1]
    if op.family == "aten.permute":
        return [order[dim] for dim in op.dims]
    order[op.dim0], order[op.dim1] = order[op.dim1], order[op.dim0]
    return order


def _any_permute(aten: Builder, x: Tensor, order: Any, first: Any, second: Any) -> Tensor:
    return permuted(x, order, first, second)


PERMUTE = Form(_any_permute)


def _two_permutes(aten: Builder, x: Tensor, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Tensor:
    return permuted(named("inner", permuted(x, a, b, c)), d, e, f)


@rule(_two_permutes, shared=True)
def composed_permutes(aten: Builder, result: Tensor, inner: Tensor, x: Tensor) -> Tensor:
    first = order_of(inner)
    return x.permute([first[dim] for dim in order_of(result)])


def _maybe_identity(aten: Builder, x: Tensor, dim: Any, amounts: Any, *rest: Any) -> Tensor:
    copies = [getattr(x, name)(*rest) for name in ("clone", "contiguous", "alias", "detach")]
    casts = [aten.op("aten.to.dtype", x, *rest), aten.op("prims.convert_element_type", x, *rest)]
    whole = x.slice(dim, either(0, None), either(_TO_THE_END, None), 1)
    resized = named("resized", either(x.slice(*rest), x.broadcast_to(*rest), x.expand(*rest)))
    return either(*copies, *casts, whole, resized, x.constant_pad_nd(amounts, *rest))


@rule(_maybe_identity)
def dropped_identities(aten: Builder, result: Tensor, x: Tensor, resized: Any, amounts: Any) -> Tensor:
    is_padded = amounts is not None and (not isinstance(amounts, list) or any(amount != 0 for amount in amounts))
    if x.dtype is not result.dtype or is_padded or (resized is not None and not _has_same_sizes(x, result)):
        raise Declined("it may change its input")
    return x


@pattern()
def merged_views(op: Op, rewriter: Rewriter) -> Decline | None:
    if op.name == STATIC_CAST and op.operands[0].type is op.result.type:
        rewriter.replace(op, op.operands[0])
        return None
    if not _keeps_order(op, rewriter):
        return Decline("it is no view")
    result, x = rewriter.wrap([op.result, op.operands[0]])
    inner = x.value.producer
    source = rewriter.wrap(inner.operands[0]) if inner and _keeps_order(inner, rewriter) else x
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


def _has_same_sizes(a: Tensor, b: Tensor) -> bool:
    return sized_type(a.value).sizes == sized_type(b.value).sizes


def _has_same_shape(a: Tensor, b: Tensor) -> bool:
    """For two tensors with as many elements: one dynamic size then follows from the others."""
    return _has_same_sizes(a, b) or (a.type is b.type and a.shape.count(None) <= 1 and 0 not in a.shape)


def may_change_rank(op: Op) -> bool:
    """A squeeze that keeps a dynamic axis must stay, since its lowering checks that the size is not 1."""
    if op.family != "aten.squeeze":
        return False
    shape, named = op.operands[0].tensor_type.shape, op.operands[1:]
    if named and type(named[0]) is int:
        return bool(shape) and shape[named[0]] is None
    return None in shape


def _keeps_order(op: Op, aten: Builder) -> bool:
    """True for a view, and for a permutation that moves only dimensions of size 1."""
    if has_trait(op.name, Trait.RESHAPE):
        return on_values(op) and not may_change_rank(op)
    if len(op.results) != 1 or len(op.inputs()) != 1 or not on_values(op) or op.result.type.kind != "tensor":
        return False
    found = PERMUTE.match(aten.wrap(op.result))
    moved = [dim for dim in order_of(aten.wrap(op.result)) if found.x.shape[dim] != 1] if found else None
    return moved is not None and moved == sorted(moved)


MOVEMENT = [dropped_identities, composed_permutes, merged_views]
