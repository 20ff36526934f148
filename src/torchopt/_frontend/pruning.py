"""Removes from the output what no result and no effect needs, results of branches and loops included."""

from __future__ import annotations

from typing import Any

from torchopt._core.ir.graph import Op, Value
from torchopt._core.rewrite.dead_code import erase_dead_ops, has_effects

_IF, _LOOP = "torch.prim.If", "torch.prim.Loop"
_TERMINATORS = ("torch.prim.If.yield", "torch.prim.Loop.condition")


def prune(function: Op) -> None:
    erase_dead_ops(function)
    ops = function.walk()
    control = [op for op in ops if op.name in (_IF, _LOOP)]
    if not control:
        return
    live = _live_values(function, ops, control)
    for op in control:
        _keep_only(op, [result in live for result in op.results])
    erase_dead_ops(function)


def _live_values(function: Op, ops: list[Op], control: list[Op]) -> set[Value]:
    """A carried value counts as one with its loop's result, so the cycle through the body keeps nothing alive."""
    result_of = {a: r for op in control if op.name == _LOOP for a, r in zip(op.regions[0].arguments[1:], op.results)}
    live: set[Value] = set()
    running: set[Op] = set()
    pending: list[object] = [op for op in ops if op.name not in (_IF, _LOOP, *_TERMINATORS) and has_effects(op)]
    while pending:
        item = pending.pop()
        if isinstance(item, Op) and item is not function and item not in running:
            running.add(item)
            pending.append(item.parent)
            if item.name == _LOOP:
                pending += [*item.operands[:2], item.regions[0].terminator.operands[0]]
            else:
                pending += item.inputs()
        elif isinstance(item, Value) and item not in live:
            live.add(item)
            producer = item.producer
            pending += [producer, result_of.get(item)]
            if producer is not None and producer.name in (_IF, _LOOP):
                at, skipped = producer.results.index(item), producer.name == _LOOP
                pending += [block.terminator.operands[at + skipped] for block in producer.regions]
                pending += producer.operands[at + 2 : at + 3]
    return live


def _keep_only(op: Op, kept: list[bool]) -> None:
    def select(items: list[Any], fixed: int) -> list[Any]:
        return items[:fixed] + [item for item, keep in zip(items[fixed:], kept) if keep]

    is_loop = op.name == _LOOP
    op.results = select(op.results, 0)
    for block in op.regions:
        block.terminator.set_operands(select(block.terminator.operands, is_loop))
        block.arguments = select(block.arguments, 1)
    if is_loop:
        op.set_operands(select(op.operands, 2))
