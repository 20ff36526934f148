"""Write a program in the ops that an accelerator has, as far as that gives it work."""

from __future__ import annotations

import math

from torchopt.api import (
    Accelerator,
    Decline,
    Module,
    Op,
    PassContext,
    Rewriter,
    Trait,
    arithmetic_of,
    dtypes,
    has_trait,
    is_tensor,
    only_moves,
    pattern,
    try_pattern,
)
from torchopt.api.shapes import select

from ._options import AcceleratorPass
from ._spellings import other_spellings

_DEEPEST = 6  # decompositions within one another
_ATTENTION = "torch.aten.scaled_dot_product_attention"
_LARGEST = {dtypes.FLOAT16: (2 - 2**-10) * 2.0**15, dtypes.BFLOAT16: (2 - 2**-7) * 2.0**127}


class TorchFitAccelerator(AcceleratorPass, name="torch-fit-accelerator"):
    """Decompose each op that the accelerator lacks, if it can take a product in there or most of the arithmetic."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        if dtypes.FLOAT32 not in self.chip.dtypes and _ATTENTION in self.chip.ops:
            ctx.rewrite(module, [_narrow_mask])
        # Dtypes and layout are arranged later, so they do not count here.
        floats = (dtypes.FLOAT32,) if any(dtype.is_float for dtype in self.chip.dtypes) else ()
        chip = self.chip._replace(dtypes=self.chip.dtypes + floats, layout="channels-first")
        fitter = _Fitter(module, chip)
        ctx.count("rewritten", sum(try_pattern(module, op, pattern()(fitter.fit)) for op in module.walk() if op.block))


@pattern(_ATTENTION)
def _narrow_mask(op: Op, aten: Rewriter) -> Decline | None:
    """Lowering the precision leaves a mask in f32. A finite entry must stay finite, or its row could become zeros."""
    mask, dtype = aten.wrap(op.attn_mask), op.result.tensor_type.dtype
    if mask is None or mask.dtype is not dtypes.FLOAT32 or dtype not in _LARGEST:
        return Decline("it has no mask that is wider than its operands")
    mask = select(mask.eq(-math.inf), mask, mask.clamp(-_LARGEST[dtype], _LARGEST[dtype])).to(dtype)
    aten.replace(op, aten.op(op.name, *op.operands[:3], mask, *op.operands[4:]))
    return None


class _Fitter:
    def __init__(self, module: Module, chip: Accelerator) -> None:
        self._module = module
        self._chip = chip
        self._fused = {family for sequence in chip.fused.values() for family in sequence}

    def takes(self, op: Op) -> bool:
        return not self._chip.objection(op, self._module, op.family in self._fused)

    def fit(self, op: Op, aten: Rewriter) -> Decline | None:
        if self.takes(op) or not op.results or not is_tensor(op.results[0]):
            return Decline("it stays as it is")
        if (results := self._respelled(op, aten) or self._decomposed(op, aten, _DEEPEST)) is None:
            return Decline("no other form of it gives the accelerator work")
        aten.replace(op, *results)
        return None

    def _respelled(self, op: Op, aten: Rewriter) -> list[object] | None:
        spellings = other_spellings(op, aten, self._chip.ops) if len(op.results) == 1 else ()
        for main, result in spellings:
            if main.value.producer is not None and self.takes(main.value.producer):
                return [result]
        return None

    def _decomposed(self, op: Op, aten: Rewriter, depth: int) -> list[object] | None:
        """The results of its decomposition, whose own ops are fitted in turn. None if that is not worth it."""
        trial = Rewriter(self._module, op)
        is_integer_kernel = op.family.startswith("torchopt.") and op.result.tensor_type.dtype.is_integral
        if not depth or is_integer_kernel or (results := trial.build_decomposition(op)) is None:
            return None
        holder = trial.create("torch.prim.TupleConstruct", results)  # follows each replacement, and keeps it alive
        for inner in list(trial.created[:-1]):
            if inner.block is not None and not self.takes(inner) and inner.results and is_tensor(inner.results[0]):
                nested = Rewriter(self._module, inner)
                if (found := self._respelled(inner, nested) or self._decomposed(inner, nested, depth - 1)) is not None:
                    nested.replace(inner, *found)
                trial.created.extend(nested.created)
        results = list(holder.operands)
        holder.erase()
        aten.created.extend(trial.created)
        parts = [each for each in trial.created if each.block is not None and _is_needed(each, results)]
        taken = [each for each in parts if self.takes(each) and not only_moves(each.name)]
        is_most = sum(map(arithmetic_of, taken)) > sum(map(arithmetic_of, parts)) / 2
        return results if is_most or any(has_trait(each.name, Trait.PRODUCT) for each in taken) else None


def _is_needed(op: Op, results: list[object]) -> bool:
    return any(result.has_users or result in results for result in op.results)
