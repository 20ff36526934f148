"""The array language on TOSA: how arrays are stored, and which function gives each operation its form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.tosa.emit import elementwise, indexing, movement, reductions, windows
from torchopt._backends.tosa.narrowing import Suspect, may_need_64_bits
from torchopt._backends.tosa.options import TosaOptions
from torchopt._backends.tosa.ranges import SIZE, Range, Ranges, spanning
from torchopt._backends.tosa.types import LARGEST_RANK, in_32_bits
from torchopt._core.facts.dtypes import INT64, DType
from torchopt._core.facts.sizes import Dim, Size, bounds, product, symbols_in
from torchopt._core.facts.types import Type
from torchopt._core.ir.graph import Attr, Op, Value
from torchopt._core.rewrite.decompositions import Declined


def _counts(size: Size) -> bool:
    """Whether it is made of sizes and counters alone."""
    return all(symbol.bounds[0] >= 0 for symbol in symbols_in(size))


class TosaEmitter(Emitter):
    title = "TOSA"
    keeps_unsigned = False
    has_empty_tensors = False
    has_dynamic_kernels = False
    terminator = "tosa.yield"
    while_op = "tosa.while_loop"
    if_op = "tosa.cond_if"

    def __init__(self, options: TosaOptions) -> None:
        super().__init__(options.allow_non_finites)
        self.options = options
        self.conforms = bool(options.profiles)
        self.has_shape_ops = self.has_dynamic_padding = "shape" in options.extensions
        self.narrowed: dict[DType, DType] = {}
        self.ranges = Ranges()
        self.suspects: list[Suspect] = []
        self.wrapping_steps: set[Op] = set()  # the ops that sums which wrap around are made of
        self.wraps = False  # set while the user's op on integers is lowered: PyTorch wraps around, and TOSA forbids it
        self.zero_points: tuple[int, int] | None = None  # those of the operands, while a product of int8 is lowered

    def stored(self, dtype: DType) -> DType:
        return self.narrowed.get(dtype, dtype)

    def is_flat(self, shape: Sequence[Dim | None]) -> bool:
        return len(shape) > LARGEST_RANK and self.options.has_limits

    def stored_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        if not self.is_flat(shape):
            return shape
        return [None if None in shape else product(shape)]

    def type_of(self, shape: Sequence[Dim | None], dtype: DType) -> Type:
        return super().type_of(self.stored_shape(shape), dtype)

    def wrap(self, value: Value, shape: Sequence[Any], dtype: DType) -> Array:
        if not self.is_flat(shape):
            return super().wrap(value, shape, dtype)
        if None in shape:
            raise Declined(f"level 8k allows no rank above {LARGEST_RANK}")
        return Array(self, value, shape, dtype)

    def extreme(self, kind: str, dtype: DType) -> Any:
        return super().extreme(kind, self.stored(dtype))

    def constant(self, values: Sequence[Any], shape: Sequence[Any], dtype: DType) -> Array:
        if dtype is INT64 and INT64 in self.narrowed:
            values = list(map(in_32_bits, values))
        return self.wrap(
            self.value_of(super().constant(values, self.stored_shape(shape), self.stored(dtype))), shape, dtype
        )

    def emit_constant(self, attribute: Any, shape: Sequence[int], dtype: DType) -> Array:
        if 0 in shape:
            raise Declined("TOSA has no empty tensors")
        return self.op("tosa.const", [], shape, dtype, {"values": attribute})

    def result_value(self, x: Array) -> Value:
        if self.conforms or not (x.is_empty and x.is_static):
            return self.value_of(x)
        # No TOSA op gives an empty tensor, but the contract allows this constant.
        empty = Attr(f"dense<> : {self.type_of(x.shape, x.dtype)}")
        return self.value_of(self.op("arith.constant", [], x.shape, x.dtype, {"value": empty}))

    def range_of(self, x: Array) -> Range:
        if x.value is None:
            return spanning([x.splat if x.splat == x.splat else 0])
        return self.ranges.of(x.value)

    def within(self, x: Array, found: Range) -> Array:
        """Records what the ops that made `x` do not show."""
        if x.value is not None and self.conforms:
            self.ranges.known.setdefault(x.value, found)
        return x

    def narrows(self, dtype: DType) -> bool:
        """Whether arithmetic on the user's `dtype` loses bits, without the user's leave."""
        return dtype in self.narrowed and self.conforms and not self.options.allow_narrowing

    def suspect(self, kind: str, result: Array, exact: Range, *operands: Range) -> None:
        if result.value is not None and may_need_64_bits(kind, result.dtype, exact, *operands):
            self.suspects.append(Suspect(result.value, result.dtype, kind, self.subject))

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """For the steps of an op whose result is judged as a whole."""
        count = len(self.suspects)
        yield
        del self.suspects[count:]

    def evaluate(self, size: Size) -> Array:
        """Sizes and counters narrow, but not a product of two numbers that come from data."""
        if any(sum(not _counts(Size({(x,): 1})) for x in atoms) > 1 for atoms in size.terms):
            return super().evaluate(size)
        with self.trusted():
            result = super().evaluate(size)
        return self.within(result, SIZE) if _counts(size) else result

    def floor_divide(self, a: Array, b: Array) -> Array:
        with self.trusted():
            return super().floor_divide(a, b)

    def trips_for(self, length: Dim) -> Dim:
        # No level has a longer tensor of four-byte elements.
        return min(bounds(length)[1], 2**29) if self.has_shape_ops else length

    emit_convert = elementwise.convert
    emit_unary = elementwise.unary
    emit_binary = elementwise.binary
    emit_compare = elementwise.compare
    emit_select = elementwise.select
    native = elementwise.native
    clamp = elementwise.clamp
    divide_precisely = elementwise.divide_precisely
    emit_retype = movement.retype
    emit_size = movement.size_of
    emit_reshape = movement.reshape
    emit_permute = movement.permute
    emit_broadcast = movement.broadcast
    emit_narrow = movement.narrow
    emit_concat = movement.concat
    emit_reverse = movement.reverse
    emit_pad = movement.pad
    emit_iota = movement.iota
    emit_reduce = reductions.reduce
    position_of = reductions.position_of
    scan_by_doubling = reductions.scan_by_doubling
    repeat = reductions.repeat
    take = indexing.take
    gather = indexing.gather
    scatter = indexing.scatter
    sort = indexing.sort
    sort_by_network = indexing.sort_by_network
    matmul = windows.matmul
    convolve = windows.convolve
    convolve_transposed = windows.convolve_transposed
    pool = windows.pool
