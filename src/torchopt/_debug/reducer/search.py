"""Shrinks IR and a pipeline for as long as a failure stays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torchopt._core.ir import bindings
from torchopt._debug.reducer.edits import STRATEGIES
from torchopt._debug.reducer.failure import Candidate, CannotReduce, CommandAccepts, SameFailure
from torchopt._debug.reducer.program import Program
from torchopt._driver.job import Job, Printing, Source, quietly, run_job
from torchopt._driver.plan.planner import plan_of
from torchopt._driver.process import child as process
from torchopt._driver.process import launch

_EDIT_SECONDS = 60
# Takes a range of sites. Gives how many sites there are, and what editing that range makes, if it is valid.
_Edit = Callable[[int, int], tuple[int, Candidate | None]]


class Reducer:
    """`on_test` is told the strategy before each test, and `on_smaller` each candidate that is the smallest so far."""

    def __init__(
        self,
        template: Job,
        original: Candidate,
        oracle: SameFailure | CommandAccepts,
        on_test: Callable[[str], None],
        on_smaller: Callable[[Candidate], None],
    ) -> None:
        self._template = template
        self._oracle = oracle
        self._on_test = on_test
        self._on_smaller = on_smaller
        self._current = original
        self._smallest: tuple[int, int] | None = None
        self._tried: set[int] = set()
        self._keeps_locations = False
        self._activity = ""

    def run(self) -> None:
        self._normalize()
        self._drop_later_passes()
        while True:
            before = self._current
            for name in STRATEGIES:
                self._sweep(name, partial(self._edit_ir, name))
            self._sweep("dropping passes", self._drop_passes)
            if self._current == before and not self._advance():
                return

    def _accept(self, candidate: Candidate | None) -> bool:
        if candidate is None or hash(candidate) in self._tried:
            return False
        self._tried.add(hash(candidate))
        self._on_test(self._activity)
        if not self._oracle.holds(candidate):
            return False
        self._current = candidate
        size = len(self._passes(candidate)), len(candidate.text)
        if self._smallest is None or size <= self._smallest:
            self._smallest = size
            self._on_smaller(candidate)
        return True

    def _passes(self, candidate: Candidate) -> list[str]:
        if candidate.pipeline is None:
            return []
        return [item.text for item in plan_of(self._template._replace(pipeline=candidate.pipeline)).passes]

    def _sweep(self, activity: str, edit: _Edit) -> None:
        """Tries all sites at once, then halves, and so on. It goes backwards, so that an edit moves no site ahead."""
        self._activity = activity
        count = size = edit(0, 0)[0]
        while count and size:
            end, before = count, self._current
            while end > 0:
                start = max(end - size, 0)
                self._accept(edit(start, end)[1])
                end = start
            count = count if self._current is before else edit(0, 0)[0]
            size = (min(size, count) + 1) // 2 if size > 1 and count > 1 else int(size > 1)

    def _after(self, passes: list[str], with_locations: bool) -> bytes | None:
        """The IR after these passes."""
        job = quietly(self._template)._replace(
            source=Source(self._template.source.name, self._current.text),
            pipeline=_pipeline(passes),
            printing=Printing(enable_debug_info=with_locations),
            cite_lines=False,
            is_reproducer=True,
            time_limit=self._oracle.seconds,
        )
        result = run_job(job)
        if result.status and not passes:
            raise CannotReduce("only valid IR can be reduced, and this input is not", result)
        return None if result.status else result.output

    def _normalize(self) -> None:
        self._activity = "dropping locations"
        for self._keeps_locations in (False, True):
            printed = self._current._replace(text=self._after([], self._keeps_locations) or b"")
            if self._accept(printed):
                return
        raise CannotReduce("the failure goes away when the IR is parsed and printed, so it cannot be reduced")

    def _drop_later_passes(self) -> None:
        self._activity, passes = "dropping passes", self._passes(self._current)
        for index in self._oracle.suspects(passes):
            if self._accept(self._current._replace(pipeline=_pipeline(passes[: index + 1]))):
                return

    def _drop_passes(self, start: int, end: int) -> tuple[int, Candidate | None]:
        passes = self._passes(self._current)
        return len(passes), self._current._replace(pipeline=_pipeline(passes[:start] + passes[end:]))

    def _advance(self) -> bool:
        """Runs the first passes once and for all, so that only the guilty one is left."""
        self._activity, passes = "running the first passes", self._passes(self._current)
        for count in reversed(range(1, len(passes))):
            text = self._after(passes[:count], self._keeps_locations)
            if text and self._accept(self._current._replace(text=text, pipeline=_pipeline(passes[count:]))):
                return True
        return False

    def _edit_ir(self, strategy: str, start: int, end: int) -> tuple[int, Candidate | None]:
        allows_any_dialect = self._template.reading.allow_unregistered_dialect
        request = _Request(
            self._current, strategy, start, end, self._keeps_locations, allows_any_dialect, self._oracle.blamed_line
        )
        events = {kind: values for kind, *values in launch.run_to_end(_edit_in_child, request, _EDIT_SECONDS).events}
        edited = events.get("edited")
        candidate = self._current._replace(text=edited[0], inputs=edited[1]) if edited else None
        return events.get("sites", [0])[0], candidate


def _pipeline(passes: list[str]) -> str:
    return f"builtin.module({','.join(passes)})"


class _Request(NamedTuple):
    candidate: Candidate
    strategy: str
    start: int
    end: int
    keeps_locations: bool
    allows_any_dialect: bool
    blamed_line: int


def _edit_in_child(request: _Request, send: process.Send) -> None:
    """Invalid IR can crash the verifier. Then, as after an exception, no result is sent."""
    bindings.skip_generated_op_classes()
    with bindings.new_context() as context, bindings.ir.Location.unknown():
        context.allow_unregistered_dialects = request.allows_any_dialect
        module = bindings.ir.Module.parse(request.candidate.text)
        program = Program(module.operation, request.candidate.inputs, request.blamed_line)
        strategy = STRATEGIES[request.strategy]
        sites = strategy.sites(program)
        send("sites", len(sites))
        if chosen := sites[request.start : request.end]:
            strategy.edit(program, chosen)
            module.operation.verify()
            text = module.operation.get_asm(binary=True, enable_debug_info=request.keeps_locations)
            bindings.ir.Module.parse(text)
            send("edited", text + b"\n", program.inputs)
