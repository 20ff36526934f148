"""Compute ops on constants at compile time."""

from __future__ import annotations

from torchopt.api import (
    LITERAL,
    Decline,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    TensorType,
    Value,
    is_evaluable,
    option,
    pattern,
    stored_part,
)


class TorchFoldConstants(Pass, name="torch-fold-constants"):
    """Compute ops on constants at compile time, unless the result is larger than its operands.

    It may change rounding: sums and functions such as exp are computed in f64 and rounded once.
    """

    per_function = True
    max_bytes: int = option(1 << 28, "Leave an op alone if its result or an operand is larger than this.")
    small_bytes: int = option(256, "A result of at most this size may be larger than its operands.")

    def run(self, module: Module, ctx: PassContext) -> None:
        while True:
            constant: dict[Op, None] = {}
            for op in module.walk():
                if all(x.producer in constant for x in op.inputs()) and self._is_worth_it(op):
                    constant[op] = None
            # Only the end of a chain becomes a literal, so a weight is copied once.
            ends = [op for op in constant if any(user not in constant for x in op.results for user in x.users)]
            ctx.count("folded", sum(self._fold(module, op, constant) for op in ends))
            if not ctx.rewrite(module, [folded_numbers]):
                return

    def _is_worth_it(self, op: Op) -> bool:
        if op.name == LITERAL or not is_evaluable(op):
            return op.name == LITERAL
        made, *given = (_bytes(value.tensor_type) for value in (op.results[0], *set(op.inputs())))
        return all(0 < size <= self.max_bytes for size in (made, *given)) and made <= max(self.small_bytes, sum(given))

    def _fold(self, module: Module, end: Op, constant: dict[Op, None]) -> int:
        """Folds the op, or if it cannot be computed, what is nearest before it. Returns how many it folded."""
        pending, count = [end], 0
        while pending:
            op = pending.pop()
            if op.name == LITERAL or op not in constant:
                continue
            del constant[op]
            aten = Rewriter(module, op)
            literals = [self._literal(aten, result) if result.has_users else None for result in op.results]
            if any(new is None and old.has_users for new, old in zip(literals, op.results)):
                pending += [x.producer for x in op.inputs() if x.producer]
            else:
                aten.replace(op, *literals)
                count += 1
        return count

    def _literal(self, aten: Rewriter, value: Value) -> Value | None:
        array = aten.evaluate(value)
        if array is None:
            return None
        type_ = value.tensor_type
        if stored_part(array).size == 1:
            return aten.constant(array.flat[0].item(), type_.dtype, array.shape).value
        if _bytes(type_) > max(self.small_bytes, _stored_bytes(aten, value)):
            return None  # a splat would have to be written out
        return aten.constant(array, type_.dtype).value


@pattern("torch.aten.Int.Tensor", "torch.aten.Float.Tensor", "torch.aten.item")
def folded_numbers(op: Op, rewriter: Rewriter) -> Decline | None:
    tensor = op.operands[0]
    is_one_number = tensor.type.complete and tensor.type.numel == 1 and tensor.type.dtype.kind == op.result.type.kind
    values = rewriter.values_of(tensor) if is_one_number else None
    if values is None or values[0] >= 2**63:
        return Decline("it is not a constant of the result's kind")
    rewriter.replace(op, values[0])
    return None


def _bytes(type_: TensorType) -> int:
    return (type_.numel or 0) * max(type_.dtype.bits // 8, 1)


def _stored_bytes(aten: Rewriter, value: Value) -> int:
    """Of the literals that it is computed from, splats apart."""
    behind = [value]
    for each in behind:
        behind += [x for x in dict.fromkeys(each.producer.inputs() if each.producer else ()) if x not in behind]
    literals = [x for x in behind if x.producer and x.producer.name == LITERAL]
    return sum(_bytes(x.tensor_type) for x in literals if not aten.is_splat(x))
