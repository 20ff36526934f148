"""Captures a model by exporting, scripting or tracing it, and imports the result."""

from __future__ import annotations

import contextlib
import io
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import torch

from torchopt._compat.pytorch import pytree
from torchopt._diagnostics.records import Diagnostic, Note
from torchopt._importers.examples import Call, dynamic_axes
from torchopt._importers.model_state import Change, Snapshot, preserved
from torchopt._importers.refusal import CannotImport, finding, refusing
from torchopt._importers.script.script_graphs import all_nodes
from torchopt._importers.script.torchscript import import_script_module
from torchopt._importers.source_lines import frames_inside_call
from torchopt._importers.tensors import identity

SCRIPT_FRONTEND = "torchscript-module-to-torch-backend-pipeline"
EXPORT_FRONTEND = "torchdynamo-export-to-torch-backend-pipeline"
# PyTorch's warnings about its own code, and about assignments, which we look into ourselves.
_NOISE = r".*(torch\.jit\.|LeafSpec|in ScriptModule constants|assigned during export)"
_T = TypeVar("_T")


class Imported(NamedTuple):
    module: Any
    frontend: str  # the pipeline that takes this kind of IR
    warnings: tuple[Diagnostic, ...] = ()
    is_general: bool = True  # False if the capture holds only for some sizes, or only for the first call


def import_model(model: Any, calls: Mapping[str, Call], capture: str | None, dynamic_shapes: Any = None) -> Imported:
    """`calls` has example arguments for each entry point. A `capture` of None picks one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _NOISE)
        if isinstance(model, torch.export.ExportedProgram):
            from torchopt._importers.export.exported import import_exported_program

            return Imported(import_exported_program(model), EXPORT_FRONTEND)
        if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            return Imported(import_script_module(model, calls), SCRIPT_FRONTEND)
        if capture == "trace":
            return _trace(model, calls)
        if capture == "script" or len(calls) > 1:
            return _script(model, calls)
        if capture == "export" or dynamic_shapes is not None:
            return _export(model, calls["forward"], dynamic_shapes)
        return _export_or_script(model, calls)


def _export_or_script(model: Any, calls: Mapping[str, Call]) -> Imported:
    try:
        exported = _export(model, calls["forward"], None)
    except CannotImport as refusal:
        try:
            return _script(model, calls)
        except CannotImport as second:
            if str(second) != str(refusal):
                notes = (*refusal.diagnostic.notes, Note(str(second), second.diagnostic.frames))
                refusal.diagnostic = refusal.diagnostic._replace(notes=notes)
        raise
    if not exported.is_general:
        with contextlib.suppress(CannotImport):
            return _script(model, calls)
    return exported


def _script(model: Any, calls: Mapping[str, Call]) -> Imported:
    is_module = isinstance(model, torch.nn.Module)
    with refusing("TorchScript cannot compile the model"):
        scripted = torch.jit.script(model)
    return Imported(import_script_module(scripted, calls, model if is_module else None), SCRIPT_FRONTEND)


def _name_of(model: Any) -> str:
    name = getattr(model, "__name__", type(model).__name__)
    return name if name.isidentifier() else "function"


def with_some_size(calls: Iterable[Call], attempt: Callable[[int], _T]) -> _T:
    """A size made up for a placeholder may not suit the model, so there can be a second try."""
    *first, last = max((call.sizes_to_try() for call in calls), key=len)
    for size in first:
        with contextlib.suppress(CannotImport):
            return attempt(size)
    return attempt(last)


def _unseen_changes(changes: Iterable[Change], constants: Iterable[Any], capture: str) -> list[Diagnostic]:
    """Refuses a tensor that is state but would be frozen. Of other attributes we cannot tell if they are read."""
    read = {identity(constant) for constant in constants if isinstance(constant, torch.Tensor)}
    found = []
    for change in changes:
        if not isinstance(change.old, torch.Tensor):
            message = f"the model changes `{change.name}`, which {capture} cannot see"
            notes = ["every call of the compiled program acts like the model's first"]
            found.append(
                finding("warning", message, notes=notes, help='keep state in a buffer, or use capture="script"')
            )
        elif change.is_registered or identity(change.old) in read:
            raise CannotImport(
                f"the model changes `{change.name}`, which {capture} would freeze",
                help='register it as a buffer and write it in place, or use capture="script"',
            )
    return found


def _trace(model: Any, calls: Mapping[str, Call]) -> Imported:
    def attempt(size: int) -> tuple[Any, list[Change]]:
        examples = {name: tuple(call.concrete(size).tensors()) for name, call in calls.items()}
        with preserved(model) as before, _without_fused_attention(), refusing("cannot trace the model"):
            traced = torch.jit.trace_module(_on_flat_tensors(model, calls), examples, check_trace=False, strict=False)
            return traced, before.changes()

    traced, changes = with_some_size(calls.values(), attempt)
    unseen = [change for change in changes if not (change.is_registered and change.in_place)]
    nodes = (node for name in calls if unseen for node in all_nodes(getattr(traced, name).inlined_graph))
    constants = [node.output().toIValue() for node in nodes if node.kind() == "prim::Constant" and _is_tensor(node)]
    found = _unseen_changes(unseen, constants, "tracing")
    flat_calls = {name: call._replace(is_flat=True) for name, call in calls.items()}
    return Imported(import_script_module(traced, flat_calls), SCRIPT_FRONTEND, tuple(found))


def _is_tensor(constant: Any) -> bool:
    return constant.output().type().kind() == "TensorType"


def _on_flat_tensors(model: Any, calls: Mapping[str, Call]) -> torch.nn.Module:
    """A module with the model's members, whose methods take and return only what the tracer can."""

    def method(name: str, call: Call) -> Any:
        def run(self: Any, *tensors: torch.Tensor) -> Any:
            args, kwargs, _ = call.with_tensors(tensors)
            return _traceable((model if name == "forward" else getattr(model, name))(*args, **kwargs))

        return run

    wrapper = type(_name_of(model), (torch.nn.Module,), {name: method(name, call) for name, call in calls.items()})()
    if isinstance(model, torch.nn.Module):
        vars(wrapper).update(_modules=model._modules, _parameters=model._parameters, _buffers=model._buffers)
    return wrapper


