"""Matrix products and their relatives, determinants and factorizations."""

from __future__ import annotations

from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import INT32, DType, real_of
from torchopt._core.facts.errors import TypeConflict
from torchopt._core.facts.promotion import result_type
from torchopt._core.facts.sizes import Dim, smaller
from torchopt._core.facts.types import TensorType, format_shape, tensor_type
from torchopt._ops.rules.common import (
    Flag,
    Int,
    Ints,
    Shape,
    at_least,
    axes,
    axis,
    broadcast,
    differ,
    dtype_of,
    expanded_to,
    flag,
    ranked,
    same_dtype,
    unified,
)


def product_dtype(a: TensorType, b: TensorType) -> DType:
    """Products do not promote. The library fuses quantized ones, which accumulate in 32 bits."""
    return dtypes.QINT32 if a.dtype.kind == b.dtype.kind == "quant" else same_dtype(a, b)


def _product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or differ(a[-1], b[-2] if len(b) > 1 else b[0]):
        problem = "inner sizes differ" if a and b else "both must have rank 1 or more"
        raise TypeConflict(f"cannot multiply {format_shape(a)} by {format_shape(b)}: {problem}")
    return broadcast(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _ranked_product(a: TensorType, first_rank: int, b: TensorType, second_rank: int) -> Shape:
    first, second = ranked(a, first_rank, what="the first operand"), ranked(b, second_rank, what="the second operand")
    return _product_shape(first, second)


def matmul(a: TensorType, b: TensorType) -> TensorType:
    return tensor_type(_product_shape(a.sizes, b.sizes), product_dtype(a, b))


def mm(a: TensorType, b: TensorType) -> TensorType:
    return tensor_type(_ranked_product(a, 2, b, 2), product_dtype(a, b))


def int_mm(a: TensorType, b: TensorType) -> TensorType:
    return tensor_type(_ranked_product(a, 2, b, 2), dtypes.INT32)


def scaled_mm(a: TensorType, b: TensorType, *rest: Any) -> TensorType:
    out_dtype = rest[4] if len(rest) == 6 else rest[7]
    return tensor_type(_ranked_product(a, 2, b, 2), dtype_of(out_dtype, a.dtype))


def bmm(a: TensorType, b: TensorType) -> TensorType:
    if a.rank == b.rank == 3 and differ(a.sizes[0], b.sizes[0]):
        raise TypeConflict(f"cannot multiply {format_shape(a.sizes)} by {format_shape(b.sizes)}: batch sizes differ")
    matrix = _ranked_product(a, 3, b, 3)[1:]
    return tensor_type(unified(a.sizes[:1], b.sizes[:1]) + matrix, product_dtype(a, b))


def mv(a: TensorType, b: TensorType) -> TensorType:
    return tensor_type(_ranked_product(a, 2, b, 1), product_dtype(a, b))


def dot(a: TensorType, b: TensorType) -> TensorType:
    return tensor_type(_ranked_product(a, 1, b, 1), product_dtype(a, b))


def outer(a: TensorType, b: TensorType) -> TensorType:
    return tensor_type(ranked(a, 1) + ranked(b, 1), result_type(a, b))


def _plus(addend: TensorType, product: TensorType) -> TensorType:
    return product.with_shape(expanded_to(addend.sizes, product.sizes))


def addmm(addend: TensorType, a: TensorType, b: TensorType, *_: Any) -> TensorType:
    return _plus(addend, mm(a, b))


def addmv(addend: TensorType, a: TensorType, b: TensorType, *_: Any) -> TensorType:
    return _plus(addend, mv(a, b))


def baddbmm(addend: TensorType, a: TensorType, b: TensorType, *_: Any) -> TensorType:
    return _plus(addend, bmm(a, b))


def addbmm(addend: TensorType, a: TensorType, b: TensorType, *_: Any) -> TensorType:
    batched = bmm(a, b)
    return _plus(addend, batched.with_shape(batched.sizes[1:]))


def linear(x: TensorType, weight: TensorType, bias: TensorType | None) -> TensorType:
    found = matmul(x, weight.with_shape(ranked(weight, 1, 2, what="the weight")[::-1]))
    return found if bias is None else found.with_shape(broadcast(found.sizes, bias.sizes))


def bilinear(first: TensorType, second: TensorType, weight: TensorType, bias: TensorType | None) -> TensorType:
    batch = unified(at_least(first, 1)[:-1], at_least(second, 1)[:-1], "the batch sizes {} and {} differ")
    return tensor_type((*batch, ranked(weight, 3, what="the weight")[0]), same_dtype(first, second, weight, bias))


def trilinear(a: TensorType, b: TensorType, c: TensorType, *rest: Any) -> TensorType:
    rank = a.rank + len(rest[0])
    shape: Shape = ()
    for x, added in zip((a, b, c), rest):
        sizes = list(x.sizes)
        for index in sorted(axes(added, rank)):
            sizes.insert(index, 1)
        shape = broadcast(shape, tuple(sizes))
    absent = set.intersection(*(set(axes(added, rank)) for added in rest[:3]))
    shape = tuple(0 if index in absent else size for index, size in enumerate(shape))
    summed = axes(rest[3], rank)
    return tensor_type([size for index, size in enumerate(shape) if index not in summed], result_type(a, b, c))


def cross(a: TensorType, b: TensorType, dim: Int) -> TensorType:
    shape = broadcast(at_least(a, 1), b.sizes)
    at = axis(dim, len(shape))
    return tensor_type(unified(shape, (*shape[:at], 3, *shape[at + 1 :])), same_dtype(a, b))


def einsum(equation: str, tensors: list[TensorType], _path: Ints | None) -> TensorType:
    inputs, arrow, output = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(tensors):
        raise TypeConflict(f"the equation {equation!r} has {len(terms)} operands, but {len(tensors)} are given")
    sizes: dict[str, Shape] = {".": ()}
    for term, x in zip(terms, tensors):
        hidden = x.rank - len(term.replace(".", ""))
        if hidden < 0 or term.count(".") > 1 or (hidden and "." not in term):
            raise TypeConflict(f"the subscripts {term!r} of {equation!r} do not fit {format_shape(x.sizes)}")
        at = 0
        for label in term:
            width = hidden if label == "." else 1
            sizes[label] = broadcast(sizes.get(label, ()), x.sizes[at : at + width])
            at += width
    if not arrow:
        output = "." + "".join(sorted(label for label in sizes if label != "." and inputs.count(label) == 1))
    if not set(output) <= set(sizes):
        raise TypeConflict(f"the result of {equation!r} has a subscript that no operand has")
    dtype = result_type(*tensors)
    # A subscript of one operand alone is reduced with `sum`, which widens integers.
    alone = [label for label in sizes if label not in output and sum(label in term for term in terms) == 1]
    if dtype.is_integral and any(size != 1 or len(terms) == 1 for label in alone for size in sizes[label]):
        dtype = dtypes.INT64
    return tensor_type([size for label in output for size in sizes[label]], dtype)


def attention(query: TensorType, key: TensorType, value: TensorType, *rest: Any) -> TensorType:
    queries, keys, values = (
        at_least(query, 2, "the query"),
        at_least(key, 2, "the key"),
        at_least(value, 2, "the value"),
    )
    _product_shape(queries[-2:], keys[:-3:-1])
    grouped: Flag = rest[-1]
    heads: tuple[Dim, ...] = (1,)
    batch = queries[:-2]
    for shape in (keys, values):
        batch = broadcast(batch, shape[:-3] + heads if flag(grouped) else shape[:-2])
    return tensor_type((*batch, queries[-2], values[-1]), same_dtype(query, key, value))


Results = tuple[TensorType, ...]


def _square(x: TensorType) -> Shape:
    shape = at_least(x, 2)
    return shape[:-2] + 2 * unified(shape[-2:-1], shape[-1:], "the matrix must be square, but it is {} by {}")


def determinant(x: TensorType) -> TensorType:
    return x.with_shape(_square(x)[:-2])


def determinant_and_factors(x: TensorType) -> Results:
    return determinant(x), x.with_shape(_square(x)), tensor_type(_square(x)[:-1], INT32)


def sign_and_logarithm(x: TensorType) -> Results:
    return determinant(x), determinant(x).with_dtype(real_of(x.dtype))


def qr(x: TensorType, mode: str) -> Results:
    if mode not in ("reduced", "complete", "r"):
        raise TypeConflict(f"the mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    *batch, rows, columns = at_least(x, 2)
    inner = rows if mode == "complete" else smaller(rows, columns)
    return x.with_shape([0] if mode == "r" else (*batch, rows, inner)), x.with_shape((*batch, inner, columns))
