"""The arguments and results of a public function, with containers flattened."""

from __future__ import annotations

from itertools import count
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.facts import types
from torchopt._core.facts.types import TensorType, Type, parse_type, tensor_type
from torchopt._core.ir.graph import Block, Op, Operand, Value
from torchopt._core.ir.locations import frames_of
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.memory.aliasing import operand_of
from torchopt._frontend.tensors import conform
from torchopt._frontend.values import UNSET, Abstract, DictCell, ListCell, Lost, Object, Ref, Refusal, VagueText

TYPE_BOUND = "torch.type_bound"


class Arguments:
    """Adds the flat arguments to `body`. `values` are the abstract arguments of the source function."""

    def __init__(self, ev: Evaluator, source: Op, body: Block, receiver: Abstract) -> None:
        self.ev = ev
        self.body = body
        self.attributes: list[dict[str, Any]] = []  # of each flat argument
        self.tensors: dict[Ref, Value] = {}  # the mutable ones, with their values on entry
        self.values: list[Abstract] = [] if receiver is None else [receiver]
        block, written = source.regions[0], list(source.attributes.get("arg_attrs", ()))
        structure = []
        for index, argument in list(enumerate(block.arguments))[len(self.values) :]:
            named = {each.name: each.attr for each in written[index]} if written else {}
            bound = named.pop(TYPE_BOUND, None)
            self.loc, self.named = block.argument_locs.get(argument), named
            self.what = f"argument {index - (receiver is not None)} of `{source.attributes['sym_name']}`"
            self.first = len(body.arguments)
            self.values.append(self._build(argument.type, None if bound is None else parse_type(str(bound.value))))
            structure.append(self._structure(self.values[-1], count(self.first)))
        self.structure = None if structure == list(range(len(structure))) else repr(tuple(structure))

    def _structure(self, value: Abstract, numbers: Any) -> Any:
        return tuple(self._structure(x, numbers) for x in value) if type(value) is tuple else value and next(numbers)

    def _build(self, declared: Type, bound: Type | None) -> Abstract:
        if declared.kind == "none":
            return None
        if declared.kind == "tuple":
            bounds = bound.params if bound is not None and bound.kind == "tuple" else [None] * len(declared.params)
            return tuple(self._build(item, item_bound) for item, item_bound in zip(declared.params, bounds))
        if declared.kind == "optional" and isinstance(bound, TensorType):
            declared = declared.params[0]
        type_: Type | None = declared
        if isinstance(declared, TensorType):
            type_ = self._tensor_type(declared, bound)
        elif (
            declared.kind in ("dict", "nn.Module", "union", "any") or "tensor" in declared.text.partition("!torch.")[2]
        ):
            message = f"{self.what} has the type {declared}, whose structure is not known"
            type_ = self._refuse(codes.MISSING_TYPE_BOUND, message, f"pass tensors, each with a `{TYPE_BOUND}`")
        if type_ is None:
            return self.ev.failures[-1]
        value = self.body.add_argument(type_)
        self.body.argument_locs[value] = self.loc
        self.attributes.append(self.named)
        if not (isinstance(declared, TensorType) and declared.mutable):
            return value
        ref = Ref(value, self.ev.heap.time)
        self.tensors[ref] = value
        return ref

    def _tensor_type(self, declared: TensorType, bound: Type | None) -> TensorType | None:
        if not isinstance(bound, TensorType):
            found = tensor_type(declared.shape_or_none, declared.dtype_or_none) if declared.mutable else declared
        elif (both := types.meet(declared, bound)) is None:
            message = f"{self.what} is bound to {bound.describe()}, but it is annotated as {declared.describe()}"
            return self._refuse(codes.STALE_ANNOTATION, message, "trace the model again with inputs like the bound")
        else:
            found = tensor_type(bound.shape, bound.dtype) if bound.complete and declared.mutable else both
        if found.complete:
            return found
        message = f"{self.what} has no known {'rank' if found.shape_or_none is None else 'dtype'}"
        advice = f"annotate it, as in `{{{TYPE_BOUND} = !torch.vtensor<[?,3],f32>}}`"
        return self._refuse(codes.MISSING_TYPE_BOUND, f"{message}: it needs a `{TYPE_BOUND}`", advice)

    def _refuse(self, code: str, message: str, advice: str) -> Any:
        saved = self.ev.loc
        self.ev.loc = self.loc if frames_of(self.loc) else saved
        self.ev.lose(Refusal(code, message, advice))
        self.ev.loc = saved
        return None


def flatten_results(ev: Evaluator, results: list[Abstract], declared: list[Type]) -> tuple[list[Operand], str | None]:
    """The flat results, and their structure as a Python literal of their positions, unless that is plain."""
    flat: list[Operand] = []

    def visit(value: Abstract) -> Any:
        content = value.content if type(value) in (ListCell, DictCell) else value
        if type(content) in (tuple, list):
            return type(content)(visit(item) for item in content)
        if type(content) is dict:
            return {key: visit(item) for key, item in content.items()}
        if content is None or content is UNSET or (isinstance(content, str) and type(content) is not VagueText):
            return str(content) if isinstance(content, str) else None
        try:
            if type(content) is Object:
                raise Refusal(codes.UNSUPPORTED_CONSTRUCT, "a module cannot be a result", "return its tensors")
            flat.append(operand_of(ev, content))
        except (Lost, Refusal) as problem:
            ev.failures.append(problem if isinstance(problem, Lost) else ev.lose(problem))
        return len(flat) - 1

    structure = [visit(conform(ev, value, type_, "the result")) for value, type_ in zip(results, declared)]
    if structure == list(range(len(structure))):
        return flat, None
    return flat, repr(structure[0] if len(structure) == 1 else tuple(structure))
