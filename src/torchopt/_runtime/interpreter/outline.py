"""Splits a module into what the interpreter runs itself and what is compiled.

Each stretch of linalg, TOSA or StableHLO ops becomes a function of a second module, and leaves a call behind.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.names import name_in

# The library cannot compile these, or not with dynamic sizes.
_EVALUATED = frozenset(
    "stablehlo." + name
    for name in ("sort", "scatter", "reverse", "get_dimension_size", "dynamic_reshape", "dynamic_broadcast_in_dim")
)
_CONTROL_FLOW = frozenset(
    {"scf.if", "scf.for", "scf.while", "tosa.cond_if", "tosa.while_loop", "stablehlo.if", "stablehlo.case",
     "stablehlo.while"}
)  # fmt: skip
# Lowerings need to see these operands, so each function gets its own copy.
_CONSTANTS = frozenset({"arith.constant", "tosa.const", "stablehlo.constant", "chlo.constant", "tensor.empty"})
# The time to compile a function grows much faster than its length.
_STRETCH_LENGTH = 60
_SCALAR_CASTS = frozenset({"torch_c.to_i1", "torch_c.to_i64", "torch_c.to_f64"})


def _has_groups_and_dynamic_sizes(convolution: Any) -> bool:
    return convolution.attributes["feature_group_count"].value > 1 and not convolution.result.type.has_static_shape


def operations(block: Any) -> list[Any]:
    return [view.operation for view in block]


def nested(op: Any) -> list[Any]:
    """The op and all inside it, inner ops first."""
    if not len(op.regions):
        return [op]
    found: list[Any] = []

    def visit(inner: Any) -> Any:
        found.append(inner)
        return ir.WalkResult.ADVANCE

    op.walk(visit)
    return found


def op_name(op: Any) -> str:
    """`torch.operator "ns.name"` is called `torch.ns.name`."""
    return "torch." + name_in(op.attributes["name"]).removeprefix("torch.") if op.name == "torch.operator" else op.name


def symbol_name(op: Any) -> str:
    return name_in(op.attributes["sym_name"])


def needs_compiler(root: Any) -> bool:
    return not all(op.name.startswith(("torch.", "func.", "builtin.")) for op in nested(root))


def outline(root: Any, per_location: bool) -> Any:
    """Edits `root` and returns the module to compile. `per_location` shows the interpreter each source op's results."""
    with root.context, ir.Location.unknown():
        for op in [op for op in nested(root) if op.name == "stablehlo.composite"]:
            callee, point = {"callee": op.attributes["decomposition"]}, ir.InsertionPoint(op)
            call = ir.Operation.create("func.call", op.results.types, [*op.operands], callee, loc=op.location, ip=point)
            for old, new in zip(op.results, call.results):
                old.replace_all_uses_with(new)
            op.erase()
        return _Outliner(root, per_location).compiled


