"""Activation functions and their gradients."""

from __future__ import annotations

import math

from torchopt._ops.common.numeric import NAN, Number, axis_of, float_op, part, result_dtype, scaled
from torchopt._ops.rules import elementwise, layers
from torchopt.api import Builder, Declined, Tensor, Trait, op
from torchopt.api.shapes import as_tensor, select

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805
_GELU_SLOPE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


def _uses_tanh(approximate: str) -> bool:
    if approximate not in ("none", "tanh"):
        raise Declined("its `approximate` must be the constant 'none' or 'tanh'")
    return approximate == "tanh"


def _gelu_gate(x: Tensor, approximate: str) -> Tensor:
    """The odd function g of gelu(x) = x (1 + g(x)) / 2."""
    if _uses_tanh(approximate):
        return (x * (x * x * (_GELU_SLOPE * _GELU_CUBIC) + _GELU_SLOPE)).tanh()
    return (x * math.sqrt(0.5)).erf()


@float_op("aten.gelu", type_rule=elementwise.unchanged, traits=Trait.COMPOSITE, on_demand=True)
def gelu(aten: Builder, x: Tensor, approximate: str) -> Tensor:
    return x * 0.5 * (_gelu_gate(x, approximate) + 1)


@float_op("aten.gelu_backward", type_rule=elementwise.promoting, on_demand=True)
def gelu_backward(aten: Builder, grad: Tensor, x: Tensor, approximate: str) -> Tensor:
    gate = _gelu_gate(x, approximate)
    if _uses_tanh(approximate):
        slope = (1 - gate * gate) * (x * x * (3 * _GELU_SLOPE * _GELU_CUBIC) + _GELU_SLOPE)
    else:
        slope = (x * x * -0.5).exp() * _GELU_SLOPE
    return grad * 0.5 * (gate + 1 + x * slope)


@float_op("aten.silu", type_rule=elementwise.unchanged, traits=Trait.COMPOSITE, takes_complex=True)
def silu(aten: Builder, x: Tensor) -> Tensor:
    return x * x.sigmoid()


