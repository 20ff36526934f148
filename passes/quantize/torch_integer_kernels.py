"""The walk that replaces each quantize op by integer ops, and says what is left in floats."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from torchopt.api import (
    Declined,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Trait,
    Value,
    attributes,
    codes,
    dtypes,
    erase_dead_ops,
    has_effects,
    has_trait,
    is_tensor,
    legal_names,
    on_values,
    option,
)
from torchopt.api.shapes import value_range

from . import _boundary as boundary
from ._boundary import BY_CHANNEL, DEQUANTIZE, QUANTIZE
from ._forms import Integers, Levels, with_other_sign
from ._propagation import Site

_WHOLE = ("aten.softmax.int", "aten._safe_softmax", "aten.layer_norm", "aten.rms_norm")
_DEEPEST = 4  # decompositions within one another


class TorchIntegerKernels(Pass, name="torch-integer-kernels"):
    """Compute dequantize, op, quantize in integers. A result may differ from PyTorch's by a step."""

    quantized_io: bool = option(False, "Take and return the integers, in place of floats that are only converted.")
    allow_floats: bool = option(True, "If false, an op on quantized tensors that is left in floats is an error.")
    legal_ops: tuple[str, ...] = option((), "Ops that must not be taken apart.")

    def run(self, module: Module, ctx: PassContext) -> None:
        if not any("quantize" in op.name for op in module.walk()):
            return
        ctx.rewrite(module, [boundary.as_in_pt2e, boundary.dequantized_earlier])
        whole, legal = ",".join(_WHOLE), ",".join([*_WHOLE, *self.legal_ops])
        ctx.run_pipeline(module, f"torch-decompose{{composites=only legal-ops={legal}}},torch-recognize{{ops={whole}}}")
        for function in module.functions():
            walk = _Walk(module, self.allow_floats, legal_names(self.legal_ops))
            for op in function.walk():
                walk.visit(op, _DEEPEST)
            walk.finish_products()
            erase_dead_ops(function)
            sources = filter(None, map(boundary.dequantizer_of, function.regions[0].terminator.operands))
            if walk.replaced and (steps := [source.scale for source in sources]):
                function.attributes[attributes.RESULT_STEPS] = max(steps)
            if self.quantized_io and function.attributes.get("sym_visibility", "public") == "public":
                boundary.strip_boundary(module, function)
            ctx.count("quantized in integers", walk.replaced)
            floats = _before_a_quantize(function) if self.allow_floats else set(function.walk())
            _report({op: reason for op, reason in walk.reasons.items() if op in floats}, ctx, self.allow_floats)


