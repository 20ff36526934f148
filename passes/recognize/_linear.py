"""Linear layers, without the bias, which `_parameters` adds."""

from __future__ import annotations

from torchopt.api import Builder, Declined, Tensor, either, is_constant, rule

from ..optimize.torch_simplify_movement import PERMUTE, order_of


def _product(aten: Builder, x: Tensor, matrix: Tensor) -> Tensor:
    return either(x.mm(matrix), x @ matrix)


@rule(_product)
def linear(aten: Builder, x: Tensor, matrix: Tensor) -> Tensor:
    if matrix.rank != 2 or not matrix.dtype.is_float:
        raise Declined("its second operand is no matrix of floats")
    if (transposed := PERMUTE.match(matrix)) and order_of(matrix) == [1, 0]:
        return x.linear(transposed.x)
    if not is_constant(matrix.value):
        raise Declined("its second operand is neither transposed nor a weight")
    return x.linear(matrix.transpose(0, 1))
