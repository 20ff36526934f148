"""`unbind`, `split`, `chunk` and their kin: lists of views, one `select` or `slice` for each item."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

from torchopt._core.diagnostics import codes
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._frontend.aliases.views import view
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.folding.contents import elements_of, elided_source
from torchopt._frontend.folding.queries import checked_dim, conflict, size_along, tensor_type_of
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.memory.aliasing import current, new_view, operand_of
from torchopt._frontend.result_types import elided_refusal
from torchopt._frontend.tensors import as_result, with_defaults
from torchopt._frontend.values import Abstract, LazyItems, ListCell, Ref, Refusal, Step

_SLICE = "torch.aten.slice.Tensor"


def _listed(ev: Evaluator, op: Op, count: Operand, item: Callable[[Operand], Abstract]) -> ListCell:
    copies, element = "_copy" in op.name, op.result.type.params[0]

    def build(index: Operand) -> Abstract:
        piece = item(index)
        return as_result(ev, operand_of(ev, piece), element, None) if copies or type(piece) is Value else piece

    if type(count) is int:
        ev.spend(count * 4)
        return ListCell([build(index) for index in range(count)], ev.heap.time)
    return ListCell(LazyItems(lambda: count, build), ev.heap.time)


def _source(ev: Evaluator, op: Op, tensor: Abstract) -> Abstract:
    return operand_of(ev, tensor) if "_copy" in op.name else current(tensor) if type(tensor) is Ref else tensor


def _slice(ev: Evaluator, source: Abstract, dim: int, start: Operand, end: Operand, length: Operand = None) -> Abstract:
    """A slice with a `length` lies inside the tensor, so its size is static even if that of `dim` is not."""
    if type(length) is not int:
        return view(ev, _SLICE, source, [dim, start, end, 1])
    type_ = tensor_type_of(ev, source)
    shape = [length if at == dim else size for at, size in enumerate(type_.shape)]
    value = ev.emit(_SLICE, [operand_of(ev, source), dim, start, end, 1], type_.with_shape(shape))
    return new_view(ev, source, Step(_SLICE, [dim, start, end, 1]), value) if type(source) is Ref else value


@handles("aten.unbind.int", "aten.unbind_copy.int")
def _unbind(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    source, dim = _source(ev, op, args[0]), with_defaults(ev, op.name, args)[1]
    dim = checked_dim(ev, tensor_type_of(ev, source), dim)
    return _listed(ev, op, size_along(ev, source, dim), lambda i: view(ev, "torch.aten.select.int", source, [dim, i]))


@handles(
    "aten.split", "aten.split.Tensor", "aten.split.sizes", "aten.split_with_sizes", "aten.split_copy.Tensor",
    "aten.split_with_sizes_copy", "aten.unsafe_split.Tensor", "aten.unsafe_split_with_sizes", "aten.chunk",
    "aten.unsafe_chunk",
)  # fmt: skip
def _split(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    source, amount, dim = _source(ev, op, args[0]), operand_of(ev, args[1]), with_defaults(ev, op.name, args)[2]
    dim = checked_dim(ev, tensor_type_of(ev, source), dim)
    size = size_along(ev, source, dim)
    if isinstance(amount, list):
        ends = list(accumulate(amount, lambda a, b: compute(ev, "add", a, b), initial=0))
        if compute(ev, "eq", ends[-1], size) is False or any(type(n) is int and n < 0 for n in amount):
            raise conflict(ev, f"the sizes {amount} do not add up to {size}, the size of dimension {dim}")
        return _listed(ev, op, len(amount), lambda i: _slice(ev, source, dim, ends[i], ends[i + 1], amount[i]))
    if type(amount) is Value and amount.type.kind == "list":
        raise _run_time_count(ev)
    if type(amount) is int and amount <= 0 and (size != 0 or amount < 0 or "chunk" in op.name):
        raise conflict(ev, f"cannot split by {amount}")
    if size == 0:
        return _listed(ev, op, amount if "chunk" in op.name else 1, lambda _: _slice(ev, source, dim, 0, 0))
    step = _divided_up(ev, size, amount) if "chunk" in op.name else amount
    if type(step) is Value:
        step = compute(ev, "max", step, 1)

    def piece(index: Operand) -> Abstract:
        start = compute(ev, "mul", index, step)
        return _slice(ev, source, dim, start, compute(ev, "add", start, step))

    count = compute(ev, "max", _divided_up(ev, size, step), 1)
    if "chunk" in op.name and type(size) is Value:  # an empty tensor has as many chunks as were asked for
        is_empty = compute(ev, "Int", compute(ev, "eq", size, 0))
        count = compute(ev, "max", count, compute(ev, "mul", is_empty, amount))
    return _listed(ev, op, count, piece)


@handles("aten.tensor_split.*", "aten.hsplit.*", "aten.vsplit.*", "aten.dsplit.*")
def _tensor_split(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    source, points = _source(ev, op, args[0]), operand_of(ev, args[1])
    type_, kind = tensor_type_of(ev, source), op.name.split(".")[2]
    fixed = {"hsplit": min(type_.rank - 1, 1), "vsplit": 0, "dsplit": 2}
    dim = checked_dim(ev, type_, fixed[kind] if kind in fixed else with_defaults(ev, op.name, args)[2])
    if type(points) is Value and points.type.kind in ("tensor", "list"):
        known = elements_of(ev, points) if points.type.kind == "tensor" else None
        if known is None:
            literal = elided_source(points)
            raise _run_time_count(ev) if literal is None else elided_refusal(ev, literal.loc)
        points = known if points.tensor_type.rank else known[0]
    size = size_along(ev, source, dim)
    if isinstance(points, list):
        ends = [0, *points, size]
        return _listed(ev, op, len(points) + 1, lambda i: _slice(ev, source, dim, ends[i], ends[i + 1]))
    if type(points) is int and (points <= 0 or (kind in fixed and type(size) is int and size % points)):
        raise conflict(ev, f"cannot split a size of {size} into {points} sections")
    small, larger = compute(ev, "floordiv", size, points), compute(ev, "remainder", size, points)

    def start(index: Operand) -> Operand:
        return compute(ev, "add", compute(ev, "mul", index, small), compute(ev, "min", index, larger))

    return _listed(ev, op, points, lambda i: _slice(ev, source, dim, start(i), start(compute(ev, "add", i, 1))))


def _divided_up(ev: Evaluator, a: Operand, b: Operand) -> Operand:
    return compute(ev, "floordiv", compute(ev, "add", a, compute(ev, "sub", b, 1)), b)


def _run_time_count(ev: Evaluator) -> Refusal:
    message = f"the number of pieces that `{ev.op.name}` makes is known only at run time"
    return Refusal(codes.RUN_TIME_CONTAINER, message, "give the split points as a list of ints", deferred=True)
