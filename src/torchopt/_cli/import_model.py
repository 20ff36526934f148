"""The `torchopt-import` command."""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import click

from torchopt._cli.checks import uses_of
from torchopt._cli.flags import UsageError
from torchopt._cli.paths import Use, check_paths
from torchopt._cli.reporter import Reporter
from torchopt._compile.errors import CompileError, failure, rendered
from torchopt._compile.formats import FORMATS, SUFFIXES, serialize
from torchopt._compile.iree.machines import DEVICES, Machine
from torchopt._compile.models import compile
from torchopt._compile.precision import DTYPES
from torchopt._compile.stages import OutputType
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.render import printable
from torchopt._core.facts import dtypes
from torchopt._core.ir.bindings import ir
from torchopt._core.passes.syntax import PipelineError
from torchopt._driver.files import write_atomically
from torchopt._driver.plan.plugins import load_plugins
from torchopt._driver.reading.loading import located_things, set_location
from torchopt._driver.reading.model_files import model_kind
from torchopt._driver.request import INTERNAL_FAILURE, REFUSED, SUCCESS, WRONG_USAGE, Job, Source
from torchopt._version import VERSION

_TENSOR = re.compile(r"((?:(?:[0-9]{1,18}|\?)x)*)([a-z].*)")
_IMPLIED = {
    "iree": ("torch",),
    "vmfb": ("torch",),
    "tosa-flatbuffer": ("tosa", "profiles=pro_int,pro_fp"),
    "stablehlo-artifact": ("stablehlo", "portable=true"),
}
_BACKEND_FORM: dict[str, Any] = {"output_type": "torch", "backend_options": (), "weights_file": None}
_DTYPE_NAMES = {
    name: dtype.torch_name
    for dtype in dtypes.BY_CODE.values()
    for name in (dtype.name, dtype.name.removeprefix("s"), dtype.torch_name)
}


class _TensorSpec(NamedTuple):
    shape: list[int]
    dtype: str


class _Input(click.ParamType):
    name = "spec"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if (match := _TENSOR.fullmatch(value)) and match[2] in _DTYPE_NAMES:
            sizes = [-1 if size == "?" else int(size) for size in match[1].split("x")[:-1]]
            return _TensorSpec(sizes, _DTYPE_NAMES[match[2]])
        try:
            if not value.startswith("0x"):
                return ast.literal_eval(value)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            pass
        self.fail(f"{value!r} is neither a tensor type such as 1x3x?x?xf32 nor a constant such as 2 or None")


