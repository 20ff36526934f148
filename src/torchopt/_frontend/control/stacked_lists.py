"""Lists whose length depends on the run, held as the rows of one tensor.

Items with dynamic sizes might differ in them, which one tensor cannot hold. Such a list can only be joined by an op
that needs them equal anyway.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Operand, Value
from torchopt._core.rewrite.handles import Tensor
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.folding.queries import as_tensor, checked_dim, scalar_of, tensor_type_of
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.folding.sizes import size_of
from torchopt._frontend.memory.aliasing import current, possible_alias, read, root_of
from torchopt._frontend.values import NO_CELLS, Abstract, Cell, ListCell, Ref, Refusal, Stacked

ADVICE = "give the sizes that decide it statically in `torch.type_bound`, or keep the data in one tensor"


def stacked(ev: Evaluator, rows: Ref, of_scalars: bool) -> Stacked:
    def item(index: Operand) -> Abstract:
        _require_equal_sizes(ev, rows.type.shape[1:])
        row = ev.emit("torch.aten.select.int", [read(ev, rows), 0, index], _row_type(rows))
        return scalar_of(ev, row) if of_scalars else possible_alias(ev, row, rows.identities())

    found = Stacked(lambda: size_of(ev, read(ev, rows), 0), item)
    found.rows, found.of_scalars = rows, of_scalars
    return found


def _row_type(rows: Ref) -> TensorType:
    return rows.type.with_shape(rows.type.shape[1:])


def _refusal(ev: Evaluator, problem: str) -> Refusal:
    message = f"`{spelling(ev.op)}` works on a list whose length is known only at run time, {problem}"
    return Refusal(codes.RUN_TIME_CONTAINER, message, ADVICE, deferred=True)


def _require_equal_sizes(ev: Evaluator, sizes: tuple[int | None, ...]) -> None:
    if None in sizes:
        raise _refusal(ev, "and whose items may differ in size")


def _rows(ev: Evaluator, items: Stacked) -> Tensor:
    return Tensor(ev.builder(), read(ev, items.rows))


def _as_row(ev: Evaluator, items: Stacked, item: Abstract) -> tuple[Value, frozenset[Cell]]:
    """The item as a tensor, and the cells that it is."""
    row = as_tensor(ev, item)
    if tensor_type_of(ev, row) is not _row_type(items.rows):
        raise _refusal(ev, f"and whose items are {_row_type(items.rows).describe()}, not {row.tensor_type.describe()}")
    return row, root_of(current(item)).identities() if type(item) is Ref else NO_CELLS


def _replace_rows(ev: Evaluator, cell: ListCell, rows: Tensor, added: frozenset[Cell] = NO_CELLS) -> None:
    old = cell.content
    ref = possible_alias(ev, ev.cast(rows.value, old.rows.type), old.rows.bases | added)
    ev.heap.set(cell, stacked(ev, ref, old.of_scalars))


def append(ev: Evaluator, cell: ListCell, item: Abstract) -> None:
    rows, (row, bases) = _rows(ev, cell.content), _as_row(ev, cell.content, item)
    aten = rows.builder
    last = aten.cast(aten.unsqueeze(row, 0), rows.type)
    # The tensor of an empty list has only the static sizes of its items.
    is_first = not row.tensor_type.is_static and aten.wrap(compute(ev, "eq", cell.content.length(), 0))
    longer = aten.branch(is_first, lambda: [last], lambda: [aten.op("aten.cat", [rows, last], 0, types=[rows.type])])
    _replace_rows(ev, cell, longer[0], bases)


def _set_item(ev: Evaluator, cell: ListCell, index: Operand, item: Abstract) -> None:
    _require_equal_sizes(ev, cell.content.rows.type.shape[1:])
    row, bases = _as_row(ev, cell.content, item)
    _replace_rows(ev, cell, _rows(ev, cell.content).select_scatter(row, 0, index), bases)


def _pop(ev: Evaluator, cell: ListCell, index: Operand = -1) -> Abstract:
    if index not in (0, -1):
        raise _refusal(ev, "from which only the first or the last item can be removed")
    item, count = cell.content.item(index), cell.content.length()
    start, end = (1, count) if index == 0 else (0, compute(ev, "sub", count, 1))
    _replace_rows(ev, cell, _rows(ev, cell.content).slice(0, start, end))
    return item


def _reverse(ev: Evaluator, cell: ListCell) -> None:
    _replace_rows(ev, cell, _rows(ev, cell.content).flip([0]))


EDITS: dict[str, Callable[..., Any]] = {"_set_item": _set_item, "pop": _pop, "reverse": _reverse}


def joined(ev: Evaluator, items: Stacked, dim: Operand, is_stack: bool) -> Value:
    """`stack` or `cat`."""
    rows = _rows(ev, items)
    dim = checked_dim(ev, rows.type if is_stack else _row_type(items.rows), dim)
    moved = rows.movedim(0, dim) if dim else rows
    if is_stack:
        return moved.value
    _require_equal_sizes(ev, rows.shape[dim + 1 : dim + 2])
    return moved.flatten(dim, dim + 1).value


def as_vector(ev: Evaluator, items: Stacked, dtype_code: int | None) -> Value:
    """`torch.tensor` of a list of numbers."""
    rows = _rows(ev, items)
    default = ev.program.default_dtype if rows.dtype.is_float else rows.dtype
    return rows.to(default if dtype_code is None else dtypes.BY_CODE[dtype_code]).value


def total(ev: Evaluator, items: Stacked) -> Operand:
    return scalar_of(ev, _rows(ev, items).sum().value)


def contains(ev: Evaluator, items: Stacked, wanted: Operand) -> Operand:
    return scalar_of(ev, _rows(ev, items).eq(as_tensor(ev, wanted)).any().value)
