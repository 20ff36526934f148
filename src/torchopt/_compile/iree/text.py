"""A lowered module as the text that IREE's compiler reads, with the few ops that only IREE has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from torchopt._compile.iree.faults import add_barriers, split_at_checks
from torchopt._compile.iree.kernels import form_kernels
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.stored_tensors import StoredTensor, native_stored_tensors
from torchopt._runtime.interpreter.entries import find_entries
from torchopt._runtime.interpreter.outline import nested, producer
from torchopt._runtime.signature import Signature

# IREE may compute the results of these in the memory of any operand.
_IN_PLACE = (
    "tm_tensor.", "func.call", "scf.for", "scf.while", "scf.yield", "stablehlo.scatter", "stablehlo.sort",
    "stablehlo.dynamic_update_slice", "stablehlo.while", "stablehlo.return", "stablehlo.composite",
    "tosa.scatter", "tosa.while_loop", "tosa.yield",
)  # fmt: skip


def text_for_iree(module: Any, parameters: Mapping[str, tuple[str, str]], with_locations: bool = False) -> bytes:
    """Generic, since IREE has another version of MLIR. `parameters` has the scope and key of each outside weight."""
    root = module.operation.clone(ip=False).operation
    allowed, root.context.allow_unregistered_dialects = root.context.allow_unregistered_dialects, True
    try:
        with root.context, ir.Location.unknown():
            add_barriers(root)
            form_kernels(root)
            split_at_checks(root)
            for at, tensor in enumerate(native_stored_tensors(root)):
                if (name := tensor.resource_name or "") in parameters:
                    _load_from_parameter(root, tensor, f"weight.{at}", *parameters[name])
        return bytes(root.get_asm(binary=True, print_generic_op_form=True, enable_debug_info=with_locations))
    finally:
        root.context.allow_unregistered_dialects = allowed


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
