"""Module state: attributes that are both written and read become trailing arguments and results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from torchopt._core.diagnostics import codes
from torchopt._core.facts import types
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.graph import Block, Op, Operand, Value
from torchopt._frontend.control.branches import branch, require
from torchopt._frontend.evaluator import Evaluator
from torchopt._frontend.folding.queries import as_tensor, scalar_of
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.memory import layouts
from torchopt._frontend.memory.aliasing import current, root_of
from torchopt._frontend.memory.objects import Program, StateKey
from torchopt._frontend.values import Abstract, Cell, Lost, Ref, Refusal, Slot


class State:
    """What all public functions have shown about the attributes. They are evaluated again whenever it grows."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.types: dict[StateKey, list[TensorType]] = {}  # of each state's tensors, which carry scalars as rank 0
        self.stored: dict[StateKey, None] = {}
        self.loaded: set[StateKey] = set()
        self.strided: set[StateKey] = set()  # attributes that are not contiguous in every call
        # Attributes that start as None or `torch.empty(0)`, with the type of what they hold later. Their state is that
        # tensor and a flag that says whether it has been set.
        self.late: dict[StateKey, TensorType] = {}
        self.changed = False

    def names(self) -> list[str]:
        paths, found = self.program.paths, []
        for key, leaves in self.types.items():
            if isinstance(key, Op):
                slot = next((user for user in key.result.users if user.name == "torch.slot"), None)
                key = (slot.parent or key, slot.attributes["name"]) if slot else (key, "tensor")
            name = paths.get(key[0], "") + key[1]
            found += [name] if len(leaves) == 1 else [f"{name}.{at}" for at in range(len(leaves))]
        return found

    def initial_values(self, ev: Evaluator) -> list[Value]:
        """The starting values, for an evaluator that has been given no state."""
        found = []
        for key, leaves in self.types.items():
            values = _leaves(self._start(ev, key))
            found += [ev.cast(as_tensor(ev, value), type_) for value, type_ in zip(values, leaves)]
        return found

    def enter(self, ev: Evaluator, body: Block) -> None:
        """Adds the trailing arguments, and makes the attributes refer to them."""
        arguments = {key: [body.add_argument(type_) for type_ in leaves] for key, leaves in self.types.items()}
        for key, values in arguments.items():
            if isinstance(key, Op):
                ev.attributes.define_tensor(key, values[0])
        for key, values in arguments.items():
            if not isinstance(key, Op):
                ev.attributes.define_slot(*key, _rebuilt(ev, self._start(ev, key), iter(values)))
            for tensor in _tensors(_cell(ev, key).content) if key in self.strided else ():
                tensor.layout = layouts.UNKNOWN

    def run(self, ev: Evaluator, source: Block) -> list[Abstract]:
        """Evaluates a function's body: once as it is before the late attributes are set, and once as it is after."""
        if not self.late:
            return ev.run_block(source)
        entered = {key: _cell(ev, key).content for key in self.late}
        first, *others = [flag for _, flag in entered.values()]

        def side(is_set: bool) -> list[Abstract]:
            for flag in others:
                message = "of the attributes that start empty, some have been set and others have not"
                require(ev, flag if is_set else compute(ev, "__not__", flag), message)
            for key, (tensor, _) in entered.items():
                ev.heap.set(_cell(ev, key), tensor if is_set else _initial(ev, key))
            results = ev.run_block(source)
            for key, (tensor, _) in entered.items():
                slot = _cell(ev, key)
                ev.heap.set(slot, (tensor, False) if _is_absent(slot.content) else (slot.content, True))
            return results

        return branch(ev, first, lambda: side(True), lambda: side(False))

    def _start(self, ev: Evaluator, key: StateKey) -> Abstract:
        """What the state is before the first call."""
        if key not in self.late:
            return _initial(ev, key)
        type_ = self.late[key]
        return Ref(ev.builder().zeros([size or 0 for size in type_.shape], dtype=type_.dtype).value, 0), False

    def _is_set_late(self, ev: Evaluator, key: StateKey) -> bool:
        """An empty vector that only grows is ordinary state."""
        start, end = _initial(ev, key), _cell(ev, key).content
        if isinstance(key, Op) or not _is_absent(start) or type(end) is not Ref:
            return False
        return start is None or not types.join(start.type, current(end).type).complete

    def leave(self, ev: Evaluator) -> list[Operand]:
        """Notes what the function wrote and read, and returns the trailing results."""
        attributes, known = ev.attributes, list(self.types)
        self.loaded.update(attributes.keys[slot] for slot in attributes.loaded if slot in attributes.keys)
        for cell in [cell for cell in ev.last_write if cell in attributes.keys]:
            if cell.content is attributes.initial[cell] and type(cell) in (Slot, Ref):
                continue
            if type(cell) not in (Slot, Ref):
                raise _refuse(ev, cell, "changes a list or dict that belongs to a module")
            self.stored[attributes.keys[cell]] = None
        for cell, key in list(attributes.keys.items()):
            if type(cell) is Ref and type(cell.content) is Lost:
                self.stored[key] = None
        for key in self.stored:
            if key not in self.types and (isinstance(key, Op) or key in self.loaded):
                if self._is_set_late(ev, key):
                    self.late[key] = current(_cell(ev, key).content).type
                self.types[key] = [as_tensor(ev, leaf).tensor_type for leaf in self._checked_leaves(ev, key)]
                self.changed = True
        self._check_aliases(ev, known)
        for key in known:
            if not isinstance(key, Op):
                self._note_layouts(ev, key)
        return [value for key in known for value in self._final_values(ev, key)]

    def _note_layouts(self, ev: Evaluator, key: StateKey) -> None:
        """An attribute that is assigned may hold a tensor with other strides in each call."""
        slot = _cell(ev, key)
        held = _tensors(_initial(ev, key)) + _tensors(slot.content)
        if key not in self.strided and not all(layouts.layout_of(tensor).contiguous for tensor in held):
            self.strided.add(key)
            self.changed = True
        is_written = any(tensor in ev.last_write for tensor in _tensors(ev.attributes.initial[slot]))
        if is_written and any(layouts.may_overlap(x) or layouts.repeated_dims(root_of(x)) for x in held):
            raise _refuse(ev, slot, "replaces an attribute that is written in place and sometimes expanded")

    def _checked_leaves(self, ev: Evaluator, key: StateKey) -> list[Abstract]:
        leaves = _leaves(self._start(ev, key))
        if not all(type(leaf) in (Ref, Value, int, float, bool) for leaf in leaves):
            raise _refuse(ev, _cell(ev, key), "sets an attribute that does not start as tensors or numbers")
        return leaves

    def _final_values(self, ev: Evaluator, key: StateKey) -> list[Value]:
        cell, known = _cell(ev, key), self.types[key]
        leaves = _leaves(cell if type(cell) is Ref else cell.content)
        values = [as_tensor(ev, leaf) for leaf in leaves if leaf is not None and not isinstance(leaf, str)]
        joined = [types.join(value.tensor_type, type_) for value, type_ in zip(values, known)]
        if len(values) != len(known) or not all(type_.complete for type_ in joined):
            shown = [
                ", ".join(t.describe() for t in side) or "no tensor"
                for side in (known, [v.tensor_type for v in values])
            ]
            raise _refuse(ev, cell, f"changes an attribute from {shown[0]} to {shown[1]}")
        if joined != known:
            self.types[key], self.changed = joined, True
        return [ev.cast(value, type_) for value, type_ in zip(values, joined)]

    def _check_aliases(self, ev: Evaluator, keys: list[StateKey]) -> None:
        """Between calls each state is a tensor of its own, which is wrong if attributes share one that is written."""
        slots = [_cell(ev, key) for key in keys if not isinstance(key, Op)]
        owned = {cell for cell in ev.attributes.keys if type(cell) is Ref}
        entered = {tensor for slot in slots for tensor in _tensors(ev.attributes.initial[slot])}
        if not any(cell in ev.last_write for cell in owned | entered):
            return
        for slot in slots:
            key = ev.attributes.keys[slot]
            assert not isinstance(key, Op)
            start = self.program.initial_value(*key)
            starts_shared = type(start) is Value and len(start.users) > 1
            for leaf in _leaves(slot.content):
                identities = root_of(current(leaf)).identities() if type(leaf) is Ref else frozenset()
                if starts_shared or identities & owned:
                    raise _refuse(ev, slot, "lets attributes share a tensor, while one is also written in place")
                owned |= identities  # type: ignore[arg-type]


