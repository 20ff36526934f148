"""`prim.If`: decided where the condition is known, and else kept, with every write turned into a result."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torchopt._core.analysis.bindings import check_attributes
from torchopt._core.analysis.inference import condition_of
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._frontend.control import merging
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.folding.queries import scalar_of
from torchopt._frontend.folding.scalars import compute, text_of
from torchopt._frontend.heap import Region, discard
from torchopt._frontend.values import UNSET, Abstract, Cell, Raises

Side = Callable[[], list[Abstract]]


class _Outcome(NamedTuple):
    region: Region
    writes: dict[Cell, Any]
    results: list[Abstract]
    raised: Raises | None


def decided(ev: Evaluator, condition: Operand) -> Operand:
    """The condition, as a constant if an enclosing branch or an earlier assertion has settled it."""
    if type(condition) is not Value:
        return condition
    known = ev.recall(("holds", condition))
    if known is None and (fact := condition_of(condition)):
        known = ev.facts.holds(fact)
    return condition if known is None else known


def _assume(ev: Evaluator, condition: Value, holds: bool) -> None:
    ev.remember(("holds", condition), holds)
    if fact := condition_of(condition):
        ev.facts.learn(fact if holds else fact.negated(), None if ev.heap.region is ev.heap.entry else ev.heap.region)
    producer = condition.producer
    if producer is not None and producer.name == "torch.aten.__not__":
        ev.remember(("holds", producer.operands[0]), not holds)


def require(ev: Evaluator, condition: Operand, message: str, **attributes: Any) -> None:
    """The program raises with this message unless the condition holds."""
    condition = decided(ev, condition)
    if condition is False:
        raise Raises(message)
    if condition is not True:
        ev.emit_op("torch.runtime.assert", [condition], (), {"message": str(message), **attributes})
        _assume(ev, condition, True)


def branch(ev: Evaluator, condition: Operand, then: Side, otherwise: Side) -> list[Abstract]:
    condition = decided(ev, condition)
    if type(condition) is not Value:
        return then() if condition else otherwise()
    op, loc = ev.op, ev.loc
    outcomes = [_run_side(ev, condition, holds, side) for holds, side in ((True, then), (False, otherwise))]
    ev.op, ev.loc = op, loc
    for holds, failing, surviving in ((False, outcomes[0], outcomes[1]), (True, outcomes[1], outcomes[0])):
        if failing.raised is not None:
            discard(failing.region.block)
            if surviving.raised is not None:
                discard(surviving.region.block)
                raise surviving.raised
            require(ev, condition if holds else compute(ev, "__not__", condition), failing.raised.message)
            ev.heap.adopt(surviving.region, surviving.writes)
            return surviving.results
    return _merge(ev, condition, outcomes)


def _run_side(ev: Evaluator, condition: Value, holds: bool, side: Side) -> _Outcome:
    region, results, raised = ev.heap.enter(), [], None
    _assume(ev, condition, holds)
    try:
        results = side()
    except Raises as error:
        raised = error
    finally:
        writes = ev.heap.leave()
    return _Outcome(region, writes, results, raised)


def _merge(ev: Evaluator, condition: Value, outcomes: list[_Outcome]) -> list[Abstract]:
    heap, cells = ev.heap, list({**outcomes[0].writes, **outcomes[1].writes})
    paths = []
    for region, writes, results, _ in outcomes:
        heap.resume(region, writes)
        paths.append([merging.snapshot_content(ev, c) for c in cells] + [merging.snapshot(ev, x) for x in results])
        heap.leave()
    templates = [merging.join(a, b, outcomes[0].region.start) for a, b in zip(*paths)]
    yields = []
    for outcome, nodes in zip(outcomes, paths):
        heap.resume(outcome.region, {})
        yields.append([x for template, node in zip(templates, nodes) for x in merging.flatten(ev, template, node)])
        ev.emit_op("torch.prim.If.yield", yields[-1], ())
        heap.leave()
    types = [type_ for template in templates for type_ in merging.leaf_types(template)]
    kept = ev.emit_op("torch.prim.If", [condition], types, None, [outcome.region.block for outcome in outcomes])
    values = iter([_shortcut(ev, condition, a, b, result) for a, b, result in zip(*yields, kept.results)])
    for cell, template in zip(cells, templates):
        merging.assign(ev, cell, template, values, in_loop=False)
    return [merging.instantiate(ev, template, values, in_loop=False) for template in templates[len(cells) :]]


def _shortcut(ev: Evaluator, condition: Value, a: Operand, b: Operand, result: Value) -> Operand:
    """A branch that only picks between True and False is its condition."""
    if type(a) is bool and type(b) is bool:
        return condition if a else compute(ev, "__not__", condition)
    return result


@handles("prim.If")
def _if(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    condition = decided(ev, args[0])
    if type(condition) is Value:
        results = branch(ev, condition, partial(ev.run_block, op.regions[0]), partial(ev.run_block, op.regions[1]))
    else:
        results = ev.run_block(op.regions[0 if condition else 1])
    return results[0] if len(op.results) == 1 else results


@handles("prim.RaiseException", takes_lost=True)
def _raise(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    kind = args[1].removeprefix("builtins.") + ": " if len(args) > 1 and isinstance(args[1], str) else ""
    raise Raises(kind + text_of(args[0]))


@handles("runtime.assert")
def _assert(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    require(ev, args[0], **op.attributes)
    return ()


@handles("aten._assert_scalar")
def _assert_scalar(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    require(ev, compute(ev, "Bool", args[0]), **check_attributes(text_of(args[1])))
    return ()


@handles("aten._assert_async.*")
def _assert_tensor(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    require(ev, compute(ev, "Bool", scalar_of(ev, args[0])), text_of(args[1]) if args[1:] else "an assertion failed")
    return ()


@handles("prim.Uninitialized")
def _uninitialized(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return UNSET


@handles("shape.calculate", "dtype.calculate")
def _calculated(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """Half-lowered IR wraps an op together with the calculation of its type, which we do not need."""
    results = ev.run_block(op.regions[0])
    return results[0] if len(op.results) == 1 else results
