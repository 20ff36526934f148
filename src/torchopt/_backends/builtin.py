"""Builtin types, and the `torch_c` casts through which our lowerings meet the library's."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from torchopt._core.facts import types as ty
from torchopt._core.facts.dtypes import DType, dtype_named
from torchopt._core.facts.types import Shape, TensorType, Type, parse_type
from torchopt._core.ir.graph import Block, Op, Value, type_of
from torchopt._core.ir.literals import builtin_tensor_text
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import unwrap

FROM_TENSOR, TO_TENSOR = "torch_c.from_builtin_tensor", "torch_c.to_builtin_tensor"
_SCALARS = {ty.INT: "i64", ty.FLOAT: "f64", ty.BOOL: "i1"}


def element_text(dtype: DType, unsigned: bool = False) -> str:
    """The builtin element type. Integers are signless, except that StableHLO (`unsigned`) keeps `ui8`."""
    if dtype.kind in ("int", "quant"):
        return f"{'u' if unsigned and not dtype.signed else ''}i{dtype.bits}"
    return dtype.name


@cache
def builtin_tensor(shape: Shape, dtype: DType, unsigned: bool = False) -> Type:
    return parse_type(builtin_tensor_text(shape, element_text(dtype, unsigned)))


def tensor_parts(builtin: Type) -> tuple[Shape, DType]:
    """The reverse of `builtin_tensor`. Signless integers count as signed."""
    sizes, element = re.findall(r"tensor<((?:[?\d]+x)*)(.*)>", builtin.text)[0]
    name = "s" + element if element.startswith("i") and element != "i1" else element
    return tuple(None if size == "?" else int(size) for size in sizes.split("x")[:-1]), dtype_named(name)


def builtin_type(type_: Type, unsigned: bool = False) -> Type:
    """What the library's type conversion makes of a Torch tensor, int, float or bool type."""
    if isinstance(type_, TensorType):
        return builtin_tensor(type_.shape, type_.dtype, unsigned)
    if type_ not in _SCALARS:
        raise Declined(f"a value of type {type_} has no counterpart at run time")
    return parse_type(_SCALARS[type_])


def to_builtin(builder: Builder, operand: Any, unsigned: bool = False) -> Value:
    """A Torch tensor or scalar as a builtin one. It looks through `from_builtin`."""
    operand = unwrap(operand)
    type_ = type_of(operand)
    wanted = builtin_type(type_, unsigned)
    source = operand.producer if type(operand) is Value else None
    if source is not None and source.name.startswith("torch_c.from_") and source.operands[0].type is wanted:
        return source.operands[0]
    return builder.create("torch_c.to_" + _SCALARS.get(type_, "builtin_tensor"), [operand], [wanted]).result


def from_builtin(builder: Builder, value: Value, type_: Type) -> Value:
    """A builtin value as a Torch value of the matching type `type_`."""
    return builder.create("torch_c.from_" + _SCALARS.get(type_, "builtin_tensor"), [value], [type_]).result


def take_regions(op: Op) -> list[Block]:
    """Takes the op's blocks away from it, so that they outlive it inside the op that replaces it."""
    blocks, op.regions = list(op.regions), ()
    return blocks
