"""Patterns, the rewriter that they edit through, and the worklist that applies them."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torchopt._core.facts.errors import Undecidable
from torchopt._core.ir.graph import IRError, Op, Operand, Value, type_of
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.dead_code import erase_dead_ops, is_dead
from torchopt._core.rewrite.decompositions import Declined, Decomposition, find_decomposition
from torchopt._core.rewrite.handles import RunTimeValue, unwrap

Decline = Declined  # a pattern may return it, or raise it


class NearMiss(Declined):
    """A rule that matched for the most part."""


class Rewriter(Builder):
    """A builder that inserts in front of one op, with that op's location, and can replace and erase ops."""

    def __init__(self, module: Module, op: Op) -> None:
        super().__init__(module._context, op.require_live(), op.loc, op)
        self._touched: list[Op] = []

    def replace(self, op: Op, *values: Any) -> None:
        """Replaces the op's results and erases it. A value whose static type differs is cast."""
        block = op.require_live()
        if len(values) != len(op.results):
            raise IRError(f"{op.name} has {len(op.results)} results, but {len(values)} replacements were given")
        for result, value in zip(op.results, map(unwrap, values)):
            if isinstance(value, Value) and value.producer is not None:
                value.producer.require_live()
            if result.has_users:
                self._touched += result.users
                if result.type.kind != "number" and type_of(value) is not result.type:
                    with self.inside(block, op):
                        value = unwrap(self.cast(value, result.type))
                result.replace_uses(value)
        self.erase(op)

    def erase(self, op: Op) -> None:
        following = op.next
        op.erase()
        if self._before is op:
            self._before = following
        self._touched += [value.producer for value in op.inputs() if value.producer]

    def decompose(self, op: Op, decomposition: Decomposition | None = None) -> Decline | None:
        """Replaces `op` by its decomposition, or leaves the graph as it was."""
        if (decomposition := decomposition or find_decomposition(op.name)) is None:
            return Decline("it has no decomposition")
        start = len(self._created)
        try:
            results = self._results_of(op, decomposition, op.operands)
        except (Declined, Undecidable) as error:
            self._roll_back(start)
            return Decline(str(error))
        self.replace(op, *results)
        return None

    def build_decomposition(self, op: Op) -> list[Operand] | None:
        """Builds the op's decomposition and returns its results, but replaces nothing. None if it has none."""
        start, decomposition = len(self._created), find_decomposition(op.name)
        try:
            return decomposition and list(map(unwrap, self._results_of(op, decomposition, op.operands)))
        except (Declined, Undecidable):
            self._roll_back(start)
            return None

    def _results_of(self, op: Op, decomposition: Decomposition, operands: list[Operand]) -> Sequence[Any]:
        results = decomposition.build(self, operands)
        results = results if isinstance(results, tuple | list) and len(op.results) != 1 else [results]
        used = [unwrap(new) for new, old in zip(results, op.results) if old.has_users] if self._refused else []
        for value, reason in self._refused.items():
            if value.has_users or value in used:
                raise Declined(reason)
        return results

    def _roll_back(self, start: int) -> None:
        live = [op for op in self._created[start:] if op.block is not None]
        del self._created[start:]
        for op in live:  # a later op may have taken the place of an earlier one's operand
            op.set_operands([])
        for op in reversed(live):
            if op.block is not None:
                op.erase()


PatternFunction = Callable[[Op, Rewriter], Decline | None]


class Pattern(NamedTuple):
    op_names: tuple[str, ...]
    function: PatternFunction


def pattern(*op_names: str) -> Callable[[PatternFunction], Pattern]:
    """Makes a pattern for ops with these full names, or for every op if none is given.

    The function decides first and edits last. It returns or raises a `Decline`, or has rewritten the op.
    """
    return lambda function: Pattern(op_names, function)


class BudgetExceeded(Exception):
    def __init__(self, op: Op, pattern_name: str) -> None:
        self.op = op
        self.pattern_name = pattern_name


class Outcome(NamedTuple):
    """Of the patterns, each by its name."""

    rewrites: Counter[str]
    near_misses: dict[tuple[Op, str], str]  # the reasons, for ops that are still there


def apply_patterns(module: Module, patterns: Sequence[Pattern], budget: int | None = None) -> Outcome:
    """Applies patterns until none fits, and erases what they leave unused."""
    by_name: dict[str, list[PatternFunction]] = {}
    counts: Counter[str] = Counter()
    misses: dict[tuple[Op, str], str] = {}
    worklist = deque(module.walk())
    queued = set(worklist)
    left = 1000 + 100 * len(worklist) if budget is None else budget
    while worklist:
        op = worklist.popleft()
        queued.discard(op)
        if op.block is None:
            continue
        if op.name not in by_name:
            by_name[op.name] = [p.function for p in patterns if not p.op_names or op.name in p.op_names]
        if not by_name[op.name]:
            continue
        rewriter = Rewriter(module, op)
        for function in by_name[op.name] if not is_dead(op) else ():
            declined = _attempt(function, op, rewriter)
            if isinstance(declined, NearMiss):
                misses[op, function.__name__] = declined.reason
            if declined is not None:
                continue
            if (left := left - 1) < 0:
                raise BudgetExceeded(op, function.__name__)
            counts[function.__name__] += 1
            again = [o for o in dict.fromkeys([*rewriter._created, op, *rewriter._touched]) if o not in queued]
            queued.update(again)
            worklist.extendleft(reversed(again))
            break
    erase_dead_ops(module.root)
    return Outcome(counts, {key: reason for key, reason in misses.items() if key[0].block is not None})


def try_pattern(module: Module, op: Op, pattern: Pattern) -> bool:
    """Applies a pattern to one op, once. For a pass that chooses its own order."""
    return _attempt(pattern.function, op, Rewriter(module, op)) is None


def _attempt(function: PatternFunction, op: Op, rewriter: Rewriter) -> Declined | None:
    try:
        declined = function(op, rewriter)
    except Declined as error:
        declined = error
    except RunTimeValue as error:
        declined = Declined(str(error))
    if declined is None:
        _erase_unused(rewriter)
    else:
        rewriter._roll_back(0)
    return declined


def _erase_unused(rewriter: Rewriter) -> None:
    """Erases at once what a rewrite left unused, so that the next pattern sees true use counts."""
    pending = rewriter._touched + rewriter._created
    while pending:
        op = pending.pop()
        if op.block is not None and is_dead(op):
            op.erase()
            producers = [value.producer for value in op.inputs() if value.producer]
            pending += producers
            rewriter._touched += producers
