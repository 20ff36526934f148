"""`torchopt.load`. For an artifact it imports neither the compiler nor torch."""

from __future__ import annotations

import os
from typing import Any

from torchopt._core.safetensors import Files
from torchopt._runtime.artifact import read_artifact
from torchopt._runtime.loading import is_installed, load_artifact
from torchopt._runtime.program import Program

ENGINES = ("iree", "reference")


def load(
    module: Any, *, engine: str | None = None, weights: Files = None, threads: int | None = None, run_device: Any = None
) -> Program:
    """Makes a module of any stage callable, or the artifact at a path.

    `engine` is `iree`, the default if it is installed, or `reference`. `weights` has the tensors that the module only
    names. `threads` is how many IREE computes on; by default, one for each core that the process may use.
    `run_device(function, arrays)` runs each `DeviceFunction` of a partitioned module, and returns its results.
    """
    is_path = isinstance(module, str | os.PathLike)
    if not (is_path or hasattr(module, "operation")):
        raise TypeError(f"expected a torch_mlir.ir.Module or the path of an artifact, not {type(module).__name__}")
    if engine not in (None, *ENGINES):
        raise ValueError(f"the engine must be one of {', '.join(ENGINES)}, not {engine!r}")
    if threads is not None and (type(threads) is not int or not 1 <= threads <= 64):
        raise ValueError(f"`threads` must be a whole number from 1 to 64, not {threads!r}")
    if run_device is not None:
        from torchopt._compile.devices import program_with_device

        if is_path or engine == "iree":
            raise ValueError("with `run_device`, the host's part of a module runs on the engine `reference`")
        return program_with_device(module, weights, run_device)
    if is_path:
        if engine == "reference":
            raise ValueError("an artifact holds machine code, which only the engine `iree` runs")
        return load_artifact(read_artifact(os.fspath(module)), weights, threads)
    if engine == "iree" or (engine is None and is_installed("iree.compiler")):
        from torchopt._compile.iree.artifacts import build_artifact

        return load_artifact(build_artifact(module, weights=weights), weights, threads, prefers_torch=True)
    from torchopt._compile.interpreting import interpreted_program

    return interpreted_program(module, weights)
