"""Runs a pipeline on a module of the caller's. The passes run in a child process, which may crash."""

from __future__ import annotations

import io
import sys
import threading
from typing import Any

from torchopt._compile.errors import MODULE_NAME, CompileError, failure, warn
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.bindings import ir, load_backend_dialects, new_context
from torchopt._core.passes.syntax import PipelineError
from torchopt._driver import files
from torchopt._driver.job import run_job
from torchopt._driver.request import Dumping, Job, Printing, Reading, Source

# Capture changes settings of the whole process for a while, and a fork must not happen in the middle of that.
ONE_AT_A_TIME = threading.RLock()


def run_pipeline_with_repro_report(
    module: Any, pipeline: str, description: str = "", enable_ir_printing: bool = False, *, upstream: bool = False
) -> None:
    """Runs a pipeline such as `builtin.module(canonicalize)` on a `torch_mlir.ir.Module`, in place.

    On failure the module stays as it was, and `CompileError` has the diagnostics and the reproducer's path. Its
    message starts with `description`. `upstream` gives the named pipelines the library's meaning.
    """
    target = getattr(module, "operation", None)
    if not isinstance(target, ir.Operation) or target.name != "builtin.module":
        raise TypeError(f"expected a torch_mlir.ir.Module, not {type(module).__name__}")
    dumping = Dumping(after_all=enable_ir_printing)
    output = run_to_bytecode(module, pipeline, description or "The pipeline", upstream=upstream, dumping=dumping)
    load_backend_dialects(target.context)
    result = ir.Module.parse(output, target.context)
    body = target.regions[0].blocks[0]
    for op in reversed(list(body)):
        op.erase()
    for op in list(result.body):
        body.append(op)
    for name in [target.attributes[at].name for at in range(len(target.attributes))]:
        del target.attributes[name]
    for at in range(len(result.operation.attributes)):
        named = result.operation.attributes[at]
        target.attributes[named.name] = named.attr


def run_on_a_copy(module: Any, pipeline: str, description: str, **settings: Any) -> Any:
    return ir.Module.parse(run_to_bytecode(module, pipeline, description, **settings), new_context())


def run_to_bytecode(module: Any, pipeline: str, description: str, is_quiet: bool = False, **settings: Any) -> bytes:
    """`settings` are fields of `Job`."""
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    reading = Reading(allow_unregistered_dialect=module.context.allow_unregistered_dialects)
    job = Job(Source(MODULE_NAME, stream.getvalue()), pipeline, reading=reading, printing=Printing(bytecode=True))
    try:
        with ONE_AT_A_TIME, files.transaction():
            result = run_job(job._replace(**settings))
            files.commit_staged()
    except PipelineError as error:
        raise failure(description, [Diagnostic("error", codes.BAD_OPTION_VALUE, str(error))]) from None
    if result.log and sys.stderr:
        sys.stderr.write(result.log.decode(errors="replace"))
    if result.status:
        raise CompileError(f"{description} failed:\n{result.render()}", result.diagnostics, result.reproducer)
    warn(() if is_quiet else result.diagnostics)
    return result.output
