"""`--check-numerics`: keeps the IR after each pass, and checks it when the pipeline is over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.module import Module
from torchopt._debug.changes import Change
from torchopt._driver.request import NumericCheck
from torchopt._driver.run.hooks import Hook, Step

_HOW_TO_ALLOW = 'to go on without the check, add `--allow-unchecked`, or in Python set check_numerics="allow-unchecked"'


def as_allowed(diagnostic: Diagnostic, allow_unchecked: bool) -> Diagnostic:
    """The error that a check could not be made is only a warning if the user allows that."""
    if diagnostic.code != codes.COULD_NOT_CHECK:
        return diagnostic
    if allow_unchecked:
        return diagnostic._replace(severity="warning")
    return diagnostic._replace(help="; ".join(filter(None, [diagnostic.help, _HOW_TO_ALLOW])))


class NumericsHook(Hook):
    """Reports an error if the results changed or could not be checked, and otherwise a remark."""

    def __init__(self, settings: NumericCheck) -> None:
        self._settings = settings
        self._given: Any = None
        self._inputs: list[Any] = []
        self._changes: list[Change] = []
        self._running: list[Change] = []

    def before_pipeline(self, module: Module, report: Callable[[Diagnostic], None]) -> None:
        self._report = report
        self._original = _copy(module)
        if self._settings.inputs is not None:
            from torchopt._runtime.interpreter.arrays import load_inputs
            from torchopt._runtime.interpreter.errors import BadInputs

            try:
                self._given = self._inputs = load_inputs(self._settings.inputs)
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

        settings = self._settings
        for diagnostic, inputs in check(self._original, self._changes, self._given, settings.rtol, settings.atol):
            self._inputs = inputs
            self._report(as_allowed(diagnostic, settings.allow_unchecked))
            if diagnostic.code in (codes.NUMERIC_MISMATCH, codes.CANNOT_RUN):
                return

    def save_inputs(self, path: str) -> None:
        """Writes the inputs of the mismatch, or else the last ones used, as an `.npz` file."""
        from torchopt._runtime.interpreter.arrays import pack

        with open(path, "wb") as file:
            file.write(pack("in", self._inputs))


def _copy(module: Module) -> Any:
    """Clones share their weights, so they are cheap."""
    return module._snapshot().operation.clone(False).operation
