"""Export's higher-order ops. Their graphs become regions, or are imported in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch.fx import Node

from torchopt._compat.pytorch import schema_of
from torchopt._importers.export.fx_scalars import converted
from torchopt._importers.refusal import CannotImport
from torchopt._ir.bindings import ir

if TYPE_CHECKING:
    from torchopt._importers.export.fx_nodes import NodeImporter

_UNLIMITED_TRIPS = 2**63 - 1


def import_higher_order(nodes: NodeImporter, node: Node) -> Sequence[Any]:
    """The op's results, with None for None."""
    name = node.target.name()
    if name not in _IMPORTERS:
        raise CannotImport(f"cannot import the higher-order op `{name}`")
    return _IMPORTERS[name](nodes, node)


def _call(nodes: NodeImporter, callee: Node, arguments: Sequence[Any], block: Any = None) -> list[Any]:
    graph = getattr(callee.graph.owning_module, callee.target).graph
    return nodes.nested(block or nodes.block).import_graph(graph, arguments, ir.Location.current)


def _operands(nodes: NodeImporter, arguments: Sequence[Any]) -> list[Any]:
    return [nodes.operand(argument) for argument in arguments]


def _result_types(nodes: NodeImporter, node: Node) -> list[Any]:
    return [nodes.types.value_info_to_type(value) for value in node.meta["val"]]


def _cast(nodes: NodeImporter, values: Sequence[Any], types: Sequence[Any]) -> list[Any]:
    """A size that is static in one branch may be dynamic after the branches meet."""
    values = _operands(nodes, values)
    return [x if x.type == t else nodes.emit("tensor_static_info_cast", [x], t) for x, t in zip(values, types)]


def _cond(nodes: NodeImporter, node: Node) -> Sequence[Any]:
    test, *branches, arguments = node.args
    arguments, types = _operands(nodes, arguments), _result_types(nodes, node)
    op = ir.Operation.create("torch.prim.If", types, [converted(nodes, nodes.operand(test), "bool")], regions=2)
    for branch, region in zip(branches, op.regions):
        block = ir.Block.create_at_start(region)
        with ir.InsertionPoint(block):
            results = _cast(nodes, _call(nodes, branch, arguments, block), types)
            ir.Operation.create("torch.prim.If.yield", [], results)
    return list(op.results)


def _loop(nodes: NodeImporter, trips: Any, start: Any, initial: Sequence[Any], types: list[Any]) -> tuple[Any, Any]:
    """A `torch.prim.Loop` and its body, which is still empty."""
    operands = [*_operands(nodes, [trips, start]), *_cast(nodes, initial, types)]
    op = ir.Operation.create("torch.prim.Loop", types, operands, regions=1)
    return op, ir.Block.create_at_start(op.regions[0], [nodes.types.torch_int_type, *types])


def _while_loop(nodes: NodeImporter, node: Node) -> Sequence[Any]:
    test, step, initial, shared = node.args
    initial, shared, types = _operands(nodes, initial), _operands(nodes, shared), _result_types(nodes, node)

    def goes_on(carried: list[Any], block: Any) -> Any:
        return converted(nodes, _call(nodes, test, carried + shared, block)[0], "bool")

    op, body = _loop(nodes, _UNLIMITED_TRIPS, goes_on(initial, nodes.block), initial, types)
    with ir.InsertionPoint(body):
        carried = _cast(nodes, _call(nodes, step, list(body.arguments)[1:] + shared, body), types)
        ir.Operation.create("torch.prim.Loop.condition", [], [goes_on(carried, body), *carried])
    return list(op.results)


def _scan(nodes: NodeImporter, node: Node, step: Node, initial: Any, sequences: Any, shared: Any) -> Sequence[Any]:
    """Runs `step` on each row of `sequences`. Its results are the carried values, then a row of each output."""
    examples, types, kept = node.meta["val"], _result_types(nodes, node), len(initial)
    trips = nodes.emit("aten.size.int", [sequences[0], 0], "int")
    outputs = []
    for example, type_ in zip(examples[kept:], types[kept:]):
        if not all(type(size) is int for size in example.shape[1:]):
            raise CannotImport(f"cannot import a `{node.target.name()}` whose steps give rows of dynamic size")
        sizes = [trips, *example.shape[1:]]
        outputs.append(nodes.emit("aten.full", [sizes, 0, example.dtype, None, None, None], type_))
    whole, shared = _operands(nodes, sequences), _operands(nodes, shared)
    op, body = _loop(nodes, trips, True, [*initial, *outputs], types)
    with ir.InsertionPoint(body):
        index, *carried = body.arguments
        row_types = [nodes.types.get_vtensor_type(x.meta["val"].shape[1:], x.meta["val"].dtype) for x in sequences]
        rows = [nodes.emit("aten.select.int", [x, 0, index], type_) for x, type_ in zip(whole, row_types)]
        results = _call(nodes, step, [*carried[:kept], *rows, *shared], body)
        for at in range(kept, len(results)):
            results[at] = nodes.emit("aten.select_scatter", [carried[at], results[at], 0, index], types[at])
        ir.Operation.create("torch.prim.Loop.condition", [], [nodes.operand(True), *_cast(nodes, results, types)])
    return list(op.results)


def _in_place(callee_at: int, arguments_from: int) -> Callable[[NodeImporter, Node], Sequence[Any]]:
    return lambda nodes, node: _call(nodes, node.args[callee_at], _operands(nodes, node.args[arguments_from:]))


def _writing_custom_op(nodes: NodeImporter, node: Node) -> Sequence[Any]:
    """The op keeps its name. It returns its own results, then the new value of each argument that it writes."""
    schema = schema_of(node.args[0])
    operands = [nodes.operand(node.kwargs.get(p.name, p.default_value), p.type) for p in schema.arguments]
    examples = node.meta["val"]
    if any(isinstance(example, list | tuple) for example in examples):
        raise CannotImport(f"cannot import `{schema.name}`, a custom op that writes and has a list of tensors")
    types = [nodes.types.value_info_to_type(example) for example in examples if example is not None]
    name = ".".join(filter(None, ["torch", *schema.name.split("::"), schema.overload_name]))
    results = iter(ir.Operation.create("torch.operator", types, operands, {"name": ir.StringAttr.get(name)}).results)
    return [None if example is None else next(results) for example in examples]


_IMPORTERS: dict[str, Callable[[NodeImporter, Node], Sequence[Any]]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": lambda nodes, node: _scan(nodes, node, *node.args),
    "map_impl": lambda nodes, node: _scan(nodes, node, node.args[0], [], *node.args[1:]),
    "wrap_with_set_grad_enabled": _in_place(1, 2),
    "wrap_with_autocast": _in_place(4, 5),  # only a disabled region gets here
    "invoke_subgraph": _in_place(0, 2),
    "auto_functionalized": _writing_custom_op,
}
