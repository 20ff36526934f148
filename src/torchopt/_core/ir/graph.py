"""The graph that our passes edit: MLIR ops as Python objects.

Torch constants and lists that nothing mutates are not ops here. They stand in `Op.operands` as Python values, so
`torch.aten.permute` has the operands `[x, [1, 0]]`. No edit can reach native memory, so misuse raises `IRError`.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from torchopt._core.facts import types
from torchopt._core.facts.schemas import family_of, find_schema
from torchopt._core.facts.types import TensorType, Type

# A Value, None, a bool, int, float, str or Device, or a list of operands.
Operand = Any
# A native location, or a pair of a location and the location of the call that led there.
Location = Any


class IRError(Exception):
    """An edit that would leave the graph broken."""


class Device(str):
    """A constant device operand."""


class Attr(str):
    """An attribute in MLIR's syntax. A plain `str` in `Op.attributes` is a string attribute."""


class TypedList(list[Any]):
    """A list operand whose type does not follow from its items."""

    def __init__(self, items: Iterable[Operand], type: Type) -> None:
        super().__init__(items)
        self.type = type


class Value:
    """A result of an op, or an argument of a block (then `producer` is None)."""

    __slots__ = ("_is_variable", "_users", "producer", "symbolic", "type")

    def __init__(self, type: Type, producer: Op | None = None) -> None:
        self.type = type.plain
        self.symbolic: Any = type.symbolic  # an int's size, or a tensor's sized type; see `_core/analysis/inference.py`
        self.producer = producer
        self._users: dict[Op, None] = {}
        self._is_variable = False  # True once it was found to be no constant, which saves the search next time

    @property
    def users(self) -> list[Op]:
        return list(self._users)

    @property
    def has_users(self) -> bool:
        return bool(self._users)

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise IRError(f"expected a tensor, not a value of type {self.type}")
        return self.type

    def replace_uses(self, new: Operand) -> None:
        for user in list(self._users):
            if not (isinstance(new, Value) and user is new.producer):
                user.set_operands(substituted(user.operands, {self: new}))

    def __repr__(self) -> str:
        return f"<{self.producer.name if self.producer else 'argument'}: {self.type}>"


class Op:
    """An operation. `torch.operator "ns.name"` is called `torch.ns.name` here, and `operator` keeps its spelling."""

    __slots__ = (
        "attributes", "block", "loc", "name", "native", "next", "operands", "operator", "previous", "regions", "results"
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        operands: list[Operand],
        result_types: Sequence[Type],
        loc: Location,
        attributes: dict[str, Any] | None = None,
        regions: Sequence[Block] = (),
    ) -> None:
        self.name = name
        self.operands = operands  # change them through `set_operands`
        self.results: list[Value] = []
        for type_ in result_types:  # this runs for every op, and a comprehension would cost a call
            self.results.append(Value(type_, self))
        self.loc = loc
        self.attributes = {} if attributes is None else attributes
        self.regions = regions
        self.operator: str | None = None
        self.native: Any = None  # set for a class, or a function that the graph cannot mirror; copied as it is
        self.block: Block | None = None
        self.previous: Op | None = None
        self.next: Op | None = None
        for region in regions:
            region.parent = self
        if operands:
            _add_user(operands, self)

    @property
    def result(self) -> Value:
        if len(self.results) != 1:
            raise IRError(f"{self.name} has {len(self.results)} results, not one")
        return self.results[0]

    @property
    def family(self) -> str:
        """The name without `torch.` and without the overload, such as `aten.add`."""
        return family_of(self.name)

    def __getattr__(self, name: str) -> Any:
        """An operand, by its name in the op's schema."""
        schema = None if name.startswith("_") or name == "name" else find_schema(self.name)
        for parameter, operand in zip(schema.parameters if schema else (), self.operands if schema else ()):
            if parameter.name == name:
                return operand
        raise AttributeError(f"the op has no attribute or operand `{name}`")

    @property
    def parent(self) -> Op | None:
        return self.block.parent if self.block else None

    def inputs(self) -> list[Value]:
        """The values among the operands, those inside lists included."""
        return values_in(self.operands)

    def set_operands(self, operands: list[Operand]) -> None:
        self.require_live()
        _remove_user(self.operands, self)
        self.operands = operands
        _add_user(operands, self)

    def require_live(self) -> Block:
        if self.block is None:
            raise IRError(f"this {self.name} is stale: it was erased, or a library pass has run since it was found")
        return self.block

    def erase(self) -> None:
        for result in self.results:
            if result._users and self.require_live():
                raise IRError(f"cannot erase {self.name}: {next(iter(result._users)).name} still uses its result")
        self.detach()
        _remove_user(self.operands, self)
        for op in self.walk() if self.regions else ():
            op.block = None
            _remove_user(op.operands, op)

    def detach(self) -> None:
        """Takes the op out of its block, to be inserted elsewhere."""
        block, previous, following = self.block or self.require_live(), self.previous, self.next
        if previous is None:
            block.first = following
        else:
            previous.next = following
        if following is None:
            block.last = previous
        else:
            following.previous = previous
        self.block = self.previous = self.next = None

    def walk(self) -> list[Op]:
        """Every op nested in this one, in order, each before the ops in its regions."""
        found: list[Op] = []
        for region in self.regions:
            op = region.first
            while op is not None:
                found.append(op)
                if op.regions:
                    found += op.walk()
                op = op.next
        return found

    def __repr__(self) -> str:
        return f"<{self.name} {self.operands} -> {[result.type for result in self.results]}>"


