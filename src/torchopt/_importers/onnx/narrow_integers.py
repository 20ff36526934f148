"""Integers of 4 and 2 bits take a byte each, so their width is found by going back to where they were made."""

from __future__ import annotations

from torchopt._core.ir.graph import Op, Operand, Value
from torchopt._core.ir.onnx_form import BITS, NARROW_INTEGERS, PREFIX, plain

# The ops that the standard lets pass such integers on, and the input whose element type their result has.
_LIKE_INPUT = {
    **dict.fromkeys("Identity Reshape Flatten Squeeze Unsqueeze Transpose Pad Optional OptionalGetElement".split(), 0),
    "CastLike": 1,
    "QuantizeLinear": 2,
}


def narrow_width(user: Op, position: int) -> int | None:
    """The bits of an input of an ONNX op, if they are fewer than 8."""
    value = user.operands[position]
    while type(value) is Value:
        op = value.producer
        if op is None:
            while value not in user.require_live().arguments and user.parent is not None:
                user = user.parent
            arguments, user = user.require_live().arguments, user.parent or user
            value = _from_the_end(user.operands, arguments, value)
        elif BITS in op.attributes:
            return int(plain(op.attributes[BITS]))
        elif code := plain(op.attributes.get(PREFIX + "to", op.attributes.get(PREFIX + "output_dtype"))):
            return NARROW_INTEGERS[code][1] if code in NARROW_INTEGERS else None
        elif op.regions:
            user = op.regions[0].terminator
            value = _from_the_end(user.operands, op.results, value)
        else:
            at = _LIKE_INPUT.get(op.name.removeprefix(PREFIX), len(op.operands))
            value = op.operands[at] if at < len(op.operands) else None
    return None


def _from_the_end(sources: list[Operand], targets: list[Value], target: Value) -> Operand:
    """A loop and its body differ only in their first few inputs and outputs."""
    at = targets.index(target) - len(targets)
    return sources[at] if -at <= len(sources) else None
