"""Takes a loop out of a loop, and a branch out of a branch, because MLIR's `tosa-to-scf` cannot lower them there.
With profiles, it flattens only a nest that is deeper than a level allows.

Such a nest is cut into straight steps. A counter says which step is next, each step becomes a branch on it, and if
the nest has a loop, one loop runs them all.
"""

from __future__ import annotations

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.tosa.types import DEEPEST_NEST
from torchopt._core.facts.dtypes import BOOL, INT32
from torchopt._core.facts.types import Type, parse_type
from torchopt._core.ir.graph import Attr, Block, Op, Value

_IF, _WHILE = "tosa.cond_if", "tosa.while_loop"
_CONSTANTS = ("tosa.const", "tosa.const_shape")


class _Step:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.assigns: dict[Value, Value] = {}
        self.condition: Value | None = None
        self.following: list[int] = []  # with a condition, the step for true and the step for false

    def reads(self) -> list[Value]:
        last = [] if self.condition is None else [self.condition]
        return [*(value for op in self.ops for value in op.operands), *self.assigns.values(), *last]


def repeats_a_kind(op: Op) -> bool:
    outers = [outer for outer in (op, *op.walk()) if outer.name in (_IF, _WHILE)]
    return op in outers and any(inner.name == outer.name for outer in outers for inner in outer.walk())


def is_too_deep(op: Op, room: int = DEEPEST_NEST) -> bool:
    inners = (inner for region in op.regions for inner in region)
    return op.name in (_IF, _WHILE) and (room == 1 or any(is_too_deep(inner, room - 1) for inner in inners))


def unnest(root: Op, emit: Emitter) -> None:
    """Replaces `root`, in front of which the emitter inserts."""
    nest = root.walk()
    loops = any(op.name == _WHILE for op in [root, *nest])
    for op in nest:
        if op.name in _CONSTANTS:
            op.detach()
            root.require_live().insert(op, root)
    results = root.regions[0].arguments if root.name == _WHILE else root.results
    steps = [_Step()]
    _cut(root, steps)
    done = len(steps) - 1  # the last step is empty
    defined_in = {value: step for step in steps for op in step.ops for value in op.results}
    shared = [value for step in steps for value in step.reads() if defined_in.get(value, step) is not step]
    variables = list(dict.fromkeys([*shared, *(value for step in steps for value in step.assigns)]))

    def run_steps(counter: Value, *values: Value) -> list[Value]:
        state = dict(zip(variables, values))
        for number, step in enumerate(steps[:done]):
            written = [value for value in variables if value in step.assigns or defined_in.get(value) is step]
            counter, *new = _emit_step(emit, step, number, counter, state, written)
            state.update(zip(written, new))
        return [counter, *state.values()]

    initial = [emit.value_of(emit.array(0, INT32)), *(_placeholder(emit, value.type) for value in variables)]
    if loops:
        types = [value.type for value in initial]
        with emit.builder.inside(Block(types)) as test:
            emit.builder.create(emit.terminator, emit.values([_counter(emit, test.arguments[0]) < done]))
        with emit.builder.inside(Block(types)) as body:
            emit.builder.create(emit.terminator, run_steps(*body.arguments))
        final = emit.builder.create(_WHILE, initial, types, None, [test, body]).results
    else:
        final = run_steps(*initial)
    for old, variable in zip(root.results, results):
        old.replace_uses(final[1 + variables.index(variable)])
    root.erase()


def _cut(op: Op, steps: list[_Step]) -> None:
    """Adds the op to the last step, or if it has regions, adds steps for them and one for what follows."""
    before = steps[-1]
    if not op.regions:
        before.ops.append(op)
    elif op.name == _IF:
        before.condition, ends = op.operands[0], []
        for block in op.regions:
            before.following.append(len(steps))
            ends.append(_cut_block(block, steps))
            ends[-1].assigns = dict(zip(op.results, block.terminator.operands))
        for end in ends:
            end.following = [len(steps)]
        steps.append(_Step())
    else:
        test, body = op.regions
        for variable, inside, after in zip(test.arguments, body.arguments, op.results):
            inside.replace_uses(variable)
            if op.parent is not None and op.parent.name != "func.func":
                after.replace_uses(variable)
        before.assigns, before.following = dict(zip(test.arguments, op.operands)), [len(steps)]
        decision = _cut_block(test, steps)
        decision.condition, decision.following = test.terminator.operands[0], [len(steps)]
        last = _cut_block(body, steps)
        last.assigns, last.following = dict(zip(test.arguments, body.terminator.operands)), before.following
        decision.following.append(len(steps))
        steps.append(_Step())


def _cut_block(block: Block, steps: list[_Step]) -> _Step:
    steps.append(_Step())
    for op in list(block)[:-1]:
        _cut(op, steps)
    return steps[-1]


def _emit_step(
    emit: Emitter, step: _Step, number: int, counter: Value, state: dict[Value, Value], written: list[Value]
) -> list[Value]:
    """The counter and the `written` variables, after the step has run or been skipped."""
    own = {value for op in step.ops for value in op.results}

    def current(value: Value) -> Value:
        return value if value in own else state.get(value, value)

    unchanged = [counter, *(state[value] for value in written)]
    with emit.builder.inside(Block()) as run:
        for op in step.ops:
            op.set_operands(list(map(current, op.operands)))
            op.detach()
            run.insert(op)
        following = emit.array(step.following[0], INT32)
        if step.condition is not None:
            following = emit.wrap(current(step.condition), (), BOOL).where(following, step.following[1])
        new = [current(step.assigns.get(value, value)) for value in written]
        emit.builder.create(emit.terminator, [emit.value_of(following), *new])
    with emit.builder.inside(Block()) as skip:
        emit.builder.create(emit.terminator, unchanged)
    is_next = emit.value_of(_counter(emit, counter).eq(number))
    return emit.builder.create(_IF, [is_next], [value.type for value in unchanged], None, [run, skip]).results


def _counter(emit: Emitter, value: Value) -> Array:
    return emit.wrap(value, (), INT32)


def _placeholder(emit: Emitter, type_: Type) -> Value:
    """Any value of this type, for a variable that has not been set yet."""
    static = parse_type(type_.text.replace("?", "1"))
    zero = "0.0" if "f" in type_.text else "false" if type_.text.endswith("i1>") else "0"
    value = emit.builder.create("tosa.const", [], [static], {"values": Attr(f"dense<{zero}> : {static}")}).result
    return value if static is type_ else emit.builder.create("tensor.cast", [value], [type_]).result
