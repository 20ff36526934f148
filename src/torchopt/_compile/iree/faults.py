"""Ways around faults of IREE 3.14's compiler. Most are a barrier, behind which a tensor has a buffer to itself."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt._runtime.interpreter.outline import nested, op_name, producer

_CONTROL_FLOW = ("stablehlo.if", "stablehlo.while", "tosa.cond_if", "tosa.while_loop")
_SLICES = ("tensor.extract_slice", "stablehlo.slice", "stablehlo.real_dynamic_slice", "tosa.slice")
_REARRANGING = (
    "tensor.cast", "tensor.expand_shape", "tensor.collapse_shape", "linalg.transpose", "stablehlo.reshape",
    "stablehlo.transpose", "tosa.reshape", "tosa.transpose",
)  # fmt: skip
_GATHERS = ("stablehlo.gather", "stablehlo.reverse", "tosa.gather", "tosa.reverse")
_JOINS = ("tensor.concat", "stablehlo.concatenate", "tosa.concat")
_SIZES = ("stablehlo.get_dimension_size", "tosa.dim")
_REDUCTIONS = ("tm_tensor.scan", "stablehlo.reduce", "tosa.reduce_sum", "tosa.reduce_product")
_MOST_FUSED_OPS = 100
_READS_IN_A_BLOCK = 16


def add_barriers(root: Any) -> None:
    _store_reduced_constants(root)
    for op in [*nested(root)]:
        if op_name(op) in _CONTROL_FLOW:
            _separate_dynamic_tensors(op, *([*block][-1].operation for region in op.regions for block in region.blocks))
        elif op.name in ("scf.for", "scf.while"):  # our linalg copies them, but IREE folds the copy of a constant
            _separate_dynamic_tensors(op)
        elif op.name in _GATHERS:
            _store_if_sliced(op, 0, op)
        elif op.name == "tensor.extract" and op.parent.name == "linalg.generic":
            _store_if_sliced(op, 0, op.parent)
        elif op.name == "tm_tensor.scatter":
            _store_for_scatter(op)
        elif op.name == "tm_tensor.sort":  # it would compute the operands on its small stack
            for at in range(len(op.operands)):
                _store(op, at)
        elif op.name in _JOINS and _rotates_a_slice(op):
            _store(producer(op.operands[1]), 0)
        elif op.name == "tensor.insert_slice" and _is_reshaped_padding(op.operands[0]):
            _store(op, 0)


def _store(user: Any, at: int, before: Any = None) -> None:
    user.operands[at] = _behind_a_barrier(user.operands[at], before or user)


def _separate_dynamic_tensors(*users: Any) -> None:
    """Those that enter or leave a branch or a loop.

    IREE packs several tensors into one buffer. If it cannot bound a size, it loses the offset of the tensors after that
    one wherever two paths meet, and reads the wrong tensor.
    """
    for user in users:
        for at, value in enumerate([*user.operands]):
            if _is_dynamic(value.type) and isinstance(value, ir.OpResult):
                _store(user, at)


def _store_reduced_constants(root: Any) -> None:
    """If IREE folds the operand of a reduction to one number, it miscounts the elements."""
    constants: set[Any] = set()
    for op in [*nested(root)]:
        tensors = [x for x in op.operands if isinstance(x.type, ir.RankedTensorType)]
        if op.name in _SIZES or (op.results and constants.issuperset(tensors) and not _is_weight(op)):
            constants.update(op.results)
        if op.name in _REDUCTIONS or _is_reducing_generic(op):
            for at, x in enumerate([*op.operands][: len(op.operands) - len(op.results)] or [op.operands[0]]):
                if x in constants or (producer(x) is not None and _sums_integers(op)):
                    _store(op, at)


def _sums_integers(op: Any) -> bool:
    """It folds `x == x` and the like of integers, so any computed operand may turn out to be a constant."""
    is_integer = isinstance(op.results[0].type.element_type, ir.IntegerType)
    steps = {inner.name.partition(".")[2] for inner in nested(op)}
    return is_integer and len(op.operands) == 2 and bool(steps & {"addi", "muli", "add", "multiply"})


def _is_weight(op: Any) -> bool:
    """A constant whose elements differ."""
    values = [value for name, value in op.attributes.items() if name in ("value", "values")]
    return any(
        isinstance(op.results[0].type, ir.RankedTensorType) and not getattr(x, "is_splat", False) for x in values
    )


def _is_reducing_generic(op: Any) -> bool:
    return op.name == "linalg.generic" and "reduction" in str(op.attributes["iterator_types"])


def _store_if_sliced(op: Any, at: int, kernel: Any) -> None:
    """IREE cannot compile a gather from a slice that has gaps or a scatter into one, whatever it fuses between them."""
    if any(each.name in _SLICES for each in islice(_fused_producers(op.operands[at]), _MOST_FUSED_OPS)):
        _store(op, at, kernel)


def _fused_producers(tensor: Any) -> Iterator[Any]:
    waiting = [tensor]
    for value in waiting:
        if (op := producer(value)) is not None:
            yield op
            if op.name in _REARRANGING or (op.name == "linalg.generic" and not _is_reducing_generic(op)):
                waiting += op.operands


def _store_for_scatter(op: Any) -> None:
    updates, _, target = op.operands
    if _is_dynamic(updates.type) and isinstance(updates, ir.OpResult):  # it may compute them on its small stack
        _store(op, 0)
    # It gives a reshaped slice of one element the wrong rank.
    if set(target.type.shape) == {1} and _producer_name(target) == "tensor.expand_shape":
        _store(producer(target), 0)
    _store_if_sliced(op, 2, op)


def _rotates_a_slice(join: Any) -> bool:
    """IREE fuses `cat(-second half, first half)`, and takes a dynamic slice along another axis for the whole."""
    if len(join.operands) != 2 or not _is_dynamic(join.result.type) or _producer_name(join.operands[1]) not in _SLICES:
        return False
    return _producer_name(producer(join.operands[1]).operands[0]) in _SLICES


def _is_reshaped_padding(tensor: Any) -> bool:
    """IREE would merge two insertions into filled tensors, though their ranks differ."""
    if _producer_name(tensor) != "tensor.expand_shape":
        return False
    inner = producer(tensor).operands[0]
    return (
        _producer_name(inner) == "tensor.insert_slice" and _producer_name(producer(inner).operands[1]) == "linalg.fill"
    )


def _producer_name(value: Any) -> str:
    return getattr(producer(value), "name", "")


def _is_dynamic(type_: Any) -> bool:
    return isinstance(type_, ir.RankedTensorType) and not type_.has_static_shape


def _behind_a_barrier(tensor: Any, user: Any) -> Any:
    def create(name: str, type_: Any, *operands: Any, **attributes: Any) -> Any:
        point = ir.InsertionPoint(user)
        return ir.Operation.create(name, [type_], list(operands), attributes, loc=user.location, ip=point).result

    element = tensor.type.element_type
    if isinstance(element, ir.IntegerType) and element.is_unsigned:  # only StableHLO has these, and IREE's ops do not
        signless = ir.RankedTensorType.get(
            tensor.type.shape, ir.IntegerType.get_signless(element.width), loc=user.location
        )
        held = _behind_a_barrier(create("stablehlo.bitcast_convert", signless, tensor), user)
        return create("stablehlo.bitcast_convert", tensor.type, held)
    for dialect in ("arith", "tensor"):
        user.context.get_dialect_descriptor(dialect)
    index, type_ = ir.IndexType.get(), tensor.type
    dims = [create("arith.constant", index, value=ir.IntegerAttr.get(index, dim)) for dim in _dynamic_dims(type_)]
    sizes = [create("tensor.dim", index, tensor, dim) for dim in dims]
    return create("flow.tensor.tie_shape", type_, create("util.optimization_barrier", type_, tensor), *sizes)


def _dynamic_dims(type_: Any) -> list[int]:
    return [dim for dim in range(type_.rank) if type_.is_dynamic_dim(dim)]


def split_at_checks(root: Any) -> None:
    """Turns a check into a branch whenever the host has read from the device several times in one block.

    The time that IREE 3.14 takes to reuse buffers doubles with each such read, and it starts afresh in each block.
    """
    for block in [block for op in nested(root) if op.name == "func.func" for block in op.regions[0].blocks]:
        reads, checks = 0, []
        for op in [op.operation for op in block]:
            reads += op.name == "tensor.extract"
            if op.name == "cf.assert" and reads >= _READS_IN_A_BLOCK:
                checks.append(op)
                reads = 0
        for check in reversed(checks):
            _branch_on(check, block)


def _branch_on(check: Any, block: Any) -> None:
    ops = [op.operation for op in block]
    failed = block.create_after()
    passed = failed.create_after()
    failed.append(check)
    for op in ops[ops.index(check) + 1 :]:
        passed.append(op)
    sizes = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 0, 0])}
    ir.Operation.create("cf.cond_br", [], [*check.operands], sizes, [passed, failed], ip=ir.InsertionPoint(block))
    ir.Operation.create("cf.br", successors=[passed], ip=ir.InsertionPoint(failed))
