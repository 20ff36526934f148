"""What is known of a float tensor in terms of integers, and how to bring that to a given scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.types import tensor_type
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import Tensor

_MOST_STEPS_OFF = 2


def integer_range(dtype: DType) -> tuple[int, int]:
    low = -(1 << dtype.bits - 1) if dtype.signed else 0
    return low, low + (1 << dtype.bits) - 1


class Levels(NamedTuple):
    """The floats `(steps - zero) * scale`, clamped to `limits`."""

    steps: Tensor  # of signed integers
    scale: Any  # an array of rank 0, or one of the tensor's rank with a scale for each channel
    zero: int
    reach: float  # no `steps - zero` is larger in size
    limits: tuple[float, float] = (-math.inf, math.inf)
    error: float = 0  # how far rounding may have taken them from the floats that they stand for

    @classmethod
    def of(cls, steps: Tensor, scale: Any, zero: int) -> Levels:
        low, high = integer_range(steps.dtype)
        scale = np.asarray(scale, np.float64)
        return cls(steps, scale.reshape(()) if scale.size == 1 else scale, zero, max(high - zero, zero - low))

    def clamped(self) -> Levels:
        """With the limits applied to the integers."""
        if self.limits == (-math.inf, math.inf):
            return self
        if self.scale.ndim and not set(self.limits) <= {-math.inf, 0, math.inf}:
            raise Declined("it is clamped before it is quantized")
        step, (lowest, highest) = float(self.scale.max()), integer_range(self.steps.dtype)
        exact = np.array(self.limits) / step + self.zero
        low, high = np.rint(exact).clip(lowest, highest).astype(int).tolist()
        missed = max(abs(low - max(exact[0], lowest)), abs(high - min(exact[1], highest)))  # a limit between two steps
        error = self.error + (missed * step if missed > 0.01 else 0)
        return self._replace(steps=self.steps.clamp(low, high), limits=(-math.inf, math.inf), error=error)

    def rescaled(self, scale: float, zero: int, dtype: DType) -> Tensor:
        """The steps on another grid, without regard to the limits."""
        ratios = self.scale / scale
        if (self.zero, self.steps.dtype) == (zero, dtype) and np.all(abs(ratios - 1) * self.reach < 0.01):
            return self.steps
        if dtype.bits <= 16:
            ratios = np.minimum(ratios, 2.0**17)  # at which one step saturates already
        # TOSA takes no value whose result may pass 2**29, even if it saturates.
        room = 2.0 ** (30 - np.frexp(ratios)[1].clip(-30)) - 1
        steps = self.steps
        if np.any(room < self.reach) and dtype.bits > 16:
            raise Declined("the scales of its operands are too far apart")
        if np.any(room < self.reach):
            low, high = (np.clip(self.zero + x, *integer_range(steps.dtype)) for x in (-room, room))
            low, high = (steps.builder.constant(np.asarray(x), steps.dtype) for x in (low, high))
            steps = steps.maximum(low).minimum(high)
        dim = int(np.argmax(ratios.shape)) if ratios.ndim else 0
        operands = [steps, ratios.ravel().tolist(), dim, self.zero, zero]
        return integer_op("rescale", operands, self.steps.shape, dtype)

    def centered(self) -> Tensor:
        """`steps - zero`, without regard to the limits."""
        return self._replace(scale=np.ones(())).rescaled(1, 0, dtypes.INT32)


class Table(NamedTuple):
    """The floats `values()[steps - lowest integer]`."""

    steps: Tensor
    values: Callable[[], Any]  # gives the array, which few tables are ever asked for


class Joined(NamedTuple):
    """A concatenation, whose parts are quantized one by one."""

    parts: list[list[Form]]
    dim: int


Form = Levels | Table | Joined


class Grid(NamedTuple):
    """What a quantize op rounds to."""

    scale: float
    zero: int
    low: int
    high: int
    dtype: DType = dtypes.INT8

    def signed(self) -> Grid:
        if self.dtype.signed:
            return self
        half, dtype = 1 << self.dtype.bits - 1, dtypes.dtype_named(f"si{self.dtype.bits}")
        return Grid(self.scale, self.zero - half, self.low - half, self.high - half, dtype)

    def steps_of(self, values: Any) -> list[int]:
        with np.errstate(all="ignore"):
            steps = np.rint(np.asarray(values, np.float32) * (1 / np.float32(self.scale))).astype(np.float64)
        return list(np.nan_to_num(steps + self.zero, nan=self.zero).clip(self.low, self.high).astype(int).tolist())

    def quantize(self, aten: Any, forms: list[Form]) -> Tensor:
        form = forms[0]
        if isinstance(form, Joined):
            return aten.cat([self.quantize(aten, part) for part in form.parts], form.dim)
        steps = aten.wrap(form.steps.value)
        if isinstance(form, Table):
            return integer_op("table", [steps, self.steps_of(form.values())], steps.shape, self.dtype)
        if form.error > _MOST_STEPS_OFF * self.scale:
            raise Declined("its steps are finer than those in which its operand is computed")
        steps = form._replace(steps=steps).rescaled(self.scale, self.zero, self.dtype)
        low, high = self.steps_of(form.limits)
        return steps if (low, high) == integer_range(self.dtype) else steps.clamp(low, high)


def integer_op(name: str, operands: list[Any], shape: Any, dtype: DType) -> Tensor:
    """One of the ops in `_backends/lowerings/integers.py`."""
    aten = operands[0].builder
    return aten.wrap(aten.create("torch.torchopt." + name, operands, [tensor_type(shape, dtype)]).result)


def with_other_sign(steps: Tensor) -> Tensor:
    """From unsigned to signed integers or back, by moving all by half their range."""
    half = 1 << steps.dtype.bits - 1
    if steps.dtype.signed:
        return (steps ^ -half).to(dtypes.dtype_named(f"ui{steps.dtype.bits}"))
    return steps.to(dtypes.dtype_named(f"si{steps.dtype.bits}")) ^ -half
