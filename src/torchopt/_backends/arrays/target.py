"""Connects the array language to the graph: operands in, results out, and control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._analysis.bindings import ASSERT, GUARD
from torchopt._backends import complex_ops
from torchopt._backends.arrays.array import Array, static_shape
from torchopt._backends.arrays.constants import read_literal
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.arrays.registry import Lowerings, Site, lowers
from torchopt._backends.builtin import builtin_type, from_builtin, take_regions, to_builtin
from torchopt._backends.lowerings import (
    elementwise,  # noqa: F401
    movement,  # noqa: F401
    reductions,  # noqa: F401
    windows,  # noqa: F401
)
from torchopt._backends.lowerings.scalars import dtype_of_scalar
from torchopt._backends.strided_results import needs_copy
from torchopt._backends.target import Target
from torchopt._driver.plan.context import PassContext
from torchopt._facts import types as ty
from torchopt._facts.dtypes import BOOL, FLOAT64, INT64
from torchopt._facts.sizes import LARGEST_SIZE, Size
from torchopt._facts.types import SCALAR_DTYPES, TensorType, Type, tensor_type
from torchopt._ir.graph import Block, Op, Operand, Value, type_of
from torchopt._ir.literals import LITERAL
from torchopt._ir.module import Module
from torchopt._rewrite.builder import UNBOUNDED_TRIPS
from torchopt._rewrite.dead_code import erase_dead_ops, has_effects
from torchopt._rewrite.decompositions import Declined
from torchopt._rewrite.rewriter import Decline, Rewriter

# Stand-ins for casts between a Torch scalar and a tensor of rank 0, which `finish` resolves.
_TO_SCALAR, _FROM_SCALAR = "torch_c.from_rank_zero", "torch_c.to_rank_zero"
_ON_COMPLEX = ("torch.aten.real", "torch.aten.imag", "torch.aten.size.int", "torch.aten.view.dtype")
_SCALAR_TYPES = {INT64: ty.INT, FLOAT64: ty.FLOAT, BOOL: ty.BOOL}


class ArrayTarget(Target):
    # Lowered where they are read, and last, because decompositions and `complex_ops` look through them.
    postponed: tuple[str, ...] = (LITERAL,)

    def __init__(self, emitter: Emitter, own: Lowerings) -> None:
        self.unchecked: list[tuple[Op, Op]] = []
        self.emit = emitter
        self.lowerings = {**lowers, **own}
        self.lowered: dict[Value, Any] = {}  # the array or size behind each Torch value that replaced a result
        self.literals: dict[Op, Any] = {}

    def check_dtype(self, type_: TensorType) -> None:
        """Declines a tensor that the target cannot hold."""
        raise NotImplementedError

    def prepare(self, module: Module, ctx: PassContext) -> None:
        for function in _entry_points(module):
            body = function.regions[0]
            for argument in body.arguments:
                if argument.type.kind in SCALAR_DTYPES:
                    scalar, users = argument.type, argument.users
                    argument.type = tensor_type((), SCALAR_DTYPES[scalar.kind])
                    if users:
                        item = Op("torch.aten.item", [argument], [scalar], function.loc)
                        argument.replace_uses(body.insert(item, body.first).result)

    def library_takes(self, op: Op) -> bool:
        return op.name in self.postponed and not complex_ops.splits(op)

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        self.emit.insert_with(rewriter)
        if op.name == ASSERT:
            return self._lower_assertion(op, rewriter)
        touches_complex = _touches_complex(op)
        if (touches_complex or op.name in _ON_COMPLEX) and complex_ops.splits(op):
            complex_ops.split(op, rewriter)
            return None
        types = [result.type for result in op.results]
        if op.name in self.lowerings:
            for type_ in types:
                if isinstance(type_, TensorType):
                    self.check_dtype(type_)
        results: Any
        if op.name == "torch.prim.If":
            results = self._lower_if(op)
        elif op.name == "torch.prim.Loop":
            results = self._lower_loop(op)
        elif types and all(map(_is_empty, types)) and not has_effects(op):
            results = [self.emit.full(type_.shape, 0, type_.dtype) for type_ in types]  # type: ignore[attr-defined]
        elif op.name in self.lowerings and (op.name in _ON_COMPLEX or not touches_complex):
            results = self._apply_lowering(op)
            results = [results] if len(types) == 1 else results
        else:
            return Decline("")
        rewriter.replace(
            op, *[self.bind(new, old.type) if old.has_users else None for new, old in zip(results, op.results)]
        )
        return None

    def _lower_assertion(self, op: Op, rewriter: Rewriter) -> Decline | None:
        emit, holds = self.emit, op.operands[0]
        is_guard = GUARD in op.attributes
        if type(holds) is Value and (emit.has_assertions or holds in self.lowered):
            holds = self.read(holds)
        fact = holds.condition if isinstance(holds, Array) else None
        if not (emit.has_assertions or holds is True or (fact and emit.facts.holds(fact))):
            if not (is_guard or (fact and fact.is_on_dimensions())):
                return Decline("")
            assert emit._entry.parent is not None
            self.unchecked.append((emit._entry.parent, op))
        emit.require(holds, op.attributes["message"], for_good=True)
        rewriter.erase(op)
        return None

    def finish(self, module: Module, ctx: PassContext) -> None:
        for function in _entry_points(module):
            end = function.regions[0].terminator
            self.emit.insert_with(Rewriter(module, end))
            end.set_operands([self._as_result(operand) for operand in end.operands])
        for op in module.walk():
            if op.name == _FROM_SCALAR:
                self._resolve_read(op, Rewriter(module, op))
        erase_dead_ops(module.root)
        for op in module.walk():
            if op.name in self.postponed and op.result.tensor_type.dtype.kind != "quant":
                self.emit.insert_with(rewriter := Rewriter(module, op))
                if array := self._apply_lowering(op):
                    rewriter.replace(op, self.bind(array, op.result.type))
            elif op.name == _TO_SCALAR:  # it feeds an op that the user lowers
                rewriter, scalar = Rewriter(module, op), _SCALAR_TYPES[self._held(op.result).dtype]
                element = rewriter.create("tensor.extract", op.operands, [builtin_type(scalar)]).result
                rewriter.replace(op, from_builtin(rewriter, element, scalar))
        for function in _entry_points(module):
            self._convert_signature(module, function.regions[0])
        _cancel_casts(module)
        self.tidy(module)
        _erase_unused_target_ops(module)

    def tidy(self, module: Module) -> None:
        """The target's last changes, when every op is lowered."""

    def _convert_signature(self, module: Module, body: Block) -> None:
        """The library could do this, but it folds a returned uint8 constant back into a Torch literal and fails."""
        unsigned, end = self.emit.keeps_unsigned, body.terminator
        rewriter = Rewriter(module, end)
        end.set_operands([to_builtin(rewriter, x, unsigned) if _is_plain(type_of(x)) else x for x in end.operands])
        for argument in body.arguments:
            if _is_plain(type_ := argument.type):
                with rewriter.inside(body, body.first):
                    argument.replace_uses(from_builtin(rewriter, argument, type_))
                argument.type = builtin_type(type_, unsigned)

    # Operands and results

    def read(self, operand: Operand) -> Any:
        if type(operand) is not Value:
            return [self.read(item) for item in operand] if isinstance(operand, list) else operand
        if operand in self.lowered and not _was_erased(self.lowered[operand]):
            found = self.lowered[operand]
            return self.emit.simplified(found) if type(found) is Array else self.emit.facts.simplify(found)
        emit, type_ = self.emit, operand.type
        if isinstance(type_, TensorType):
            self.check_dtype(type_)
            source = operand.producer
            array = self._apply_lowering(source) if source is not None and source.name in self.postponed else None
            return array or self._read_tensor(operand, type_)
        if type_.kind not in SCALAR_DTYPES:
            raise Declined(f"{emit.title} has no run-time values of type {type_}")
        held = emit.op(_FROM_SCALAR, [operand], (), SCALAR_DTYPES[type_.kind])
        return held.as_size() if type_ is ty.INT else held

    def _read_tensor(self, operand: Value, type_: TensorType) -> Array:
        emit, builder = self.emit, self.emit.builder
        if type_.is_static:
            return emit.wrap(to_builtin(builder, operand, emit.keeps_unsigned), type_.shape, type_.dtype)
        # Every reader must see the same sizes, so this one cast stays, where it dominates them all.
        block = operand.producer.require_live() if operand.producer else _block_of_argument(operand)
        before = operand.producer.next if operand.producer else block.first
        cast = Op("torch_c.to_builtin_tensor", [operand], [emit.type_of(type_.shape, type_.dtype)], builder.loc)
        array = self.lowered[operand] = emit.wrap(block.insert(cast, before).result, type_.shape, type_.dtype)
        return array

    def _apply_lowering(self, op: Op) -> Any:
        if op.name == LITERAL:
            return read_literal(self.emit, op, self.literals)
        return self.lowerings[op.name](Site(op, self.emit), *map(self.read, op.operands))

    def bind(self, result: Any, type_: Type) -> Operand:
        """A Torch value of type `type_` for what a lowering returned."""
        emit = self.emit
        if isinstance(type_, TensorType):
            known = [own if size is None else size for own, size in zip(result.shape, type_.shape, strict=True)]
            result = emit.assume(result.to(type_.dtype), known).counting_to(result.largest)
            declared = result if static_shape(known) == type_.shape else emit.assume(result, type_.shape)
            value = from_builtin(emit.builder, emit.result_value(declared), type_.sized(known))
        else:
            dtype = SCALAR_DTYPES.get(type_.kind) or dtype_of_scalar(result)
            held = emit.array(result, dtype)
            if held.value is None:
                return held.splat
            if dtype is not INT64:
                result = held
            elif not isinstance(result, Size):
                result = held.as_size()
            elif result.source is None:
                result = held.as_size(result)
            value = emit.builder.create(_TO_SCALAR, [held.value], [type_]).result
            value.symbolic = Size(result.terms) if type_ is ty.INT else None
        self.lowered[value] = result
        return value

    def _held(self, scalar: Value) -> Array:
        """The tensor of rank 0 behind a lowered scalar."""
        assert scalar.producer is not None
        found = self.lowered[scalar]
        return self.emit.wrap(scalar.producer.operands[0], (), INT64 if isinstance(found, Size) else found.dtype)

    def _as_result(self, operand: Operand) -> Operand:
        kind = type_of(operand).kind
        if needs_copy(operand) and not operand.type.dtype.is_complex:
            x = self.read(operand)
            return self.bind(self.emit.binary("max", x, x), operand.type)  # a copy that no folder removes
        if kind not in SCALAR_DTYPES and not (kind == "number" and operand in self.lowered):
            return operand
        held = self._held(operand) if operand in self.lowered else self._as_array(operand, type_of(operand))
        return self.bind(held, tensor_type((), held.dtype))

    def _resolve_read(self, op: Op, rewriter: Rewriter) -> None:
        """Links a scalar that was read before its producer was lowered."""
        self.emit.insert_with(rewriter)
        scalar = op.operands[0]
        dtype = next(dtype for dtype in _SCALAR_TYPES if self.emit.type_of((), dtype) is op.result.type)
        if type(scalar) is Value and scalar not in self.lowered:
            value = rewriter.create("tensor.from_elements", [to_builtin(rewriter, scalar)], [op.result.type]).result
        else:
            value = self.emit.value_of(self.emit.array(self._held(scalar) if type(scalar) is Value else scalar, dtype))
        rewriter.replace(op, value)

    # Control flow

    def _carried(self, type_: Type) -> Array:
        """An array that stands for any value of this type."""
        if isinstance(type_, TensorType):
            self.check_dtype(type_)
            if 0 in type_.shape and not self.emit.has_empty_tensors:
                raise Declined(f"it carries an empty tensor, and {self.emit.title} has none")
            return Array(self.emit, None, type_.shape, type_.dtype)  # type: ignore[arg-type]
        if type_.kind not in SCALAR_DTYPES:
            raise Declined(f"it carries a {type_}, but {self.emit.title} can carry only tensors and numbers")
        return Array(self.emit, None, (), SCALAR_DTYPES[type_.kind])

    def _as_array(self, operand: Operand, type_: Type) -> Array:
        carried = self._carried(type_)
        return self.emit.assume(self.emit.array(self.read(operand), carried.dtype), carried.shape)

    def _end_block(self, block: Block, operands: Sequence[Operand], types: Sequence[Type], *leading: Array) -> None:
        end = block.terminator
        with self.emit.builder.inside(block, end):
            results = [*leading, *map(self._as_array, operands, types)]
            self.emit.builder.create(self.emit.terminator, self.emit.values(results))
        end.erase()

    def _lower_if(self, op: Op) -> list[Array]:
        types = [result.type for result in op.results]
        results = list(map(self._carried, types))
        condition = self._as_array(op.operands[0], ty.BOOL)
        for block in op.regions:
            self._end_block(block, block.terminator.operands, types)
        return self.emit.op_like(self.emit.if_op, [condition], results, None, take_regions(op))

    def _lower_loop(self, op: Op) -> list[Array]:
        """A while loop that carries the counter, the condition if it can change, and then the loop's own values."""
        emit, body = self.emit, op.regions[0]
        trips, first, *initial = op.operands
        types = [result.type for result in op.results]
        can_stop = first is not True or body.terminator.operands[0] is not True or trips == UNBOUNDED_TRIPS
        if can_stop:
            initial, types = [first, *initial], [ty.BOOL, *types]
        carried = list(map(self._carried, [ty.INT, *types]))
        limit = None if trips == UNBOUNDED_TRIPS else self._as_array(trips, ty.INT)
        start = [emit.array(0, INT64), *map(self._as_array, initial, types)]

        def test(counter: Array, *rest: Array) -> list[Array]:
            if limit is None:
                return [rest[0]]
            return [rest[0] & (counter < limit) if can_stop else counter < limit]

        condition = emit.region(carried, test)
        old, body.arguments = body.arguments, [Value(emit.type_of(x.shape, x.dtype)) for x in carried]
        counter, *arguments = (emit.wrap(value, x.shape, x.dtype) for value, x in zip(body.arguments, carried))
        with emit.builder.inside(body, body.first):
            for argument, array in zip(old, [counter.counting_to(LARGEST_SIZE), *arguments[can_stop:]]):
                argument.replace_uses(self.bind(array, argument.type))
            following = counter + 1
        self._end_block(body, body.terminator.operands[not can_stop :], types, following)
        return emit.op_like(emit.while_op, start, carried, None, [condition, *take_regions(op)])[1 + can_stop :]


