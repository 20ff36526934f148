"""The partial evaluator's core: runs a block on abstract values, and emits what must happen at run time."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from torchopt._core.analysis.bindings import Bindings
from torchopt._core.diagnostics import codes
from torchopt._core.facts.conditions import Facts
from torchopt._core.facts.tables import rows_starting
from torchopt._core.facts.types import Type
from torchopt._core.ir.graph import Block, Location, Op, Operand, Value, exact_key
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.dead_code import has_effects
from torchopt._frontend.heap import Heap, Region
from torchopt._frontend.values import Abstract, Cause, Cell, Lost, MaybeNone, Raises, Refusal

if TYPE_CHECKING:
    from torchopt._frontend.memory.objects import Attributes, Program

# Takes the op and its abstract operands. Returns its abstract result, or a sequence of them unless it has exactly one.
Handler = Callable[["Evaluator", Op, list[Abstract]], Abstract]
_H = TypeVar("_H", bound=Handler)

# The module of each handler, so that a run imports only those that it needs.
INDEX_PATH = os.path.join(os.path.dirname(__file__), "handlers.tsv")
HANDLERS: dict[str, Handler] = {}
_TAKES_LOST: set[Handler] = set()


def handles(*names: str, takes_lost: bool = False) -> Callable[[_H], _H]:
    """Registers a handler for ops named like `aten.len.t`, or for every overload of one named like `aten.len.*`.

    Unless it `takes_lost`, it is not called with a `Lost` operand: the op's results are lost with it.
    """

    def register(handler: _H) -> _H:
        HANDLERS.update((name if name.startswith("func.") else "torch." + name, handler) for name in names)
        if takes_lost:
            _TAKES_LOST.add(handler)
        return handler

    return register


def handler_named(op_name: str) -> Handler | None:
    """The handler of this overload, or else that of all the op's overloads."""
    for name in (op_name, ".".join(op_name.split(".")[:3]) + ".*"):
        for _, home in rows_starting(INDEX_PATH, name + "\t"):
            importlib.import_module(f"torchopt._frontend.{home}")
            return HANDLERS[name]
    return None


def load_handlers() -> None:
    for name, _ in rows_starting(INDEX_PATH):
        handler_named(name)


class Settings(NamedTuple):
    legal: set[str]
    refine: bool
    return_mutated_inputs: bool
    unroll_trips: int
    max_ops: int
    library: Program | None
    classify: Callable[[Op], Handler]  # the handler of an op that has none by name


class OutOfBudget(Exception):
    def __init__(self, op: Op, loc: Location, what: str) -> None:
        self.op = op
        self.loc = loc
        self.what = what


