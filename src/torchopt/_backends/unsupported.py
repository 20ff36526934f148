"""`--list-unsupported`: every op that blocks each backend, with counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from torchopt._backends.backend import backends
from torchopt._core.analysis.contract import violations
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.module import Module

RunPipeline = Callable[[Module, str], list[Diagnostic]]
# By op: how many of it block, and why the first one does.
Blockers = dict[str, tuple[int, str]]


def list_unsupported(module: Module, run_pipeline: RunPipeline) -> str:
    """The report. `run_pipeline` takes anchored pipeline text; it only ever gets copies of the module."""
    prepared, unknown, refusals = _to_backend_form(module, run_pipeline)
    everywhere = _tally(unknown + refusals)
    if refusals:
        lines = ["These ops keep the model from backend form, so they block every backend:", *_rows(everywhere)]
        return "\n".join([*lines, "The backends were not tried."]) + "\n"
    lines = []
    for target, backend in backends().items():
        options = f"target={target}" + _names_option(" legal-ops", unknown)
        found = everywhere | _tally(_errors(run_pipeline, _copy(prepared), f"torch-legalize{{{options}}}"))
        total = sum(count for count, _ in found.values())
        summary = "every op is supported" if not total else "1 op blocks it" if total == 1 else f"{total} ops block it"
        lines += [f"{backend.title}: {summary}", *_rows(found)]
    return "\n".join(lines) + "\n"


def _to_backend_form(module: Module, run: RunPipeline) -> tuple[Module, list[Diagnostic], list[Diagnostic]]:
    """The module in backend form, the errors on its unknown operators, and all other errors."""
    is_object_graph = any(op.name == "torch.nn_module" for op in module.root.regions[0])
    frontend = ("torchscript-module" if is_object_graph else "torchdynamo-export") + "-to-torch-backend-pipeline"
    if any(op.name.startswith("torch.onnx.") for op in module.walk()):
        frontend = "torch-onnx-to-torch-backend-pipeline"
    prepared = _copy(module)
    errors = _errors(run, prepared, frontend) if violations(module, strict=True) or _has_calls(module) else []
    unknown = [error for error in errors if error.code == codes.UNKNOWN_OPERATOR]
    if unknown:  # keeping them lets the rest of the model reach the backends
        prepared = _copy(module)
        errors = _errors(run, prepared, f"{frontend}{{{_names_option('backend-legal-ops', unknown)}}}")
    named = {error.op_name for error in unknown}
    return prepared, unknown, errors if not errors else [e for e in errors if e.op_name not in named] or errors[:1]


def _has_calls(module: Module) -> bool:
    """Whether the module holds calls, or lists as values, which an export has and only the frontend resolves."""
    return any(op.name == "func.call" or any(r.type.kind == "list" for r in op.results) for op in module.walk())


def _names_option(option: str, errors: list[Diagnostic]) -> str:
    names = sorted({error.op_name for error in errors if error.op_name.replace(".", "_").isidentifier()})
    return f"{option}={','.join(names)}" if names else ""


def _copy(module: Module) -> Module:
    module.functions()  # a module that holds a graph writes a fresh native one for each snapshot
    return Module(module._snapshot())


def _errors(run: RunPipeline, module: Module, step: str) -> list[Diagnostic]:
    return [found for found in run(module, f"builtin.module({step})") if found.severity == "error"]


def _tally(errors: list[Diagnostic]) -> Blockers:
    counts = Counter(error.op_name for error in errors)
    return {error.op_name: (counts[error.op_name], _reason(error)) for error in reversed(errors)}


def _reason(error: Diagnostic) -> str:
    if error.code == codes.UNKNOWN_OPERATOR:
        return "unknown operator"
    return error.message.split(": ", 1)[-1] if error.code == codes.CANNOT_LOWER else error.message


def _rows(blockers: Blockers) -> list[str]:
    width = max(map(len, blockers), default=0)
    ordered = sorted(blockers.items(), key=lambda item: (-item[1][0], item[0]))
    return [f"{count:6}  {name:{width}}  {reason}" for name, (count, reason) in ordered]
