"""Guards: what a program assumes about its sizes. A target checks them, or if it has no assertions, declares them."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._core.analysis.bindings import ASSERT, GUARD, Bindings, argument_bindings, guard_attributes
from torchopt._core.diagnostics import codes
from torchopt._core.facts.conditions import Facts
from torchopt._core.facts.sizes import Atom
from torchopt._core.facts.types import Type
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.numbers import build_condition
from torchopt._core.rewrite.rewriter import Rewriter

GUARDS = "torchopt.guards"
_SHOWN = 8
# Promises about sizes and types, which an export leaves behind and which compute nothing.
_HINTS = (
    "torch.bind_symbolic_shape", "torch.aten._assert_tensor_metadata", "torch.aten.sym_constrain_range",
    "torch.aten.sym_constrain_range_for_size",
)  # fmt: skip


def assert_guards(module: Module) -> None:
    """Turns the promises about sizes into assertions."""
    if hints := [op for op in module.walk() if op.name in _HINTS]:
        for function in module.functions():
            _assert_bindings(module, function)
        for op in hints:
            op.erase()


def _assert_bindings(module: Module, function: Op) -> None:
    """Starts the function with an assertion for each thing that its arguments' symbolic shapes say."""
    body, bindings, facts = function.regions[0], Bindings(), Facts()
    rewriter = Rewriter(module, body.first or body.terminator)

    def emit(name: str, operands: list[Operand], type_: Type) -> Value:
        return rewriter.create(name, operands, [type_]).result

    def name_of(symbol: Atom) -> str:
        argument, dim = symbol.operands[0]
        return f"arg{body.arguments.index(argument)}.size({dim})"

    for binding in argument_bindings(body):
        rewriter.loc = binding.loc
        for condition in bindings.add(binding):
            if not facts.holds(condition):
                facts.learn(condition, body)
                attributes = guard_attributes(condition.describe(name_of))
                rewriter.create(ASSERT, [build_condition(emit, condition)], (), attributes)


def declare(assertions: Sequence[tuple[Op, Op]], title: str, ctx: PassContext) -> None:
    """`assertions` has each guard that the target left unchecked, after its function."""
    if not assertions:
        return
    for function, op in assertions:
        known = [getattr(text, "value", text) for text in function.attributes.get(GUARDS, ())]
        function.attributes[GUARDS] = list(dict.fromkeys([*known, _text(op)]))
    messages = list(dict.fromkeys(_text(op) for _, op in assertions))
    shown = "; ".join(messages[:_SHOWN]) + (f"; and {len(messages) - _SHOWN} more" if messages[_SHOWN:] else "")
    message = f"{title} has no run-time assertions, so the caller must see to this: {shown}"
    notes = [f"the function's attribute `{GUARDS}` lists these conditions"]
    ctx.warn(assertions[0][1], message, code=codes.GUARD_DECLARED, notes=notes, help="static sizes need no such check")


def _text(assertion: Op) -> str:
    return assertion.attributes.get(GUARD, assertion.attributes["message"])