def _traceable(result: Any) -> Any:
    if isinstance(result, Mapping) and all(isinstance(item, torch.Tensor) for item in result.values()):
        return dict(result)
    if isinstance(result, Mapping | list | tuple):
        items = result.values() if isinstance(result, Mapping) else result
        return tuple(_traceable(item) for item in items if item is not None)
    return result if pytree.tree_is_leaf(result) else _traceable(pytree.tree_leaves(result))


def _export(model: Any, call: Call, dynamic_shapes: Any) -> Imported:
    # These load sympy and the library's FX importer, which TorchScript does not need.
    from torchopt._importers.export import size_guards
    from torchopt._importers.export.exported import import_exported_program

    program, changes = with_some_size([call], lambda size: _run_export(model, call, size, dynamic_shapes))
    found = _unseen_changes([c for c in changes if not c.is_registered], program.constants.values(), "export")
    guards = size_guards.guards_of(program)
    is_general = not (found or guards)
    for guard in guards:
        message = f"the model branches on a dynamic size, and export kept only the branch for {guard.text}"
        advice = 'capture="script" keeps both branches'
        found.append(finding("warning", message, [guard.position], ["this is checked at run time"], advice))
    if dynamic_shapes is None and not guards:
        found += size_guards.narrowed_ranges(program)
    checks = size_guards.assertions(program, guards) if guards else None
    return Imported(
        import_exported_program(program, _name_of(model), checks), EXPORT_FRONTEND, tuple(found), is_general
    )


def _run_export(model: Any, call: Call, size: int, dynamic_shapes: Any) -> tuple[Any, list[Change]]:
    module = model
    if not isinstance(model, torch.nn.Module):
        module = torch.nn.Module()
        module.forward = model
    example = call.concrete(size)
    if any(map(dynamic_axes, call.tensors())):
        dynamic_shapes = torch.export.ShapesCollection()
        for given, tensor in zip(call.tensors(), example.tensors()):
            dynamic_shapes[tensor] = dict.fromkeys(dynamic_axes(given), torch.export.Dim.DYNAMIC)
    # Export undoes assignments when it is done, so they show only from inside the call.
    changes: list[Change] = []
    before: list[Snapshot] = []
    with (
        preserved(module, with_data=False),
        module.register_forward_pre_hook(lambda *_: before.append(Snapshot(module, with_data=False))),
        module.register_forward_hook(lambda *_: changes.extend(before.pop().changes())),
        _quiet_export(),
        _without_fused_attention(),
        _recording_every_frame(),
        refusing("cannot export the model"),
    ):
        return torch.export.export(module, *example[:2], dynamic_shapes=dynamic_shapes, strict=False), changes


@contextlib.contextmanager
def _without_fused_attention() -> Iterator[None]:
    """Without gradients, a transformer layer would be captured as one opaque kernel."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


@contextlib.contextmanager
def _recording_every_frame() -> Iterator[None]:
    """Export records only the lines in functions called `forward`, and has no setting for it."""
    tracer = torch.fx.proxy.TracerBase
    original = tracer._filter_traceback_frames
    tracer._filter_traceback_frames = lambda _, stack: traceback.StackSummary.from_list(frames_inside_call(stack))
    try:
        yield
    finally:
        tracer._filter_traceback_frames = original


@contextlib.contextmanager
def _quiet_export() -> Iterator[None]:
    """Export prints its partial graph and logs pages of advice before it raises."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as written:
            yield
    finally:
        logging.disable(level)
    sys.stderr.write(written.getvalue())
