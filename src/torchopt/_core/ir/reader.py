"""Mirrors native MLIR as a graph. Every op of the input passes through here, so each call into the bindings counts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from torchopt._core.facts.types import Type, parse_type
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import INT_LIST, Block, Device, IRError, Op, Operand, TypedList, type_of
from torchopt._core.ir.names import name_in

_PLAIN, _NUMBER, _NONE, _TEXT, _LIST, _SYMBOL = "plain", "number", "none", "text", "list", "symbol"
_FORMS = {
    **{f"torch.constant.{kind}": _NUMBER for kind in ("int", "float", "bool")},
    "torch.constant.none": _NONE, "torch.constant.str": _TEXT, "torch.constant.device": _TEXT,
    "torch.prim.ListConstruct": _LIST, "func.func": _SYMBOL, "torch.class_type": _SYMBOL,
}  # fmt: skip
_NO_REGIONS = (
    "torch.aten.", "torch.prims.", "torch.tensor_static_info_cast", "torch.nn_module_terminator", "func.return"
)  # fmt: skip
_NO_OPERANDS = frozenset({"torch.tensor.literal", "torch.vtensor.literal", "torch.nn_module_terminator"})
# Asking for an attribute by name is faster than listing them.
_ONLY_ATTRIBUTE = {
    "torch.slot": "name", "torch.prim.GetAttr": "name", "torch.prim.CallMethod": "name",
    "torch.tensor.literal": "value", "torch.vtensor.literal": "value",
}  # fmt: skip
_LIST_READERS = (
    "torch.aten.", "torch.prims.", "torch.torchopt.", "torch.prim.min.", "torch.prim.max.", "torch.prim.ListUnpack"
)  # fmt: skip
# Ops that change a list operand, or keep it where something else could.
_LIST_WRITERS = frozenset(
    "append insert _set_item sort extend pop clear reverse remove Delete add_ mul_ setdefault".split()
)


class _CannotMirror(Exception):
    pass


def read_graph(native: Any) -> Op:
    """The graph of a native op, usually a module."""
    try:
        return _Reader().read_op(native.operation, native.operation.name)
    except _CannotMirror as error:
        raise IRError(f"Python passes cannot edit this IR: it {error}") from None
    except (RuntimeError, UnicodeDecodeError):  # what the bindings raise for such a name
        raise IRError("Python passes cannot edit this IR: the name of an attribute is not UTF-8") from None


def read_methods(class_type: Op) -> list[dict[str, Any]]:
    """The attributes of each `torch.method` of a class. The graph does not mirror the body of a class."""
    members = [view.operation for view in class_type.native.regions[0].blocks[0]]
    return [_read_attributes(member.attributes) for member in members if member.name == "torch.method"]


class _Types(dict[Any, Type]):
    def __missing__(self, native: Any) -> Type:
        found = self[native] = parse_type(str(native))
        return found


class _Forms(dict[str, str | None]):
    def __missing__(self, name: str) -> str | None:
        found = self[name] = _FORMS.get(
            name, _PLAIN if name in _ONLY_ATTRIBUTE or name.startswith(_NO_REGIONS) else None
        )
        return found


class _Reader:
    def __init__(self) -> None:
        self.values: dict[int, Operand] = {}  # by a native value's hash, its address, so that its wrapper can go
        self.types = _Types()
        self.forms = _Forms()

    def read_block(self, native: Any, in_module: bool) -> Block:
        values, types, block, forms = self.values, self.types, Block(), self.forms
        for argument in native.arguments:
            value = values[hash(argument)] = block.add_argument(types[argument.type])
            block.argument_locs[value] = argument.location
        for view in native:
            op = view.operation
            name = op.name
            form = forms[name]
            if form is _NUMBER:
                values[hash(op.result)] = op.attributes["value"].value
            elif form is _PLAIN:
                block.insert(self.read_plain_op(op, name))
            elif form is _NONE:
                values[hash(op.result)] = None
            elif form is _LIST and self.read_list(op):
                pass
            elif form is _TEXT:
                text = name_in(op.attributes["value"])
                values[hash(op.result)] = text if name == "torch.constant.str" else Device(text)
            elif form is _SYMBOL and in_module:
                block.insert(self.read_symbol(op, name))
            else:
                block.insert(self.read_op(op, name))
        return block

    def read_list(self, native: Any) -> bool:
        """Stands a Python list in for the op's result, if nothing can mutate it."""
        result = native.result
        for use in result.uses:
            user = use.owner.operation  # a generated op class can have a `name` of another meaning
            if not (self.is_reading_operator(user) if user.name == "torch.operator" else _only_reads_lists(user.name)):
                return False
        items, type_ = self.read_operands(native), self.types[result.type]
        if type_.params[0].kind in ("list", "dict"):
            return False
        self.values[hash(result)] = items if type_ is INT_LIST or type_of(items) is type_ else TypedList(items, type_)
        return True

    def is_reading_operator(self, native: Any) -> bool:
        """A custom operator that gives only value tensors has value semantics, so it changes no list."""
        name = name_in(native.attributes["name"])
        if name.removeprefix("torch.").startswith(("aten.", "prim.")):
            return _only_reads_lists(name)
        types = [self.types[result.type].text for result in native.results]
        return _only_reads_lists(name) or (bool(types) and all(text.startswith("!torch.vtensor") for text in types))

    def read_symbol(self, native: Any, name: str) -> Op:
        regions: Sequence[Block] = ()
        if name == "func.func" and len(blocks := native.regions[0].blocks) == 1:
            with suppress(_CannotMirror):
                regions = [self.read_block(blocks[0], False)]
        op = Op(name, [], (), native.location, _read_attributes(native.attributes), regions)
        op.native = None if regions else native
        return op

    def read_operands(self, native: Any) -> list[Operand]:
        try:
            return list(map(self.values.__getitem__, map(hash, native.operands)))
        except KeyError:
            raise _CannotMirror("uses a value before its definition") from None

    def read_plain_op(self, native: Any, name: str) -> Op:
        """`read_op` for the bulk of the ops, which have no regions and at most one attribute and one result."""
        attributes, count, only = native.attributes, len(native.results), _ONLY_ATTRIBUTE.get(name)
        if count > 1 or len(attributes) != (only is not None):
            return self.read_op(native, name)
        found = None if only is None else {only: _as_python(attributes[only])}
        operands = [] if name in _NO_OPERANDS else self.read_operands(native)
        if not count:
            return Op(name, operands, (), native.location, found)
        result = native.result
        op = Op(name, operands, (self.types[result.type],), native.location, found)
        self.values[hash(result)] = op.results[0]
        return op

    def read_op(self, native: Any, name: str) -> Op:
        results = list(native.results)
        op = Op(
            name,
            self.read_operands(native),
            [self.types[result.type] for result in results],
            native.location,
            _read_attributes(native.attributes),
            self.read_regions(native.regions, name),
        )
        self.values.update(zip(map(hash, results), op.results))
        if name == "torch.operator":
            op.operator = str(op.attributes.pop("name"))
            op.name = "torch." + op.operator.removeprefix("torch.")
        return op

    def read_regions(self, regions: Any, name: str) -> Sequence[Block]:
        found = []
        for index in range(len(regions)):
            blocks = regions[index].blocks
            if len(blocks) > 1:
                raise _CannotMirror("has a region of several blocks")
            found.append(self.read_block(blocks[0], name == "builtin.module") if len(blocks) else Block())
        return found or ()


def _read_attributes(attributes: Any) -> dict[str, Any]:
    return {name: _as_python(attribute) for name, attribute in attributes.items()}


def _as_python(attribute: Any) -> Any:
    return name_in(attribute) if type(attribute) is ir.StringAttr else attribute


@cache
def _only_reads_lists(user: str) -> bool:
    """`user` is an op's name, or the name in a `torch.operator`."""
    name = user if user.startswith("torch.") else "torch." + user
    return name.startswith(_LIST_READERS) and name.split(".")[2] not in _LIST_WRITERS
