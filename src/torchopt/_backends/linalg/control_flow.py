"""Branches and loops, as `scf` ops. The Torch ops inside them are lowered afterwards."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._backends.arrays.array import Array
from torchopt._backends.builtin import builtin_type, from_builtin, take_regions, to_builtin
from torchopt._backends.linalg.scalars import INDEX, Scalars, scalar_type
from torchopt._core.facts import dtypes
from torchopt._core.facts.types import INT, TensorType
from torchopt._core.ir.graph import Block, Op, Operand, Value
from torchopt._core.rewrite.builder import UNBOUNDED_TRIPS
from torchopt._core.rewrite.rewriter import Rewriter

COPIES = "torchopt.copies"
_I64, _I1 = scalar_type(dtypes.INT64), scalar_type(dtypes.BOOL)


def lower_if(op: Op, rewriter: Rewriter) -> None:
    types = [builtin_type(result.type) for result in op.results]
    condition = to_builtin(rewriter, op.operands[0])
    blocks = take_regions(op)
    _keep_from_selecting(rewriter, blocks, op.results)
    for block in blocks:
        end = block.terminator
        with rewriter.inside(block):
            rewriter.create("scf.yield", _as_builtin(rewriter, end.operands, op.results))
        end.erase()
    _replace(op, rewriter, rewriter.create("scf.if", [condition], types, None, blocks).results)


def _keep_from_selecting(rewriter: Rewriter, blocks: list[Block], results: Sequence[Value]) -> None:
    """MLIR turns a choice between two earlier tensors into an elementwise op, which is wrong if their sizes differ."""
    inside = {
        value for block in blocks for op in block for value in op.results if op.name != "torch.tensor_static_info_cast"
    }
    end, operands = blocks[0].terminator, list(blocks[0].terminator.operands)
    for at, result in enumerate(results):
        is_dynamic = isinstance(result.type, TensorType) and not result.type.is_static
        if is_dynamic and not any(block.terminator.operands[at] in inside for block in blocks):
            with rewriter.inside(blocks[0], end):
                operands[at] = rewriter.create(
                    "torch.aten.clone", [operands[at], None], [result.type], {COPIES: True}
                ).result
    end.set_operands(operands)


def lower_loop(op: Op, rewriter: Rewriter) -> None:
    """Keeps both the trip count and the condition. The library's lowering always loses one of them."""
    emit = Scalars(True)
    emit.insert_with(rewriter)
    trips, first, *initial = op.operands
    carried = _as_builtin(rewriter, initial, op.results)
    types = [value.type for value in carried]
    # MLIR's canonicalizer gives a tensor in an `scf.for` the static sizes of its initial value, even if it grows.
    keeps_sizes = all(r.type.is_static for r in op.results if isinstance(r.type, TensorType))
    counted = keeps_sizes and first is True and op.regions[0].terminator.operands[0] is True
    body = take_regions(op)[0]
    end, old_arguments = body.terminator, body.arguments
    body.arguments = [Value(type_) for type_ in (scalar_type(INDEX) if counted else _I64, *types)]
    counter = Array(emit, body.arguments[0], (), INDEX if counted else dtypes.INT64)
    with rewriter.inside(body, body.first):
        old_arguments[0].replace_uses(from_builtin(rewriter, emit.scalar(counter, dtypes.INT64), INT))
        for old, new, result in zip(old_arguments[1:], body.arguments[1:], op.results):
            old.replace_uses(rewriter.cast(from_builtin(rewriter, new, result.type), old.type).value)
    with rewriter.inside(body):
        again, *following = end.operands
        values = _as_builtin(rewriter, following, op.results)
        if not counted:
            values = [emit.scalar(counter + 1), *values, to_builtin(rewriter, again)]
        rewriter.create("scf.yield", values)
    end.erase()
    limit = Array(emit, to_builtin(rewriter, trips), (), dtypes.INT64)
    if counted:
        bounds = [emit.scalar(bound, INDEX) for bound in (0, limit, 1)]
        _replace(op, rewriter, rewriter.create("scf.for", [*bounds, *carried], types, None, [body]).results)
        return
    # The flag comes last, since IREE 3.14 crashes unless each tensor has the same place among operands and results.
    with rewriter.inside(Block([_I64, *types, _I1])) as test:
        goes_on = Array(emit, test.arguments[-1], (), dtypes.BOOL)
        if trips != UNBOUNDED_TRIPS:
            goes_on &= Array(emit, test.arguments[0], (), dtypes.INT64) < limit
        rewriter.create("scf.condition", [goes_on.value, *test.arguments[:-1]])
    operands = [emit.scalar(0, dtypes.INT64), *carried, to_builtin(rewriter, first)]
    _replace(op, rewriter, rewriter.create("scf.while", operands, [_I64, *types], None, [test, body]).results[1:])


def _as_builtin(rewriter: Rewriter, operands: Sequence[Operand], like: Sequence[Value]) -> list[Value]:
    return [to_builtin(rewriter, rewriter.cast(operand, result.type)) for operand, result in zip(operands, like)]


def _replace(op: Op, rewriter: Rewriter, values: Sequence[Value]) -> None:
    rewriter.replace(op, *(from_builtin(rewriter, value, old.type) for value, old in zip(values, op.results)))
