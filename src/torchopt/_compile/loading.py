"""`torchopt.load`: a compiled module as a Python function on tensors."""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Iterator
from typing import Any, cast

import torch

from torchopt._backends.legalize import UNSIGNED_RESULTS
from torchopt._compat.pytorch import pytree
from torchopt._compile import iree_engine
from torchopt._compile.errors import CompileError
from torchopt._compile.models import ONNX_FRONTEND
from torchopt._compile.pipelines import run_to_bytecode
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.bindings import ir, new_context
from torchopt._core.passes.options import value_text
from torchopt._importers.capture import EXPORT_FRONTEND, SCRIPT_FRONTEND
from torchopt._runtime.interpreter.entries import INITIAL_STATE, Entry, bind_inputs, choose_entry, find_entries, flatten
from torchopt._runtime.interpreter.errors import BadInputs, CannotRun
from torchopt._runtime.interpreter.isolation import isolated, mark_running
from torchopt._runtime.interpreter.machine import Machine, Settings
from torchopt._runtime.interpreter.outline import needs_compiler, nested, op_name
from torchopt._runtime.interpreter.random_inputs import with_random_inputs
from torchopt._runtime.interpreter.tensors import read_type, torch_dtype
from torchopt.api import Backend, Op, Target

ENGINES = ("iree", "reference")
_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
_File = str | os.PathLike[str]


def load(module: Any, *, engine: str | None = None, weights: _File | None = None) -> Program:
    """Makes a module of any stage callable. `engine` is `iree`, the default if it is installed, or `reference`.

    `weights` is the safetensors file of a module that was compiled with `weights_file`.
    """
    if not hasattr(module, "operation"):
        raise TypeError(f"expected a torch_mlir.ir.Module, not {type(module).__name__}")
    if engine not in (None, *ENGINES):
        raise ValueError(f"the engine must be one of {', '.join(ENGINES)}, not {engine!r}")
    with _as_python_errors():
        return Program(module, engine or ("iree" if iree_engine.is_installed() else "reference"), weights)


@contextlib.contextmanager
def _as_python_errors() -> Iterator[None]:
    try:
        yield
    except CannotRun as error:
        raise (ValueError if isinstance(error, BadInputs) else RuntimeError)(error.message) from None


class _EagerTarget(Target):
    def library_takes(self, op: Op) -> bool:
        return True


class _Eager(Backend):
    """PyTorch runs every op, so all that is left to do is to turn what is known of the sizes into assertions."""

    target = "_eager"

    def make_target(self) -> Target:
        return _EagerTarget()


