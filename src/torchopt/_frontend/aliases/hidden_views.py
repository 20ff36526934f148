"""Ops that return views although their schemas do not say so, spelled as the views that they are."""

from __future__ import annotations

from torchopt._core.ir.graph import Op, Operand
from torchopt._frontend.aliases.views import evaluate_possible_alias, items_of, same_tensor, view
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.folding.queries import all_sizes, size_along, tensor_type_of
from torchopt._frontend.folding.scalars import compute, select
from torchopt._frontend.memory.aliasing import operand_of
from torchopt._frontend.tensors import evaluate_functional
from torchopt._frontend.values import Abstract, ListCell, Ref


def _are_mutable(ev: Evaluator, op: Op, tensors: list[Abstract]) -> bool:
    return op.name not in ev.settings.legal and all(type(tensor) is Ref for tensor in tensors)


@handles("aten.einsum")
def _einsum(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """With one operand and nothing to sum, it takes diagonals and permutes."""
    tensors = items_of(args[1])
    labels, arrow, output = str(args[0]).replace(" ", "").partition("->")
    if len(tensors) != 1 or not _are_mutable(ev, op, tensors) or not arrow or not labels.isalpha():
        return evaluate_possible_alias(ev, op, args)
    result, order = tensors[0], list(labels)
    if set(labels) != set(output) or len(labels) != tensor_type_of(ev, result).rank:
        return evaluate_possible_alias(ev, op, args)
    for label in output:
        while order.count(label) > 1:
            first = order.index(label)
            second = order.index(label, first + 1)
            result = view(ev, "torch.aten.diagonal", result, [0, first, second])
            order = [other for at, other in enumerate(order) if at not in (first, second)] + [label]
    return view(ev, "torch.aten.permute", result, [[order.index(label) for label in output]], op.result.type)


@handles("aten.meshgrid", "aten.meshgrid.indexing")
def _meshgrid(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    tensors = items_of(args[0])
    if not _are_mutable(ev, op, tensors) or args[1:] not in ([], ["ij"], ["xy"]):
        return evaluate_possible_alias(ev, op, args)
    lines = [view(ev, "torch.aten.view", tensor, [[-1]]) for tensor in tensors]
    dims = list(range(len(lines)))
    dims[:2] = dims[1::-1] if args[1:] == ["xy"] else dims[:2]
    sizes = [size_along(ev, lines[dim], 0) for dim in dims]
    grids = [
        view(ev, "torch.aten.view", x, [[n if at == dim else 1 for at, n in enumerate(sizes)]])
        for x, dim in zip(lines, dims)
    ]
    return ListCell([view(ev, "torch.aten.expand", grid, [sizes, False]) for grid in grids], ev.heap.time)


@handles("aten.broadcast_tensors")
def _broadcast_tensors(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    tensors = items_of(args[0])
    if not tensors or not _are_mutable(ev, op, tensors):
        return evaluate_possible_alias(ev, op, args)
    shapes = [all_sizes(ev, tensor) for tensor in tensors]
    common: list[Operand] = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(common) - len(shape)):
            is_firm = type(size) is int and size != 1
            common[dim] = (
                size
                if is_firm
                else select(ev, compute(ev, "eq", common[dim], 1), size, common[dim])
                if size != 1
                else common[dim]
            )
    results = [
        x if shape == common else view(ev, "torch.aten.expand", x, [common, False]) for x, shape in zip(tensors, shapes)
    ]
    return ListCell(results, ev.heap.time)


@handles("aten.sum_to_size")
def _sum_to_size(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if operand_of(ev, args[1]) == []:  # PyTorch sums even a single number
        return evaluate_functional(ev, op, args)
    if _are_mutable(ev, op, args[:1]) and all_sizes(ev, args[0]) == operand_of(ev, args[1]):
        return same_tensor(ev, op, args[0])
    return evaluate_possible_alias(ev, op, args)
