"""Max and average pooling in one to three dimensions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from torchopt._backends.linalg.contractions import per_axis, require_constants, window_access, window_attributes
from torchopt._backends.linalg.emitter import Array, Emitter, Size
from torchopt._backends.linalg.movement import pad, reshape
from torchopt._backends.linalg.numbers import Num, extreme, maximum, minimum, select, widened
from torchopt._backends.linalg.registry import lowering
from torchopt._facts import dtypes
from torchopt._facts.dtypes import DType

_LAYOUTS = {1: "ncw", 2: "nchw"}  # linalg has no channels-first pooling in three dimensions


class _Windows:
    """The windows of one pooling op, over an input that is given a batch dimension."""

    def __init__(
        self, emit: Emitter, x: Array, count: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: Any
    ):
        self.emit, self.count, self.batched = emit, count, x.rank == count + 2
        self.x = x if self.batched else reshape(emit, x, [1, *emit.sizes(x)])
        self.kernel, self.strides, self.low, self.dilations = (
            per_axis(values, count) for values in (kernel, stride or kernel, padding, dilation)
        )
        require_constants(self.strides, self.dilations)
        batch, channels, *self.extents = emit.sizes(self.x)
        self.sizes, self.high = [batch, channels], []
        for size, width, step, low, gap in zip(self.extents, self.kernel, self.strides, self.low, self.dilations):
            reach = gap * (width - 1) + 1
            windows = (size + (2 * low - reach + (step - 1 if ceil else 0))) // step + 1
            if ceil:  # the last window must start before the padding on the right
                windows = select((windows - 1) * step >= size + low, windows - 1, windows)
            emit.require(windows > 0, "the kernel is larger than the padded input")
            self.sizes.append(windows)
            self.high.append(low + step - 1 if ceil else low)

    def operands(self, filling: Any) -> list[tuple[Array, Any]]:
        """The padded input, and a tensor that only gives the windows' shape."""
        padded = pad(self.emit, self.x, self.low, self.high, filling)
        reads = [0, 1, *window_access(2, self.reduced[0], self.strides, self.dilations)]
        return [(padded, reads), (self.emit.empty(self.kernel, self.x.dtype), self.reduced)]

    @property
    def reduced(self) -> range:
        return range(2 + self.count, 2 + 2 * self.count)

    def reduce(self, kind: str, start: Any, dtype: DType, combine: Callable[[Num, Num], Num]) -> Array:
        emit, inputs = self.emit, self.operands(start)
        total = emit.full(self.sizes, start, dtype)

        def body(value: Num, _window: Num, so_far: Num) -> Num:
            return combine(so_far, value.to(dtype))

        if self.count in _LAYOUTS and dtype.signed:
            name, attributes = (
                f"linalg.pooling_{_LAYOUTS[self.count]}_{kind}",
                window_attributes(self.strides, self.dilations),
            )
            return emit.structured(name, [x for x, _ in inputs], [total], body, attributes)[0]
        return emit.generic(inputs, [(total, range(total.rank))], body, self.reduced)[0]

    def start(self, axis: int) -> Num:
        """Where the current window starts in the input, along a spatial axis."""
        return self.emit.index(2 + axis) * self.strides[axis] - self.low[axis]

    def result(self, pooled: Array) -> Array:
        return pooled if self.batched else reshape(self.emit, pooled, self.sizes[1:])


def _max_pool(count: int, emit: Emitter, x: Array, *geometry: Any) -> Array:
    windows = _Windows(emit, x, count, *geometry)
    return windows.result(windows.reduce("max", extreme(x.dtype, False, emit.shared.finite_only), x.dtype, maximum))


def _max_pool_with_indices(count: int, emit: Emitter, x: Array, *geometry: Any) -> list[Any]:
    if not emit.op.results[1].has_users:
        return [_max_pool(count, emit, x, *geometry), None]
    windows = _Windows(emit, x, count, *geometry)
    lowest = extreme(x.dtype, False, emit.shared.finite_only)

    def body(value: Num, _window: Num, best: Num, best_at: Num) -> list[Num]:
        flat: Size = 0
        inside: Any = True
        for axis, size in enumerate(windows.extents):
            at = windows.start(axis) + emit.index(windows.reduced[axis]) * windows.dilations[axis]
            flat, inside = at + flat * size, (at >= 0) & (at < size) & inside
        wide = value.to(widened(x.dtype))
        wins = inside & ((wide > best) | wide.is_nan() | (best_at < 0))
        return [select(wins, value, best), select(wins, flat.to(dtypes.INT64), best_at)]

    starts = [emit.full(windows.sizes, lowest, x.dtype), emit.full(windows.sizes, -1, dtypes.INT64)]
    outputs = [(start, range(start.rank)) for start in starts]
    return list(map(windows.result, emit.generic(windows.operands(lowest), outputs, body, windows.reduced)))


def _average_pool(
    count: int,
    emit: Emitter,
    x: Array,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil: Any,
    with_pad: Any,
    divisor: Any = None,
) -> Array:
    windows = _Windows(emit, x, count, kernel, stride, padding, [1], ceil)
    total = windows.reduce("sum", 0, widened(x.dtype), operator.add)

    def covered(axis: int) -> Size:
        size, width, low = windows.extents[axis], windows.kernel[axis], windows.low[axis]
        if not ceil and (with_pad or low == 0):
            return width
        start = windows.start(axis)
        return (
            minimum(start + width, size + low) - start if with_pad else minimum(start + width, size) - maximum(start, 0)
        )

    def average(value: Num) -> Num:
        by = math.prod(map(covered, range(count))) if divisor is None else divisor
        return value / by if value.dtype.is_float else value.signed_op("div", by)

    return windows.result(emit.compute(windows.sizes, x.dtype, [(total, range(total.rank))], average))


for _count in (1, 2, 3):
    lowering(f"max_pool{_count}d")(partial(_max_pool, _count))
    lowering(f"max_pool{_count}d_with_indices")(partial(_max_pool_with_indices, _count))
    lowering(f"avg_pool{_count}d")(partial(_average_pool, _count))
