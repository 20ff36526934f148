"""Finds the int64 and f64 arithmetic that may really need its 64 bits, where a profile stores only 32."""

from __future__ import annotations

import math
from typing import NamedTuple

from torchopt._backends.tosa.ranges import PICKS, Range, Ranges
from torchopt._backends.tosa.types import NEEDS_INT64
from torchopt._core.diagnostics import codes
from torchopt._core.facts.dtypes import INT32, INT64, DType
from torchopt._core.ir.graph import Op, Value
from torchopt._core.passes.context import PassContext

_WHAT = {
    "add": "sum", "sub": "difference", "mul": "product", "div": "quotient", "shl": "shift", "pow": "power",
    "cast": "conversion",
}  # fmt: skip
_WHOLE_IN_F32 = 2**24
# The low bits of their results follow from those of their operands.
_MODULAR = ("add", "sub", "mul", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")


class Suspect(NamedTuple):
    result: Value
    dtype: DType
    kind: str
    subject: str  # the Torch op


def may_need_64_bits(kind: str, dtype: DType, result: Range, *operands: Range) -> bool:
    """`result` is the range that the op would have with enough bits."""
    if dtype is INT64 and kind in ("add", "sub"):  # an offset to what is unknown stays an index
        return not result.is_assumed and result.magnitude > 1.5 * 2**31
    if dtype is INT64:
        return not result.fits(INT32)
    if kind == "cast":
        return result.is_data and not result.is_assumed and result.magnitude > _WHOLE_IN_F32
    if kind in ("mul", "div", "pow") and all(x.is_data for x in operands):
        return True
    return result.is_data and any(not x.is_data and _WHOLE_IN_F32 <= x.magnitude < math.inf for x in operands)


def report(suspects: list[Suspect], ranges: Ranges, wrapping_steps: set[Op], ctx: PassContext) -> None:
    """One error for each kind of op."""
    reported = set()
    for result, dtype, kind, subject in suspects:
        op = result.producer
        if op is None or op.block is None or subject in reported:
            continue
        if dtype is INT64 and not _is_seen(result, kind == "cast", ranges, wrapping_steps):
            continue
        reported.add(subject)
        name, lack = ("int64", NEEDS_INT64) if dtype is INT64 else ("f64", "no profile has f64")
        message = f"cannot lower `torch.{subject}` to TOSA: its {name} {_WHAT[kind]} may need 64 bits, and {lack}"
        help = "clamp its operands, use a dtype of 32 bits, or set allow-narrowing=true if 32 bits are enough"
        ctx.error(op, message, code=codes.CANNOT_LOWER, help=help)


def _is_seen(start: Value, saturates: bool, ranges: Ranges, wrapping_steps: set[Op]) -> bool:
    """False if the lost bits change nothing: the value is only an index, or it saturates and is then limited."""
    pending, visited = [(start, saturates)], set()
    while pending:
        if (state := pending.pop()) in visited:
            continue
        visited.add(state)
        value, saturates = state
        for user in value.users:
            name = user.name.removeprefix("tosa.")
            if name in ("gather", "scatter") and user.operands.count(value) == 1 and user.operands[1] is value:
                continue
            if name in PICKS or name in _MODULAR or user in wrapping_steps:
                pending.append((user.result, saturates and name in PICKS))
            elif not (saturates and _compares_with_less(user, ranges)):
                return True
            elif name in ("minimum", "maximum") and not _is_inside(user.result, ranges):
                pending.append((user.result, True))
    return False


def _compares_with_less(op: Op, ranges: Ranges) -> bool:
    is_comparison = op.name in ("tosa.minimum", "tosa.maximum", "tosa.equal", "tosa.greater", "tosa.greater_equal")
    return is_comparison and any(_is_inside(x, ranges) for x in op.operands)


def _is_inside(x: Value, ranges: Ranges) -> bool:
    return ranges.of(x).magnitude < 2**31 - 1
