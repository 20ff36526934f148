"""A GPU multiplies 16-bit floats several times as fast as f32, and still adds up the products in f32."""

from __future__ import annotations

from torchopt.api import Module, Op, Pass, PassContext, Rewriter, Value

from ._stablehlo import element, is_movement, kind_of, origin, with_element

_HALVES = ("f16", "bf16")


class TorchNarrowStablehloProducts(Pass, name="torch-narrow-stablehlo-products"):
    """Give 16-bit operands to the f32 products of widened 16-bit floats, as attention has them."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        for op in module.walk():
            if kind_of(op) in ("dot_general", "convolution") and element(op.operands[0]) == "f32":
                ctx.count("narrowed", _narrow(op, Rewriter(module, op)))
            elif kind_of(op) == "convert" and _widened_from(op.operands[0]) == element(op.result):
                op.set_operands([_narrowed(Rewriter(module, op), op.operands[0], element(op.result))])


def _narrow(op: Op, build: Rewriter) -> bool:
    left, right = map(_widened_from, op.operands)
    is_rounded = right is not None and _is_only_rounded_to(op.result, right)
    # PyTorch's attention kernels round the weights too.
    if right is None or not (left == right or (is_rounded and _is_softmax(op.operands[0]))):
        return False
    operands = [_narrowed(build, x, right) for x in op.operands]
    attributes = {name: value for name, value in op.attributes.items() if name != "precision_config"}
    type_ = with_element(op.result, right) if is_rounded else op.result.type
    product = build.create(op.name, operands, [type_], attributes).result
    op.result.replace_uses(
        build.create("stablehlo.convert", [product], [op.result.type]).result if is_rounded else product
    )
    return True


def _widened_from(x: Value) -> str | None:
    source = origin(x)
    if source is not None and kind_of(source) == "convert" and element(source.operands[0]) in _HALVES:
        return element(source.operands[0])
    return None


def _narrowed(build: Rewriter, x: Value, half: str) -> Value:
    op = x.producer
    if op is None or not _widened_from(x):
        return build.create("stablehlo.convert", [x], [with_element(x, half)]).result
    if op is origin(x):
        return op.operands[0]
    operands = [_narrowed(build, op.operands[0], half), *op.operands[1:]]
    return build.create(op.name, operands, [with_element(x, half)], dict(op.attributes)).result


def _is_only_rounded_to(x: Value, half: str) -> bool:
    return all(
        _is_only_rounded_to(user.result, half)
        if is_movement(user)
        else kind_of(user) == "convert" and element(user.result) == half
        for user in x.users
    )


def _is_softmax(x: Value) -> bool:
    """Also with its masked rows set to zero, or after dropout."""
    source = origin(x)
    if source is not None and kind_of(source) in ("select", "multiply"):
        return any(kind_of(origin(y)) != "multiply" and _is_softmax(y) for y in source.operands[-2:])
    return source is not None and kind_of(source) == "divide" and kind_of(origin(source.operands[0])) == "exponential"
