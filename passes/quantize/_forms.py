"""What is known of a float tensor in terms of integers, and how to bring that to a given scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchopt.api import Builder, Declined, DType, Tensor, dtypes
from torchopt.api.shapes import value_range

from ._fixed_point import BITS, INT8, INT32, look_up, rescale

_MOST_STEPS_OFF = 2
_UNLIMITED = (-math.inf, math.inf)


class Grid(NamedTuple):
    """What a quantize op rounds to."""

    scale: float
    zero: int
    low: int
    high: int
    dtype: DType = INT8

    def signed(self) -> Grid:
        if self.dtype.signed:
            return self
        half, dtype = 1 << self.dtype.bits - 1, dtypes.dtype_named(f"si{self.dtype.bits}")
        return Grid(self.scale, self.zero - half, self.low - half, self.high - half, dtype)

    def steps_of(self, values: object) -> np.ndarray:
        with np.errstate(all="ignore"):
            steps = np.rint(np.asarray(values, np.float32) * (1 / np.float32(self.scale))).astype(np.float64)
        return np.asarray(np.nan_to_num(steps + self.zero, nan=self.zero).clip(self.low, self.high), np.int64)


class Levels(NamedTuple):
    """The floats `(steps - zero) * scale`, clamped to `limits`."""

    steps: Tensor  # of signed integers
    scale: np.ndarray  # of rank 0, or of the tensor's rank with a scale for each channel
    zero: int
    reach: float  # no `steps - zero` is larger in size
    limits: tuple[float, float] = _UNLIMITED
    error: float = 0  # how far rounding may have taken them from the floats that they stand for

    @classmethod
    def of(cls, steps: Tensor, scale: np.ndarray, zero: int) -> Levels:
        low, high = value_range(steps.dtype)
        return cls(steps, scale.reshape(()) if scale.size == 1 else scale, zero, max(high - zero, zero - low))

    @classmethod
    def wide(cls, steps: Tensor, scale: float, reach: float = 2**BITS, error: float = 0) -> Levels:
        return cls(steps, np.asarray(scale), 0, reach, error=error)

    @classmethod
    def of_constant(cls, aten: Builder, values: np.ndarray) -> Levels:
        if not np.isfinite(values).all():
            raise Declined("an operand is not finite")
        scale = float(abs(values).max() or 1) / 2**BITS
        return cls.wide(aten.constant(np.asarray(np.rint(values / scale)), INT32), scale, error=scale)

    @property
    def largest(self) -> float:
        """A limit beyond every step is the value of all."""
        return max(self.reach * float(self.scale.max()), self.limits[0], -self.limits[1])

    def clamped(self) -> Levels:
        """With the limits applied to the integers."""
        if self.limits == _UNLIMITED:
            return self
        if self.scale.ndim and not set(self.limits) <= {-math.inf, 0, math.inf}:
            raise Declined("it is clamped before it is quantized")
        step, (lowest, highest) = float(self.scale.max()), value_range(self.steps.dtype)
        exact = np.array(self.limits) / step + self.zero
        low, high = np.rint(exact).clip(lowest, highest).astype(int).tolist()
        missed = max(abs(low - max(exact[0], lowest)), abs(high - min(exact[1], highest)))  # a limit between two steps
        error = self.error + (missed * step if missed > 0.01 else 0)
        return self._replace(steps=self.steps.clamp(low, high), limits=_UNLIMITED, error=error)

    def rescaled(self, scale: float, zero: int, dtype: DType) -> Tensor:
        """The steps on another grid, without regard to the limits."""
        ratios = self.scale / scale
        if (self.zero, self.steps.dtype) == (zero, dtype) and np.all(abs(ratios - 1) * self.reach < 0.01):
            return self.steps
        if dtype.bits <= 16:
            ratios = np.minimum(ratios, 2.0**17)  # at which one step saturates already
        room = 2.0 ** (BITS + 2 - np.frexp(ratios)[1].clip(-30)) - 1
        steps = self.steps
        if np.any(room < self.reach) and dtype.bits > 16:
            raise Declined("the scales of its operands are too far apart")
        if np.any(room < self.reach):
            low, high = (np.clip(self.zero + x, *value_range(steps.dtype)) for x in (-room, room))
            low, high = (steps.builder.constant(np.asarray(x), steps.dtype) for x in (low, high))
            steps = steps.maximum(low).minimum(high)
        return rescale(steps, ratios, dtype, self.zero, zero)

    def centered(self) -> Tensor:
        """`steps - zero`, without regard to the limits."""
        return self._replace(scale=np.ones(())).rescaled(1, 0, INT32)

    def refined(self, scale: float) -> Levels:
        """In int32, with this one scale and with the limits applied."""
        steps, reach = self.rescaled(scale, 0, INT32), math.ceil(self.largest / scale)
        return Levels(steps, np.asarray(scale), 0, reach, self.limits, self.error + scale / 2).clamped()

    def plain(self, margin: float = 0) -> Levels:
        """With one scale and no limits. If it is wide, its steps have room for this much more."""
        is_plain = not self.scale.ndim and self.limits == _UNLIMITED
        if is_plain and self.reach + margin / self.scale <= 2 ** (BITS - 2):
            return self
        return self.refined((self.largest + margin) / 2 ** (BITS - 2))

    def quantized(self, aten: Builder, grid: Grid) -> Tensor:
        if self.error > _MOST_STEPS_OFF * grid.scale:
            raise Declined("its steps are finer than those in which its operand is computed")
        steps = self._replace(steps=aten.wrap(self.steps.value)).rescaled(grid.scale, grid.zero, grid.dtype)
        low, high = grid.steps_of(self.limits).tolist()
        return steps if (low, high) == value_range(grid.dtype) else steps.clamp(low, high)


class Table(NamedTuple):
    """The floats `values()[steps - lowest integer]`."""

    steps: Tensor
    values: Callable[[], np.ndarray]  # few tables are ever asked for them

    def quantized(self, aten: Builder, grid: Grid) -> Tensor:
        return look_up(aten.wrap(self.steps.value), grid.steps_of(self.values()), grid.dtype)


class Joined(NamedTuple):
    """Parts that are put together only after each is quantized."""

    quantized: Callable[[Builder, Grid], Tensor]


Integers = Levels | Table | Joined


def with_other_sign(steps: Tensor) -> Tensor:
    """From unsigned to signed integers or back, by moving all by half their range."""
    half = 1 << steps.dtype.bits - 1
    if steps.dtype.signed:
        return (steps ^ -half).to(dtypes.dtype_named(f"ui{steps.dtype.bits}"))
    return steps.to(dtypes.dtype_named(f"si{steps.dtype.bits}")) ^ -half
