"""Lowers each kind of call on float tensors of static sizes once. Those calls are the bulk of a model.

They stay Torch ops in the graph. `StampingWriter` puts a copy of the lowered ops in the place of each.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.buffers import VIEW, is_view
from torchopt._backends.arrays.registry import Pointwise, Site
from torchopt._backends.emitting.target import ArrayTarget
from torchopt._backends.emitting.writer import StampingWriter
from torchopt._core.ir.graph import Block, Op, Operand, Value, exact_key
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.rewriter import Rewriter
from torchopt._core.rewrite.stamps import Stamp, has_static_tensors, signature_of


class Stamper:
    def __init__(self, target: ArrayTarget, module: Module) -> None:
        self._stamps: dict[Op, Stamp] = {}
        self._views: set[Stamp] = set()  # those whose output lies in the memory of their input
        self._target = target
        self._module = module
        self._by_signature: dict[Hashable, Stamp | None] = {}
        self._fused: dict[Hashable, Op] = {}  # what a pointwise call became, by its pattern

    def stamp_of(self, op: Op) -> Stamp | None:
        """None if the op must be lowered by itself."""
        if op.attributes or op.name not in self._target.lowerings:
            return None
        signature, inputs = signature_of(op)
        try:
            stamp = self._by_signature[signature]
        except KeyError:
            stamp = self._by_signature[signature] = self._record(op) if _is_routine(op) else None
        lowered = self._target.lowered
        for tensor in inputs if stamp else ():
            if tensor in lowered and lowered[tensor].value is None:
                return None  # it is all one number, which the lowering can fold
        return stamp

    def release(self) -> None:
        """Ends the stamps, whose ops still count as users of the graph's constants."""
        for stamp in filter(None, self._by_signature.values()):
            for op in reversed(stamp.ops):
                Block().insert(op).erase()

    def takes(self, op: Op) -> bool:
        """True if `write` is to put a copy of a stamp in the op's place."""
        if (stamp := self.stamp_of(op)) is None:
            return False
        self._stamps[op] = stamp
        if stamp in self._views:
            op.attributes[VIEW] = True
        return True

    def write(self, ctx: PassContext, constants: dict[Op, Any]) -> bool:
        """Writes the graph out, so that no later pass meets a stamped op. True if no Torch type is left."""
        ctx.count("stamped", len(self._stamps))
        writer = StampingWriter(self._module._context, self._stamps, constants)
        self._module._to_native(writer)
        return all(type_.kind == "other" for type_ in writer.types)

    def _record(self, op: Op) -> Stamp | None:
        emit, stamp, rewriter = self._target.emit, Stamp(), Rewriter(self._module, op)
        wanted, lowering = op.result.tensor_type, self._target.lowerings[op.name]
        emit.insert_with(rewriter)
        pattern = _pattern_of(op) if type(lowering) is Pointwise else None
        if pattern in self._fused and (resized := self._resized(self._fused[pattern], op)):
            return resized

        def hidden(operand: Operand) -> Any:
            if type(operand) is not Value:
                return list(map(hidden, operand)) if isinstance(operand, list) else operand
            shape, dtype = operand.tensor_type.shape, operand.tensor_type.dtype
            return emit.wrap(stamp.placeholder(emit.type_of(shape, dtype)), shape, dtype)

        def outputs() -> list[Operand]:
            result: Array = lowering(Site(op, emit), *hidden(op.operands))
            if result.value is None:
                raise Declined("its users can fold a result that is all one number")
            return [emit.result_value(emit.assume(result.to(wanted.dtype), wanted.shape))]

        repeated = _repeated(stamp, rewriter, op) if stamp.build(outputs) else None
        if repeated is not None and all(map(is_view, repeated)):
            self._views.add(stamp)
        if repeated is None or (stamp in self._views and op.inputs() != op.operands[:1]):
            rewriter._roll_back(0)
            return None
        stamp.take(repeated)
        if pattern and len(repeated) == 1 and repeated[0].operands[:-1] == stamp.placeholders:
            self._fused[pattern] = repeated[0]
        return stamp

    def _resized(self, fused: Op, op: Op) -> Stamp | None:
        emit, stamp, wanted = self._target.emit, Stamp(), op.result.tensor_type
        inputs = [stamp.placeholder(emit.type_of(x.tensor_type.shape, x.tensor_type.dtype)) for x in op.inputs()]
        if (result := emit.map_again(fused, inputs, wanted.sizes, wanted.dtype)) is None:
            return None
        stamp.outputs = [result.value]
        stamp.take([stamp.outputs[0].producer])
        return stamp


def _pattern_of(op: Op) -> Hashable:
    """What is equal for pointwise calls that differ only in their sizes, and that broadcast alike."""
    return (
        op.name,
        *[
            (x.tensor_type.dtype, *[size == 1 for size in x.tensor_type.shape]) if type(x) is Value else exact_key(x)
            for x in op.operands + op.results
        ],
        op.block,
    )


def _is_routine(op: Op) -> bool:
    """A lone number goes into the op that uses it, and of an integer tensor its range may be known."""
    inputs = op.inputs()
    if not inputs or len(op.results) != 1 or not has_static_tensors(op):
        return False
    types = [value.tensor_type for value in inputs + op.results]
    return all(each.dtype.is_float and (each.numel or 0) > 1 for each in types)


def _repeated(stamp: Stamp, rewriter: Rewriter, op: Op) -> list[Op] | None:
    """The new ops that depend on the inputs. The others, such as a tensor of zeros, stay and serve every copy."""
    dependent, found = set(stamp.placeholders), []
    for created in rewriter._created:
        if created.block is not op.block:
            continue
        is_simple = len(created.results) == 1 and len(created.regions) <= 1
        if not is_simple or any(inner.regions or not dependent.isdisjoint(inner.operands) for inner in created.walk()):
            return None  # such as a check, a loop, or a body that reads a tensor of this very call
        if not dependent.isdisjoint(created.operands):
            dependent.update(created.results)
            found.append(created)
    return found if stamp.outputs[0] in dependent else None
