"""`prim.Loop`: unrolled if it is short or if staying a loop would lose facts, and else kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from torchopt._core.facts import types
from torchopt._core.facts.sizes import Source, read_from
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Block, Op, Operand, Value
from torchopt._frontend.control import merging
from torchopt._frontend.control.branches import branch, decided, require
from torchopt._frontend.control.merging import Node
from torchopt._frontend.evaluator import Evaluator, OutOfBudget, handles
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.folding.sizes import bounds
from torchopt._frontend.heap import discard
from torchopt._frontend.values import NO_CELLS, Abstract, Cell, Lost, Raises, Ref

_T = TypeVar("_T")
# From the index and the carried values to the condition and the next ones.
Trip = Callable[[Operand, list[Abstract]], list[Abstract]]
_UNBOUNDED = 2**63 - 1
_TRIAL_OPS = 20_000  # how many ops we evaluate to unroll a loop that need not be unrolled


class _GiveUp(Exception):
    """Abandons the innermost trial."""


@handles("prim.Loop", takes_lost=True)
def _loop(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    def trip(index: Operand, carried: list[Abstract]) -> list[Abstract]:
        ev.env.update(zip(op.regions[0].arguments, [index, *carried]))
        return ev.run_block(op.regions[0])

    results = run_loop(ev, op, args[0], args[1], args[2:], trip)
    return results[0] if len(op.results) == 1 else results


def run_loop(
    ev: Evaluator, op: Op, trips: Operand, condition: Operand, initial: list[Abstract], trip: Trip
) -> list[Abstract]:
    condition = decided(ev, condition)
    for control in (trips, condition):
        if type(control) is Lost:
            raise control
    loop = _Loop(ev, op, trips, trip)
    try:
        return (
            initial if condition is False or compute(ev, "le", trips, 0) is True else loop.evaluate(condition, initial)
        )
    finally:
        if ev.memo.get("outermost loop", [None])[0] is loop:
            del ev.memo["outermost loop"]


def _trial(ev: Evaluator, attempt: Callable[[], _T]) -> _T | None:
    """Keeps what `attempt` emits and writes, unless it gives up: then it leaves no trace."""
    saved = len(ev.failures), len(ev.warnings), ev.unsure
    region, finished = ev.heap.enter(), False
    try:
        found = attempt()
        finished = True
        return found
    except _GiveUp:
        _forget(ev, saved)
        return None
    finally:
        writes = ev.heap.leave()
        if finished:
            ev.heap.adopt(region, writes)
        else:
            discard(region.block)


def _forget(ev: Evaluator, saved: tuple[int, int, bool]) -> None:
    del ev.failures[saved[0] :], ev.warnings[saved[1] :]
    ev.unsure = saved[2]


class _Loop:
    def __init__(self, ev: Evaluator, op: Op, trips: Operand, run_body: Trip) -> None:
        self.ev = ev
        self.run_body = run_body
        self.op = op
        self.loc = ev.loc
        self.body = op.regions[0]
        self.trips = trips
        self.lost_facts = False
        self.shared = Cell(None, 0)  # stands for any tensor made in the body that several carried values may be

    def evaluate(self, condition: Operand, initial: list[Abstract]) -> list[Abstract]:
        ev = self.ev
        if type(self.trips) is Value:
            return self.keep(condition, initial, exact=False)
        attempts = [
            partial(self.unroll, condition, initial, needed=False),
            partial(self.keep, condition, initial, True),
        ]
        least_ops = self.trips * (len(list(self.body)) - 1)
        if self.trips == _UNBOUNDED or least_ops <= ev.steps_left:
            attempts.append(partial(self.unroll, condition, initial, needed=True))
        for attempt in attempts:
            if (results := _trial(ev, attempt)) is not None:
                return results
        failures = len(ev.failures)
        results = self.keep(condition, initial, exact=False)
        if self.trips != _UNBOUNDED and least_ops > ev.steps_left and (len(ev.failures) > failures or self.lost_facts):
            raise OutOfBudget(self.op, self.loc, f"this loop cannot stay a loop, and unrolling its {self.trips} trips")
        return results

    def trip(self, index: Operand, carried: list[Abstract]) -> tuple[Operand, list[Abstract]]:
        ev = self.ev
        ev.steps_left -= 1
        if ev.steps_left < 0:
            raise OutOfBudget(self.op, self.loc, "unrolling this loop")
        try:
            again, *following = self.run_body(index, carried)
        finally:
            ev.op, ev.loc = self.op, self.loc
        return decided(ev, again), following

    def unroll(self, again: Operand, carried: list[Abstract], needed: bool, first: int = 0) -> list[Abstract]:
        ev, start = self.ev, self.ev.steps_left
        for index in range(first, self.trips):
            if again is False:
                break
            if again is not True:
                if not needed or type(again) is Lost or self.trips > ev.settings.unroll_trips:
                    raise _GiveUp
                return branch(ev, again, partial(self.unroll, True, carried, needed, index), partial(list, carried))
            too_long = index >= ev.settings.unroll_trips and ev.heap.region.block.first is not None
            if not needed and (too_long or start - ev.steps_left > _TRIAL_OPS):
                raise _GiveUp
            again, carried = self.trip(index, carried)
        return carried

    def keep(self, condition: Operand, initial: list[Abstract], exact: bool, spent: Any = None) -> list[Abstract]:
        """Emits a loop. It carries what differs from trip to trip, which a local fixed point finds.

        `spent` has the tensors that are lost to the loop anyway, so that what it carries need not alias them.
        """
        ev, heap = self.ev, self.ev.heap
        heap.time += 1
        start = heap.time  # later cells belong to some attempt at the body
        saved = len(ev.failures), len(ev.warnings), ev.unsure
        entry = [merging.snapshot(ev, value) for value in initial]  # the carried values, then the cells' contents
        for cell, lost in (spent or {}).items():
            heap.set(cell, lost)
            for node in (node for node in entry if cell in node.bases):
                node.bases, node.origin = node.bases - {cell}, merging.MIXED
        # A loop inside a loop is evaluated many times. It starts where it ended before, or time would be exponential.
        outermost = ev.memo.setdefault("outermost loop", (self, start, {}))
        key = (self.op, bool(spent), *(node.type for node in entry))
        loosened, cells = outermost[2].get(key, ([], []))
        cells, entry = list(cells), entry + [merging.snapshot_content(ev, cell) for cell in cells]
        templates = [*map(merging.as_loose_as, entry, loosened), *entry[len(loosened) :]]
        self.lost_facts = False
        while True:
            block = Block([types.INT, *(type_ for template in templates for type_ in merging.leaf_types(template))])
            limits = (0, max(int(bounds(ev, self.trips)[1]) - 1, 1))
            block.arguments[0].symbolic = read_from(Source(block.arguments[0], None), limits=limits)
            region = heap.enter(block)
            try:
                again, following = self.trip(block.arguments[0], self.bind(templates, cells, block.arguments[1:]))
                known = set(cells)
                written = [cell for cell in region.before if cell not in known and cell.born < start]
                exits = [merging.snapshot(ev, value) for value in following]
                exits += [merging.snapshot_content(ev, cell) for cell in cells + written]
            except Raises as raised:
                heap.leave()
                discard(block)
                runs = compute(ev, "__and__", condition, compute(ev, "gt", self.trips, 0))
                require(ev, compute(ev, "__not__", runs), raised.message)
                return initial
            except BaseException:
                heap.leave()
                discard(block)
                raise
            heap.leave()
            cells += written
            entry += [merging.snapshot_content(ev, cell) for cell in written]
            before = templates + entry[len(templates) :]
            self.forget_fresh_cells(exits, region.start)
            templates = [merging.join(a, b, region.start) for a, b in zip(before, exits)]
            if [t.summary() for t in templates] == [t.summary() for t in before]:
                break
            discard(block)
            _forget(ev, saved)
        lasting = [(cell, t) for cell, t in zip(cells, templates[len(initial) :]) if cell.born < outermost[1]]
        outermost[2][key] = [*templates[: len(initial)], *(t for _, t in lasting)], [cell for cell, _ in lasting]
        self.lost_facts = any(_is_unknown(t) and not _is_unknown(e) for t, e in zip(templates, entry))
        if exact and (self.lost_facts or len(ev.failures) > saved[0] or any(map(_is_vaguer, templates, entry))):
            discard(block)
            raise _GiveUp
        uses = Counter(base for top in entry[: len(initial)] for node in _all_nodes(top) for base in node.bases)
        lost = {cell: t.origin for cell, t in zip(cells, templates[len(initial) :]) if t.kind == "lost"}
        unshared = {cell: why for cell, why in lost.items() if type(cell) is Ref and uses[cell] == 1}
        for top in entry[len(initial) :]:
            unshared = {
                cell: why for cell, why in unshared.items() if not any(cell in n.bases for n in _all_nodes(top))
            }
        if spent is None and unshared and len(lost) > len(unshared):
            discard(block)
            _forget(ev, saved)
            return self.keep(condition, initial, exact, unshared)
        if type(again) is Lost:
            discard(block)
            raise again
        heap.resume(region, {})
        ev.emit_op("torch.prim.Loop.condition", [again, *self.flatten(templates, exits)], ())
        heap.leave()
        operands = [self.trips, condition, *self.flatten(templates, entry)]
        kept = ev.emit_op("torch.prim.Loop", operands, [x.type for x in block.arguments[1:]], None, [block])
        return self.bind(templates, cells, kept.results)

    def bind(self, templates: list[Node], cells: list[Cell], values: list[Value]) -> list[Abstract]:
        """Gives the cells their contents and returns the carried values, all taken from `values`."""
        source, count = iter(values), len(templates) - len(cells)
        carried = [merging.instantiate(self.ev, template, source, in_loop=True) for template in templates[:count]]
        for cell, template in zip(cells, templates[count:]):
            merging.assign(self.ev, cell, template, source, in_loop=True)
        return carried

    def flatten(self, templates: list[Node], path: list[Node]) -> list[Operand]:
        return [x for template, node in zip(templates, path) for x in merging.flatten(self.ev, template, node)]

    def forget_fresh_cells(self, exits: list[Node], start: int) -> None:
        """Cells of the body differ in each attempt, so they would keep the fixed point from ever being reached."""
        nodes = [node for top in exits for node in _all_nodes(top)]
        uses = Counter(base for node in nodes for base in node.bases if base.born >= start)
        for node in nodes:
            shared = {self.shared} if any(uses[base] > 1 for base in node.bases) else NO_CELLS
            node.bases = frozenset(base for base in node.bases if base.born < start) | shared


def _all_nodes(node: Node) -> list[Node]:
    return [node, *(inner for child in node.children for inner in _all_nodes(child))]


def _is_unknown(template: Node) -> bool:
    return any(node.kind in ("lost", "clash") for node in template.walk())


def _is_vaguer(template: Node, entry: Node) -> bool:
    """Whether a size, a length or the presence of a value was static on entry and is dynamic in the loop."""
    if template.kind == "optional" and entry.kind != "optional":
        return True
    if template.kind == "stack" or isinstance(template.type, TensorType):
        return entry.kind != "unset" and template.type is not entry.type
    return any(map(_is_vaguer, template.children, entry.children))
