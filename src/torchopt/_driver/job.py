"""Runs a pipeline on IR in a child process, so that nothing in the IR or in a pass can bring the caller down.

    result = run_job(Job(Source("model.mlir", data), "builtin.module(canonicalize)"))
    if result.status:
        print(result.render())  # plain text: the diagnostics, then the command that reproduces them
    else:
        use(result.output)

`Job` (in `request.py`) has every setting. The ones most often needed:

    upstream=True                        the library's meaning of the named pipelines
    hooks=[...]                          they run in the child, so what they learn must leave as a file or a diagnostic
    printing=Printing(bytecode=True)     the form of `output`; None prints nothing
    reproducing=None                     write no reproducer
    cite_lines=False                     do not run a failed job again to find `.mlir` lines
    time_limit=10, memory_limit=1 << 30

`reproducer.job_from_reproducer(source)` gives the job that a reproducer holds, and `reproducer.reproducer_text(job)`
the reverse. Two runs failed alike if their `signature` is equal.

Wrong pipeline text raises `PipelineError` before anything runs. The caller may have computed with torch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.module import Module
from torchopt._core.passes.syntax import PipelineError
from torchopt._driver.attempt import Attempt, Listener
from torchopt._driver.plan.planner import Scheduled, plan_of
from torchopt._driver.request import (
    INTERNAL_FAILURE,
    Dumping,
    Job,
    Measuring,
    Printing,
    Reproducing,
    Source,
    has_own_locations,
)
from torchopt._driver.run.hooks import Hook, Step

__all__ = ["Job", "Listener", "PipelineError", "Printing", "Reproducing", "Result", "Source", "run_job"]


class Result(NamedTuple):
    status: int  # 0, 1 if the input was refused, or 70 after a crash, an exception or a limit
    output: bytes  # empty if a listener took it
    log: bytes  # dumps, timing and the child's standard error; empty if a listener took it
    diagnostics: tuple[Diagnostic, ...]
    source: Source  # as it was parsed, after any repairs
    failed_pass: str | None = None  # None if the failure lies outside the passes, as a parse error does
    failed_index: int | None = None  # of that pass in `plan_of(job).passes`
    crashed: bool = False
    reproducer: str | None = None  # a path
    command: str | None = None  # quoted for the shell

    @property
    def signature(self) -> tuple[object, ...]:
        errors = {(each.code, each.op_name) for each in self.diagnostics if each.severity == "error"}
        return self.status, self.failed_pass, self.crashed, sorted(errors)

    def render(self) -> str:
        from torchopt._core.diagnostics.render import Renderer

        renderer = Renderer(self.source.name, self.source.view)
        ending = [f"reproduce with: {self.command}"] if self.command else []
        return "\n".join([*map(renderer.plain, self.diagnostics), *ending])


class _Collector(Listener):
    def __init__(self) -> None:
        self.outputs: list[bytes] = []
        self.logs: list[bytes] = []

    def output(self, data: bytes) -> None:
        self.outputs.append(data)

    def log(self, data: bytes) -> None:
        self.logs.append(data)


def run_job(job: Job, listener: Listener | None = None) -> Result:
    """A listener gets the output, the log and the diagnostics as they come."""
    passes, collector = plan_of(job).passes, _Collector()
    listener = listener or collector
    # Hooks cannot be run a second time, so their diagnostics must have the lines from the start.
    lines_first = bool(job.hooks) and job.cite_lines and not (job.printing and job.printing.shows_locations)
    first = Attempt(job, listener, lines_first)
    best = first if first.succeeded else _diagnose(first, passes)
    held = first.held
    if best is not first:
        held = [item for item in best.held if not isinstance(item, bytes)]
        held += [item for item in first.held if isinstance(item, bytes)]
    for item in held:
        listener.log(item) if isinstance(item, bytes) else listener.diagnostic(item, first.source)

    shown_first = takewhile(lambda each: each.severity != "error", first.diagnostics)
    diagnostics = (*shown_first, *(item for item in held if not isinstance(item, bytes)))
    output = b"".join(collector.outputs) if first.succeeded else b""
    result = Result(best.status, output, b"".join(collector.logs), diagnostics, first.source, crashed=best.crashed)
    if result.status and 0 <= best.index < len(passes):
        result = result._replace(failed_pass=passes[best.index].name, failed_index=best.index)
    was_run = (best.started or best.crashed or best.exceeded) and {e.code for e in best.errors} != {codes.FILE_ERROR}
    may_be_expected = not job.explain and result.status != INTERNAL_FAILURE and job.reproducing == Reproducing()
    if result.status and job.reproducing and was_run and not may_be_expected:
        result = _with_reproducer(best.job._replace(source=first.source), result, best, listener)
    return result


def quietly(job: Job) -> Job:
    """The same work, with nothing to show for it but its diagnostics."""
    return job._replace(
        hooks=(),
        printing=None,
        dumping=Dumping(),
        measuring=Measuring(),
        reproducing=None,
        summarize=None,
        writes_files=False,
    )


def _diagnose(first: Attempt, passes: Sequence[Scheduled]) -> Attempt:
    """Runs a failed job again if that can name a better pass or a better line."""
    job = first.job._replace(source=first.source)
    if job.hooks and (first.crashed or first.exceeded) and first.index >= 0:
        hooks = [*job.hooks, _FailBefore(first.index, first.errors[-1])]
        Attempt(quietly(job)._replace(hooks=hooks), add_lines=job.cite_lines)  # lets the hooks finish their files
    if job.hooks or not job.explain or first.exceeded or first.index < 0:
        return first
    unverified = any(not item.verified for item in passes[: first.index])
    verify = job.verify_each is None and (first.unsure or (first.crashed and unverified))
    add_lines = job.cite_lines and not first.crashed and has_own_locations(job.source.view())
    if not (verify or add_lines):
        return first
    second = Attempt(quietly(job)._replace(verify_each=verify or job.verify_each), add_lines=add_lines)
    second.job = job._replace(verify_each=second.job.verify_each if second.index != first.index else job.verify_each)
    return first if second.succeeded or second.exceeded or second.index < 0 else second


class _FailBefore(Hook):
    """Stands in for a pass that is known to bring the process down."""

    def __init__(self, index: int, error: Diagnostic) -> None:
        self._left = index
        self._error = error

    def before_pipeline(self, module: Module, report: Callable[[Diagnostic], None]) -> None:
        self._report = report

    def before_pass(self, step: Step, module: Module) -> None:
        if not step.depth:
            self._left -= 1
            if self._left < 0:
                self._report(self._error)


def rerun(job: Job, printing: Printing | None) -> Result:
    return run_job(quietly(job)._replace(printing=printing, cite_lines=False))


def _with_reproducer(job: Job, result: Result, attempt: Attempt, listener: Listener) -> Result:
    from torchopt._driver.reproducers.capture import save_failure
    from torchopt._driver.reproducers.reproducer import command_for

    try:
        path = save_failure(job, result, attempt.inputs, not (job.hooks or attempt.exceeded), rerun)
    except OSError as error:
        message = f"the reproducer could not be written to `{error.filename}`: {error.strerror}"
        warning = Diagnostic("warning", codes.FILE_ERROR, message, help="name another folder with TORCHOPT_REPRO_DIR")
        listener.diagnostic(warning, result.source)
        return result._replace(diagnostics=(*result.diagnostics, warning))
    return result._replace(reproducer=path, command=command_for(path, job))
