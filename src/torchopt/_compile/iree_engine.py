"""Compiles a lowered module for this CPU with IREE, and calls it."""

from __future__ import annotations

import importlib.util
import os
import re
from typing import Any

import numpy as np
import torch

from torchopt._compile.iree_text import text_for_iree
from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed

_FLAGS = [
    "--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false", "--iree-input-demote-i64-to-i32=false",
]  # fmt: skip
_ELEMENTS = {
    torch.bool: "BOOL_8", torch.int8: "INT_8", torch.int16: "INT_16", torch.int32: "INT_32", torch.int64: "INT_64",
    torch.uint8: "UINT_8", torch.uint16: "UINT_16", torch.uint32: "UINT_32", torch.uint64: "UINT_64",
    torch.float16: "FLOAT_16", torch.bfloat16: "BFLOAT_16", torch.float32: "FLOAT_32", torch.float64: "FLOAT_64",
    torch.float8_e4m3fn: "FLOAT_8_E4M3_FN", torch.float8_e5m2: "FLOAT_8_E5M2", torch.complex64: "COMPLEX_64",
    torch.complex128: "COMPLEX_128",
}  # fmt: skip
_CARRIERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}  # numpy has these


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("iree", "iree.compiler", "iree.runtime"))


class IreeEngine:
    """`input_type` is IREE's name for the module's dialect. `weights` is a file with the data that it lacks."""

    def __init__(self, module: Any, input_type: str, weights: str | os.PathLike[str] | None) -> None:
        if not is_installed():
            raise CannotRun("IREE is not installed; `pip install torchopt[iree]` adds it")
        from iree import runtime

        self._runtime, self._config = runtime, runtime.Config("local-sync")
        instance, binary = self._config.vm_instance, _compiled(text_for_iree(module), input_type)
        self._module = runtime.VmModule.copy_buffer(instance, binary)
        modules = [runtime.create_hal_module(instance, self._config.device), self._module]
        try:
            if weights is not None:
                index = runtime.ParameterIndex()
                index.load(os.fspath(weights), "safetensors")
                modules.insert(0, runtime.create_io_parameters_module(instance, index.create_provider("model")))
            self._context = runtime.VmContext(instance, modules)
        except (RuntimeError, ValueError) as error:
            hint = "; its weights are in a file, which must be named" if "io_parameters" in str(error) else ""
            raise CannotRun(f"IREE cannot load the program: {_cause(error)}{hint}") from None

    def call(self, name: str, arguments: list[Any], dtypes: list[torch.dtype | None]) -> list[Any]:
        """`dtypes` has that of each result, or None for a number."""
        given, returned = self._runtime.VmVariantList(len(arguments)), self._runtime.VmVariantList(len(dtypes))
        for x in arguments:
            if isinstance(x, torch.Tensor):
                given.push_ref(self._on_device(x))
            else:
                (given.push_float if isinstance(x, float) else given.push_int)(x)
        try:
            self._context.invoke(self._module.lookup_function(name), given, returned)
        except (RuntimeError, ValueError, IndexError) as error:
            raise ProgramFailed(f"the program failed: {_cause(error)}") from None
        return [
            returned.get_variant(at) if dtype is None else self._on_host(returned, at, dtype)
            for at, dtype in enumerate(dtypes)
        ]

    def _on_device(self, x: torch.Tensor) -> Any:
        runtime, device = self._runtime, self._config.device
        if x.dtype not in _ELEMENTS:
            raise CannotRun(f"IREE takes no tensors of {x.dtype}")
        data = x.reshape(-1).view(_CARRIERS[x.element_size()]).reshape(x.shape).numpy()
        element = getattr(runtime.HalElementType, _ELEMENTS[x.dtype])
        memory, usage = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING
        return device.allocator.allocate_buffer_copy(int(memory), int(usage), device, data, int(element))

    def _on_host(self, results: Any, at: int, dtype: torch.dtype) -> torch.Tensor:
        view = results.get_as_object(at, self._runtime.HalBufferView)
        result = torch.empty(list(view.shape), dtype=dtype)
        if result.numel():
            data = result.reshape(-1).view(torch.uint8).numpy()
            data[:] = view.map().asarray([data.size], np.dtype(np.uint8))
        return result


def _compiled(text: bytes, input_type: str) -> bytes:
    from iree.compiler import tools

    # IREE's own linker has no library for functions of f64.
    flags = [*_FLAGS, *["--iree-llvmcpu-link-embedded=false"] * bool(re.search(rb"math\.\w+\".*\(f64", text))]
    try:
        return bytes(tools.compile_str(text, input_type=input_type, extra_args=flags))
    except tools.CompilerToolError as error:
        found = re.search(r"error: (.{1,300})", str(error).partition("Diagnostics:")[2])
        raise CannotRun(f"IREE cannot compile the program: {found[1] if found else 'its compiler crashed'}") from None


def _cause(error: Exception) -> str:
    """IREE's messages are a position in its own source, a status, the cause, and what it was doing."""
    parts = str(error).partition("\n")[0].split("; ")
    return parts[1] if parts[1:] else parts[0]
