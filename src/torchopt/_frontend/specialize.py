"""Evaluates every public function of a module, and replaces the module's contents by what is left for run time."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Note
from torchopt._core.facts.types import UNKNOWN_TENSOR
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Block, Op, Operand, type_of
from torchopt._core.ir.import_attributes import DEFAULT_DTYPE, EXACT_TYPES
from torchopt._core.ir.locations import frames_of
from torchopt._core.ir.module import Module
from torchopt._core.ir.onnx_form import OPSET
from torchopt._core.ir.signature_attributes import (
    ARGUMENTS,
    INITIAL_STATE,
    MUTATED_INPUTS,
    RESULTS,
    RETURNED_INPUTS,
    STATE,
)
from torchopt._frontend.evaluator import Evaluator, OutOfBudget, Settings
from torchopt._frontend.memory.objects import CONSUMED, Attributes, Program, class_of
from torchopt._frontend.pruning import prune
from torchopt._frontend.signatures import Arguments, flatten_results
from torchopt._frontend.state import State, require_same_shapes
from torchopt._frontend.values import Cause, Lost, Raises, Refusal

_CONSUMED_ATTRIBUTES = ("function_type", "arg_attrs", "res_attrs", "sym_visibility", "torch.onnx_meta.")
# Python calls use no native stack, and the evaluator has a budget of its own.
_RECURSION_LIMIT = 10_000_000


class _Entry(NamedTuple):
    name: str
    source: Op
    receiver: Op | None  # the module whose method it is


def specialize(module: Module, settings: Settings) -> list[Diagnostic]:
    """Leaves the module as it was if any of the diagnostics is an error."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        return _Specializer(module, settings).run()
    finally:
        sys.setrecursionlimit(limit)


class _Specializer:
    def __init__(self, module: Module, settings: Settings) -> None:
        self.root, self.body = module.root, module.root.regions[0]
        self.settings = settings
        self.program = Program(module)
        self.state = State(self.program)
        self.failures: list[Lost] = []
        self.warnings: list[Cause] = []

    def run(self) -> list[Diagnostic]:
        entries = list(self.entries())
        while True:
            self.failures, self.warnings, self.state.changed = [], [], False
            functions = [self.evaluate(entry) for entry in entries]
            if not self.state.changed:
                break
        if self.state.types and not self.failures:
            functions.append(self.initial_state(entries))
        if not self.failures:
            self.replace_contents(entries, functions)
            for name in (DEFAULT_DTYPE, EXACT_TYPES):
                self.root.attributes.pop(name, None)
        found = [_diagnostic("warning", cause) for cause in self.warnings]
        found += [_diagnostic("error", cause) for cause in _causes(self.failures)]
        return list({(d.code, d.message, d.frames[:1]): d for d in reversed(found)}.values())[::-1]

    def entries(self) -> Iterator[_Entry]:
        program, methods = self.program, set()
        for module, path in program.paths.items():
            for name, (source, is_public) in program.methods(class_of(module)).items():
                methods.add(source)
                if is_public and source.regions:
                    yield _Entry(path + name, source, module)
        for name, function in program.functions.items():
            is_public = function.attributes.get("sym_visibility", "public") == "public"
            if function.regions and function not in methods and is_public and not name.startswith("__torch_mlir_"):
                yield _Entry(name, function, None)

    def evaluator(self, body: Block, source: Op) -> Evaluator:
        ev = Evaluator(self.program, self.settings, body, source)
        ev.attributes = Attributes(ev)
        return ev

    def evaluate(self, entry: _Entry) -> Op:
        source, body = entry.source, Block()
        ev = self.evaluator(body, source)
        attributes = {
            key: value for key, value in source.attributes.items() if not key.startswith(_CONSUMED_ATTRIBUTES)
        }
        attributes["sym_name"] = entry.name
        try:
            self.run_body(ev, entry, body, attributes)
        except Lost as lost:
            ev.failures.append(lost)
        except Refusal as refusal:
            ev.failures.append(ev.lose(refusal))
        except Raises as raised:
            ev.op, ev.loc = raised.op or ev.op, raised.loc or ev.loc
            message = f"`{entry.name}` always raises here, for these argument types: {raised.message}"
            ev.lose(Refusal(codes.ALWAYS_RAISES, message, "check the arguments' `torch.type_bound` against this test"))
        except OutOfBudget as error:
            ev.op, ev.loc, ev.unsure = error.op, error.loc, False
            ev.lose(_budget_refusal(error, self.settings.max_ops))
        self.failures += ev.failures
        self.warnings += ev.warnings
        return Op("func.func", [], (), source.loc, attributes, [body])

    def run_body(self, ev: Evaluator, entry: _Entry, body: Block, attributes: dict[str, Any]) -> None:
        source = entry.source.regions[0]
        arguments = Arguments(ev, entry.source, body, entry.receiver and ev.attributes.value(entry.receiver.result))
        self.state.enter(ev, body)
        ev.env.update(zip(source.arguments, arguments.values))
        results = self.state.run(ev, source)
        ev.op, ev.loc = source.terminator, source.terminator.loc
        declared = [type_of(operand) for operand in source.terminator.operands]
        if OPSET in entry.source.attributes:  # ONNX's annotations are hints, and often stale
            declared = [UNKNOWN_TENSOR] * len(declared)
        exported_state = attributes.get(STATE, ())
        require_same_shapes(ev, exported_state, results, declared)
        flat, structure = flatten_results(ev, results, declared)
        if "res_attrs" in entry.source.attributes and structure is None:
            result_attributes = list(entry.source.attributes["res_attrs"])
        else:
            result_attributes = []
        own = flat[: len(flat) - len(exported_state)]
        written = _written_arguments(arguments, body)
        returned_already = {}
        if not self.settings.return_mutated_inputs:
            returned_already = {at: own.index(value) for at, value in written.items() if value in own}
        appended = {at: value for at, value in written.items() if at not in returned_already}
        structure = structure or attributes.pop(RESULTS, None)
        if appended:
            structure = self.nesting_before_written(structure, len(own))
        trailing = self.state.leave(ev)
        ev.op, ev.loc = source.terminator, source.terminator.loc
        returned = ev.emit_op("func.return", [*own, *appended.values(), *flat[len(own) :], *trailing], ()).operands
        optional = {
            ARGUMENTS: arguments.structure,
            RESULTS: structure,
            MUTATED_INPUTS: list(appended),
            RETURNED_INPUTS: list(map(list, returned_already.items())),
            STATE: self.state.names() if trailing else None,
            "arg_attrs": _padded(arguments.attributes, len(body.arguments)),
            "res_attrs": _padded(result_attributes, len(returned)),
        }
        attributes.update({key: value for key, value in optional.items() if value})

    def nesting_before_written(self, structure: str | None, count: int) -> str | None:
        """New values that the user asked for count as results. Any others must be told from the model's own."""
        if self.settings.return_mutated_inputs:
            return None if structure in ("None", "(0,)") else structure
        return structure or repr(0 if count == 1 else tuple(range(count)))

    def initial_state(self, entries: list[_Entry]) -> Op:
        body, source = Block(), entries[0].source
        ev = self.evaluator(body, source)
        if any(entry.name == INITIAL_STATE for entry in entries):
            message = f"the module has state, but the name @{INITIAL_STATE} is taken"
            self.failures.append(ev.lose(Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "rename that method")))
        ev.emit_op("func.return", list(self.state.initial_values(ev)), ())
        return Op("func.func", [], (), source.loc, {"sym_name": INITIAL_STATE}, [body])

    def replace_contents(self, entries: list[_Entry], functions: list[Op]) -> None:
        for function in functions:
            prune(function)
        # A private function stays only if something that stays names it.
        named = " ".join(
            str(value)
            for function in (functions if len(self.program.functions) > len(entries) else ())
            for op in function.walk()
            if op.attributes and op.name != literals.LITERAL
            for value in op.attributes.values()
        )
        sources = {entry.source for entry in entries}
        for op in self.body:
            if op.name == "func.func":
                is_public = op.attributes.get("sym_visibility", "public") == "public" and op.native is not None
                is_named = "@" in named and any(f"@{q}{op.attributes['sym_name']}" in named for q in ("", '"'))
                keep = op not in sources and (is_public or is_named)
            else:
                keep = not op.name.startswith(CONSUMED) and not any(
                    r.type.text.startswith("!torch") for r in op.results
                )
            if not keep:
                op.detach()
        for function in functions:
            self.body.insert(function)


