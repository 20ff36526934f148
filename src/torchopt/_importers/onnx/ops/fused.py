"""The norms, activations and products that ONNX Runtime's optimizer fuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Node
from torchopt._importers.onnx.ops.layers import gemm, layer_norm, rms_norm
from torchopt._importers.onnx.ops.recurrent import activations_of
from torchopt._importers.onnx.ops.windows import convolution
from torchopt._ops.common.numeric import scaled, sum_over
from torchopt.api import Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    filled,
    iota,
    move_axes,
    swap_axes,
)

Maybe = Tensor | None


def _biased(x: Tensor, bias: Maybe) -> Tensor:
    return x if bias is None else x + bias


@onnx_op("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(node: Node, x: Tensor, bias: Maybe = None) -> Tensor:
    return _biased(x, bias).gelu()


@onnx_op("FastGelu", domain=MICROSOFT)
def fast_gelu(node: Node, x: Tensor, bias: Maybe = None) -> Tensor:
    return _biased(x, bias).gelu(approximate="tanh")


@onnx_op("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: Node, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * (x * alpha).sigmoid()


@onnx_op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    node: Node,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Maybe = None,
    bias: Maybe = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _biased(x + skip, bias)
    return *layer_norm(node, total, scale, shift, epsilon=epsilon), total


@onnx_op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Maybe = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _biased(x + skip, bias)
    result, factor = rms_norm(node, total, scale, epsilon=epsilon)
    return result, factor * 0, factor, total


@onnx_op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    node: Node, tokens: Tensor, segments: Maybe, words: Tensor, places: Tensor, kinds: Maybe, scale: Tensor,
    shift: Tensor, mask: Maybe = None, positions: Maybe = None, *, epsilon: float = 1e-12, mask_index_type: int = 1,
) -> tuple[Tensor, ...]:  # fmt: skip
    aten = node.aten
    total = aten.embedding(words, tokens) + aten.embedding(
        places, iota(aten, tokens.size(1)) if positions is None else positions
    )
    total = total if kinds is None or segments is None else total + aten.embedding(kinds, segments)
    lengths = (
        filled(aten, [tokens.size(0)], 0, dtypes.INT32) if mask is None else sum_over(mask.eq(1).to(dtypes.INT32), [1])
    )
    return layer_norm(node, total, scale, shift, epsilon=epsilon)[0], lengths, total


@onnx_op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_product(
    node: Node,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, batch: int, matrix: int) -> Tensor:
        x = move_axes(x, [0], [-2]) if batch else x
        return swap_axes(x, -1, -2) if matrix and x.rank > 1 else x

    return scaled(arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB), alpha)


def _activated(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    return (
        x.clamp(*parameters)
        if name == "Clip"
        else activations_of([name], parameters[:1], parameters[1:])[0](x)
        if name
        else x
    )


@onnx_op("FusedGemm", domain=MICROSOFT)
def fused_gemm(node: Node, *inputs: Any, activation: str = "", **settings: Any) -> Tensor:
    parameters = [settings.pop(name) for name in ("activation_alpha", "activation_beta") if name in settings]
    return _activated(gemm(node, *inputs, **settings), activation, parameters)


@onnx_op("FusedConv", domain=MICROSOFT)
def fused_convolution(
    node: Node, x: Tensor, weight: Tensor, bias: Maybe = None, more: Maybe = None, *, activation: str = "",
    activation_params: Sequence[float] = (), **settings: Any,
) -> Tensor:  # fmt: skip
    return _activated(_biased(convolution(node, x, weight, bias, **settings), more), activation, activation_params)
