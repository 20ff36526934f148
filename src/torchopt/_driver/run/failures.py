"""Diagnostics for passes that failed without explaining themselves."""

from __future__ import annotations

import os
import traceback
from collections import Counter
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Note, Position
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import IRError
from torchopt._core.ir.module import Module
from torchopt._core.ir.names import name_in
from torchopt._driver.run.native_diagnostics import capture, frames_at

_SHOWN_FRAMES = 5
_SHOWN_FINDINGS = 8
_BACKEND_PASSES = ("convert-torch-to-", "torch-finalizing-", "torch-func-backend-", "torch-verify-")
# Ops that are left only because another op still uses them.
_SUPPORTING = ("torch.constant.", "torch.prim.ListConstruct", "torch.prim.If.yield", "torch.prim.Loop.condition")


def exception_in(subject: str, error: BaseException) -> Diagnostic:
    """`subject` is a phrase such as "the pass `fold`"."""
    if isinstance(error, MemoryError):
        return Diagnostic("error", codes.INTERNAL_FAILURE, f"{subject} ran out of memory")
    what = "misused the IR" if isinstance(error, IRError) else f"raised {type(error).__name__}"
    stack = traceback.extract_tb(error.__traceback__)
    if not os.environ.get("TORCHOPT_TRACEBACK"):
        machinery = (os.path.dirname(os.path.dirname(__file__)), "<frozen")
        stack[:] = [frame for frame in stack if not frame.filename.startswith(machinery)][-_SHOWN_FRAMES:]
    notes = [
        Note(f"in `{frame.name}`: {frame.line}", ((Position(frame.filename, frame.lineno or 0, 1),),))
        for frame in reversed(stack)
    ]
    return Diagnostic("error", codes.INTERNAL_FAILURE, f"{subject} {what}: {error}", notes=tuple(notes))


def invalid_ir_after(pass_name: str, or_earlier: bool, complaint: Diagnostic) -> Diagnostic:
    culprit, advice = (" or one before it", "`torchopt -verify-each` tells which") if or_earlier else ("", "")
    message = f"the pass `{pass_name}`{culprit} left invalid IR: {complaint.message}"
    return complaint._replace(code=codes.INTERNAL_FAILURE, message=message, help=advice)


def explain_library_failure(pass_name: str, native: Any, found: list[Diagnostic]) -> list[Diagnostic]:
    """Adds what we can tell about the module to the diagnostics of a library pass that failed on it."""
    if not any(diagnostic.severity == "error" for diagnostic in found):
        message = f"the pass `{pass_name}` failed and gave no reason"
        found = [*found, Diagnostic("error", codes.LIBRARY_DIAGNOSTIC, message, frames_at(native.operation.location))]
    left = _torch_ops_left(native)
    found = [_blame_real_ops(diagnostic, left) if left else diagnostic for diagnostic in found]
    last = max(index for index, diagnostic in enumerate(found) if diagnostic.severity == "error")
    violations = _violations(native) if left else []
    notes = [Note(violation.message, violation.frames) for violation in violations[:_SHOWN_FINDINGS]]
    if len(violations) > len(notes):
        notes.append(Note(f"{len(violations) - len(notes)} more findings are not shown"))
    notes.append(Note(f"reported by the library's pass `{pass_name}`"))
    needs_backend_form = pass_name.startswith(_BACKEND_PASSES)  # a frontend pass is meant to get other IR
    advice = next((violation.help for violation in violations if violation.help and needs_backend_form), "")
    found[last] = found[last]._replace(notes=(*found[last].notes, *notes), help=found[last].help or advice)
    return found


def _torch_ops_left(native: Any) -> list[tuple[str, Any]]:
    """The name and location of each Torch op that does work of its own."""
    left = []

    def visit(op: Any) -> Any:
        if op.name.startswith("torch.") and not op.name.startswith(_SUPPORTING):
            is_operator = op.name == "torch.operator" and "name" in op.attributes
            left.append((name_in(op.attributes["name"]) if is_operator else op.name, op.location))
        return ir.WalkResult.ADVANCE

    native.operation.walk(visit)
    return left


def _blame_real_ops(diagnostic: Diagnostic, left: list[tuple[str, Any]]) -> Diagnostic:
    if diagnostic.severity != "error" or "failed to legalize" not in diagnostic.message:
        return diagnostic
    if not any(f"'{prefix}" in diagnostic.message for prefix in _SUPPORTING):
        return diagnostic
    counts = Counter(name for name, _ in left)
    first_of = dict(reversed(left))
    name, *others = counts
    notes = [Note(f"`{other}` is not lowered either", frames_at(first_of[other])) for other in others[:_SHOWN_FINDINGS]]
    notes.append(Note(f"the library stopped at an operand that is still in use: {diagnostic.message}"))
    message = f"`{name}` was not lowered" + (f" ({counts[name]} times)" if counts[name] > 1 else "")
    advice = "`torchopt --list-unsupported` names every op that blocks each backend"
    return Diagnostic("error", codes.CANNOT_LOWER, message, frames_at(first_of[name]), tuple(notes), advice, name)


def _violations(native: Any) -> list[Diagnostic]:
    try:
        from torchopt._core.analysis.contract import violations

        with capture(native.context, lambda _: None):
            native.operation.verify()
            return violations(Module(native))
    except Exception:  # the IR is half converted, and an analysis that stumbles must not hide the library's error
        return []
