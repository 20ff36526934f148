"""Calls, which are all inlined, and the attributes of objects."""

from __future__ import annotations

from torchopt._core.diagnostics import codes
from torchopt._core.ir.graph import Op, type_of
from torchopt._core.ir.locations import in_layer
from torchopt._core.ir.names import name_in
from torchopt._frontend.evaluator import Evaluator, OutOfBudget, handles
from torchopt._frontend.memory.aliasing import operand_of
from torchopt._frontend.memory.objects import class_of
from torchopt._frontend.values import UNSET, Abstract, Function, Lost, Object, Ref, Refusal, Slot

MAX_RECURSION = 1000


def call(ev: Evaluator, function: Op, args: list[Abstract]) -> list[Abstract]:
    depth = ev.active_calls.get(function, 0)
    if depth >= MAX_RECURSION:
        name = function.attributes["sym_name"]
        raise OutOfBudget(ev.op, ev.loc, f"@{name} is still calling itself at a depth of {MAX_RECURSION}")
    body, saved = function.regions[0], (ev.env, ev.call_loc)
    ev.env, ev.call_loc = dict(zip(body.arguments, args)), ev.loc
    ev.active_calls[function] = depth + 1
    try:
        return ev.run_block(body)
    finally:
        ev.env, ev.call_loc = saved
        ev.active_calls[function] = depth


def _call_op(ev: Evaluator, op: Op, function: Op, args: list[Abstract]) -> Abstract:
    results = call(ev, function, args) if function.regions else _call_external(ev, op, function, args)
    return results[0] if len(op.results) == 1 else results


def _call_external(ev: Evaluator, op: Op, function: Op, args: list[Abstract]) -> list[Abstract]:
    """A function with no body, or with several blocks, stays a call."""
    if any(type(arg) is Ref for arg in args) or op.name != "func.call":
        message = f"cannot follow mutable tensors into @{function.attributes['sym_name']}, which has no plain body"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "define it with one block, or pass it value tensors")
    operands = [operand_of(ev, arg) for arg in args]
    operands = [ev.cast(x, type_of(old)) if type_of(x).kind == "tensor" else x for x, old in zip(operands, op.operands)]
    return list(ev.emit_op(op.name, operands, [result.type for result in op.results], dict(op.attributes)).results)


@handles("func.call", takes_lost=True)
def _call(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return _call_op(ev, op, ev.program.functions[name_in(op.attributes["callee"])], args)


@handles("func.constant")
def _function(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return Function(ev.program.functions[name_in(op.attributes["value"])])


@handles("func.call_indirect", takes_lost=True)
def _call_indirect(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return _call_op(ev, op, _expect(args[0], Function, "function").op, args[1:])


@handles("prim.CallMethod", takes_lost=True)
def _call_method(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    receiver, name = _expect(args[0], Object, "module"), op.attributes["name"]
    class_name, path = receiver.class_name, ev.program.paths.get(receiver.definition, "").rstrip(".")
    method = ev.program.method(class_name, name)
    if method is None or len(method.regions[0].arguments if method.regions else ()) != len(args):
        message = f"the class `{class_name}` has no method `{name}` that takes {len(args) - 1} arguments"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "declare it with `torch.method` in the class")
    if layer := in_layer(None, path, ev.program.context):
        ev.loc = layer if ev.loc is None else (layer, ev.loc)
    return _call_op(ev, op, method, args)


@handles("prim.Enter", "prim.Exit")
def _with_statement(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    class_name = _expect(args[0], Object, "module").class_name
    method = ev.program.method(class_name, "__enter__" if op.name.endswith("Enter") else "__exit__")
    if "autocast" in class_name:
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, "scripted autocast is not supported", "cast the tensors explicitly")
    return call(ev, method, [args[0], None, None, None])[0] if method and method.regions else None


@handles("prim.CreateObject")
def _create_object(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return Object(class_of(op), ev.heap.time)


@handles("prim.GetAttr")
def _get_attribute(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return _load(ev, _slot(ev, args[0], op.attributes["name"]))


@handles("prim.SetAttr", takes_lost=True)
def _set_attribute(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return _store(ev, _slot(ev, args[0], op.attributes["name"]), args[1])


@handles("global_slot.get", "global_slot.set", takes_lost=True)
def _global_slot(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    if ev.program.global_slots is None:
        message = "the global slot has no initial value"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "add a `torch.global_slot.module_initializer`")
    slot = ev.attributes.slot(ev.program.global_slots, name_in(op.attributes["slot"]))
    return _store(ev, slot, args[0]) if args else _load(ev, slot)


def _expect(value: Abstract, kind: type, what: str) -> Abstract:
    if type(value) is Lost:
        raise value
    if type(value) is not kind:
        message = f"which {what} this is can be told only at run time"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, f"reach the {what} from the exported module's attributes")
    return value


def _slot(ev: Evaluator, value: Abstract, name: str) -> Slot:
    owner: Object = _expect(value, Object, "module")
    if owner.definition is None:
        return owner.slots.setdefault(name, Slot(UNSET, owner.born))
    if name not in ev.program.slots(owner.definition):
        message = f"the class `{owner.class_name}` has no attribute `{name}`"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "declare it with `torch.attr` and `torch.slot`")
    return ev.attributes.slot(owner.definition, name)


def _load(ev: Evaluator, slot: Slot) -> Abstract:
    if not ev.recall(("stored", slot)):
        ev.attributes.loaded.add(slot)
    return slot.content


def _store(ev: Evaluator, slot: Slot, value: Abstract) -> Abstract:
    ev.heap.set(slot, value)
    ev.last_write[slot] = (ev.op, ev.loc)
    ev.remember(("stored", slot), True)
    return ()
