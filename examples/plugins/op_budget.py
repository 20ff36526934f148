"""A plugin with a rewrite pattern, two passes and a pipeline.

torchopt model.mlir --load-pass-plugin=examples/plugins/op_budget.py -tidy-and-check=limit=500
"""

from collections.abc import Sequence

from torchopt.api import Decline, Module, Op, Pass, PassContext, Pipeline, Rewriter, Value, option, pattern


@pattern("torch.aten.neg")
def double_negation(op: Op, rewriter: Rewriter) -> Decline | None:
    inner = op.operands[0].producer
    if inner is None or inner.name != op.name:
        return Decline("the operand is not a negation")
    original: Value = inner.operands[0]
    if original.tensor_type.mutable:
        return Decline("a write to the result would then reach the original")
    rewriter.replace(op, original)
    return None


class CancelNegations(Pass, name="cancel-negations"):
    """Replace -(-x) by x."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        ctx.rewrite(module, [double_negation])


class OpBudget(Pass, name="op-budget"):
    """Refuse functions with too many aten ops."""

    limit: int = option(1000, "The most aten ops that one function may have.")

    def run(self, module: Module, ctx: PassContext) -> None:
        for function in module.functions():
            ops = [op for op in function.walk() if op.name.startswith("torch.aten.")]
            ctx.count("aten-ops", len(ops))
            if len(ops) > self.limit:
                message = f"@{function.attributes['sym_name']} has {len(ops)} aten ops, and the limit is {self.limit}"
                ctx.error(ops[self.limit], message, help="split the function, or raise `limit`")


class TidyAndCheck(Pipeline, name="tidy-and-check"):
    """Cancel negations, canonicalize, and check the budget."""

    limit: int = option(1000, "As for op-budget.")

    def steps(self) -> Sequence[Pass | str]:
        return [CancelNegations(), "func.func(canonicalize)", OpBudget(limit=self.limit)]
