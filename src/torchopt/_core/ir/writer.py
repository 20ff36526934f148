"""Turns a graph back into native MLIR."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts.types import Type
from torchopt._core.ir.bindings import ir, load_backend_dialects, mentions_backend_dialect
from torchopt._core.ir.graph import Attr, Block, Device, IRError, Location, Op, Operand, Value, exact_key, type_of
from torchopt._core.ir.locations import native_location

# Regions of these ops may use constants from outside. Any other region gets its own.
_OPEN_REGIONS = (
    "torch.prim.", "torch.nn_module", "torch.shape.", "torch.dtype.", "scf.", "linalg.", "tensor.", "tm_tensor.",
    "tosa.", "stablehlo.",
)  # fmt: skip
_create = ir.Operation.create


def write_module(root: Op, context: Any, writer: Writer | None = None) -> Any:
    """A new native module with the contents of `root`, a `builtin.module` op. It is not verified."""
    with context, ir.Location.unknown():
        writer = writer or Writer(context)
        module = ir.Module.create(native_location(root.loc))
        for name, attribute in root.attributes.items():
            module.operation.attributes[name] = writer.attribute(attribute)
        writer.write_block(root.regions[0], module.body, None)
        return module


class Scope:
    """Where the constants of one function go: once each, at its start."""

    def __init__(self, block: Any) -> None:
        self.known: dict[object, Any] = {}
        self.anchor = _create("torch.constant.none", ip=ir.InsertionPoint(block))
        self.point = ir.InsertionPoint(self.anchor)


class _NativeTypes(dict[Type, Any]):
    def __missing__(self, type_: Type) -> Any:
        found = self[type_] = ir.Type.parse(type_.text)
        return found


class Writer:
    def __init__(self, context: Any) -> None:
        self.context = context
        self.values: dict[Value, Any] = {}
        self.types = _NativeTypes()
        self.attributes: dict[str, Any] = {}
        self.registered: dict[str, bool] = {}
        self.has_backends = False
        self.has_details = True  # whether a location has its chain of calls, and each copy of a body its own
        self.call_sites: dict[int, Any] = {}

    def location(self, loc: Location) -> Any:
        while type(loc) is tuple and not self.has_details:
            loc = loc[0]
        return native_location(loc, self.call_sites) if type(loc) is tuple or loc is None else loc

    def attribute(self, value: Any) -> Any:
        kind = type(value)
        if kind is Attr:
            if value not in self.attributes:
                self.attributes[value] = ir.Attribute.parse(str(value))
            return self.attributes[value]
        if kind is str:
            return ir.StringAttr.get(value.encode(errors="surrogateescape"))
        if kind is bool:
            return ir.BoolAttr.get(value)
        if kind is int:
            return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
        if kind is float:
            return ir.FloatAttr.get_f64(value)
        if kind is list:
            return ir.ArrayAttr.get([self.attribute(item) for item in value])
        if kind is dict:
            return ir.DictAttr.get({name: self.attribute(item) for name, item in value.items()})
        return value

    def write_block(self, block: Block, native: Any, outer: Scope | None) -> None:
        scope = outer or Scope(native)
        point = ir.InsertionPoint(native)
        for op in block:
            if op.native is None:
                self.write_op(op, point, scope)
            else:
                op.native.clone(point)
        if outer is None:
            scope.anchor.erase()

    def write_op(self, op: Op, point: Any, scope: Scope) -> None:
        """Every op of the output passes through here, so the common cases are spelt out in place of calls."""
        values, types, name, loc = self.values, self.types, op.name, self.location(op.loc)
        operands = []
        try:
            for x in op.operands:
                operands.append(values[x] if type(x) is Value else self.constant(x, loc, point, scope))
        except KeyError:
            raise IRError(f"{name} uses a value that was erased, or is not defined before it") from None
        is_operator = op.operator is not None or not (self.registered.get(name) or self.is_registered(name))
        attributes = {key: self.attribute(value) for key, value in op.attributes.items()} if op.attributes else {}
        if is_operator:
            attributes["name"] = self.attribute(op.operator or name)
            name = "torch.operator"
        elif name == "func.func":
            attributes["function_type"] = self.function_type(op)
        results = op.results
        if len(results) == 1 and not op.regions:
            result = results[0]
            values[result] = _create(name, [types[result.type]], operands, attributes, None, 0, loc, point).result
            return
        native = _create(
            name, [types[r.type] for r in results], operands, attributes, None, len(op.regions), loc, point
        )
        if results:
            values.update(zip(results, native.results))
        for index, block in enumerate(op.regions):
            if block.first or block.arguments or name == "builtin.module":
                arguments = [types[argument.type] for argument in block.arguments]
                locs = [self.location(block.argument_locs.get(argument, loc)) for argument in block.arguments]
                inner = ir.Block.create_at_start(native.regions[index], arguments, locs)
                values.update(zip(block.arguments, inner.arguments))
                self.write_block(block, inner, scope if name.startswith(_OPEN_REGIONS) else None)

    def is_registered(self, name: str) -> bool:
        """False for a Torch op that must be written as `torch.operator`. Loads the dialect of any other."""
        known = self.registered.get(name)
        if known is None:
            dialect = name.partition(".")[0]
            if mentions_backend_dialect(dialect.encode(errors="replace")) and not self.has_backends:
                load_backend_dialects(self.context)
                self.has_backends = True
            try:
                self.context.get_dialect_descriptor(dialect)
            except ValueError:
                if not self.context.allow_unregistered_dialects:
                    raise IRError(f"{name} belongs to no known dialect") from None
            known = self.registered[name] = dialect != "torch" or (
                name.isascii() and self.context.is_registered_operation(name)
            )
        return known

    def function_type(self, function: Op) -> Any:
        body = function.regions[0]
        if body.terminator.name != "func.return":
            return function.attributes["function_type"]
        inputs = [self.types[argument.type] for argument in body.arguments]
        results = [self.types[type_of(operand)] for operand in body.terminator.operands]
        return ir.TypeAttr.get(ir.FunctionType.get(inputs, results))

    def constant(self, operand: Operand, loc: Any, point: Any, scope: Scope) -> Any:
        kind = type(operand)
        if kind is Value:
            return self.values[operand]
        if isinstance(operand, list):
            return self.list_operand(operand, loc, point, scope)
        key = operand if kind is int else (kind, exact_key(operand))
        found = scope.known.get(key)
        if found is None:
            type_ = type_of(operand)
            attributes = (
                {} if operand is None else {"value": self.attribute(str(operand) if kind is Device else operand)}
            )
            name = "torch.constant." + type_.kind.lower()
            found = scope.known[key] = _create(
                name, [self.types[type_]], [], attributes, None, 0, loc, scope.point
            ).result
        return found

    def list_operand(self, items: list[Operand], loc: Any, point: Any, scope: Scope) -> Any:
        key = tuple(items) if type(items) is list and set(map(type, items)) <= {int} else None
        found = scope.known.get(key)
        if found is None:
            operands = [self.constant(item, loc, point, scope) for item in items]
            where = point if key is None else scope.point
            found = _create(
                "torch.prim.ListConstruct", [self.types[type_of(items)]], operands, {}, None, 0, loc, where
            ).result
            if key is not None:
                scope.known[key] = found
        return found
