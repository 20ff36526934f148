"""Matrix products and contractions, in terms of `mm` and `bmm`."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from functools import cache
from typing import Any

from torchopt._ops.common.numeric import dtype_or, scaled, sum_over
from torchopt._ops.rules import products
from torchopt.api import Builder, Declined, Tensor, Trait, declare, dtypes, op
from torchopt.api.shapes import (
    axis,
    broadcast_sizes,
    expand,
    iota,
    merge_axes,
    permute,
    product,
    reshape,
    select,
    shifted,
    swap_axes,
    unhalved,
)

Labels = list[Hashable]


def _matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """`matmul`, as `mm` or `bmm` where that needs no reshaping."""
    if a.rank == b.rank == 2:
        return a.mm(b)
    return a.bmm(b) if a.rank == b.rank == 3 and a.shape[0] == b.shape[0] is not None else a.matmul(b)


@op("aten.matmul", type_rule=products.matmul, traits=Trait.KEEPS_CONTIGUOUS | Trait.PRODUCT, on_demand=True)
@op("aten.mv", type_rule=products.mv, traits=Trait.CONTIGUOUS)
@op("aten.dot", type_rule=products.dot, traits=Trait.CONTIGUOUS)
def matmul(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    if b.rank == 1:
        return matmul(aten, a, b.unsqueeze(1)).squeeze(-1)
    if a.rank == 1:
        return matmul(aten, a.unsqueeze(0), b).squeeze(-2)
    if b.rank == 2:
        rows = merge_axes(a, 0, a.rank - 1).mm(b)
        return rows if a.rank == 2 else reshape(rows, [*a.sizes()[:-1], b.size(1)])
    left, right = a.sizes(), b.sizes()
    batch = broadcast_sizes(left[:-2], right[:-2])
    a = merge_axes(expand(a, [*batch, *left[-2:]]), 0, len(batch))
    b = merge_axes(expand(b, [*batch, *right[-2:]]), 0, len(batch))
    return a.bmm(b) if len(batch) == 1 else reshape(a.bmm(b), [*batch, left[-2], right[-1]])


@op("aten.linear", type_rule=products.linear, traits=Trait.KEEPS_CONTIGUOUS | Trait.COMPOSITE | Trait.PRODUCT)
def linear(aten: Builder, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return shifted(_matrix_product(x, swap_axes(weight, 0, -1)), bias)


def _added(x: Tensor, term: Tensor, beta: Any, alpha: Any) -> Tensor:
    """`beta * x + alpha * term`. With a `beta` of 0, a NaN in `x` does not spread."""
    if term.dtype is dtypes.BOOL:
        term = term if alpha else term.zeros_like()
        return term.logical_or(x) if beta else term
    if term.dtype.is_integral:
        beta, alpha = (int(factor) if isinstance(factor, float) else factor for factor in (beta, alpha))
    term = scaled(term, alpha)
    return term if beta == 0 else (term + scaled(x, beta)).to(term.dtype)


@op("aten.addmm", type_rule=products.addmm, traits=Trait.CONTIGUOUS)
def addmm(aten: Builder, x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return _added(x, a.mm(b), beta, alpha)


@op("aten._addmm_activation")
def addmm_activation(aten: Builder, x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any, gelu: bool) -> Tensor:
    result = addmm(aten, x, a, b, beta, alpha)
    return result.gelu() if gelu else result.relu()


@op("aten.addmv", type_rule=products.addmv, widen_halves=True)
def addmv(aten: Builder, x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return _added(x, matmul(aten, a, b), beta, alpha)


@op("aten.baddbmm", type_rule=products.baddbmm, traits=Trait.CONTIGUOUS)
def baddbmm(aten: Builder, x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return _added(x, a.bmm(b), beta, alpha)


@op("aten.addbmm", type_rule=products.addbmm, widen_halves=True)
def addbmm(aten: Builder, x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return _added(x, sum_over(a.bmm(b), [0]), beta, alpha)


@op("aten.outer", type_rule=products.outer, traits=Trait.KEEPS_CONTIGUOUS)
@op("aten.ger", type_rule=products.outer)
def outer(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    return a.unsqueeze(1) * b


@op("aten.addr", widen_halves=True)
def addr(aten: Builder, x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    term = outer(aten, a, b)
    return _added(x, term.to(dtypes.promote_types(x.dtype, term.dtype)), beta, alpha)


@op("aten.vdot", type_rule=products.dot)
def vdot(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    return matmul(aten, a.conj_physical() if a.dtype.is_complex else a, b)


@op("aten.inner")
def inner(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    return tensordot(aten, a, b, [-1], [-1]) if a.rank and b.rank else a * b


@op("aten.chain_matmul")
def chain_matmul(aten: Builder, matrices: list[Tensor]) -> Tensor:
    result = matrices[0]
    for matrix in matrices[1:]:
        result = result.mm(matrix)
    return result


@op("aten.kron")
def kron(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    rank = max(a.rank, b.rank)
    left, right = ([*[1] * (rank - x.rank), *x.sizes()] for x in (a, b))
    a = reshape(a, [part for size in left for part in (size, 1)])
    b = reshape(b, [part for size in right for part in (1, size)])
    return reshape(a * b, [product(pair) for pair in zip(left, right)])


@op("aten._int_mm", type_rule=products.int_mm, on_demand=True)
def int_mm(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
    return a.to(dtypes.INT32).mm(b.to(dtypes.INT32))


@op("aten._scaled_mm", type_rule=products.scaled_mm, on_demand=True)
def scaled_mm(
    aten: Builder,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    _scale_result: Tensor | None,
    dtype: int | None,
    _fast: bool,
) -> Tensor:
    if scale_a.dtype is not dtypes.FLOAT32 or scale_b.dtype is not dtypes.FLOAT32:
        raise Declined("only float32 scales for a whole tensor or for each row are supported")
    if scale_a.shape[1:] not in ((), (1,)) or scale_b.shape[:-1] not in ((), (1,)):
        raise Declined("scales for blocks are not supported")
    result = unhalved(a).mm(unhalved(b)) * scale_a * scale_b
    return shifted(result, bias).to(dtype_or(dtype, a.dtype))


@op("aten._grouped_mm")
def grouped_mm(aten: Builder, a: Tensor, b: Tensor, ends: Tensor | None, bias: Tensor | None, _dtype: Any) -> Tensor:
    """Products for a mixture of experts. Sizes stay static since each expert works on all rows."""
    if bias is not None or b.rank != 3:
        raise Declined("a bias, and groups along the second operand's columns or rows, are not supported")
    if ends is None:
        return a.bmm(b)
    experts = aten.searchsorted(ends, iota(aten, a.size(0)), right=True).clamp(None, b.size(0) - 1)
    chosen = expand(reshape(experts, [1, a.size(0), 1]), [1, a.size(0), b.size(2)])
    return matmul(aten, a, b).gather(0, chosen).squeeze(0)


@op("transformers.grouped_mm_fallback")
def grouped_mm_of_transformers(aten: Builder, rows: Tensor, experts: Tensor, ends: Tensor) -> Tensor:
    """Its own body branches on the data, so it cannot be traced. Rows that no expert takes give zeros."""
    is_taken = iota(aten, rows.size(0)) < ends.select(0, -1)
    return select(is_taken.unsqueeze(1), grouped_mm(aten, rows, experts, ends, None, None), 0)


@op("aten._weight_int8pack_mm", widen_halves=True)
def weight_int8pack_mm(aten: Builder, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return x.mm(swap_axes(weight, 0, 1).to(x.dtype)) * scales


def _sum_out(x: Tensor, labels: Labels, needed: Collection[Hashable]) -> tuple[Tensor, Labels]:
    summed = sum_over(x, [dim for dim, label in enumerate(labels) if label not in needed])
    return summed, [label for label in labels if label in needed]


def _grouped(x: Tensor, labels: Labels, sizes: dict[Hashable, Any], groups: Sequence[Labels]) -> Tensor:
    """`x` with one axis for each group of labels."""
    order = [label for group in groups for label in group]
    x = expand(permute(x, map(labels.index, order)), [sizes[label] for label in order])
    if all(len(group) == 1 for group in groups):
        return x
    return reshape(x, [product(sizes[label] for label in group) for group in groups])


def _contract_pair(
    a: Tensor, left: Labels, b: Tensor, right: Labels, needed: Collection[Hashable]
) -> tuple[Tensor, Labels]:
    a, left = _sum_out(a, left, {*needed, *right})
    b, right = _sum_out(b, right, {*needed, *left})
    sizes = dict(zip(left, a.sizes()))
    for label, size in zip(right, b.sizes()):
        (sizes[label],) = broadcast_sizes([sizes.get(label, 1)], [size])
    batch = [label for label in left if label in right and label in needed]
    summed = [label for label in left if label in right and label not in needed]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    lead = [batch] if batch else []
    a, b = _grouped(a, left, sizes, [*lead, rows, summed]), _grouped(b, right, sizes, [*lead, summed, columns])
    result = a * b if not summed else a.bmm(b) if batch else a.mm(b)
    labels = batch + rows + columns
    return reshape(result, [sizes[label] for label in labels]), labels


def _contract(operands: Sequence[tuple[Tensor, Labels]], output: Labels) -> Tensor:
    """Multiplies tensors with labelled axes from left to right, and sums over the labels not in `output`."""
    result, labels = operands[0]
    for at, (x, own) in enumerate(operands[1:], 2):
        needed = {*output, *(label for _, later in operands[at:] for label in later)}
        result, labels = _contract_pair(result, labels, x, own, needed)
    result, labels = _sum_out(result, labels, output)
    return permute(result, map(labels.index, output))


def _labels_of(term: str, rank: int) -> Labels:
    """Letters label themselves, and the axes under an ellipsis are numbered from its end."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not dots):
        raise Declined(f"the subscripts `{term}` do not fit a tensor of rank {rank}")
    return [*before, *range(-hidden, 0), *after]


