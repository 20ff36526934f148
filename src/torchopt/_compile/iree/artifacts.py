"""Compiles a module of any stage to an artifact, with IREE."""

from __future__ import annotations

import math
import os
import pathlib
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from torchopt._compile.iree import layers
from torchopt._compile.iree.kernels import NARROW_PRODUCT
from torchopt._compile.iree.machines import Machine
from torchopt._compile.iree.text import overwritten_arguments, text_for_iree
from torchopt._compile.pipelines import ONE_AT_A_TIME, run_on_a_copy
from torchopt._compile.signatures import signatures_of
from torchopt._compile.weights import SMALLEST_IN_A_FILE
from torchopt._core.ir.import_attributes import OPTIMIZED
from torchopt._core.ir.stored_tensors import native_stored_tensors, wanted_weights
from torchopt._core.ir.weight_store import WeightStore, storing
from torchopt._core.safetensors import Entry, Files, Layout, WantedWeight, find_weights, write_entries
from torchopt._debug.runnable import frontend_for
from torchopt._debug.summary import NoSummary, summary_of
from torchopt._runtime.artifact import WEIGHTS_SCOPE, Artifact, Manifest, read_artifact
from torchopt._runtime.interpreter.outline import nested
from torchopt._runtime.loading import is_installed

_FUNCTION_OF_F64 = re.compile(
    rb'(math\.\w+|arith\.remf)".*\(f64|stablehlo\.(exp|log|pow|rem|sine|cosine|tan|atan2)\w*".*f64>'
)
_EMBEDDED_SCOPE = "embedded"
_WORTH_THREADS = 1 << 17  # elements in all tensors together
_FLAGS = ("--iree-input-demote-f64-to-f32=false", "--iree-input-demote-i64-to-i32=false")


def build_artifact(module: Any, machine: Machine = Machine(), weights: Files = None) -> Artifact:  # noqa: B008
    """Weights that the module only names stay out of it. If `weights` is given, they are checked first."""
    flags = [*_FLAGS, *machine.flags()]
    if not is_installed("iree.compiler"):
        raise RuntimeError("IREE is not installed; `pip install 'torchopt[iree]'` adds it")
    _refuse_an_old_iree()
    with ONE_AT_A_TIME, storing(SMALLEST_IN_A_FILE) as store, tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
        lowered = lower_for_iree(_with_weights_aside(module, store), machine)
        embedded, external = _weights_of(lowered, store)
        if weights is not None:
            find_weights(weights, {name: weight._replace(digest="") for name, weight in external.items()})
        signatures, path = signatures_of(lowered), os.path.join(folder, "module.vmfb")
        parameters = {name: (_EMBEDDED_SCOPE, name) for name in embedded}
        parameters |= {key: (WEIGHTS_SCOPE, weight.names[0]) for key, weight in external.items()}
        flags += _importing(embedded, os.path.join(folder, "weights.safetensors"))
        flags += layers.dumping_flags(schedule := os.path.join(folder, "schedule"))
        numbered = layers.number_layers(lowered)
        text = text_for_iree(lowered, parameters, with_locations=True)
        if not re.search(rb'"(scf\.|tm_tensor\.|tosa\.|stablehlo\.)', text):
            flags.append("--verify=false")  # after each of its passes, which takes a third of its time
        _run_iree(text, _input_type(lowered), flags, machine.iree_flags, path)
        overwritten = overwritten_arguments(lowered, signatures)
        external = {weight.names[0]: weight for weight in external.values()}
        for_profiles = layers.kernels_in(schedule, numbered), _arithmetic_by_layer(module)
        Manifest(machine.device, signatures, overwritten, external, _is_small(lowered), *for_profiles).add_to(path)
        return read_artifact(path)


def _refuse_an_old_iree() -> None:
    """With IREE 3.13, `unique` of a dynamic size gives wrong values, and nothing says so."""
    try:
        from iree.compiler.version import VERSION
    except ImportError:  # a build from source
        return
    if tuple(map(int, re.findall(r"\d+", VERSION)[:2])) < (3, 14):
        raise RuntimeError(
            f"IREE {VERSION} computes some programs wrongly; `pip install 'torchopt[iree]'` upgrades it to 3.14"
        )


def iree_input(module: Any, machine: Machine) -> bytes:
    """The text that `iree-compile` takes."""
    lowered = lower_for_iree(module, machine)
    absent = [tensor for tensor in native_stored_tensors(lowered.operation) if tensor.is_absent]
    wanted = wanted_weights(absent, lowered.operation.attributes)
    text = text_for_iree(lowered, {key: (WEIGHTS_SCOPE, weight.names[0]) for key, weight in wanted.items()})
    flags = [f"--iree-input-type={_input_type(lowered)}", *_FLAGS, *machine.flags(), *_flags_for(text)]
    command = " ".join(shlex.join(["iree-compile", *flags, *machine.iree_flags]).splitlines())
    return f"// {command}\n".encode() + text


