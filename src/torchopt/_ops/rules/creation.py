"""Ops that make a tensor from sizes and numbers, random ones included, and `item`, which goes the other way."""

from __future__ import annotations

import math
from typing import Any

from torchopt._compat.releases import arange_truncates_bounds
from torchopt._core.facts import dtypes, types
from torchopt._core.facts.choices import unknown
from torchopt._core.facts.dtypes import FLOAT32, FLOAT64, INT64, DType
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.promotion import result_type, scalar_dtype
from torchopt._core.facts.shapes import (
    range_length,
)
from torchopt._core.facts.sizes import Dim
from torchopt._core.facts.types import TensorType, Type, tensor_type
from torchopt._ops.rules.common import (
    Flag,
    Int,
    Ints,
    Number,
    Shape,
    dtype_of,
    known,
    ranked,
    shape_of,
    size_of,
    unified,
)


def _chosen_or_inferred(dtype: Int | None, *numbers: Any) -> DType:
    return result_type(*numbers) if dtype is None else dtype_of(dtype)


def filled(sizes: Ints, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type(shape_of(sizes), dtype_of(dtype, FLOAT32))


def filled_with_extra(sizes: Ints, _extra: Any, dtype: Int | None, *_: Any) -> TensorType:
    return filled(sizes, dtype)


def full(sizes: Ints, value: Number, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type(shape_of(sizes), _chosen_or_inferred(dtype, value))


def like(x: TensorType, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type(x.sizes, dtype_of(dtype, x.dtype))


def full_like(x: TensorType, _value: Number, dtype: Int | None, *_: Any) -> TensorType:
    return like(x, dtype)


def new(x: TensorType, sizes: Ints, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type(shape_of(sizes), dtype_of(dtype, x.dtype))


def new_with_extra(x: TensorType, sizes: Ints, _extra: Any, dtype: Int | None, *_: Any) -> TensorType:
    return new(x, sizes, dtype)


def scalar_tensor(_value: Number, dtype: Int | None, *_: Any) -> TensorType:
    return filled([], dtype)


def number_to_tensor(value: Number) -> TensorType:
    dtype = scalar_dtype(value)
    return tensor_type((), FLOAT64 if dtype is FLOAT32 else dtype)


def from_data(data: Any, dtype: Int | None, *_: Any) -> TensorType:
    numbers: list[Any] = []

    def measure(item: Any) -> Shape:
        if not isinstance(item, list):
            numbers.append(item)
            return ()
        inner = [measure(part) for part in item] or [()]
        for shape in inner:
            unified(inner[0], shape, "the rows of the data have the different shapes {} and {}")
        return (len(item), *inner[0])

    shape = measure(data)
    return tensor_type(shape, _chosen_or_inferred(dtype, *(numbers or [0.0])))


def item(x: TensorType) -> Type:
    if any(size not in (1, None) for size in x.shape):
        raise TypeConflict(f"only a tensor with one element can become a number, not {x.describe()}")
    return {"float": types.FLOAT, "int": types.INT, "bool": types.INT}.get(x.dtype.kind, types.NUMBER)


def _range_length(start: Number, end: Number, step: Number) -> Dim:
    if isinstance(start, Type) or isinstance(end, Type) or isinstance(step, Type):
        is_whole = all(isinstance(x, int) or getattr(x, "kind", "") == "int" for x in (start, end, step))
        return range_length(known(start), known(end), known(step)) if is_whole and step != 0 else unknown()
    if not all(map(math.isfinite, (start, end, step))) or step == 0 or (end - start) * step < 0:
        raise TypeConflict(f"there is no range from {start} to {end} in steps of {step}")
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return range_length(start, end, step)
    return math.ceil((end - start) / step)


def arange(start: Number, end: Number, step: Number, dtype: Int | None, *_: Any) -> TensorType:
    found = _chosen_or_inferred(dtype, *sorted((start, end, step), key=lambda x: x is types.NUMBER), 0)
    if found is INT64 and arange_truncates_bounds():
        start, end, step = (int(x) if isinstance(x, float) and math.isfinite(x) else x for x in (start, end, step))
    return tensor_type([_range_length(start, end, step)], found)


def arange_from(start: Number, end: Number, dtype: Int | None, *_: Any) -> TensorType:
    return arange(start, end, 1, dtype)


def arange_to(end: Number, dtype: Int | None, *_: Any) -> TensorType:
    return arange(0, end, 1, dtype)


def iota(length: Int, _start: Int, _step: Int, dtype: Int, *_: Any) -> TensorType:
    return filled([length], dtype)


def linspace(start: Number, end: Number, steps: Int, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type([size_of(steps)], _chosen_or_inferred(dtype, 0.0, start, end))


def logspace(start: Number, end: Number, steps: Int, _base: Number, dtype: Int | None, *_: Any) -> TensorType:
    return linspace(start, end, steps, dtype)


def eye(size: Int, dtype: Int | None, *_: Any) -> TensorType:
    return filled([size, size], dtype)


def eye_rectangular(rows: Int, columns: Int, dtype: Int | None, *_: Any) -> TensorType:
    return filled([rows, columns], dtype)


def window(length: Int, dtype: Int | None, *_: Any) -> TensorType:
    return filled([length], dtype)


def periodic_window(length: Int, _periodic: Flag, dtype: Int | None, *_: Any) -> TensorType:
    return filled([length], dtype)


def _lower_triangle(rows: Dim, columns: Dim, offset: Int) -> Dim:
    if not (isinstance(rows, int) and isinstance(columns, int) and isinstance(offset, int)):
        return unknown()

    def triangle(side: int) -> int:
        return side * (side + 1) // 2 if side > 0 else 0

    corner = rows + offset
    return triangle(corner) - triangle(offset) - triangle(corner - columns) + triangle(offset - columns)


def tril_indices(rows: Int, columns: Int, offset: Int, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type([2, _lower_triangle(size_of(rows), size_of(columns), offset)], dtype_of(dtype, INT64))


def triu_indices(rows: Int, columns: Int, offset: Int, dtype: Int | None, *_: Any) -> TensorType:
    return tril_indices(columns, rows, -offset if isinstance(offset, int) else offset, dtype)


def random_like(x: TensorType, *_: Any) -> TensorType:
    return like(x, None)


def randint(_high: Int, sizes: Ints, dtype: Int | None, *_: Any) -> TensorType:
    return tensor_type(shape_of(sizes), dtype_of(dtype, INT64))


def randint_from(_low: Int, high: Int, sizes: Ints, dtype: Int | None, *_: Any) -> TensorType:
    return randint(high, sizes, dtype)


def randperm(length: Int, dtype: Int | None, *_: Any) -> TensorType:
    return randint(length, [length], dtype)


def multinomial(x: TensorType, samples: Int, *_: Any) -> TensorType:
    return tensor_type((*ranked(x, 1, 2)[:-1], size_of(samples)), dtypes.INT64)
