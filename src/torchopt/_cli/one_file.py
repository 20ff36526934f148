"""Compiles one input file, whole or in chunks."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable

from torchopt._cli import settings
from torchopt._cli.checks import check_files, show_plan, with_reproducer
from torchopt._cli.flags import Arguments
from torchopt._cli.paths import output_paths
from torchopt._cli.reporter import Reporter
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._driver.job import Listener, Result, rerun, run_job
from torchopt._driver.plan.planner import plan_of
from torchopt._driver.request import BYTECODE_MAGIC, INTERNAL_FAILURE, REFUSED, SUCCESS, Job, Reproducing, Source

Write = Callable[[bytes], None]


def read_source(path: str, reporter: Reporter) -> Source:
    if path == "-" and os.isatty(0):
        reporter.message("note", "reading standard input; end it with Ctrl-D, or see `torchopt --help`")
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        found = os.fstat(file.fileno())
        can_reopen = stat.S_ISREG(found.st_mode) and found.st_size and not path.startswith(("/dev/", "/proc/"))
        return Source("<stdin>" if path == "-" else path, None if can_reopen and path != "-" else file.read())


def compile_source(source: Source, job: Job, arguments: Arguments, write: Write, reporter: Reporter) -> int:
    """Returns the exit status."""
    values = arguments.values
    chunks = [source]
    if marker := values.get("split-input-file"):
        chunks = _split(source, marker, job.explain, reporter)
    if len(chunks) > 4:
        warm_up(job)
    status = SUCCESS
    for index, chunk in enumerate(chunks):
        if index:
            write(os.fsencode(values.get("output-split-marker", "// -----")) + b"\n")
        status = max(status, _compile_chunk(job._replace(source=chunk), arguments, write, reporter))
    reporter.finish()
    return status


def warm_up(job: Job) -> None:
    """Loads here, once, what each of many workers would otherwise load for itself."""
    if plan_of(job).has_our_passes:
        from torchopt._core.facts.records import all_records
        from torchopt._frontend.evaluator import load_handlers

        all_records()
        load_handlers()


def _split(source: Source, marker: str, repair: bool, reporter: Reporter) -> list[Source]:
    from torchopt._driver.reading.chunks import split_source
    from torchopt._driver.reading.repairs import as_utf8

    text = source.view()[:]
    if text.startswith(BYTECODE_MAGIC):
        return [source]
    if repair and (decoded := as_utf8(text)) != text:
        text, source = decoded, source._replace(data=decoded)
        reporter.diagnostic(Diagnostic("warning", codes.INPUT_REPAIRED, "the input was converted to UTF-8"), source)
    chunks, warnings = split_source(source.name, text, os.fsencode(marker))
    for warning in warnings:
        reporter.diagnostic(warning, source)
    return chunks


def _compile_chunk(job: Job, arguments: Arguments, write: Write, reporter: Reporter) -> int:
    values = arguments.values
    if values.get("run-reproducer"):
        job = with_reproducer(job, values)
        show_plan(job, arguments, reporter)
        check_files(job, arguments, output_paths(arguments))
    if path := values.get("mlir-generate-reproducer"):
        from torchopt._driver.reproducers.capture import save

        save(job, Reproducing(file=path), rerun)
    job = job._replace(hooks=settings.hooks_for(job, values.get("report")))
    if values.get("summary"):
        from torchopt._debug.summary import SummaryHook

        writes_the_ir = values.get("o", "-") != "-" or "output-dir" in values
        hook = SummaryHook(bool(values.get("json")), goes_to_standard_error=writes_the_ir)
        job = job._replace(hooks=[*job.hooks, hook], summarize=None if writes_the_ir else hook.text)
    mode = values.get("verify-diagnostics")
    result = run_job(job, _Forwarder(write, reporter, show_diagnostics=not mode))
    status = _verified(result, mode == "only-expected", reporter) if mode else result.status
    reporter.finish(result.reproducer, result.command)
    return status


def _verified(result: Result, only_expected: bool, reporter: Reporter) -> int:
    from torchopt._core.diagnostics.expectations import verify

    source, crashed = result.source, result.status == INTERNAL_FAILURE
    text = source.view()[:].decode(errors="replace")
    problems = result.diagnostics if crashed else verify(source.name, text, result.diagnostics, only_expected)
    for problem in problems:
        reporter.diagnostic(problem, source)
    return INTERNAL_FAILURE if crashed else REFUSED if problems else SUCCESS


class _Forwarder(Listener):
    def __init__(self, write: Write, reporter: Reporter, show_diagnostics: bool) -> None:
        self.wants_progress = reporter.shows_progress
        self._write = write
        self._reporter = reporter
        self._show_diagnostics = show_diagnostics
        self._writing = False

    def output(self, data: bytes) -> None:
        self._writing = True  # it may go to the same terminal as the progress line
        self._reporter.clear_progress()
        self._write(data)

    def log(self, data: bytes) -> None:
        self._reporter.write(data)

    def diagnostic(self, diagnostic: Diagnostic, source: Source) -> None:
        if self._show_diagnostics:
            self._reporter.diagnostic(diagnostic, source)

    def progress(self, activity: str, index: int, count: int, seconds: float) -> None:
        if not self._writing:
            text = f"[{index + 1}/{count}] running {activity}" if index >= 0 else activity
            self._reporter.progress(text, seconds)
