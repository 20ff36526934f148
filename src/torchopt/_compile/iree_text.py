"""A lowered module as the text that IREE's compiler reads, with the few ops that only IREE has."""

from __future__ import annotations

import re
from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt._runtime.interpreter.outline import nested, op_name

_CONSTANT = re.compile(rb'"(?:arith\.constant|stablehlo\.constant)"\(\) <\{value = dense_resource<([\w.]+)>')
_RESOURCE = re.compile(rb'^ +([\w.]+): "0x', re.MULTILINE)
_CONTROL_FLOW = ("scf.if", "scf.for", "scf.while", "stablehlo.if", "stablehlo.while", "tosa.cond_if", "tosa.while_loop")


def text_for_iree(module: Any) -> bytes:
    """Generic, since IREE has another version of MLIR. A weight that is in a file becomes a parameter."""
    text = bytes(_with_barriers(module.operation).get_asm(binary=True, print_generic_op_form=True))
    code, mark, resources = text.partition(b"\n{-#")
    present = set(_RESOURCE.findall(resources))

    def as_parameter(constant: re.Match[bytes]) -> bytes:
        parameter = b'"flow.tensor.constant"() <{value = #flow.parameter.named<"model"::"%s">' % constant[1]
        return constant[0] if constant[1] in present else parameter

    return _CONSTANT.sub(as_parameter, code) + mark + resources


def _with_barriers(root: Any) -> Any:
    """A copy in which each tensor of dynamic size passes a barrier before it enters or leaves a branch or a loop.

    IREE packs several tensors into one buffer. If it cannot bound a size, it loses the offset of the tensors after that
    one wherever two paths meet, and reads the wrong tensor. Behind a barrier, a tensor has a buffer to itself.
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

    for dialect in ("arith", "tensor"):
        user.context.get_dialect_descriptor(dialect)
    index, type_ = ir.IndexType.get(), tensor.type
    dims = [create("arith.constant", index, value=ir.IntegerAttr.get(index, dim)) for dim in _dynamic_dims(type_)]
    sizes = [create("tensor.dim", index, tensor, dim) for dim in dims]
    return create("flow.tensor.tie_shape", type_, create("util.optimization_barrier", type_, tensor), *sizes)


def _dynamic_dims(type_: Any) -> list[int]:
    return [dim for dim in range(type_.rank) if type_.is_dynamic_dim(dim)]