@float_op("aten.silu_backward")
def silu_backward(aten: Builder, grad: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return grad * gate * (x * (1 - gate) + 1)


@float_op("aten.mish", type_rule=elementwise.unchanged)
def mish(aten: Builder, x: Tensor) -> Tensor:
    return x * x.exp().log1p().tanh()


@float_op("aten.mish_backward")
def mish_backward(aten: Builder, grad: Tensor, x: Tensor) -> Tensor:
    gate = x.exp().log1p().tanh()
    return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


@op("aten.hardtanh", type_rule=elementwise.unchanged)
def hardtanh(aten: Builder, x: Tensor, low: Number, high: Number) -> Tensor:
    if x.dtype.is_integral:  # unlike `clamp`, it keeps the dtype whatever its bounds are
        return x.maximum(as_tensor(aten, low, x.dtype)).minimum(as_tensor(aten, high, x.dtype))
    return aten.op("aten.clamp", x, low, high)


@op("aten.hardtanh_backward", type_rule=elementwise.promoting, on_demand=True)
def hardtanh_backward(aten: Builder, grad: Tensor, x: Tensor, low: Number, high: Number) -> Tensor:
    return select((x <= low) | (x >= high), 0.0, grad)


@op("aten.relu6", type_rule=elementwise.unchanged)
def relu6(aten: Builder, x: Tensor) -> Tensor:
    return x.clamp(0, 6)


@float_op("aten.hardsigmoid", type_rule=elementwise.unchanged)
def hardsigmoid(aten: Builder, x: Tensor) -> Tensor:
    return (x + 3).clamp(0, 6) / 6


@float_op("aten.hardsigmoid_backward")
def hardsigmoid_backward(aten: Builder, grad: Tensor, x: Tensor) -> Tensor:
    return select(x.abs() < 3, grad / 6, 0.0)


@float_op("aten.hardswish", type_rule=elementwise.unchanged, traits=Trait.LIKE_INPUT)
def hardswish(aten: Builder, x: Tensor) -> Tensor:
    return x * (x + 3).clamp(0, 6) / 6


@float_op("aten.hardswish_backward")
def hardswish_backward(aten: Builder, grad: Tensor, x: Tensor) -> Tensor:
    return select(x <= -3, 0.0, select(x < 3, grad * (x / 3 + 0.5), grad))


@op("aten.hardshrink", type_rule=elementwise.unchanged)
def hardshrink(aten: Builder, x: Tensor, limit: Number) -> Tensor:
    return select(x.abs() <= limit, 0.0, x)


@float_op("aten.softshrink", type_rule=elementwise.unchanged)
def softshrink(aten: Builder, x: Tensor, limit: Number) -> Tensor:
    return x - x.clamp(-limit, limit)


@op("aten.hardshrink_backward", "aten.softshrink_backward")
def shrink_backward(aten: Builder, grad: Tensor, x: Tensor, limit: Number) -> Tensor:
    return select(x.abs() <= limit, 0.0, grad)


@op("aten.threshold", type_rule=elementwise.unchanged)
def threshold(aten: Builder, x: Tensor, limit: Number, value: Number) -> Tensor:
    return select(x <= as_tensor(aten, limit, x.dtype), value, x)


@op("aten.threshold_backward", type_rule=elementwise.promoting, on_demand=True)
def threshold_backward(aten: Builder, grad: Tensor, x: Tensor, limit: Number) -> Tensor:
    dtype = result_dtype(grad, x)
    return select(x.to(dtype) <= as_tensor(aten, limit, dtype), 0, grad, dtype)


@float_op("aten.leaky_relu", type_rule=elementwise.unchanged)
def leaky_relu(aten: Builder, x: Tensor, slope: Number) -> Tensor:
    return select(x > 0, x, x * slope)


@float_op("aten.leaky_relu_backward", type_rule=elementwise.promoting)
def leaky_relu_backward(aten: Builder, grad: Tensor, x: Tensor, slope: Number, is_result: bool) -> Tensor:
    return select(x > 0, grad, grad * slope)


@op("aten.prelu", type_rule=elementwise.unchanged, traits=Trait.KEEPS_CONTIGUOUS)
def prelu(aten: Builder, x: Tensor, weight: Tensor) -> Tensor:
    if weight.rank:
        weight = weight.view([weight.size(0)] + [1] * (x.rank - 2) if x.rank else [])
    return prelu_kernel(aten, x, weight)


@op("aten._prelu_kernel", type_rule=elementwise.unchanged)
def prelu_kernel(aten: Builder, x: Tensor, weight: Tensor) -> Tensor:
    return select(x > 0, x, x * weight)


@op("aten._prelu_kernel_backward")
def prelu_kernel_backward(aten: Builder, grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    positive = x > 0
    return select(positive, grad, grad * weight), select(positive, 0.0, grad * x)


@float_op("aten.rrelu_with_noise_backward", type_rule=elementwise.promoting)
def rrelu_backward(
    aten: Builder, grad: Tensor, x: Tensor, noise: Tensor, low: Number, high: Number, training: bool, is_result: bool
) -> Tensor:
    return grad * noise if training else leaky_relu_backward(aten, grad, x, (low + high) / 2, is_result)


@float_op("aten.elu", type_rule=elementwise.unchanged)
def elu(aten: Builder, x: Tensor, alpha: Number, scale: Number, input_scale: Number) -> Tensor:
    return scaled(select(x > 0, x, scaled(scaled(x, input_scale).expm1(), alpha)), scale)


@float_op("aten.selu", type_rule=elementwise.unchanged)
def selu(aten: Builder, x: Tensor) -> Tensor:
    return elu(aten, x, _SELU_ALPHA, _SELU_SCALE, 1)


@float_op("aten.celu", type_rule=elementwise.unchanged)
def celu(aten: Builder, x: Tensor, alpha: Number) -> Tensor:
    if alpha == 0:
        raise Declined("its `alpha` must not be 0")
    return elu(aten, x, alpha, 1, 1 / alpha)


@float_op("aten.elu_backward", type_rule=elementwise.elu_backward, on_demand=True)
def elu_backward(
    aten: Builder, grad: Tensor, alpha: Number, scale: Number, input_scale: Number, is_result: bool, x: Tensor
) -> Tensor:
    slope = x + alpha * scale if is_result else scaled(scaled(x, input_scale).exp(), alpha * scale)
    return select(x <= 0, scaled(grad, input_scale) * slope, scaled(grad, scale))


@float_op("aten.softplus", type_rule=elementwise.unchanged)
def softplus(aten: Builder, x: Tensor, beta: Number, limit: Number) -> Tensor:
    inner = scaled(x, beta)
    smooth = inner.exp().log1p()
    return select(inner > limit, x, smooth if beta == 1 else smooth / beta)


@float_op("aten.softplus_backward", type_rule=elementwise.promoting)
def softplus_backward(aten: Builder, grad: Tensor, x: Tensor, beta: Number, limit: Number) -> Tensor:
    inner = scaled(x, beta)
    return select(inner > limit, grad, grad * inner.sigmoid())


@float_op("aten.log_sigmoid", type_rule=elementwise.unchanged)
def log_sigmoid(aten: Builder, x: Tensor) -> Tensor:
    return log_sigmoid_forward(aten, x)[0]


@float_op("aten.log_sigmoid_forward", type_rule=elementwise.unchanged_pair)
def log_sigmoid_forward(aten: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    # The exponent is never positive, so nothing overflows far from zero.
    decay = (-x.abs()).exp()
    return x.clamp(None, 0) - decay.log1p(), decay


@float_op("aten.log_sigmoid_backward", type_rule=elementwise.promoting)
def log_sigmoid_backward(aten: Builder, grad: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    return grad * (-x).sigmoid()


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    axis = axis_of(dim, x.rank)
    half = x.size(axis) // 2
    return part(x, axis, 0, half), part(x, axis, half)


@float_op("aten.glu", type_rule=layers.glu, traits=Trait.KEEPS_CONTIGUOUS)
def glu(aten: Builder, x: Tensor, dim: int) -> Tensor:
    value, gate = _halves(x, dim)
    return value * gate.sigmoid()


@float_op("aten.glu_backward")
def glu_backward(aten: Builder, grad: Tensor, x: Tensor, dim: int) -> Tensor:
    value, gate = _halves(x, dim)
    gate = gate.sigmoid()
    passed = grad * gate
    return aten.cat([passed, passed * value * (1 - gate)], dim)


@float_op("aten.sigmoid_backward", type_rule=elementwise.promoting, on_demand=True)
def sigmoid_backward(aten: Builder, grad: Tensor, output: Tensor) -> Tensor:
    return grad * (1 - output) * output


@float_op("aten.tanh_backward", type_rule=elementwise.promoting)
def tanh_backward(aten: Builder, grad: Tensor, output: Tensor) -> Tensor:
    return grad * (1 - output * output)


@float_op("aten.logit_backward")
def logit_backward(aten: Builder, grad: Tensor, x: Tensor, eps: Number) -> Tensor:
    low, outside = (0.0, NAN) if eps is None or eps < 0 else (eps, 0.0)
    return select((x < low) | (x > 1 - low), outside, grad / (x * (1 - x)))
