"""How consumers put tensors in memory, and the copies that keep this from going wrong."""

from __future__ import annotations

from itertools import islice

from torchopt._backends.arrays.array import Array
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.stamps import is_placeholder

VIEW = "torchopt.view"  # on a Torch op that will be written as views alone
_SLICES = (
    "tensor.extract_slice", "torch.aten.slice.Tensor", "tosa.slice", "stablehlo.slice", "stablehlo.dynamic_slice",
    "stablehlo.real_dynamic_slice",
)  # fmt: skip
_VIEWS = (
    "torch_c.from_builtin_tensor", "torch_c.to_builtin_tensor", "tensor.cast", "tensor.expand_shape",
    "tensor.collapse_shape", "torch.aten.view", "torch.aten.unsqueeze", "tosa.reshape", "stablehlo.reshape",
)  # fmt: skip
_SIZES = ("torch.aten.size.int", "torch.aten.numel", "tensor.dim", "stablehlo.get_dimension_size")
_CONTROL_FLOW = ("scf.if", "scf.for", "scf.while", "stablehlo.if", "stablehlo.while")
_FUSED_VALUES = 100
_FITS_THE_STACK = 2048


def needs_copy(result: Operand) -> bool:
    """Callers expect a contiguous result, and MLIR's bufferization takes any dynamic strides for such a layout."""
    type_ = result.type if type(result) is Value else None
    return isinstance(type_, TensorType) and None in type_.shape[1:] and _is_slice(result)


def _is_slice(value: Value) -> bool:
    while (op := value.producer) is not None and op.name in _VIEWS:
        value = op.operands[0]
    if op is not None and op.name in ("scf.if", "tosa.cond_if"):
        return any(_is_slice(block.terminator.operands[op.results.index(value)]) for block in op.regions)
    return op is not None and is_view(op)


def is_view(op: Op) -> bool:
    """Whether its result lies in the memory of its first operand."""
    return op.name in _SLICES + _VIEWS or VIEW in op.attributes


def storage_of(tensor: Value) -> Value:
    while (op := tensor.producer) is not None and is_view(op):
        tensor = op.operands[0]
    return tensor


def apart_from(source: Array, x: Array) -> Array:
    """`x`, to write `source` into; a copy if anything else reads it, as IREE may overwrite it before that."""
    dim = next((dim for dim, size in enumerate(x.shape) if size != 1), None)
    if dim is None or x.value is None:
        return x
    storages = _possible_storages(x.value)
    if is_placeholder(storages[0]):
        raise Declined("whether a write needs a copy differs from call to call")
    is_shared = _has_other_readers(storages[0], x.emitter.builder._before)
    if is_shared or (source.value and _reads_memory_of(source.value, storages)):
        return in_two_halves(x, dim)
    return x


def _has_other_readers(tensor: Value, writer: Op | None) -> bool:
    """Of its elements, directly or through views. To return it is to read it."""
    views = [tensor]
    for view in views:
        for user in view.users:
            if is_view(user) and user.operands[0] is view:
                views.append(user.results[0])
            elif user is not writer and user.name not in _SIZES:
                return True
    return False


def in_two_halves(x: Array, dim: int) -> Array:
    """A copy that IREE does not fold, as it does a plain one."""
    half = x.shape[dim] // 2
    return x.emitter.concat([x.narrow(dim, 0, half), x.narrow(dim, half, x.shape[dim] - half)], dim)


def in_memory(updates: Array, index: Array) -> Array:
    """A scatter's updates, seeming to depend on its index: IREE would compute simple ones on its small stack."""
    is_argument = updates.value and storage_of(updates.value).producer is None and not _is_slice(updates.value)
    if is_argument or _fits_the_stack(updates):
        return updates
    return updates.emitter.map(lambda at, new: (at >= 0).where(new, at.to(new.dtype)), index, updates)


def in_memory_together(values: Array, order: Array) -> tuple[Array, Array]:
    """A sort's results, each seeming to need the other: IREE would keep an unused one on its small stack."""
    if _fits_the_stack(values):
        return values, order
    always = order >= 0
    return always.where(values, 0), always.where(order, values.eq(0).to(order.dtype))


def _fits_the_stack(x: Array) -> bool:
    """A bound on a dynamic size does not count, since IREE does not know it."""
    return isinstance(x.numel, int) and x.numel <= _FITS_THE_STACK


def _possible_storages(tensor: Value) -> list[Value]:
    """Its storage, and those that a branch or a loop may have handed on as that."""
    found = [storage_of(tensor)]
    for each in islice(found, _FUSED_VALUES):
        if (op := each.producer) is not None and op.name in _CONTROL_FLOW:
            given = [*op.inputs(), *(x for block in op.regions for x in block.terminator.inputs())]
            found += [x for x in dict.fromkeys(map(storage_of, given)) if _is_tensor(x) and x not in found]
    return found


def _is_tensor(value: Value) -> bool:
    return value.type.text.startswith(("tensor<", "!torch.vtensor"))


def _reads_memory_of(value: Value, storages: list[Value]) -> bool:
    """Whether one of the last ops before `value`, which a consumer may fuse, reads one of the storages."""
    found = [value]
    for each in islice(found, _FUSED_VALUES):
        op = each.producer
        inputs = (x for inner in (op, *op.walk()) for x in inner.inputs()) if op else ()
        found += [x for x in dict.fromkeys(inputs) if _is_tensor(x) and x not in found]
        if any(storage in found for storage in storages):
            return True
    return False
