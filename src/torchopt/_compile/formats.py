"""`torchopt.serialize`: a module as the file that one consumer reads."""

from __future__ import annotations

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from typing import Any

from torchopt._backends.tosa.options import TARGET
from torchopt._compat import library
from torchopt._compile.errors import failure
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.functions import Functions
from torchopt._core.rewrite.rewriter import Rewriter

SUFFIXES = {
    "text": ".mlir", "bytecode": ".mlirbc", "iree": ".mlir", "vmfb": ".vmfb", "tosa-flatbuffer": ".tosa",
    "stablehlo-artifact": ".mlirbc",
}  # fmt: skip
FORMATS = tuple(SUFFIXES)


def serialize(module: Any, format: str, *, entry: str = "forward", **machine: Any) -> bytes:
    """The module as `text`, `bytecode`, `iree` (for iree-compile), `vmfb`, `tosa-flatbuffer` or `stablehlo-artifact`.

    The last two hold one function, `entry`, under the name `main`. Raises `CompileError` if the module does not fit.
    For `iree` and `vmfb`, the keywords `device`, `chip`, `triple` and `iree_flags` say what will run it.
    """
    if format not in FORMATS:
        raise ValueError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    if format in ("iree", "vmfb"):
        return _for_iree(module, format, machine)
    if machine:
        raise ValueError(f"`{min(machine)}` is for the formats iree and vmfb, not for {format}")
    if format == "text":
        return bytes(module.operation.get_asm(binary=True, enable_debug_info=True))
    if format == "bytecode":
        stream = io.BytesIO()
        module.operation.write_bytecode(stream)
        return stream.getvalue()
    if format == "stablehlo-artifact":
        return _artifact(_only(module, entry))
    if TARGET not in module.operation.attributes:
        raise _refusal("a flatbuffer holds TOSA that conforms", "compile with the option profiles=pro_int,pro_fp")
    return _flatbuffer(_only(module, entry, inlines=True), module.operation.attributes[TARGET].value)


def _for_iree(module: Any, format: str, options: dict[str, Any]) -> bytes:
    from torchopt._compile.iree import artifacts

    machine = artifacts.Machine(**options)
    try:
        return (
            artifacts.iree_input(module, machine)
            if format == "iree"
            else artifacts.build_artifact(module, machine).data[:]
        )
    except RuntimeError as error:
        raise _refusal(str(error)) from None


def _refusal(message: str, help: str = "") -> Exception:
    return failure("Serializing", [Diagnostic("error", codes.CANNOT_SERIALIZE, message, help=help)])


def _only(native: Any, entry: str, inlines: bool = False) -> Any:
    """One function, as `main`, with those that it calls."""
    module = Module(native)
    functions = Functions(module)
    if entry not in functions:
        raise ValueError(f"the module has no function `{entry}`")
    functions.keep_only(entry, "main")
    for _ in range(len(functions) - 1 if inlines else 0):  # as deep as calls can be nested
        for call in functions.calls():
            rewriter = Rewriter(module, call)
            rewriter.replace(call, *rewriter.inline(functions.callee_of(call).regions[0], call.operands))
        functions.keep_only("main", "main")
    module.root.attributes.clear()
    return module._snapshot()


def _flatbuffer(module: Any, target: str) -> bytes:
    tool = shutil.which("tosa-opt", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if tool is None:
        raise _refusal("writing a flatbuffer needs Arm's tosa-tools", "pip install 'torchopt[tosa]'")
    text = module.operation.get_asm(binary=True, print_generic_op_form=True)
    with tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
        steps = [
            f"--tosa-attach-target={target}",
            "--tosa-validate=strict-op-spec-alignment",
            "--tosa-serialize=tosa-flatbuffer-filename=graph.tosa",
        ]
        done = subprocess.run([tool, *steps, "-o", os.devnull], input=text, capture_output=True, cwd=folder)
        if done.returncode:
            said = re.search(r"error: (.{1,300})", done.stderr.decode(errors="replace"))
            raise _refusal(f"tosa-opt rejects the graph: {said[1] if said else f'it ended with {done.returncode}'}")
        with open(os.path.join(folder, "graph.tosa"), "rb") as file:
            return file.read()


def _artifact(module: Any) -> bytes:
    problems: list[str] = []

    def note(diagnostic: Any) -> bool:
        problems.append(str(diagnostic.message))
        return True

    with module.context.attach_diagnostic_handler(note):
        try:
            return library.portable_artifact(module)
        except (ValueError, ir.MLIRError):
            cause = problems[0][:300] if problems else "it has something other than StableHLO"
    raise _refusal(f"the module is not portable: {cause}", "compile to stablehlo with the option portable=true")
