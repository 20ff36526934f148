"""Primitives on complex tensors, rewritten into primitives on their real and imaginary parts.

Only `complex`, `real` and `imag` then touch a complex tensor, and these cancel between one op and the next. So a
program whose inputs and results are real needs no complex type in its target.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.schemas import find_schema, short_name
from torchopt._core.facts.types import TensorType
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Op, Value
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.handles import Scalar, Tensor
from torchopt._core.rewrite.rewriter import Rewriter


class _Parts(NamedTuple):
    real: Tensor
    imag: Tensor

    def each(self, function: Callable[[Tensor], Tensor]) -> _Parts:
        return _Parts(function(self.real), function(self.imag))


def splits(op: Op) -> bool:
    """Whether `split` is the way to lower this op."""
    name = short_name(op.name)
    if name in _PROJECTIONS:
        source = op.operands[0]
        return not _is_complex(source) or (source.producer is not None and source.producer.name == "torch.aten.complex")
    return name in _RULES and any(map(_is_complex, op.results + op.inputs()))


def split(op: Op, rewriter: Rewriter) -> None:
    """Replaces the op. Raises `Declined`."""
    rewrite = _Rewrite(op, rewriter)
    name, arguments = short_name(op.name), rewriter.wrap(op.operands)
    result = _RULES[name](rewrite, *arguments)
    rewriter.replace(op, rewriter.complex(*result) if isinstance(result, _Parts) else result)


def _is_complex(value: Value) -> bool:
    return "complex" in value.type.text and isinstance(value.type, TensorType) and value.type.complete


class _Rewrite:
    def __init__(self, op: Op, aten: Rewriter) -> None:
        self.op = op
        self.aten = aten
        # The dtype of the parts: the result's, or else the widest among the complex operands.
        found = [v.tensor_type.dtype for v in op.results if _is_complex(v)]
        found = found or [v.tensor_type.dtype for v in op.inputs() if isinstance(v.type, TensorType)]
        self.dtype: DType = dtypes.real_of(max(found, key=lambda dtype: (dtype.category, dtype.bits)))

    def real(self, x: Any) -> Tensor:
        if isinstance(x, Tensor):
            return x.to(self.dtype)
        return self.aten.full([], x, dtype=self.dtype) if isinstance(x, Scalar) else self.aten.constant(x, self.dtype)

    def parts(self, x: Any) -> _Parts:
        if _is_real(x):
            x = self.real(x)
            return _Parts(x, self.aten.full(x.sizes(), 0, dtype=self.dtype))
        producer = x.value.producer
        if producer is None or producer.name != "torch.aten.complex":
            return _Parts(self.aten.real(x), self.aten.imag(x)).each(self.real)
        real, imag = self.aten.wrap(producer.operands)
        if real.shape != imag.shape:
            real, imag = real * self.aten.ones_like(imag), imag * self.aten.ones_like(real)
        return _Parts(real, imag).each(self.real)

    def again(self, *operands: Any) -> Tensor:
        """The same op on real operands."""
        schema = find_schema(self.op.name)
        names = [parameter.name for parameter in schema.parameters] if schema else [""] * len(operands)
        real_operands = [self.dtype if name == "dtype" else operand for name, operand in zip(names, operands)]
        return self.aten.op(self.op.name, *real_operands, types=[self.op.result.tensor_type.with_dtype(self.dtype)])


def _is_real(x: Any) -> bool:
    return not (isinstance(x, Tensor) and x.dtype.is_complex)


def _where(condition: Tensor, chosen: Tensor | float, other: Tensor) -> Tensor:
    aten = condition.builder
    return aten.where(condition, chosen if isinstance(chosen, Tensor) else aten.constant(chosen, other.dtype), other)


def _linear(*data: int, numbers: tuple[int, ...] = ()) -> Callable[..., _Parts]:
    """An op that treats both parts alike. `data` are the positions of its tensors; `numbers` of its real values."""

    def rule(rewrite: _Rewrite, *operands: Any) -> _Parts:
        both: list[Any] = []
        for at, operand in enumerate(operands):
            if at in data and isinstance(operand, list):
                both.append([list(side) for side in zip(*map(rewrite.parts, operand))])
            elif at in data:
                both.append(rewrite.parts(operand))
            else:
                both.append((operand, 0 if at in numbers else operand))
        return _Parts(*(rewrite.again(*side) for side in zip(*both)))

    return rule


def _scatter_reduce(rewrite: _Rewrite, *operands: Any) -> _Parts:
    if operands[4] != "sum":
        raise Declined("complex numbers can be scattered only with the reduction 'sum'")
    return _linear(0, 3)(rewrite, *operands)


def _convert(rewrite: _Rewrite, x: Tensor, *_: Any) -> Any:
    wanted = rewrite.op.result.tensor_type.dtype
    if wanted is dtypes.BOOL:
        return _differs(rewrite, x, 0)
    return rewrite.parts(x) if wanted.is_complex else rewrite.parts(x).real.to(wanted)


def _literal(rewrite: _Rewrite) -> _Parts:
    type_ = rewrite.op.result.tensor_type
    data = literals.read_bytes(literals.native_attribute(rewrite.op, rewrite.aten._context), type_)
    if data is None:
        raise Declined("its data is elided")
    numbers = [n for (n,) in struct.iter_unpack({16: "<e", 32: "<f", 64: "<d"}[rewrite.dtype.bits], data)]
    shape = [size or 0 for size in type_.shape]
    return _Parts(*(rewrite.aten.constant(numbers[first::2], rewrite.dtype, shape) for first in (0, 1)))


def _product(a: _Parts, b: _Parts, times: Callable[[Tensor, Tensor], Tensor] = Tensor.__mul__) -> _Parts:
    return _Parts(times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real))


def _multiply(rewrite: _Rewrite, a: Any, b: Any) -> _Parts:
    a, b = (b, a) if _is_real(a) else (a, b)
    if _is_real(b):
        return rewrite.parts(a).each(lambda part: part * rewrite.real(b))
    return _product(rewrite.parts(a), rewrite.parts(b))


def _matrix_product(rewrite: _Rewrite, a: Tensor, b: Tensor) -> _Parts:
    return _product(rewrite.parts(a), rewrite.parts(b), rewrite.again)


def _convolution(rewrite: _Rewrite, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> _Parts:
    result = _product(rewrite.parts(x), rewrite.parts(weight), lambda a, b: rewrite.again(a, b, None, *options))
    if bias is None:
        return result
    offset = rewrite.parts(bias.view([bias.size(0)] + [1] * (x.rank - 2)))
    return _Parts(result.real + offset.real, result.imag + offset.imag)


def _quotient(a: _Parts, b: _Parts) -> _Parts:
    """Smith's method: dividing through by the divisor's larger part keeps its square from overflowing."""
    wide = b.real.abs() >= b.imag.abs()
    large, small = _where(wide, b.real, b.imag), _where(wide, b.imag, b.real)
    first, second = _where(wide, a.real, a.imag), _where(wide, a.imag, a.real)
    ratio = _where(large.eq(0), 0.0, small / large)
    divisor = large + small * ratio
    imag = (second - first * ratio) / divisor
    return _Parts((first + second * ratio) / divisor, _where(wide, imag, -imag))


def _divide(rewrite: _Rewrite, a: Any, b: Any, rounding: str | None = None) -> _Parts:
    if rounding is not None:
        raise Declined("a complex quotient cannot be rounded")
    if _is_real(b):
        return rewrite.parts(a).each(lambda part: part / rewrite.real(b))
    return _quotient(rewrite.parts(a), rewrite.parts(b))


def _inverse(z: _Parts) -> _Parts:
    aten = z.real.builder
    return _quotient(_Parts(aten.constant(1.0, z.real.dtype), aten.constant(0.0, z.real.dtype)), z)


def _magnitude(z: _Parts) -> Tensor:
    return z.real.hypot(z.imag)


def _polar(magnitude: Tensor, angle: Tensor) -> _Parts:
    return _Parts(magnitude * angle.cos(), _where(angle.eq(0), angle, magnitude * angle.sin()))


def _exp(z: _Parts) -> _Parts:
    return _polar(z.real.exp(), z.imag)


def _expm1(z: _Parts) -> _Parts:
    half_sine = (z.imag * 0.5).sin()
    return _Parts(z.real.expm1() * z.imag.cos() - half_sine * half_sine * 2, _exp(z).imag)


def _log(z: _Parts) -> _Parts:
    return _Parts(_magnitude(z).log(), z.imag.atan2(z.real))


def _log1p(z: _Parts) -> _Parts:
    far = _log(_Parts(z.real + 1, z.imag))
    near = (z.real * (z.real + 2) + z.imag * z.imag).log1p() * 0.5
    return _Parts(_where(z.real.abs() + z.imag.abs() < 0.5, near, far.real), far.imag)


def _sqrt(z: _Parts) -> _Parts:
    large = (_magnitude(z) * 0.5 + z.real.abs() * 0.5).sqrt()
    small = _where(large.eq(0), 0.0, z.imag.abs() / (large * 2))
    right = z.real >= 0
    imag, below = _where(right, small, large), (z.imag < 0) | (z.imag.reciprocal() < 0)  # -0.0 is below the cut
    return _Parts(_where(right, large, small), _where(below, -imag, imag))


def _sin(z: _Parts) -> _Parts:
    return _Parts(z.real.sin() * z.imag.cosh(), z.real.cos() * z.imag.sinh())


def _cos(z: _Parts) -> _Parts:
    return _Parts(z.real.cos() * z.imag.cosh(), -z.real.sin() * z.imag.sinh())


def _tanh(z: _Parts) -> _Parts:
    # Past this bound the result is 1 or -1 to the last bit, and the square below could overflow.
    bounded = z.real.clamp(-40, 40)
    sinh, cos = bounded.sinh(), z.imag.cos()
    return _Parts(sinh * bounded.cosh(), z.imag.sin() * cos).each(lambda part: part / (sinh * sinh + cos * cos))


def _sigmoid(z: _Parts) -> _Parts:
    decay = _exp(z.each(Tensor.__neg__))
    return _inverse(_Parts(decay.real + 1, decay.imag))


def _power(rewrite: _Rewrite, base: Any, exponent: Any) -> _Parts:
    z = rewrite.parts(base)
    if isinstance(exponent, int | float) and exponent in (0, 1, 2, 3):
        result = z if exponent else rewrite.parts(rewrite.aten.ones_like(z.real))
        for _ in range(1, int(exponent)):
            result = _product(result, z)
        return result
    w = rewrite.parts(exponent)
    result = _exp(_product(w, _log(z)))
    vanishes = z.real.eq(0) & z.imag.eq(0) & (w.real > 0)
    return result.each(lambda part: _where(vanishes, 0.0, part))


def _product_along(rewrite: _Rewrite, x: Tensor, dim: int, keepdim: bool, dtype: int | None) -> _Parts:
    z = rewrite.parts(x)
    angle = z.imag.atan2(z.real).sum([dim] if x.rank else None, keepdim)
    return _polar(rewrite.again(_magnitude(z), dim, keepdim, None), angle)


def _differs(rewrite: _Rewrite, a: Any, b: Any) -> Tensor:
    first, second = rewrite.parts(a), rewrite.parts(b)
    return first.real.ne(second.real) | first.imag.ne(second.imag)


def _logical(rewrite: _Rewrite, *operands: Tensor) -> Tensor:
    return rewrite.aten.op(rewrite.op.name, *(x.to(dtypes.BOOL) for x in operands))


def _unary(function: Callable[[_Parts], Any]) -> Callable[..., Any]:
    return lambda rewrite, x: function(rewrite.parts(x))


_PROJECTIONS = ("aten.real", "aten.imag")
_UNARY = {
    "real": lambda z: z.real, "imag": lambda z: z.imag,
    "abs": _magnitude, "reciprocal": _inverse, "exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p,
    "sqrt": _sqrt, "rsqrt": lambda z: _inverse(_sqrt(z)), "sin": _sin, "cos": _cos, "tanh": _tanh, "sigmoid": _sigmoid,
}  # fmt: skip
_GROUPS: list[tuple[str, Callable[..., Any]]] = [
    ("view permute transpose.int unsqueeze squeeze.dim broadcast_to slice.Tensor flip cat", _linear(0)),
    ("gather index_select neg sum.dim_IntList cumsum", _linear(0)),
    ("add.Tensor sub.Tensor slice_scatter", _linear(0, 1)),
    ("add.Scalar sub.Scalar rsub.Scalar", _linear(0, numbers=(1,))),
    ("constant_pad_nd", _linear(0, numbers=(2,))),
    ("full", _linear(numbers=(1,))),
    ("where.self", _linear(1, 2)),
    ("scatter.src", _linear(0, 3)),
    ("scatter_reduce.two", _scatter_reduce),
    ("to.dtype", _convert),
    ("mul.Tensor mul.Scalar", _multiply),
    ("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", _divide),
    ("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", _power),
    ("mm bmm", _matrix_product),
    ("convolution", _convolution),
    ("prod.dim_int", _product_along),
    ("ne.Tensor ne.Scalar", _differs),
    ("eq.Tensor eq.Scalar", lambda rewrite, a, b: ~_differs(rewrite, a, b)),
    ("logical_and logical_or logical_xor logical_not", _logical),
]
_RULES: dict[str, Callable[..., Any]] = {
    **{f"aten.{name}": rule for names, rule in _GROUPS for name in names.split()},
    **{f"aten.{name}": _unary(function) for name, function in _UNARY.items()},
    "tensor_static_info_cast": _linear(0),
    "aten.size.int": lambda rewrite, x, dim: rewrite.parts(x).real.size(dim),
    "vtensor.literal": _literal,
}
