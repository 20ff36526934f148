"""The backend contract: value tensors of known rank and dtype, and no operator that nobody knows."""

from __future__ import annotations

from collections.abc import Iterable

from torchopt._core.analysis.inference import infer_types
from torchopt._core.analysis.messages import FRONTEND_HELP, spelling, unknown_operator
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic, Note
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.schemas import family_of, find_schema, overloads, short_name
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.graph import Location, Op, Value
from torchopt._core.ir.locations import frames_of
from torchopt._core.ir.module import Module

_OBJECT_GRAPH = ("torch.nn_module", "torch.class_type", "torch.global_slot")
_CONTAINERS = ("tuple", "dict", "union", "any", "nn.Module")


def legal_names(names: Iterable[str]) -> set[str]:
    """Op names as the graph spells them. One without an overload names them all, and `.default` the plain one."""
    found = set()
    for name in map(short_name, names):
        found.add(name.removesuffix(".default"))
        if name == family_of(name):
            found.update(schema.name for schema in overloads(name) if all(p.alias != "w" for p in schema.parameters))
    return {"torch." + name for name in found}


def violations(module: Module, legal_ops: Iterable[str] = (), strict: bool = False) -> list[Diagnostic]:
    """One error for each cause that keeps the module from backend form.

    A `torch.operator` with a known schema passes unless `strict`, because a backend may still decompose it.
    """
    for op in module.root.regions[0]:
        if op.name.startswith(_OBJECT_GRAPH):
            message = f"`{op.name}` is part of a TorchScript object graph, which is not in backend form"
            advice = "run `torchscript-module-to-torch-backend-pipeline` first"
            return [Diagnostic("error", codes.NOT_BACKEND_FORM, message, frames_of(op.loc), (), advice, op.name)]
    search = _Search(legal_names(legal_ops), strict)
    for function in module.functions():
        search.check_function(function)
    return search.diagnostics()


class _Search:
    def __init__(self, legal: set[str], strict: bool) -> None:
        self.legal = legal
        self.strict = strict
        self.found: list[Diagnostic] = []
        self.cause_of: dict[Value, int] = {}  # a value that breaks the contract, and its error's index
        self.followers: dict[int, int] = {}
        self.fine_types: set[Type] = set()

    def diagnostics(self) -> list[Diagnostic]:
        for index, count in self.followers.items():
            values = "1 later value is" if count == 1 else f"{count} later values are"
            self.found[index] = self.found[index]._replace(notes=(Note(f"{values} affected only because of this"),))
        return self.found

    def check_function(self, function: Op) -> None:
        body = function.regions[0]
        for index, argument in enumerate(body.arguments):
            if problem := self.problem_with(argument.type):
                self.cause_of[argument] = len(self.found)
                message = f"argument {index} of @{function.attributes['sym_name']} {problem}"
                self.add(function, codes.NOT_BACKEND_FORM, message, FRONTEND_HELP, body.argument_locs.get(argument))
        fine = self.fine_types
        for op in function.walk():
            if op.operator is not None and op.name not in self.legal and (self.strict or not find_schema(op.name)):
                self.cause_of.update(dict.fromkeys(op.results, len(self.found)))
                self.add(op, codes.UNKNOWN_OPERATOR, *unknown_operator(op))
                continue
            for result in op.results:
                if result.type not in fine and (problem := self.problem_with(result.type)):
                    self.blame(op, result, problem)

    def problem_with(self, type_: Type) -> str:
        if isinstance(type_, TensorType):
            if type_.mutable:
                return f"is a mutable tensor ({type_}), not a value tensor"
            if not type_.complete:
                return f"has no known {'rank' if type_.shape_or_none is None else 'dtype'} ({type_})"
        elif type_.kind in _CONTAINERS:
            return f"has the type {type_}, which backends do not take"
        self.fine_types.add(type_)
        return ""

    def blame(self, op: Op, result: Value, problem: str) -> None:
        sources = [*op.inputs(), *op.results, *(value for inner in op.walk() for value in inner.inputs())]
        earlier = next((self.cause_of[value] for value in sources if value in self.cause_of), None)
        affected = [result, *(argument for region in op.regions for argument in region.arguments)]
        self.cause_of.update(dict.fromkeys(affected, len(self.found) if earlier is None else earlier))
        if earlier is not None:
            self.followers[earlier] = self.followers.get(earlier, 0) + 1
            return
        try:
            infer_types(op.name, op.operands)
        except TypeConflict as conflict:
            self.add(op, codes.TYPE_CONFLICT, f"`{spelling(op)}`: {conflict}", "PyTorch rejects these operands too")
        except Undecidable as reason:
            message = f"cannot infer the result of `{spelling(op)}`: {reason}"
            self.add(op, codes.RANK_AT_RUN_TIME, message, FRONTEND_HELP)
        else:
            self.add(op, codes.NOT_BACKEND_FORM, f"the result of `{spelling(op)}` {problem}", FRONTEND_HELP)

    def add(self, op: Op, code: str, message: str, advice: str, loc: Location = None) -> None:
        frames = frames_of(loc) or frames_of(op.loc)
        self.found.append(Diagnostic("error", code, message, frames, (), advice, op.name))
