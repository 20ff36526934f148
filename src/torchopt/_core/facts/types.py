"""MLIR types as interned Python objects, so that `is` compares them."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping
from functools import cache
from typing import Any

from torchopt._core.facts import dtypes
from torchopt._core.facts.dtypes import DType, dtype_named
from torchopt._core.facts.sizes import Size, Source

Dim = int | None  # None is a size known only at run time
Shape = tuple[Dim, ...]


class Type:
    """Any type. `kind` is a Torch type's mnemonic (`int`, `list`, `tensor`, ...), or `other`."""

    __slots__ = ("kind", "params", "plain", "symbolic", "text", "varies")

    def __init__(self, text: str, kind: str, params: tuple[Type, ...] = ()) -> None:
        self.text = text
        self.kind = kind
        self.params = params
        self.plain = self  # the type as MLIR has it, without symbolic sizes
        self.symbolic: Type | None = None  # this type itself, if it has symbolic sizes
        self.varies = kind == "int"  # whether values of this type differ in a way that sizes describe

    def __repr__(self) -> str:
        return self.text


class RunTimeInt(Type):
    """The type of one `!torch.int`, as a built-in rule gets it."""

    __slots__ = ("size",)

    def __init__(self, size: Size) -> None:
        super().__init__(INT.text, INT.kind)
        self.plain, self.size = INT, size


class TensorType(Type):
    """A Torch tensor type. Rules and decompositions see only `complete` ones.

    `shape` has None for each dynamic size. `sizes` has a `Size` there, if one is known.
    """

    __slots__ = ("__weakref__", "complete", "dtype_or_none", "mutable", "shape_or_none", "sizes")

    def __init__(self, text: str, shape: Shape | None, dtype: DType | None, mutable: bool) -> None:
        super().__init__(text, "tensor")
        self.shape_or_none = shape
        self.dtype_or_none = dtype
        self.mutable = mutable
        self.complete = shape is not None and dtype is not None
        self.sizes: tuple[Any, ...] = shape or ()
        self.varies = self.complete and None in self.sizes

    @property
    def shape(self) -> Shape:
        if self.shape_or_none is None:
            raise ValueError(f"{self.text} has no known rank")
        return self.shape_or_none

    @property
    def dtype(self) -> DType:
        if self.dtype_or_none is None:
            raise ValueError(f"{self.text} has no known dtype")
        return self.dtype_or_none

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return self.shape_or_none is not None and None not in self.shape_or_none

    @property
    def numel(self) -> Dim:
        return product(self.shape)

    def with_shape(self, shape: Iterable[Dim | Size]) -> TensorType:
        return tensor_type(shape, self.dtype_or_none)

    def sized(self, sizes: Iterable[Dim | Size]) -> TensorType:
        """The same type in MLIR, with what `sizes` tells of its dynamic dimensions."""
        if not self.varies:
            return self
        return self.with_shape(new if own is None and type(new) is Size else own for own, new in zip(self.shape, sizes))

    def with_dtype(self, dtype: DType) -> TensorType:
        return tensor_type(self.shape_or_none and self.sizes, dtype)

    def describe(self) -> str:
        """The short form for messages, such as `f32[2, ?]`."""
        dtype = "unk" if self.dtype_or_none is None else self.dtype_or_none.name
        return dtype + ("[*]" if self.shape_or_none is None else format_shape(self.shape_or_none))


_BY_TEXT: dict[str, Type] = {}
_TENSORS: dict[tuple[Any, DType | None, bool], TensorType] = {}
_SOME_DIMENSION = Source(None, 0)  # says only that the size is not negative


@cache
def _sized_types() -> MutableMapping[Any, TensorType]:
    from weakref import WeakValueDictionary  # a size keeps its whole graph alive

    return WeakValueDictionary()


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        if size == 0:
            return 0
        total = None if size is None or total is None else total * size
    return total


def format_shape(shape: Iterable[object]) -> str:
    return "[" + ", ".join(str(size) if isinstance(size, int) else "?" for size in shape) + "]"


