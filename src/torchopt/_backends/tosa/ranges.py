"""What values a TOSA tensor can hold, worked out on demand from the ops that made it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torchopt._backends.builtin import TO_TENSOR
from torchopt._backends.tosa.types import data_of, tensor_of
from torchopt._core.facts.dtypes import INT32, INT64, DType, dtype_named
from torchopt._core.facts.sizes import Dim
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Op, Value

_DEEPEST = 120
# Each element of the result is one of an operand, or lies between some. These are the operands.
PICKS = {
    **dict.fromkeys("reshape transpose reverse slice tile identity gather".split(), slice(1)),
    "concat": slice(None), "select": slice(1, 3), "pad": slice(0, 3, 2), "scatter": slice(0, 3, 2),
}  # fmt: skip
_BETWEEN = ("reduce_max", "reduce_min", "max_pool2d", "resize")
_LIMITED = {"sigmoid": (0, 1), "tanh": (-1, 1), "sin": (-1, 1), "cos": (-1, 1), "erf": (-1, 1), "log": (-745, 710)}


class Range(NamedTuple):
    """Of a float, only the finite values count."""

    low: float
    high: float
    is_data: bool = True  # False if it follows from constants and sizes
    is_assumed: bool = False  # it rests on a guess at how large an index or a size is

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def fits(self, dtype: DType) -> bool:
        return -(2 ** (dtype.bits - 1)) <= self.low and self.high < 2 ** (dtype.bits - 1)


# An int64 argument that is stored in 32 bits counts as an index. Two sizes may be multiplied, but not two indices.
_INDEX = Range(-(2**16), 2**16, is_assumed=True)
SIZE = Range(0, 2**15, is_data=False, is_assumed=True)


def spanning(ends: Sequence[float], *sources: Range) -> Range:
    flags = any(x.is_data for x in sources), any(x.is_assumed for x in sources)
    return Range(min(ends), max(ends), *flags)


def counts_to(length: Dim) -> Range:
    return spanning([0, length]) if isinstance(length, int) else SIZE


def combined(kind: str, a: Range, b: Range) -> Range:
    """The range of an `add`, `sub`, `mul`, `shl` or `pow` that has as many bits as it needs."""
    if kind == "add":
        return spanning([a.low + b.low, a.high + b.high], a, b)
    if kind == "sub":
        return spanning([a.low - b.high, a.high - b.low], a, b)
    if kind == "pow":
        size = max(a.magnitude, 1) ** min(max(b.high, 0), 64)
        return spanning([-size if a.low < 0 else 0, size], a, b)
    factors = (0, 2 ** min(max(b.high, 0), 64)) if kind == "shl" else b[:2]
    return spanning([x * y if x and y else 0 for x in a[:2] for y in factors], a, b)


class Ranges:
    def __init__(self) -> None:
        self.context: Any = None  # MLIR's, to read constants in
        self.known: dict[Value, Range] = {}  # the emitter adds what it knows better than the ops show

    def of(self, value: Value, depth: int = 0) -> Range:
        if value not in self.known:
            dtype, op = tensor_of(value).dtype, value.producer
            found = (
                self._of_result(op, depth + 1) if op is not None and depth < _DEEPEST else Range(-math.inf, math.inf)
            )
            if dtype.bits == 1 or (dtype.is_integral and not found.fits(dtype)):
                half = 2 ** (dtype.bits - 1)
                found = found._replace(low=-half, high=half - 1) if half > 1 else found._replace(low=0, high=1)
            self.known[value] = found
        return self.known[value]

    def _of_result(self, op: Op, depth: int) -> Range:
        name, anything = op.name.removeprefix("tosa."), Range(-math.inf, math.inf)
        if op.name == TO_TENSOR and op.operands[0].type.dtype is INT64 and tensor_of(op.result).dtype is INT32:
            return _INDEX
        if name == "const":
            type_ = tensor_of(op.result)
            values = literals.read_values(data_of(op, self.context), type_) or [-math.inf, math.inf]
            return spanning([x for x in values if x == x] or [0])
        if name == op.name or op.regions:
            return anything
        ranges = [self.of(x, depth) if x.type.text.startswith("tensor<") else SIZE for x in op.operands]
        if name in PICKS:
            picked = ranges[PICKS[name]]
            is_data = any(x.is_data for x in ranges)
            return spanning([end for x in picked for end in x[:2]], *picked)._replace(is_data=is_data)
        return spanning(_ends(op, name, ranges) or anything[:2], *ranges[:2])


def _limit(attribute: str) -> float:
    """A float is written as its bits."""
    number, _, element = attribute.partition(" : ")
    if element == "i8":
        return int(number)
    return literals._unpack(bytes.fromhex(number[2:])[::-1], dtype_named(element))[0]


def _ends(op: Op, name: str, ranges: list[Range]) -> Sequence[float] | None:
    a, b = ranges[0], ranges[:2][-1]
    if name in ("add", "sub", "mul"):
        return combined(name, a, b)[:2]
    if name in _BETWEEN:
        return a[:2]
    if name in ("cast", "floor", "ceil") and math.isfinite(a.magnitude):
        return math.floor(a.low), math.ceil(a.high)
    if name in ("minimum", "maximum"):
        return list(map(min if name == "minimum" else max, a[:2], b[:2]))
    if name == "clamp":
        low, high = (_limit(op.attributes[key]) for key in ("min_val", "max_val"))
        return [min(max(end, low), high) for end in a[:2]]
    if name in ("negate", "abs"):
        return (-a.high, -a.low) if name == "negate" else (0, a.magnitude)
    if name == "reciprocal" and (a.low > 0 or a.high < 0):
        return 1 / a.low, 1 / a.high
    if name == "log" and 0 < a.low <= a.high < math.inf:
        return math.log(a.low), math.log(a.high)
    if name == "exp" and a.high < 700:
        return 0, math.exp(a.high)
    if name == "pow" and 0 <= b.low <= b.high <= 1:
        return 0, max(a.high, 1)
    if name == "intdiv":
        size = a.magnitude // max(b.low, -b.high, 1)
        return 0 if min(a.low, b.low) >= 0 else -size, size
    if name == "arithmetic_right_shift":
        return [0, *(end // 2 ** max(b.low, 0) for end in a[:2])]
    if name.startswith("bitwise_") and (masks := [x.high for x in ranges if x.low >= 0]):
        if name == "bitwise_and":
            return 0, min(masks)
        return (0, 2 * max(masks)) if len(masks) == 2 else None
    if name in ("argmax", "reduce_sum"):
        count = (tensor_of(op.operands[0]).numel or SIZE.high) // (tensor_of(op.result).numel or 1)
        return (0, count) if name == "argmax" else (a.low * count, a.high * count)
    return _LIMITED.get(name)
