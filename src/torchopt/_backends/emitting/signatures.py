"""Gives the tensors that a module's functions take and return their builtin types."""

from __future__ import annotations

from collections.abc import Iterable

from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.builtin import TO_TENSOR, from_builtin
from torchopt._core.facts.conditions import Condition
from torchopt._core.facts.sizes import Atom, symbols_in
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.graph import Block, Op, Operand, Value, type_of
from torchopt._core.ir.module import Module
from torchopt._core.ir.signature_attributes import SIZE_CHECKS
from torchopt._core.rewrite.functions import Functions
from torchopt._core.rewrite.rewriter import Rewriter


def convert_signatures(module: Module, emit: Emitter) -> None:
    """The library's pass for this is slow, and fails on a returned uint8 constant, which it folds into a literal."""
    for op in exits_of(module):
        rewriter = Rewriter(module, op)
        op.set_operands([_leaving(rewriter, emit, operand) for operand in op.operands])
    for value, place in entrances_of(module):
        if builtin := _builtin_type(emit, value.type):
            value.replace_uses(from_builtin(Rewriter(module, place), value, value.type))
            value.type = builtin


def exits_of(module: Module) -> list[Op]:
    """The ops whose operands go to another function."""
    return [*(function.regions[0].terminator for function in module.functions()), *Functions(module).calls()]


def entrances_of(module: Module) -> list[tuple[Value, Op]]:
    """The values that come from another function, each with the first op behind it."""
    bodies = [function.regions[0] for function in module.functions()]
    arguments = [(argument, body.first or body.terminator) for body in bodies for argument in body.arguments]
    return [*arguments, *((x, call.next or call) for call in Functions(module).calls() for x in call.results)]


def _leaving(rewriter: Rewriter, emit: Emitter, result: Operand) -> Operand:
    builtin = _builtin_type(emit, type_of(result))
    return rewriter.create(TO_TENSOR, [result], [builtin]).result if builtin else result


def _builtin_type(emit: Emitter, type_: Type) -> Type | None:
    if isinstance(type_, TensorType) and type_.dtype.kind != "quant":
        return emit.type_of(type_.shape, type_.dtype)
    return None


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