class _Answer(NamedTuple):
    status: int
    messages: list[str]
    output: bytes = b""


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "output", default="-", metavar="FILE", help="Where the IR goes.  [default: standard output]")
@click.option(
    "--input",
    "inputs",
    type=_Input(),
    multiple=True,
    help="An argument of a TorchScript or ONNX file, once for each: a tensor type such as 1x3x?x?xf32, where ? is "
    "a dynamic size, or a constant such as 2, True or None.",
)
@click.option(
    "--output-type",
    metavar=f"[{'|'.join(member.value for member in OutputType)}|TARGET]",
    help="How far to lower the program; TARGET is a plugin's.  [default: raw, or torch if an option needs that]",
)
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", help="Fix a named dimension of an ONNX model.")
@click.option(
    "--backend-option",
    "backend_options",
    multiple=True,
    metavar="NAME=VALUE",
    help="An option of the backend's pipeline.",
)
@click.option("--optimize", is_flag=True, help="Run the optimizer on backend form.")
@click.option("--precision", type=click.Choice(DTYPES), help="Compute products, convolutions and attention in 16 bits.")
@click.option("--keep-in-f32", multiple=True, metavar="NAME", help="A layer or an op that --precision leaves alone.")
@click.option("--narrow-io", is_flag=True, help="With --precision, take and return 16 bits too.")
@click.option("--max-error", type=float, help="With --precision, keep in f32 the layers that this error needs.")
@click.option(
    "--sample-inputs", metavar="FILE.npz", help="Arrays in0, in1, ... for --max-error and --device-functions."
)
@click.option("--accelerator", metavar="FILE_OR_NAME", help="Split the program between this chip and the host.")
@click.option(
    "--device-functions",
    metavar="FOLDER",
    help="Write each of the chip's functions there, with its inputs and results if there are --sample-inputs. "
    "--output-type, --backend-option and --emit are then for these.",
)
@click.option("--passes", multiple=True, metavar="PIPELINE", help="More passes to run on backend form.")
@click.option(
    "--load-pass-plugin", "plugins", multiple=True, metavar="PLUGIN", help="A Python file or module to load first."
)
@click.option("--backend-legal-ops", default="", metavar="OP,...", help="Ops that are not to be decomposed.")
@click.option("--check-numerics", is_flag=True, help="Run the program, and compare the IR's results with its own.")
@click.option("--allow-unchecked", is_flag=True, help="Only warn where that comparison cannot be made.")
@click.option("--program", metavar="NAME", help="Which of several programs in a .pt2 archive to import.")
@click.option("--trust", is_flag=True, help="Load a PyTorch file even if that runs code which it brings.")
@click.option("--emit-bytecode", is_flag=True, help="Write MLIR bytecode, which is smaller and faster to read.")
@click.option(
    "--emit",
    type=click.Choice(FORMATS),
    help="What to write. vmfb is an artifact for torchopt.load. All after bytecode choose the output type too.",
)
@click.option("--device", type=click.Choice(DEVICES), help="For vmfb and iree: what will run it.  [default: cpu]")
@click.option("--chip", metavar="NAME", help="A CPU such as znver4, or a GPU such as sm_89.  [default: this CPU]")
@click.option("--triple", metavar="TRIPLE", help="Another kind of CPU, such as aarch64-linux-gnu.")
@click.option("--iree-flag", "iree_flags", multiple=True, metavar="FLAG", help="One more flag for IREE's compiler.")
@click.option("--summary", is_flag=True, help="Print each layer's shape and costs, and the IR only with -o.")
@click.option("--json", "as_json", is_flag=True, help="Print that summary as JSON.")
@click.option("--weights-file", metavar="FILE.safetensors", help="Leave the weights in this file, not in the IR.")
@click.option("--locations/--no-locations", default=True, help="Keep each op's Python line.  [default: on]")
@click.version_option(VERSION, prog_name="torchopt-import")
def main(file: str, output: str, **options: Any) -> None:
    """Import an ONNX model (.onnx), or a program that `torch.export.save` (.pt2) or `torch.jit.save` (.pt) wrote.

    A file whose loading could run code that it brings is refused, unless --trust is given.
    """
    with Reporter({}, "torchopt-import").working("importing and compiling"):
        work = partial(_answer, file, output, **options)
        answer = work() if _is_onnx(file) else _in_isolation(file, work)
    for message in answer.messages:
        click.echo(printable(message), err=True)
    if answer.status:
        sys.exit(answer.status)
    try:
        write_atomically(output, answer.output)
    except BrokenPipeError:
        sys.exit(REFUSED)
    except OSError as error:
        click.echo(printable(f"torchopt-import: error: cannot write `{output}`: {error.strerror}"), err=True)
        sys.exit(REFUSED)


def _is_onnx(file: str) -> bool:
    with open(file, "rb") as stream:
        return model_kind(file, stream.read(2)) == "ONNX"


def _in_isolation(file: str, work: Callable[[], _Answer]) -> _Answer:
    """A damaged file can crash PyTorch's loader."""
    from torchopt._runtime.interpreter.errors import CannotRun
    from torchopt._runtime.interpreter.isolation import isolated

    try:
        return isolated(work)
    except CannotRun as error:
        cause = error.message.replace("the interpreter", "the importer").replace(" before the compiled code ran", "")
        return _Answer(INTERNAL_FAILURE, [f"{file}: error: {cause}"])


