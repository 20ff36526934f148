"""The array language. Each operation here settles the trivial cases, then asks the target's `emit_` method."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from torchopt._backends.arrays import sequences
from torchopt._backends.arrays.array import Array, static_shape
from torchopt._backends.arrays.interface import Padding, TargetOps
from torchopt._backends.builtin import builtin_tensor, element_text
from torchopt._core.facts import dtypes
from torchopt._core.facts.conditions import Condition, Facts, compare
from torchopt._core.facts.dtypes import BOOL, INT64, DType, widened
from torchopt._core.facts.shapes import replaced
from torchopt._core.facts.sizes import Atom, Dim, Size, Source, bounds, broadcast_shapes, product, read_from
from torchopt._core.facts.types import Type
from torchopt._core.ir.graph import Attr, Block, Op, Value, exact_key
from torchopt._core.ir.literals import dense_attribute, round_to
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.decompositions import Declined

_T = TypeVar("_T")
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_, "or": operator.or_}
_NEUTRAL_ON_THE_RIGHT = {"sub": 0, "mul": 1, "div": 1}


def int_array(values: Sequence[Any]) -> Attr:
    return Attr(f"array<i64: {', '.join(map(str, values))}>" if len(values) else "array<i64>")


def _stored(value: Any, dtype: DType) -> Any:
    if dtype.is_complex:
        return value
    return round_to(0 if dtype.kind == "int" and not math.isfinite(value) else value, dtype)


class Emitter(TargetOps):
    builder: Builder

    def __init__(self, allow_non_finites: bool) -> None:
        self.allow_non_finites = allow_non_finites
        self._constants: dict[Hashable, Any] = {}
        self.facts = Facts(self._is_behind)
        self.subject = ""  # the op that is being lowered, for the messages of assertions
        self.outer: dict[Block, Block] = {}  # for the blocks that are being built, and have no op yet
        self.assumed: list[tuple[Block, Condition]] = []  # what a function relies on, and the target cannot check
        self.draws = 0  # the random ops so far

    def insert_with(self, builder: Builder) -> None:
        self.builder, block = builder, builder._block
        while block.parent is not None and block.parent.name != "func.func" and block.parent.block is not None:
            block = block.parent.block
        self._entry = block

    # Assertions

    def holds(self, relation: str, a: Dim, b: Dim) -> bool | None:
        if type(a) is int and type(b) is int:
            return getattr(operator, relation)(a, b)
        return self.facts.holds(compare(relation, a, b))

    def expect(self, relation: str, a: Dim, b: Dim, message: str) -> None:
        """What PyTorch checks of the sizes of an op's operands."""
        answer = self.holds(relation, a, b)
        if answer is False and type(a) is int and type(b) is int:
            raise Declined(message)
        if not answer:
            self.require(compare(relation, a, b), f"{self.subject}: {message}")

    def check(self, build: Callable[[], Array], message: str) -> None:
        """What PyTorch checks of an op's data. It costs nothing on a target without assertions."""
        if self.has_assertions and not (holds := build()).splat:
            self.emit_assertion(holds, f"{self.subject}: {message}")

    def require(self, condition: bool | Condition | Array, message: str, *, for_good: bool = False) -> None:
        """Checks a fact, unless it is known already, and knows it from here on.

        A target without assertions only assumes it. `for_good` says that the lowering that asks will not be taken back.
        """
        fact = condition.condition if isinstance(condition, Array) else condition
        if (
            fact is True
            or getattr(condition, "splat", False)
            or (isinstance(fact, Condition) and self.facts.holds(fact))
        ):
            return
        if self.has_assertions:
            held = self.decide(condition) if isinstance(condition, Condition) else condition
            self.emit_assertion(self.array(held, BOOL), message)
        block, checks = self.builder._block, self.builder._created[-1:] if self.has_assertions else ()
        if isinstance(fact, Condition):
            if block is self._entry and not self.has_assertions:
                self.assumed.append((block, fact))
            self.facts.learn(fact, None if for_good and block is self._entry else (block, checks))

    def decide(self, condition: Condition) -> Array:
        """A bool of rank 0, which is a constant if the answer is known."""
        if (answer := self.facts.holds(condition)) is not None:
            return self.array(answer, BOOL)
        found = self.compare(condition.relation, self.array(condition.left, self.size_dtype), condition.right)
        found.condition = condition
        return found

    def _is_behind(self, scope: tuple[Block, Sequence[Op]]) -> bool:
        """Whether a check that was made in this block still stands, and runs before the ops that are built now."""
        checked_in, checks = scope
        block: Block | None = self.builder._block
        while block is not None and block is not checked_in:
            block = block.parent.block if block.parent else self.outer.get(block)
        return block is not None and all(check.block is not None for check in checks)

    def simplified(self, x: Array) -> Array:
        """`x`, with what assertions have told about its sizes."""
        shape = tuple(map(self.facts.simplify, x.shape))
        return x if shape == x.shape else self.assume(x, shape).counting_to(x.largest)

    # Ops and values

    def stored(self, dtype: DType) -> DType:
        """The dtype that holds values of `dtype` on this target."""
        return dtype

    def type_of(self, shape: Sequence[Dim | None], dtype: DType) -> Type:
        return builtin_tensor(static_shape(shape), self.stored(dtype), self.keeps_unsigned)

    def wrap(self, value: Value, shape: Sequence[Dim | None], dtype: DType) -> Array:
        """`value` as an array. A size of None is new, and equal to no other."""
        array = Array(self, value, shape, dtype)  # type: ignore[arg-type]
        if not array.is_static:
            array.shape = tuple(
                size
                if isinstance(size, int) or (size and size.source and size.source.dim is not None)
                else read_from(Source(array, dim), size)
                for dim, size in enumerate(shape)
            )
        return array

    def op(
        self,
        name: str,
        operands: Sequence[Array | Value],
        shape: Sequence[Dim | None],
        dtype: DType,
        attributes: dict[str, Any] | None = None,
        regions: Sequence[Block] = (),
    ) -> Array:
        created = self.builder.create(name, self.values(operands), [self.type_of(shape, dtype)], attributes, regions)
        return self.wrap(created.results[0], shape, dtype)

    def op_like(
        self,
        name: str,
        operands: Sequence[Array],
        results: Sequence[Array],
        attributes: dict[str, Any] | None,
        regions: Sequence[Block],
    ) -> list[Array]:
        """An op with several results, which have the shapes and dtypes of `results`."""
        types = [self.type_of(x.shape, x.dtype) for x in results]
        created = self.builder.create(name, self.values(operands), types, attributes, regions)
        return [self.wrap(value, x.shape, x.dtype) for value, x in zip(created.results, results)]

    def region(self, arguments: Sequence[Array], body: Callable[..., Sequence[Array]]) -> Block:
        """A block that takes arrays like `arguments` and yields what `body` makes of them."""
        with self.inside(Block([self.type_of(x.shape, x.dtype) for x in arguments])) as block:
            results = body(*(self.wrap(value, x.shape, x.dtype) for value, x in zip(block.arguments, arguments)))
            self.builder.create(self.terminator, self.values(results))
        return block

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Builds into a block whose op comes afterwards."""
        builder = self.builder
        self.outer[block], before = builder._block, builder._before
        builder._block, builder._before = block, None
        try:
            yield block
        finally:
            builder._block, builder._before = self.outer.pop(block), before

    def values(self, operands: Sequence[Array | Value]) -> list[Value]:
        return [self.value_of(x) if isinstance(x, Array) else x for x in operands]

    def value_of(self, x: Array) -> Value:
        if x.value is not None:
            return x.value
        if x.is_static:
            return self.value_of(self.constant([x.splat], x.shape, x.dtype))
        return self.value_of(self.emit_broadcast(self.constant([x.splat], [1] * x.rank, x.dtype), x.shape))

    def result_value(self, x: Array) -> Value:
        """The value of an array that leaves the array language."""
        return self.value_of(x)

    def constant(self, values: Sequence[Any], shape: Sequence[Any], dtype: DType) -> Array:
        def build() -> Array:
            attribute = dense_attribute(values, shape, dtype, element_text(dtype, self.keeps_unsigned))
            return self.emit_constant(attribute, shape, dtype)

        return self.once((exact_key(values), tuple(shape), dtype), build)

    def once(self, key: Hashable, build: Callable[[], _T]) -> _T:
        """A constant, which is built only the first time that a function needs it, at the function's start."""
        found = self._constants.get((self._entry, key))
        if found is None:
            # A builder of its own, because the constant outlives a lowering that is taken back.
            outer, self.builder = self.builder, Builder(None, self._entry, self.builder.loc, self._entry.first)
            try:
                found = self._constants[self._entry, key] = build()
            finally:
                self.builder = outer
        return found

    def full(self, shape: Sequence[Dim], fill: Any, dtype: DType) -> Array:
        """`fill` is a number, a `Size` or an array."""
        if isinstance(fill, Size):
            fill = self.evaluate(fill)
        if isinstance(fill, Array):
            return fill.to(dtype).broadcast(shape)
        return Array(self, None, shape, dtype, _stored(fill, dtype))

    def array(self, value: Any, dtype: DType) -> Array:
        return value.to(dtype) if isinstance(value, Array) else self.full((), value, dtype)

    def assume(self, x: Array, shape: Sequence[Dim | None]) -> Array:
        """`x`, whose sizes are known to equal `shape`, with the type of that shape."""
        if static_shape(shape) == static_shape(x.shape) and x.value is not None:
            return self.wrap(x.value, shape, x.dtype)
        if x.value is None and None not in shape:
            return self.full(shape, x.splat, x.dtype)  # type: ignore[arg-type]
        return self.emit_retype(x, shape)

    def evaluate(self, size: Size) -> Array:
        if size.source is not None:
            return size.source.holder if size.source.dim is None else self.emit_size(*size.source)
        total = self.array(size.terms.get((), 0), self.size_dtype)
        for atoms, factor in size.terms.items():
            if atoms:
                term = self.array(factor, self.size_dtype)
                for atom in atoms:
                    term = self._evaluate_atom(atom) * term
                total = term if total.splat == 0 else term + total
        return total

    def _evaluate_atom(self, atom: Atom) -> Array:
        if atom.kind == "read":
            return self.evaluate(Size({(atom,): 1}, atom.operands[0]))
        a, b = (self.array(operand, self.size_dtype) for operand in atom.operands)
        if atom.kind == "broadcast":
            return a.eq(1).where(b, a)
        if atom.kind != "floordiv":
            return self.binary(atom.kind, a, b)
        dividend, divisor = atom.operands
        if not self.holds("ne", divisor, 0):  # an assertion names the cause; the division must not trap first
            b = b.eq(0).where(1, b)
        if not self.holds("ge", divisor, 0):
            return self.floor_divide(a, b)
        # Only ops that XLA's shape refinement folds.
        return (a if self.holds("ge", dividend, 0) else (a < 0).where(a - b + 1, a)) / b

    def extreme(self, kind: str, dtype: DType) -> Any:
        """The value that a `max` or `min` starts from."""
        if dtype is BOOL:
            return kind == "min"
        if dtype.is_float:
            largest = {"f16": 65504.0, "bf16": 3.3895313892515355e38, "f32": 3.4028234663852886e38}
            limit = math.inf if self.allow_non_finites else largest.get(dtype.name, 1.7976931348623157e308)
            return limit if kind == "min" else -limit
        lowest = -(1 << (dtype.bits - 1)) if dtype.signed else 0
        return lowest + (1 << dtype.bits) - 1 if kind == "min" else lowest

    # Elementwise

    def map(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function`, which works on each element alone. A target may fuse all that it does into one op."""
        return function(*operands)

    def map_again(self, fused: Op, inputs: list[Value], shape: Sequence[Dim], dtype: DType) -> Array | None:
        """The one op that a `map` made, for inputs of other sizes that broadcast alike. None to `map` anew."""
        return None

    def convert(self, x: Array, dtype: DType) -> Array:
        if x.dtype is dtype:
            return x
        if x.value is None or x.is_empty:
            return self.full(x.shape, 0 if x.is_empty else x.splat, dtype)
        if x.dtype.is_float and widened(dtype) is not dtype:
            x = x.to(dtypes.FLOAT32)  # as PyTorch does, and few targets convert between two narrow floats
        if dtype is BOOL:
            return x.ne(0)
        if dtype is dtypes.FLOAT8_E4M3FN:  # PyTorch saturates, where the targets give NaN
            x = self.map(lambda value: value.to(dtypes.FLOAT32).maximum(-448).minimum(448), x)
        return self.emit_convert(x, dtype).counting_to(1 if x.dtype is BOOL and dtype is INT64 else None)

    def unary(self, kind: str, x: Array) -> Array:
        return x if x.is_empty else self.emit_unary(kind, x)

    def binary(self, kind: str, left: Any, right: Any) -> Array:
        a, b = self._alike(left, right)
        shape = broadcast_shapes(a.shape, b.shape)
        if 0 in shape:
            return self.full(shape, 0, a.dtype)
        if a.value is None and b.value is None and kind in _FOLDS:
            return self.full(shape, _FOLDS[kind](a.splat, b.splat), a.dtype)
        neutral = 0 if kind == "add" and not a.dtype.is_float else _NEUTRAL_ON_THE_RIGHT.get(kind)
        if b.value is None and b.splat == neutral and a.shape == shape:
            return a
        return self.emit_binary(_ON_BOOLS.get(kind, kind) if a.dtype is BOOL else kind, a, b, shape)

    def compare(self, kind: str, left: Any, right: Any) -> Array:
        a, b = self._alike(left, right)
        shape = broadcast_shapes(a.shape, b.shape)
        if a.value is None and b.value is None:
            return self.full(shape, getattr(operator, kind)(a.splat, b.splat), BOOL)
        return self.full(shape, False, BOOL) if 0 in shape else self.emit_compare(kind, a, b, shape)

    def select(self, condition: Array, chosen: Any, otherwise: Any) -> Array:
        a, b = self._alike(chosen, otherwise)
        shape = broadcast_shapes(a.shape, b.shape, condition.shape)
        if condition.value is None or 0 in shape:
            return (a if condition.splat else b).broadcast(shape)
        return self.emit_select(condition, a, b, shape)

    def _alike(self, a: Any, b: Any) -> tuple[Array, Array]:
        dtype = a.dtype if isinstance(a, Array) else b.dtype
        return self.array(a, dtype), self.array(b, dtype)

    def clamp(self, x: Array, low: Array | None, high: Array | None) -> Array:
        x = x if low is None else x.maximum(low)
        return x if high is None else x.minimum(high)

    def truncate(self, x: Array) -> Array:
        return (x < 0).where(x.apply("ceil"), x.apply("floor"))

    def floor_divide(self, a: Array, b: Array) -> Array:
        """Python's `//` on integers."""
        quotient = a / b
        if not a.dtype.signed:
            return quotient
        return quotient - ((quotient * b).ne(a) & ((a < 0) ^ (b < 0))).to(a.dtype)

    def divide_precisely(self, a: Array, b: Array) -> Array:
        """A float division whose result is about to be rounded or compared."""
        return a / b

    # Movement

    def reshape(self, x: Array, shape: Sequence[Dim]) -> Array:
        if x.shape == tuple(shape):
            return x
        if x.value is None or 0 in shape:
            return self.full(shape, x.splat if x.value is None else 0, x.dtype)
        return self.emit_reshape(x, shape).counting_to(x.largest)

    def permute(self, x: Array, order: Sequence[int]) -> Array:
        shape = [x.shape[dim] for dim in order]
        moved = [dim for dim in order if x.shape[dim] != 1]
        if list(order) == sorted(order) or x.value is None or x.is_empty or (moved == sorted(moved) and x.is_static):
            return x.reshape(shape)
        return self.emit_permute(x, order, shape)

    def broadcast(self, x: Array, shape: Sequence[Dim]) -> Array:
        own = [1] * (len(shape) - x.rank) + list(x.shape)
        shape = list(shape)
        for dim, have in enumerate(own):
            if type(have) is int and have != 1:
                self.expect("eq", shape[dim], have, "the sizes do not broadcast")
                shape[dim] = have
        if x.value is None or 0 in shape:
            return self.full(shape, x.splat if x.value is None else 0, x.dtype)
        return x.reshape(shape) if own == shape else self.emit_broadcast(x, shape).counting_to(x.largest)

    def unbroadcast(self, x: Array) -> Array:
        """The array that `x` was broadcast from, if the target remembers one."""
        return x

    def narrow(self, x: Array, dim: int, start: Dim, length: Dim, step: Dim = 1) -> Array:
        """`length` elements along `dim`, which are all in range."""
        if (start, length, step) == (0, x.shape[dim], 1):
            return x
        shape = replaced(x.shape, dim, length)
        if x.value is None or 0 in shape:
            return self.full(shape, x.splat if x.value is None else 0, x.dtype)
        return self.emit_narrow(x, dim, start, length, 1 if length == 1 else step).counting_to(x.largest)

    def concat(self, parts: Sequence[Array], dim: int) -> Array:
        others = [next((n for n in sizes if type(n) is int), sizes[0]) for sizes in zip(*(x.shape for x in parts))]
        shape = replaced(others, dim, sum(x.shape[dim] for x in parts))
        if 0 in shape:
            return self.full(shape, 0, parts[0].dtype)
        for x in parts:
            for size, other in zip(replaced(x.shape, dim), replaced(others, dim)):
                self.expect("eq", size, other, "the sizes differ outside the joined dimension")
        parts = [self.assume(x, replaced(others, dim, x.shape[dim])) for x in parts if not x.is_empty]
        return parts[0] if len(parts) == 1 else self.emit_concat(parts, dim, shape)

    def reverse(self, x: Array, dims: Sequence[int]) -> Array:
        dims = [dim for dim in dims if x.shape[dim] != 1]
        return self.emit_reverse(x, dims) if dims and x.value is not None and not x.is_empty else x

    def pad(self, x: Array, padding: Padding, fill: Any = 0) -> Array:
        """No amount is negative."""
        shape = [size + before + after if before or after else size for size, (before, after) in zip(x.shape, padding)]
        if shape == list(x.shape):
            return x
        if x.is_empty:
            return self.full(shape, fill, x.dtype)
        if self.has_dynamic_padding or all(type(amount) is int for pair in padding for amount in pair):
            return self.emit_pad(x, padding, self.array(fill, x.dtype), shape)
        for dim, amounts in enumerate(padding):
            before, after = (self.full(replaced(x.shape, dim, amount), fill, x.dtype) for amount in amounts)
            x = self.concat([before, x, after], dim)
        return x

    def dilate(self, x: Array, dim: int, step: int, fill: Any) -> Array:
        """Puts `step - 1` times `fill` between neighbours along `dim`."""
        if step == 1 or x.shape[dim] == 1:
            return x
        spread = x.unsqueeze(dim + 1).pad(dim + 1, 0, step - 1, fill)
        spread = spread.reshape(replaced(x.shape, dim, x.shape[dim] * step))
        return spread.narrow(dim, 0, (x.shape[dim] - 1) * step + 1)

    def overwrite(self, x: Array, dim: int, start: Dim, source: Array) -> Array:
        """`x` with `source` in place of the elements from `start` on."""
        end = start + source.shape[dim]
        if not (isinstance(start, int) and isinstance(end, int)):
            return self.overwrite_every(x, dim, start, 1, source)
        return self.assume(
            self.concat([x.narrow(dim, 0, start), source, x.narrow(dim, end, x.shape[dim] - end)], dim), x.shape
        )

    def overwrite_every(self, x: Array, dim: int, start: Dim, step: Dim, source: Array) -> Array:
        offset = self.iota(x.shape[dim], dtypes.INT32) - start
        index = offset / step
        if source.shape[dim] == 1:
            return offset.eq(0).along(dim, x.rank).where(source, x)
        written = (offset >= 0) & (index < source.shape[dim])
        if step != 1:
            written = written & (index * step).eq(offset)
        if not isinstance(source.shape[dim], int) and self.has_empty_tensors:
            source = source.pad(dim, 0, 1)  # so that there is an element to read
        return written.along(dim, x.rank).where(self.take(source, dim, written.where(index, 0)), x)

    def iota(self, length: Dim, dtype: DType) -> Array:
        return self.full([length], 0, dtype) if length in (0, 1) else self.emit_iota(length, dtype)

    # Reductions and loops

    def reduce(self, kind: str, x: Array, dims: Sequence[int], keep: bool) -> Array:
        """`kind` is `add`, `mul`, `max` or `min`."""
        kind = _ON_BOOLS[kind] if x.dtype is BOOL else kind
        shape = [1 if dim in dims else size for dim, size in enumerate(x.shape) if keep or dim not in dims]
        if x.is_empty:
            return self.full(shape, self.identity(kind, x.dtype), x.dtype)
        if x.value is None and x.is_static and kind == "add" and x.dtype.is_integral:
            return self.full(shape, x.splat * product(x.shape[dim] for dim in dims), x.dtype)
        if all(x.shape[dim] == 1 for dim in dims) and x.is_static:
            return x.reshape(shape)
        if not dims:
            return x
        result = self.emit_reduce(kind, x, sorted(dims)).reshape(shape)
        return result.counting_to(bounds(x.numel)[1]) if kind == "add" and x.largest == 1 else result

    def as_number(self, x: Array) -> Array:
        """An array of rank 0, in the form in which the target holds a run-time number."""
        return x

    def loop_counter(self, body: Block) -> Array:
        """The trip that a lowered `torch.prim.Loop` is on."""
        return self.wrap(body.arguments[0], (), INT64)

    def for_a_long_sum(self, x: Array) -> Array:
        """`x`, in the dtype in which to add up more floats in a row than float32 can."""
        return x

    def identity(self, kind: str, dtype: DType) -> Any:
        return self.extreme(kind, dtype) if kind in ("max", "min") else int(kind in ("mul", "and"))

    def any(self, x: Array) -> Array:
        return self.reduce("max", x, range(x.rank), keep=False)

    def scan(self, kind: str, x: Array, dim: int) -> Array:
        """The running `kind` along `dim`."""
        return self.scan_by_doubling(kind, x, dim)

    def scan_by_doubling(self, kind: str, x: Array, dim: int, segments: Array | None = None) -> Array:
        return sequences.scan_by_doubling(kind, x, dim, segments)

    def trips_for(self, length: Dim) -> Dim:
        """The length that a scan plans for. More than the true one does no harm."""
        return length

    def sort(self, x: Array, dim: int, descending: bool) -> Sequence[Array]:
        """The values and their indices. It is stable, and NaN counts as the largest value."""
        return self.sort_by_network(x, dim, descending)

    def sort_by_network(self, x: Array, dim: int, descending: bool) -> Sequence[Array]:
        return sequences.sort_by_network(x, dim, descending)

    def repeat(
        self, test: Callable[..., Array], step: Callable[..., Sequence[Array]], initial: Sequence[Array]
    ) -> list[Array]:
        """A while loop over arrays whose shapes stay the same."""

        def body(*carried: Array) -> list[Array]:
            return [self.assume(new, old.shape) for new, old in zip(step(*carried), carried)]

        regions = [self.region(initial, lambda *carried: [test(*carried)]), self.region(initial, body)]
        return self.op_like(self.while_op, initial, initial, None, regions)
