"""The norms and products that ONNX Runtime's optimizer fuses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Maybe, Node, one_of
from torchopt._importers.onnx.ops.activations import activations_of
from torchopt._importers.onnx.ops.elementwise import plus
from torchopt._importers.onnx.ops.layers import gemm, layer_norm, matrix_product, rms_norm
from torchopt._importers.onnx.ops.windows import convolution, max_pool, with_channels_first
from torchopt._ops.common.numeric import scaled, sum_over
from torchopt.api import Tensor, dtypes, onnx_op
from torchopt.api.shapes import filled, iota, move_axes, narrow, reshape, swap_axes, unhalved


def _total(first: Tensor, *rest: Maybe) -> Tensor:
    """The sum may be too large for float16, though its norm is not."""
    return reduce(plus, rest, unhalved(first) if first.dtype is dtypes.FLOAT16 else first)


@onnx_op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, shift: Maybe = None, bias: Maybe = None, *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:  # fmt: skip
    total = _total(x, skip, bias)
    result, *statistics = layer_norm(node, total, scale, shift, epsilon=epsilon)
    return result.to(x.dtype), *statistics, total.to(x.dtype)


@onnx_op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Maybe = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _total(x, skip, bias)
    result, *factor = rms_norm(node, total, scale, epsilon=epsilon)
    return result.to(x.dtype), *(each.zeros_like() for each in factor), *factor, total.to(x.dtype)


@onnx_op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    node: Node, tokens: Tensor, segments: Maybe, words: Tensor, places: Tensor, kinds: Maybe, scale: Tensor,
    shift: Tensor, mask: Maybe = None, positions: Maybe = None, *, epsilon: float = 1e-12, mask_index_type: int = 1,
) -> tuple[Tensor, ...]:  # fmt: skip
    aten = node.aten
    total = _total(
        aten.embedding(words, tokens),
        aten.embedding(places, iota(aten, tokens.size(1)) if positions is None else positions),
        None if kinds is None or segments is None else aten.embedding(kinds, segments),
    )
    lengths = (
        filled(aten, [tokens.size(0)], 0, dtypes.INT32) if mask is None else sum_over(mask.eq(1).to(dtypes.INT32), [1])
    )
    return layer_norm(node, total, scale, shift, epsilon=epsilon)[0].to(words.dtype), lengths, total.to(words.dtype)


@onnx_op("GroupNorm", domain=MICROSOFT)
def group_norm(
    node: Node, x: Tensor, scale: Tensor, shift: Tensor, *, groups: int, activation: int, channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:  # fmt: skip
    result = with_channels_first(
        x, channels_last, lambda y: y.group_norm(groups, scale.to(x.dtype), shift.to(x.dtype), epsilon)
    )
    return result.silu() if activation else result


@onnx_op("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(
    node: Node, x: Tensor, scale: Tensor, shift: Tensor, skip: Tensor, bias: Maybe = None, *, channels_last: int = 1,
    **settings: Any,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    skip = reshape(skip, [skip.size(0), 1, 1, skip.size(1)]) if skip.rank == 2 else skip
    total = _total(x, skip, bias)
    one_of("channels_last", channels_last, [1])
    return group_norm(node, total, scale, shift, **settings).to(x.dtype), total.to(x.dtype)


@onnx_op("BiasAdd", domain=MICROSOFT)
def bias_add(node: Node, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return _total(x, bias, skip).to(x.dtype)


@onnx_op("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    total, half = x + bias, x.size(2) // 2
    return narrow(total, 2, 0, half) * narrow(total, 2, half, half).gelu()


@onnx_op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_product(
    node: Node, a: Tensor, b: Tensor, *, alpha: float = 1.0, transA: int = 0, transB: int = 0, transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:  # fmt: skip
    def arranged(x: Tensor, batch: int, matrix: int) -> Tensor:
        x = move_axes(x, [0], [-2]) if batch else x
        x = swap_axes(x, -1, -2) if matrix and x.rank > 1 else x
        return x if alpha == 1 else unhalved(x)

    product = matrix_product(node, arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return scaled(product, alpha).to(a.dtype)


@onnx_op("FusedGemm", domain=MICROSOFT)
def fused_gemm(node: Node, *inputs: Any, activation: str = "", **settings: Any) -> Tensor:
    parameters = {
        name: [settings.pop("activation_" + name)]
        for name in ("alpha", "beta", "gamma")
        if "activation_" + name in settings
    }
    result = gemm(node, *inputs, **settings)
    return activations_of(node, [activation], **parameters)[0](result) if activation else result


@onnx_op("FusedConv", domain=MICROSOFT)
def fused_convolution(
    node: Node, x: Tensor, weight: Tensor, bias: Maybe = None, more: Maybe = None, *, activation: str = "",
    activation_params: Sequence[float] = (), **settings: Any,
) -> Tensor:  # fmt: skip
    result = plus(convolution(node, x, weight, bias, **settings), more)
    if activation in ("", "Clip"):
        return result.clamp(*activation_params) if activation else result
    return activations_of(node, [activation], alpha=activation_params[:1], beta=activation_params[1:])[0](result)


@onnx_op("NhwcConv", domain=MICROSOFT)
def channels_last_convolution(node: Node, x: Tensor, weight: Tensor, bias: Maybe = None, **settings: Any) -> Tensor:
    return with_channels_first(x, 1, lambda y: convolution(node, y, move_axes(weight, [-1], [1]), bias, **settings))


@onnx_op("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(node: Node, x: Tensor, **settings: Any) -> Tensor:
    return with_channels_first(x, 1, lambda y: max_pool(node, y, **settings)[0])
