"""Linear layers, without the bias, which `_parameters` adds."""

from __future__ import annotations

from torchopt.api import LITERAL, Builder, Declined, Tensor, either, rule

from ..optimize.torch_simplify_movement import PERMUTE, order_of


def _product(aten: Builder, x: Tensor, matrix: Tensor) -> Tensor:
    return either(x.mm(matrix), x @ matrix)


@rule(_product)
def linear(aten: Builder, x: Tensor, matrix: Tensor) -> Tensor:
    if matrix.rank != 2 or not matrix.dtype.is_float:
        raise Declined("its second operand is no matrix of floats")
    if (transposed := PERMUTE.match(matrix)) and order_of(matrix) == [1, 0]:
        return x.linear(transposed.x)
    if not _is_weight(matrix):
        raise Declined("its second operand is neither transposed nor a weight")
    return x.linear(matrix.transpose(0, 1))


def _is_weight(tensor: Tensor) -> bool:
    """A literal, even one whose data is elided, or a cast or a dequantized one."""
    op = tensor.value.producer
    while op is not None and op.name != LITERAL and (inputs := op.inputs()):
        if any(x.producer is None or x.producer.name != LITERAL for x in inputs[1:]):
            return False
        op = inputs[0].producer
    return op is not None and op.name == LITERAL
