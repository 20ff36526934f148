"""Keep XLA's simplifier from changing results. Seen in the XLA of jaxlib 0.10.

Each guard is a `select` that changes no value. XLA fuses that with its neighbours, which a barrier would prevent.
"""

from __future__ import annotations

from torchopt.api import Attr, Module, Op, Pass, PassContext, Rewriter, Value

from ._stablehlo import element, kind_of, origin, unmoved, with_element

_FLOATS = ("f16", "bf16", "f32", "f64")
# For each op, those that XLA merges into it by the rules of real numbers, as in log(exp(x)) = x.
_MERGED = {
    "divide": ("divide",),
    "multiply": ("exponential",),
    "log": ("exponential", "power", "sqrt", "rsqrt"),
    "power": ("exponential", "power"),
    "sqrt": ("multiply",),
    "rsqrt": ("divide", "power"),
    "compare": ("abs", "multiply"),
}
_REASSOCIATED = {"add": ("add", "subtract"), "subtract": ("add", "subtract"), "multiply": ("multiply",)}


class TorchGuardXlaRewrites(Pass, name="torch-guard-xla-rewrites"):
    """Keep XLA from dividing through reciprocals, regrouping constants, cancelling functions and losing a NaN."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        for op in module.walk():
            if not (op.name.startswith("stablehlo.") and op.operands and element(op.operands[0]) in _FLOATS):
                continue
            kind, build = kind_of(op), Rewriter(module, op)
            operands = [_hidden(build, x) if _is_merged(x, op) else x for x in op.operands]
            if kind == "divide":  # XLA would multiply by the reciprocal of a constant or of a broadcast
                operands[1] = _select(build, _equal(build, *operands), *operands)
            if operands != op.operands:
                op.set_operands(operands)
                ctx.count("guarded")
            # The emitter guards a reduction as a whole, since XLA has fast code only for a plain one.
            if kind in ("maximum", "minimum") and kind_of(op.parent) != "reduce":
                _keep_nan(build, op)


def _is_merged(x: Value, user: Op) -> bool:
    outer, source = kind_of(user), origin(x)
    if source is None:
        return False
    if kind_of(source) in _MERGED.get(outer, ()):
        return True
    if outer == "multiply" and _is_mask(source):  # it would select, but 0 * inf is NaN
        return True
    if kind_of(source) not in _REASSOCIATED.get(outer, ()) or not any(map(_is_uniform, source.operands)):
        return False
    other = user.operands[user.operands[0] is x]
    return _is_uniform(other) or (outer == kind_of(origin(other)) == "multiply")


def _is_mask(op: Op) -> bool:
    if kind_of(op) == "select":
        return all(map(_is_uniform, op.operands[1:]))
    return kind_of(op) == "convert" and element(op.operands[0]) == "i1"


def _is_uniform(x: Value) -> bool:
    """Whether it is a constant or one number, which XLA gathers with its like."""
    x = unmoved(x)
    return kind_of(x.producer) == "constant" or set(x.type.text.removesuffix(element(x) + ">")) <= set("tensor<1x")


def _keep_nan(build: Rewriter, op: Op) -> None:
    """On a CPU, XLA gives the NaN of only one operand, which is the other one if one is a constant."""
    a, b = op.operands
    if "constant" in (kind_of(origin(a)), kind_of(origin(b))):
        return
    result = build.create(op.name, [a, b], [a.type]).result
    for x in (a, b):
        result = _select(build, _equal(build, x, x), result, x)
    build.replace(op, result)


def _hidden(build: Rewriter, x: Value) -> Value:
    return _select(build, _equal(build, x, x), x, build.create("stablehlo.negate", [x], [x.type]).result)


def _equal(build: Rewriter, a: Value, b: Value) -> Value:
    attributes = {"comparison_direction": Attr("#stablehlo<comparison_direction EQ>")}
    return build.create("stablehlo.compare", [a, b], [with_element(a, "i1")], attributes).result


def _select(build: Rewriter, condition: Value, a: Value, b: Value) -> Value:
    return build.create("stablehlo.select", [condition, a, b], [a.type]).result
