"""Attention in blocks of queries that fit the cache."""

from __future__ import annotations

import math
from typing import Any

from torchopt.api import Decline, Declined, Module, Op, PassContext, Rewriter, Tensor, dtypes, pattern
from torchopt.api.shapes import (
    ceil_div,
    expand,
    iota,
    join,
    merge_axes,
    narrow,
    permute,
    reshape,
    same_size,
    select,
    split_axis,
)

from ._cpu import Cpu, CpuPass
from ._shapes import as_stored, computed_in, contract, in_panels

_BLOCK_BYTES = 2 << 20  # of scores, which stay in the caches from one step to the next
_MOST_BLOCKS = 32
_CAUSAL_BLOCKS = 6  # each has kernels of its own, since it reads fewer keys than the next
_FEW_QUERIES = 4


class TorchTuneAttention(CpuPass, name="torch-tune-attention"):
    """Compute attention in blocks, with no work behind a causal mask and no copy of the keys or the values."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        @pattern("torch.aten.scaled_dot_product_attention")
        def attentions(op: Op, aten: Rewriter) -> Decline | None:
            aten.replace(op, _Attention(op, aten, self.cpu).result())
            return None

        ctx.rewrite(module, [attentions])


class _Attention:
    """The labels of the axes: b batch, h head of the keys, g head within its group, s key, d and n depth of a head.

    The queries lie along the lanes of a vector, as p panels of w. Softmax then needs no step across lanes.
    """

    def __init__(self, op: Op, aten: Rewriter, cpu: Cpu) -> None:
        query, key, value, mask = aten.wrap(op.operands[:4])
        if op.dropout_p != 0 or len(op.inputs()) > 3 + (mask is not None) or 0 in query.shape + key.shape + value.shape:
            raise Declined("it has dropout or settings that only the run knows, or is empty")
        self.cpu, self.dtype, self.is_causal = cpu, computed_in(query.dtype), op.is_causal
        self.like, self.sizes = query, [*query.sizes()[:-1], value.size(-1)]
        query, self.key, self.value = (_by_heads(x, query).to(self.dtype) for x in (query, key, value))
        heads, shared, depth = query.shape[1], self.key.shape[1], query.shape[3]
        if not (heads and shared and depth and self.value.shape[3]) or self.value.shape[1] != shared or heads % shared:
            raise Declined("its heads or their depth are known only at run time, or its queries are broadcast")
        self.query = split_axis(query * (depth**-0.5 if op.scale is None else op.scale), 1, [shared, heads // shared])
        self.mask = None
        if mask is not None:
            mask = _by_heads(mask, self.like, may_broadcast=True)
            self.mask = split_axis(mask, 1, [1, 1] if mask.shape[1] == 1 else self.query.sizes()[1:3])

    def result(self) -> Tensor:
        queries = self.query.shape[3]
        whole = self._by_rows() if queries and queries < _FEW_QUERIES else self._by_panels()
        return reshape(whole, self.sizes).to(self.like.dtype)

    def _by_rows(self) -> Tensor:
        """A step of decoding. The heads of a group are rows of one product."""
        aten, sizes = self.query.builder, self.query.sizes()
        scores = split_axis(merge_axes(self.query, 2, 2) @ self.key.transpose(2, 3), 2, sizes[2:4])
        shown = iota(aten, self.key.size(2)) <= iota(aten, sizes[3]).unsqueeze(1) if self.is_causal else None
        powers, sums = self._softmax(scores, self.mask, shown, 4)
        return (merge_axes(powers, 2, 2) @ self.value) / merge_axes(sums, 2, 2)

    def _by_panels(self) -> Tensor:
        lanes = self.cpu.lanes(self.dtype)
        width = (
            self.cpu.panel_width(self.query.shape[3], self.dtype)
            if (self.query.shape[3] or 0) < 8 * lanes
            else 2 * lanes
        )
        query = permute(in_panels(self.query, 3, width), [3, 0, 1, 2, 5, 4])
        mask = self.mask
        if mask is not None:
            mask = permute(mask.unsqueeze(3) if mask.shape[3] == 1 else in_panels(mask, 3, width), [3, 0, 1, 2, 5, 4])
        value = permute(in_panels(self.value, 3, self.cpu.panel_width(self.value.size(3), self.dtype)), [0, 1, 3, 2, 4])
        blocks = [self._block(query, value, mask, *panels) for panels in self._blocks(query)]
        whole = merge_axes(merge_axes(merge_axes(join(blocks, 1), 5, 2), 3, 2), 1, 2)
        return permute(narrow(narrow(whole, 1, 0, self.query.size(3)), 3, 0, self.value.size(3)), [0, 2, 1, 3])

    def _blocks(self, query: Tensor) -> list[tuple[int, Any]]:
        """The first panel of each, and how many it has."""
        panels, keys = query.shape[0], self.key.shape[2]
        if not (panels and keys and query.type.is_static):
            return [(0, query.size(0))]
        count = ceil_div((query.type.numel or 0) // query.size(4) * keys * self.dtype.bits // 8, _BLOCK_BYTES)
        count = min(panels // 2 or 1, _CAUSAL_BLOCKS) if self.is_causal else min(count, _MOST_BLOCKS)
        step = ceil_div(panels, count)
        return [(first, min(step, panels - first)) for first in range(0, panels, step)]

    def _block(self, query: Tensor, value: Tensor, mask: Tensor | None, first: int, count: Any) -> Tensor:
        aten, lanes, width = query.builder, self.cpu.lanes(self.dtype), query.size(5)
        keys, shown = self.key.size(2), None
        if self.is_causal:
            keys = min(keys, (first + count) * width) if type(keys) is type(count) is int else keys
            places = reshape(iota(aten, count * width, dtypes.INT32) + first * width, [count, 1, 1, 1, 1, width])
            shown = iota(aten, keys, dtypes.INT32).unsqueeze(1) <= places
        if mask is not None:
            mask = mask if mask.shape[0] == 1 else narrow(mask, 0, first, count)
            mask = mask if mask.shape[4] == 1 else narrow(mask, 4, 0, keys)
        key, labels = as_stored(self.key, "bhsd")
        key, value = narrow(key, labels.index("s"), 0, keys), narrow(value, 3, 0, keys)
        tiles = {"s": self.cpu.tile(keys if type(keys) is int else None, 1, width // lanes).rows, "w": width}
        equation = f"{labels},pbhgdw->pbhgsw"
        scores = contract(key, narrow(query, 0, first, count), equation, self.dtype, tiles, {"s": 0, "w": 0})
        powers, sums = self._softmax(scores, mask, shown, 4)

        depth = value.size(4)
        tile = self.cpu.tile(width, value.size(2), depth // lanes, evenly=True)
        tiles, chunks = {"w": tile.rows, "n": tile.panels, "d": depth}, {"w": 0, "n": 0, "d": 0}
        mixed = contract(powers, value, "pbhgsw,bhnsd->bpwhgnd", self.dtype, tiles, chunks)
        return mixed * permute(sums.reciprocal(), [1, 0, 5, 2, 3, 4]).unsqueeze(6)

    def _softmax(self, scores: Tensor, mask: Tensor | None, shown: Tensor | None, dim: int) -> tuple[Tensor, Tensor]:
        """The weights before they are divided by their sums, and those sums. Dividing the result is less work."""
        if shown is not None:
            scores = select(shown, scores, -math.inf)
        if mask is not None:
            scores = scores + mask.to(self.dtype) if mask.dtype.is_float else select(mask, scores, -math.inf)
        peak = scores.amax([dim], True)
        if mask is not None:  # a row that shows no key gives zeros
            peak = select(peak.eq(-math.inf), 0, peak)
        powers = (scores - peak).exp()
        sums = powers.sum([dim], True)
        return powers, sums if mask is None else select(sums.eq(0), 1, sums)


def _by_heads(x: Tensor, query: Tensor, may_broadcast: bool = False) -> Tensor:
    """With the axes batch, head, position and depth."""
    rank = max(query.rank, 4)
    if x.rank > rank:
        raise Declined("its queries are broadcast")
    x = reshape(x, [1] * (rank - x.rank) + x.sizes())
    batch, own = [*[1] * (rank - query.rank), *query.sizes()][:-3], x.sizes()[:-3]
    if not (all(map(same_size, own, batch)) or (may_broadcast and all(size == 1 for size in own))):
        if any(size != 1 and not same_size(size, wanted) for size, wanted in zip(own, batch)):
            raise Declined("only the run knows whether its batch is broadcast")
        x = expand(x, [*batch, *x.sizes()[-3:]])
    return merge_axes(x, 0, rank - 3)
