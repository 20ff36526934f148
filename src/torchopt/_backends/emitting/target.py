"""Connects the array language to the graph: operands in, results out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchopt._backends import complex_ops
from torchopt._backends.arrays.array import Array, static_shape
from torchopt._backends.arrays.constants import read_literal
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.arrays.registry import Lowerings, Site, lowers
from torchopt._backends.builtin import TO_TENSOR, from_builtin
from torchopt._backends.lowerings import (
    elementwise,  # noqa: F401
    integers,  # noqa: F401
    movement,  # noqa: F401
    reductions,  # noqa: F401
    windows,  # noqa: F401
)
from torchopt._backends.lowerings.scalars import dtype_of_scalar
from torchopt._backends.target import Target
from torchopt._core.analysis.bindings import ASSERT, GUARD
from torchopt._core.facts import types as ty
from torchopt._core.facts.dtypes import INT64, DType
from torchopt._core.facts.sizes import Size
from torchopt._core.facts.types import SCALAR_DTYPES, TensorType, Type
from torchopt._core.ir.graph import Block, Op, Operand, Value
from torchopt._core.ir.literals import LITERAL
from torchopt._core.ir.module import Module
from torchopt._core.rewrite.dead_code import erase_dead_ops, has_effects, is_unused
from torchopt._core.rewrite.decompositions import Declined
from torchopt._core.rewrite.rewriter import Decline, Rewriter

_PURE_DIALECTS = ("tosa.", "stablehlo.", "linalg.", "torch_c.", "tensor.", "arith.", "math.")
_ON_COMPLEX = (
    "torch.aten.complex",
    "torch.aten.real",
    "torch.aten.imag",
    "torch.aten.size.int",
    "torch.aten.view.dtype",
)


class ArrayTarget(Target):
    # Lowered where they are read, and last, because decompositions and `complex_ops` look through them.
    postponed: tuple[str, ...] = (LITERAL,)

    def __init__(self, emitter: Emitter, own: Lowerings) -> None:
        self.unchecked: list[tuple[Op, Op]] = []
        self.emit = emitter
        self.title = emitter.title
        self.lowerings = {**lowers, **own}
        self.lowered: dict[Value, Any] = {}  # the array or size behind each Torch value that replaced a result
        self.literals: dict[Op, Any] = {}

    def check_dtype(self, type_: TensorType) -> None:
        """Declines a tensor that the target cannot hold."""
        raise NotImplementedError

    def _hides(self, dtype: DType) -> bool:
        is_unsigned = not dtype.signed and not self.emit.keeps_unsigned
        is_signless = dtype.kind == "int" and (dtype.bits == 8 or is_unsigned)
        return is_signless or self.emit.stored(dtype) is not dtype

    def library_takes(self, op: Op) -> bool:
        return op.name in self.postponed and not complex_ops.splits(op)

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        self.emit.insert_with(rewriter)
        self.emit.subject = op.name.removeprefix("torch.")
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
        if op.name in ("torch.prim.If", "torch.prim.Loop"):
            self.lower_control_flow(op, rewriter)
        elif types and all(map(_is_empty, types)) and not has_effects(op):
            self.replace(op, rewriter, [self.emit.full(type_.shape, 0, type_.dtype) for type_ in types])  # type: ignore[attr-defined]
        elif op.name in self.lowerings and (op.name in _ON_COMPLEX or not touches_complex):
            results = self.apply_lowering(op)
            self.replace(op, rewriter, [results] if len(types) == 1 else results)
        else:
            return Decline("")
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

    def lower_control_flow(self, op: Op, rewriter: Rewriter) -> None:
        """Replaces a branch or a loop. The Torch ops inside it are lowered afterwards."""
        raise NotImplementedError

    def cancel_casts(self, module: Module) -> None:
        for op in module.walk():
            source = (
                op.operands[0].producer if op.name.startswith("torch_c.to_") and type(op.operands[0]) is Value else None
            )
            if (
                source is not None
                and source.name.startswith("torch_c.from_")
                and source.operands[0].type is op.result.type
            ):
                op.result.replace_uses(source.operands[0])
        erase_dead_ops(module.root)

    def erase_unused(self, module: Module) -> None:
        for op in reversed(module.walk()):
            if is_unused(op) and op.name.startswith(_PURE_DIALECTS) and not op.name.endswith("custom_call"):
                op.erase()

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
            array = self.apply_lowering(source) if source is not None and source.name in self.postponed else None
            return array or self._read_tensor(operand, type_)
        if type_.kind not in SCALAR_DTYPES:
            raise Declined(f"{emit.title} has no run-time values of type {type_}")
        held = self.read_scalar(operand, SCALAR_DTYPES[type_.kind])
        return held.as_size() if type_ is ty.INT else held

    def _read_tensor(self, operand: Value, type_: TensorType) -> Array:
        """Every reader must see the same sizes, so there is one cast, where it dominates them all."""
        emit, builder = self.emit, self.emit.builder
        block = operand.producer.require_live() if operand.producer else block_of(operand)
        before = operand.producer.next if operand.producer else block.first
        cast = Op(TO_TENSOR, [operand], [emit.type_of(type_.shape, type_.dtype)], builder.loc)
        array = self.lowered[operand] = emit.wrap(block.insert(cast, before).result, type_.shape, type_.dtype)
        return array

    def apply_lowering(self, op: Op) -> Any:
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
            held = emit.as_number(emit.array(result, dtype))
            if held.value is None:
                return held.splat
            if dtype is not INT64:
                result = held
            elif not isinstance(result, Size):
                result = held.as_size()
            elif result.source is None:
                result = held.as_size(result)
            value = self.bind_scalar(held, type_)
            value.symbolic = result if type_ is ty.INT else None
        self.lowered[value] = result
        return value

    def replace(self, op: Op, rewriter: Rewriter, results: Sequence[Any]) -> None:
        pairs = zip(results, op.results)
        rewriter.replace(op, *[self.bind(new, old.type) if old.has_users else None for new, old in pairs])

    def read_scalar(self, operand: Value, dtype: DType) -> Array:
        raise NotImplementedError

    def bind_scalar(self, held: Array, type_: Type) -> Value:
        raise NotImplementedError


def _was_erased(found: Any) -> bool:
    producer = found.value.producer if type(found) is Array and found.value is not None else None
    return producer is not None and producer.block is None


def _touches_complex(op: Op) -> bool:
    return any(isinstance(x.type, TensorType) and x.type.dtype.is_complex for x in op.inputs() + op.results)


def _is_empty(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.is_static and type_.numel == 0 and type_.dtype.category < 3


def block_of(argument: Value) -> Block:
    block = argument.users[0].require_live()
    while argument not in block.arguments:
        assert block.parent is not None
        block = block.parent.require_live()
    return block
