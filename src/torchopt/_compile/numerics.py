"""`compile(check_numerics=True)`: the imported IR against the model, and the passes' IR against the imported IR."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchopt._compat.pytorch import pytree
from torchopt._compile.errors import failure, warn
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Note
from torchopt._core.ir.locations import frames_of
from torchopt._debug.numerics import NumericsHook, as_allowed
from torchopt._debug.runnable import runnable
from torchopt._driver.request import NumericCheck
from torchopt._importers.capture import with_some_size
from torchopt._importers.examples import Call
from torchopt._importers.model_state import preserved
from torchopt._importers.refusal import CannotImport, refusing
from torchopt._runtime.interpreter.arrays import pack
from torchopt._runtime.interpreter.compare import Tolerance, compare_all, preview
from torchopt._runtime.interpreter.entries import find_entries, flatten
from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed
from torchopt._runtime.interpreter.machine import Settings
from torchopt._runtime.interpreter.run import execute

Mode = bool | str  # the value of `check_numerics`
_ALLOW_UNCHECKED = "allow-unchecked"
_CALLS = 2  # the second one shows whether state was frozen
_SHOWN_INPUTS = 8


def compare_with_model(module: Any, model: Any, name: str, call: Call, mode: Mode) -> list[torch.Tensor] | None:
    """Checks one entry of raw IR. Returns the inputs, or None if the model cannot run on the example."""
    frames = frames_of(find_entries(module.operation)[name].function.location)

    def report(code: str, message: str, **details: Any) -> None:
        diagnostic = as_allowed(Diagnostic("error", code, message, frames)._replace(**details), _allows_unchecked(mode))
        if diagnostic.severity == "error":
            raise failure("Comparing with the model", [diagnostic])
        warn([diagnostic])

    unchecked = f"could not compare `{name}` with the model"
    try:
        inputs, expected = with_some_size([call], lambda size: _run_model(model, name, call, size))
    except (CannotImport, CannotRun) as error:
        report(codes.COULD_NOT_CHECK, f"{unchecked}: {error}")
        return None
    try:
        outcome = execute(runnable(module.operation), inputs, name, Settings(), _CALLS)
    except ProgramFailed as error:
        message = f"the imported `{name}` fails where the model does not: {error}"
        report(codes.NUMERIC_MISMATCH, message, frames=error.frames or frames)
    except CannotRun as error:
        report(codes.COULD_NOT_CHECK, f"{unchecked}: {error}", frames=error.frames or frames)
        return inputs
    for index, (wanted, got) in enumerate(zip(expected, outcome.calls)):
        if difference := compare_all(wanted, got.results, Tolerance()):
            if outcome.random_op:
                report(codes.COULD_NOT_CHECK, f"{unchecked}: {outcome.random_op}", frames=outcome.random_op.frames)
                break
            when = "on the second call, " if index else ""
            notes = [difference.detail, *(f"input {i} is {preview(x)}" for i, x in enumerate(inputs[:_SHOWN_INPUTS]))]
            message = f"the imported `{name}` differs from the model: {when}{difference.summary}"
            report(codes.NUMERIC_MISMATCH, message, notes=tuple(map(Note, filter(None, notes))))
    return inputs


def _run_model(model: Any, name: str, call: Call, size: int) -> tuple[list[torch.Tensor], list[list[torch.Tensor]]]:
    if isinstance(model, torch.export.ExportedProgram):
        if not (call.args or call.kwargs) and model.example_inputs:
            call = Call(*model.example_inputs)
        model = model.module()
    results = []
    with preserved(model), refusing("it fails on the example"):
        torch.default_generator.manual_seed(Settings().seed)
        for _ in range(_CALLS):
            args, kwargs, *_ = call.concrete(size)
            returned = (model if name == "forward" else getattr(model, name))(*args, **kwargs)
            results.append(flatten(pytree.tree_leaves(returned)))
    return call.concrete(size).tensors(), results


@contextmanager
def checking_passes(inputs: list[torch.Tensor] | None, mode: Mode) -> Iterator[Callable[[], dict[str, Any]]]:
    """Makes the settings of a job that checks its passes on `inputs`, or else on random ones."""
    with tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
        path = None
        if inputs is not None:
            path = os.path.join(folder, "inputs.npz")
            with open(path, "wb") as file:
                file.write(pack("in", inputs))
        check = NumericCheck(path, allow_unchecked=_allows_unchecked(mode))
        yield lambda: {"hooks": [NumericsHook(check)], "numerics": check}


def _allows_unchecked(mode: Mode) -> bool:
    if isinstance(mode, str) and mode != _ALLOW_UNCHECKED:
        raise ValueError(f"check_numerics must be True, False or {_ALLOW_UNCHECKED!r}, not {mode!r}")
    return mode == _ALLOW_UNCHECKED
