"""Compute the products of an f32 model in 16 bits."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

from torchopt.api import (
    STATE,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Tensor,
    Value,
    attributes,
    codes,
    dtypes,
    erase_dead_ops,
    is_tensor,
    layer_of,
    legal_names,
    option,
)

from ._choosing import Chooser, narrowed_operands

_DTYPES = {"bf16": dtypes.BFLOAT16, "f16": dtypes.FLOAT16}


class TorchLowerPrecision(Pass, name="torch-lower-precision"):
    """Give products, convolutions and attention 16-bit operands and weights. They still sum in f32."""

    dtype: str = option("bf16", "The narrow type.", tuple(_DTYPES))
    keep: tuple[str, ...] = option(
        (), "What stays in f32: layers such as layers.1 or *.lm_head, and ops such as aten.bmm."
    )
    narrow_io: bool = option(False, "Take and return 16 bits in place of f32.")
    ops: tuple[str, ...] = option((), "Narrow exactly these ops, whatever their class, as for a chip that has no f32.")

    def run(self, module: Module, ctx: PassContext) -> None:
        dtype, used = _DTYPES[self.dtype], set[str]()
        for function in module.functions():
            if self.narrow_io:
                _narrow_arguments(module, function, dtype)
            chooser = Chooser(module, dtype, lambda op: self._keeps(op, used), legal_names(self.ops))
            chosen = chooser.choose(function)
            for op, reason in chooser.remarks.items():
                ctx.remark(op, f"`{op.family}` stays in f32, since {reason}", code=codes.KEPT_IN_F32)
            casts = _Casts(module, dtype)
            for op in chosen:
                casts.narrow(op)
            ctx.count("narrowed", len(chosen))
            if self.narrow_io:
                end = function.regions[0].terminator
                end.set_operands([casts.of(x, end) if _is_f32(x) else x for x in end.operands])
            erase_dead_ops(function)
        for name in sorted(set(self.keep) - used):
            message = f"`{name}` is to stay in f32, but the model has no such layer or op"
            ctx.warn(module.root, message, code=codes.KEPT_IN_F32, help="`--summary` lists the layers")
        module.root.attributes[attributes.PRECISION] = self.dtype

    def _keeps(self, op: Op, used: set[str]) -> bool:
        layer = layer_of(op.loc) if self.keep else ""
        names = [
            name
            for name in self.keep
            if op.name in legal_names([name])
            or name == (layer or "(model)")
            or fnmatchcase(layer, name)
            or fnmatchcase(layer, name + ".*")
        ]
        used.update(names)
        return bool(names)


def _is_f32(operand: Any) -> bool:
    return is_tensor(operand) and operand.type.dtype is dtypes.FLOAT32


def _narrow_arguments(module: Module, function: Op, dtype: dtypes.DType) -> None:
    """The state keeps its dtype."""
    body = function.regions[0]
    count = len(body.arguments) - len(function.attributes.get(STATE, ()))
    for argument in filter(_is_f32, body.arguments[:count]):
        aten, readers = Rewriter(module, body.first or body.terminator), argument.users
        argument.type, argument.symbolic = argument.tensor_type.with_dtype(dtype), None
        wide = aten.wrap(argument).to(dtypes.FLOAT32).value
        argument.replace_uses(wide)
        for binding in (op for op in readers if op.name == "torch.bind_symbolic_shape"):
            binding.set_operands([argument, *binding.operands[1:]])


class _Casts:
    """Each value is cast once, right where it is made."""

    def __init__(self, module: Module, dtype: dtypes.DType) -> None:
        self._module = module
        self._dtype = dtype
        self._narrow: dict[Value, Value] = {}

    def narrow(self, op: Op) -> None:
        chosen = narrowed_operands(op)

        def cast(operand: Any) -> Any:
            if isinstance(operand, list):
                return list(map(cast, operand))
            return self.of(operand, op) if isinstance(operand, Value) and operand in chosen else operand

        operands, aten = cast(op.operands), Rewriter(self._module, op)
        result = aten.op(op.name, *operands, types=[op.result.tensor_type.with_dtype(self._dtype)])
        aten.replace(op, result.to(dtypes.FLOAT32))

    def of(self, value: Value, user: Op) -> Value:
        source = value.producer
        if source is not None and source.name == "torch.aten.to.dtype" and source.self.type.dtype is self._dtype:
            return source.self
        if value not in self._narrow or not _is_visible(self._narrow[value], user):
            aten = Rewriter(self._module, user)
            wide: Tensor = aten.wrap(value)
            self._narrow[value] = aten.folded(wide.to(self._dtype)).value
        return self._narrow[value]


def _is_visible(value: Value, user: Op | None) -> bool:
    """Of a value that comes before the op, perhaps in another branch."""
    while user is not None and value.producer is not None and user.block is not value.producer.block:
        user = user.parent
    return user is not None
