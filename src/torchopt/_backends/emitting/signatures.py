"""Gives the tensors that a module's functions take and return their builtin types."""

from __future__ import annotations

from collections.abc import Iterable

from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.builtin import TO_TENSOR, from_builtin
from torchopt._core.facts.conditions import Condition
from torchopt._core.facts.sizes import Atom, symbols_in
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.graph import Block, Op, Operand, type_of
from torchopt._core.ir.module import Module
from torchopt._core.ir.signature_attributes import SIZE_CHECKS
from torchopt._core.rewrite.rewriter import Rewriter


def convert_signatures(module: Module, emit: Emitter) -> None:
    """The library's pass for this is slow, and fails on a returned uint8 constant, which it folds into a literal."""
    for function in entry_points(module):
        body = function.regions[0]
        rewriter = Rewriter(module, body.terminator)
        body.terminator.set_operands([_leaving(rewriter, emit, result) for result in body.terminator.operands])
        for argument in body.arguments:
            if builtin := _builtin_type(emit, argument.type):
                with rewriter.inside(body, body.first):
                    argument.replace_uses(from_builtin(rewriter, argument, argument.type))
                argument.type = builtin


def _leaving(rewriter: Rewriter, emit: Emitter, result: Operand) -> Operand:
    builtin = _builtin_type(emit, type_of(result))
    return rewriter.create(TO_TENSOR, [result], [builtin]).result if builtin else result


def _builtin_type(emit: Emitter, type_: Type) -> Type | None:
    if isinstance(type_, TensorType) and type_.dtype.kind != "quant":
        return emit.type_of(type_.shape, type_.dtype)
    return None


def entry_points(module: Module) -> list[Op]:
    """The functions that nothing calls, whose signatures are ours to change."""
    functions = module.functions()
    if len(functions) == 1:
        return functions
    called = {str(op.attributes["callee"]) for op in module.walk() if op.name == "func.call"}
    return [function for function in functions if f"@{function.attributes['sym_name']}" not in called]


def note_size_checks(assumed: Iterable[tuple[Block, Condition]]) -> None:
    """Lists on each function the conditions on its arguments' sizes, in a form that a caller can evaluate."""
    for body, condition in assumed:
        symbols = [*symbols_in(condition.left), *symbols_in(condition.right)]
        names = {symbol: _size_of_argument(symbol, body) for symbol in symbols}
        if body.parent is not None and all(names.values()):
            body.parent.attributes.setdefault(SIZE_CHECKS, []).append(condition.describe(names.__getitem__))


def _size_of_argument(symbol: Atom, body: Block) -> str:
    """Empty for any other number."""
    array, dim = symbol.operands[0]
    cast = array.value.producer
    if dim is None or cast is None or cast.name != TO_TENSOR or cast.operands[0] not in body.arguments:
        return ""
    return f"arg{body.arguments.index(cast.operands[0])}.size({dim})"
