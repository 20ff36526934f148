"""Determinants and matrix factorizations."""

from __future__ import annotations

from torchopt._facts.dtypes import INT32, real_of
from torchopt._facts.sizes import smaller
from torchopt._facts.types import TensorType, tensor_type
from torchopt._rules.choices import rule
from torchopt._rules.common import Shape, at_least, unified
from torchopt._rules.registry import TypeConflict

Results = tuple[TensorType, ...]


def _square(x: TensorType) -> Shape:
    shape = at_least(x, 2)
    return shape[:-2] + 2 * unified(shape[-2:-1], shape[-1:], "the matrix must be square, but it is {} by {}")


@rule("linalg_det det")
def determinant(x: TensorType) -> TensorType:
    return x.with_shape(_square(x)[:-2])


@rule("_linalg_det")
def determinant_and_factors(x: TensorType) -> Results:
    return determinant(x), x.with_shape(_square(x)), tensor_type(_square(x)[:-1], INT32)


@rule("linalg_slogdet slogdet")
def sign_and_logarithm(x: TensorType) -> Results:
    return determinant(x), determinant(x).with_dtype(real_of(x.dtype))


@rule("linalg_qr")
def qr(x: TensorType, mode: str) -> Results:
    if mode not in ("reduced", "complete", "r"):
        raise TypeConflict(f"the mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    *batch, rows, columns = at_least(x, 2)
    inner = rows if mode == "complete" else smaller(rows, columns)
    return x.with_shape([0] if mode == "r" else (*batch, rows, inner)), x.with_shape((*batch, inner, columns))
