"""Runs a module on the interpreter, for a `Program`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.isolation import isolated
from torchopt._runtime.interpreter.machine import Machine, Settings
from torchopt._runtime.interpreter.outline import needs_compiler
from torchopt._runtime.signature import Signature, Slot
from torchopt._runtime.torch_values import TorchValues
from torchopt._runtime.values import checked, numpy_dtype

External = Callable[[list[np.ndarray]], Sequence[Any]]  # runs a function that the module only declares


class ReferenceEngine:
    def __init__(self, module: Any, externals: Mapping[str, External]) -> None:
        self._module = module
        self._externals = externals
        self._is_compiled = needs_compiler(module.operation)
        self._values = TorchValues()

    def call(
        self, signature: Signature, arguments: Sequence[np.ndarray], state: Sequence[np.ndarray]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        def run() -> tuple[list[Any], torch.Tensor]:
            operands = map(self._operand, [*arguments, *state], signature.arguments + signature.state)
            with torch.no_grad():
                results = Machine(
                    self._module.operation, Settings(external=self._call_external if self._externals else None)
                ).call(signature.name, list(operands))
            return results, torch.get_rng_state()

        try:
            results, generator = isolated(run) if self._is_compiled else run()
        except CannotRun as error:
            raise RuntimeError(error.message) from None
        if self._is_compiled:
            torch.set_rng_state(generator)  # what the child process has drawn must not be drawn again
        arrays = list(map(self._result, results, signature.results + signature.state))
        return arrays[: len(signature.results)], arrays[len(signature.results) :]

    def _call_external(self, name: str, operands: list[Any], types: list[Any]) -> list[Any]:
        returned = self._externals[name]([np.array(self._values.to_array(x), order="C") for x in operands])
        returned = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(returned) != len(types):
            raise CannotRun(f"the device gave {len(returned)} results for `{name}`, which has {len(types)}")
        results = []
        for at, (value, type_) in enumerate(zip(returned, types)):
            array = np.array(self._values.to_array(value))
            if type_.kind == "tensor":
                dtype = type_.dtype.torch_name
                array = checked(array, value, Slot(f"result {at} of {name}", dtype, type_.shape, dtype))
            results.append(self._values.from_array(array) if type_.kind == "tensor" else array.item())
        return results

    def hold(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    def read(self, held: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return held.copy()

    def save(self, path: str) -> None:
        raise ValueError("a program on the reference engine has no artifact to save; load it with engine='iree'")

    def _operand(self, array: np.ndarray, slot: Slot) -> Any:
        return array.item() if slot.shape is None else self._values.from_array(array.copy())

    def _result(self, value: Any, slot: Slot) -> np.ndarray:
        dtype = numpy_dtype(slot.held_as)
        return np.array(value, dtype) if slot.shape is None else self._values.to_array(value).copy().view(dtype)
