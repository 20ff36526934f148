"""Creates ops, with default operands from their schemas and result types from their rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torchopt._core.analysis.inference import infer_types
from torchopt._core.facts import types as ty
from torchopt._core.facts.dtypes import BOOL, DType
from torchopt._core.facts.schemas import Schema, find_schema, short_name
from torchopt._core.facts.types import TensorType, Type, tensor_type
from torchopt._core.ir import literals
from torchopt._core.ir.graph import Block, IRError, Location, Op, Operand, Value, substituted, type_of
from torchopt._core.rewrite import constants
from torchopt._core.rewrite.binding import bind, choose_overload, is_bool_by_its_scalars
from torchopt._core.rewrite.decompositions import Declined, find_decomposition
from torchopt._core.rewrite.handles import Scalar, Tensor, unwrap

if TYPE_CHECKING:
    import numpy as np

UNBOUNDED_TRIPS = 2**63 - 1
_SCALAR_RESULTS = {"int": ty.INT, "float": ty.FLOAT, "bool": ty.BOOL}


class Builder:
    """Inserts ops at one place, each with the location `loc`.

    `aten.add(x, 1)` picks the overload that fits, and `aten.op("aten.add.Scalar", x, 1)` names one. Results are
    `Tensor` and `Scalar` handles; a `DType` may stand for a `dtype` operand.
    """

    def __init__(self, context: Any, block: Block, loc: Location, before: Op | None = None) -> None:
        self._context = context
        self._block = block
        self._before = before
        self._created: list[Op] = []
        self._refused: dict[Value, str] = {}
        self.loc = loc

    @property
    def created(self) -> list[Op]:
        """The ops that it has built, also those erased since. If a pattern declines, they all go."""
        return self._created

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *arguments, **keywords: self.call("aten." + name, *arguments, **keywords)

    def create(
        self,
        name: str,
        operands: Sequence[Any] = (),
        types: Sequence[Type] = (),
        attributes: dict[str, Any] | None = None,
        regions: Sequence[Block] = (),
    ) -> Op:
        """An op of any dialect, exactly as given."""
        op = Op(name, list(map(unwrap, operands)), types, self.loc, attributes, regions)
        self._created.append(self._block.insert(op, self._before))
        return op

    def call(self, base: str, /, *arguments: Any, **keywords: Any) -> Any:
        """The overload of `base`, such as `aten.add`, that fits the arguments."""
        operands = list(map(unwrap, arguments))
        named = {name: unwrap(value) for name, value in keywords.items()} if keywords else keywords
        return self._bind_and_emit(choose_overload(base, operands, named), operands, named, None)

    def op(self, name: str, /, *arguments: Any, types: Sequence[Type] | None = None, **keywords: Any) -> Any:
        """The Torch op with exactly this name. `types` gives the result types in place of its rule."""
        operands = list(map(unwrap, arguments))
        if schema := find_schema(name):
            return self._bind_and_emit(schema, operands, {key: unwrap(value) for key, value in keywords.items()}, types)
        return self._emit(short_name(name), operands, types)

    def _bind_and_emit(
        self, schema: Schema, operands: list[Operand], named: dict[str, Operand], types: Sequence[Type] | None
    ) -> Any:
        if bool in map(type, (*operands, *named.values())) and is_bool_by_its_scalars(schema, operands, named):
            return self._emit(schema.name, bind(schema, operands, named), None).to(BOOL)
        return self._emit(schema.name, bind(schema, operands, named), types)

    def _emit(self, name: str, operands: list[Operand], types: Sequence[Type] | None) -> Any:
        if types is None:
            types = infer_types(name, operands)
        if types is None:
            schema = find_schema(name)
            if schema is None or not all(result.type in _SCALAR_RESULTS for result in schema.results):
                return self._expand(name, operands)
            types = [_SCALAR_RESULTS[result.type] for result in schema.results]
        op = Op("torch." + name, operands, types, self.loc)
        self._created.append(self._block.insert(op, self._before))
        return self.wrap(op.results[0]) if len(types) == 1 else tuple(map(self.wrap, op.results))

    def _expand(self, name: str, operands: list[Operand]) -> Any:
        """An op without a type rule is built as its decomposition."""
        found = find_decomposition(name)
        if found is None:
            raise Declined(f"needs {name}, which has neither a type rule nor a decomposition")
        return found.build(self, operands)

    def wrap(self, operand: Operand) -> Any:
        """An operand as decompositions take it: values become handles, also inside lists."""
        if type(operand) is Value:
            return Tensor(self, operand) if type(operand.type) is TensorType else Scalar(self, operand)
        return [self.wrap(item) for item in operand] if isinstance(operand, list) else operand

    def constant(self, values: Any, dtype: DType, shape: Sequence[int] | None = None, name: str = "constant") -> Tensor:
        """A literal from a number (rank 0, or a splat of `shape`), a flat list, or a numpy array.

        `name` is what a weights file calls a large one.
        """
        if hasattr(values, "ndim"):
            shape, attribute = values.shape, literals.array_attribute(values, dtype, self._context, name)
        else:
            flat = list(values) if isinstance(values, list | tuple | range) else None
            shape = shape if shape is not None else () if flat is None else (len(flat),)
            attribute = literals.dense_attribute([values] if flat is None else flat, shape, dtype)
        return self.wrap(self.create(literals.LITERAL, (), [tensor_type(shape, dtype)], {"value": attribute}).result)

    def values_of(self, tensor: Tensor | Value) -> list[Any] | None:
        """The elements of a small literal as a flat list; None if it is no literal, or its data is elided."""
        op = literals.literal_op(unwrap(tensor))
        return literals.read_values(literals.native_attribute(op, self._context), op.result.tensor_type) if op else None

    def array_of(self, tensor: Tensor | Value) -> np.ndarray | None:
        """Like `values_of`, as a read-only numpy array. A splat's array has strides of 0 and takes no memory."""
        op = literals.literal_op(unwrap(tensor))
        return literals.read_array(literals.native_attribute(op, self._context), op.result.tensor_type) if op else None

    def bytes_of(self, tensor: Tensor | Value) -> bytes | None:
        """Like `values_of`, as the little-endian bytes that are stored. A splat stores one element."""
        op = literals.literal_op(unwrap(tensor))
        return literals.read_bytes(literals.native_attribute(op, self._context), op.result.tensor_type) if op else None

    def is_splat(self, tensor: Tensor | Value) -> bool:
        """Whether it is a literal that stores one element for all."""
        op = literals.literal_op(unwrap(tensor))
        return op is not None and literals.is_splat(literals.native_attribute(op, self._context))

    def evaluate(self, tensor: Tensor | Value) -> np.ndarray | None:
        """Like `array_of`, also for a tensor that is computed from literals alone."""
        try:
            return constants.evaluate(self, unwrap(tensor), {})
        except Declined:
            return None

    def folded(self, tensor: Tensor, name: str = "constant") -> Tensor:
        """A literal with the tensor's values if they can be computed now, and else the tensor."""
        array = None if literals.literal_op(tensor.value) else self.evaluate(tensor)
        if array is None:
            return tensor
        is_splat = constants.stored_part(array).size == 1
        return self.constant(array.flat[0].item() if is_splat else array, tensor.dtype, array.shape, name)

    def _aside(self, block: Block) -> Builder:
        return Builder(self._context, block, self.loc)

    def cast(self, value: Any, type: Type) -> Any:
        """`value` with more or less static knowledge of its sizes."""
        operand = unwrap(value)
        current = type_of(operand)
        if current is type.plain:
            return self.wrap(operand)
        if not (isinstance(current, TensorType) and isinstance(type, TensorType) and ty.meet(current, type)):
            raise IRError(f"a value of type {current} cannot stand for one of type {type}")
        return self.wrap(self.create("torch.tensor_static_info_cast", [operand], [type]).result)

    def refused(self, type: Type, reason: str) -> Any:
        """Stands for a result that a decomposition cannot compute. It then declines only if that result is used."""
        value = self.create("torch.prim.Uninitialized", (), [type]).result
        self._refused[value] = reason
        return self.wrap(value)

    def require(self, condition: Any, message: str) -> None:
        """A run-time assertion, unless `condition` is the constant True, as a comparison of equal sizes is."""
        if condition is not True:
            self.create("torch.runtime.assert", [condition], (), {"message": message})

    @contextmanager
    def inside(self, block: Block, before: Op | None = None) -> Iterator[Block]:
        """Inserts into `block` for the length of a `with` statement."""
        saved = self._block, self._before
        self._block, self._before = block, before
        try:
            yield block
        finally:
            self._block, self._before = saved

    def copy_op(self, op: Op, values: dict[Value, Any]) -> Op:
        """An op like this one, on the operands that `values` has in place of its own. `values` then has its results."""
        regions = [Block(argument.type for argument in region.arguments) for region in op.regions]
        for old, new in zip(op.regions, regions):
            values.update(zip(old.arguments, new.arguments))
            with self.inside(new):
                for inner in old:
                    self.copy_op(inner, values)
        made = Op(
            op.name,
            substituted(op.operands, values),
            [x.type for x in op.results],
            op.loc,
            dict(op.attributes),
            regions,
        )
        made.operator = op.operator
        self._created.append(self._block.insert(made, self._before))
        values.update(zip(op.results, made.results))
        return made

    def inline(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        """Copies the body of a function or a loop here, and returns what its last op gives."""
        values = dict(zip(block.arguments, map(unwrap, arguments), strict=True))
        *body, end = block
        for op in body:
            self.copy_op(op, values)
        return self.wrap(substituted(end.operands, values))

    def branch(self, condition: Any, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]) -> Any:
        """A `torch.prim.If` on a bool scalar. Both functions return a sequence of values of matching types."""
        if isinstance(condition, bool):
            return list(then() if condition else otherwise())
        blocks, yields = [Block(), Block()], []
        for block, build in zip(blocks, (then, otherwise)):
            with self.inside(block):
                yields.append([unwrap(value) for value in build()])
        types = [_joined(type_of(a), type_of(b)) for a, b in zip(*yields, strict=True)]
        for block, values in zip(blocks, yields):
            with self.inside(block):
                self.create("torch.prim.If.yield", list(map(self.cast, values, types)))
        return self.wrap(self.create("torch.prim.If", [condition], types, None, blocks).results)

    def loop(self, trips: Any, initial: Sequence[Any], body: Callable[..., Sequence[Any]]) -> Any:
        """A counted loop. `body(index, *carried)` returns the next carried values, whose types stay the same."""
        return self._loop(trips, True, initial, lambda *arguments: (True, body(*arguments)))

    def loop_while(self, test: Callable[..., Any], initial: Sequence[Any], body: Callable[..., Sequence[Any]]) -> Any:
        """Repeats `body(*carried)` while `test(*carried)`, a bool scalar, holds."""

        def step(_index: Scalar, *carried: Any) -> tuple[Any, Sequence[Any]]:
            following = body(*carried)
            return test(*following), following

        return self._loop(UNBOUNDED_TRIPS, test(*initial), initial, step)

    def _loop(self, trips: Any, first: Any, initial: Sequence[Any], step: Callable[..., Any]) -> Any:
        types = [type_of(unwrap(value)) for value in initial]
        with self.inside(Block([ty.INT, *types])) as block:
            again, following = step(*self.wrap(block.arguments))
            self.create("torch.prim.Loop.condition", [again, *map(self.cast, following, types)])
        return self.wrap(self.create("torch.prim.Loop", [trips, first, *initial], types, None, [block]).results)


def _joined(a: Type, b: Type) -> Type:
    return ty.join(a, b) if isinstance(a, TensorType) and isinstance(b, TensorType) else a
