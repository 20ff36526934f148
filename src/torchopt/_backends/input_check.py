"""What a backend pipeline checks before it lowers anything."""

from __future__ import annotations

from torchopt._core.analysis.contract import violations
from torchopt._core.analysis.inference import infer_types
from torchopt._core.analysis.messages import FRONTEND_HELP
from torchopt._core.diagnostics import codes
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.types import TensorType, meet
from torchopt._core.ir.graph import Op, type_of
from torchopt._core.ir.import_attributes import WHOLE
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.decompositions import find_decomposition
from torchopt._core.rewrite.library_forms import respell_library_forms

_ONLY_WHILE_COMPILING = ("list", "optional", "str", "none", "Device")


def check_input(module: Module, ctx: PassContext, legal: set[str]) -> bool:
    """Reports IR that is not in backend form, and else ops whose types conflict. True if there is neither."""
    respell_library_forms(module)
    ops = module.walk()
    decomposed = {op.name for op in ops if op.operator is not None and find_decomposition(op.name)}
    custom = {op.name for op in ops if WHOLE in op.attributes}
    found = violations(module, legal | decomposed | custom)
    for diagnostic in found:
        ctx._emit(diagnostic)
    for op in () if found else ops:
        if op.name.startswith("torch.aten.") and op.name not in legal:
            _check_types(op, ctx)
        elif op.name == "func.func" and op.regions:
            _check_signature(op, ctx)
    return not ctx._failed


def _check_signature(function: Op, ctx: PassContext) -> None:
    body = function.regions[0]
    for role, operands in (("argument", body.arguments), ("result", body.terminator.operands)):
        for index, type_ in enumerate(map(type_of, operands)):
            if type_.kind in _ONLY_WHILE_COMPILING:
                message = f"{role} {index} of @{function.attributes['sym_name']} has the type {type_}"
                help = f"pass tensors, ints, floats and bools; to flatten a container, {FRONTEND_HELP}"
                ctx.error(function, message + ", which no backend has", code=codes.NOT_BACKEND_FORM, help=help)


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