def lower_for_iree(module: Any, machine: Machine) -> Any:
    frontend = frontend_for(module, "keep-composites=true")
    if frontend is None:
        return module
    steps = [frontend, "torch-backend-to-linalg-on-tensors-backend-pipeline"]
    if machine.device == "cpu":
        vectors = _vectors_of(tuple(machine.flags())) if is_installed("iree.compiler") else ""
        options = f"{vectors} optimize={OPTIMIZED in module.operation.attributes}"
        steps.insert(1, f"torch-tune-for-iree-cpu-pipeline{{{options}}}")
    return run_on_a_copy(module, ",".join(steps), "Loading")


@cache
def _vectors_of(flags: tuple[str, ...]) -> str:
    """Tuning's options for the CPU that IREE takes these flags to mean."""
    with tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
        path = pathlib.Path(folder, "target.mlir")
        _run_iree(b"module {}", "none", [*flags, "--compile-to=preprocessing"], (), str(path))
        target = path.read_text()
    bits = 8 * int(re.findall(r"native_vector_size = (\d+)", target)[0])
    has_few_registers = re.search(r'target_triple = "(x86|i.86)', target) and bits < 512
    has_bf16 = bool(re.search(r"\+(avx512)?bf16\b", target))
    return f"vector-bits={bits} registers={16 if has_few_registers else 32} bf16-products={has_bf16}"


def _with_weights_aside(module: Any, store: WeightStore) -> Any:
    """IREE reads them from a file many times faster than from the IR's text."""
    root = module.operation.clone(ip=False).operation
    for tensor in native_stored_tensors(root):
        if store.takes(tensor.dtype, tensor.size) and (data := tensor.read()) is not None:
            tensor.replace(store.keep(tensor.resource_name or "constant", tensor.attribute.type, data))
    return root


def _weights_of(lowered: Any, store: WeightStore) -> tuple[dict[str, Entry], dict[str, WantedWeight]]:
    """Those that go into the artifact, and those that stay in the user's files."""
    embedded, absent = {}, []
    for tensor in native_stored_tensors(lowered.operation):
        read = store.reader(name := tensor.resource_name or "")
        if read and tensor.dtype.is_complex:  # IREE cannot import these
            tensor.fill(bytes(read()), name)
        elif read:
            embedded[name] = Entry(Layout("U8", (tensor.size,), tensor.size), None, read)
        elif tensor.is_absent:
            absent.append(tensor)
        elif tensor.is_elided:
            raise RuntimeError(f"the data of a `{tensor.attribute.type}` constant is elided")
    return embedded, wanted_weights(absent, lowered.operation.attributes)


def _importing(embedded: Mapping[str, Entry], path: str) -> list[str]:
    if not embedded:
        return []
    write_entries(path, embedded, {})
    return [
        f"--iree-parameter-import={_EMBEDDED_SCOPE}={path}",
        *(f"--iree-parameter-import-keys={n}" for n in embedded),
    ]


def _input_type(lowered: Any) -> str:
    dialects = {op.name.partition(".")[0] for op in nested(lowered.operation)}
    return next(iter(dialects & {"tosa", "stablehlo"}), "tm_tensor")


def _arithmetic_by_layer(module: Any) -> dict[str, int]:
    try:
        summary = summary_of(module)
    except NoSummary:
        return {}
    return {} if summary.facts["has_dynamic_sizes"] else {row["layer"]: row["arithmetic"] for row in summary.rows}


def _is_small(lowered: Any) -> bool:
    sizes = [x.type.shape for op in nested(lowered.operation) for x in op.results if hasattr(x.type, "shape")]
    return all(min(shape, default=0) >= 0 for shape in sizes) and sum(map(math.prod, sizes)) < _WORTH_THREADS


def _flags_for(text: bytes) -> list[str]:
    flags = []
    if _FUNCTION_OF_F64.search(text):  # IREE's own linker has no library for these
        flags += ["--iree-llvmcpu-link-embedded=false", "--iree-opt-const-eval=false"]
    if NARROW_PRODUCT.encode() in text:
        flags.append("--iree-opt-data-tiling")
    return flags


def _run_iree(text: bytes, input_type: str, flags: list[str], users_flags: Sequence[str], path: str) -> None:
    from iree.compiler import tools

    try:
        tools.compile_str(
            text, input_type=input_type, extra_args=[*flags, *_flags_for(text), *users_flags], output_file=path
        )
    except tools.CompilerToolError as error:
        said = str(error).partition("Diagnostics:")[2].partition("Invoked with:")[0]
        found = re.search(r"(?:error|iree-compile): (.{1,300})", said)
        raise RuntimeError(
            f"IREE cannot compile the program: {found[1] if found else 'its compiler crashed'}"
        ) from None
