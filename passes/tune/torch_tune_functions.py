"""Functions that IREE computes slowly, in forms that are as exact."""

from __future__ import annotations

from typing import Any

from torchopt.api import (
    Builder,
    Decline,
    Declined,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Tensor,
    dtypes,
    either,
    named,
    pattern,
    rule,
)

# A minimax fit of erf(x) = x P(x^2) / Q(x^2) on [0, 4], highest power first. In f32 it is off by at most 4e-7.
_NUMERATOR = (2.04602065e-06, 2.84845097e-04, 3.772608e-03, 5.27694784e-02, 0.190595075, 1.12837911)
_DENOMINATOR = (3.80477868e-05, 1.16387231e-03, 1.49833132e-02, 0.114183269, 0.502243221, 1.0)
_SATURATES = 4.25  # where the fit is above 1, whatever its rounding


class TorchTuneFunctions(Pass, name="torch-tune-functions"):
    """Compute the error function as one quotient, and keep in floats what is quantized only to be read again."""

    per_function = True

    def run(self, module: Module, ctx: PassContext) -> None:
        ctx.rewrite(module, [gelus, error_functions, whole_numbers])


@pattern("torch.aten.gelu")
def gelus(op: Op, aten: Rewriter) -> Decline | None:
    return aten.decompose(op)


@pattern("torch.aten.erf")
def error_functions(op: Op, aten: Rewriter) -> Decline | None:
    x = aten.wrap(op.self)
    if x.dtype is not dtypes.FLOAT32:
        return Decline("it is not in f32")
    x = x.clamp(-_SATURATES, _SATURATES)
    square = x * x
    aten.replace(op, (x * _polynomial(square, _NUMERATOR) / _polynomial(square, _DENOMINATOR)).clamp(-1.0, 1.0))
    return None


def _polynomial(x: Tensor, coefficients: tuple[float, ...]) -> Tensor:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _through_integers(
    aten: Builder, x: Tensor, zero: float, low: float, high: float, shift: float, a: Any, b: Any
) -> Tensor:
    steps = either(x.round(), x.round() + zero).clamp(low, high)
    return named("integers", named("whole", either(steps, steps - shift)).to(a)).to(b)


@rule(_through_integers, shared=True)
def whole_numbers(
    aten: Builder, result: Tensor, whole: Tensor, integers: Tensor, zero: Any, low: float, high: float, shift: Any
) -> Tensor:
    dtype, numbers = integers.dtype, [low - (shift or 0), high - (shift or 0), zero or 0]
    least = -(2 ** (dtype.bits - 1)) if dtype.signed else 0
    if dtype.kind != "int" or not all(float(n).is_integer() for n in numbers) or whole.dtype is not result.dtype:
        raise Declined("they are not whole numbers that are cast to integers and back")
    if not least <= numbers[0] <= numbers[1] < least + 2**dtype.bits:
        raise Declined("the integers do not hold them all")
    return whole
