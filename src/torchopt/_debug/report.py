"""`--report`: records each pass's time, op count and diff."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.module import Module
from torchopt._debug.report_diff import Line, diff, read_lines
from torchopt._debug.report_page import Page, Stage
from torchopt._debug.summary import LastTorchStage, NoSummary, summary_of
from torchopt._driver.files import write_atomically
from torchopt._driver.run.hooks import Step

_LARGEST_SHOWN_CONSTANT = 32


class ReportHook(LastTorchStage):
    """Writes the page when the pipeline ends, however it ends."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._page = Page()
        self._lines: list[Line] = []
        self._ops: Counter[str] = Counter()
        self._running: list[tuple[Step, float]] = []
        self._inner: dict[str, float] = {}

    def set_source(self, name: str, text: str) -> None:
        self._page.name, self._page.source = name, text
        if any(diagnostic.severity == "error" for diagnostic, _ in self._page.diagnostics):
            self._write()  # the input did not parse, so no pipeline will run

    def add_diagnostic(self, diagnostic: Diagnostic) -> None:
        self._page.diagnostics.append((diagnostic, len(self._page.stages) if self._running else None))

    def before_pipeline(self, module: Module, report: Callable[[Diagnostic], None]) -> None:
        super().before_pipeline(module, report)
        self._lines, self._ops = self._read(module)
        self._page.input_ops = self._ops.total()
        self._page.source = self._page.source or "\n".join(line.text for line in self._lines)

    def before_pass(self, step: Step, module: Module) -> None:
        self._running.append((step, time.perf_counter()))

    def after_pass(self, step: Step, module: Module, failed: bool) -> None:
        seconds = time.perf_counter() - self._running.pop()[1]
        if step.depth == 1:
            self._inner[step.name] = self._inner.get(step.name, 0) + seconds
        if step.depth:
            return
        super().after_pass(step, module, failed)
        lines, ops = self._read(module)
        change = Counter(ops)
        change.subtract(self._ops)
        self._page.add_stage(Stage(step, seconds, self._inner, ops.total(), change, failed), diff(self._lines, lines))
        self._lines, self._ops, self._inner = lines, ops, {}

    def after_pipeline(self, module: Module, failed: bool) -> None:
        if self._running:  # the pass is known to crash, and was not run again
            del self._running[1:]
            self.after_pass(self._running[0][0], module, True)
        if not failed:
            with contextlib.suppress(NoSummary):
                self._page.summary = summary_of(self.native)
        self._write()

    def _read(self, module: Module) -> tuple[list[Line], Counter[str]]:
        ops: Counter[str] = Counter()

        def count(op: Any) -> Any:
            ops[op.name] += 1
            return ir.WalkResult.ADVANCE

        try:
            native = module._snapshot()
        except Exception:  # a pass broke the graph, which the runner reports
            return self._lines, self._ops
        native.operation.walk(count)
        # The local scope leaves out the weights at the end, and puts locations and affine maps inline.
        printed = native.operation.get_asm(
            binary=True, large_elements_limit=_LARGEST_SHOWN_CONSTANT, enable_debug_info=True, use_local_scope=True
        )
        return read_lines(printed.decode(errors="replace")), ops

    def _write(self) -> None:
        try:
            write_atomically(self._path, self._page.html().encode(errors="replace"))
        except OSError as error:
            if self._report is not None:
                message = f"cannot write the report `{self._path}`: {error.strerror}"
                self._report(Diagnostic("error", codes.FILE_ERROR, message))
