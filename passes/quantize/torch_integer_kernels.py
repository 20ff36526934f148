"""The walk that replaces each quantize op by integer ops, and says what is left in floats."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Value
from torchopt._core.ir.import_attributes import IN_RANGE, RESULT_STEPS
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.dead_code import erase_dead_ops
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.rewriter import Rewriter
from torchopt.api import Pass, option

from ._boundary import DEQUANTIZE, QUANTIZE, as_decomposed, grid_of, strip_boundary
from ._forms import Levels, integer_range, with_other_sign
from ._propagation import Propagation

_BY_CHANNEL = "torch.quantized_decomposed.dequantize_per_channel"
_PRODUCTS = ("torch.torchopt.convolution", "torch.torchopt.product")


class TorchIntegerKernels(Pass, name="torch-integer-kernels"):
    """Compute dequantize, op, quantize in integers. A result may differ from PyTorch's by a step."""

    quantized_io: bool = option(False, "Take and return the integers, in place of floats that are only converted.")
    allow_floats: bool = option(True, "If false, an op on quantized tensors that is left in floats is an error.")

    def run(self, module: Module, ctx: PassContext) -> None:
        for op in module.walk():
            as_decomposed(op, module)
        for function in module.functions():
            walk = _Walk(module, self.allow_floats)
            for op in function.walk():
                walk.visit(op)
            walk.finish_products()
            erase_dead_ops(function)
            if walk.replaced:
                _note_steps(function)
            if self.quantized_io:
                strip_boundary(function)
            ctx.count("quantized in integers", walk.replaced)
            reasons = {op: reason for op, reason in walk.reasons.items() if op.block is not None}
            _report(reasons, ctx, self.allow_floats)


class _Walk:
    def __init__(self, module: Module, has_floats: bool) -> None:
        self.module, self.known = module, Propagation(has_floats)
        self.signed: dict[Value, Value] = {}  # for the unsigned results that were computed as signed ones
        self.reasons: dict[Op, str] = {}
        self.products: list[Op] = []
        self.replaced = 0

    def visit(self, op: Op) -> None:
        if op.name not in (QUANTIZE, DEQUANTIZE, _BY_CHANNEL) and not any(x in self.known.forms for x in op.inputs()):
            return
        if len(op.results) != 1 or not isinstance(op.result.type, TensorType):
            return
        aten = self.known.aten = Rewriter(self.module, op)
        try:
            if op.name == QUANTIZE:
                self.quantize(op, aten)
            elif op.name in (DEQUANTIZE, _BY_CHANNEL):
                self.known.forms[op.result] = [self.dequantized(op, aten)]
            else:
                self.known.visit(op, aten)
        except Declined as error:
            self.reasons[op] = str(error)
        for created in aten._created:
            if (
                any(getattr(result.type, "dtype", None) is dtypes.INT32 for result in created.results)
                and created.operands
            ):
                created.attributes[IN_RANGE] = True
            if created.name in _PRODUCTS:
                self.products.append(op)

    def quantize(self, op: Op, aten: Rewriter) -> None:
        x, grid = grid_of(op)
        if grid is None:
            raise Declined("its scale is known only at run time, or its type is no narrow integer")
        if x in self.known.forms:
            steps = grid.signed().quantize(aten, self.known.forms[x])
        elif (data := aten.array_of(x)) is not None:
            steps = aten.constant(np.array(grid.signed().steps_of(data)), grid.signed().dtype)
        else:
            return
        result = steps if grid.dtype.signed else with_other_sign(steps)
        self.signed[result.value] = steps.value
        aten.replace(op, result)
        self.replaced += 1

    def dequantized(self, op: Op, aten: Rewriter) -> Levels:
        steps, scale, zero = aten.wrap(op.operands[:3])
        scales, zeros = self.known.constant(op.operands[1]), self.known.constant(0 if zero is None else op.operands[2])
        if scales is None or zeros is None or not np.all((scales > 0) & np.isfinite(scales)):
            raise Declined("its scale or zero point is known only at run time")
        if zeros.min() != zeros.max() or steps.dtype.kind != "int" or steps.dtype.bits > 32:
            raise Declined("it needs integers with one zero point")
        if not integer_range(steps.dtype)[0] <= zeros.min() <= integer_range(steps.dtype)[1] or (
            steps.dtype.bits == 32 and zeros.min()
        ):
            raise Declined("its zero point is out of range")
        if op.name == _BY_CHANNEL:
            scales = scales.reshape([-1 if dim == op.operands[3] % steps.rank else 1 for dim in range(steps.rank)])
        zero = int(zeros.min())
        if not steps.dtype.signed:
            half, data = 1 << steps.dtype.bits - 1, aten.array_of(steps)
            zero -= half
            if data is not None:
                steps = aten.constant(data.astype(np.int64) - half, dtypes.dtype_named(f"si{steps.dtype.bits}"))
            else:
                steps = aten.wrap(self.signed[steps.value]) if steps.value in self.signed else with_other_sign(steps)
        return Levels.of(steps, scales, zero)

    def finish_products(self) -> None:
        """A product whose result is not quantized still multiplies integers, and is scaled afterwards."""
        for op in reversed(dict.fromkeys(self.products)):
            if op.result in self.known.forms:
                aten = self.known.aten = Rewriter(self.module, op)
                form = self.known.levels(op.result)
                floats = form.steps.to(dtypes.FLOAT32) * aten.constant(np.asarray(form.scale), dtypes.FLOAT32)
                aten.replace(op, floats.to(op.result.tensor_type.dtype))


def _note_steps(function: Op) -> None:
    steps: list[Any] = []
    for result in function.regions[0].terminator.operands:
        source = result.producer if type(result) is Value else None
        is_dequantized = source is not None and source.name == DEQUANTIZE and type(source.operands[1]) is float
        steps += [source.operands[1]] if source and is_dequantized else []
    if steps:
        function.attributes[RESULT_STEPS] = max(steps)


def _report(reasons: dict[Op, str], ctx: PassContext, has_floats: bool) -> None:
    alike: dict[tuple[str, str], list[Op]] = defaultdict(list)
    for op, reason in reasons.items():
        alike[op.name, reason].append(op)
    for (name, reason), ops in alike.items():
        ctx.count("left in floats", len(ops))
        notes = [f"so are {len(ops) - 1} more like it"] if ops[1:] else []
        help = "quantize its operands and its result" + ("" if has_floats else ", or add the profile pro_fp")
        say = ctx.remark if has_floats else ctx.error
        say(ops[0], f"`{name}` is left in floats: {reason}", code=codes.LEFT_IN_FLOATS, notes=notes, help=help)