class _Outliner:
    def __init__(self, root: Any, per_location: bool) -> None:
        self.per_location = per_location
        self.compiled = ir.Module.create()
        self.count = 0
        top = operations(root.regions[0].blocks[0])
        functions = {symbol_name(op): op for op in top if op.name == "func.func"}
        self.interpreted: set[str] = set()
        while found := [n for n, op in functions.items() if n not in self.interpreted and self.must_interpret(op)]:
            self.interpreted.update(found)
        for op in top:
            if op.name == "func.func" and symbol_name(op) in self.interpreted:
                _bypass_casts(op)
                for block in op.regions[0].blocks:
                    self.split_block(block)
            elif not op.name.startswith(("torch.", "builtin.")):
                self.compiled.body.append(op)

    def must_interpret(self, function: Any) -> bool:
        blocks = function.regions[0].blocks
        if len(blocks) == 1 and (self.per_location or len(blocks[0].operations) > 4 * _STRETCH_LENGTH):
            return "memref<" not in str(function.attributes["function_type"])
        return "!torch." in str(function.attributes["function_type"]) or self.is_interpreted(function)

    def is_interpreted(self, op: Any) -> bool:
        return any(
            inner.name.startswith(("torch.", "torch_c.", "builtin.unrealized"))
            or inner.name in _EVALUATED
            or (inner.name == "stablehlo.convolution" and _has_groups_and_dynamic_sizes(inner))
            or (inner.name in _CONTROL_FLOW and inner.name.startswith("stablehlo."))  # it has no lowering
            or (inner.name == "func.call" and name_in(inner.attributes["callee"]) in self.interpreted)
            for inner in nested(op)
        )

    def split_block(self, block: Any) -> None:
        stretches: list[list[Any]] = [[]]
        defined: set[Any] = set()
        buffer_users: set[Any] = set()  # a cut before one of these would hand it a copy of its buffer
        for op in operations(block)[:-1]:
            stretch = stretches[-1]
            if not self.is_interpreted(op):
                if stretch and not buffer_users and self.should_cut(stretch, op):
                    stretches.append([])
                    defined = set()
                stretches[-1].append(op)
                defined.update(op.results)
                if buffer_users:
                    buffer_users.difference_update(nested(op))
                buffers = [result for result in op.results if isinstance(result.type, ir.MemRefType)]
                buffer_users.update(use.owner.operation for buffer in buffers for use in buffer.uses)
                continue
            if any(value in defined for _, _, value in _uses([op])):
                stretches.append([])
                defined = set()
            elif stretch:
                op.move_before(stretch[0])  # so that it does not cut the stretch in two
            if op.name.startswith("torch.") or op.name in _CONTROL_FLOW:
                for region in op.regions:
                    for inner in region.blocks:
                        self.split_block(inner)
        # From the end, so that constants are still in place when a later stretch copies them.
        for stretch in reversed(stretches):
            if stretch:
                self.extract(stretch)

    def should_cut(self, stretch: list[Any], op: Any) -> bool:
        return (self.per_location or len(stretch) >= _STRETCH_LENGTH) and op.location != stretch[-1].location

    def extract(self, stretch: list[Any]) -> None:
        location = stretch[-1].location
        inputs = _copy_constants(stretch)
        inside = {inner for op in stretch for inner in nested(op)}
        outside_uses = {
            result: uses
            for op in stretch
            for result in op.results
            if (uses := [(u.owner, u.operand_number) for u in result.uses if u.owner.operation not in inside])
        }
        outputs = list(outside_uses)
        input_types, output_types = [value.type for value in inputs], [value.type for value in outputs]
        self.count += 1
        name = f"torchopt.part{self.count}"
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(input_types, output_types)),
        }
        function = ir.Operation.create(
            "func.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(self.compiled.body)
        )
        body = ir.Block.create_at_start(function.regions[0], input_types, [location] * len(inputs))
        callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
        call = ir.Operation.create(
            "func.call", output_types, inputs, callee, loc=location, ip=ir.InsertionPoint(stretch[0])
        )
        for uses, result in zip(outside_uses.values(), call.results):
            for user, index in uses:
                user.operands[index] = result
        arguments = dict(zip(inputs, body.arguments))
        for user, index, value in _uses(stretch):
            if value in arguments:
                user.operands[index] = arguments[value]
        for op in stretch:
            body.append(op)
        ir.Operation.create("func.return", [], outputs, ip=ir.InsertionPoint(body))


def _uses(ops: list[Any]) -> Iterator[tuple[Any, int, Any]]:
    for op in ops:
        for user in nested(op):
            operands = user.operands
            for index in range(len(operands)):
                yield user, index, operands[index]


def _defined_by(ops: list[Any]) -> set[Any]:
    values = set()
    for op in ops:
        for inner in nested(op):
            values.update(inner.results)
            values.update(value for region in inner.regions for block in region.blocks for value in block.arguments)
    return values


def producer(value: Any) -> Any:
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def _copy_constants(stretch: list[Any]) -> list[Any]:
    """Adds the constants and shapes that the stretch uses to its front, and returns the other values that it needs."""
    own, copies = _defined_by(stretch), {}
    inputs: dict[Any, None] = {}
    first, added = stretch[0], []

    def resolve(value: Any) -> Any:
        source = producer(value)
        if source is None or not (source.name in _CONSTANTS or str(value.type).startswith(("!tosa.", "!shape."))):
            inputs[value] = None
            return value
        if source not in copies:
            operands = [resolve(operand) for operand in source.operands]
            copy = copies[source] = source.clone(ir.InsertionPoint(first)).operation
            for index, operand in enumerate(operands):
                copy.operands[index] = operand
            added.append(copy)
        return copies[source].results[ir.OpResult(value).result_number]

    for user, index, value in list(_uses(stretch)):
        if value not in own:
            user.operands[index] = resolve(value)
    stretch[:0] = added
    return list(inputs)


def _bypass_casts(function: Any) -> None:
    """Connects compiled ops that only casts separate, and takes Torch ops out of the bodies of compiled ops."""
    for op in nested(function):
        if not op.name.startswith(("torch.constant.", "torch_c.")):
            continue
        source = producer(op.operands[0]) if op.name.startswith("torch_c.to_") else None
        if source and source.name.startswith("torch_c.from_") and source.operands[0].type == op.result.type:
            op.result.replace_all_uses_with(source.operands[0])
        elif source and op.name in _SCALAR_CASTS and source.name.startswith("torch.constant."):
            type_, value = op.result.type, source.attributes["value"].value
            kind = ir.FloatAttr if isinstance(type_, ir.FloatType) else ir.IntegerAttr
            op.context.get_dialect_descriptor("arith")
            constant = ir.Operation.create(
                "arith.constant", [type_], [], {"value": kind.get(type_, value)}, None, 0, op.location,
                ir.InsertionPoint(op),
            )  # fmt: skip
            op.result.replace_all_uses_with(constant.result)
        while op.parent.name.startswith(("linalg.", "tensor.", "tm_tensor.")):
            if not _defined_by([op.parent]).isdisjoint(op.operands):
                break
            op.move_before(op.parent)
