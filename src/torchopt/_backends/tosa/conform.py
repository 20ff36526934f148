"""What the specification asks of a whole graph, and a list of what a graph has that TOSA 1.0 lacks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from torchopt._backends.tosa.packing import pack_lists
from torchopt._backends.tosa.types import LARGEST_RANK, LONGEST_LIST, data_of, integers_in, tensor_of
from torchopt._core.facts.dtypes import BOOL
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Attr, Block, Op, Value
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.dead_code import is_unused

MOVEMENT = ("tosa.transpose", "tosa.reshape", "tosa.reverse", "tosa.slice")  # what is done to a constant now


def conform(module: Module, has_limits: bool) -> None:
    for op in module.walk():
        if op.name in MOVEMENT:
            _fold(op, module)
    for function in module.functions():
        _merge_equal_ops(function.regions[0], {})
        _isolate(function.regions[0])
        crowded = [op for op in function.walk() if op.regions and max(len(op.operands), len(op.results)) > LONGEST_LIST]
        if crowded and has_limits:
            for op in crowded:
                pack_lists(op, module)
            _isolate(function.regions[0])
    for op in reversed(module.walk()):
        if is_unused(op) and op.name.startswith("tosa."):
            op.erase()


def _fold(op: Op, module: Module) -> None:
    """Makes a constant of the movement of one, since an NPU wants its weights as constants."""
    sources = [x.producer for x in op.operands]
    constants = [x for x in sources if x is not None and x.name in ("tosa.const", "tosa.const_shape")]
    if constants != sources or "?" in op.result.type.text or (type_ := tensor_of(op.operands[0])).dtype is BOOL:
        return
    if (data := literals.read_bytes(data_of(constants[0], module._context), type_)) is None:
        return
    if op.name != "tosa.reshape" and len(data) * 8 > type_.dtype.bits:
        import numpy as np

        elements = np.frombuffer(data, f"V{type_.dtype.bits // 8}").reshape(type_.sizes)
        if op.name == "tosa.transpose":
            elements = elements.transpose(integers_in(op.attributes["perms"]))
        elif op.name == "tosa.reverse":
            elements = np.flip(elements, integers_in(op.attributes["axis"]))
        else:
            starts, sizes = integers_in(constants[1].attributes["values"]), tensor_of(op.result).sizes
            elements = elements[tuple(slice(at, at + size) for at, size in zip(cycle(starts), sizes))]
        data = elements.tobytes()
    op.set_operands([])
    op.name, op.attributes = (
        "tosa.const",
        {"values": literals.bytes_attribute(data, op.result.type.text, module._context)},
    )


def _merge_equal_ops(block: Block, known: dict[Any, Op]) -> None:
    """`known` has the ops that are visible from the blocks around this one."""
    for op in block:
        for region in op.regions:
            _merge_equal_ops(region, dict(known))
        if op.name.startswith("tosa.") and len(op.results) == 1 and not op.regions:
            attributes = tuple((name, a if type(a) in (Attr, bool) else id(a)) for name, a in op.attributes.items())
            first = known.setdefault((op.name, *op.operands, op.result.type, attributes), op)
            if first is not op:
                op.result.replace_uses(first.result)
                op.erase()


def _isolate(block: Block) -> None:
    """Makes each region use only its own arguments, and gives each result of a block an op of its own."""
    for op in block:
        for region in op.regions:
            _isolate(region)
        if op.regions:
            _pass_captured_values(op)
    end, seen = block.terminator, set()
    results = []
    for value in end.operands:
        source = value.producer
        if source is None or source.block is not block or source.name == "tosa.const" or value in seen:
            value = block.insert(Op("tosa.identity", [value], [value.type], end.loc), end).result
        seen.add(value)
        results.append(value)
    end.set_operands(results)


def _pass_captured_values(op: Op) -> None:
    for region in op.regions:
        while constants := [value for value in _captured(region) if _is_rebuilt(value)]:
            for value in constants:
                source = value.producer
                assert source is not None
                copy = Op(source.name, list(source.operands), [value.type], source.loc, dict(source.attributes))
                _substitute(region, value, region.insert(copy, region.first).result)
    captured = list(dict.fromkeys(value for region in op.regions for value in _captured(region)))
    op.set_operands([*op.operands, *captured])
    for value in captured:
        for region in op.regions:
            _substitute(region, value, region.add_argument(value.type))
        if op.name == "tosa.while_loop":
            body = op.regions[1]
            kept = body.insert(Op("tosa.identity", [body.arguments[-1]], [value.type], op.loc), body.terminator)
            body.terminator.set_operands([*body.terminator.operands, kept.result])
            op.results.append(Value(value.type, op))


def _is_rebuilt(value: Value) -> bool:
    """Some operands must be constants, and a shape cannot be an argument."""
    return value.producer is not None and (value.producer.name == "tosa.const" or "tosa.shape" in value.type.text)


def _captured(region: Block) -> list[Value]:
    own = {*region.arguments, *(result for op in region for result in op.results)}
    return list(dict.fromkeys(value for op in region for value in op.operands if value not in own))


def _substitute(region: Block, old: Value, new: Value) -> None:
    for user in old.users:
        if user.block is region:
            user.set_operands([new if value is old else value for value in user.operands])


def outside_version_1(module: Module) -> dict[str, Op]:
    """Each kind of thing that TOSA 1.0 lacks, with the first op that has it."""
    found: dict[str, Op] = {}
    seen: set[Type] = set()
    for op in module.walk():
        if op.name.startswith(("tensor.", "arith.")):
            found.setdefault(f"ops of the {op.name.partition('.')[0]} dialect", op)
        elif op.regions and op.name.startswith("tosa."):
            found.setdefault("regions that use values from outside", op)
        for value in op.regions[0].arguments if op.name == "func.func" and op.regions else op.results:
            if value.type not in seen:
                seen.add(value.type)
                for what in _faults(value.type):
                    found.setdefault(what, op)
    return found


def _faults(type_: Type) -> Iterator[str]:
    if isinstance(type_, TensorType) or not type_.text.startswith("tensor<"):
        return
    *sizes, element = type_.text[len("tensor<") : -1].split("x")
    if element in ("i64", "f64"):
        yield f"the type {element}"
    if "?" in sizes:
        yield "dynamic sizes"
    if len(sizes) > LARGEST_RANK:
        yield f"a rank above {LARGEST_RANK}"
