"""Decides between the library's pattern and ours, and carries values across the `torch_c` casts."""

from __future__ import annotations

from typing import Any

from torchopt._backends.builtin import builtin_tensor, from_builtin, to_builtin
from torchopt._backends.linalg import control_flow
from torchopt._backends.linalg.constants import lower_literals
from torchopt._backends.linalg.emitter import Array, Emitter, Shared
from torchopt._backends.linalg.numbers import Num
from torchopt._backends.linalg.options import LinalgOptions
from torchopt._backends.linalg.registry import find_lowering
from torchopt._backends.linalg.results import copy_returned_slices
from torchopt._backends.support import library_supports
from torchopt._backends.target import Target
from torchopt._driver.plan.context import PassContext
from torchopt._facts import dtypes
from torchopt._facts import types as ty
from torchopt._facts.types import TensorType, Type
from torchopt._ir.graph import Block, Op, Operand, Value
from torchopt._ir.literals import LITERAL
from torchopt._ir.module import Module
from torchopt._rewrite.decompositions import Declined
from torchopt._rewrite.rewriter import Decline, Rewriter

_SCALAR_DTYPES = {ty.INT: dtypes.INT64, ty.FLOAT: dtypes.FLOAT64, ty.BOOL: dtypes.BOOL}
_PYTHON_TYPES = {ty.INT: int, ty.FLOAT: float, ty.BOOL: bool}
_RETYPING = ("torch.derefine", "torch.prim.unchecked_cast")


class LinalgTarget(Target):
    name = "linalg"

    def __init__(self, options: LinalgOptions) -> None:
        self.options = {"allow_non_finites": options.allow_non_finites, "use_tm_tensor": options.use_tm_tensor}
        self.lowered: dict[Value, Array] = {}
        self.entered: dict[tuple[Block, Value], Value] = {}

    def prepare(self, module: Module, ctx: PassContext) -> None:
        self.shared = Shared(module.root, self.options)
        self.shared.strict_sizes = all(
            "torch.assume_strict_symbolic_shapes" in f.attributes for f in module.functions()
        )

    def library_takes(self, op: Op) -> bool:
        """The library's patterns are faster than ours, so they get the bulk of a model: its plain f32 ops.

        In other dtypes they differ from PyTorch in ways that samples can miss, such as sums that stay in f16.
        """
        if op.name == LITERAL:  # lowered last, because decompositions read literals
            return True
        return library_supports("linalg", op) and op.result.tensor_type.dtype is dtypes.FLOAT32

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        if op.name in control_flow.LOWERINGS:
            control_flow.LOWERINGS[op.name](op, rewriter)
            return None
        if op.name in _RETYPING or op.name == "torch.constant.number":
            op.result.replace_uses(op.operands[0] if op.operands else op.attributes["value"].value)
            rewriter.erase(op)
            return None
        emit = Emitter(rewriter, op, self.shared)
        if op.results and all(_is_static_and_empty(result.type) for result in op.results):
            results = [emit.empty(r.tensor_type.shape, r.tensor_type.dtype) for r in op.results]
        elif lower := find_lowering(op.name):
            results = lower(emit, *(self.enter(emit, operand) for operand in op.operands))
        else:
            return Decline("")
        pairs = zip(results if type(results) is list else [results], op.results, strict=True)
        rewriter.replace(op, *(self.leave(emit, new, old.type) if old.has_users else None for new, old in pairs))
        return None

    def finish(self, module: Module, ctx: PassContext) -> None:
        for function in module.functions():
            copy_returned_slices(module, function, self.shared)
        lower_literals(module)

    def enter(self, emit: Emitter, operand: Operand) -> Any:
        """A Torch operand as lowerings take it."""
        if type(operand) is not Value:
            return [self.enter(emit, item) for item in operand] if isinstance(operand, list) else operand
        if operand in self.lowered:
            return self.lowered[operand]
        type_ = operand.type
        if isinstance(type_, TensorType) and type_.dtype.kind == "quant":
            raise Declined("the scale and zero point of a quantized operand are not known here")
        key = (emit.builder._block, operand)
        value = self.entered.get(key)
        if value is None or value.producer is None or value.producer.block is None:
            value = self.entered[key] = to_builtin(emit.builder, operand)
        if isinstance(type_, TensorType):
            return Array(value, type_.shape, type_.dtype)
        return Num(emit.builder, value, _SCALAR_DTYPES[type_])

    def leave(self, emit: Emitter, result: Any, type_: Type) -> Operand:
        """What a lowering returned, as a Torch value of the op's result type."""
        if not isinstance(type_, TensorType):
            if type(result) is not Num:
                return _PYTHON_TYPES[type_](result) if type_ in _PYTHON_TYPES else result
            if type_ not in _SCALAR_DTYPES:
                type_ = ty.FLOAT if result.dtype.is_float else ty.INT
            return from_builtin(emit.builder, result.to(_SCALAR_DTYPES[type_]).value, type_)
        if (result.rank, result.dtype) != (type_.rank, type_.dtype):
            raise Declined(f"its result is {ty.tensor_type(result.shape, result.dtype).describe()}, against its type")
        if result.shape != type_.shape:
            sizes = [emit.size(result, axis) if size is None else size for axis, size in enumerate(type_.shape)]
            result = emit.with_sizes(result, sizes)
        value = result.value
        if result.shape != type_.shape:
            value = emit.builder.create("tensor.cast", [value], [builtin_tensor(type_.shape, type_.dtype)]).result
        torch_value = from_builtin(emit.builder, value, type_)
        self.lowered[torch_value] = result
        return torch_value


def _is_static_and_empty(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.is_static and 0 in type_.shape