def _written_arguments(arguments: Arguments, body: Block) -> dict[int, Operand]:
    """The new value of each, by position."""
    written = {}
    for ref, initial in arguments.tensors.items():
        if type(ref.content) is Lost:
            raise ref.content
        if ref.content is not initial:
            written[body.arguments.index(initial)] = ref.content
    return written


def _padded(attributes: list[Any], count: int) -> list[Any] | None:
    return attributes + [{}] * (count - len(attributes)) if any(len(each) for each in attributes) else None


def _budget_refusal(error: OutOfBudget, max_ops: int) -> Refusal:
    if error.what.startswith("@"):
        return Refusal(codes.BUDGET_EXCEEDED, error.what, "recursion must end on constants; write it as a loop")
    message = f"{error.what or 'inlining and unrolling'} takes more than the budget of {max_ops} evaluated ops"
    advice = "keep the loop's shapes and list lengths the same on every trip, or raise `max-ops`"
    return Refusal(codes.BUDGET_EXCEEDED, message, advice)


def _causes(failures: list[Lost]) -> list[Cause]:
    causes: dict[Cause, None] = {}
    seen: set[Lost] = set()
    pending = failures[::-1]
    while pending:
        if (lost := pending.pop()) not in seen:
            seen.add(lost)
            causes[lost.cause] = None
            pending += reversed(lost.others)
    return list(causes)


def _diagnostic(severity: str, cause: Cause) -> Diagnostic:
    refusal = cause.refusal
    notes = [Note(remark.message, frames_of(remark.loc)) for remark in refusal.notes]
    if count := len(cause.affected - set(cause.op.results)):
        notes.append(Note(f"{count} later value{' is' if count == 1 else 's are'} unknown only because of this"))
    return Diagnostic(
        severity, refusal.code, refusal.message, frames_of(cause.loc), tuple(notes), refusal.help, cause.op.name
    )
