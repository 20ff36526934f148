"""A lowered module as the text that IREE's compiler reads, with the few ops that only IREE has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from torchopt._compile.iree.kernels import form_kernels
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.stored_tensors import StoredTensor, native_stored_tensors
from torchopt._runtime.interpreter.entries import find_entries
from torchopt._runtime.interpreter.outline import nested, op_name, producer
from torchopt._runtime.signature import Signature

_CONTROL_FLOW = ("stablehlo.if", "stablehlo.while", "tosa.cond_if", "tosa.while_loop")
# IREE may compute the results of these in the memory of any operand.
_IN_PLACE = (
    "tm_tensor.", "func.call", "scf.for", "scf.while", "scf.yield", "stablehlo.scatter", "stablehlo.sort",
    "stablehlo.dynamic_update_slice", "stablehlo.while", "stablehlo.return", "stablehlo.composite",
    "tosa.scatter", "tosa.while_loop", "tosa.yield",
)  # fmt: skip
_READS_IN_A_BLOCK = 16
_SLICES = ("tensor.extract_slice", "stablehlo.slice", "stablehlo.real_dynamic_slice", "tosa.slice")
_REARRANGING = (
    "tensor.cast", "tensor.expand_shape", "tensor.collapse_shape", "linalg.transpose", "stablehlo.reshape",
    "stablehlo.transpose", "tosa.reshape", "tosa.transpose",
)  # fmt: skip
_GATHERS = ("stablehlo.gather", "stablehlo.reverse", "tosa.gather", "tosa.reverse")


def text_for_iree(module: Any, parameters: Mapping[str, tuple[str, str]], with_locations: bool = False) -> bytes:
    """Generic, since IREE has another version of MLIR. `parameters` has the scope and key of each outside weight."""
    root = _with_barriers(module.operation)
    allowed, root.context.allow_unregistered_dialects = root.context.allow_unregistered_dialects, True
    try:
        with root.context, ir.Location.unknown():
            _store_gathered_slices(root)
            form_kernels(root)
            for function in [op for op in nested(root) if op.name == "func.func"]:
                _split_at_checks(function)
            for at, tensor in enumerate(native_stored_tensors(root)):
                if (name := tensor.resource_name or "") in parameters:
                    _load_from_parameter(root, tensor, f"weight.{at}", *parameters[name])
        return bytes(root.get_asm(binary=True, print_generic_op_form=True, enable_debug_info=with_locations))
    finally:
        root.context.allow_unregistered_dialects = allowed


def _store_gathered_slices(root: Any) -> None:
    """IREE 3.14 cannot compile a gather from a slice that has gaps. Behind a barrier, the slice is stored first."""
    for op in [op for op in nested(root) if op.name in _SLICES and _is_gathered_from(op.result)]:
        copy = op.clone(ir.InsertionPoint(op)).operation
        op.result.replace_all_uses_with(_behind_a_barrier(copy.result, op))
        op.erase()


def _is_gathered_from(tensor: Any) -> bool:
    for op in [use.owner.operation for use in tensor.uses if use.operand_number == 0]:
        if op.name in _GATHERS or (op.name == "tensor.extract" and op.parent.name == "linalg.generic"):
            return True
        if op.name in _REARRANGING and _is_gathered_from(op.result):
            return True
    return False


def _split_at_checks(function: Any) -> None:
    """Turns a check into a branch whenever the host has read from the device several times in one block.

    The time that IREE 3.14 takes to reuse buffers doubles with each such read, and it starts afresh in each block.
    """
    for block in [*function.regions[0].blocks]:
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


def _load_from_parameter(root: Any, tensor: StoredTensor, symbol: str, scope: str, key: str) -> None:
    type_ = held = tensor.attribute.type
    if tensor.dtype.kind == "int":  # IREE drops the sign of StableHLO's types, but not of its own
        held = ir.RankedTensorType.get(tensor.shape, ir.IntegerType.get_signless(tensor.dtype.bits))
    parameter = f"#flow.parameter.named<{ir.StringAttr.get(scope)}::{ir.StringAttr.get(key)}> : {held}"
    attributes = {
        "sym_name": ir.StringAttr.get(symbol),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(held),
        "initial_value": ir.Attribute.parse(parameter),
    }
    top = ir.InsertionPoint.at_block_begin(root.regions[0].blocks[0])
    ir.Operation.create("util.global", attributes=attributes, ip=top)
    for op in tensor.ops:
        with ir.InsertionPoint(op), op.location:
            value = ir.Operation.create("util.global.load", [held], [], {"global": ir.FlatSymbolRefAttr.get(symbol)})
            if held != type_:
                value = ir.Operation.create("stablehlo.bitcast_convert", [type_], [value.result])
        op.result.replace_all_uses_with(value.result)
        op.erase()


def overwritten_arguments(module: Any, signatures: Mapping[str, Signature]) -> dict[str, list[int]]:
    """IREE takes an argument for its own, and updates it in place. The caller may see that only of a written one."""
    found = {}
    for name, entry in find_entries(module.operation).items():
        targets = [x for op in nested(entry.function) for x in _updated_operands(op)]
        reached, written = _sources_of(targets), dict(signatures[name].written)
        arguments = list(entry.function.regions[0].blocks[0].arguments)[: len(signatures[name].arguments)]
        found[name] = [at for at, argument in enumerate(arguments) if argument in reached and at not in written]
    return found


def _updated_operands(op: Any) -> list[Any]:
    if op.name.startswith(_IN_PLACE):
        return list(op.operands)
    if op.name in ("tensor.insert", "tensor.insert_slice"):
        return [op.operands[1]]
    return list(op.operands)[-len(op.results) :] if op.name.startswith("linalg.") and len(op.results) else []


def _sources_of(targets: Iterable[Any]) -> set[Any]:
    """The tensors that these may turn out to be, if IREE folds all that lies between."""
    waiting = [x for x in targets if isinstance(x.type, ir.RankedTensorType)]
    found = set(waiting)
    while waiting:
        value = waiting.pop()
        op = producer(value)
        if op is None or "matmul" in op.name or "reduction" in str(_attribute(op, "iterator_types")):
            continue
        for x in op.operands:
            if x not in found and getattr(x.type, "element_type", None) == value.type.element_type:
                found.add(x)
                waiting.append(x)
    return found


def _attribute(op: Any, name: str) -> Any:
    return op.attributes[name] if name in op.attributes else None  # noqa: SIM401


def _with_barriers(root: Any) -> Any:
    """A copy in which each tensor of dynamic size passes a barrier before it enters or leaves a branch or a loop.

    IREE packs several tensors into one buffer. If it cannot bound a size, it loses the offset of the tensors after that
    one wherever two paths meet, and reads the wrong tensor. Behind a barrier, a tensor has a buffer to itself.
    Our linalg needs none of this, since it copies such tensors.
    """
    copy, context = root.clone(ip=False).operation, root.context
    allowed, context.allow_unregistered_dialects = context.allow_unregistered_dialects, True
    try:
        with context:
            for op in [op for op in nested(copy) if op_name(op) in _CONTROL_FLOW]:
                ends = [[*block][-1].operation for region in op.regions for block in region.blocks]
                for user in (op, *ends):
                    for at, value in enumerate([*user.operands]):
                        if _is_dynamic(value.type) and isinstance(value, ir.OpResult):
                            user.operands[at] = _behind_a_barrier(value, user)
    finally:
        context.allow_unregistered_dialects = allowed
    return copy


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
