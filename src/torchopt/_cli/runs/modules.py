"""What `torchopt-run` does with MLIR. Compiled code can crash, so it runs in a child process."""

from __future__ import annotations

import time
from typing import Any

from torchopt._cli.one_file import read_source
from torchopt._cli.reporter import Reporter
from torchopt._cli.runs.programs import SHOWN_ELEMENTS, Answer, Request, read_inputs, run_program
from torchopt._compile.errors import CompileError
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir import bindings
from torchopt._core.passes.options import value_text
from torchopt._driver.files import write_atomically
from torchopt._driver.job import Job, Printing, Source, run_job
from torchopt._driver.request import REFUSED
from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed


def run_module(request: Request, reporter: Reporter) -> Answer | int:
    """An exit status if it has reported an error."""
    is_measured = request.benchmark or request.profile
    engine = request.engine or ("iree" if is_measured else "reference")
    is_loaded = engine == "iree" or is_measured or bool(request.compare)
    module, source = read_module(request.file, None if is_loaded else request.weights, reporter)
    if isinstance(module, int):
        return module
    other = request.compare and read_module(request.compare, None, reporter)[0]
    if isinstance(other, int):
        return other
    try:
        with reporter.working("compiling and running"):
            if request.compare:
                return _compared(module, other, request)
            return (
                _as_a_program(module, request._replace(engine=engine)) if is_loaded else _interpreted(module, request)
            )
    except CompileError as error:
        for diagnostic in error.diagnostics:
            reporter.diagnostic(diagnostic, source)
    except CannotRun as error:
        if not error.frames:
            raise RuntimeError(error.message) from None
        reporter.diagnostic(Diagnostic("error", codes.CANNOT_RUN, error.message, error.frames), source)
    return REFUSED


def read_module(path: str, weights: str | None, reporter: Reporter) -> tuple[Any, Source]:
    """The module, or an exit status. The parser can crash, so a worker reads the file and hands over bytecode."""
    loading = f"torch-internalize-weights{{file={value_text(weights)}}}" if weights else ""
    job = Job(read_source(path, reporter), f"builtin.module({loading})", printing=Printing(bytecode=True))
    parsed = run_job(job._replace(reproducing=None))
    for diagnostic in parsed.diagnostics:
        reporter.diagnostic(diagnostic, parsed.source)
    bindings.skip_generated_op_classes()
    return parsed.status or bindings.ir.Module.parse(parsed.output, bindings.new_context()), parsed.source


def _interpreted(module: Any, request: Request) -> Answer:
    from torchopt._compile.signatures import argument_names, unsigned_results
    from torchopt._debug.runnable import runnable
    from torchopt._runtime.interpreter.arrays import as_unsigned, load_inputs, pack
    from torchopt._runtime.interpreter.compare import preview
    from torchopt._runtime.interpreter.run import run_isolated

    given = None if request.inputs is None else load_inputs(request.inputs, argument_names(module, request.entry))
    results = run_isolated(runnable(module.operation), given, request.entry, request.seed)
    for at in unsigned_results(module, request.entry):
        results[at] = as_unsigned(results[at])
    if request.packs:
        return Answer("", pack("out", results))
    return Answer("".join(f"out{at}: {preview(x, SHOWN_ELEMENTS)}\n" for at, x in enumerate(results)))


def _as_a_program(module: Any, request: Request) -> Answer:
    import torch

    from torchopt._compile.loading import load
    from torchopt._runtime.interpreter.entries import choose_entry, find_entries
    from torchopt._runtime.interpreter.isolation import isolated, mark_running
    from torchopt._runtime.interpreter.random_inputs import with_random_inputs
    from torchopt._runtime.torch_values import TorchValues

    entries = find_entries(module.operation)
    name = choose_entry(entries, request.entry)

    def run() -> Any:
        start = time.perf_counter()
        try:
            program = load(module, engine=request.engine, weights=request.weights, threads=request.threads)
            seconds, signature = time.perf_counter() - start, program._signatures[name]
            given = read_inputs(request.inputs, signature) if request.inputs else None
        except CompileError as error:
            return error
        except (RuntimeError, ValueError) as error:
            raise CannotRun(str(error)) from None
        mark_running()
        torch.manual_seed(request.seed)

        def call(inputs: list[torch.Tensor]) -> Answer:
            try:
                return run_program(request, program, signature, inputs, seconds)
            except (RuntimeError, ValueError) as error:
                raise ProgramFailed(str(error)) from None

        if given is None:
            return with_random_inputs(module.operation, entries[name], call, request.seed)[1]
        return call(list(map(TorchValues().from_array, given)))

    return isolated(run)


def _compared(first: Any, second: Any, request: Request) -> Answer:
    from torchopt._compile.comparing import compare
    from torchopt._compile.interpreting import with_weights
    from torchopt._compile.signatures import argument_names
    from torchopt._debug.runnable import runnable
    from torchopt._runtime.interpreter.arrays import load_inputs
    from torchopt._runtime.interpreter.entries import choose_entry, find_entries
    from torchopt._runtime.interpreter.isolation import isolated
    from torchopt._runtime.interpreter.random_inputs import with_random_inputs
    from torchopt._runtime.interpreter.run import run_isolated

    if request.inputs:
        inputs = load_inputs(request.inputs, argument_names(first, request.entry))
    else:
        root = runnable(with_weights(first, request.weights))
        entry = find_entries(root)[choose_entry(find_entries(root), request.entry)]
        inputs, _ = with_random_inputs(root, entry, lambda x: run_isolated(root, x, request.entry, 0), request.seed)

    def run() -> Answer:
        options: Any = {name: getattr(request, name) for name in ("tolerance", "entry", "weights", "dump")}
        try:
            comparison = compare(first, second, inputs, **options)
            if request.report:
                write_atomically(request.report, comparison.html().encode(errors="replace"))
        except (RuntimeError, ValueError, OSError) as error:
            raise CannotRun(str(error)) from None
        return Answer(comparison.json() if request.as_json else str(comparison))

    return isolated(run)
