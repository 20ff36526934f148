"""The two losses."""

from __future__ import annotations

from typing import Any

from torchopt._importers.onnx.node import Maybe, Node, chosen
from torchopt.api import Tensor, dtypes, onnx_op
from torchopt.api.shapes import unhalved


@onnx_op("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    node: Node, x: Tensor, labels: Tensor, weight: Maybe = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    how = chosen("reduction", reduction, {"none": 0, "mean": 1, "sum": 2})
    weight = None if weight is None else weight.to(x.dtype)
    return node.aten.op("aten.nll_loss_nd", x, labels.to(dtypes.INT64), weight, how, ignore_index)


@onnx_op("SoftmaxCrossEntropyLoss")
def cross_entropy(node: Node, x: Tensor, *inputs: Any, **settings: Any) -> tuple[Tensor, Tensor]:
    logarithms = unhalved(x).log_softmax(1)
    return negative_log_likelihood(node, logarithms, *inputs, **settings).to(x.dtype), logarithms.to(x.dtype)
