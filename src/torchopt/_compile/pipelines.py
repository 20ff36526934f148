"""Runs a pipeline on a module of the caller's."""

from __future__ import annotations

from typing import Any

from torchopt._compile.errors import CompileError, warn
from torchopt._ir.module import Module
from torchopt._pipeline.runner import run_in_process


def run_pipeline(module: Any, pipeline: str, description: str, inputs: Any = None) -> Any:
    wrapped = Module(module)
    found = run_in_process(wrapped, pipeline)
    if any(d.severity == "error" for d in found):
        raise CompileError(description, found)
    warn(found, 2)
    return wrapped._to_native()


def run_pipeline_with_repro_report(module: Any, pipeline: str, description: str) -> None:
    raise NotImplementedError