def _was_erased(found: Any) -> bool:
    producer = found.value.producer if type(found) is Array and found.value is not None else None
    return producer is not None and producer.block is None


def _is_plain(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.dtype.kind != "quant"


def _touches_complex(op: Op) -> bool:
    return any(isinstance(x.type, TensorType) and x.type.dtype.is_complex for x in op.inputs() + op.results)


def _is_empty(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.is_static and type_.numel == 0 and type_.dtype.category < 3


def _block_of_argument(argument: Value) -> Block:
    block = argument.users[0].require_live()
    while argument not in block.arguments:
        assert block.parent is not None
        block = block.parent.require_live()
    return block


def _entry_points(module: Module) -> list[Op]:
    """The functions that nothing calls, whose signatures are ours to change."""
    functions = module.functions()
    if len(functions) == 1:
        return functions
    called = {str(op.attributes["callee"]) for op in module.walk() if op.name == "func.call"}
    return [function for function in functions if f"@{function.attributes['sym_name']}" not in called]


def _cancel_casts(module: Module) -> None:
    for op in module.walk():
        source = op.operands[0].producer if op.name == "torch_c.to_builtin_tensor" else None
        if source is not None and source.name == "torch_c.from_builtin_tensor":
            op.result.replace_uses(source.operands[0])
    erase_dead_ops(module.root)


def _erase_unused_target_ops(module: Module) -> None:
    for op in reversed(module.walk()):
        is_ours = op.name.startswith(("tosa.", "stablehlo.", "torch_c.", "tensor.", "arith.")) and not op.name.endswith(
            "custom_call"
        )
        if is_ours and op.results and op.block is not None and not any(result.has_users for result in op.results):
            op.erase()