class Program:
    """Call it as the model was called. Its other functions are methods, and all share `state`, a list of tensors."""

    __module__ = "torchopt"

    def __init__(self, module: Any, engine: str, weights: _File | None) -> None:
        names = {op_name(op) for op in nested(module.operation)}
        dialects = {name.partition(".")[0] for name in names}
        steps = [_frontend_of(names)] if dialects <= {"builtin", "func", "torch"} else []
        if steps:
            steps.append(_LINALG if engine == "iree" else "torch-legalize{target=_eager}")
        if engine == "reference" and weights is not None:
            steps.insert(0, f"torch-internalize-weights{{file={value_text(os.fspath(weights))}}}")
        if steps:
            module = ir.Module.parse(run_to_bytecode(module, ",".join(steps), "Loading"), new_context())
        self._module, self._entries = module, find_entries(module.operation)
        self._iree = None
        if engine == "iree":
            input_type = next(iter(dialects & {"tosa", "stablehlo"}), "tm_tensor")
            self._iree = iree_engine.IreeEngine(module, input_type, weights)
        self.state: list[torch.Tensor] = []
        self.reset()

    def reset(self) -> None:
        """Puts the state back to what it was when the model was compiled."""
        for entry in self._entries.values():
            if entry.state_count:
                with _as_python_errors():
                    self.state = self._invoke(INITIAL_STATE, [], _result_dtypes(entry)[-entry.state_count :])
                return

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with _as_python_errors():
            return self._call(choose_entry(self._entries, None), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_entries", ()):
            raise AttributeError(f"the module has no function `{name}`")
        return _as_python_errors()(lambda *args, **kwargs: self._call(name, args, kwargs))

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        entry, leaves = self._entries[name], pytree.tree_leaves((args, kwargs))
        if len(leaves) != len(entry.parameters):  # capture has made constants of some
            places = pytree.tree_leaves(_structure(entry, "torchopt.arguments"))
            is_aligned = len(places) == len(leaves)
            leaves = [
                x for at, x in enumerate(leaves) if (places[at] is not None if is_aligned else torch.is_tensor(x))
            ]
        results = self._run(name, [torch.as_tensor(x) if hasattr(x, "__array__") else x for x in leaves])
        if (nesting := _structure(entry, "torchopt.results")) is None:
            return results[0] if len(results) == 1 else tuple(results)
        return pytree.tree_map_only(int, results.__getitem__, nesting)

    def _run(self, name: str, inputs: list[Any]) -> list[Any]:
        entry = self._entries[name]
        arguments = [*bind_inputs(name, entry, inputs)[0], *(self.state if entry.state_count else ())]
        results = self._invoke(name, arguments, _result_dtypes(entry))
        if entry.state_count:
            results, self.state = results[: -entry.state_count], results[-entry.state_count :]
        is_bool = [
            read_type(type_).kind == "bool" for type_ in entry.function.attributes["function_type"].value.results
        ]
        return [bool(x) if flag else x for x, flag in zip(results, is_bool)]

    def _invoke(self, name: str, arguments: list[Any], dtypes: list[torch.dtype | None]) -> list[Any]:
        if self._iree is not None:
            return self._iree.call(name, arguments, dtypes)
        root = self._module.operation

        def run() -> list[Any]:
            with torch.no_grad():
                return Machine(root, Settings()).call(name, arguments)

        results = isolated(run) if needs_compiler(root) else run()
        return [x if dtype in (None, getattr(x, "dtype", None)) else x.view(dtype) for x, dtype in zip(results, dtypes)]


def run_on_iree(
    module: Any, inputs: list[torch.Tensor] | None, entry: str | None, seed: int, weights: _File | None
) -> list[torch.Tensor]:
    """One call from the initial state, safe from any crash, with random inputs in place of None."""
    entries = find_entries(module.operation)
    name = choose_entry(entries, entry)

    def run() -> list[torch.Tensor] | CompileError:
        try:
            program = Program(module, "iree", weights)
        except CompileError as error:
            return error
        mark_running()

        def call(chosen: list[torch.Tensor]) -> list[torch.Tensor]:
            return flatten(program._run(name, chosen))

        return (
            call(inputs) if inputs is not None else with_random_inputs(module.operation, entries[name], call, seed)[1]
        )

    return cast(list[torch.Tensor], isolated(run))  # which raises an exception that it is given


def _frontend_of(names: set[str]) -> str:
    if any(name.startswith("torch.onnx.") for name in names):
        return ONNX_FRONTEND
    return SCRIPT_FRONTEND if "torch.nn_module" in names else EXPORT_FRONTEND


def _structure(entry: Entry, name: str) -> Any:
    attributes = entry.function.attributes
    return ast.literal_eval(attributes[name].value) if name in attributes else None


def _result_dtypes(entry: Entry) -> list[torch.dtype | None]:
    attributes, dtypes = entry.function.attributes, []
    unsigned = [at.value for at in attributes[UNSIGNED_RESULTS]] if UNSIGNED_RESULTS in attributes else []
    for at, type_ in enumerate(map(read_type, attributes["function_type"].value.results)):
        dtype = torch_dtype(type_.dtype) if isinstance(type_, TensorType) else None
        dtypes.append(getattr(torch, f"uint{dtype.itemsize * 8}") if dtype and at in unsigned else dtype)
    return dtypes
