"""Make several trips of a short loop in one."""

from __future__ import annotations

from typing import Any

from torchopt.api import (
    Decline,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Trait,
    has_trait,
    option,
    pattern,
    try_pattern,
)


class TorchUnrollLoops(Pass, name="torch-unroll-loops"):
    """Unroll each counted loop around a product in part. IREE spends over ten microseconds between two trips."""

    per_function = True
    max_ops: int = option(400, "The most ops in the new body of a loop.")

    def run(self, module: Module, ctx: PassContext) -> None:
        @pattern()
        def unrolled(op: Op, aten: Rewriter) -> Decline | None:
            trips, goes_on, *initial = op.operands
            *body, end = op.regions[0]
            if type(trips) is not int or goes_on is not True or end.operands[0] is not True or trips < 2:
                return Decline("only the run knows its number of trips")
            if any(each.regions for each in body) or not any(has_trait(each.name, Trait.PRODUCT) for each in body):
                return Decline("it is no step of a recurrent layer")
            most = min(self.max_ops // len(body), trips)
            if most < 2:
                return Decline("its body is long")
            factor = min(range(most, most // 2, -1), key=lambda count: trips % count)

            def repeated(first: Any, count: int, carried: Any) -> list[Any]:
                for step in range(count):
                    carried = aten.inline(op.regions[0], [first + step, *carried])[1:]
                return carried

            carried = aten.loop(trips // factor, initial, lambda trip, *state: repeated(trip * factor, factor, state))
            aten.replace(op, *repeated(trips - trips % factor, trips % factor, carried))
            return None

        loops = [op for op in module.walk() if op.name == "torch.prim.Loop"]
        ctx.count("unrolled", sum(try_pattern(module, op, unrolled) for op in loops if op.block is not None))
