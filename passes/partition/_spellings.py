"""Other ways to write an op, for an accelerator that lists one of them and not the op itself."""

from __future__ import annotations

import math
from collections.abc import Iterator

from torchopt.api import Op, Rewriter, Tensor, Trait, dtypes, has_trait
from torchopt.api.shapes import reshape, select

from ..optimize.torch_simplify_movement import PERMUTE, order_of


def other_spellings(op: Op, aten: Rewriter, listed: frozenset[str]) -> Iterator[tuple[Tensor, Tensor]]:
    """For each: the result of the op that the accelerator must take, and what then stands for this op's result."""
    x, result = aten.wrap([op.operands[0] if op.operands else None, op.results[0]])
    for each in (*_usual(op, aten, x, result), *_on_request(op, aten, x, result, listed)):
        yield each, each
    is_plain_linear = op.family == "aten.linear" and op.bias is not None and op.weight.type.rank == 2
    if is_plain_linear and "torch.aten.addmm" in listed:
        weight, bias = aten.wrap([op.weight, op.bias])
        rows = reshape(x, [math.prod(x.sizes()[:-1]), x.size(-1)])
        product = bias.addmm(rows, aten.folded(weight.permute([1, 0])))
        yield product, reshape(product, [*x.sizes()[:-1], weight.size(0)])


def _usual(op: Op, aten: Rewriter, x: Tensor, result: Tensor) -> Iterator[Tensor]:
    if op.family == "aten.transpose" and PERMUTE.match(result) and len(op.inputs()) == 1:
        yield x.permute(order_of(result))
    elif has_trait(op.name, Trait.RESHAPE) and result.type.is_static:
        yield x.view(result.shape)
    elif (mask := aten.wrap(getattr(op, "attn_mask", None))) is not None and mask.dtype is dtypes.BOOL:
        added = select(mask, aten.constant(0.0, x.dtype), -math.inf)
        yield aten.op(op.name, *op.operands[:3], added, *op.operands[4:])


def _on_request(op: Op, aten: Rewriter, x: Tensor, result: Tensor, listed: frozenset[str]) -> Iterator[Tensor]:
    """The frontend and `torch-recognize` turn these into the op, so a model never has them."""

    def wants(name: str, *families: str) -> bool:
        return op.family in families and f"torch.aten.{name}" in listed

    if has_trait(op.name, Trait.RESHAPE) and result.type.is_static and "torch.aten.reshape" in listed:
        yield x.reshape(result.shape)
    if wants("reshape", "aten.view") and isinstance(op.operands[1], list):
        yield x.reshape(op.operands[1])
    if wants("expand", "aten.broadcast_to"):
        yield x.expand(op.operands[1])
    if wants("matmul", "aten.mm", "aten.bmm"):
        yield x.matmul(op.operands[1])
    if wants("_softmax", "aten.softmax") and x.dtype is result.dtype:
        yield aten.op("aten._softmax", x, op.dim, False)
    if wants("native_layer_norm", "aten.layer_norm"):
        yield aten.op("aten.native_layer_norm", *op.operands[:5])[0]
    if wants(name := f"conv{result.rank - 2}d", "aten.convolution") and op.transposed is False:
        yield aten.op(f"aten.{name}", *op.operands[:6], op.groups)
    if op.name == "torch.aten.relu" and "torch.aten.clamp" in listed:
        yield x.clamp(0)
    if op.name == "torch.aten.clamp" and x.dtype is result.dtype and len(op.inputs()) == 1:
        if wants("relu6", "aten.clamp") and (op.min, op.max) == (0, 6):
            yield x.relu6()
        if wants("hardtanh", "aten.clamp") and None not in (op.min, op.max) and op.min <= op.max:
            yield x.hardtanh(op.min, op.max)
