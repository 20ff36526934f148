"""What a running pass can ask of the runner."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Note
from torchopt._core.ir.module import Module

if TYPE_CHECKING:
    from torchopt._core.ir.graph import Op
    from torchopt._core.rewrite.rewriter import Pattern


class PassFailed(Exception):
    """Ends a pass whose errors are reported already."""


class PassContext:
    """A pass that has reported an error fails when it returns."""

    def __init__(
        self, report: Callable[[Diagnostic], None], run_nested: Callable[[Module, str], None], near_misses: bool = False
    ) -> None:
        self._reports_near_misses = near_misses
        self._report = report
        self._run_nested = run_nested
        self._statistics: dict[str, int] = {}
        self._failed = False

    def error(
        self, op: Op, message: str, *, code: str = codes.PASS_DIAGNOSTIC, notes: Sequence[str] = (), help: str = ""
    ) -> None:
        self._emit(diagnostic_on(op, "error", code, message, notes, help))

    def warn(
        self, op: Op, message: str, *, code: str = codes.PASS_DIAGNOSTIC, notes: Sequence[str] = (), help: str = ""
    ) -> None:
        self._emit(diagnostic_on(op, "warning", code, message, notes, help))

    def remark(
        self, op: Op, message: str, *, code: str = codes.PASS_DIAGNOSTIC, notes: Sequence[str] = (), help: str = ""
    ) -> None:
        self._emit(diagnostic_on(op, "remark", code, message, notes, help))

    def count(self, statistic: str, amount: int = 1) -> None:
        """Adds to a row of `-mlir-pass-statistics`."""
        self._statistics[statistic] = self._statistics.get(statistic, 0) + amount

    def rewrite(self, module: Module, patterns: Sequence[Pattern], budget: int | None = None) -> int:
        """Applies patterns until none fits, counts each one's rewrites as a statistic, and returns their sum."""
        from torchopt._core.rewrite.rewriter import BudgetExceeded, apply_patterns

        try:
            outcome = apply_patterns(module, patterns, budget)
        except BudgetExceeded as error:
            message = f"the pattern `{error.pattern_name}` still rewrites `{error.op.name}` at the end of the budget"
            self.error(error.op, message, code=codes.BUDGET_EXCEEDED, help="look for patterns that undo each other")
            raise PassFailed from None
        for name, amount in outcome.rewrites.items():
            self.count(_dashed(name), amount)
        for (op, name), reason in outcome.near_misses.items():
            self.count(f"{_dashed(name)} near misses")
            if self._reports_near_misses:
                self.remark(op, f"the rule `{_dashed(name)}` nearly fits here, but {reason}", code=codes.NEAR_MISS)
        return outcome.rewrites.total()

    def run_pipeline(self, module: Module, pipeline: str) -> None:
        """Runs other passes, such as `func.func(cse)`. If one fails, so does this pass. Ops found before go stale."""
        self._run_nested(module, pipeline)

    def _emit(self, diagnostic: Diagnostic) -> None:
        self._failed |= diagnostic.severity == "error"
        self._report(diagnostic)


def _dashed(name: str) -> str:
    return name.strip("_").replace("_", "-")


def diagnostic_on(op: Op, severity: str, code: str, message: str, notes: Sequence[str], help: str) -> Diagnostic:
    from torchopt._core.ir.locations import frames_of

    return Diagnostic(severity, code, message, frames_of(op.loc), tuple(map(Note, notes)), help, op.name)
