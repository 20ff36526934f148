"""Optional values, whose being None may be known only at run time."""

from __future__ import annotations

from torchopt._core.ir.graph import Op
from torchopt._frontend.evaluator import Evaluator, handles, raise_if_lost
from torchopt._frontend.tensors import evaluate_functional
from torchopt._frontend.values import Abstract, MaybeNone


@handles("derefine", "prim.unchecked_cast", "prim.unchecked_unwrap_optional", "aten._unwrap_optional", takes_lost=True)
def _retyped(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """TorchScript narrows a type only where a test has shown the narrower one to hold."""
    value, kind = args[0], op.result.type.kind
    if type(value) is not MaybeNone or kind in ("optional", "union", "any"):
        return value
    if op.name == "torch.aten._unwrap_optional":
        from torchopt._frontend.control.branches import require

        require(ev, value.is_present, "RuntimeError: an optional value is None")
    return None if kind == "none" else value.value


@handles(takes_lost=True)
def evaluate_with_optionals(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """A functional op that takes None for an operand runs in a branch, once with it and once without."""
    if not ev.any_lost:
        return evaluate_functional(ev, op, args)
    at = next((at for at, arg in enumerate(args) if type(arg) is MaybeNone), None)
    if at is None:
        raise_if_lost(args)
        return evaluate_functional(ev, op, args)
    from torchopt._frontend.control.branches import branch  # most programs have none

    def side(operand: Abstract) -> list[Abstract]:
        found = evaluate_with_optionals(ev, op, [*args[:at], operand, *args[at + 1 :]])
        return [found] if len(op.results) == 1 else found

    results = branch(ev, args[at].is_present, lambda: side(args[at].value), lambda: side(None))
    return results[0] if len(op.results) == 1 else results
