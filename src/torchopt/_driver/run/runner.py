"""Runs a pipeline on a module in this process.

The runner calls each library pass by itself, in the order in which MLIR's pass manager would, so it always knows which
pass is running. Passes with equal options share one native pass manager, which sets up its patterns only once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.bindings import PassManager, ir
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext, PassFailed
from torchopt._driver.plan import library
from torchopt._driver.plan.planner import FUNCTION, MODULE, Plan, Scheduled, make_plan
from torchopt._driver.run.hooks import Hook, Probe, Step
from torchopt._driver.run.native_diagnostics import capture, frames_at


def run_in_process(
    module: Module, pipeline: str, *, upstream: bool = False, hooks: Sequence[Hook] = ()
) -> list[Diagnostic]:
    """Returns what was reported; the run failed iff one is an error. Wrong pipeline text raises `PipelineError`."""
    found: list[Diagnostic] = []
    plan = make_plan(pipeline, upstream=upstream)
    Runner(found.append, upstream=upstream, hooks=hooks).run(module, plan)
    return found


class Runner:
    """`verify_each=None` verifies after the library passes that the user named, and wherever a graph is written out.

    With `explain=False`, the library's diagnostics are passed on as they are.
    """

    def __init__(
        self,
        report: Callable[[Diagnostic], None],
        *,
        upstream: bool = False,
        hooks: Sequence[Hook] = (),
        probes: Sequence[Probe] = (),
        verify_each: bool | None = None,
        explain: bool = True,
        near_misses: bool = False,
    ) -> None:
        self._near_misses = near_misses
        self._sink = report
        self._upstream = upstream
        self._hooks = hooks
        self._probes = probes
        self._verify_each = verify_each
        self._explain = explain
        self._depth = -1
        self._managers: dict[tuple[str, str], Any] = {}
        self._unverified: list[Scheduled] = []
        self.failed = False
        self.unsure = False  # the IR turned out invalid, and one of several passes made it so
        self.current: Scheduled | None = None  # the top-level pass that runs, or that failed

    def run(self, module: Module, plan: Plan) -> bool:
        """True if every pass succeeded."""
        self._tell_hooks("before_pipeline", module, self._report)
        try:
            self._check_root(module, plan)
            self._run_passes(module, plan.passes)
            self._verify_pending(module)
        except PassFailed:
            self.failed = True
        if not self.failed:
            self.current = None
        for probe in self._probes:
            probe.after_last()
        self._tell_hooks("after_pipeline", module, self.failed)
        return not self.failed

    def _report(self, diagnostic: Diagnostic) -> None:
        self.failed |= diagnostic.severity == "error"
        self._sink(diagnostic)

    def _stop_if_failed(self) -> None:
        if self.failed:
            raise PassFailed

    def _tell_hooks(self, event: str, *arguments: Any) -> None:
        for hook in self._hooks:
            try:
                getattr(hook, event)(*arguments)
            except Exception as error:
                self._report_exception(f"`{type(hook).__name__}`", error)

    def _report_exception(self, subject: str, error: BaseException) -> None:
        from torchopt._driver.run.failures import exception_in

        self._report(exception_in(subject, error))

    def _check_root(self, module: Module, plan: Plan) -> None:
        root = module._native.operation if module._graph is None else None
        if root is not None:
            needed = MODULE if plan.has_our_passes else plan.anchor
            if needed not in (root.name, "any"):
                message = f"can't run '{needed}' pass manager on '{root.name}' op"
                self._report(Diagnostic("error", codes.LIBRARY_DIAGNOSTIC, message, frames_at(root.location)))
        self._stop_if_failed()

    def _run_nested(self, module: Module, pipeline: str) -> None:
        passes = make_plan(pipeline, upstream=self._upstream).passes
        self._run_passes(module, [item._replace(verified=False) for item in passes])

    def _run_passes(self, module: Module, passes: Sequence[Scheduled]) -> None:
        self._depth += 1
        try:
            for is_library, group in groupby(passes, lambda item: item.instance is None):
                if is_library:
                    self._run_library_passes(module, list(group))
                else:
                    for item in group:
                        self._watched(module, [item], self._run_our_pass)
        finally:
            self._depth -= 1

    def _watched(self, module: Module, items: list[Scheduled], run: Callable[[Module, list[Scheduled]], None]) -> None:
        """With hooks, `items` is a single pass."""
        first = items[0]
        step = Step(first.name, first.text, first.origin, self._depth) if self._hooks else None
        self._tell_hooks("before_pass", step, module)
        self._stop_if_failed()
        run(module, items)
        self._tell_hooks("after_pass", step, module, self.failed)
        self._stop_if_failed()

    def _enter(self, item: Scheduled, target: Any) -> None:
        if not self._depth:
            self.current = item
        for probe in self._probes:
            probe.before(item, target, self._depth)

    def _leave(self, item: Scheduled, target: Any, failed: bool, statistics: dict[str, int]) -> None:
        for probe in reversed(self._probes):
            probe.after(item, target, failed, statistics)

    def _run_our_pass(self, module: Module, items: list[Scheduled]) -> None:
        (item,) = items
        assert item.instance is not None
        context = PassContext(self._report, self._run_nested, self._near_misses)
        self._enter(item, module)
        try:
            if not item.instance._needs_graph or self._can_mirror(module):
                item.instance.run(module, context)
        except PassFailed:
            self.failed = True
        except (Exception, SystemExit) as error:
            self._report_exception(f"the pass `{item.name}`", error)
        self._unverified.append(item)
        if self._verify_each and not self.failed:
            self._verify_pending(module, keep_graph=True)
        self._leave(item, module, self.failed, context._statistics)

    def _can_mirror(self, module: Module) -> bool:
        from torchopt._core.ir.graph import IRError

        try:
            return bool(module.root)
        except IRError as error:
            frames = frames_at(module._native.operation.location)
            self._report(Diagnostic("error", codes.UNSUPPORTED_CONSTRUCT, str(error), frames))
            return False

    def _verify_pending(self, module: Module, keep_graph: bool = False) -> None:
        """Writes the graph out, and verifies what has not been verified."""
        suspects, self._unverified = self._unverified, []
        if not suspects and module._graph is None:
            return
        culprit = suspects[-1] if suspects else self.current
        name = culprit.name if culprit else "unknown"
        complaints: list[Diagnostic] = []
        try:
            with capture(module._context, complaints.append):
                (module._snapshot() if keep_graph else module._to_native()).operation.verify()
        except (ir.MLIRError, UnicodeDecodeError):
            from torchopt._driver.run.failures import invalid_ir_after

            for complaint in complaints:
                self._report(invalid_ir_after(name, len(suspects) > 1, complaint) if self._explain else complaint)
            self.failed = True
        except Exception as error:
            self._report_exception(f"the pass `{name}`", error)
        self.unsure |= self.failed and len(suspects) > 1

    def _run_library_passes(self, module: Module, passes: list[Scheduled]) -> None:
        if module._graph is not None:
            self._verify_pending(module)
            self._stop_if_failed()
        self._managers.clear()  # `canonicalize` collects its patterns from the dialects that are loaded
        _load_dialects(module._context, passes)
        for per_function, group in groupby(passes, lambda item: item.anchors == (FUNCTION,)):
            items = list(group)
            for batch in [items] if per_function and not self._hooks else [[item] for item in items]:
                self._watched(module, batch, self._run_batch)

    def _run_batch(self, module: Module, items: list[Scheduled]) -> None:
        """Runs one pass, or takes each function through several."""
        root = module._to_native().operation
        verified = any(map(self._is_verified, items))
        if items[0].anchors != (FUNCTION,):
            self._run_library_pass(module, items[0], root, items[0].text)
        else:
            failures = [self._run_on_function(module, items, function) for function in functions_in(root)]
            self.current = next(filter(None, failures), self.current) if not self._depth else self.current
            if verified and not self.failed:
                self._call_library(module, items[-1], root.verify)  # uses of symbols, which no function checks
        self._unverified = [] if self._is_verified(items[-1]) else self._unverified + items

    def _run_on_function(self, module: Module, items: list[Scheduled], function: Any) -> Scheduled | None:
        """Returns the pass that failed."""
        for item in items:
            if not self._run_library_pass(module, item, function, str(item.element)):
                return item
        return None

    def _is_verified(self, item: Scheduled) -> bool:
        return item.verified if self._verify_each is None else self._verify_each

    def _run_library_pass(self, module: Module, item: Scheduled, op: Any, text: str) -> bool:
        self._enter(item, op)
        manager = self._managers.get((op.name, text))
        if manager is None:
            manager = self._managers[op.name, text] = PassManager.parse(f"{op.name}({text})", op.context)
        manager.enable_verifier(self._is_verified(item))
        succeeded = self._call_library(module, item, lambda: manager.run(op))
        self.unsure |= not succeeded and bool(self._unverified)
        self._leave(item, op, not succeeded, {})
        return succeeded

    def _call_library(self, module: Module, item: Scheduled, action: Callable[[], object]) -> bool:
        found: list[Diagnostic] = []
        succeeded = True
        try:
            with capture(module._context, found.append):
                action()
        except (ir.MLIRError, UnicodeDecodeError):
            succeeded, self.failed = False, True
        if self._explain and not succeeded:
            from torchopt._driver.run.failures import explain_library_failure

            found = explain_library_failure(item.name, module._native, found)
        elif self._explain:  # some patterns report an error, and then another pattern does the work
            found = [each._replace(severity="warning") if each.severity == "error" else each for each in found]
        for diagnostic in found:
            self._sink(diagnostic)
        return succeeded


def functions_in(op: Any) -> list[Any]:
    children = [child.operation for region in op.regions for block in region.blocks for child in block]
    return [child for child in children if child.name == FUNCTION]


def _load_dialects(context: Any, passes: list[Scheduled]) -> None:
    """Loads what the passes depend on before the first one runs, as a single pass manager would."""
    names = {item.name for item in passes}
    if len(names) > 1 and names & {"canonicalize", "inline"}:
        idle = [f"{library.restriction(name) or FUNCTION}({name})" for name in sorted(names - {"canonicalize"})]
        with capture(context, lambda _: None):
            try:
                PassManager.parse(f"{MODULE}({','.join(idle)})", context).run(ir.Module.parse("", context).operation)
            except (ValueError, ir.MLIRError):
                return  # the real run says what is wrong
