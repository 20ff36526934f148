"""Result types of a tensor op: from its rule, the extra library, its annotation, its decomposition, or PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._core.analysis.inference import infer_types, rule_arguments
from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts import types
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import find_schema, short_name
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.graph import Block, Operand, Value, type_of
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.decompositions import Declined, find_decomposition
from torchopt._core.rewrite.handles import unwrap
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.extra_library import library_types
from torchopt._frontend.folding.contents import elided_source
from torchopt._frontend.folding.queries import conflict
from torchopt._frontend.heap import discard
from torchopt._frontend.values import Refusal, Remark


def result_types(ev: Evaluator, name: str, operands: list[Operand], declared: Sequence[Type]) -> Sequence[Type]:
    """Complete value types for the results of `name`, checked against the `declared` ones."""
    found: Sequence[Type] | None
    if ev.program.has_exact_types:
        declared = [
            types.tensor_type(t.shape_or_none, t.dtype_or_none) if isinstance(t, TensorType) else t for t in declared
        ]
    try:
        found = library_types(ev, name, operands, declared) if ev.settings.library else None
        if found is None:
            found = infer_types(name, operands)
        if found is None:
            found = declared if _is_trusted(declared) else _without_rule(ev, name, operands, declared)
    except TypeConflict as error:
        raise conflict(ev, str(error)) from None
    except Undecidable as error:
        if not _is_trusted(declared):
            raise _undecidable(ev, str(error), operands) from None
        found = declared
    if len(found) == 1 and len(declared) == 1:
        return found if found[0].plain is declared[0] else (checked(ev, found[0], declared[0]),)
    if declared and len(found) != len(declared):
        raise conflict(ev, f"it has {len(found)} results, not {len(declared)}")
    if len(declared) == len(ev.op.results):
        # Export annotates with meta kernels, which are careless about results such as a norm's saved statistics.
        return [checked(ev, a, b) if old.has_users else a for a, b, old in zip(found, declared, ev.op.results)] or found
    return [checked(ev, a, b) for a, b in zip(found, declared)] if declared else found


def checked(ev: Evaluator, inferred: Type, declared: Type, what: str = "") -> Type:
    """The type to use, given an annotation.

    The annotation of a value tensor may know more than we do, as exported ones do. That of a mutable tensor is only
    what a trace saw once, so it never makes a dynamic size static.
    """
    if not isinstance(declared, TensorType) or not isinstance(inferred, TensorType):
        return declared if inferred.kind == "number" or declared.kind == "none" else inferred
    if declared.shape_or_none is None and declared.dtype_or_none is None:
        return inferred
    both = types.meet(inferred, declared)
    if both is None:
        subject = what or f"the result of `{spelling(ev.op)}`"
        message = f"{subject} is {inferred.describe()}, but it is annotated as {declared.describe()}"
        advice = "trace or export the model again with inputs like those of `torch.type_bound`, or correct the type"
        note = Remark("a trace records the shapes of its example inputs, and they go stale when the inputs change")
        raise Refusal(codes.STALE_ANNOTATION, message, advice, [note] if declared.mutable else [])
    if declared.complete and not declared.mutable and (not ev.settings.refine or "#" in declared.text):
        return declared  # "#" starts a sparse encoding, which only the annotation has
    return inferred if declared.mutable and inferred.complete else both


def _is_trusted(declared: Sequence[Type]) -> bool:
    """Whether the annotations are complete, and no mere observation of a trace."""
    return bool(declared) and all(t.complete and not t.mutable for t in declared if isinstance(t, TensorType))


def _without_rule(ev: Evaluator, name: str, operands: list[Operand], declared: Sequence[Type]) -> Sequence[Type]:
    arguments, reason = rule_arguments(name, operands), ""
    if decomposition := find_decomposition(name):
        scratch = Block()
        try:
            built: Any = decomposition.build(Builder(ev.program.context, scratch, ev.loc), operands)
            return [type_of(x) for x in unwrap(built if isinstance(built, tuple | list) else [built])]
        except Declined as declined:
            reason = f" (its decomposition declined: {declined})"
        finally:
            discard(scratch)
    if find_schema(name):
        from torchopt._core.rewrite.pytorch.meta import infer_with_torch

        if (found := infer_with_torch(name, arguments)) is not None:
            return found
    if all(t.complete for t in declared if isinstance(t, TensorType)) and (declared or not ev.op.results):
        return [types.tensor_type(t.shape, t.dtype) if isinstance(t, TensorType) else t for t in declared]
    advice = (
        f"annotate its results as value tensors, define `__torch_mlir_shape_fn.{short_name(name)}` and its dtype "
        "function in an `extra-library`, or give it a type rule in a plugin"
    )
    raise Refusal(codes.NO_TYPE_RULE, f"nothing tells the result type of `{spelling(ev.op)}`{reason}", advice)


def _undecidable(ev: Evaluator, reason: str, operands: list[Operand]) -> Refusal:
    scalars = [x for x in operands if type(x) is Value and x.type.kind != "tensor"]
    if literal := next(filter(None, map(elided_source, scalars)), None):
        return elided_refusal(ev, literal.loc)
    shapes = ", ".join(t.describe() for t in map(type_of, operands) if isinstance(t, TensorType))
    message = f"cannot infer the rank and dtype of `{spelling(ev.op)}`{' on ' + shapes if shapes else ''}: {reason}"
    advice = "make it a constant, or give static sizes in `torch.type_bound`"
    if any(x.type.kind == "list" for x in scalars):
        advice = "pass each item as an argument of its own, and build the list with `torch.prim.ListConstruct`"
    return Refusal(codes.RANK_AT_RUN_TIME, message, advice, deferred=True)


def elided_refusal(ev: Evaluator, literal_loc: Any) -> Refusal:
    message = f"`{spelling(ev.op)}` needs the value of a constant whose data was elided"
    advice = "print the IR again without `-mlir-elide-*`, or with a limit above this constant's size"
    return Refusal(codes.ELIDED_CONSTANT, message, advice, [Remark("the elided constant", literal_loc)], deferred=True)
