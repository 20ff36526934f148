"""Targets that have only tensors: a number is one of rank 0, and loops and branches carry arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.buffers import needs_copy
from torchopt._backends.builtin import builtin_type, from_builtin, take_regions, to_builtin
from torchopt._backends.emitting.signatures import convert_signatures, entrances_of, exits_of, note_size_checks
from torchopt._backends.emitting.target import ArrayTarget
from torchopt._core.facts import types as ty
from torchopt._core.facts.dtypes import BOOL, FLOAT64, INT64, DType
from torchopt._core.facts.sizes import LARGEST_SIZE, Size
from torchopt._core.facts.types import SCALAR_DTYPES, TensorType, Type, tensor_type
from torchopt._core.ir.graph import Block, Op, Operand, Value, type_of
from torchopt._core.ir.import_attributes import SETTINGS, WHOLE
from torchopt._core.ir.module import Module
from torchopt._core.passes.context import PassContext
from torchopt._core.rewrite.builder import UNBOUNDED_TRIPS
from torchopt._core.rewrite.dead_code import erase_dead_ops
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.rewriter import Decline, Rewriter

# Stand-ins for casts between a Torch scalar and a tensor of rank 0, which `finish` resolves.
_TO_SCALAR, _FROM_SCALAR = "torch_c.from_rank_zero", "torch_c.to_rank_zero"
_SCALAR_TYPES = {INT64: ty.INT, FLOAT64: ty.FLOAT, BOOL: ty.BOOL}


class TensorsOnlyTarget(ArrayTarget):
    def prepare(self, module: Module, ctx: PassContext) -> None:
        for value, place in entrances_of(module):
            if value.type.kind in SCALAR_DTYPES:
                scalar, value.type, value.symbolic = value.type, tensor_type((), SCALAR_DTYPES[value.type.kind]), None
                if value.has_users:
                    value.replace_uses(Rewriter(module, place).create("torch.aten.item", [value], [scalar]).result)

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        if WHOLE not in op.attributes:
            return super().lower(op, rewriter)
        self.emit.insert_with(rewriter)
        inputs, results = [self._as_array(x, x.type) for x in op.inputs()], [self._carried(x.type) for x in op.results]
        name, attributes = self.custom_call(op.attributes[WHOLE], op.attributes[SETTINGS], has_effects=not results)
        self.replace(op, rewriter, self.emit.op_like(name, inputs, results, attributes, ()))
        return None

    def custom_call(self, name: str, settings: str, has_effects: bool) -> tuple[str, dict[str, Any]]:
        """The target's op that calls a kernel of the consumer's, and its attributes. `settings` is JSON."""
        raise Declined(f"{self.title} has no custom calls")

    def lower_control_flow(self, op: Op, rewriter: Rewriter) -> None:
        self.replace(op, rewriter, self._lower_if(op) if op.name == "torch.prim.If" else self._lower_loop(op))

    def read_scalar(self, operand: Value, dtype: DType) -> Array:
        return self.emit.op(_FROM_SCALAR, [operand], (), dtype)

    def bind_scalar(self, held: Array, type_: Type) -> Value:
        return self.emit.builder.create(_TO_SCALAR, [held.value], [type_]).result

    def finish(self, module: Module, ctx: PassContext) -> None:
        note_size_checks(self.emit.assumed)
        for end in exits_of(module):
            self.emit.insert_with(Rewriter(module, end))
            end.set_operands([self._as_result(operand) for operand in end.operands])
        for op in module.walk():
            if op.name == _FROM_SCALAR:
                self._resolve_read(op, Rewriter(module, op))
        erase_dead_ops(module.root)
        for op in module.walk():
            if op.name in self.postponed and op.result.tensor_type.dtype.kind != "quant":
                self.emit.insert_with(rewriter := Rewriter(module, op))
                if array := self.apply_lowering(op):
                    rewriter.replace(op, self.bind(array, op.result.type))
            elif op.name == _TO_SCALAR:  # it feeds an op that the user lowers
                rewriter, scalar = Rewriter(module, op), _SCALAR_TYPES[self._held(op.result).dtype]
                element = rewriter.create("tensor.extract", op.operands, [builtin_type(scalar)]).result
                rewriter.replace(op, from_builtin(rewriter, element, scalar))
        convert_signatures(module, self.emit)
        self.cancel_casts(module)
        self.erase_unused(module)
        self.tidy(module, ctx)

    def tidy(self, module: Module, ctx: PassContext) -> None:
        """The target's last changes, when every op is lowered."""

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