def _answer(
    file: str,
    output: str,
    emit: str | None,
    emit_bytecode: bool,
    locations: bool,
    plugins: tuple[str, ...],
    summary: bool,
    as_json: bool,
    device_functions: str | None,
    **options: Any,
) -> _Answer:
    machine = {name: value for name in Machine._fields if (value := options.pop(name))}
    needs_backend_form = any(options[name] for name in ("optimize", "precision", "accelerator", "passes"))
    options["output_type"] = options["output_type"] or (
        "torch" if needs_backend_form and emit not in _IMPLIED else "raw"
    )
    emit = emit or ("bytecode" if emit_bytecode else "text")
    if emit in _IMPLIED:
        output_type, *settings = _IMPLIED[emit]
        options["backend_options"] = (*settings, *options["backend_options"])
        options["output_type"] = output_type if options["output_type"] == "raw" else options["output_type"]
    with warnings.catch_warnings(record=True) as caught:
        try:
            load_plugins(plugins)
            _check_files(file, output, plugins, options)
            if as_json and not summary:
                raise ValueError("--json has no effect without --summary")
            if machine and emit not in ("iree", "vmfb"):
                raise ValueError("--device, --chip, --triple and --iree-flag are for --emit vmfb and --emit iree")
            table = _summary(file, options, as_json) if summary else ""
            if summary and output == "-" and not device_functions:
                return _Answer(SUCCESS, [], table.encode())
            if device_functions:
                module, parts = _with_device_functions(file, emit, machine, options)
                paths = {os.path.join(device_functions, name): data for name, data in parts.items()}
                _check_files(file, output, plugins, options, [Use("`--device-functions`", x, True) for x in paths])
                os.makedirs(device_functions, exist_ok=True)
                for path, data in paths.items():
                    write_atomically(path, data)
                emit, machine = "text", {}
            else:
                module = _compile_file(file, **options)
            data = serialize(module, emit, **machine) if locations else _without_locations(module, emit, machine)
        except (ValueError, PipelineError, UsageError, OSError, RuntimeError) as error:
            return _Answer(
                REFUSED if isinstance(error, OSError | RuntimeError) else WRONG_USAGE,
                [f"torchopt-import: error: {error}"],
            )
        except CompileError as error:
            crashed = any(each.code == codes.INTERNAL_FAILURE for each in error.diagnostics)
            messages = [rendered(each, file) for each in error.diagnostics]
            ending = [str(error).splitlines()[-1]] if error.reproducer else []
            return _Answer(INTERNAL_FAILURE if crashed else REFUSED, messages + ending)
    messages = [str(warning.message) for warning in caught if re.search(": (warning|remark): ", str(warning.message))]
    return _Answer(SUCCESS, [*dict.fromkeys(messages), *table.splitlines()], data)


def _with_device_functions(
    file: str, emit: str, machine: dict[str, Any], options: dict[str, Any]
) -> tuple[Any, dict[str, bytes]]:
    """The partitioned module in backend form, and the files of its device functions by their names."""
    from torchopt._compile.devices import device_function_files
    from torchopt._runtime.npz import read_inputs

    if not options["accelerator"]:
        raise ValueError("--device-functions needs --accelerator")
    if options["weights_file"]:
        raise ValueError("--device-functions puts each function's weights in its file, so --weights-file has no effect")
    module = _compile_file(file, **options | _BACKEND_FORM)
    inputs = read_inputs(options["sample_inputs"]) if options["sample_inputs"] else None
    backend = options["output_type"], _pairs("--backend-option", options["backend_options"])
    written = partial(serialize, format=emit, **machine)
    return module, device_function_files(module, inputs, *backend, written, SUFFIXES[emit])


def _summary(file: str, options: dict[str, Any], as_json: bool) -> str:
    from torchopt._debug.summary import summary_of

    table = summary_of(_compile_file(file, **options | _BACKEND_FORM))
    return table.json() if as_json else str(table)


