"""The array language on tensors: `linalg.generic` and its named forms, `scf` loops, and the `map` that broadcasts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any

from torchopt._backends.arrays.array import Array, static_shape
from torchopt._backends.linalg import indexing, movement, windows
from torchopt._backends.linalg.attributes import loop_attributes, segments
from torchopt._backends.linalg.scalars import INDEX, Scalars, is_scalar, scalar_type
from torchopt._core.facts import sizes
from torchopt._core.facts.dtypes import INT64, DType
from torchopt._core.facts.sizes import Dim, Size
from torchopt._core.facts.types import Type
from torchopt._core.ir.graph import Block, Op, Value, exact_key

# For each dimension of an operand, the loop that runs along it, or an affine expression such as "d2 * 2 + d4".
Access = Sequence[int | str]
Operands = Sequence[tuple[Array, Access]]
_NO_BROADCAST = "the sizes do not broadcast"


def _is_live(x: Array) -> bool:
    return x.value is None or x.value.producer is None or x.value.producer.block is not None


class LinalgEmitter(Scalars):
    terminator = "scf.yield"
    size_dtype = INDEX
    use_tm_tensor = True

    def __init__(self, allow_non_finites: bool) -> None:
        super().__init__(allow_non_finites)
        self.strict_sizes = False  # whether a dynamic size is promised never to broadcast
        self.broadcasts: dict[Value | None, Array] = {}  # what each was made from
        self.reusable: dict[tuple[Block, Hashable], Array] = {}

    emit_reshape = movement.emit_reshape
    emit_permute = movement.emit_permute
    copy = movement.copy
    emit_narrow = movement.emit_narrow
    overwrite = movement.overwrite
    overwrite_every = movement.overwrite_every
    emit_concat = movement.emit_concat
    emit_reverse = movement.emit_reverse
    emit_pad = movement.emit_pad
    emit_reduce = indexing.emit_reduce
    for_a_long_sum = indexing.for_a_long_sum
    position_of = indexing.position_of
    within = indexing.within
    take = indexing.take
    gather = indexing.gather
    scan = indexing.scan
    sort = indexing.sort
    sorted_integers = indexing.sorted_integers
    scatter = indexing.scatter
    matmul = windows.matmul
    convolve = windows.convolve
    convolve_transposed = windows.convolve_transposed
    pool = windows.pool

    def reused(self, key: Hashable, build: Callable[[], Array]) -> Array:
        """What `build` made earlier in this block or one around it. That is cheaper than leaving copies to `cse`."""
        block: Block | None = self.builder._block
        while block is not None:
            if (found := self.reusable.get((block, key))) is not None and _is_live(found):
                return found
            block = block.parent.block if block.parent else self.outer.get(block)
        found = self.reusable[self.builder._block, key] = build()
        return found

    # Sizes

    def evaluate(self, size: Size) -> Array:
        """Computes it from its symbols, so that the consumer too can see which sizes are equal."""
        simpler = self.facts.simplify(size)
        if not isinstance(simpler, Size):
            return self.array(simpler, INDEX)
        symbols, source = sizes.symbols_in(simpler), simpler.source
        if all(_is_live(atom.operands[0].holder) for atom in symbols):
            source = symbols[0].operands[0] if sizes.only_atom(simpler) == symbols[0] else None

        def build() -> Array:
            if source is None:
                return Scalars.evaluate(self, Size(simpler.terms))
            if source.dim is None:
                return self.extract(source.holder, []).to(INDEX)
            return self.element("tensor.dim", [self.value_of(source.holder), self.scalar(source.dim, INDEX)], INDEX)

        return self.reused(simpler.key, build)

    def dynamic(self, values: Iterable[Dim]) -> list[Value]:
        """The operands that go with `mixed_array`."""
        return [self.scalar(value, INDEX) for value in values if type(value) is not int]

    # Tensors

    def empty(self, shape: Sequence[Dim], dtype: DType) -> Array:
        return self.reused((*shape, dtype), lambda: self.op("tensor.empty", self.dynamic(shape), shape, dtype))

    def value_of(self, x: Array) -> Value:
        if x.value is None:
            x = self.reused((*x.shape, x.dtype, exact_key(x.splat)), lambda: self.fill(x.shape, self.extract(x, [])))
        elif is_scalar(x):
            x = self.fill((), x)
        return x.value  # type: ignore[return-value]

    def fill(self, shape: Sequence[Dim], element: Array) -> Array:
        output = self.empty(shape, element.dtype)
        return output if 0 in shape else self.named("linalg.fill", [element], output, lambda value, _: value)

    def emit_constant(self, attribute: Any, shape: Sequence[int], dtype: DType) -> Array:
        return self.op("arith.constant", [], shape, dtype, {"value": attribute})

    def emit_convert(self, x: Array, dtype: DType) -> Array:
        is_on_host = is_scalar(x) and self.builder._block.parent is not None  # a body has no parent while it is built
        if is_on_host and x.dtype.is_float and dtype is INT64:  # IREE has this conversion only inside a kernel
            return self.extract(self.compute([], [], lambda: x.to(dtype)), [])
        return super().emit_convert(x, dtype)

    def emit_retype(self, x: Array, shape: Sequence[Dim | None]) -> Array:
        return self.op("tensor.cast", [x], shape, x.dtype)

    # Regions

    def body(self, like: Sequence[Array | DType], terminator: str | None, build: Callable[..., Any]) -> Any:
        """A block with an argument like each array, or a scalar of each dtype, and the arrays that `build` returns."""
        block = Block([scalar_type(x) if isinstance(x, DType) else self._type_of(x) for x in like])
        arguments = [
            Array(self, value, (), x) if isinstance(x, DType) else self.wrap(value, x.shape, x.dtype)
            for value, x in zip(block.arguments, like)
        ]
        with self.inside(block):
            results = build(*arguments)
            results = [results] if type(results) is Array else results
            if terminator:
                self.builder.create(terminator, list(map(self._held, results)))
        return block, results

    def _type_of(self, x: Array) -> Type:
        return scalar_type(x.dtype) if is_scalar(x) else self.type_of(x.shape, x.dtype)

    def _held(self, x: Array) -> Value:
        return self.scalar(x) if is_scalar(x) else self.value_of(x)

    def _carrying(self, name: str, leading: list[Value], carried: Sequence[Array], *blocks: Block) -> list[Array]:
        values = [*leading, *map(self._held, carried)]
        created = self.builder.create(name, values, list(map(self._type_of, carried)), None, blocks)
        return [self.wrap(value, x.shape, x.dtype) for value, x in zip(created.results, carried)]

    def loop_counter(self, body: Block) -> Array:
        counter = body.arguments[0]
        return Array(self, counter, (), INDEX if counter.type is scalar_type(INDEX) else INT64)

    def count(self, trips: Dim, initial: Sequence[Array], step: Any) -> list[Array]:
        bounds = [self.scalar(bound, INDEX) for bound in (0, trips, 1)]
        return self._carrying("scf.for", bounds, initial, self.body([INDEX, *initial], "scf.yield", step)[0])

    def repeat(
        self, test: Callable[..., Array], step: Callable[..., Sequence[Array]], initial: Sequence[Array]
    ) -> list[Array]:
        def following(*carried: Array) -> list[Array]:
            return [self.assume(new, old.shape) for new, old in zip(step(*carried), carried)]

        before = self.body(initial, "scf.condition", lambda *carried: [self.extract(test(*carried), []), *carried])[0]
        return self._carrying("scf.while", [], initial, before, self.body(initial, "scf.yield", following)[0])

    # Structured ops

    def named(self, name: str, inputs: Sequence[Array], output: Array, body: Any, **attributes: Any) -> Array:
        """A named op. `body` takes an element of each operand, and returns the output's next one."""
        block = self.body([x.dtype for x in (*inputs, output)], "linalg.yield", body)[0]
        if name != "linalg.transpose":
            attributes |= segments(len(inputs), 1)
        return self.op(name, [*map(self._held, inputs), output], output.shape, output.dtype, attributes, [block])

    def generic(self, inputs: Operands, outputs: Operands, body: Any, reduced: Sequence[int]) -> list[Array]:
        """Like `named`. Its loops are those along the last output, and the `reduced` ones."""
        block = self.body([x.dtype for x, _ in (*inputs, *outputs)], "linalg.yield", body)[0]
        return self._generic(inputs, outputs, block, reduced)

    def _generic(self, inputs: Operands, outputs: Operands, block: Block, reduced: Sequence[int]) -> list[Array]:
        operands = [*inputs, *outputs]
        attributes = loop_attributes(tuple([tuple(access) for _, access in operands]), len(inputs), tuple(reduced))
        results = [x for x, _ in outputs]
        return self.op_like("linalg.generic", [x for x, _ in operands], results, dict(attributes), [block])

    def compute(self, shape: Sequence[Dim], inputs: Operands, function: Callable[..., Any]) -> Any:
        """The tensor, or the list of them, whose elements `function` computes from an element of each input."""
        tensors = [pair for pair in inputs if pair[0].value is not None and not is_scalar(pair[0])]
        returned: list[Any] = []
        checks: dict[str, Array] = {}

        def body(*elements: Array) -> list[Array]:
            given = {id(pair): element for pair, element in zip(tensors, elements)}
            outer, self.kernel_checks = self.kernel_checks, checks
            try:
                returned.append(function(*(given.get(id(pair)) or self.extract(pair[0], []) for pair in inputs)))
            finally:
                self.kernel_checks = outer
            return [*(returned if type(returned[0]) is Array else returned[0]), *checks.values()]

        block, results = self.body([x.dtype for x, _ in tensors], "linalg.yield", body)
        loops = list(range(len(shape)))
        unchanged = {
            value: x for value, (x, access) in zip(block.arguments, tensors) if list(access) == loops
        }  # fmt: skip
        if block.first is block.last and all(x.value is None or x.value in unchanged for x in results):
            block.terminator.erase()
            found = [
                self.assume(Array(self, unchanged[x.value].value, unchanged[x.value].shape, x.dtype), shape)
                if x.value
                else self.full(shape, x.splat, x.dtype)
                for x in results
            ]
        else:
            for x in results:
                block.add_argument(scalar_type(x.dtype))
            found = self._generic(tensors, [(self.empty(shape, x.dtype), loops) for x in results], block, ())
        count = len(found) - len(checks)
        for message, holds in zip(checks, found[count:]):
            self.emit_assertion(holds, message)
        return found[0] if type(returned[0]) is Array else found[:count]

    def position(self, loops: Iterable[int]) -> list[Array]:
        """Inside a structured op, how far each of these loops has come."""
        return [self.element("linalg.index", (), INDEX, dim=loop) for loop in loops]

    # Broadcasting

    def map(self, function: Callable[..., Any], *operands: Any) -> Any:
        arrays = [x for x in operands if type(x) is Array]
        if all(map(is_scalar, arrays)):
            return function(*operands)

        def body(*elements: Array) -> Any:
            for element, x in zip(elements, arrays):
                element.is_element = bool(x.shape)
            given = iter(elements)
            return function(*(next(given) if type(x) is Array else x for x in operands))

        shape = self.common_shape(arrays)
        return self.compute(shape, [self.spread(x, shape) for x in arrays], body)

    def map_again(self, fused: Op, inputs: list[Value], shape: Sequence[Dim], dtype: DType) -> Array:
        """The two ops share their body, so both must be stamps, which nothing edits."""
        return self.op(fused.name, [*inputs, self.empty(shape, dtype)], shape, dtype, fused.attributes, fused.regions)

    def common_shape(self, arrays: Sequence[Array]) -> list[Dim]:
        """The shape that the arrays broadcast to. `spread` checks that they do."""
        if len(arrays) == 1:
            return list(arrays[0].shape)
        shape: list[Dim] = []
        for dim in range(-max(x.rank for x in arrays), 0):
            column = [x.shape[dim] for x in arrays if x.rank >= -dim]
            firm = [size for size in column if self._is_firm(size)]
            shape.append(min(firm, key=lambda size: type(size) is Size) if firm else reduce(sizes.broadcast, column))
        return shape

    def _is_firm(self, size: Dim) -> bool:
        """True if the size cannot be a 1 that broadcasts."""
        return size != 1 if type(size) is int else self.strict_sizes or bool(self.holds("ne", size, 1))

    def spread(self, x: Array, shape: Sequence[Dim]) -> tuple[Array, Access]:
        """An operand that gives the elements of `x`, broadcast to `shape`."""
        first = len(shape) - x.rank
        access: list[int | str] = []
        doubtful = []
        for dim, (own, wanted) in enumerate(zip(x.shape, shape[first:])):
            access.append("0" if own == 1 and wanted != 1 else first + dim)
            if own == wanted or own == 1 or self.holds("eq", own, wanted):
                continue
            if self._is_firm(own) or wanted == 1:
                self.expect("eq", own, wanted, _NO_BROADCAST)
            else:
                doubtful.append(dim)
        return (self._stretch(x, shape[first:], doubtful) if doubtful else x), access

    def _stretch(self, x: Array, shape: Sequence[Dim], dims: Sequence[int]) -> Array:
        """`x` with the sizes of `shape` along `dims`. Only a run in which one of them is a 1 pays for a copy."""
        fits = {dim: self.array(x.shape[dim], INDEX).eq(shape[dim]) for dim in dims}
        for dim, is_equal in fits.items():
            self.check(lambda: is_equal | self.array(x.shape[dim], INDEX).eq(1), _NO_BROADCAST)  # noqa: B023
        wide = [shape[dim] if dim in dims else size for dim, size in enumerate(x.shape)]
        if x.value is None:
            return self.full(wide, x.splat, x.dtype)

        def element() -> Array:
            position = self.position(range(x.rank))
            return self.extract(x, [fits[dim].where(at, 0) if dim in fits else at for dim, at in enumerate(position)])

        def copy() -> Array:
            return self.assume(self.compute(wide, [], element), static_shape(x.shape))

        blocks = [self.body([], "scf.yield", build)[0] for build in (lambda: x, copy)]
        condition = self.scalar(reduce(Array.__and__, fits.values()))
        return self.assume(self.op("scf.if", [condition], static_shape(x.shape), x.dtype, None, blocks), wide)

    def emit_broadcast(self, x: Array, shape: Sequence[Dim]) -> Array:
        if is_scalar(x):
            return self.fill(shape, x)
        result = self.compute(shape, [self.spread(x, shape)], lambda value: value)
        self.broadcasts[result.value] = x
        return result

    def unbroadcast(self, x: Array) -> Array:
        return self.broadcasts.get(x.value, x) if x.is_static else x  # a dynamic size may leave no element

    def emit_iota(self, length: Dim, dtype: DType) -> Array:
        return self.compute([length], [], lambda: self.position([0])[0].to(dtype))
