"""The `torchopt` command."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from torchopt._cli.flags import Arguments, UsageError, parse_arguments
from torchopt._cli.paths import output_paths
from torchopt._cli.reporter import Reporter
from torchopt._cli.statuses import status_of
from torchopt._compat.command_start import import_bindings_for_a_command
from torchopt._driver.files import AtomicFile, transaction
from torchopt._driver.process.child import write_all
from torchopt._driver.request import SUCCESS

_LISTINGS = ("help", "help-hidden", "version", "show-dialects", "list-passes", "completion")


class _Stopped(BaseException):
    """Unwinds the stack, which ends the worker and removes unfinished files."""


def main() -> NoReturn:
    gc.disable()
    _reserve_standard_streams()
    try:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
                signal.signal(getattr(signal, name), _stop)
        status = run(sys.argv[1:])
    except _Stopped as stopped:
        status = 128 + stopped.args[0]
    os._exit(status)  # freeing the interpreter and MLIR would take longer than a small compilation


def _stop(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    raise _Stopped(number)


def _reserve_standard_streams() -> None:
    """If one was closed, a pipe or the output file would take its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def run(words: Sequence[str]) -> int:
    """Returns the exit status."""
    parsed: list[Arguments] = []

    def parse() -> int:
        parsed.append(parse_arguments(words))
        return SUCCESS

    wants_json = any(word.lstrip("-") == "error-format=json" for word in words)
    if status := status_of(parse, Reporter({"error-format": "json"} if wants_json else {})):
        return status
    reporter = Reporter(parsed[0].values)
    try:
        return status_of(lambda: _carry_out(parsed[0], reporter), reporter)
    finally:
        reporter.finish()


def _carry_out(arguments: Arguments, reporter: Reporter) -> int:
    values = arguments.values
    if (text := _answer(arguments)) is not None:
        write_all(1, text.encode())
        return SUCCESS

    import_bindings_for_a_command()
    from torchopt._cli import checks, one_file, settings

    job, path = settings.make_job(arguments), arguments.inputs[0] if arguments.inputs else "-"
    checks.check_command(job, arguments, reporter)
    if "output-dir" in values:
        from torchopt._cli.many_files import compile_files

        return compile_files(job, arguments, reporter)
    checks.check_files(job, arguments, output_paths(arguments))
    source = one_file.read_source(path, reporter)
    with transaction(), AtomicFile(values.get("o", "-"), ends_the_run=True) as output:
        status = one_file.compile_source(source, job, arguments, output.write, reporter)
        if status == SUCCESS:
            output.commit()
    return status


def _answer(arguments: Arguments) -> str | None:
    """The text that a flag asks for in place of a compilation."""
    values = arguments.values
    if "explain" in values:
        from torchopt._core.diagnostics.explain import explanation

        try:
            return explanation(values["explain"])
        except LookupError as error:
            raise UsageError(error.args[0]) from None
    if "complete" in values or any(map(values.get, _LISTINGS)):
        from torchopt._cli.helps.listings import listing

        return listing(arguments)
    return None
