"""What follows a composite and can be part of it: a scale, a shift, and the rounding to 16 bits."""

from __future__ import annotations

from typing import Any

from torchopt.api import (
    Builder,
    Declined,
    Form,
    Op,
    Tensor,
    Trait,
    before_widening,
    dtypes,
    either,
    find_schema,
    has_trait,
    named,
    reshaped,
    rule,
)
from torchopt.api.shapes import permute, reshape

from ..optimize.torch_simplify_movement import order_of


def _norm(aten: Builder, x: Tensor, shape: Any, weight: Any, rest: Any) -> Tensor:
    """One without a bias."""
    norms = x.layer_norm(shape, weight, None, rest), x.group_norm(shape, weight, None, rest)
    return either(*norms, *([x.rms_norm(shape, None, rest)] if weight is None else []))


def _maybe_permuted(layer: Tensor, order: Any) -> Tensor:
    return either(named("layer", layer), named("moved", named("layer", layer).permute(order)))


def _scaled(aten: Builder, x: Tensor, shape: Any, order: Any, factor: Tensor, *rest: Any) -> Tensor:
    return aten.op("aten.mul.Tensor", _maybe_permuted(_norm(aten, x, shape, None, *rest), order), factor)


@rule(_scaled)
def scale(aten: Builder, layer: Tensor, moved: Tensor | None, factor: Tensor) -> Tensor:
    return _with_parameter(layer, moved, "weight", factor)


def _shifted(aten: Builder, x: Tensor, shape: Any, weight: Any, order: Any, term: Tensor, *rest: Any) -> Tensor:
    return _maybe_permuted(either(_norm(aten, x, shape, weight, *rest), x.linear(weight, None)), order) + term


@rule(_shifted)
def shift(aten: Builder, layer: Tensor, moved: Tensor | None, term: Tensor) -> Tensor:
    return _with_parameter(layer, moved, "bias", term)


def _view_of(aten: Builder, x: Tensor) -> Tensor:
    return reshaped(x)


_VIEW = Form(_view_of, shared=True)


def _with_parameter(layer: Tensor, moved: Tensor | None, name: str, given: Tensor) -> Tensor:
    aten, op = layer.builder, layer.value.producer
    assert op is not None
    axes = [1]
    if op.family != "aten.group_norm":
        axes = list(range(layer.rank - len(getattr(op, "normalized_shape", [0])), layer.rank))
    order = list(range(layer.rank)) if moved is None else order_of(moved)
    sizes = [layer.shape[dim] if dim in axes else 1 for dim in order]
    if given.dtype is not layer.dtype or None in sizes or [1] * (layer.rank - given.rank) + [*given.shape] != sizes:
        raise Declined("the operand does not have one number of its dtype for each channel")
    if [dim for dim in order if dim in axes] != axes or (op.family == "aten.linear" and op.weight.type.rank != 2):
        raise Declined("the operand's axes are in another order")
    source = _VIEW.match(aten.wrap(before_widening(given.value))).x
    parameter = reshape(source, [layer.shape[dim] for dim in axes]).to(layer.dtype)
    return permute(_rebuilt(aten, op, {name: parameter}), order)


def _rebuilt(aten: Builder, op: Op, changes: dict[str, Any]) -> Tensor:
    aten.loc = op.loc
    return aten.op(op.name, **_operands(aten, op) | changes)


def _operands(aten: Builder, op: Op) -> dict[str, Any]:
    schema = find_schema(op.name)
    return dict(zip((parameter.name for parameter in schema.parameters), aten.wrap(op.operands))) if schema else {}


def _rounded(aten: Builder, wide: Tensor, dtype: Any) -> Tensor:
    return wide.to(dtype)


@rule(_rounded)
def narrowed(aten: Builder, result: Tensor, wide: Tensor) -> Tensor:
    """These ops compute in f32 whatever their operands are, so the casts around them can go."""
    op = wide.value.producer
    if op is None or not has_trait(op.name, Trait.COMPOSITE) or op.family == "torchopt.rotary_embedding":
        raise Declined("it does not round a layer's result")
    if wide.dtype is not dtypes.FLOAT32 or not result.dtype.is_float or len(wide.value.users) > 1:
        raise Declined("the layer's result is needed as it is")
    operands = _operands(aten, op)
    tensors = {name: aten.wrap(before_widening(x.value)) for name, x in operands.items() if isinstance(x, Tensor)}
    tensors.pop("attn_mask", None)  # it may have more bits than the others
    if any(x.dtype is not result.dtype for x in tensors.values()) or operands.get("dtype") is not None:
        raise Declined("an operand has more bits than the result")
    if operands.get("eps", 0) is None:
        raise Declined("its `eps` depends on the dtype")
    return _rebuilt(aten, op, tensors)
