"""What all families share: operands that may be unknown, arithmetic on sizes and broadcasting."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from torchopt._core.facts import dtypes, sizes
from torchopt._core.facts.choices import NeedsValue, unknown
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.errors import TypeConflict, Undecidable
from torchopt._core.facts.sizes import Dim, Size, Source, product, read_from
from torchopt._core.facts.types import TensorType, Type, format_shape

# A constant, or the type of a value known only at run time.
Int = int | Size | Type
Flag = bool | Type
Number = float | Type
Ints = Sequence[Int]
Shape = tuple[Dim, ...]


def known(value: Any) -> Dim:
    """The value of an int operand."""
    return value if isinstance(value, int | Size) else getattr(value, "size", None) or read_from(Source(None, None))


def numel(x: TensorType) -> Dim:
    return product(x.sizes)


def constant(value: Any) -> Any:
    """An operand without whose value the result's rank or dtype is unknown."""
    if isinstance(value, Type):
        raise NeedsValue(value)
    return value


def flag(value: Flag | None) -> bool:
    if isinstance(value, Type):
        raise NeedsValue(value, (False, True))
    return bool(value)


def axis(dim: Int, rank: int) -> int:
    """`dim` counted from the front. As in PyTorch, a tensor of rank 0 has the dimensions -1 and 0."""
    count = rank or 1
    if not isinstance(dim, int):
        raise NeedsValue(dim, range(count))
    if not -count <= dim < count:
        raise TypeConflict(f"dimension {dim} is out of range: it must be between {-count} and {count - 1}")
    return dim % count


def axes(dims: Ints, rank: int) -> list[int]:
    found: list[int] = []
    for dim in dims:
        if (index := axis(dim, rank)) in found:
            raise TypeConflict(f"dimension {index} appears twice in {format_shape(dims)}")
        found.append(index)
    return found


def size_of(value: Int | None) -> Dim:
    if isinstance(value, int) and value < 0:
        raise TypeConflict(f"a size cannot be negative, but one is {value}")
    return known(value)


def shape_of(values: Ints) -> Shape:
    return tuple(map(size_of, values))


def positive(value: Int, what: str) -> Dim:
    if isinstance(value, int) and value <= 0:
        raise TypeConflict(f"{what} must be positive, not {value}")
    return known(value)


def quotient(size: Dim, divisor: Dim, what: str) -> Dim:
    """An exact division."""
    if divisor == 0:
        return unknown()
    if isinstance(size, int) and isinstance(divisor, int) and size % divisor:
        raise TypeConflict(f"{what} is {size}, which is not a multiple of {divisor}")
    return size // divisor


def differ(a: Dim, b: Dim) -> bool:
    """True only if the sizes are provably different."""
    return a != b and isinstance(a, int) and isinstance(b, int)


def unified(a: Shape, b: Shape, problem: str = "the shapes {} and {} must be equal") -> Shape:
    """All that is known about two shapes that must be equal."""
    if a == b:
        return a
    if len(a) != len(b) or any(map(differ, a, b)):
        raise TypeConflict(problem.format(format_shape(a), format_shape(b)))
    return tuple(y if isinstance(y, int) else x for x, y in zip(a, b))


def ranked(x: TensorType, *ranks: int, what: str = "the input") -> Shape:
    """The shape of a tensor that must have one of these ranks."""
    if x.rank not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise TypeConflict(f"{what} must have rank {wanted}, but its shape is {format_shape(x.sizes)}")
    return x.sizes


def at_least(x: TensorType, rank: int, what: str = "the input") -> Shape:
    if x.rank < rank:
        raise TypeConflict(f"{what} must have rank {rank} or more, but its shape is {format_shape(x.sizes)}")
    return x.sizes


def broadcast(a: Shape, b: Shape) -> Shape:
    if a == b or not b:
        return a
    if any(differ(x, y) and 1 not in (x, y) for x, y in zip(reversed(a), reversed(b))):
        raise TypeConflict(f"cannot broadcast {format_shape(a)} with {format_shape(b)}")
    return sizes.broadcast_shapes(a, b)


def broadcast_all(operands: Iterable[Any]) -> Shape:
    """The shape that the tensors among the operands broadcast to."""
    shape: Shape = ()
    for operand in operands:
        if type(operand) is TensorType:
            shape = broadcast(shape, operand.sizes) if shape else operand.sizes
    return shape


def expanded_to(source: Shape, target: Shape) -> Shape:
    """`target`, with what follows from the fact that `source` expands to it."""
    extra = len(target) - len(source)
    if extra < 0 or any(size != 1 and differ(size, wanted) for size, wanted in zip(source, target[extra:])):
        raise TypeConflict(f"cannot expand {format_shape(source)} to {format_shape(target)}")
    return target[:extra] + tuple(w if s == 1 or isinstance(s, Size) else s for s, w in zip(source, target[extra:]))


def floating(dtype: DType) -> DType:
    return dtypes.FLOAT32 if dtype.is_integral else dtype


def dtype_of(code: Int | None, default: DType | None = None) -> DType:
    """The dtype that a `dtype` operand names, or `default` if the operand is None."""
    if code is None and default is not None:
        return default
    if constant(code) not in dtypes.BY_CODE:
        raise Undecidable(f"the dtype with number {code} is not supported")
    return dtypes.BY_CODE[constant(code)]


def same_dtype(first: TensorType, *others: TensorType | None) -> DType:
    """The dtype of operands that are not promoted."""
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise TypeConflict(f"the operands must have the same dtype, but they are {first.dtype} and {other.dtype}")
    return first.dtype
