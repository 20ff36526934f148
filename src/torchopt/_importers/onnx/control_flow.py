"""ONNX's branches, loops, sequences and optionals, as the frontend's own. A sequence is a list, and absence is None."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from torchopt._core.facts import types
from torchopt._core.ir.graph import Block, Op, Operand, Value
from torchopt._core.rewrite.builder import UNBOUNDED_TRIPS
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import Tensor, unwrap
from torchopt._frontend import evaluator
from torchopt._frontend.control.branches import branch
from torchopt._frontend.control.loops import Trip, run_loop
from torchopt._frontend.evaluator import Evaluator, raise_if_lost
from torchopt._frontend.folding.queries import as_tensor, scalar_of
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.folding.sizes import size_of
from torchopt._frontend.heap import discard
from torchopt._frontend.values import Abstract, ListCell, MaybeNone
from torchopt._importers.onnx.node import Node, checked_axis
from torchopt.api.shapes import filled

Ints = Sequence[int]
HANDLERS: dict[str, Callable[..., list[Abstract]]] = {}
_TENSORS = types.container_type("list", types.UNKNOWN_TENSOR)


def _handles(op_type: str) -> Callable[[Callable[..., list[Abstract]]], Callable[..., list[Abstract]]]:
    return partial(HANDLERS.setdefault, op_type)


def run_region(ev: Evaluator, region: Block, arguments: Sequence[Abstract]) -> list[Abstract]:
    if len(arguments) != len(region.arguments):
        raise Declined(f"its graph takes {len(region.arguments)} inputs, not {len(arguments)}")
    op, loc = ev.op, ev.loc
    ev.env.update(zip(region.arguments, arguments))
    try:
        return ev.run_block(region)
    finally:
        ev.op, ev.loc = op, loc


def _torch(ev: Evaluator, name: str, *args: Abstract, result: types.Type = types.UNKNOWN_TENSOR) -> Abstract:
    """What the frontend makes of an op on lists."""
    name = "torch.aten." + name
    handler = evaluator.handler_named(name)
    assert handler is not None
    return handler(ev, Op(name, [None] * len(args), [result], ev.loc), list(args))


def _holds(ev: Evaluator, condition: Abstract) -> Operand:
    return compute(ev, "Bool", scalar_of(ev, condition))


@_handles("If")
def _if(ev: Evaluator, op: Op, condition: Abstract) -> list[Abstract]:
    otherwise, then = (partial(run_region, ev, region, []) for region in op.regions)  # sorted by the attributes' names
    return branch(ev, _holds(ev, condition), then, otherwise)


def _gathering(
    ev: Evaluator, op: Op, trips: Operand, start: Operand, initial: Sequence[Abstract], step: Trip
) -> list[Abstract]:
    """A loop whose `step` gives the condition, the carried values and a row of each further output."""
    rows = [ListCell([], ev.heap.time) for _ in op.results[len(initial) :]]

    def trip(index: Operand, carried: list[Abstract]) -> list[Abstract]:
        again, *results = step(index, carried)
        for gathered, row in zip(rows, results[len(initial) :]):
            _torch(ev, "append.t", gathered, row)
        return [again, *results[: len(initial)]]

    carried = run_loop(ev, op, trips, start, list(initial), trip)
    if rows and rows[0].content == []:
        return [*carried, *_without_rows(ev, initial, step)]
    return [*carried, *(_torch(ev, "stack", gathered, 0) for gathered in rows)]


def _without_rows(ev: Evaluator, initial: Sequence[Abstract], step: Trip) -> list[Abstract]:
    """What a loop gathers if it never runs. A trip that is thrown away shows the types."""
    region = ev.heap.enter(Block([types.INT]))
    try:
        rows = step(region.block.arguments[0], list(initial))[1 + len(initial) :]
    finally:
        ev.heap.leave()
        discard(region.block)
    raise_if_lost(rows)
    return [filled(ev.builder(), [0, *(size or 0 for size in row.type.shape)], 0, row.type.dtype).value for row in rows]


def _as_declared(ev: Evaluator, number: Operand, argument: Value) -> Value:
    tensor = as_tensor(ev, number)
    return ev.builder().unsqueeze(tensor, 0).value if argument.tensor_type.shape_or_none else tensor


@_handles("Loop")
def _loop(ev: Evaluator, op: Op, limit: Abstract, condition: Abstract, *initial: Abstract) -> list[Abstract]:
    def step(index: Operand, carried: list[Abstract]) -> list[Abstract]:
        controls = map(partial(_as_declared, ev), (index, True), op.regions[0].arguments)
        again, *results = run_region(ev, op.regions[0], [*controls, *carried])
        return [condition is None or _holds(ev, again), *results]

    trips = UNBOUNDED_TRIPS if limit is None else scalar_of(ev, limit)
    return _gathering(ev, op, trips, condition is None or _holds(ev, condition), initial, step)


@_handles("Scan")
def _scan(
    ev: Evaluator, op: Op, *inputs: Abstract, opset: int | None, directions: Ints = (), **settings: Any
) -> list[Abstract]:
    if Node(ev, op, opset).opset > 8:
        return _scan_once(ev, op, inputs, **settings)
    lengths, *batched = ev.builder().wrap(list(inputs))
    if lengths is not None or not batched[0].shape[0]:
        raise Declined("opset 8 needs a static batch here, and no `sequence_lens`")
    runs = [
        _scan_once(ev, op, [x.select(0, at).value for x in batched], scan_input_directions=directions, **settings)
        for at in range(batched[0].shape[0])
    ]
    return [ev.builder().stack(list(parts), 0).value for parts in zip(*runs)]


def _scan_once(
    ev: Evaluator, op: Op, inputs: Sequence[Abstract], *, num_scan_inputs: int, scan_input_axes: Ints = (),
    scan_input_directions: Ints = (), scan_output_axes: Ints = (), scan_output_directions: Ints = (),
) -> list[Abstract]:  # fmt: skip
    def laid_out(tensors: Sequence[Abstract], axes: Ints, directions: Ints) -> Iterator[tuple[Tensor, int, int]]:
        usual = [0] * len(tensors)
        return zip(ev.builder().wrap(list(tensors)), axes or usual, directions or usual, strict=True)

    initial = inputs[: len(inputs) - num_scan_inputs]
    sequences = [
        (x.flip([axis]) if is_reversed else x).movedim(axis, 0).value
        for x, axis, is_reversed in laid_out(inputs[len(initial) :], scan_input_axes, scan_input_directions)
    ]

    def step(index: Operand, carried: list[Abstract]) -> list[Abstract]:
        rows = [ev.builder().select(x, 0, index).value for x in sequences]
        return [True, *run_region(ev, op.regions[0], [*carried, *rows])]

    results = _gathering(ev, op, size_of(ev, sequences[0], 0), True, initial, step)
    gathered = laid_out(results[len(initial) :], scan_output_axes, scan_output_directions)
    return [
        *results[: len(initial)],
        *((x.flip([0]) if is_reversed else x).movedim(0, axis).value for x, axis, is_reversed in gathered),
    ]


def _copied(ev: Evaluator, sequence: Abstract) -> Abstract:
    return _torch(ev, "copy.t", sequence, result=_TENSORS)


def _items(sequence: Abstract) -> list[Abstract]:
    if not isinstance(items := getattr(sequence, "content", None), list):
        raise Declined("it needs a sequence whose length is known when compiling")
    return items


@_handles("SequenceConstruct")
@_handles("SequenceEmpty")
def _sequence(ev: Evaluator, op: Op, *items: Abstract, dtype: int = 1) -> list[Abstract]:
    return [ListCell(list(items), ev.heap.time)]


@_handles("SequenceInsert")
def _insert(ev: Evaluator, op: Op, sequence: Abstract, item: Abstract, position: Abstract = None) -> list[Abstract]:
    longer = _copied(ev, sequence)
    if position is None:
        _torch(ev, "append.t", longer, item)
    else:
        _torch(ev, "insert.t", longer, scalar_of(ev, position), item)
    return [longer]


@_handles("SequenceErase")
def _erase(ev: Evaluator, op: Op, sequence: Abstract, position: Abstract = None) -> list[Abstract]:
    shorter = _copied(ev, sequence)
    _torch(ev, "pop.t", shorter, -1 if position is None else scalar_of(ev, position))
    return [shorter]


@_handles("SequenceAt")
def _at(ev: Evaluator, op: Op, sequence: Abstract, position: Abstract) -> list[Abstract]:
    return [as_tensor(ev, _torch(ev, "__getitem__.t", sequence, scalar_of(ev, position)))]


@_handles("SequenceLength")
def _length(ev: Evaluator, op: Op, sequence: Abstract) -> list[Abstract]:
    return [as_tensor(ev, _torch(ev, "len.t", sequence, result=types.INT))]


@_handles("ConcatFromSequence")
def _concatenate(ev: Evaluator, op: Op, sequence: Abstract, *, axis: int, new_axis: int = 0) -> list[Abstract]:
    return [_torch(ev, "stack" if new_axis else "cat", sequence, axis)]


@_handles("SplitToSequence")
def _split(
    ev: Evaluator, op: Op, x: Abstract, split: Abstract = None, *, axis: int = 0, keepdims: int = 1
) -> list[Abstract]:
    axis, node = checked_axis(axis, x.type.rank), Node(ev, op, None)
    if split is None and not keepdims:
        return [_torch(ev, "unbind.int", x, axis, result=_TENSORS)]
    sizes = [1] if split is None else unwrap(node.numbers(node.aten.wrap(split)))
    if split is not None and split.type.rank:
        return [_torch(ev, "split.sizes", x, sizes, axis, result=_TENSORS)]
    return [_torch(ev, "split.Tensor", x, sizes[0], axis, result=_TENSORS)]


@_handles("SequenceMap")
def _map(ev: Evaluator, op: Op, *inputs: Abstract) -> list[Abstract]:
    rows = [[_items(x)[at] if type(x) is ListCell else x for x in inputs] for at in range(len(_items(inputs[0])))]
    results = [run_region(ev, op.regions[0], row) for row in rows]
    return [ListCell([row[at] for row in results], ev.heap.time) for at in range(len(op.results))]


@_handles("Identity")
@_handles("Optional")
def _same(ev: Evaluator, op: Op, value: Abstract = None, *, type: Any = None) -> list[Abstract]:
    return [value]


@_handles("OptionalGetElement")
def _element(ev: Evaluator, op: Op, optional: Abstract) -> list[Abstract]:
    if optional is None:
        raise Declined("the optional is empty")
    return [optional.value if isinstance(optional, MaybeNone) else optional]


@_handles("OptionalHasElement")
def _has_element(ev: Evaluator, op: Op, optional: Abstract = None) -> list[Abstract]:
    return [as_tensor(ev, optional.is_present if isinstance(optional, MaybeNone) else optional is not None)]