def _without_repeats(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            others = [other for dim, other in enumerate(labels) if dim not in (first, second)]
            return _without_repeats(x.diagonal(0, first, second), [*others, label])
    return x, labels


@op("aten.einsum", type_rule=products.einsum, traits=Trait.MAY_RETURN_INPUT)
def einsum(aten: Builder, equation: str, tensors: list[Tensor], _path: Any) -> Tensor:
    if not isinstance(equation, str) or not isinstance(tensors, list):
        raise Declined("the equation or the number of operands is known only at run time")
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(tensors):
        raise Declined(f"the equation `{equation}` does not have {len(tensors)} operands")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    dtype = tensors[0].dtype
    for x in tensors:
        dtype = dtypes.promote_types(dtype, x.dtype)
    labels = [_labels_of(term, x.rank) for term, x in zip(inputs.split(","), tensors)]
    hidden = max(sum(isinstance(label, int) for label in own) for own in labels) if "..." in output else 0
    wanted = _labels_of(output, len(output.replace("...", "")) + hidden)
    if dtype.is_integral:
        dtype = products.einsum(equation, [x.type for x in tensors], None).dtype
    return _contract([_without_repeats(x.to(dtype), own) for x, own in zip(tensors, labels)], wanted)


@op("aten.tensordot")
def tensordot(aten: Builder, a: Tensor, b: Tensor, dims_a: list[int], dims_b: list[int]) -> Tensor:
    shared = {axis(own, b.rank): axis(other, a.rank) for other, own in zip(dims_a, dims_b)}
    left: Labels = list(range(a.rank))
    right: Labels = [shared.get(dim, a.rank + dim) for dim in range(b.rank)]
    return _contract([(a, left), (b, right)], [label for label in left + right if label not in shared.values()])


@op("aten._trilinear", type_rule=products.trilinear, widen_halves=True)
def trilinear(aten: Builder, *operands: Any) -> Tensor:
    tensors, missing, summed = operands[:3], operands[3:6], operands[6]
    rank = tensors[0].rank + len(missing[0])

    def others(dims: list[int]) -> Labels:
        return [dim for dim in range(rank) if dim not in {axis(each, rank) for each in dims}]

    labelled = [(x, others(dims)) for x, dims in zip(tensors, missing)]
    output = others(summed)
    present = [label for label in output if any(label in own for _, own in labelled)]
    result = _contract(labelled, present)
    sizes = [result.size(present.index(label)) if label in present else 0 for label in output]
    # PyTorch gives the size 0 to an axis that no operand has.
    return result if present == output else aten.full(sizes, 0, dtype=result.dtype)


@op("aten.bilinear", type_rule=products.bilinear, widen_halves=True)
def bilinear(aten: Builder, a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    batch = range(a.rank - 1)
    return shifted(_contract([(a, [*batch, "i"]), (weight, ["o", "i", "j"]), (b, [*batch, "j"])], [*batch, "o"]), bias)


declare("aten._scaled_mm_v2", type_rule=products.scaled_mm)
declare("aten.linalg_matmul", type_rule=products.matmul)


@cache
def _int4_blocks() -> tuple[int, bool]:
    """How many rows this CPU's kernel packs together, and whether it pairs the two halves of such a block."""
    import torch

    def nibble_of(row: int, column: int) -> int:
        codes = torch.zeros(128, 2, dtype=torch.int32)
        codes[row, column] = 1
        packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1).flatten()
        return 2 * int(packed.argmax()) + (int(packed.max()) > 1)

    return nibble_of(0, 1), nibble_of(1, 0) == 2


@op("aten._weight_int4pack_mm_for_cpu")
def packed_int4_product(aten: Builder, x: Tensor, packed: Tensor, group: int, parameters: Tensor) -> Tensor:
    outputs, inner = packed.shape[0], x.shape[1]
    if outputs is None or inner is None:
        raise Declined("the weight's sizes must be static")
    block, is_paired = _int4_blocks()

    def unpacked(start: int, count: int, width: int, pairs_halves: bool) -> Tensor:
        """`count` blocks of `width` rows each, as columns."""
        data = packed.narrow(0, start, count * width).reshape([count, inner, width // 2])
        codes = aten.stack([data & 15, data.bitwise_right_shift(4)], 2 if pairs_halves else 3)
        return codes.reshape([count, inner, width]).transpose(0, 1).reshape([inner, count * width])

    whole, rest = divmod(outputs, block)
    parts = [unpacked(0, whole, block, is_paired)] if whole else []
    parts += [unpacked(outputs - rest, 1, rest, False)] if rest else []
    codes = aten.cat(parts, 1).reshape([inner // group, group, outputs]).to(dtypes.FLOAT32)
    scale, offset = (parameters.select(2, at).unsqueeze(1).to(dtypes.FLOAT32) for at in (0, 1))
    return (x.to(dtypes.FLOAT32) @ ((codes - 8) * scale + offset).reshape([inner, outputs])).to(x.dtype)
