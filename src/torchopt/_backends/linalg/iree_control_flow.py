"""Keeps IREE 3.14 from two faults where the paths of a branch or a loop meet. Both give wrong values.

IREE packs the tensors that one stretch of kernels makes into one buffer. It takes each offset that follows a dynamic
size for zero, and so reads another tensor. So each tensor that takes part is first copied in a stretch of its own.

Its VM gives a value that is passed to the meeting point the register of what arrives there, even if the first op after
that point still reads it. So that op is one of ours.

Both need an op that IREE can neither move nor drop. In upstream dialects, that is an assertion that it cannot prove.
"""

from __future__ import annotations

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.buffers import in_two_halves
from torchopt._backends.builtin import tensor_parts
from torchopt._backends.linalg.emitter import LinalgEmitter
from torchopt._backends.linalg.scalars import INDEX
from torchopt._core.facts.dtypes import BOOL
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.rewriter import Rewriter

_CASTS = ("torch_c.", "arith.index_cast", "tensor.cast")
_MESSAGE = "this always holds; it keeps a consumer from reordering"


def separate_paths(module: Module, emit: LinalgEmitter) -> None:
    for op in module.walk():
        if op.name in ("scf.if", "scf.for", "scf.while") and op.results and _is_outside_kernels(op):
            for user in (op, *(block.terminator for block in op.regions if block.terminator.name == "scf.yield")):
                emit.insert_with(Rewriter(module, user))
                user.set_operands([_in_its_own_buffer(value, emit) for value in user.operands])
            emit.insert_with(Rewriter(module, op))
            if (decision := _first_decision(op, emit)) is not None and op.next is not None:
                always = decision | ~decision
                emit.insert_with(Rewriter(module, op.next))
                emit.emit_assertion(always, _MESSAGE)


def _is_outside_kernels(op: Op) -> bool:
    while (parent := op.parent) is not None and parent.name.startswith("scf."):
        op = parent
    return parent is None or parent.name == "func.func"


def _in_its_own_buffer(value: Value, emit: LinalgEmitter) -> Value:
    if not value.type.text.startswith("tensor<"):
        return value
    (shape, dtype), first = tensor_parts(value.type), _before_casts(value).type
    uncast = first.shape if isinstance(first, TensorType) else tensor_parts(first)[0]
    # Along an axis that only a cast made dynamic, IREE would give the copy another type than the branch has.
    dims = [dim for dim, size in enumerate(uncast) if size is None]
    if not dims or None not in shape:
        return value  # IREE packs static tensors first
    dim = next((dim for dim in dims if shape[dim] is None), shape.index(None))
    x = emit.wrap(value, shape, dtype)
    size = emit.array(x.shape[dim], INDEX)
    emit.emit_assertion(size / 2 <= size, _MESSAGE)
    return emit.value_of(in_two_halves(x, dim))


def _first_decision(op: Op, emit: LinalgEmitter) -> Array | None:
    """A bool that only the run knows, if more than one path leads past the op."""
    if op.name == "scf.for":
        return None if _is_constant(op.operands[1]) else Array(emit, op.operands[1], (), INDEX) > 0
    flag = op.operands[-1]
    return None if _is_constant(flag) or flag.type.text != "i1" else Array(emit, flag, (), BOOL)


def _is_constant(value: Value) -> bool:
    source = _before_casts(value)
    return type(source) is not Value or (source.producer is not None and source.producer.name == "arith.constant")


def _before_casts(value: Operand) -> Operand:
    while type(value) is Value and value.producer is not None and value.producer.name.startswith(_CASTS):
        value = value.producer.operands[0]
    return value
