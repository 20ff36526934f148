"""The device functions of a partitioned module: each alone, as a test for a chip's compiler, or run by the caller."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchopt._compile.interpreting import interpreted_program, with_weights
from torchopt._compile.pipelines import run_on_a_copy
from torchopt._compile.stages import backend_step, step_text
from torchopt._core.ir.import_attributes import DEVICE
from torchopt._core.ir.names import name_in
from torchopt._core.safetensors import Files
from torchopt._debug.runnable import frontend_for
from torchopt._driver.files import write_atomically
from torchopt._runtime.npz import pack_arrays
from torchopt._runtime.program import Program


class DeviceFunction(NamedTuple):
    """`inputs` and `results` are those of its first call on the sample inputs, if any reached it."""

    name: str
    device: str
    module: Any  # in backend form, with this function as `forward`
    inputs: list[np.ndarray] | None = None
    results: list[np.ndarray] | None = None

    def lowered(self, output_type: str, backend_options: Mapping[str, Any] | None = None) -> Any:
        """The module after the backend for an output type of `torchopt.compile`."""
        step = backend_step(output_type, backend_options or {})
        return run_on_a_copy(self.module, step, f"Lowering `{self.name}`") if step else self.module


RunDevice = Callable[[DeviceFunction, list[np.ndarray]], Sequence[Any]]


def device_ops(root: Any) -> dict[str, Any]:
    functions = (view.operation for view in root.operation.regions[0].blocks[0])
    return {name_in(op.attributes["sym_name"]): op for op in functions if DEVICE in op.attributes}


def extracted(module: Any) -> dict[str, DeviceFunction]:
    found = {}
    for name, op in device_ops(module).items():
        alone = run_on_a_copy(module, step_text("torch-extract-function", {"function": name}), "Extracting")
        found[name] = DeviceFunction(name, name_in(op.attributes[DEVICE]), alone)
    return found


def program_with_device(
    module: Any, weights: Files, run_device: RunDevice, functions: Mapping[str, DeviceFunction] | None = None
) -> Program:
    """The host's part runs on the reference engine."""
    if not (device_ops(module) and frontend_for(module)):
        raise ValueError("`run_device` needs Torch IR with device functions, as `compile(accelerator=...)` gives it")
    module = with_weights(module, weights)
    externals = {name: functools.partial(run_device, each) for name, each in (functions or extracted(module)).items()}
    return interpreted_program(module, None, externals)


def device_functions(module: Any, inputs: Any = None) -> list[DeviceFunction]:
    """Each function of a partitioned module that an accelerator runs. `inputs` are arguments for the whole model."""
    functions = extracted(module)
    if inputs is None or not functions:
        return list(functions.values())
    program_of = functools.cache(lambda name: interpreted_program(functions[name].module, None))

    def record(function: DeviceFunction, arrays: list[np.ndarray]) -> list[np.ndarray]:
        program = program_of(function.name)
        results = [np.asarray(x) for x in program._run(program._signatures["forward"], arrays)]
        if functions[function.name].inputs is None:
            functions[function.name] = function._replace(inputs=[x.copy() for x in arrays], results=results)
        return results

    program_with_device(module, None, record, functions)(*(inputs if type(inputs) in (tuple, list) else (inputs,)))
    return list(functions.values())


def write_device_functions(
    module: Any,
    inputs: Any,
    folder: str,
    output_type: str,
    backend_options: Mapping[str, Any],
    serialize: Callable[[Any], bytes],
    suffix: str,
) -> None:
    """Each as a file with its name, and beside it an `.npz` with `in0`, ... and `out0`, ..."""
    contents = {}
    for function in device_functions(module, inputs):
        contents[function.name + suffix] = serialize(function.lowered(output_type, backend_options))
        if function.inputs is not None:
            sides = {"in": function.inputs, "out": function.results or []}
            arrays = {f"{side}{at}": x for side, given in sides.items() for at, x in enumerate(given)}
            contents[function.name + ".npz"] = pack_arrays(arrays)
    os.makedirs(folder, exist_ok=True)
    for name, data in contents.items():
        write_atomically(os.path.join(folder, name), data)
