"""What the passes on StableHLO ask of its values."""

from __future__ import annotations

from torchopt.api import Op, Type, Value, parse_type

# Each element of the result is one of the first operand.
_MOVEMENT = frozenset(
    "stablehlo." + name
    for name in "reshape dynamic_reshape transpose broadcast_in_dim dynamic_broadcast_in_dim slice real_dynamic_slice "
    "dynamic_slice reverse gather".split()
)


def is_movement(op: Op) -> bool:
    return op.name in _MOVEMENT or (op.name == "stablehlo.convert" and element(op.operands[0]) == element(op.result))


def unmoved(x: Value) -> Value:
    while x.producer is not None and is_movement(x.producer):
        x = x.producer.operands[0]
    return x


def origin(x: Value) -> Op | None:
    """The op that computed the elements of `x`, or None for an argument."""
    return unmoved(x).producer


def kind_of(op: Op | None) -> str:
    return op.name.removeprefix("stablehlo.") if op else ""


def element(x: Value) -> str:
    return x.type.text.removeprefix("tensor<").removesuffix(">").lstrip("0123456789?x")


def with_element(x: Value, name: str) -> Type:
    return parse_type(x.type.text.removesuffix(element(x) + ">") + name + ">")
