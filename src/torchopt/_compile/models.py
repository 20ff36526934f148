"""`torchopt.compile`: from a model to MLIR. Torch is imported only once it is called."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from torchopt._compile.errors import failure, warn
from torchopt._compile.precision import PASS, Precision
from torchopt._compile.stages import Middle, OutputType, Step, custom_op_names, legal_op_names, output_name, plan_stages
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic

if TYPE_CHECKING:
    from torchopt._importers.examples import Call

ONNX_FRONTEND = "torch-onnx-to-torch-backend-pipeline"
_CAPTURES = ("export", "script", "trace")


def compile(
    model: Any,
    example_args: Any = (),
    output_type: str | OutputType = OutputType.TORCH,
    *,
    capture: str | None = None,
    use_tracing: bool | None = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    dims: Mapping[str, int] | None = None,
    methods: Mapping[str, Any] | None = None,
    backend_legal_ops: Iterable[str] | None = None,
    return_mutated_inputs: bool = False,
    drop_assertions: bool = False,
    passes: Step | Iterable[Step] | None = None,
    optimize: bool = False,
    precision: str | None = None,
    keep_in_f32: Iterable[str] | None = None,
    narrow_io: bool = False,
    max_error: float | None = None,
    sample_inputs: Any = None,
    accelerator: str | os.PathLike[str] | None = None,
    backend_options: Mapping[str, Any] | None = None,
    weights_file: str | os.PathLike[str] | None = None,
    check_numerics: bool | str = False,
    verbose: bool = False,
) -> Any:
    """Compiles a module, a function, a TorchScript program, an ExportedProgram or ONNX to a `torch_mlir.ir.Module`.

    The result's entry is `forward`. It takes the tensors in `example_args` and `example_kwargs`, depth first; any
    other value in them becomes a constant. `docs/python-api.md` describes every option.

    Raises `CompileError` if the model is refused, and ValueError or TypeError for a wrong call.
    """
    from torchopt._backends.accelerators.descriptions import find_accelerator
    from torchopt._compile import weights
    from torchopt._core.analysis.contract import legal_names

    output, names = output_name(output_type), legal_op_names(backend_legal_ops)
    narrowing = Precision.checked(precision, keep_in_f32, narrow_io, max_error)
    steps = [passes] if isinstance(passes, Step) else list(passes or ())
    middle = Middle(steps, optimize, narrowing.steps(), None if accelerator is None else os.fspath(accelerator))
    implied: dict[str, Any] = {}
    if output in ("tosa", "stablehlo"):
        implied = {"drop-assertions": drop_assertions, "whole-ops": [*names]}
    names += custom_op_names(backend_options or {})
    if middle.accelerator is not None:
        names += find_accelerator(middle.accelerator).listed_ops()
    options = {name: value for name, value in implied.items() if value} | dict(backend_options or {})
    plan = partial(plan_stages, output, names, return_mutated_inputs, backend_options=options)
    planned = plan(middle)
    if narrow_io and check_numerics:
        raise ValueError("`check_numerics` gives both forms the same inputs, so it does not go with `narrow_io`")
    if weights_file is not None and (check_numerics or output == "raw"):
        raise ValueError("`weights_file` goes with neither `check_numerics` nor the raw output type")
    # These need every weight in the IR, or put it there.
    needs_data = check_numerics or output in ("raw", "tosa") or "portable" in (backend_options or {})
    with weights.kept_aside(weights_file, enabled=not (needs_data or max_error)) as aside:
        inputs = None
        if _is_onnx(model):
            if capture or use_tracing is not None or example_kwargs or dynamic_shapes is not None or methods:
                raise ValueError("an ONNX model is taken as it is: only `example_args` and `dims` can fix its sizes")
            module, frontend = _import_onnx(model, _as_arguments(example_args), dims), ONNX_FRONTEND
        elif dims:
            raise ValueError("`dims` names dimensions of an ONNX model")
        else:
            legal = {name.removeprefix("torch.") for name in legal_names(names)}
            calls: dict[str, Any] = {"forward": (example_args, example_kwargs or {})}
            calls |= {name: (args, {}) for name, args in (methods or {}).items()}
            module, frontend, inputs = _import_pytorch(
                model,
                calls,
                _chosen_capture(capture, use_tracing),
                dynamic_shapes,
                lambda op: output == "raw" or op in legal,
                check_numerics,
            )
        _show(verbose, "raw", module)
        if max_error is not None:
            samples = _samples(
                (*_as_arguments(example_args), example_kwargs or {}) if sample_inputs is None else sample_inputs
            )
            exact = _lower(module, planned.until(PASS).after(frontend), False, dict)
            planned = plan(
                middle._replace(precision=narrowing.within_budget(exact, samples, planned.behind(PASS)).steps())
            )
        if not check_numerics:
            return weights.settle(_lower(module, planned.after(frontend), verbose, dict), aside, weights_file)
    from torchopt._compile import numerics

    with numerics.checking_passes(inputs, check_numerics) as settings:
        return _lower(module, planned.after(frontend), verbose, settings)


def _samples(given: Any) -> tuple[Any, ...]:
    from torchopt._compat.pytorch import pytree

    tensors = tuple(x for x in pytree.tree_leaves(given) if hasattr(x, "shape"))
    if not tensors or not all(hasattr(x, "__array__") for x in tensors):
        raise ValueError("`max_error` needs inputs with values: give `sample_inputs`")
    return tensors


def _is_onnx(model: Any) -> bool:
    return isinstance(model, (str | os.PathLike, getattr(sys.modules.get("onnx"), "ModelProto", ())))


def _import_onnx(model: Any, examples: Iterable[Any], dims: Mapping[str, int] | None) -> Any:
    from torchopt._importers.onnx.models import import_onnx
    from torchopt._importers.onnx.protos import BadModel

    try:
        return import_onnx(model, [list(example.shape) for example in examples], dims)
    except BadModel as error:
        what = f"`{os.fspath(model)}`" if isinstance(model, str | os.PathLike) else "the ONNX model"
        raise failure(
            "Importing the model", [Diagnostic("error", codes.CANNOT_IMPORT, f"cannot import {what}: {error}")]
        ) from None


def _import_pytorch(
    model: Any,
    examples: Mapping[str, Any],
    capture: str | None,
    dynamic_shapes: Any,
    keeps_whole: Callable[[str], bool],
    checks: bool | str,
) -> tuple[Any, str, Any]:
    """The raw IR, its frontend, and with `checks` the inputs on which it agreed with the model."""
    from torchopt._compile.pipelines import ONE_AT_A_TIME
    from torchopt._importers.capture import import_model
    from torchopt._importers.containers import register_containers
    from torchopt._importers.examples import Call
    from torchopt._importers.refusal import CannotImport

    with ONE_AT_A_TIME:
        register_containers()
        calls = {name: Call(_as_arguments(args), kwargs) for name, (args, kwargs) in examples.items()}
        _check_request(model, calls, capture, dynamic_shapes)
        try:
            imported = import_model(model, calls, capture, dynamic_shapes, keeps_whole)
        except CannotImport as refusal:
            raise failure("Importing the model", [refusal.diagnostic]) from refusal.__cause__
        warn(imported.warnings)
        if not checks:
            return imported.module, imported.frontend, None
        from torchopt._compile.numerics import compare_with_model

        inputs = {name: compare_with_model(imported.module, model, name, call, checks) for name, call in calls.items()}
        return imported.module, imported.frontend, inputs["forward"]


def _lower(module: Any, stages: dict[str, str], verbose: bool, settings: Callable[[], dict[str, Any]]) -> Any:
    from torchopt._compile.pipelines import run_on_a_copy

    if len(stages) > 1 and not verbose:  # one job sends the weights across once
        stages = {list(stages)[-1]: ",".join(stages.values())}
    for stage, pipeline in stages.items():
        module = run_on_a_copy(module, pipeline, f"Lowering to {stage}", **settings())
        _show(verbose, stage, module)
    return module


def _as_arguments(example: Any) -> tuple[Any, ...]:
    """A plain tuple or list has the arguments. Anything else is the only one."""
    if example is None:
        return ()
    return tuple(example) if type(example) in (tuple, list) else (example,)


def _chosen_capture(capture: str | None, use_tracing: bool | None) -> str | None:
    if capture is not None and capture not in _CAPTURES:
        raise ValueError(f"capture must be one of {', '.join(_CAPTURES)}, not {capture!r}")
    implied = None if use_tracing is None else "trace" if use_tracing else "script"
    if capture and implied and capture != implied:
        raise ValueError(f"capture={capture!r} contradicts use_tracing={use_tracing}")
    return capture or implied


def _check_request(model: Any, calls: Mapping[str, Call], capture: str | None, dynamic_shapes: Any) -> None:
    import torch

    from torchopt._importers.capture import is_captured
    from torchopt._importers.examples import dynamic_axes

    is_exported = is_captured(model)
    is_scripted = isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction)
    uses_torchscript = is_scripted or capture in ("script", "trace")
    has_dynamic_sizes = any(map(dynamic_axes, calls["forward"].tensors()))
    if not (is_exported or callable(model)) or isinstance(model, type):
        raise TypeError(f"the model must be a module, a function, an ExportedProgram or ONNX, not {model!r:.80}")
    if is_exported and (uses_torchscript or has_dynamic_sizes or dynamic_shapes is not None):
        raise ValueError("an ExportedProgram is taken as it is: its capture and its dynamic sizes are settled")
    if is_scripted and capture == "export":
        raise ValueError("a TorchScript program cannot be exported: leave `capture` out to take it as it is")
    if dynamic_shapes is not None and (uses_torchscript or has_dynamic_sizes):
        raise ValueError("`dynamic_shapes` is for export, with no dynamic TensorPlaceholder among the examples")
    if len(calls) > 1 and (is_exported or capture == "export" or dynamic_shapes is not None):
        raise ValueError("export captures one method: `methods` needs script or trace")
    if len(calls) > 1 and not isinstance(model, torch.nn.Module):
        raise ValueError("`methods` needs a module, not a function")


def _show(verbose: bool, stage: str, module: Any) -> None:
    if verbose:
        print(f"// ----- {stage} -----\n{module.operation.get_asm(large_elements_limit=16, large_resource_limit=0)}")
