"""Mirrors native MLIR as a graph."""

from __future__ import annotations

from typing import Any

from torchopt._facts.types import Type, parse_type
from torchopt._ir.bindings import ir
from torchopt._ir.graph import Block, Device, IRError, Op, Operand, TypedList, Value, type_of

_SCALAR_CONSTANTS = frozenset(f"torch.constant.{kind}" for kind in ("int", "float", "bool"))
_LIST_READERS = ("torch.aten.", "torch.prims.", "torch.prim.min.", "torch.prim.max.", "torch.prim.ListUnpack")
# Ops that change a list operand, or keep it where something else could.
_LIST_WRITERS = frozenset(
    "torch.aten." + name.partition(".")[0]
    for name in (
        "append",
        "insert",
        "_set_item",
        "sort",
        "extend",
        "pop",
        "clear",
        "reverse",
        "remove",
        "Delete",
        "add_",
    )
)


class _CannotMirror(Exception):
    pass


def read_graph(native: Any) -> Op:
    """The graph of a native op, usually a module."""
    reader = _Reader()
    try:
        return reader.read_root(native.operation)
    except _CannotMirror as error:
        raise IRError(f"Python passes cannot edit this IR: it {error}") from None


class _Reader:
    def __init__(self) -> None:
        self.values: dict[Any, Operand] = {}
        self.types: dict[Any, Type] = {}
        self.lists: list[Op] = []

    def read_root(self, native: Any) -> Op:
        root = self.read_op(native, native.name)
        for op in reversed(self.lists):
            if all(map(_only_reads_lists, op.result._users)) and op.result._users:
                _inline_list(op)
        return root

    def read_type(self, native: Any) -> Type:
        found = self.types.get(native)
        if found is None:
            found = self.types[native] = parse_type(str(native))
        return found

    def read_block(self, native: Any, in_module: bool) -> Block:
        values, block = self.values, Block()
        for argument in native.arguments:
            value = values[argument] = block.add_argument(self.read_type(argument.type))
            block.argument_locs[value] = argument.location
        for view in native:
            op = view.operation
            name = op.name
            if name in _SCALAR_CONSTANTS:
                values[op.result] = op.attributes["value"].value
            elif name == "torch.constant.none":
                values[op.result] = None
            elif name in ("torch.constant.str", "torch.constant.device"):
                text = op.attributes["value"].value_bytes.decode(errors="surrogateescape")
                values[op.result] = text if name == "torch.constant.str" else Device(text)
            elif in_module and name == "func.func":
                block.insert(self.read_function(op))
            else:
                block.insert(self.read_op(op, name))
        return block

    def read_function(self, native: Any) -> Op:
        lists = len(self.lists)
        try:
            if len(native.regions[0].blocks):
                return self.read_op(native, "func.func")
        except _CannotMirror:
            del self.lists[lists:]
        op = Op("func.func", [], (), native.location, _read_attributes(native.attributes))
        op.native = native
        return op

    def read_op(self, native: Any, name: str) -> Op:
        values, read_type = self.values, self.read_type
        # Indexing is faster than iterating, which ends with a C++ exception.
        inputs, outputs, attributes = native.operands, native.results, native.attributes
        try:
            operands = [values[inputs[i]] for i in range(len(inputs))]
        except KeyError:
            raise _CannotMirror("uses a value before its definition") from None
        results = [outputs[i] for i in range(len(outputs))]
        op = Op(
            name,
            operands,
            [read_type(result.type) for result in results],
            native.location,
            _read_attributes(attributes) if len(attributes) else None,
            () if name.startswith("torch.aten.") else self.read_regions(native.regions, name),
        )
        for result, value in zip(results, op.results):
            values[result] = value
        if name == "torch.prim.ListConstruct":
            self.lists.append(op)
        elif name == "torch.operator":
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


def _only_reads_lists(user: Op) -> bool:
    name = user.name
    if not name.startswith(_LIST_READERS):
        return user.operator is not None
    return name[: name.find(".", 11)] not in _LIST_WRITERS and name not in _LIST_WRITERS


def _inline_list(op: Op) -> None:
    result: Value = op.result
    if any(type(item) is Value and item.type.kind in ("list", "dict") for item in op.operands):
        return
    result.replace_uses(op.operands if type_of(op.operands) is result.type else TypedList(op.operands, result.type))
    op.erase()
