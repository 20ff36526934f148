"""`torchopt.compare`, and the search for the layers that must stay in f32 for an error to stay within a bound."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torchopt._compat.pytorch import pytree
from torchopt._compile.interpreting import with_weights
from torchopt._compile.pipelines import run_on_a_copy
from torchopt._core.facts.types import TensorType
from torchopt._core.safetensors import Files
from torchopt._debug.comparison import Comparison, Run, compare_runs
from torchopt._debug.layer_values import run_eagerly, run_ir
from torchopt._debug.runnable import frontend_for, runnable
from torchopt._driver.files import write_atomically
from torchopt._importers.model_state import preserved
from torchopt._runtime.interpreter.compare import relative_error
from torchopt._runtime.interpreter.entries import choose_entry, find_entries
from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.outline import nested, op_name
from torchopt._runtime.interpreter.tensors import read_type, torch_dtype
from torchopt._runtime.npz import pack_arrays

# How far a layer may be off by its rounding alone, by the narrowest arithmetic in either form.
_TOLERANCES = {r"quantiz|[x,]s?u?i8>|f8E": 0.15, r"bf16>": 0.03, r"[x,]f16>": 0.005, r"": 1e-4}
_MOST_TRIALS = 16  # of leaving layers out again


def compare(
    a: Any,
    b: Any,
    inputs: Any = (),
    *,
    tolerance: float | None = None,
    entry: str | None = None,
    weights: Files = None,
    dump: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Runs two forms of one model on the reference engine, and matches their values by layer.

    `a` is the one that is right: a `torch.nn.Module`, or like `b` a compiled module. `dump` names an `.npz` file for
    each layer's value, as `a/PATH` and `b/PATH`.
    """
    if not (hasattr(a, "operation") or isinstance(a, torch.nn.Module)) or not hasattr(b, "operation"):
        raise TypeError("`a` must be a torch.nn.Module or the result of torchopt.compile, and `b` such a result")
    arguments = tuple(inputs) if type(inputs) in (tuple, list) else (inputs,)
    if tolerance is None:
        tolerance = max(_tolerance_of(form) for form in (a, b) if hasattr(form, "operation"))
    try:
        runs = [_run_of(form, arguments, entry, weights) for form in (a, b)]
        comparison = compare_runs(runs[0], runs[1], tolerance, keeps_values=dump is not None)
    except CannotRun as error:
        raise RuntimeError(error.message) from None
    if dump is not None:
        write_atomically(os.fspath(dump), pack_arrays(comparison._arrays))
    return comparison


def _tolerance_of(module: Any) -> float:
    text = " ".join({f"{op_name(op)} {x.type}" for op in nested(module.operation) for x in op.results})
    return next(tolerance for mark, tolerance in _TOLERANCES.items() if re.search(mark, text))


def _run_of(form: Any, arguments: tuple[Any, ...], entry: str | None, weights: Files) -> Run:
    arguments = pytree.tree_map_only(np.ndarray, torch.as_tensor, arguments)
    if isinstance(form, torch.nn.Module):

        def run(visit: Any) -> tuple[list[torch.Tensor], None]:
            with preserved(form):
                return run_eagerly(form, copy.deepcopy(arguments), visit), None

        return run
    root = with_weights(form, weights)
    if frontend := frontend_for(root):
        root = run_on_a_copy(root, frontend, "Comparing")
    root = runnable(root.operation)
    entries = find_entries(root)
    types = map(read_type, entries[choose_entry(entries, entry)].function.attributes["function_type"].value.inputs)
    tensors = [x for x in pytree.tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    for at, type_ in enumerate(types):
        if at < len(tensors) and isinstance(type_, TensorType) and type_.dtype.is_float:
            tensors[at] = tensors[at].to(torch_dtype(type_.dtype))
    return lambda visit: run_ir(root, entry, tensors, visit)


def layers_to_keep(
    exact: Any, narrowed: Callable[[Sequence[str]], Any], inputs: Any, max_error: float
) -> tuple[list[str], float]:
    """A few layers with which `narrowed(layers)` is within `max_error` of `exact`, and the error that it then has.

    They are taken in the order of their own errors, twice as many each time. Then those that are not needed go again.
    """
    first = compare(exact, narrowed([]), inputs)
    ranked = [row["layer"] for row in sorted(first.layers, key=lambda row: -row["own_error"]) if row["own_error"]]
    wanted = _run_of(exact, inputs, None, None)(lambda *_: None)[0]

    def error_with(layers: list[str]) -> float:
        results = _run_of(narrowed(layers), inputs, None, None)(lambda *_: None)[0]
        return max(map(relative_error, wanted, results), default=0.0)

    kept: list[str] = []
    error = first.error
    while error > max_error and len(kept) < len(ranked):
        kept = ranked[: max(2 * len(kept), 1)]
        error = error_with(kept)
    step = max(len(kept) // _MOST_TRIALS, 1)
    for start in reversed(range(0, len(kept), step)) if error <= max_error and kept[1:] else ():
        fewer = kept[:start] + kept[start + step :]
        if (smaller := error_with(fewer)) <= max_error:
            kept, error = fewer, smaller
    return kept, error