class Block:
    """The single block of a region. One with no ops and no arguments stands for an empty region."""

    __slots__ = ("argument_locs", "arguments", "first", "last", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type_) for type_ in argument_types]
        self.argument_locs: dict[Value, Location] = {}  # an argument without one takes its op's
        self.first: Op | None = None
        self.last: Op | None = None
        self.parent: Op | None = None

    def __iter__(self) -> Iterator[Op]:
        """Iterates over a copy, so the block may be edited meanwhile."""
        ops, op = [], self.first
        while op is not None:
            ops.append(op)
            op = op.next
        return iter(ops)

    @property
    def terminator(self) -> Op:
        if self.last is None:
            raise IRError("the block is empty")
        return self.last

    def add_argument(self, type: Type) -> Value:
        self.arguments.append(Value(type))
        return self.arguments[-1]

    def insert(self, op: Op, before: Op | None = None) -> Op:
        """Puts `op` in front of `before`, or at the end."""
        if op.block is not None:
            raise IRError(f"{op.name} is in a block already")
        if before is None:
            previous, self.last = self.last, op
        elif (before.block or before.require_live()) is self:
            previous, before.previous = before.previous, op
        else:
            raise IRError(f"{before.name} is in another block")
        if previous:
            previous.next = op
        else:
            self.first = op
        op.block, op.previous, op.next = self, previous, before
        return op


def values_in(operands: Iterable[Operand]) -> list[Value]:
    found = []
    for operand in operands:
        if type(operand) is Value:
            found.append(operand)
        elif isinstance(operand, list):
            found += values_in(operand)
    return found


def exact_key(operand: Operand) -> Hashable:
    """Equal only for equal bits. `==` takes 1 for 1.0 and 0.0 for -0.0, and `repr` hides a NaN's sign."""
    text = repr(operand)
    if "nan" not in text:
        return text
    if isinstance(operand, float | complex):
        return text, struct.pack("dd", operand.real, operand.imag)
    return tuple(map(exact_key, operand)) if isinstance(operand, list | tuple) else text


_CONSTANT_TYPES = {
    int: types.INT, float: types.FLOAT, bool: types.BOOL, type(None): types.NONE, str: types.STR, Device: types.DEVICE
}  # fmt: skip
INT_LIST = types.container_type("list", types.INT)


def type_of(operand: Operand) -> Type:
    """The MLIR type of any operand."""
    kind = type(operand)
    if kind is Value or kind is TypedList:
        return operand.type
    if kind is list:
        return _list_type(operand)
    if kind not in _CONSTANT_TYPES:
        raise IRError(f"a {kind.__name__} cannot be an operand")
    return _CONSTANT_TYPES[kind]


def _list_type(items: list[Operand]) -> Type:
    if set(map(type, items)) <= {int} or (found := set(map(type_of, items))) == {types.INT}:
        return INT_LIST
    present = {types.UNKNOWN_TENSOR if t.kind == "tensor" else t for t in found if t is not types.NONE}
    element = types.NUMBER if len(present) > 1 else next(iter(present), types.UNKNOWN_TENSOR)
    return types.container_type("list", types.container_type("optional", element) if types.NONE in found else element)


def _add_user(operands: list[Operand], user: Op) -> None:
    for operand in operands:
        kind = type(operand)
        if kind is Value:
            operand._users[user] = None
        elif kind is list or kind is TypedList:
            _add_user(operand, user)


def _remove_user(operands: list[Operand], user: Op) -> None:
    for operand in operands:
        kind = type(operand)
        if kind is Value:
            operand._users.pop(user, None)
        elif kind is list or kind is TypedList:
            _remove_user(operand, user)


def substituted(operands: list[Operand], values: Mapping[Value, Operand]) -> list[Operand]:
    found = []
    for operand in operands:
        if type(operand) is Value:
            operand = values.get(operand, operand)
        elif type(operand) is list:
            operand = substituted(operand, values)
        elif type(operand) is TypedList:
            operand = TypedList(substituted(operand, values), operand.type)
        found.append(operand)
    return found
