"""Values that know their builder, so that decompositions read as maths."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchopt._core.analysis.inference import size_of
from torchopt._core.facts import sizes, types
from torchopt._core.facts.conditions import Facts, compare
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.types import Shape, TensorType
from torchopt._core.ir.graph import IRError, Operand, Value

if TYPE_CHECKING:
    from torchopt._core.rewrite.builder import Builder


class Handle:
    __slots__ = ("builder", "value")

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value

    def __bool__(self) -> bool:
        raise RunTimeValue(f"needs a constant where there is a run-time value of type {self.value.type}")

    def __repr__(self) -> str:
        return repr(self.value)


class RunTimeValue(IRError):
    """Python code asked for a value that exists only at run time. A decomposition that does so declines."""


def unwrap(value: Any) -> Operand:
    if isinstance(value, Handle):
        return value.value
    if type(value) in (list, tuple, range):
        return [unwrap(item) for item in value]
    return value


def _binary(name: str, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return self.builder.call(name, *((other, self) if swapped else (self, other)))

    return method


class Tensor(Handle):
    """A tensor value. `x.sum([1])` is `aten.sum(x, [1])`. `==` compares handles: use `x.eq(y)` for elements."""

    __slots__ = ()

    @property
    def type(self) -> TensorType:
        return self.value.tensor_type

    @property
    def shape(self) -> Shape:
        """The static sizes, with None for a dynamic one. See also `size` and `sizes`."""
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return self.type.rank

    def size(self, dim: int) -> Any:
        """An int if the size is static, else a `Scalar`."""
        size = self.shape[dim]
        return self.builder.op("aten.size.int", self, dim % self.rank, types=[types.INT]) if size is None else size

    def sizes(self) -> list[Any]:
        return [self.size(dim) for dim in range(self.rank)]

    def numel(self) -> Any:
        total: Any = 1
        for size in self.sizes():
            total = total * size
        return total

    def to(self, dtype: DType) -> Tensor:
        return self if self.dtype is dtype else self.builder.op("aten.to.dtype", self, dtype)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *arguments, **keywords: self.builder.call("aten." + name, self, *arguments, **keywords)

    __add__ = __radd__ = _binary("aten.add")
    __mul__ = __rmul__ = _binary("aten.mul")
    __sub__ = _binary("aten.sub")
    __rsub__ = _binary("aten.rsub")
    __truediv__ = _binary("aten.div")
    __mod__ = _binary("aten.remainder")
    __pow__ = _binary("aten.pow")
    __rpow__ = _binary("aten.pow", swapped=True)
    __matmul__ = _binary("aten.matmul")
    __and__ = _binary("aten.bitwise_and")
    __or__ = _binary("aten.bitwise_or")
    __xor__ = _binary("aten.bitwise_xor")
    __lt__ = _binary("aten.lt")
    __le__ = _binary("aten.le")
    __gt__ = _binary("aten.gt")
    __ge__ = _binary("aten.ge")

    def __floordiv__(self, other: Any) -> Tensor:
        return self.div(other, rounding_mode="floor")

    def __rtruediv__(self, other: Any) -> Tensor:
        return self.reciprocal() * other

    def __neg__(self) -> Tensor:
        return self.builder.op("aten.neg", self)

    def __invert__(self) -> Tensor:
        return self.builder.op("aten.logical_not" if self.dtype.kind == "bool" else "aten.bitwise_not", self)


def _is_int(value: Any) -> bool:
    return value.value.type is types.INT if isinstance(value, Scalar) else isinstance(value, int)


def _arithmetic(name: str, swapped: bool = False) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if isinstance(other, Tensor):
            return NotImplemented
        return _scalar_op(self.builder, name, *((other, self) if swapped else (self, other)))

    return method


def _scalar_op(builder: Builder, name: str, a: Any, b: Any) -> Any:
    compares = name in ("lt", "gt", "ge", "eq", "ne")
    if _is_int(a) and _is_int(b) and name != "div":
        left, right = size_of(unwrap(a)), size_of(unwrap(b))
        if compares and (answer := Facts().holds(compare(name, left, right))) is not None:
            return answer
        if not compares and right != 0 and type(constant := sizes.ARITHMETIC[name](left, right)) is int:
            return constant
        if b == {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(name):
            return a
        if a == {"add": 0, "mul": 1}.get(name):
            return b
        return builder.op(f"aten.{name}.int", a, b, types=[types.BOOL if compares else types.INT])
    a, b = (x.to_float() if isinstance(x, Scalar) else float(x) for x in (a, b))
    return builder.op(f"aten.{name}.float", a, b, types=[types.BOOL if compares else types.FLOAT])


class Scalar(Handle):
    """An int, float or bool known only at run time, such as a dynamic size. It has Python's arithmetic."""

    __slots__ = ()

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __sub__ = _arithmetic("sub")
    __rsub__ = _arithmetic("sub", swapped=True)
    __truediv__ = _arithmetic("div")
    __rtruediv__ = _arithmetic("div", swapped=True)
    __floordiv__ = _arithmetic("floordiv")
    __rfloordiv__ = _arithmetic("floordiv", swapped=True)
    __lt__ = _arithmetic("lt")
    __gt__ = _arithmetic("gt")
    __ge__ = _arithmetic("ge")
    __le__ = _arithmetic("ge", swapped=True)
    eq = _arithmetic("eq")
    ne = _arithmetic("ne")

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other  # the library lowers `remainder.int` with C's sign rule

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __neg__(self) -> Any:
        return self * -1

    def __index__(self) -> int:
        raise RunTimeValue("needs a static size or a constant where there is a run-time value")

    def __len__(self) -> int:
        raise RunTimeValue("needs a list whose length is known where there is one built at run time")

    def __getitem__(self, index: Any) -> Any:
        return len(self)  # raises, also for a loop over this value

    def to_float(self) -> Scalar:
        if self.value.type is types.FLOAT:
            return self
        return self.builder.op("aten.Float.Scalar", self, types=[types.FLOAT])
