"""Matrix products in the form that a CPU's vectors run fastest."""

from __future__ import annotations

import math
from typing import Any

from torchopt.api import (
    Builder,
    Declined,
    DType,
    Module,
    PassContext,
    Tensor,
    Value,
    dtypes,
    either,
    rule,
)
from torchopt.api.shapes import merge_axes, narrow, reshape, same_size, swap_axes

from ..optimize.torch_simplify_movement import PERMUTE, order_of
from ._cpu import CACHE_BYTES, NEAR_BYTES, Cpu, CpuPass, Tile
from ._shapes import as_stored, computed_in, contract, in_panels, is_stored, narrowest

_FEW_STEPS = 2048  # multiply-adds; any form is quick for so few
_FEW_ROWS = 8  # for these, rearranging the other operand in each call costs more than it gains
_FEWEST_ROWS, _MOST_ROWS = 192, 400  # of a chunk
_MOST_TERMS = 2**13  # of integers, whose sum must fit in 32 bits
_BATCH = "abcdefgh"


class TorchTuneProducts(CpuPass, name="torch-tune-products"):
    """Cut each matrix product into tiles that fit the CPU's registers, with its weights in panels of that width."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        packed: dict[Any, Value] = {}

        def find(aten: Builder, a: Tensor, b: Tensor) -> Tensor:
            return either(a.mm(b), a.bmm(b), a @ b)

        @rule(find)
        def products(aten: Builder, result: Tensor, a: Tensor, b: Tensor) -> Tensor:
            return _Product(self.cpu, computed_in(result.dtype), packed).of(a, b).to(result.dtype)

        ctx.rewrite(module, [products])


class _Product:
    """The labels of the axes: m for rows, k for terms, p for panels and w within one, and letters for the batch."""

    def __init__(self, cpu: Cpu, dtype: DType, packed: dict[Any, Value]) -> None:
        self.cpu = cpu
        self.dtype = dtype
        self.packed = packed  # so that layers which share a weight share its panels

    def of(self, a: Tensor, b: Tensor) -> Tensor:
        if 0 in a.shape + b.shape or max(a.rank, b.rank) > len(_BATCH):
            raise Declined("it is empty, or has too many axes")
        if b.rank == 1:
            return self.of(a, b.unsqueeze(0).transpose(0, 1)).squeeze(-1)
        if a.rank == 1:
            return self.of(a.unsqueeze(0), b).squeeze(-2)
        if b.rank == 2 and a.rank > 2:
            return reshape(self.of(merge_axes(a, 0, a.rank - 1), b), [*a.sizes()[:-1], b.size(1)])
        if a.type.is_static and b.type.is_static and (a.type.numel or 0) * (b.shape[-1] or 0) < _FEW_STEPS:
            raise Declined("it is small")
        a, b, left, right, batch = _batch_labels(a, b)
        rows, terms, columns = a.shape[-2], a.shape[-1], b.shape[-1]
        lanes, b = self.cpu.lanes(self.dtype), narrowest(b)
        fast = None if batch else self.cpu.narrow_dtype(narrowest(a).dtype, b.dtype)
        if fast and (rows or _FEW_ROWS) >= _FEW_ROWS and (fast.is_float or (terms or _MOST_TERMS) < _MOST_TERMS):
            return self._in_narrow_types(narrowest(a).to(fast), b.to(fast))
        a, b = a.to(self.dtype), b if is_stored(b) else b.to(self.dtype)
        has_few_rows = (rows or math.inf) < _FEW_ROWS and not is_stored(b)
        if (has_few_rows and _is_transposed(b)) or (columns or lanes) < lanes / 4:
            # Each sum then runs along the lanes of a vector, and IREE's own tiles are good for that.
            (a, left), (b, right) = as_stored(a, left + "mk"), as_stored(swap_axes(b, -2, -1), right + "pk")
            return a.builder.op("torchopt.contract", a, b, f"{left},{right}->{batch}mp", self.dtype, [], [])
        width = self.cpu.panel_width(columns, self.dtype)
        panels, right = in_panels(b, b.rank - 1, width), right + "kpw"
        if not has_few_rows or _is_transposed(b):
            panels, right = self._packed(b, panels, width), right.replace("kp", "pk")
        a, left = as_stored(a, left + "mk")
        count = panels.shape[right.index("p")] or 1
        tile = self.cpu.tile(rows, count, width // lanes)
        chunks = self._chunks(tile, rows, count, width, terms)
        tiles = {"m": tile.rows, "p": tile.panels, "w": width}
        result = contract(a, panels, f"{left},{right}->{batch}mpw", self.dtype, tiles, chunks)
        return narrow(merge_axes(result, result.rank - 2, 2), result.rank - 2, 0, b.size(-1))

    def _in_narrow_types(self, a: Tensor, b: Tensor) -> Tensor:
        """Only IREE's own kernels use the instructions for these, and it packs the operands for them itself."""
        total = dtypes.FLOAT32 if a.dtype.is_float else dtypes.INT32
        return a.builder.op("torchopt.contract", a, a.builder.folded(b), "mk,kp->mp", total, [], []).to(self.dtype)

    def _packed(self, b: Tensor, panels: Tensor, width: int) -> Tensor:
        aten, moved = b.builder, swap_axes(panels, -3, -2)
        found = PERMUTE.match(b)
        key = (found.x.value, *order_of(b)) if found else (b.value,)
        known = self.packed.get(key := (*key, width, aten._block))
        if known is None or known.producer is None or known.producer.block is None:
            known = self.packed[key] = (aten.folded(moved) if is_stored(b) else moved).value
        return aten.wrap(known)

    def _chunks(self, tile: Tile, rows: int | None, panels: int, width: int, terms: int | None) -> dict[str, int]:
        """The rows of a chunk stay in the second cache while the panels pass, each of which stays in the first."""
        row_bytes = (terms or 256) * self.dtype.bits // 8
        near = NEAR_BYTES // (row_bytes * width * tile.panels)
        across = max((count for count in range(1, near + 1) if panels % (count * tile.panels) == 0), default=1)
        most = min(max(CACHE_BYTES // row_bytes, _FEWEST_ROWS), _MOST_ROWS) // tile.rows
        # IREE masks the last tile of a chunk that is cut short, which is slow.
        even = [count for count in range(most // 4 + 1, most + 1) if rows and rows % (count * tile.rows) == 0]
        down = 0 if rows and rows <= _MOST_ROWS else max(even, default=most)
        return {"m": tile.rows * down, "p": tile.panels * across, "w": 0}


def _batch_labels(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, str, str, str]:
    """The operands without the axes along which they are broadcast, the labels of the others, and the result's."""
    batch, labels = _BATCH[: max(a.rank, b.rank) - 2], ["", ""]
    for dim in range(-len(batch) - 2, -2):
        sizes = [x.size(dim) if x.rank >= -dim else None for x in (a, b)]
        if None not in sizes and 1 not in sizes and not same_size(*sizes):
            raise Declined("only the run knows whether an axis is broadcast")
        for at, (size, other) in enumerate([sizes, sizes[::-1]]):
            if size is not None and (size != 1 or other in (None, 1)):
                labels[at] += batch[dim + 2]
    a, b = (
        reshape(x, [*(x.size(batch.index(label) - len(batch) - 2) for label in own), *x.sizes()[-2:]])
        for x, own in zip((a, b), labels)
    )
    return a, b, labels[0], labels[1], batch


def _is_transposed(x: Tensor) -> bool:
    return bool(PERMUTE.match(x)) and order_of(x)[-1] != x.rank - 1