class _Walk:
    def __init__(self, module: Module, has_floats: bool, legal: set[str]) -> None:
        self.module, self.has_floats, self.legal = module, has_floats, legal
        self.forms: dict[Value, list[Integers]] = {}
        self.signed: dict[Value, Value] = {}  # for the unsigned results that were computed as signed ones
        self.reasons: dict[Op, str] = {}
        self.products: list[Op] = []
        self.replaced = 0

    def visit(self, op: Op, depth: int) -> None:
        is_reached = op.name in (QUANTIZE, DEQUANTIZE, BY_CHANNEL) or any(x in self.forms for x in op.inputs())
        follows_a_mask = "softmax" in op.name and op.operands[0].producer in self.reasons
        if not ((is_reached or follows_a_mask) and op.results and is_tensor(op.results[0]) and on_values(op)):
            return
        aten = Rewriter(self.module, op)
        site = Site(op, aten, self.forms, self.has_floats)
        try:
            if op.name == QUANTIZE:
                self.quantize(op, aten)
            elif op.name in (DEQUANTIZE, BY_CHANNEL):
                self.forms[op.result] = [self.dequantized(site)]
            elif op.family in ("aten.argmax", "aten.argmin"):
                aten.replace(op, aten.op(op.name, _in_order(site.levels(op.self)).steps, *op.operands[1:]))
            elif op.name in ("torch.aten.max.dim", "torch.aten.min.dim") and aten.decompose(op) is None:
                for part in aten.created:
                    self.visit(part, depth)
            else:
                self.forms[op.result] = site.integer_forms()
        except Declined as error:
            if is_reached and not (depth and self.take_apart(op, depth)):
                self.reasons[op] = str(error)
        for created in aten.created:
            is_arithmetic = created.family in ("aten.add", "aten.sub", "aten.rsub", "aten.neg", "aten.sum")
            if is_arithmetic and created.result.tensor_type.dtype is dtypes.INT32:
                created.attributes[attributes.IN_RANGE] = True
        if op.results[0] in self.forms and any(has_trait(each.name, Trait.PRODUCT) for each in aten.created):
            self.products.append(op)

    def take_apart(self, op: Op, depth: int) -> bool:
        """An op has the forms of its decomposition. That is built beside it, so the op stays if they are not used."""
        aten = Rewriter(self.module, op)
        if op.name in self.legal or op.results[1:] or "quantize" in op.name or has_trait(op.name, Trait.COMPOSITE):
            return False
        results = aten.build_decomposition(op)
        for inner in aten.created:
            if has_effects(inner) and not inner.results:
                inner.erase()
                results = None
        for inner in aten.created if results else ():
            if inner.block is not None:
                self.visit(inner, depth - 1)
        if results and results[0] in self.forms:
            self.forms[op.result] = self.forms[results[0]]
        return op.result in self.forms

    def quantize(self, op: Op, aten: Rewriter) -> None:
        if (found := boundary.grid_of(aten.wrap(op.result))) is None:
            raise Declined("its scale is known only at run time, or its type is no narrow integer")
        x, grid = found
        if x in self.forms:
            steps = self.forms[x][0].quantized(aten, grid.signed())
        elif (data := aten.evaluate(x)) is not None:
            steps = aten.constant(grid.signed().steps_of(data), grid.signed().dtype)
        else:
            return
        result = steps if grid.dtype.signed else with_other_sign(steps)
        self.signed[result.value] = steps.value
        aten.replace(op, result)
        self.replaced += 1

    def dequantized(self, site: Site) -> Levels:
        aten, (held, scale, zero, *rest) = site.aten, site.op.operands
        steps, scales, zeros = aten.wrap(held), site.constant(scale), site.constant(0 if zero is None else zero)
        if scales is None or zeros is None or not np.all((scales > 0) & np.isfinite(scales)):
            raise Declined("its scale or zero point is known only at run time")
        if zeros.min() != zeros.max() or steps.dtype.kind != "int" or steps.dtype.bits > 32:
            raise Declined("it needs integers with one zero point")
        zero, (lowest, highest) = int(zeros.min()), value_range(steps.dtype)
        if not lowest <= zero <= highest or (steps.dtype.bits == 32 and zero):
            raise Declined("its zero point is out of range")
        if site.op.name == BY_CHANNEL:
            scales = scales.reshape([-1 if dim == rest[0] % steps.rank else 1 for dim in range(steps.rank)])
        if not steps.dtype.signed:
            zero -= 1 << steps.dtype.bits - 1
            steps = aten.folded(aten.wrap(self.signed[held]) if held in self.signed else with_other_sign(steps))
        return Levels.of(steps, scales, zero)

    def finish_products(self) -> None:
        """A product whose result is not quantized still multiplies integers, and is scaled afterwards."""
        for op in reversed(self.products):
            form, aten = self.forms[op.result][0], Rewriter(self.module, op)
            if isinstance(form, Levels) and not form.error:
                floats = aten.wrap(form.steps.value).to(dtypes.FLOAT32) * aten.constant(form.scale, dtypes.FLOAT32)
                aten.replace(op, floats.to(op.result.tensor_type.dtype))


def _in_order(x: Levels) -> Levels:
    """Its steps are larger exactly where the floats are."""
    if x.scale.ndim or (x := x.clamped()).error:
        raise Declined("its operand is not quantized with one scale")
    return x


def _before_a_quantize(function: Op) -> set[Op]:
    """What follows the last one was not meant to be in integers."""
    found: set[Op] = set()
    for op in reversed(function.walk()):
        if op.name == QUANTIZE or op.parent is not function or any(u in found for x in op.results for u in x.users):
            found.add(op)
    return found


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
