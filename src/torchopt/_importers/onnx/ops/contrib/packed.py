"""Ops on weights that are packed several to a byte."""

from __future__ import annotations

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._importers.onnx.node import Maybe, Node, Number, checked_axis, chosen, one_of
from torchopt._importers.onnx.ops.indexing import gather
from torchopt._importers.onnx.ops.layers import matrix_product
from torchopt.api import Tensor, dtypes, onnx_op
from torchopt.api.shapes import (
    along,
    ceil_div,
    expand,
    filled,
    flatten,
    merge_axes,
    narrow,
    repeat_each,
    reshape,
    select,
    sizes_with,
    unhalved,
)

# What each 4-bit code stands for in bitsandbytes' two formats, FP4 and NF4.
_CODE_BOOKS = {
    0: [sign * twelfths / 12 for sign in (1, -1) for twelfths in (0, 0.0625, 8, 12, 4, 6, 2, 3)],
    1: [
        -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0, 0.0795803, 0.1609302,
        0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
    ],
}  # fmt: skip


def _unpacked(packed: Tensor, bits: int, count: Number = None, lowest_first: bool = True) -> Tensor:
    """The first `count` fields along the last axis."""
    if bits < 8:
        shifts = packed.builder.constant(sorted(range(0, 8, bits), reverse=not lowest_first), dtypes.UINT8)
        fields = packed.unsqueeze(packed.rank).bitwise_right_shift(shifts) & (1 << bits) - 1
        packed = merge_axes(fields, packed.rank - 1, 2)
    return packed if count is None else narrow(packed, packed.rank - 1, 0, count)


@onnx_op("MatMulNBits", domain=MICROSOFT)
def narrow_product(
    node: Node, a: Tensor, packed: Tensor, scales: Tensor, zeros: Maybe = None, groups: Maybe = None,
    bias: Maybe = None, *, K: int, N: int, block_size: int, bits: int = 4, accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:  # fmt: skip
    """`accuracy_level` only allows less precision."""
    one_of("bits", bits, (2, 4, 8) if groups is None else [4])
    one_of("weight_prepacked", weight_prepacked, [0])
    blocks = ceil_div(K, block_size)
    steps = _unpacked(reshape(packed, [N, blocks, -1]), bits, block_size).to(a.dtype)
    if zeros is None:
        zeros = filled(node.aten, [N, blocks], 1 << bits - 1, a.dtype)
    elif zeros.dtype is dtypes.UINT8:
        zeros = _unpacked(reshape(zeros, [N, -1]), bits, blocks)
    scales, zeros = (reshape(each.to(a.dtype), [N, blocks]) for each in (scales, zeros))
    if groups is None:
        weight = narrow(merge_axes((steps - zeros.unsqueeze(2)) * scales.unsqueeze(2), 1, 2), 1, 0, K)
    else:
        zeros, scales = (each.index_select(1, narrow(groups, 0, 0, K)) for each in (zeros, scales))
        weight = (narrow(merge_axes(steps, 1, 2), 1, 0, K) - zeros) * scales
    return a.linear(weight, bias)


@onnx_op("MatMulBnb4", domain=MICROSOFT)
def code_book_product(
    node: Node, a: Tensor, packed: Tensor, scales: Tensor, *, K: int, N: int, block_size: int, quant_type: int,
    transB: int = 1, training_mode: int = 0,
) -> Tensor:  # fmt: skip
    book = node.aten.constant(chosen("quant_type", quant_type, _CODE_BOOKS), a.dtype)
    values = book.index_select(0, _unpacked(flatten(packed), 4, N * K, lowest_first=False).to(dtypes.INT32))
    weight = values * narrow(repeat_each(flatten(scales), 0, block_size), 0, 0, N * K)
    return matrix_product(node, a, reshape(weight, [N, K]), None, transB)


@onnx_op("GatherBlockQuantized", domain=MICROSOFT)
def gather_blocks(
    node: Node, table: Tensor, index: Tensor, scales: Tensor, zeros: Maybe = None, *, bits: int = 4,
    block_size: int = 128, gather_axis: int = 0, quantize_axis: int = 1,
) -> Tensor:  # fmt: skip
    """Only what is gathered is dequantized. An index out of range gives zeros."""
    axis, blocked = checked_axis(gather_axis, table.rank), checked_axis(quantize_axis, table.rank)
    is_packed = table.dtype is dtypes.UINT8 and not node.narrow_width(0)
    bits = one_of("bits", bits, (2, 4, 8)) if is_packed else 8
    size, index = table.size(axis), index.to(dtypes.INT64)
    is_inside = (index >= -size) & (index < size)
    rows = flatten(select(is_inside, select(index < 0, index + size, index), 0))
    steps = _unpacked(gather(node, table, rows, axis=axis), bits)
    block_size = block_size or table.size(blocked)

    def for_each_step(blocks: Tensor, packing: int) -> Tensor:
        blocks = expand(blocks, sizes_with(blocks, axis, size)) if blocked != axis else blocks
        blocks = _unpacked(blocks.index_select(axis, rows // block_size if blocked == axis else rows), packing)
        if blocked != axis:
            blocks = narrow(repeat_each(blocks, blocked, block_size), blocked, 0, steps.size(blocked))
        return narrow(blocks, blocks.rank - 1, 0, steps.size(-1)) if packing < 8 else blocks

    usual = 1 << bits - 1 if is_packed else 0
    centered = steps.to(dtypes.FLOAT32) - (usual if zeros is None else for_each_step(zeros, bits).to(dtypes.FLOAT32))
    values = select(along(flatten(is_inside), axis, table.rank), centered * for_each_step(unhalved(scales), 8), 0)
    return reshape(values, sizes_with(values, axis, *index.sizes())).to(scales.dtype)
