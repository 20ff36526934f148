"""Mirrors native MLIR as a graph. Every op of the input passes through here, so each call into the bindings counts."""

from __future__ import annotations

from functools import cache
from typing import Any

from torchopt._facts.types import Type, parse_type
from torchopt._ir.bindings import ir
from torchopt._ir.graph import Block, Device, IRError, Op, Operand, TypedList, type_of

_SCALAR_CONSTANTS = frozenset(f"torch.constant.{kind}" for kind in ("int", "float", "bool"))
_LIST_READERS = ("torch.aten.", "torch.prims.", "torch.prim.min.", "torch.prim.max.", "torch.prim.ListUnpack")
# Ops that change a list operand, or keep it where something else could.
_LIST_WRITERS = frozenset(
    "append insert _set_item sort extend pop clear reverse remove Delete add_ mul_ setdefault".split()
)
_NO_REGIONS = tuple("torch." + start for start in ("aten.", "tensor", "vtensor", "slot", "prim.Get", "prim.Call"))


class _CannotMirror(Exception):
    pass


def read_graph(native: Any) -> Op:
    """The graph of a native op, usually a module."""
    try:
        return _Reader().read_op(native.operation, native.operation.name)
    except _CannotMirror as error:
        raise IRError(f"Python passes cannot edit this IR: it {error}") from None


def read_methods(class_type: Op) -> list[dict[str, Any]]:
    """The attributes of each `torch.method` of a class. The graph does not mirror the body of a class."""
    members = [view.operation for view in class_type.native.regions[0].blocks[0]]
    return [_read_attributes(member.attributes) for member in members if member.name == "torch.method"]


class _Types(dict[Any, Type]):
    def __missing__(self, native: Any) -> Type:
        found = self[native] = parse_type(str(native))
        return found


class _Reader:
    def __init__(self) -> None:
        self.values: dict[Any, Operand] = {}
        self.types = _Types()

    def read_block(self, native: Any, in_module: bool) -> Block:
        values, block = self.values, Block()
        for argument in native.arguments:
            value = values[argument] = block.add_argument(self.types[argument.type])
            block.argument_locs[value] = argument.location
        for view in native:
            op = view.operation
            name = op.name
            if name in _SCALAR_CONSTANTS:
                values[op.result] = op.attributes["value"].value
            elif name == "torch.constant.none":
                values[op.result] = None
            elif name == "torch.prim.ListConstruct" and self.read_list(op):
                pass
            elif name in ("torch.constant.str", "torch.constant.device"):
                text = op.attributes["value"].value_bytes.decode(errors="surrogateescape")
                values[op.result] = text if name == "torch.constant.str" else Device(text)
            elif in_module and name in ("func.func", "torch.class_type"):
                block.insert(self.read_symbol(op, name))
            else:
                block.insert(self.read_op(op, name))
        return block

    def read_list(self, native: Any) -> bool:
        """Stands a Python list in for the op's result, if nothing can mutate it."""
        result = native.result
        for use in result.uses:
            user = use.owner.operation
            if not _only_reads_lists(
                user.attributes["name"].value if (name := user.name) == "torch.operator" else name
            ):
                return False
        items, type_ = self.read_operands(native), self.types[result.type]
        if type_.params[0].kind in ("list", "dict"):
            return False
        self.values[result] = items if type_of(items) is type_ else TypedList(items, type_)
        return True

    def read_symbol(self, native: Any, name: str) -> Op:
        try:
            if name == "func.func" and len(native.regions[0].blocks):
                return self.read_op(native, name)
        except _CannotMirror:
            pass
        op = Op(name, [], (), native.location, _read_attributes(native.attributes))
        op.native = native
        return op

    def read_operands(self, native: Any) -> list[Operand]:
        try:
            return list(map(self.values.__getitem__, native.operands))
        except KeyError:
            raise _CannotMirror("uses a value before its definition") from None

    def read_op(self, native: Any, name: str) -> Op:
        attributes, results = native.attributes, list(native.results)
        op = Op(
            name,
            self.read_operands(native),
            (self.types[results[0].type],) if len(results) == 1 else [self.types[result.type] for result in results],
            native.location,
            _read_attributes(attributes) if len(attributes) else None,
            () if name.startswith(_NO_REGIONS) else self.read_regions(native.regions, name),
        )
        if len(results) == 1:
            self.values[results[0]] = op.results[0]
        elif results:
            self.values.update(zip(results, op.results))
        if name == "torch.operator":
            op.operator = str(op.attributes.pop("name"))
            op.name = "torch." + op.operator.removeprefix("torch.")
        return op

    def read_regions(self, regions: Any, name: str) -> list[Block]:
        found = []
        for index in range(len(regions)):
            blocks = regions[index].blocks
            if len(blocks) > 1:
                raise _CannotMirror("has a region of several blocks")
            found.append(self.read_block(blocks[0], name == "builtin.module") if len(blocks) else Block())
        return found


def _read_attributes(attributes: Any) -> dict[str, Any]:
    found = {}
    for index in range(len(attributes)):
        named = attributes[index]
        attribute = named.attr
        if type(attribute) is ir.StringAttr:
            attribute = attribute.value_bytes.decode(errors="surrogateescape")
        found[named.name] = attribute
    return found


@cache
def _only_reads_lists(user: str) -> bool:
    """`user` is an op's name, or the name in a `torch.operator`."""
    name = user if user.startswith("torch.") else "torch." + user
    return name.startswith(_LIST_READERS) and name.split(".")[2] not in _LIST_WRITERS
