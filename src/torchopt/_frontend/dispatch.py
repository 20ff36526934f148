"""Chooses how to evaluate an op that has no handler by name, from its schema."""

from __future__ import annotations

from torchopt._core.analysis.messages import spelling, unknown_operator
from torchopt._core.diagnostics import codes
from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.schemas import find_schema
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Block, Op, Operand, Value, type_of
from torchopt._core.rewrite.decompositions import find_decomposition
from torchopt._frontend.aliases.views import evaluate_possible_alias, evaluate_view
from torchopt._frontend.control.optionals import evaluate_with_optionals
from torchopt._frontend.evaluator import Evaluator, Handler, handler_named, handles, raise_if_lost
from torchopt._frontend.extra_library import library_function
from torchopt._frontend.folding.scalars import evaluate_scalar_op, is_scalar_op
from torchopt._frontend.memory.aliasing import operand_of
from torchopt._frontend.tensors import evaluate_functional, is_mutable
from torchopt._frontend.values import Abstract, Refusal


def classify(op: Op) -> Handler:
    if not op.name.startswith("torch."):
        return _foreign
    if op.name.endswith(".default"):
        return _default_overload
    schema = find_schema(op.name)
    if schema is None:
        return _custom
    if is_scalar_op(op.name):
        return evaluate_scalar_op
    aliases = {parameter.alias for parameter in schema.parameters if "Tensor" in parameter.type}
    if "w" in aliases:
        from torchopt._frontend.aliases.mutation import evaluate_mutation

        return evaluate_mutation
    is_view = "r" in aliases or op.name == "torch.aten._unsafe_view"
    if is_view and [result.type for result in schema.results] == ["Tensor"]:
        return evaluate_view
    if has_trait(op.name, Trait.MAY_RETURN_INPUT):
        return evaluate_possible_alias
    return evaluate_with_optionals if any("?" in p.type for p in schema.parameters) else evaluate_functional


@handles(takes_lost=True)
def _default_overload(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    op.name = op.name.removesuffix(".default")
    raise_if_lost(args)
    return (handler_named(op.name) or classify(op))(ev, op, args)


@handles(takes_lost=True)
def _custom(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """An op without a schema: one of the dialect's own, or an operator that the user or a plugin vouches for."""
    if op.operator is not None and op.name not in ev.settings.legal and not find_decomposition(op.name):
        if not op.name.isascii() or not ev.program.context.is_registered_operation(op.name):
            lost = ev.lose(Refusal(codes.UNKNOWN_OPERATOR, *unknown_operator(op)))
            # Complete annotations let us go on, and find other causes.
            results = [Value(r.type) if _is_known_value(r) else lost for r in op.results]
            return results[0] if len(results) == 1 else results
        op.operator = None
    raise_if_lost(args)
    may_write = op.name.split(".")[2:3] and op.name.split(".")[2].endswith("_") or not op.results
    takes_mutable = any(is_mutable(type_of(operand)) for operand in op.operands)
    if may_write and takes_mutable and not library_function(ev, "has_value_semantics", op.name):
        message = f"`{spelling(op)}` seems to write its operands, and no schema tells which"
        raise Refusal(codes.UNDECIDED_ALIAS, message, "let the operator return new tensors")
    return _foreign(ev, op, args) if op.regions else evaluate_functional(ev, op, args)


def _is_known_value(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.complete and not value.type.mutable


def _foreign(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """An op of another dialect, as half-lowered IR has them. It is copied with its types."""
    loc, operands = ev.loc, _as_declared(ev, op, args)
    blocks = [_copy_block(ev, region) for region in op.regions]
    ev.op, ev.loc = op, loc
    copy = ev.emit_op(op.name, operands, [result.type for result in op.results], dict(op.attributes), blocks)
    copy.operator = op.operator
    return copy.results[0] if len(copy.results) == 1 else copy.results


def _as_declared(ev: Evaluator, op: Op, args: list[Abstract]) -> list[Operand]:
    declared = [type_of(operand) for operand in op.operands]
    if any(map(is_mutable, declared)) or any(is_mutable(result.type) for result in op.results):
        message = f"`{spelling(op)}` takes or returns a mutable tensor, and we cannot tell what it does with it"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "give it value tensors, through `torch.copy.to_vtensor`")
    operands = [operand_of(ev, arg) for arg in args]
    return [ev.cast(x, type_) if isinstance(type_, TensorType) else x for x, type_ in zip(operands, declared)]


def _copy_block(ev: Evaluator, source: Block) -> Block:
    block = Block(argument.type for argument in source.arguments)
    if source.last is None:
        return block
    op, end = ev.op, source.last
    ev.env.update(zip(source.arguments, block.arguments))
    ev.heap.enter(block)
    try:
        ev.emit_op(end.name, _as_declared(ev, end, ev.run_block(source)), (), dict(end.attributes))
    finally:
        writes = ev.heap.leave()
    if writes:
        message = f"something is written inside `{spelling(op)}`, whose control flow we do not know"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "use `torch.prim.If` or `torch.prim.Loop`")
    return block
