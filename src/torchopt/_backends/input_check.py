"""What a backend pipeline checks before it lowers anything."""

from __future__ import annotations

from torchopt._analysis.inference import infer_types
from torchopt._diagnostics import codes
from torchopt._facts.types import TensorType, meet
from torchopt._ir.graph import Op
from torchopt._ir.module import Module
from torchopt._pipeline.context import PassContext
from torchopt._rules.registry import TypeConflict, Undecidable


def frontend_for(module: Module) -> str:
    """The frontend pipeline that takes this module to backend form."""
    is_object_graph = any(op.name in ("torch.nn_module", "torch.class_type") for op in module.root.regions[0])
    return ("torchscript-module" if is_object_graph else "torch-function") + "-to-torch-backend-pipeline"


def check_input(module: Module, ctx: PassContext, legal: set[str]) -> bool:
    """Reports IR that is not in backend form, and else ops whose types conflict. True if there is neither."""
    for op in module.walk():
        if op.name.startswith("torch.aten.") and op.name not in legal:
            _check_types(op, ctx)
    return not ctx._failed


def _check_types(op: Op, ctx: PassContext) -> None:
    try:
        inferred = infer_types(op.name, op.operands)
    except Undecidable:
        return
    except TypeConflict as conflict:
        ctx.error(op, f"`{op.name}`: {conflict}", code=codes.TYPE_CONFLICT, help="PyTorch rejects these operands too")
        return
    for result, found in zip(op.results, inferred or ()):
        written = result.type
        if written is found or not (isinstance(written, TensorType) and isinstance(found, TensorType)):
            continue
        if meet(written, found) is None:
            message = f"`{op.name}` gives {found.describe()}, but its result is annotated {written.describe()}"
            ctx.error(op, message, code=codes.STALE_ANNOTATION, help="correct the annotation")
