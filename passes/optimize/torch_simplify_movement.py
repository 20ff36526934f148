"""Merge or drop ops that only move data."""

from __future__ import annotations

from typing import Any

from torchopt.api import (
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
    either,
    named,
    on_values,
    pattern,
    rule,
)

from ._views import has_same_sizes, is_reshape, merge_views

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
    if x.dtype is not result.dtype or is_padded or (resized is not None and not has_same_sizes(x, result)):
        raise Declined("it may change its input")
    return x


@pattern()
def merged_views(op: Op, rewriter: Rewriter) -> Decline | None:
    return merge_views(op, rewriter, lambda each: is_reshape(each) or _moves_only_ones(each, rewriter))


def _moves_only_ones(op: Op, aten: Builder) -> bool:
    """True for a permutation that moves only dimensions of size 1."""
    if len(op.results) != 1 or len(op.inputs()) != 1 or not on_values(op) or op.result.type.kind != "tensor":
        return False
    found = PERMUTE.match(aten.wrap(op.result))
    moved = [dim for dim in order_of(aten.wrap(op.result)) if found.x.shape[dim] != 1] if found else None
    return moved is not None and moved == sorted(moved)


MOVEMENT = [dropped_identities, composed_permutes, merged_views]
