"""Level 8k lets a branch or a loop take and give 64 tensors at most. More travel as one vector for each dtype."""

from __future__ import annotations

from collections.abc import Sequence

from torchopt._backends.arrays.array import Array
from torchopt._backends.tosa.emitter import TosaEmitter
from torchopt._backends.tosa.options import TosaOptions
from torchopt._backends.tosa.types import LONGEST_LIST, tensor_of
from torchopt._core.facts.dtypes import DType
from torchopt._core.ir.graph import Op, Value
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.rewriter import Rewriter


def pack_lists(op: Op, module: Module) -> None:
    """The op's regions must be isolated. They then use constants from outside."""
    emit = TosaEmitter(TosaOptions(profiles=("pro_int", "pro_fp")))

    def before(place: Op | None) -> TosaEmitter:
        assert place is not None
        emit.insert_with(Rewriter(module, place))
        return emit

    is_loop = op.name == "tosa.while_loop"
    condition = [] if is_loop else op.operands[:1]
    if len(given := op.operands[len(condition) :]) > LONGEST_LIST:
        op.set_operands([*condition, *(packed := _pack(before(op), given))])
        for region in op.regions:
            old, region.arguments = region.arguments, [Value(x.type) for x in packed]
            _unpack(before(region.first), region.arguments, old)
    if len(op.results) > LONGEST_LIST:
        for end in [region.terminator for region in op.regions[is_loop:]]:
            end.set_operands(packed := _pack(before(end), end.operands))
        old, op.results = op.results, [Value(x.type, op) for x in packed]
        _unpack(before(op.next), op.results, old)


def _groups(values: Sequence[Value]) -> list[list[Value]]:
    """A tensor with a dynamic size stays by itself."""
    groups: dict[DType | int, list[Value]] = {}
    for at, x in enumerate(values):
        groups.setdefault(tensor_of(x).dtype if tensor_of(x).is_static else at, []).append(x)
    return list(groups.values())


def _array(emit: TosaEmitter, x: Value) -> Array:
    return emit.wrap(x, tensor_of(x).shape, tensor_of(x).dtype)


def _pack(emit: TosaEmitter, values: Sequence[Value]) -> list[Value]:
    packed = []
    for group in _groups(values):
        arrays = [_array(emit, x) for x in group]
        packed.append(emit.value_of(emit.concat([x.reshape([x.numel]) for x in arrays], 0)) if group[1:] else group[0])
    return packed


def _unpack(emit: TosaEmitter, packed: Sequence[Value], old: Sequence[Value]) -> None:
    for vector, group in zip(packed, _groups(old), strict=True):
        start = 0
        for x in group:
            new, count = vector, tensor_of(x).numel or 0
            if group[1:]:
                new = emit.value_of(_array(emit, vector).narrow(0, start, count).reshape(tensor_of(x).sizes))
            x.replace_uses(new)
            start += count
