"""Builds `tensor`, `linalg` and `scf` ops. A size is an int if it is static, and else a `Num`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from torchopt._backends.builtin import builtin_tensor
from torchopt._backends.linalg.numbers import INDEX, Num, as_index, equal, number, scalar_type
from torchopt._facts.dtypes import DType
from torchopt._facts.types import Shape, TensorType, Type
from torchopt._ir.graph import Attr, Block, Op, Value
from torchopt._rewrite.builder import Builder
from torchopt._rewrite.decompositions import Declined

Size = Any
# For each axis of an operand, the loop that runs along it, or an affine expression such as "d2 * 2 + d4".
Access = Sequence[int | str]
_DYNAMIC = -(2**63)


class Array(NamedTuple):
    """A builtin tensor."""

    value: Value
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)


class Shared:
    """What the lowerings of one module share."""

    def __init__(self, root: Op, options: dict[str, bool]) -> None:
        self.root = root
        self.finite_only = not options["allow_non_finites"]
        self.use_tm_tensor = options["use_tm_tensor"]
        # Whether a dynamic size is promised never to broadcast, as `torch.export` does promise.
        self.strict_sizes = False
        # Remembering where sizes come from proves many of them equal, which saves run-time checks.
        self.sizes: dict[Value, list[Any]] = {}
        self.measured: dict[tuple[Block, Value, int], Value] = {}
        self.starts: dict[tuple[Any, ...], Array] = {}


def int_array(values: Iterable[Size], element: str = "i64") -> Attr:
    """A dense array attribute, in which a run-time size is marked as dynamic."""
    items = ", ".join(str(_DYNAMIC if type(value) is Num else value) for value in values)
    return Attr(f"array<{element}: {items}>" if items else f"array<{element}>")


def segments(*lengths: int) -> dict[str, Any]:
    return {"operandSegmentSizes": int_array(lengths, "i32")}


def static_shape(sizes: Iterable[Size]) -> Shape:
    return tuple(None if type(size) is Num else size for size in sizes)


def dynamic_values(sizes: Iterable[Size]) -> list[Value]:
    return [size.to(INDEX).value for size in sizes if type(size) is Num]


def axis_of(dim: int, rank: int) -> int:
    if type(dim) is not int:
        raise Declined("the dimension is known only at run time")
    return dim % max(rank, 1)


def replaced(items: Sequence[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]


@cache
def _loop_attributes(accesses: tuple[tuple[int | str, ...], ...], loops: int, reduced: tuple[int, ...]) -> Any:
    names = ", ".join(f"d{loop}" for loop in range(loops))
    maps = (", ".join(f"d{axis}" if type(axis) is int else str(axis) for axis in access) for access in accesses)
    kinds = (f"#linalg.iterator_type<{'reduction' if loop in reduced else 'parallel'}>" for loop in range(loops))
    return {
        "indexing_maps": Attr("[" + ", ".join(f"affine_map<({names}) -> ({text})>" for text in maps) + "]"),
        "iterator_types": Attr(f"[{', '.join(kinds)}]"),
    }


def _type_of(item: Array | Num) -> Type:
    return builtin_tensor(item.shape, item.dtype) if isinstance(item, Array) else scalar_type(item.dtype)


class Emitter:
    """What a lowering builds with. `op` is the Torch op that it replaces."""

    def __init__(self, builder: Builder, op: Op, shared: Shared) -> None:
        self.builder = builder
        self.op = op
        self.shared = shared

    @property
    def result(self) -> TensorType:
        return self.op.results[0].tensor_type

    def number(self, value: Any, dtype: DType = INDEX) -> Num:
        return number(self.builder, value, dtype)

    def require(self, condition: Any, message: str) -> None:
        """Checks at run time what is not known now."""
        if condition is False:
            raise Declined(message)
        if condition is not True:
            name = self.op.name.removeprefix("torch.")
            self.builder.create("cf.assert", [condition.value], (), {"msg": f"{name}: {message}"})

    def require_equal(self, a: Size, b: Size, message: str) -> None:
        self.require(equal(a, b), message)

    def size(self, array: Array, axis: int) -> Size:
        if array.shape[axis] is not None:
            return array.shape[axis]
        if known := self.shared.sizes.get(array.value):
            return Num(self.builder, known[axis], INDEX)
        key = (self.builder._block, array.value, axis % array.rank)
        value = self.shared.measured.get(key)
        if value is None or value.producer is None or value.producer.block is None:
            operands = [array.value, self.number(key[2]).value]
            value = self.shared.measured[key] = self.builder.create("tensor.dim", operands, [scalar_type(INDEX)]).result
        return Num(self.builder, value, INDEX)

    def sizes(self, array: Array) -> list[Size]:
        return [self.size(array, axis) for axis in range(array.rank)]

    def array(self, name: str, operands: list[Value], sizes: Sequence[Size], dtype: DType, *rest: Any) -> Array:
        """An op with one tensor result of these sizes. `rest` is its attributes and its regions."""
        shape = static_shape(sizes)
        known = [size.to(INDEX).value if type(size) is Num else size for size in sizes]
        value = self.builder.create(name, operands, [builtin_tensor(shape, dtype)], *rest).result
        if None in shape:
            self.shared.sizes[value] = known
        return Array(value, shape, dtype)

    def with_sizes(self, array: Array, sizes: Sequence[Size]) -> Array:
        """The same tensor, with more or less static knowledge of its sizes."""
        if static_shape(sizes) == array.shape:
            return array
        if any(a != b and None not in (a, b) for a, b in zip(array.shape, static_shape(sizes), strict=True)):
            raise Declined(f"a result of shape {list(array.shape)} contradicts the op's type")
        return self.array("tensor.cast", [array.value], sizes, array.dtype)

    def empty(self, sizes: Sequence[Size], dtype: DType) -> Array:
        return self._once(sizes, dtype, None, lambda: self.array("tensor.empty", dynamic_values(sizes), sizes, dtype))

    def full(self, sizes: Sequence[Size], value: Any, dtype: DType) -> Array:
        def fill() -> Array:
            filling, output = self.number(value, dtype), self.empty(sizes, dtype)
            return self.structured("linalg.fill", [filling], [output], lambda x, _: x, segments(1, 1))[0]

        return fill() if type(value) is Num else self._once(sizes, dtype, repr(value), fill)

    def _once(self, sizes: Sequence[Size], dtype: DType, filling: str | None, build: Callable[[], Array]) -> Array:
        """Layers repeat, and reusing their static starting tensors is cheaper than leaving the copies to `cse`."""
        if Num in map(type, sizes):
            return build()
        key = (self.builder._block, tuple(sizes), dtype, filling)
        found = self.shared.starts.get(key)
        if found is None or found.value.producer is None or found.value.producer.block is None:
            found = self.shared.starts[key] = build()
        return found

    def region(self, like: Sequence[Array | Num | DType], terminator: str, build: Callable[..., Any]) -> Block:
        """A block that ends with what `build` returns. It has an argument like each item, or of each dtype."""
        block = Block(scalar_type(item) if isinstance(item, DType) else _type_of(item) for item in like)
        with self.builder.inside(block):
            results = build(*map(self.rebound, like, block.arguments))
            results = [results] if isinstance(results, Array | Num) else results
            self.builder.create(terminator, [result.value for result in results])
        return block

    def rebound(self, like: Array | Num | DType, value: Value) -> Any:
        """`value`, which has the type and the sizes of `like`."""
        if not isinstance(like, Array):
            return Num(self.builder, value, like if isinstance(like, DType) else like.dtype)
        if known := self.shared.sizes.get(like.value):
            self.shared.sizes[value] = known
        return like._replace(value=value)

    def structured(
        self,
        name: str,
        inputs: Sequence[Array | Num],
        outputs: Sequence[Array],
        body: Callable[..., Any],
        attributes: dict[str, Any],
    ) -> list[Array]:
        """An op that writes to `outputs`. `body` takes an element of each operand and returns each output's."""

        def converted(*elements: Num) -> list[Num]:
            results = body(*elements)
            results = results if isinstance(results, list | tuple) else [results]
            return [self.number(result, output.dtype) for result, output in zip(results, outputs, strict=True)]

        operands = [*inputs, *outputs]
        block = self.region([operand.dtype for operand in operands], "linalg.yield", converted)
        return self.updating(name, operands, outputs, attributes, block)

    def updating(
        self, name: str, operands: Sequence[Any], outputs: Sequence[Any], attributes: dict[str, Any], *blocks: Block
    ) -> list[Any]:
        """An op whose results are like `outputs`."""
        types = list(map(_type_of, outputs))
        op = self.builder.create(name, [operand.value for operand in operands], types, attributes, blocks)
        return list(map(self.rebound, outputs, op.results))

    def generic(
        self,
        inputs: Sequence[tuple[Array, Access]],
        outputs: Sequence[tuple[Array, Access]],
        body: Callable[..., Any],
        reduced: Sequence[int] = (),
    ) -> list[Array]:
        """A `linalg.generic`. Its loops are those along the first output, and the `reduced` ones."""
        accesses = tuple(tuple(access) for _, access in (*inputs, *outputs))
        loops = len(reduced) + sum(type(axis) is int for axis in accesses[-1])
        attributes = _loop_attributes(accesses, loops, tuple(reduced)) | segments(len(inputs), len(outputs))
        return self.structured("linalg.generic", [x for x, _ in inputs], [x for x, _ in outputs], body, attributes)

    def compute(
        self, sizes: Sequence[Size], dtype: DType, inputs: Sequence[tuple[Array, Access]], body: Callable[..., Any]
    ) -> Array:
        """A new tensor whose elements `body` computes from an element of each input."""
        output = (self.empty(sizes, dtype), range(len(sizes)))
        return self.generic(inputs, [output], lambda *elements: body(*elements[:-1]))[0]

    def generate(self, sizes: Sequence[Size], dtype: DType, element: Callable[[list[Num]], Any]) -> Array:
        """A new tensor whose elements are a function of their position."""
        return self.compute(sizes, dtype, [], lambda: element(self.position(len(sizes))))

    def convert(self, array: Array, dtype: DType) -> Array:
        if array.dtype is dtype:
            return array
        return self.compute(self.sizes(array), dtype, [(array, range(array.rank))], lambda x: x)

    def index(self, loop: int) -> Num:
        value = self.builder.create("linalg.index", (), [scalar_type(INDEX)], {"dim": loop}).result
        return Num(self.builder, value, INDEX)

    def position(self, rank: int) -> list[Num]:
        return [self.index(loop) for loop in range(rank)]

    def extract(self, array: Array, position: Sequence[Size]) -> Num:
        operands = [array.value, *(self.number(index).value for index in position)]
        value = self.builder.create("tensor.extract", operands, [scalar_type(array.dtype)]).result
        return Num(self.builder, value, array.dtype)

    def insert(self, element: Num, array: Array, position: Sequence[Size]) -> Array:
        return self.updating("tensor.insert", [element, array, *map(self.number, position)], [array], {})[0]

    def slice(self, array: Array, starts: list[Size], sizes: list[Size], steps: list[Size] | None = None) -> Array:
        if _is_empty_window(array, starts, sizes):
            return self.empty(sizes, array.dtype)
        values, attributes = _window([1], starts, sizes, steps)
        return self.array("tensor.extract_slice", [array.value, *values], sizes, array.dtype, attributes)

    def insert_slice(self, part: Array, whole: Array, starts: list[Size], steps: list[Size] | None = None) -> Array:
        if _is_empty_window(whole, starts, part.shape):
            return whole
        values, attributes = _window([1, 1], starts, self.sizes(part), steps)
        operands = [part.value, whole.value, *values]
        return self.array("tensor.insert_slice", operands, self.sizes(whole), whole.dtype, attributes)

    def loop(self, trips: Size, carried: Sequence[Any], body: Callable[..., Any]) -> list[Any]:
        """An `scf.for` from 0. `body(index, *carried)` returns the next carried values."""
        bounds = [self.number(0), self.number(trips), self.number(1)]
        return self.updating(
            "scf.for", [*bounds, *carried], carried, {}, self.region([INDEX, *carried], "scf.yield", body)
        )


def _is_empty_window(array: Array, starts: list[Size], sizes: Sequence[Size]) -> bool:
    """The verifier rejects a window that starts at the end, though that only means that it is empty."""
    return 0 in sizes or any(start == size for start, size in zip(starts, array.shape))


def _window(tensors: list[int], starts: list[Size], sizes: list[Size], steps: list[Size] | None) -> Any:
    lists = {"offsets": starts, "sizes": sizes, "strides": steps or [1] * len(sizes)}
    values = [dynamic_values(map(as_index, items)) for items in lists.values()]
    attributes = {f"static_{name}": int_array(items) for name, items in lists.items()}
    return [value for group in values for value in group], attributes | segments(*tensors, *map(len, values))
