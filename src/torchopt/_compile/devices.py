"""The device functions of a partitioned module: each alone, as a test for a chip's compiler, or run by the caller."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchopt._compile.interpreting import interpreted_program, with_weights
from torchopt._compile.pipelines import run_on_a_copy
from torchopt._compile.stages import backend_step, step_text
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.import_attributes import DEVICE
from torchopt._core.ir.names import name_in
from torchopt._core.safetensors import Files
from torchopt._debug.runnable import frontend_for
from torchopt._runtime.interpreter.outline import nested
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
    """Each pass gets only the functions that it needs, or the work would grow with the square of the model."""
    root, found = module.operation, {}
    functions = {name_in(view.attributes["sym_name"]): view.operation for view in root.regions[0].blocks[0]
                 if view.operation.name == "func.func"}  # fmt: skip
    for name, op in device_ops(module).items():
        part, needed = ir.Module.create(root.location), [name]
        for key, value in root.attributes.items():
            part.operation.attributes[key] = value
        for each in needed:
            functions[each].clone(ir.InsertionPoint(part.body))
            calls = (inner for inner in nested(functions[each]) if inner.name == "func.call")
            needed += {name_in(call.attributes["callee"]) for call in calls}.difference(needed)
        alone = run_on_a_copy(part, step_text("torch-extract-function", {"function": name}), "Extracting")
        found[name] = DeviceFunction(name, name_in(op.attributes[DEVICE]), alone)
    return found


def program_with_device(
    module: Any, weights: Files, run_device: RunDevice, functions: Mapping[str, DeviceFunction] | None = None
) -> Program:
    """The host's part runs on the reference engine."""
    if not (device_ops(module) and frontend_for(module)):
        raise ValueError("`run_device` needs Torch IR with device functions, as `compile(accelerator=...)` gives it")
    module = with_weights(module, weights)

    def run(function: DeviceFunction, arrays: list[np.ndarray]) -> Sequence[Any]:
        results = run_device(function, arrays)
        is_list = isinstance(results, list | tuple)
        return _in_declared_width(results, _type_of(function.module).results) if is_list else results

    externals = {name: functools.partial(run, each) for name, each in (functions or extracted(module)).items()}
    return interpreted_program(module, None, externals)


def _type_of(module: Any) -> Any:
    functions = (view for view in module.body if view.operation.name == "func.func")
    return next(
        x.attributes["function_type"].value for x in functions if name_in(x.attributes["sym_name"]) == "forward"
    )


def _in_declared_width(arrays: Sequence[Any], types: Sequence[Any]) -> list[Any]:
    """TOSA has an index in 32 bits where PyTorch has 64. Any other difference stays, for the reader to find."""
    found = list(arrays)
    for at, (array, type_) in enumerate(zip(arrays, types)):
        bits = re.search(r"(?:\W|x)s?i(32|64)>$", str(type_))
        if bits and isinstance(array, np.ndarray) and array.dtype in (np.int32, np.int64):
            converted = array.astype(f"int{bits[1]}")
            found[at] = converted if np.array_equal(converted, array) else array
    return found


def device_functions(module: Any, inputs: Any = None, *, weights: Files = None) -> list[DeviceFunction]:
    """Each function of a partitioned module that an accelerator runs. `inputs` are arguments for the whole model.

    `weights` has the tensors that the module only names.
    """
    module = module if weights is None else with_weights(module, weights)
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


def device_function_files(
    module: Any,
    inputs: Any,
    output_type: str,
    backend_options: Mapping[str, Any],
    serialize: Callable[[Any], bytes],
    suffix: str,
) -> dict[str, bytes]:
    """Each as a file with its name, and beside it an `.npz` with `in0`, ... and `out0`, ..."""
    contents = {}
    for function in device_functions(module, inputs):
        lowered = function.lowered(output_type, backend_options)
        contents[function.name + suffix] = serialize(lowered)
        if function.inputs is not None:
            sides = {
                "in": _in_declared_width(function.inputs, _type_of(lowered).inputs),
                "out": _in_declared_width(function.results or [], _type_of(lowered).results),
            }
            arrays = {f"{side}{at}": x for side, given in sides.items() for at, x in enumerate(given)}
            contents[function.name + ".npz"] = pack_arrays(arrays)
    return contents
