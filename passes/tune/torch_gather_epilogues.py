"""Bring the elementwise ops after a tiled product into its shape, so that they can run in its kernel."""

from __future__ import annotations

from typing import Any

from torchopt.api import (
    Decline,
    Declined,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Tensor,
    Trait,
    Value,
    has_trait,
    is_pointwise,
    is_tensor,
    on_values,
    pattern,
    sized_type,
)
from torchopt.api.shapes import reshape

from ..optimize.torch_simplify_movement import merged_views
from ._shapes import matching_runs

_KERNELS = ("torchopt.contract", "torchopt.slide")


class TorchGatherEpilogues(Pass, name="torch-gather-epilogues"):
    """Move the view of a tiled product's result behind the elementwise ops that follow it."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        in_kernels: set[Value] = set()

        @pattern()
        def gathered(op: Op, aten: Rewriter) -> Decline | None:
            if op.family in _KERNELS or (_is_elementwise(op) and any(_feeds(x, op, in_kernels) for x in op.inputs())):
                in_kernels.add(op.result)
                return Decline("it is in a kernel already")
            views = [x for x in op.inputs() if _is_elementwise(op) and _is_view_for_epilogue(x, op, in_kernels)]
            if not views:
                return Decline("it follows no tiled product")
            view = aten.wrap(views[-1])
            source = aten.wrap(view.value.producer.operands[0])
            new = aten.op(op.name, *(_like(x, view, source) for x in aten.wrap(op.operands)))
            in_kernels.add(new.value)
            aten.replace(op, aten.op(view.value.producer.name, new, *view.value.producer.operands[1:]))
            return None

        ctx.rewrite(module, [merged_views, gathered])


def _is_elementwise(op: Op) -> bool:
    is_pointwise_op = is_pointwise(op.name) or op.name == "torch.aten.to.dtype"
    return is_pointwise_op and len(op.results) == 1 and is_tensor(op.result) and on_values(op)


def _feeds(x: Value, op: Op, in_kernels: set[Value]) -> bool:
    return x in in_kernels and sized_type(x).sizes == sized_type(op.result).sizes


def _is_view_for_epilogue(x: Value, op: Op, in_kernels: set[Value]) -> bool:
    view = x.producer
    if view is None or not has_trait(view.name, Trait.RESHAPE) or view.operands[0] not in in_kernels:
        return False
    is_only_for_these = all(_is_elementwise(user) or user.family == "aten.size" for user in x.users)
    return is_only_for_these and view.block is op.block and sized_type(x).sizes == sized_type(op.result).sizes


def _like(x: Any, view: Tensor, source: Tensor) -> Any:
    """An operand that broadcasts to the view, as one that broadcasts to its source."""
    if not isinstance(x, Tensor) or not x.rank:
        return x
    whole = sized_type(view.value).sizes
    own = [1] * (view.rank - x.rank) + [*sized_type(x.value).sizes]
    sizes = [1] * source.rank
    for old, new in matching_runs(sized_type(source.value).sizes, whole):
        if all(own[dim] == whole[dim] for dim in new):
            for dim in old:
                sizes[dim] = source.size(dim)
        elif any(own[dim] != 1 for dim in new):
            raise Declined("an operand is broadcast along a part of the product's axis")
    return reshape(x, sizes)
