"""Hands IREE each op that tuning gave tiles, together with the elementwise ops after it, as one kernel.

Left to itself, IREE 3.14 rebuilds an op that has an axis of size 1, and loses the tiles. It leaves a region alone.
"""

from __future__ import annotations

from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.import_attributes import TILES
from torchopt._runtime.interpreter.outline import nested, producer

NARROW_PRODUCT = "iree.opt.data_tiling"  # IREE packs the operands of these ops alone, for its own kernels
_LONGEST_EPILOGUE = 80  # ops


def form_kernels(root: Any) -> None:
    """Edits a module whose context allows unregistered dialects."""
    ops = list(nested(root))
    positions = {op: at for at, op in enumerate(ops)}
    for op in reversed([op for op in ops if TILES in op.attributes]):  # a sum of two goes to the later one
        tiles, chunks = ([item.value for item in items] for items in op.attributes[TILES])
        del op.attributes[TILES]
        if tiles:
            op.attributes["compilation_info"] = _compilation_info(op, tiles, chunks)
            _wrap(_with_epilogue(op, positions))
        elif op.operands[0].type.element_type != op.result.type.element_type:
            op.attributes[NARROW_PRODUCT] = ir.UnitAttr.get()


def _compilation_info(op: Any, tiles: list[int], chunks: list[int]) -> Any:
    rank = op.result.type.rank
    summed = [0] * (len(tiles) - rank)
    levels = (
        f"distribution = {chunks + summed}, vector_common_parallel = {tiles[:rank] + summed}, "
        f"vector_reduction = {[0] * rank + tiles[rank:]}"
    )
    pipeline = (
        "<DoubleTilingExpert>, {enable_loop_peeling}" if op.name == "linalg.generic" else "<ConvTileAndDecomposeExpert>"
    )
    return ir.Attribute.parse(
        f"#iree_codegen.compilation_info<lowering_config = #iree_cpu.lowering_config<{levels}>, "
        f"translation_info = #iree_codegen.translation_info<pipeline = #iree_cpu.pipeline{pipeline}>>"
    )


def _users(op: Any) -> list[Any]:
    return [use.owner.operation for use in op.result.uses]


def _with_epilogue(kernel: Any, positions: dict[Any, int]) -> list[Any]:
    """The most ops of which only the last has users elsewhere."""
    group, waiting, best = [kernel], set(_users(kernel)), [kernel]
    while waiting and len(group) < _LONGEST_EPILOGUE:
        op = min(waiting, key=lambda user: positions.get(user, -1))
        if op.block != kernel.block or not _follows_in_step(op, [each.result for each in group]):
            break
        group.append(op)
        waiting.remove(op)
        if not waiting:
            best = list(group)
        waiting.update(_users(op))
    return best


def _follows_in_step(op: Any, values: list[Any]) -> bool:
    """Whether each element of its result needs only the same element of these values."""
    if (
        op.name != "linalg.generic"
        or len(op.results) != 1
        or TILES in op.attributes
        or "compilation_info" in op.attributes
    ):
        return False
    if "reduction" in str(op.attributes["iterator_types"]) or op.result.type.shape != values[0].type.shape:
        return False
    identity = ir.AffineMap.get_identity(op.result.type.rank)
    maps = [each.value for each in op.attributes["indexing_maps"]]
    output = producer(op.operands[len(maps) - 1])
    in_step = all(map_ == identity for x, map_ in zip(op.operands, maps) if x in values)
    return in_step and maps[-1] == identity and output is not None and output.name == "tensor.empty"


def _wrap(group: list[Any]) -> None:
    last = group[-1]
    output = producer(last.operands[len(last.operands) - 1])
    while output.name != "tensor.empty":
        output = producer(output.operands[len(output.operands) - 1])
    sizes = list(output.operands)
    segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(sizes), 0])}
    with group[0].location:
        region = ir.Operation.create(
            "flow.dispatch.region", [last.result.type], sizes, segments, regions=2, ip=ir.InsertionPoint(last)
        )
        last.result.replace_all_uses_with(region.result)
        end = ir.Operation.create(
            "flow.return", [], [last.result], ip=ir.InsertionPoint(region.regions[0].blocks.append())
        )
    for op in group:
        op.move_before(end)
