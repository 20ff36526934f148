"""Captures a model by exporting, scripting or tracing it, and imports the result."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch

from torchopt._compat.pytorch import pytree, script, share_members, trace_methods
from torchopt._core.diagnostics.records import Diagnostic, Note
from torchopt._importers.examples import Call
from torchopt._importers.model_state import Change, preserved, without_fused_attention
from torchopt._importers.refusal import CannotImport, NoCaptureCanImport, finding, refusing
from torchopt._importers.script.live_writes import HiddenAliases, drop_extra_results, keeping_writes
from torchopt._importers.script.script_graphs import all_nodes
from torchopt._importers.script.torchscript import import_script_module
from torchopt._importers.structure import positional_names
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


def import_model(
    model: Any,
    calls: Mapping[str, Call],
    capture: str | None,
    dynamic_shapes: Any = None,
    keeps_whole: Callable[[str], bool] = lambda name: True,
) -> Imported:
    """`calls` has example arguments for each entry point. A `capture` of None picks one.

    Export traces through each custom op but those that `keeps_whole` names.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _NOISE)
        if is_captured(model):
            from torchopt._importers.export import exported, program

            graph = model if isinstance(model, program.Program) else program.from_exported(model)
            module, remarks = exported.import_program(graph, "ExportedProgram", keeps_whole)
            return Imported(module, EXPORT_FRONTEND, tuple(remarks))
        calls = {name: call._replace(positional=positional_names(_entry(model, name))) for name, call in calls.items()}
        if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            return Imported(import_script_module(model, calls), SCRIPT_FRONTEND)
        if capture == "trace":
            return _trace(model, calls)
        if capture == "script" or len(calls) > 1:
            return _script(model, calls)
        if capture == "export" or dynamic_shapes is not None:
            return _export(model, calls["forward"], dynamic_shapes, keeps_whole)
        return _export_or_script(model, calls, keeps_whole)


def _entry(model: Any, name: str) -> Any:
    return getattr(model, name, None) if isinstance(model, torch.nn.Module) else model


def is_captured(model: Any) -> bool:
    """An exported program, or a graph that `torch.compile` has handed over."""
    return isinstance(model, torch.export.ExportedProgram) or type(model).__module__.startswith("torchopt.")


def _export_or_script(model: Any, calls: Mapping[str, Call], keeps_whole: Callable[[str], bool]) -> Imported:
    try:
        exported = _export(model, calls["forward"], None, keeps_whole)
    except NoCaptureCanImport:
        raise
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
    with refusing("TorchScript cannot compile the model"), keeping_writes():
        scripted = script(model)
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
        with preserved(model) as before, without_fused_attention(), refusing("cannot trace the model"):
            padded: set[str] = set()
            wrapper = _on_flat_tensors(model, calls, padded)
            traced = trace_methods(wrapper, examples)
            for name in padded:
                drop_extra_results(getattr(traced, name).graph)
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


def _on_flat_tensors(model: Any, calls: Mapping[str, Call], padded: set[str]) -> torch.nn.Module:
    """A module with the model's members, whose methods take and return only what the tracer can."""

    def method(name: str, call: Call) -> Any:
        def run(self: Any, *tensors: torch.Tensor) -> Any:
            args, kwargs, *_ = call.with_tensors(tensors)
            with HiddenAliases() as aliases:
                result = _traceable((model if name == "forward" else getattr(model, name))(*args, **kwargs))
            if written := aliases.written():
                padded.add(name)  # so that these results are dropped again
                return result, written
            return result

        return run

    wrapper = type(_name_of(model), (torch.nn.Module,), {name: method(name, call) for name, call in calls.items()})()
    if isinstance(model, torch.nn.Module):
        share_members(wrapper, model)
    return wrapper


def _traceable(result: Any) -> Any:
    if isinstance(result, Mapping) and all(isinstance(item, torch.Tensor) for item in result.values()):
        return dict(result)
    if isinstance(result, Mapping | list | tuple):
        items = result.values() if isinstance(result, Mapping) else result
        return tuple(_traceable(item) for item in items if item is not None)
    return result if pytree.tree_is_leaf(result) else _traceable(pytree.tree_leaves(result))


def _export(model: Any, call: Call, dynamic_shapes: Any, keeps_whole: Callable[[str], bool]) -> Imported:
    # These load sympy, which TorchScript does not need.
    from torchopt._importers.export import exported, running, size_guards

    program, changes, guards = with_some_size([call], lambda size: running.capture(model, call, size, dynamic_shapes))
    constants = [tensor for _, tensor in program.held.values()]
    found = _unseen_changes([change for change in changes if not change.is_registered], constants, "export")
    found += size_guards.branch_warnings(program)
    module, remarks = exported.import_program(program, _name_of(model), keeps_whole, guards, call.positional)
    return Imported(module, EXPORT_FRONTEND, (*found, *remarks), is_general=not found)
