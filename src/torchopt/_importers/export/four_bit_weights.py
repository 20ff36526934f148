"""torchao keeps each int4 weight in a byte of its own. We store two in one."""

from __future__ import annotations

import torch
from torch.fx import Node

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Operand
from torchopt._core.rewrite.builder import Builder
from torchopt._importers.export.fx_nodes import NodeImporter


def is_four_bit_weight(node: Node, tensor: torch.Tensor) -> bool:
    is_dequantized = all(str(user.target).startswith("torchao.dequantize_affine") for user in node.users)
    if not (is_dequantized and tensor.dtype is torch.int8 and tensor.ndim == 2 and tensor.numel()):
        return False
    return tensor.size(1) % 2 == 0 and bool(tensor.min() >= -8 and tensor.max() <= 7)


def import_packed(nodes: NodeImporter, name: str, tensor: torch.Tensor) -> Operand:
    """The left half of each row goes into the low bits, and the right half into the high ones."""
    left, right = tensor.chunk(2, 1)
    aten = Builder(ir.Context.current, nodes.block, nodes.loc)
    pairs = aten.wrap(nodes.literal(left & 15 | right << 4, name))
    halves = [aten.bitwise_right_shift(bits, 4) for bits in (aten.bitwise_left_shift(pairs, 4), pairs)]
    whole = aten.cat(halves, 1).value
    return nodes.as_own(whole) if nodes.mutable else whole
