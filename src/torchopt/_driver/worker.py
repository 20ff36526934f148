"""The child's side of a job: read, run, print, and tell the parent at each point what is being done."""

from __future__ import annotations

import os
import sys
from functools import partial
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, to_plain
from torchopt._core.ir import bindings
from torchopt._core.ir.module import Module
from torchopt._driver import files
from torchopt._driver.plan import library
from torchopt._driver.plan.planner import Plan, Scheduled, make_plan
from torchopt._driver.process.child import Send, write_all
from torchopt._driver.reading import loading, nesting
from torchopt._driver.request import BYTECODE_MAGIC, READING, Dumping, Job, Measuring, Printing, has_own_locations
from torchopt._driver.run.hooks import Probe
from torchopt._driver.run.runner import Runner

WRITING = "writing the output"
_NO_PASS = -1


def work(job: Job, add_lines: bool, send: Send) -> None:
    """`add_lines` puts `.mlir` lines into the locations."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 20 * nesting.LIMIT))
    bindings.skip_generated_op_classes()
    worker = _Worker(job, send)
    files.on_staging[:] = [partial(send, "staged")]
    try:
        succeeded = worker.run(add_lines)
    except Exception as error:
        from torchopt._driver.run.failures import exception_in

        worker.report(exception_in(worker.activity, error))
        succeeded = False
    send("done", succeeded)


def _hides_locations(job: Job, plan: Plan) -> bool:
    """Whether only our own pipelines run, and no location is printed. A failure inside one of them is run again."""
    is_ours = all(item.origin == "torchopt" for item in plan.written)
    is_watched = job.hooks or job.dumping != Dumping() or job.verify_each is not None or not job.explain
    return is_ours and not is_watched and job.printing is not None and not job.printing.shows_locations


class _Worker(Probe):
    def __init__(self, job: Job, send: Send) -> None:
        self.job = job
        self.send = send
        self.activity = READING
        self.mismatch = False
        self.indexes: dict[int, int] = {}
        self.running: list[tuple[str, int]] = []

    def report(self, diagnostic: Diagnostic) -> None:
        self.mismatch |= diagnostic.code == codes.NUMERIC_MISMATCH
        self.send("diagnostic", to_plain(diagnostic))
        for hook in self.job.hooks:
            hook.add_diagnostic(diagnostic)

    def begin(self, activity: str, index: int = _NO_PASS) -> None:
        self.activity = activity
        self.send("activity", activity, index, len(self.indexes))

    def before(self, item: Scheduled, target: Any, depth: int) -> None:
        outer, index = self.running[-1] if depth else ("", self.indexes[id(item)])
        self.running.append((f"the pass `{item.name}`" + (f" inside {outer}" if outer else ""), index))
        self.begin(*self.running[-1])

    def after(self, item: Scheduled, target: Any, failed: bool, statistics: dict[str, int]) -> None:
        self.running.pop()
        if self.running:
            self.begin(*self.running[-1])

    def after_last(self) -> None:
        self.begin("checking the result" if self.job.numerics else "finishing the pipeline")

    def run(self, add_lines: bool) -> bool:
        job = self.job
        if job.plugins:
            from torchopt._driver.plan.plugins import load_plugins

            load_plugins(job.plugins)
        meter = None
        if job.measuring != Measuring():
            from torchopt._driver.run.measuring import Meter

            meter = Meter(job.measuring)
        native = self.read(add_lines)
        if native is None:
            return False
        plan = make_plan(job.pipeline, upstream=job.upstream, root=native.operation.name)
        module = Module(native)
        module._hides_locations = not add_lines and _hides_locations(job, plan)
        if meter:
            meter.lap("Parser")
        succeeded = self.run_passes(module, plan, [meter] if meter else []) and self.write(module, meter)
        if meter:
            self.send("log", meter.report().encode())
        return succeeded

    def read(self, add_lines: bool) -> Any:
        job, context = self.job, library.shared_context()
        native, source = loading.load(job.source, context, job.reading, self.report, job.explain)
        if source is not job.source:
            self.send("repaired", source.data)
            self.job = job._replace(source=source)
        if native is not None and add_lines and has_own_locations(source.view()):
            from torchopt._driver.reading.source_lines import add_source_lines

            add_source_lines(native, source)
        if job.hooks:
            text = source.view()[:]
            shown = "" if text.startswith(BYTECODE_MAGIC) else text.decode(errors="replace")
            for hook in job.hooks:
                hook.set_source(source.name, shown)
        return native

    def run_passes(self, module: Module, plan: Plan, meters: list[Probe]) -> bool:
        job = self.job
        self.indexes = {id(item): index for index, item in enumerate(plan.passes)}
        probes: list[Probe] = [self]
        if job.dumping != Dumping():
            from torchopt._driver.run.dumps import Dumper

            probes.append(Dumper(job.dumping, job.printing or Printing(), lambda text: self.send("log", text)))
        runner = Runner(
            self.report,
            upstream=job.upstream,
            hooks=job.hooks,
            probes=probes + meters,
            verify_each=job.verify_each,
            explain=job.explain,
            near_misses=job.measuring.near_misses,
        )
        self.begin("starting the pipeline")
        if runner.run(module, plan):
            return True
        self.send("failed", self.indexes.get(id(runner.current), _NO_PASS), runner.unsure)
        if self.mismatch:
            self.send_inputs()
        return False

    def send_inputs(self) -> None:
        import tempfile

        with tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
            path = os.path.join(folder, "inputs.npz")
            for hook in self.job.hooks:
                hook.save_inputs(path)
            if os.path.exists(path):
                with open(path, "rb") as file:
                    self.send("inputs", file.read())

    def write(self, module: Module, meter: Any) -> bool:
        job, printing = self.job, self.job.printing
        if meter:
            meter.lap(None)
        self.begin("summarizing the module" if job.summarize else WRITING)
        if job.summarize:
            write_all(1, (job.summarize(module).rstrip("\n") + "\n").encode(errors="backslashreplace"))
        elif printing and printing.bytecode:
            try:
                module._to_native().operation.write_bytecode("-", printing.bytecode_version)
            except ValueError as error:
                self.report(loading.error_at(job.source, str(error), code=codes.LIBRARY_DIAGNOSTIC))
                return False
        elif printing:
            self.print_text(module._to_native().operation, printing)
        if meter:
            meter.lap("Output")
        return True

    def print_text(self, op: Any, printing: Printing) -> None:
        arguments = {**printing.arguments, "assume_verified": self.job.verify_each is not False}
        tail = self.job.source.tail(1 << 16)
        if tail.rstrip().endswith(b"#-}") and b"external_resources" in tail:
            from torchopt._driver.reproducers.resources import split_resources, with_resources

            groups = {} if printing.use_local_scope else split_resources(self.job.source.view())[1]
            if self.job.is_reproducer:
                groups.pop("mlir_reproducer", None)
            write_all(1, with_resources(op.get_asm(binary=True, **arguments), groups))
        else:
            op.print(file="-", **arguments)  # natively, with no copy in Python
        write_all(1, b"\n")
