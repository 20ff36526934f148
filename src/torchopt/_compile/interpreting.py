"""Makes a module of any stage into a program on the reference engine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torchopt._compile.pipelines import run_on_a_copy
from torchopt._compile.signatures import signatures_of
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.names import name_in
from torchopt._core.ir.stored_tensors import native_stored_tensors, wanted_weights
from torchopt._core.safetensors import Files, find_weights
from torchopt._debug.runnable import frontend_for, runnable
from torchopt._runtime.program import Program
from torchopt._runtime.reference_engine import External, ReferenceEngine
from torchopt.api import Backend, Decline, Op, Rewriter, Target


class _EagerTarget(Target):
    def library_takes(self, op: Op) -> bool:
        return True

    def lower(self, op: Op, rewriter: Rewriter) -> Decline:
        return Decline("")


class _Eager(Backend):
    """PyTorch runs every op, so little is left to do but to turn what is known of sizes into assertions."""

    target = "_eager"

    def make_target(self) -> Target:
        return _EagerTarget()


def with_weights(module: Any, weights: Files) -> Any:
    """A copy that has the data of the weights which the module only names."""
    root = module.operation.clone(ip=False).operation
    absent = [tensor for tensor in native_stored_tensors(root) if tensor.is_absent]
    entries = find_weights(weights, wanted_weights(absent, root.attributes))
    for tensor in absent:
        tensor.fill(entries[name := str(tensor.resource_name)].read(), name)
    return root


def interpreted_program(module: Any, weights: Files, externals: Mapping[str, External] | None = None) -> Program:
    """`externals` run in place of the functions with these names."""
    root = with_weights(module, weights)
    for view in list(root.regions[0].blocks[0]) if externals else ():
        if name_in(view.attributes["sym_name"]) in (externals or ()):
            with view.location, ir.InsertionPoint(view):
                ir.Operation.create("func.func", attributes=dict(view.attributes.items()), regions=1)
            view.operation.erase()
    if frontend := frontend_for(root):
        root = run_on_a_copy(root, f"{frontend},torch-legalize{{target=_eager}}", "Loading")
    engine = ReferenceEngine(runnable(root.operation), externals or {})
    return Program(engine, signatures_of(root), prefers_torch=True)