def require_same_shapes(
    ev: Evaluator, names: Sequence[Any], values: Sequence[Abstract], declared: Sequence[Type]
) -> None:
    """An exported program brings its state as its last results. Each must fit the argument of the next call."""
    for name, value, before in zip(reversed(names), reversed(values), reversed(declared)):
        if type(value) is Value and isinstance(before, TensorType) and types.meet(value.tensor_type, before) is None:
            ev.loc = value.producer.loc if value.producer else ev.loc
            name = getattr(name, "value", name)  # a list that was parsed holds native attributes
            change = f"from {before.describe()} to {value.tensor_type.describe()}"
            message = f"each call changes the shape of `{name}`, {change}, which state cannot express"
            raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "use the op without the trailing underscore")


def _refuse(ev: Evaluator, cell: Cell, what: str) -> Lost:
    ev.op, ev.loc = ev.last_write.get(cell, (ev.op, ev.loc))
    advice = "keep state in tensors of one rank and dtype, each with an attribute of its own"
    return ev.lose(Refusal(codes.UNSUPPORTED_CONSTRUCT, f"`{ev.op.name}` {what}, which state cannot express", advice))


def _cell(ev: Evaluator, key: StateKey) -> Cell:
    return ev.attributes.value(key.result) if isinstance(key, Op) else ev.attributes.slot(*key)


def _initial(ev: Evaluator, key: StateKey) -> Abstract:
    return ev.attributes.value(key.result if isinstance(key, Op) else ev.program.initial_value(*key))


def _is_absent(value: Abstract) -> bool:
    return value is None or (type(value) is Ref and current(value).type.shape == (0,))


def _leaves(value: Abstract) -> list[Abstract]:
    return [leaf for item in value for leaf in _leaves(item)] if type(value) is tuple else [value]


def _tensors(value: Abstract) -> list[Ref]:
    return [current(leaf) for leaf in _leaves(value) if type(leaf) is Ref]


def _rebuilt(ev: Evaluator, like: Abstract, values: Iterator[Value]) -> Abstract:
    if type(like) is tuple:
        return tuple(_rebuilt(ev, item, values) for item in like)
    value = next(values)
    return Ref(value, 0) if type(like) is Ref else value if type(like) is Value else scalar_of(ev, value)
