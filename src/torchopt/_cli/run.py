"""The `torchopt-run` command."""

from __future__ import annotations

import sys
from typing import Any

import click

from torchopt._cli.one_file import read_source
from torchopt._cli.paths import Use, check_paths
from torchopt._cli.reporter import Reporter
from torchopt._cli.statuses import status_of
from torchopt._compile.errors import CompileError
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir import bindings
from torchopt._core.passes.options import value_text
from torchopt._driver.files import AtomicFile
from torchopt._driver.job import Job, Printing, Source, run_job
from torchopt._driver.process.child import write_all
from torchopt._driver.request import REFUSED, SUCCESS
from torchopt._version import VERSION

_SHOWN_ELEMENTS = 16


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("file", default="-")
@click.option("--inputs", metavar="FILE.npz", help="The arrays in0, in1, ... Without it, the inputs are random.")
@click.option("-o", "--output", metavar="FILE.npz", help="Write the results as out0, out1, ... and do not print them.")
@click.option("--entry", metavar="NAME", help="The function to run. By default forward, main or the only public one.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="For random inputs and random ops.")
@click.option(
    "--engine",
    type=click.Choice(["reference", "iree"]),
    default="reference",
    show_default=True,
    help="iree is fast, and needs torchopt[iree]. reference runs any IR, and says which op failed.",
)
@click.option("--weights", metavar="FILE.safetensors", help="The weights that the module only names.")
@click.version_option(VERSION, message="torchopt-run %(version)s")
def main(file: str, inputs: str | None, output: str | None, **options: Any) -> None:
    """Run the MLIR in FILE: Torch IR on eager PyTorch, and linalg, TOSA or StableHLO as compiled code.

    FILE is standard input if it is - or absent. It is a program, so run only files that you trust.
    """
    reporter = Reporter({}, "torchopt-run")
    sys.exit(status_of(lambda: _run(read_source(file, reporter), inputs, output, reporter, **options), reporter))


def _run(
    source: Source, inputs: str | None, output: str | None, reporter: Reporter, entry: str | None, seed: int,
    engine: str, weights: str | None,
) -> int:  # fmt: skip
    read = [Use("the program", source.name), Use("`--inputs`", inputs), Use("`--weights`", weights)]
    check_paths([*read, Use("`-o`", output, True)])
    loading = f"torch-internalize-weights{{file={value_text(weights)}}}" if weights and engine != "iree" else ""
    with AtomicFile(output or "-") as file:
        # The parser can crash, so a worker reads the file and hands it over as bytecode.
        parsed = run_job(Job(source, f"builtin.module({loading})", printing=Printing(bytecode=True), reproducing=None))
        for diagnostic in parsed.diagnostics:
            reporter.diagnostic(diagnostic, parsed.source)
        if parsed.status:
            return parsed.status

        from torchopt._runtime.interpreter.arrays import load_inputs, pack
        from torchopt._runtime.interpreter.compare import preview
        from torchopt._runtime.interpreter.errors import CannotRun
        from torchopt._runtime.interpreter.run import run_isolated

        bindings.skip_generated_op_classes()
        module = bindings.ir.Module.parse(parsed.output, bindings.new_context())
        try:
            given = None if inputs is None else load_inputs(inputs)
            with reporter.working("compiling and running"):
                if engine == "iree":
                    results = _run_on_iree(module, given, entry, seed, weights)
                else:
                    results = run_isolated(module.operation, given, entry, seed)
        except CompileError as error:
            for diagnostic in error.diagnostics:
                reporter.diagnostic(diagnostic, parsed.source)
            return REFUSED
        except CannotRun as error:
            if error.frames:
                reporter.diagnostic(Diagnostic("error", codes.CANNOT_RUN, error.message, error.frames), parsed.source)
            else:
                reporter.message("error", error.message, codes.CANNOT_RUN)
            return REFUSED
        if output:
            file.write(pack("out", results))
            file.commit()
        else:
            write_all(1, "".join(f"out{i}: {preview(x, _SHOWN_ELEMENTS)}\n" for i, x in enumerate(results)).encode())
    return SUCCESS


def _run_on_iree(module: Any, inputs: Any, entry: str | None, seed: int, weights: str | None) -> Any:
    """One call from the initial state, safe from any crash, with random inputs in place of None."""
    import torch

    from torchopt._compile.loading import load
    from torchopt._runtime.interpreter.entries import choose_entry, find_entries, flatten
    from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed
    from torchopt._runtime.interpreter.isolation import isolated, mark_running
    from torchopt._runtime.interpreter.random_inputs import with_random_inputs

    entries = find_entries(module.operation)
    name = choose_entry(entries, entry)

    def run() -> Any:
        try:
            program = load(module, engine="iree", weights=weights)
        except CompileError as error:
            return error
        except (RuntimeError, ValueError) as error:
            raise CannotRun(str(error)) from None
        mark_running()
        torch.manual_seed(seed)

        def call(chosen: list[torch.Tensor]) -> list[torch.Tensor]:
            try:
                return flatten(program._run(program._signatures[name], chosen))
            except (RuntimeError, ValueError) as error:
                raise ProgramFailed(str(error)) from None

        return with_random_inputs(module.operation, entries[name], call, seed)[1] if inputs is None else call(inputs)

    return isolated(run)
