"""The `torchopt-reduce` command."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import time
from typing import NamedTuple

import click

from torchopt._cli.checks import uses_of
from torchopt._cli.flags import UsageError
from torchopt._cli.one_file import read_source
from torchopt._cli.paths import Use, check_paths
from torchopt._cli.reporter import Reporter
from torchopt._cli.statuses import status_of
from torchopt._core.diagnostics import codes
from torchopt._debug.reducer.failure import Candidate, CannotReduce, CommandAccepts, SameFailure, file_text
from torchopt._debug.reducer.lit import lit_test
from torchopt._debug.reducer.search import Reducer
from torchopt._driver.files import AtomicFile, write_atomically
from torchopt._driver.job import Job, Source
from torchopt._driver.plan.planner import plan_of
from torchopt._driver.reproducers.reproducer import command_for, job_from_reproducer, named_plugins
from torchopt._driver.request import REFUSED, SUCCESS, ReproducerError
from torchopt._version import VERSION

_INTERRUPTED = 130


class _Options(NamedTuple):
    file: str
    output: str
    test: str | None
    pass_pipeline: str | None
    upstream: bool
    load_pass_plugin: tuple[str, ...]
    allow_unregistered_dialect: bool
    lit: bool


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("file")
@click.option("-o", "--output", metavar="FILE", default="-", help="Where the result goes. By default standard output.")
@click.option(
    "--test",
    metavar="COMMAND",
    help="Keep what makes this shell command exit with status 0. The file's name replaces {} or is appended.",
)
@click.option("--pass-pipeline", "-pass-pipeline", metavar="TEXT", help="The pipeline, if FILE is no reproducer.")
@click.option("--upstream", is_flag=True, help="Give the named pipelines the library's meaning.")
@click.option("--load-pass-plugin", metavar="PLUGIN", multiple=True, help="A plugin that the pipeline needs.")
@click.option("--allow-unregistered-dialect", is_flag=True, help="Accept ops of unknown dialects.")
@click.option("--lit", is_flag=True, help="Make the result a lit test that checks the failure.")
@click.version_option(VERSION, message="torchopt-reduce %(version)s")
def main(**options: object) -> None:
    """Shrink the IR and the pipeline of the reproducer FILE while the same failure stays.

    The result is a reproducer too. Ctrl-C stops the search and keeps the best result so far.
    """
    reporter = Reporter({}, "torchopt-reduce")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    session = _Session(_Options(**options), reporter)  # type: ignore[arg-type]
    sys.exit(status_of(session.run, reporter))


class _Session:
    def __init__(self, options: _Options, reporter: Reporter) -> None:
        self._options = options
        self._reporter = reporter
        self._start = time.monotonic()
        self._tests = 0
        self._written = b""
        self._inputs_path = os.path.splitext(options.output)[0] + ".inputs.npz"
        self._is_stream = options.output == "-" or (
            os.path.exists(options.output) and not os.path.isfile(options.output)
        )

    def run(self) -> int:
        options, status = self._options, SUCCESS
        if options.lit and options.test is not None:
            raise UsageError("`--lit` cannot be used with `--test`: a lit test needs the failure of a pipeline")
        with AtomicFile(options.output):  # fails now, and not after the search
            source = read_source(options.file, self._reporter)
        self._job, original = self._read(source)
        saves_inputs = self._job.numerics is not None
        check_paths(
            [
                Use("the input", options.file),
                *(use._replace(is_written=False) for use in uses_of(self._job)),
                Use("`-o`", options.output, True),
                Use("the inputs beside `-o`", self._inputs_path if saves_inputs else None, True),
            ]
        )
        try:
            with tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
                self._search(original, folder)
        except KeyboardInterrupt:
            status = _INTERRUPTED
        except CannotReduce as error:
            for diagnostic in error.result.diagnostics if error.result else ():
                self._reporter.diagnostic(diagnostic, source)
            self._reporter.message("error", str(error), codes.CANNOT_RUN)
            return REFUSED
        if self._written:
            self._finish(len(original.text), status == _INTERRUPTED)
        else:
            self._reporter.message("note", "the search was interrupted before it had a result")
        return status

    def _read(self, source: Source) -> tuple[Job, Candidate]:
        options = self._options
        try:
            job, plugins = job_from_reproducer(source), named_plugins(source)
        except ReproducerError as error:
            if options.test is None and options.pass_pipeline is None:
                raise ReproducerError(f"{error}; say what fails with `--pass-pipeline` or `--test`") from None
            job, plugins = Job(source, ""), []
        if plugins and not options.load_pass_plugin:
            message = f"the reproducer was made with the plugins {plugins}; `--load-pass-plugin` loads one"
            self._reporter.message("warning", message)
        pipeline = options.pass_pipeline or job.pipeline or None
        any_dialect = job.reading.allow_unregistered_dialect or options.allow_unregistered_dialect
        job = job._replace(
            pipeline=pipeline or "",
            upstream=job.upstream or options.upstream,
            plugins=options.load_pass_plugin,
            writes_files=False,
            reading=job.reading._replace(allow_unregistered_dialect=any_dialect),
        )
        plan_of(job)
        inputs = None
        if job.numerics and self._is_stream:
            raise UsageError("a numeric mismatch needs `-o FILE`, because its inputs are saved beside the result")
        if job.numerics and job.numerics.inputs:
            with open(job.numerics.inputs, "rb") as file:
                inputs = file.read()
        return job, Candidate(source.view()[:], pipeline, inputs)

    def _search(self, original: Candidate, folder: str) -> None:
        command = self._options.test
        self._oracle = (
            SameFailure(self._job, original, folder)
            if command is None
            else CommandAccepts(command, self._job, original, folder)
        )
        Reducer(self._job, original, self._oracle, self._show_progress, self._save).run()

    def _show_progress(self, activity: str) -> None:
        self._tests += 1
        size = f", {len(self._written):,} bytes so far" if self._written else ""
        self._reporter.progress(f"test {self._tests}{size}: {activity}", time.monotonic() - self._start)

    def _save(self, candidate: Candidate) -> None:
        text = file_text(self._job, candidate, self._inputs_path)
        if self._options.lit and self._oracle.result:
            text = lit_test(text, self._job, self._oracle.result)
        if not self._is_stream:
            write_atomically(self._options.output, text)
        self._written, self._is_reproducer = text, candidate.pipeline is not None

    def _finish(self, original_size: int, interrupted: bool) -> None:
        output, seconds = self._options.output, time.monotonic() - self._start
        self._reporter.clear_progress()
        if self._is_stream:
            write_atomically(output, self._written)
        verb = "was interrupted, and kept its best result: from" if interrupted else "went from"
        summary = f"{original_size:,} to {len(self._written):,} bytes, in {self._tests} tests and {seconds:.1f} s"
        self._reporter.message("note", f"the search {verb} {summary}")
        if self._is_reproducer and not self._is_stream:
            self._reporter.finish(output, command_for(output, self._job))
