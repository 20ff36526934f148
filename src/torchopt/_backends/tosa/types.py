"""Which types a TOSA graph gets: what a profile cannot take in a signature, and what is stored in 32 bits."""

from __future__ import annotations

import re
from typing import Any

from torchopt._backends.tosa.options import TosaOptions
from torchopt._core.diagnostics import codes
from torchopt._core.facts import types as ty
from torchopt._core.facts.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32, DType, dtype_named
from torchopt._core.facts.sizes import INT64_RANGE
from torchopt._core.facts.types import SCALAR_DTYPES, TensorType, Type
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.graph import Attr, Op, Value, type_of
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.decompositions import Declined

LARGEST_RANK, LONGEST_LIST, DEEPEST_NEST = 6, 64, 6  # at level 8k
NEEDS_INT64 = "int64 needs version=1.1 and the extension int64"


def in_32_bits(value: int) -> int:
    if value in INT64_RANGE:  # the ends of the range stand for "no limit"
        return value >> 32
    if not -(2**31) <= value < 2**31:
        raise Declined(f"the constant {value} needs 64 bits; {NEEDS_INT64}")
    return value


def tensor_of(value: Value) -> TensorType:
    """The shape and dtype of a builtin tensor."""
    *sizes, element = value.type.text[len("tensor<") : -1].split("x")
    name = "s" + element if element.startswith("i") and element != "i1" else element
    return ty.tensor_type([None if size == "?" else int(size) for size in sizes], dtype_named(name))


def data_of(constant: Op, context: Any) -> Any:
    """The native attribute of a `tosa.const`."""
    attribute = constant.attributes["values"]
    return ir.Attribute.parse(str(attribute), context) if type(attribute) is Attr else attribute


def integers_in(attribute: object) -> list[int]:
    """Those of an axis, a permutation or a constant shape, which has only one if all are equal."""
    return list(map(int, re.findall(r"-?\d+", re.sub(r"i32|tensor<.*", "", str(attribute)))))


def _signature(function: Op) -> list[tuple[str, Type]]:
    body = function.regions[0]
    roles = (("argument", body.arguments), ("result", body.terminator.operands))
    return [(f"{role} {index}", type_of(x)) for role, operands in roles for index, x in enumerate(operands)]


def _dtype(type_: Type) -> DType | None:
    return type_.dtype if isinstance(type_, TensorType) else SCALAR_DTYPES.get(type_.kind)


def _broken_rule(type_: TensorType, options: TosaOptions) -> tuple[str, str] | None:
    if type_.dtype is FLOAT64:
        return "no profile has f64", "convert the model and its inputs to float32"
    if type_.dtype.is_complex:
        return "TOSA has no complex type", "take and return the real and imaginary parts instead"
    if 0 in type_.shape:
        return "TOSA has no empty tensors", "leave it out"
    if None in type_.shape and not options.allows("shape"):
        return "dynamic sizes need the extension shape", "give static sizes, or set version=1.1 extensions=shape"
    if len(type_.shape) > LARGEST_RANK and options.has_limits:
        return f"level 8k allows no rank above {LARGEST_RANK}", "merge dimensions, or set level=none"
    return None


def check_signatures(module: Module, options: TosaOptions, ctx: PassContext) -> None:
    for function in module.functions():
        for name, type_ in _signature(function):
            if isinstance(type_, TensorType) and (broken := _broken_rule(type_, options)):
                message = f"{name} of @{function.attributes['sym_name']} is {type_.describe()}, but {broken[0]}"
                ctx.error(function, message, code=codes.CANNOT_LOWER, help=broken[1])
                break


def narrowed_types(module: Module, options: TosaOptions, ctx: PassContext) -> dict[DType, DType]:
    """The dtypes that are stored in 32 bits. Without profiles, those that only our own lowerings bring in."""
    first_use: dict[DType | None, Op] = {}
    for op in module.walk():
        for value in [*op.results, *(value for region in op.regions for value in region.arguments)]:
            if not (value.type is ty.INT and op.name == "torch.aten.size.int"):
                first_use.setdefault(_dtype(value.type), op)
    if not options.profiles:
        users = {INT64: first_use.keys() & {INT64, UINT32}, FLOAT64: first_use.keys() & {FLOAT64}}
        return {wide: narrow for wide, narrow in ((INT64, INT32), (FLOAT64, FLOAT32)) if not users[wide]}
    if FLOAT64 in first_use:
        message = "f64 values are computed in f32, since no profile of TOSA has f64"
        ctx.remark(first_use[FLOAT64], message, code=codes.TYPE_NARROWED)
    if options.allows("int64"):
        return {FLOAT64: FLOAT32}
    wide = [(f, name) for f in module.functions() for name, type_ in _signature(f) if _dtype(type_) is INT64]
    if wide:
        names = ", ".join(f"{name} of @{function.attributes['sym_name']}" for function, name in wide)
        message = f"int64 becomes i32, and every value must fit in that: {names}"
        ctx.remark(wide[0][0], message, code=codes.TYPE_NARROWED, help="version=1.1 extensions=int64 keeps 64 bits")
    return {FLOAT64: FLOAT32, INT64: INT32}