def _check_files(
    file: str, output: str, plugins: tuple[str, ...], options: dict[str, Any], more: Sequence[Use] = ()
) -> None:
    jobs = [Job(Source(file), text, plugins=plugins) for text in options["passes"] or [""]]
    uses = [*dict.fromkeys(use for job in jobs for use in uses_of(job))]
    uses += [Use("`--sample-inputs`", options["sample_inputs"]), Use("`--accelerator`", options["accelerator"])]
    uses += [Use("`-o`", output, True), Use("`--weights-file`", options["weights_file"], True), *more]
    if _is_onnx(file) and any(use.is_written and use.path and os.path.exists(use.path) for use in uses):
        from torchopt._importers.onnx.external_data import external_files

        uses += [Use("the model's external data", path) for path in external_files(file)]
    check_paths([Use("the model", file), *uses])


def _without_locations(module: Any, emit: str, machine: dict[str, Any]) -> bytes:
    if emit == "text":
        return module.operation.get_asm(binary=True)
    unknown = ir.Location.unknown(module.context)
    for thing in located_things(module):
        set_location(thing, unknown)
    return serialize(module, emit, **machine)


def _pairs(flag: str, words: tuple[str, ...]) -> dict[str, str]:
    if bad := [word for word in words if "=" not in word]:
        raise ValueError(f"{flag} takes NAME=VALUE, not `{bad[0]}`")
    return dict(word.split("=", 1) for word in words)


def _compile_file(
    file: str,
    inputs: tuple[Any, ...],
    backend_legal_ops: str,
    dims: Any,
    backend_options: Any,
    allow_unchecked: bool,
    program: str | None,
    trust: bool,
    **options: Any,
) -> Any:
    if allow_unchecked:
        if not options["check_numerics"]:
            raise ValueError("--allow-unchecked has no effect without --check-numerics")
        options["check_numerics"] = "allow-unchecked"
    if options["sample_inputs"]:
        from torchopt._runtime.npz import read_inputs

        options["sample_inputs"] = read_inputs(options["sample_inputs"])
    sizes = _pairs("--dim", dims)
    if not all(size.isdecimal() and len(size) < 19 for size in sizes.values()):
        raise ValueError("--dim takes sizes that are whole numbers")
    options["dims"] = {name: int(size) for name, size in sizes.items()}
    options["backend_options"] = _pairs("--backend-option", backend_options)
    options["backend_legal_ops"] = list(filter(None, backend_legal_ops.split(",")))
    if not _is_onnx(file):
        return compile(*_pytorch_program(file, inputs, program, trust), **options)
    if program is not None:
        raise ValueError("--program is for .pt2 archives")
    if not all(isinstance(spec, _TensorSpec) for spec in inputs):
        raise ValueError("the inputs of an ONNX model are tensors, such as 1x3x?x?xf32")
    return compile(file, inputs, **options)


def _pytorch_program(file: str, inputs: tuple[Any, ...], name: str | None, trust: bool) -> tuple[Any, tuple[Any, ...]]:
    import torch

    from torchopt._compat.pytorch import has_script_method
    from torchopt._importers.files import load_program, nest_arguments
    from torchopt._importers.placeholders import TensorPlaceholder
    from torchopt._importers.refusal import CannotImport

    try:
        program = load_program(file, name, trust)
    except CannotImport as refusal:
        raise failure("Importing the model", [refusal.diagnostic]) from None
    flat = [TensorPlaceholder(x.shape, getattr(torch, x.dtype)) if isinstance(x, _TensorSpec) else x for x in inputs]
    arguments: tuple[Any, ...] = ()
    if isinstance(program, torch.jit.ScriptModule):
        arguments = nest_arguments(program, flat)
        parameters = program.forward.schema.arguments[1:] if has_script_method(program, "forward") else []
        if missing := [p.name for p in parameters[len(arguments) :] if not p.has_default_value()]:
            raise ValueError(f"a TorchScript file has no input types: give `{missing[0]}` one, as in --input 1x3xf32")
    elif inputs:
        raise ValueError("--input is for TorchScript files: an exported program has its input types")
    return program, arguments
