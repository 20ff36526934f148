"""TOSA's windows want channels last. What works on their results stays in that layout, so that transposes cancel."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from torchopt.api import Attr, Block, Module, Op, Pass, PassContext, Type, Value, parse_type

_TRANSPOSE, _RESHAPE, _SHAPE = "tosa.transpose", "tosa.reshape", "tosa.const_shape"
# Ops that work in any layout, once their `axis` and their shape operands are reordered.
_ANY_LAYOUT = frozenset(
    "tosa." + name
    for name in """abs add arithmetic_right_shift bitwise_and bitwise_not bitwise_or bitwise_xor cast ceil clamp concat
    cos equal erf exp floor greater greater_equal intdiv log logical_and logical_left_shift logical_not logical_or
    logical_right_shift logical_xor maximum minimum mul negate pad pow reciprocal reduce_all reduce_any reduce_max
    reduce_min reduce_product reduce_sum rescale reverse rsqrt select sigmoid sin slice sub table tanh tile""".split()
)


class TorchPropagateTosaLayout(Pass, name="torch-propagate-tosa-layout"):
    """Keep TOSA's tensors in the channels-last layout between windows, and merge chains of transposes or reshapes."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        layout = _Layout()
        for op in module.walk():
            layout.visit(op)
        for op in reversed(module.walk()):
            if op.name in (_TRANSPOSE, _RESHAPE, _SHAPE) and not op.result.has_users:
                op.erase()
        ctx.count("moved to channels last", layout.moved)


class _Layout:
    def __init__(self) -> None:
        self.channels_last: dict[Value, Value] = {}  # the same tensor in that layout
        self.shapes: dict[tuple[Block, tuple[int, ...]], Value] = {}
        self.moved = 0

    def visit(self, op: Op) -> None:
        if known := [x for x in op.inputs() if x in self.channels_last]:
            if _works_in_any_layout(op):
                return self.move(op)
            if _only_reshapes_the_plane(op):
                return self.move_reshape(op)
            for x in dict.fromkeys(known):
                self.restore(x)
        if op.name == _TRANSPOSE:
            result, order = op.result, _integers(str(op.attributes["perms"]))
            if _made_by(op.operands[0], _TRANSPOSE):
                op.result.replace_uses(result := self.transpose(op.operands[0], order, op))
            made = _made_by(result, _TRANSPOSE)
            is_image = made and (len(order) > 3 or _made_by(made.operands[0], "tosa.rescale"))
            if made and is_image and _integers(str(made.attributes["perms"])) == _to_first(len(order)):
                self.channels_last[result] = made.operands[0]
        elif op.name == _RESHAPE and _made_by(op.operands[0], _RESHAPE) and "?" not in op.result.type.text:
            op.result.replace_uses(self.reshape(op.operands[0], op.result.type, op))

    def move(self, op: Op) -> None:
        """The op gets a new result. The users of the old one are moved too, or `restore` it."""
        old = op.result
        order = (0, *range(2, len(_sizes(old.type))), 1)
        op.set_operands([self.channels_last.get(x) or self.reordered(x, order, op) for x in op.operands])
        if "axis" in op.attributes:
            op.attributes["axis"] = Attr(f"{order.index(_integers(str(op.attributes['axis']))[0])} : i32")
        op.results[0] = self.channels_last[old] = Value(_permuted(old.type, order), op)
        self.moved += 1

    def move_reshape(self, op: Op) -> None:
        """Such as those around a window of one dimension."""
        old = op.result
        type_ = _permuted(old.type, (0, *range(2, len(_sizes(old.type))), 1))
        op.set_operands([self.channels_last[op.operands[0]], self.shape(list(map(int, _sizes(type_))), op)])
        op.results[0] = self.channels_last[old] = Value(type_, op)

    def restore(self, x: Value) -> None:
        stored, moved = self.channels_last[x], x.producer
        if moved is not None and moved is stored.producer and moved.next is not None:
            restored = self.transpose(stored, _to_first(len(_sizes(x.type))), moved.next)
            if restored is not stored:
                self.channels_last[restored] = stored
            x.replace_uses(restored)

    def reordered(self, x: Value, order: tuple[int, ...], user: Op) -> Value:
        """An operand for an op whose dimensions are put in this order."""
        if not (source := _made_by(x, _SHAPE)):
            return self.transpose(x, order, user) if len(_sizes(x.type)) == len(order) else x
        numbers = _integers(str(source.attributes["values"]))
        each = len(numbers) // len(order)  # padding has two for a dimension, and equal numbers are written once
        return self.shape([n for dim in order for n in numbers[dim * each : (dim + 1) * each]], user) if each else x

    def transpose(self, x: Value, order: tuple[int, ...], user: Op) -> Value:
        if inner := _made_by(x, _TRANSPOSE):
            first = _integers(str(inner.attributes["perms"]))
            x, order = inner.operands[0], tuple(first[dim] for dim in order)
        if list(order) == sorted(order):
            return x
        sizes, type_ = _sizes(x.type), _permuted(x.type, order)
        moved = [dim for dim in order if sizes[dim] != "1"]
        if moved == sorted(moved) and "?" not in sizes:
            return self.reshape(x, type_, user)
        perms = Attr(f"array<i32: {str(list(order))[1:-1]}>")
        return user.require_live().insert(Op(_TRANSPOSE, [x], [type_], user.loc, {"perms": perms}), user).result

    def reshape(self, x: Value, type_: Type, user: Op) -> Value:
        if inner := _made_by(x, _RESHAPE):
            x = inner.operands[0]
        if x.type is type_:
            return x
        shape = self.shape(list(map(int, _sizes(type_))), user)
        return user.require_live().insert(Op(_RESHAPE, [x, shape], [type_], user.loc), user).result

    def shape(self, numbers: Sequence[int], user: Op) -> Value:
        block, rank = user.require_live(), len(numbers)
        if (key := (block, tuple(numbers))) not in self.shapes:
            values = Attr(f"dense<{list(numbers) or ''}> : tensor<{rank}xindex>")
            made = Op(_SHAPE, [], [parse_type(f"!tosa.shape<{rank}>")], user.loc, {"values": values})
            self.shapes[key] = block.insert(made, block.first).result
        return self.shapes[key]


def _works_in_any_layout(op: Op) -> bool:
    if op.name not in _ANY_LAYOUT or str(op.attributes.get("per_channel")).lower() == "true":
        return False
    return all(x.type.text.startswith("tensor<") or _made_by(x, _SHAPE) for x in op.operands)


def _only_reshapes_the_plane(op: Op) -> bool:
    if op.name != _RESHAPE:
        return False
    old, new = _sizes(op.operands[0].type), _sizes(op.result.type)
    return len(new) > 2 and old[:2] == new[:2] and "?" not in new


def _made_by(x: Value, name: str) -> Op | None:
    return x.producer if x.producer is not None and x.producer.name == name else None


def _to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


@cache
def _integers(attribute: str) -> tuple[int, ...]:
    """Those of an axis, a permutation or a constant shape."""
    return tuple(map(int, re.findall(r"-?\d+", re.sub(r"i32|tensor<.*", "", attribute))))


@cache
def _sizes(type_: Type) -> list[str]:
    return type_.text.removeprefix("tensor<").split("x")[:-1]


@cache
def _permuted(type_: Type, order: tuple[int, ...]) -> Type:
    sizes = _sizes(type_)
    return parse_type(f"tensor<{''.join(sizes[dim] + 'x' for dim in order)}{type_.text.rpartition('x')[2]}")
