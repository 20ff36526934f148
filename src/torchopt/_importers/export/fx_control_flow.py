"""Export's higher-order ops. Their graphs become regions, or are imported in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from torchopt._compat.export import dense_flex_attention
from torchopt._compat.pytorch import schema_of
from torchopt._core.facts import types as ty
from torchopt._core.ir.graph import Block, Operand, type_of
from torchopt._core.rewrite.builder import UNBOUNDED_TRIPS
from torchopt._importers.export.fx_memory import REGIONS
from torchopt._importers.export.fx_scalars import converted
from torchopt._importers.export.program import attribute_of
from torchopt._importers.refusal import CannotImport, refusing
from torchopt._importers.tensors import type_of_example

if TYPE_CHECKING:
    from torchopt._importers.export.fx_nodes import NodeImporter


def import_higher_order(nodes: NodeImporter, node: Node) -> Sequence[Operand]:
    name = node.target.name()
    if name == "wrap_with_autocast" and node.args[2]:
        with refusing("cannot trace this autocast region"):
            return nodes.inline(_with_autocast, node)
    if name in REGIONS:
        callee, first = REGIONS[name]
        return nodes.import_graph(attribute_of(node.args[callee]).graph, list(map(nodes.operand, node.args[first:])))
    if name == "flex_attention":
        with refusing("cannot trace `flex_attention`"):
            return nodes.inline(dense_flex_attention, node)
    if name not in _ON_VALUES:
        raise CannotImport(f"cannot import the higher-order op `{name}`")
    return list(map(nodes.as_own, _ON_VALUES[name](nodes, node)))


def _with_autocast(device: str, dtype: Any, enabled: bool, _cache: Any, body: Any, *arguments: Any) -> Any:
    with torch.autocast(device, dtype, enabled, cache_enabled=False):
        return body(*arguments)


@contextmanager
def _inside(nodes: NodeImporter, block: Block) -> Iterator[Block]:
    outer, loc, nodes.block = nodes.block, nodes.loc, block
    yield block
    nodes.block, nodes.loc = outer, loc


def _call(nodes: NodeImporter, callee: Node, arguments: Sequence[Operand]) -> list[Operand]:
    return list(map(nodes.as_value, nodes.import_graph(attribute_of(callee).graph, list(map(nodes.as_own, arguments)))))


def _values(nodes: NodeImporter, arguments: Sequence[Any]) -> list[Operand]:
    return [nodes.as_value(nodes.operand(argument)) for argument in arguments]


def _result_types(node: Node) -> list[ty.Type]:
    return list(map(type_of_example, node.meta["val"]))


def _cast(nodes: NodeImporter, values: Sequence[Operand], types: Sequence[ty.Type]) -> list[Operand]:
    """A size that is static in one branch may be dynamic after the branches meet."""
    return [x if type_of(x) is t else nodes.emit("tensor_static_info_cast", [x], t) for x, t in zip(values, types)]


def _cond(nodes: NodeImporter, node: Node) -> Sequence[Operand]:
    test, *branches, arguments = node.args
    holds, arguments = converted(nodes, nodes.operand(test), "bool"), _values(nodes, arguments)
    blocks, types = [Block(), Block()], _result_types(node)
    for branch, block in zip(branches, blocks):
        with _inside(nodes, block):
            nodes.create("torch.prim.If.yield", _cast(nodes, _call(nodes, branch, arguments), types), ())
    return nodes.create("torch.prim.If", [holds], types, None, blocks).results


def _while_loop(nodes: NodeImporter, node: Node) -> Sequence[Operand]:
    test, step, initial, shared = node.args
    initial, shared, types = _values(nodes, initial), _values(nodes, shared), _result_types(node)

    def goes_on(carried: list[Operand]) -> Operand:
        return converted(nodes, _call(nodes, test, carried + shared)[0], "bool")

    operands = [UNBOUNDED_TRIPS, goes_on(initial), *_cast(nodes, initial, types)]
    with _inside(nodes, Block([ty.INT, *types])) as body:
        carried = _cast(nodes, _call(nodes, step, body.arguments[1:] + shared), types)
        nodes.create("torch.prim.Loop.condition", [goes_on(carried), *carried], ())
    return nodes.create("torch.prim.Loop", operands, types, None, [body]).results


def _scan(nodes: NodeImporter, node: Node, step: Node, initial: Any, sequences: Any, shared: Any) -> Sequence[Operand]:
    """Runs `step` on each row of `sequences`. Its results are the carried values, then a row of each output."""
    examples, types, kept = node.meta["val"], _result_types(node), len(initial)
    starts, whole, shared = _values(nodes, initial), _values(nodes, sequences), _values(nodes, shared)
    trips = nodes.emit("aten.size.int", [whole[0], 0], "int")
    for example, type_ in zip(examples[kept:], types[kept:]):
        if not all(type(size) is int for size in example.shape[1:]):
            raise CannotImport(f"cannot import a `{node.target.name()}` whose steps give rows of dynamic size")
        starts.append(nodes.emit("aten.full", [[trips, *example.shape[1:]], 0, example.dtype, None, None, None], type_))
    operands = [trips, True, *_cast(nodes, starts, types)]
    with _inside(nodes, Block([ty.INT, *types])) as body:
        index, *carried = body.arguments
        rows = [nodes.emit("aten.select.int", [x, 0, index], x.type.with_shape(x.type.shape[1:])) for x in whole]
        results = _call(nodes, step, [*carried[:kept], *rows, *shared])
        for at in range(kept, len(results)):
            results[at] = nodes.emit("aten.select_scatter", [carried[at], results[at], 0, index], types[at])
        nodes.create("torch.prim.Loop.condition", [True, *_cast(nodes, results, types)], ())
    return nodes.create("torch.prim.Loop", operands, types, None, [body]).results


def _writing_custom_op(nodes: NodeImporter, node: Node) -> Sequence[Operand]:
    target = node.args[0]
    if nodes.is_kept(target):
        return nodes.functional_form(target, node.kwargs, node.meta["val"])
    written = [p.name for p in schema_of(target).arguments if p.alias_info and p.alias_info.is_write]

    def on_copies(_target: Any, **given: Any) -> Any:
        given |= {name: given[name].clone() for name in written if given.get(name) is not None}
        return target(**given), *map(given.get, written)

    return nodes.inline(on_copies, node)


_ON_VALUES: dict[str, Callable[[NodeImporter, Node], Sequence[Operand]]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": lambda nodes, node: _scan(nodes, node, *node.args),
    "map_impl": lambda nodes, node: _scan(nodes, node, node.args[0], [], *node.args[1:]),
    "auto_functionalized": _writing_custom_op,
}
