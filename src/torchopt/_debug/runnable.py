"""Prepares a module of any stage to be run: its frontend, and the ops that only the compiler knows."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import IRError
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.decompositions import find_decomposition
from torchopt._core.rewrite.rewriter import Rewriter
from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.machine import knows
from torchopt._runtime.interpreter.outline import nested, op_name, operations

_MAX_DEPTH = 100


def runnable(root: Any) -> Any:
    """`root` itself if nothing needs decomposing. An op whose decomposition declines stays, and fails when it runs."""
    if not any(map(_needs_decomposing, set(map(op_name, nested(root))))):
        return root
    module = Module(as_module(root))
    try:
        _decompose(module)
        return module._to_native().operation.clone(False).operation
    except (IRError, TypeConflict, Undecidable) as error:
        raise CannotRun(f"an op that PyTorch lacks cannot be decomposed here: {error}") from None


def frontend_for(module: Any, options: str = "decompose-complex-ops=false") -> str | None:
    """The pipeline that takes a module to backend form and leaves its composites whole. None if it is lowered."""
    names = {op_name(op) for op in nested(module.operation)}
    if not all(name.startswith(("builtin.", "func.", "torch.")) for name in names):
        return None
    is_onnx = any(name.startswith("torch.onnx.") for name in names)
    return f"torch-{'onnx' if is_onnx else 'function'}-to-torch-backend-pipeline{{{options}}}"


def as_module(root: Any) -> Any:
    """A copy of a native `builtin.module` op, as a module."""
    module = ir.Module.create(root.location)
    for index in range(len(root.attributes)):
        module.operation.attributes[root.attributes[index].name] = root.attributes[index].attr
    copy = root.clone(False).operation
    for op in operations(copy.regions[0].blocks[0]):
        module.body.append(op)
    return module


def _needs_decomposing(name: str) -> bool:
    return name.startswith("torch.") and not knows(name) and find_decomposition(name) is not None


def _decompose(module: Module) -> None:
    pending = [(op, 0) for op in reversed(module.walk())]
    while pending:
        op, depth = pending.pop()
        if op.block is not None and _needs_decomposing(op.name) and (decomposition := find_decomposition(op.name)):
            if depth > _MAX_DEPTH:
                raise CannotRun(f"the decomposition of `{op.name}` does not end")
            rewriter = Rewriter(module, op)
            if rewriter.decompose(op, decomposition) is None:
                pending += [(new, depth + 1) for new in reversed(rewriter._created)]