def tensor_type(shape: Iterable[Dim | Size] | None, dtype: DType | None, mutable: bool = False) -> TensorType:
    """The value tensor type with this shape and dtype; None stands for unknown."""
    sizes: Any = None if shape is None else tuple(shape)
    key = (sizes, dtype, mutable)
    found = _TENSORS.get(key)
    if found is None and sizes and Size in map(type, sizes):
        if (found := _sized_types().get(key)) is None:
            plain = tensor_type([None if type(size) is Size else size for size in sizes], dtype, mutable)
            found = TensorType(plain.text, plain.shape, dtype, mutable)
            found.plain, found.symbolic = plain, found
            found.sizes = tuple(Size(size.terms, _SOME_DIMENSION) if type(size) is Size else size for size in sizes)
            _sized_types()[key] = found
    elif found is None:
        text = "!torch.tensor" if mutable else "!torch.vtensor"
        if sizes is not None or dtype is not None:
            dims = "*" if sizes is None else "[" + ",".join("?" if s is None else f"{s:d}" for s in sizes) + "]"
            text += f"<{dims},{'unk' if dtype is None else dtype.name}>"
        found = _BY_TEXT[text] = _TENSORS[key] = TensorType(text, sizes, dtype, mutable)
    return found


def parse_type(text: str) -> Type:
    """The type that MLIR prints as `text`."""
    found = _BY_TEXT.get(text)
    if found is None:
        found = _BY_TEXT[text] = _parse(text)
    return found


def container_type(kind: str, *params: Type) -> Type:
    """A `list`, `tuple`, `optional` or `dict` type."""
    return parse_type(f"!torch.{kind}<{', '.join(p.text.removeprefix('!torch.') for p in params)}>")


def _parse(text: str) -> Type:
    if not text.startswith("!torch."):
        return Type(text, "other")
    kind, _, rest = text[len("!torch.") :].partition("<")
    if kind in ("tensor", "vtensor"):
        return _parse_tensor(text, _split_params(rest[:-1]), mutable=kind == "tensor")
    if kind in ("list", "tuple", "optional", "dict", "union"):
        params = (parse_type(p if p.startswith("!") else "!torch." + p) for p in _split_params(rest[:-1]))
        return Type(text, kind, tuple(params))
    return Type(text, kind)


def _parse_tensor(text: str, params: list[str], mutable: bool) -> TensorType:
    if not params:
        return tensor_type(None, None, mutable)
    shape = None if params[0] == "*" else tuple(None if s == "?" else int(s) for s in _split_params(params[0][1:-1]))
    dtype = None if params[1] == "unk" else dtype_named(params[1])
    has_encoding = len(params) > 2
    return TensorType(text, shape, dtype, mutable) if has_encoding else tensor_type(shape, dtype, mutable)


def _split_params(text: str) -> list[str]:
    parts, depth, start, quoted = [], 0, 0, False
    for at, char in enumerate(text):
        if char == '"':
            quoted = not quoted
        elif quoted:
            continue
        elif char in "<[({":
            depth += 1
        elif char in "])}" or (char == ">" and text[at - 1] != "-"):
            depth -= 1
        elif char == "," and not depth:
            parts.append(text[start:at].strip())
            start = at + 1
    return [*parts, text[start:].strip()] if text.strip() else []


def meet(a: TensorType, b: TensorType) -> TensorType | None:
    """All that either type says about one tensor, or None if they contradict each other."""
    if a.dtype_or_none is not None and b.dtype_or_none not in (None, a.dtype_or_none):
        return None
    first, second = a.shape_or_none and a.sizes, b.shape_or_none and b.sizes
    shape = second if first is None else first
    if first is not None and second is not None and first != second:
        if len(first) != len(second) or any(x != y and None not in (x, y) for x, y in zip(a.shape, b.shape)):
            return None
        shape = tuple(y if x is None or type(y) is int else x for x, y in zip(first, second))
    return tensor_type(shape, a.dtype_or_none or b.dtype_or_none)


def join(a: TensorType, b: TensorType) -> TensorType:
    """What holds for a tensor that has one type or the other."""
    first, second = a.shape_or_none, b.shape_or_none
    shape = None
    if first is not None and second is not None and len(first) == len(second):
        shape = tuple(x if x == y else None for x, y in zip(a.sizes, b.sizes))
    return tensor_type(shape, a.dtype_or_none if a.dtype_or_none is b.dtype_or_none else None)


INT = parse_type("!torch.int")
FLOAT = parse_type("!torch.float")
BOOL = parse_type("!torch.bool")
NUMBER = parse_type("!torch.number")
STR = parse_type("!torch.str")
NONE = parse_type("!torch.none")
DEVICE = parse_type("!torch.Device")
UNKNOWN_TENSOR = tensor_type(None, None)
# What holds a run-time scalar of each kind.
SCALAR_DTYPES = {"int": dtypes.INT64, "float": dtypes.FLOAT64, "bool": dtypes.BOOL}
