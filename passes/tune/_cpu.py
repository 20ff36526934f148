"""What tuning knows of the CPU, and the tiles that follow from that."""

from __future__ import annotations

import itertools
from functools import cache
from typing import NamedTuple

from torchopt.api import DType, Pass, dtypes, option

VECTOR_BITS = "The width of the CPU's vectors."
REGISTERS = "How many vector registers the CPU has."
BF16_PRODUCTS = "Whether the CPU has instructions that multiply bf16."
NEAR_BYTES = 16 << 10  # half of the fastest cache
CACHE_BYTES = 256 << 10  # half of the second one
_USUAL_ROWS = 96  # for a number of rows that only the run knows
_LATENCY = 4  # cycles of a multiply-add, two of which can start in each


class Tile(NamedTuple):
    """The sums that stay in registers while a product's inner loop runs."""

    rows: int
    panels: int
    cycles: float  # for one step of the inner loop, over the whole result


class Cpu(NamedTuple):
    vector_bits: int
    registers: int
    bf16_products: bool

    def lanes(self, dtype: DType) -> int:
        return self.vector_bits // dtype.bits

    def narrow_dtype(self, a: DType, b: DType) -> DType | None:
        """The dtype in which such operands are multiplied faster than in f32, if there is one."""
        if a.kind == b.kind == "int":
            return dtypes.INT16
        return a if a is b is dtypes.BFLOAT16 and self.bf16_products else None

    def panel_width(self, columns: int | None, dtype: DType) -> int:
        """Two vectors, unless that would need more padding than one."""
        lanes = self.lanes(dtype)
        return 2 * lanes if columns is None or -columns % (2 * lanes) < lanes else lanes

    @cache  # noqa: B019
    def tile(self, rows: int | None, panels: int, vectors: int, evenly: bool = False) -> Tile:
        """The fastest, for panels that are `vectors` wide. With `evenly`: no rows left over, and 2^n panels."""
        rows, fitting = rows or _USUAL_ROWS, []
        for height, count in itertools.product(range(1, min(rows, 14) + 1), range(1, 9)):
            is_even = rows % height == 0 and count & (count - 1) == 0
            if panels % count == 0 and self._fits(height, count * vectors) and (is_even or not evenly):
                last = _cycles(rows % height, count * vectors) if rows % height else 0
                cycles = rows // height * _cycles(height, count * vectors) + last
                fitting.append(Tile(height, count, cycles * panels / count))
        return min(fitting, key=lambda tile: (tile.cycles, tile.panels))

    def _fits(self, rows: int, vectors: int) -> bool:
        """Each vector of weights needs a register too, if more than one row uses it."""
        return rows * vectors + (vectors if rows > 1 else 1) + 1 <= self.registers


def _cycles(rows: int, vectors: int) -> float:
    """Multiply-adds, loads or the latency may set the pace. Loads cost a little even where they do not."""
    loads = (rows + vectors) / 2
    return max(rows * vectors / 2, loads * 1.3, _LATENCY * 1.05) + loads / 20


class CpuPass(Pass):
    vector_bits: int = option(256, VECTOR_BITS)
    registers: int = option(16, REGISTERS)
    bf16_products: bool = option(False, BF16_PRODUCTS)

    @property
    def cpu(self) -> Cpu:
        return Cpu(self.vector_bits, self.registers, self.bf16_products)
