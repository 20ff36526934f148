"""`--check-numerics`: keeps the IR after each pass, and checks it when the pipeline is over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.module import Module
from torchopt._debug.changes import Change
from torchopt._driver.run.hooks import Hook, Step


class NumericsHook(Hook):
    """Reports an error if the results changed, a warning if it could not check, and otherwise a remark."""

    def __init__(self, inputs_path: str | None = None, rtol: float | None = None, atol: float | None = None) -> None:
        self._inputs_path = inputs_path
        self._tolerance = rtol, atol
        self._given: Any = None
        self._inputs: list[Any] = []
        self._changes: list[Change] = []
        self._running: list[Change] = []

    def before_pipeline(self, module: Module, report: Callable[[Diagnostic], None]) -> None:
        self._report = report
        self._original = _copy(module)
        if self._inputs_path is not None:
            from torchopt._runtime.interpreter.arrays import load_inputs
            from torchopt._runtime.interpreter.errors import BadInputs

            try:
                self._given = self._inputs = load_inputs(self._inputs_path)
            except BadInputs as error:
                report(Diagnostic("error", codes.CANNOT_RUN, error.message))

    def before_pass(self, step: Step, module: Module) -> None:
        latest = self._changes[-1].after if self._changes else self._original
        self._running.append(Change(step, _copy(module) if step.depth else latest, None, []))

    def after_pass(self, step: Step, module: Module, failed: bool) -> None:
        change = self._running.pop()
        if not failed:
            (self._running[-1].inner if self._running else self._changes).append(change._replace(after=_copy(module)))

    def after_pipeline(self, module: Module, failed: bool) -> None:
        if failed:
            return
        from torchopt._debug.numerics_check import check

        for diagnostic, inputs in check(self._original, self._changes, self._given, *self._tolerance):
            self._inputs = inputs
            self._report(diagnostic)
            if diagnostic.severity == "error":
                return

    def save_inputs(self, path: str) -> None:
        """Writes the inputs of the mismatch, or else the last ones used, as an `.npz` file."""
        from torchopt._runtime.interpreter.arrays import pack

        with open(path, "wb") as file:
            file.write(pack("in", self._inputs))


def _copy(module: Module) -> Any:
    """Clones share their weights, so they are cheap."""
    return module._snapshot().operation.clone(False).operation
