"""The `torchopt-run` command."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from torchopt._cli.flags import UsageError
from torchopt._cli.paths import Use, check_paths
from torchopt._cli.reporter import Reporter
from torchopt._cli.runs.programs import Answer, Request, run_artifact
from torchopt._cli.statuses import status_of
from torchopt._core.diagnostics import codes
from torchopt._driver.files import AtomicFile
from torchopt._driver.process.child import write_all
from torchopt._driver.request import REFUSED, SUCCESS
from torchopt._runtime.artifact import is_artifact
from torchopt._version import VERSION


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("file", default="-")
@click.option(
    "--inputs",
    metavar="FILE.npz",
    help="The arrays in0, in1, ..., or arrays with the arguments' names. Without it, the inputs are random.",
)
@click.option("-o", "--output", metavar="FILE.npz", help="Write the results as out0, out1, ... and do not print them.")
@click.option("--entry", metavar="NAME", help="The function to run. By default forward, main or the only public one.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="For random inputs and random ops.")
@click.option(
    "--engine",
    type=click.Choice(["reference", "iree"]),
    help="iree is fast, and needs torchopt[iree]. reference runs any IR, and says which op failed.  "
    "[default: reference, but iree for an artifact, a benchmark and a profile]",
)
@click.option("--weights", metavar="PATH", help="The weights that the module only names: a file, an index or a folder.")
@click.option("--threads", type=click.IntRange(1, 64), help="For iree.  [default: one for each core]")
@click.option("--benchmark", is_flag=True, help="Print the latency and the memory, and not the results.")
@click.option("--profile", is_flag=True, help="Print the time of each layer, largest first, and not the results.")
@click.option("--compare", metavar="FILE", help="Run this other form of the model too, and print each layer's error.")
@click.option("--tolerance", type=float, help="With --compare, the error above which a layer is wrong.")
@click.option("--report", metavar="FILE.html", help="With --compare, write a plot of the errors.")
@click.option("--dump", metavar="FILE.npz", help="With --compare, write each layer's values as a/PATH and b/PATH.")
@click.option("--json", "as_json", is_flag=True, help="Print those figures as JSON.")
@click.version_option(VERSION, message="torchopt-run %(version)s")
def main(output: str | None, **options: Any) -> None:
    """Run the artifact or the MLIR in FILE: Torch IR on eager PyTorch, and linalg, TOSA or StableHLO as compiled code.

    FILE is standard input if it is - or absent. It is a program, so run only files that you trust.
    """
    reporter = Reporter({}, "torchopt-run")
    sys.exit(status_of(lambda: _run(Request(**options, packs=output is not None), output, reporter), reporter))


def _run(request: Request, output: str | None, reporter: Reporter) -> int:
    _check(request)
    read = [Use("the program", request.file), Use("`--inputs`", request.inputs), Use("`--weights`", request.weights)]
    written = [Use("`-o`", output, True), Use("`--report`", request.report, True), Use("`--dump`", request.dump, True)]
    check_paths([*read, Use("`--compare`", request.compare), *written])
    answer: Answer | int
    with AtomicFile(output or "-") as file:
        try:
            if _is_artifact(request.file):
                with reporter.working("running"):
                    answer = run_artifact(request)
            else:
                from torchopt._cli.runs.modules import run_module

                answer = run_module(request, reporter)
        except (RuntimeError, ValueError) as error:
            reporter.message("error", str(error), codes.CANNOT_RUN)
            return REFUSED
        if isinstance(answer, int):
            return answer
        if output:
            file.write(answer.results)
            file.commit()
        write_all(1, answer.text.encode(errors="replace"))
    return SUCCESS


def _check(request: Request) -> None:
    modes = [f"`--{name}`" for name in ("benchmark", "profile", "compare") if getattr(request, name)]
    if len(modes) > 1:
        raise UsageError(f"{modes[0]} cannot be used with {modes[1]}")
    if request.as_json and not modes:
        raise UsageError("`--json` has no effect without `--benchmark`, `--profile` or `--compare`")
    for name in ("tolerance", "report", "dump"):
        if getattr(request, name) is not None and not request.compare:
            raise UsageError(f"`--{name}` has no effect without `--compare`")
    if request.compare and (
        request.packs or request.engine == "iree" or any(map(_is_artifact, (request.file, request.compare)))
    ):
        raise UsageError("`--compare` runs two MLIR files on the reference engine, and writes values with `--dump`")


def _is_artifact(path: str) -> bool:
    if not os.path.isfile(path) or path.startswith("/dev/"):
        return False
    with open(path, "rb") as file:
        return is_artifact(file.read(64)) or path.endswith(".vmfb")
