"""Activation functions, as ops of their own and as part of recurrent and fused ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._core.rewrite.onnx_table import OURS
from torchopt._importers.onnx.node import Maybe, Node, chosen, one_of
from torchopt._importers.onnx.ops.elementwise import plus
from torchopt._ops.common.numeric import scaled
from torchopt.api import Tensor, dtypes, onnx_op
from torchopt.api.shapes import select, unhalved

Activation = Callable[[Tensor], Tensor]
_FUSABLE = """Relu Tanh Sigmoid Softsign Softplus Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid HardSwish Elu
    Selu Celu ParametricSoftplus"""


def activations_of(node: Node, names: Sequence[str], **parameters: Sequence[float]) -> list[Activation]:
    """Each function that has an `alpha`, a `beta` or a `gamma` takes the next of those given, while they last."""
    converters = {name.lower(): OURS[name][""] for name in _FUSABLE.split()}
    supplies, found = {name: list(values) for name, values in parameters.items()}, []
    for name in names:
        converter = chosen("activation", name.lower(), converters)
        own = {key: supplies[key].pop(0) for key in inspect.signature(converter).parameters if supplies.get(key)}
        found.append(partial(converter, node, **own))
    return list(found)


@onnx_op("LeakyRelu")
def leaky_relu(node: Node, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.leaky_relu(alpha)


@onnx_op("PRelu")
def parametric_relu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return select(x < 0, x * slope, x)


@onnx_op("ThresholdedRelu")
def thresholded_relu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return select(unhalved(x) > alpha, x, 0)


@onnx_op("Elu")
def elu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.elu(alpha)


@onnx_op("Celu")
def celu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.celu(alpha)


@onnx_op("Selu")
def selu(
    node: Node, x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875
) -> Tensor:
    return x.elu(alpha, gamma)


@onnx_op("HardSigmoid")
def hard_sigmoid(node: Node, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return affine(node, x, alpha=alpha, beta=beta).clamp(0, 1)


@onnx_op("Softsign")
def softsign(node: Node, x: Tensor) -> Tensor:
    return x / (x.abs() + 1)


@onnx_op("Shrink")
def shrink(node: Node, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    wide = unhalved(x) if x.dtype.is_float else x.to(dtypes.FLOAT32 if x.dtype.bits < 32 else dtypes.FLOAT64)
    return select(wide < -lambd, wide + bias, select(wide > lambd, wide - bias, 0)).to(x.dtype)


# These three left the standard, but recurrent ops name them, and onnxruntime has them.
@onnx_op("Affine")
def affine(node: Node, x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return (unhalved(x) * alpha + beta).to(x.dtype)


@onnx_op("ScaledTanh")
def scaled_tanh(node: Node, x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return (x * beta).tanh() * alpha


@onnx_op("ParametricSoftplus")
def parametric_softplus(node: Node, x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return ((unhalved(x) * beta).softplus() * alpha).to(x.dtype)


@onnx_op("Gelu")
def gelu(node: Node, x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.gelu(approximate=one_of("approximate", approximate, ("none", "tanh")))


@onnx_op("Gelu", "BiasGelu", domain=MICROSOFT)
def biased_gelu(node: Node, x: Tensor, bias: Maybe = None) -> Tensor:
    return plus(x, bias).gelu()


@onnx_op("FastGelu", domain=MICROSOFT)
def fast_gelu(node: Node, x: Tensor, bias: Maybe = None) -> Tensor:
    return plus(x, bias).gelu(approximate="tanh")


@onnx_op("Swish")
def swish(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.silu() if alpha == 1 else (unhalved(x) * scaled(unhalved(x), alpha).sigmoid()).to(x.dtype)


@onnx_op("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: Node, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(node, x, alpha=alpha)


@onnx_op("GeGLU")
def gelu_gate(node: Node, gate: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return (gelu(node, unhalved(gate), approximate=approximate) * x).to(x.dtype)


@onnx_op("SwiGLU")
def swish_gate(node: Node, gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(node, gate, alpha=alpha) * x
