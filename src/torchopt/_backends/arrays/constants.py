"""Turns Torch literals into the target's constants."""

from __future__ import annotations

from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._core.facts.dtypes import BOOL
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Op
from torchopt._core.ir.weight_store import reader_of


def read_literal(emit: Emitter, literal: Op, attributes: dict[Op, Any]) -> Array | None:
    """None if the literal must stay for the library. `attributes` remembers the data that was converted."""
    type_ = literal.result.tensor_type
    shape: Any = type_.shape
    if type_.numel == 0:
        return emit.full(shape, 0, type_.dtype)
    if literal not in attributes:
        attributes[literal] = _convert(emit, literal)
    found = attributes[literal]
    if isinstance(found, int | float):
        return emit.full(shape, found, type_.dtype)
    if isinstance(found, list):
        return emit.constant(found, shape, type_.dtype)
    return None if found is None else emit.emit_constant(found, shape, type_.dtype)


def _convert(emit: Emitter, literal: Op) -> Any:
    """The one value that fills the literal, or an attribute of the builtin type, or its values, or None."""
    type_, context = literal.result.tensor_type, emit.builder._context
    attribute = literals.native_attribute(literal, context)
    is_uniform = type_.numel == 1 or literals.is_splat(attribute)
    if is_uniform and (values := literals.read_values(attribute, type_.with_shape([1]))):
        return values[0]
    if emit.stored(type_.dtype) is not type_.dtype:
        return literals.read_values(attribute, type_)
    wanted = emit.type_of(type_.shape, type_.dtype).text
    needs_inlining = (type_.dtype is BOOL or not emit.takes_resources) and literals.is_resource(attribute)
    if str(attribute.type) == wanted and not needs_inlining:
        return attribute
    stays_aside = not needs_inlining and literals.is_resource(attribute) and reader_of(attribute)
    data = None if stays_aside else literals.read_bytes(attribute, type_)
    if data is None:
        # Only the library can give a resource another type and keep its name, by which its data is found later.
        return attribute if str(attribute.type) == wanted else None
    return list(data) if type_.dtype is BOOL else literals.bytes_attribute(data, wanted, context)
