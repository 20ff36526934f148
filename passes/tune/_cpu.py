"""What tuning knows of the CPU, and the tiles that follow from that."""

from __future__ import annotations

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
        """The fastest, for panels that are `vectors` wide. With `evenly`: no remainder, and 2^n panels."""
        rows = rows or _USUAL_ROWS
        fitting = [
            Tile(
                height,
                count,
                sum(a * b * _cycles(h, n * vectors) for a, h in _parts(rows, height) for b, n in _parts(panels, count)),
            )
            for height in range(1, min(rows, 14) + 1)
            for count in range(1, min(panels, 8) + 1)
            if self._fits(height, count * vectors)
            and not (evenly and (rows % height or panels % count or count & (count - 1)))
        ]
        return min(fitting, key=lambda tile: (tile.cycles, tile.panels))

    def _fits(self, rows: int, vectors: int) -> bool:
        """Each vector of weights needs a register too, if more than one row uses it."""
        return rows * vectors + (vectors if rows > 1 else 1) + 1 <= self.registers


def _parts(size: int, step: int) -> list[tuple[int, int]]:
    """How many pieces there are of each size."""
    return [(size // step, step), (int(size % step > 0), size % step)]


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