class Evaluator:
    """The state of evaluating one public function."""

    attributes: Attributes

    def __init__(self, program: Program, settings: Settings, entry: Block, function: Op) -> None:
        self.program = program
        self.settings = settings
        self.heap = Heap(entry)
        self.env: dict[Value, Abstract] = {}
        self.op = function  # the op being evaluated
        self.loc: Location = function.loc
        self.call_loc: Location = None
        self.active_calls: dict[Op, int] = {}
        self.steps_left = settings.max_ops
        self.failures: list[Lost] = []
        self.warnings: list[Cause] = []
        self.any_lost = False
        self.has_bool_items = False  # whether a `!torch.number` may be a bool
        self.unsure = False  # set once code was skipped; what goes wrong afterwards may be only a consequence
        self.last_write: dict[Cell, tuple[Op, Location]] = {}
        self.memo: dict[Any, Any] = {}  # facts about output values that hold everywhere
        self.facts = Facts(lambda region: region.visible)
        self.bindings = Bindings()
        self._handlers: dict[str, Handler] = {}
        self._scoped: dict[Any, tuple[Any, Region]] = {}

    def run_block(self, block: Block) -> list[Abstract]:
        """Evaluates the block, whose arguments are in `env` already, and returns its terminator's operands."""
        env, handlers, call_loc = self.env, self._handlers, self.call_loc
        last = block.terminator
        for op in block:
            if op is last:
                break
            self.op, self.loc = op, op.loc if call_loc is None else (op.loc, call_loc)
            self.steps_left -= 1
            if self.steps_left < 0:
                raise OutOfBudget(op, self.loc, "")
            args = [env[x] if type(x) is Value else self.look_up(x) if isinstance(x, list) else x for x in op.operands]
            handler = handlers.get(op.name) or self._handler_of(op)
            try:
                if self.any_lost and handler not in _TAKES_LOST:
                    raise_if_lost(args)
                found = handler(self, op, args)
                if len(op.results) == 1:
                    env[op.results[0]] = found
                elif op.results:
                    env.update(zip(op.results, found))
            except (Refusal, Lost) as problem:
                self._lose_results(op, problem, call_loc)
            except Raises as raised:
                if raised.op is None:
                    raised.op, raised.loc = op, self.loc
                raise
        return self.look_up(last.operands)

    def spend(self, steps: int) -> None:
        """Counts work against the budget that is not one op each, such as the items of a list."""
        self.steps_left -= steps
        if self.steps_left < 0:
            raise OutOfBudget(self.op, self.loc, "this op, with all before it,")

    def look_up(self, operands: list[Operand]) -> list[Abstract]:
        env = self.env
        return [env[x] if type(x) is Value else self.look_up(x) if isinstance(x, list) else x for x in operands]

    def _handler_of(self, op: Op) -> Handler:
        found = self._handlers[op.name] = handler_named(op.name) or self.settings.classify(op)
        return found

    def _lose_results(self, op: Op, problem: Refusal | Lost, call_loc: Location) -> None:
        self.op, self.loc = op, op.loc if call_loc is None else (op.loc, call_loc)
        problem.__traceback__ = None
        if isinstance(problem, Refusal):
            lost = self.lose(problem)
        else:
            lost = problem
            lost.cause.affected.update(op.results)
        if op.regions or has_effects(op):
            self.failures.append(lost)
            self.unsure |= bool(op.regions) or any(value.type.kind in ("list", "dict") for value in op.inputs())
        self.env.update(dict.fromkeys(op.results, lost))

    def lose(self, refusal: Refusal) -> Lost:
        """What stands for the current op's result. The refusal becomes an error, now or once that is needed."""
        self.any_lost = True
        if self.unsure and refusal.code != codes.UNKNOWN_OPERATOR:
            return self.failures[0]
        lost = Lost(Cause(refusal, self.op, self.loc))
        if not refusal.deferred:
            self.failures.append(lost)
        return lost

    def warn(self, code: str, message: str, help: str) -> None:
        self.warnings.append(Cause(Refusal(code, message, help), self.op, self.loc))

    def emit(self, name: str, operands: list[Operand], type_: Type) -> Value:
        """Appends an op with one result to the output."""
        return self.heap.region.block.insert(Op(name, operands, (type_,), self.loc)).results[0]

    def emit_once(self, name: str, operands: list[Operand], type_: Type) -> Value:
        """Like `emit`, but reuses an equal op that is in scope, so that equal scalars are one `Value`."""
        key = (name, *(x if type(x) is Value else exact_key(x) for x in operands))
        found: Value | None = self.recall(key)
        return self.remember(key, self.emit(name, operands, type_)) if found is None else found

    def emit_op(
        self,
        name: str,
        operands: list[Operand],
        types: Sequence[Type],
        attributes: dict[str, Any] | None = None,
        regions: Sequence[Block] = (),
    ) -> Op:
        return self.heap.region.block.insert(Op(name, operands, types, self.loc, attributes, regions))

    def builder(self) -> Builder:
        return Builder(self.program.context, self.heap.region.block, self.loc)

    def cast(self, value: Value, type_: Type) -> Value:
        return value if value.type is type_.plain else self.emit("torch.tensor_static_info_cast", [value], type_)

    def remember(self, key: Any, fact: Any) -> Any:
        """Keeps a fact for as long as the current region is in scope."""
        self._scoped[key] = (fact, self.heap.region)
        return fact

    def recall(self, key: Any) -> Any:
        found = self._scoped.get(key)
        return found[0] if found is not None and found[1].visible else None


def raise_if_lost(values: Sequence[Abstract]) -> None:
    unwrapped = (value.lost if type(value) is MaybeNone else value for value in values)
    lost = list(dict.fromkeys(value for value in unwrapped if type(value) is Lost))
    if lost:
        raise lost[0] if len(lost) == 1 else Lost(lost[0].cause, lost)
