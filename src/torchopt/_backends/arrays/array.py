"""A builtin tensor with its PyTorch dtype and symbolic sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torchopt._core.facts.conditions import Condition
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Dim, Size, Source, product, read_from
from torchopt._core.facts.types import Shape
from torchopt._core.ir.graph import Value

if TYPE_CHECKING:
    from torchopt._backends.arrays.emitter import Emitter

_INT = frozenset([int])


def static_shape(shape: Sequence[Dim | None]) -> Shape:
    return tuple([size if type(size) is int else None for size in shape])


def _binary(kind: str, swapped: bool = False) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Array:
        return self.emitter.binary(kind, other, self) if swapped else self.emitter.binary(kind, self, other)

    return method


def _compare(kind: str) -> Callable[[Array, Any], Array]:
    return lambda self, other: self.emitter.compare(kind, self, other)


class Array:
    """Operators broadcast but never promote: a number or `Size` takes the dtype of the array beside it.

    An array whose elements all equal `splat` has no `value`; it becomes a constant where an op needs one.
    """

    __slots__ = ("condition", "dtype", "emitter", "is_element", "largest", "shape", "splat", "value")

    def __init__(
        self, emitter: Emitter, value: Value | None, shape: Sequence[Dim], dtype: DType, splat: Any = None
    ) -> None:
        self.emitter = emitter
        self.value = value
        self.shape = tuple(shape)
        self.dtype = dtype
        self.splat = splat
        self.is_element = False  # set for what a `map` reads from a tensor of higher rank
        self.largest: int | None = None  # set for counts, which lie between 0 and this
        self.condition: Condition | None = None  # set for a bool that compares sizes

    def counting_to(self, largest: int | None) -> Array:
        """Records that this array counts something, which proves the range checks that `torch.export` adds."""
        self.largest = largest
        return self

    def as_size(self, known: Size | None = None) -> Size:
        """This i64 of rank 0, which equals `known` if that is given."""
        return read_from(Source(self, None), known, None if self.largest is None else (0, self.largest))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Dim:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return _INT.issuperset(map(type, self.shape))

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    def to(self, dtype: DType) -> Array:
        return self.emitter.convert(self, dtype)

    def apply(self, kind: str) -> Array:
        return self.emitter.unary(kind, self)

    def reshape(self, shape: Sequence[Dim]) -> Array:
        return self.emitter.reshape(self, shape)

    def unsqueeze(self, dim: int) -> Array:
        return self.reshape((*self.shape[:dim], 1, *self.shape[dim:]))

    def squeeze(self, dim: int) -> Array:
        return self.reshape(replaced(self.shape, dim))

    def along(self, dim: int, rank: int) -> Array:
        """This vector with rank `rank`, lying along `dim`."""
        return self.reshape(replaced([1] * rank, dim, self.shape[0]))

    def permute(self, order: Sequence[int]) -> Array:
        return self.emitter.permute(self, order)

    def move(self, source: int, destination: int) -> Array:
        order = [dim for dim in range(self.rank) if dim != source]
        order.insert(destination % self.rank, source)
        return self.permute(order)

    def broadcast(self, shape: Sequence[Dim]) -> Array:
        return self.emitter.broadcast(self, shape)

    def narrow(self, dim: int, start: Dim, length: Dim, step: Dim = 1) -> Array:
        return self.emitter.narrow(self, dim, start, length, step)

    def pad(self, dim: int, before: Dim, after: Dim, fill: Any = 0) -> Array:
        return self.emitter.pad(self, replaced([(0, 0)] * self.rank, dim, (before, after)), fill)

    def where(self, chosen: Any, otherwise: Any) -> Array:
        return self.emitter.select(self, chosen, otherwise)

    def is_nan(self) -> Array:
        return self.ne(self)

    def __neg__(self) -> Array:
        return self.apply("neg")

    def __abs__(self) -> Array:
        return self.apply("abs")

    def __invert__(self) -> Array:
        return self.apply("not")

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__ = _binary("sub")
    __rsub__ = _binary("sub", swapped=True)
    __truediv__ = _binary("div")  # integers round toward zero
    __rtruediv__ = _binary("div", swapped=True)
    __and__ = _binary("and")
    __or__ = _binary("or")
    __xor__ = _binary("xor")
    fmod = _binary("rem")
    minimum = _binary("min")
    maximum = _binary("max")
    __lt__ = _compare("lt")
    __le__ = _compare("le")
    __gt__ = _compare("gt")
    __ge__ = _compare("ge")
    eq = _compare("eq")
    ne = _compare("ne")
