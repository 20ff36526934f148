"""Ordinary clean-ups: common subexpressions and algebraic identities."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from torchopt.api import (
    LITERAL,
    Block,
    Builder,
    Decline,
    Declined,
    Module,
    Op,
    Pass,
    PassContext,
    Rewriter,
    Tensor,
    Value,
    before_widening,
    either,
    find_schema,
    has_effects,
    is_tensor,
    named,
    on_values,
    only_moves,
    option,
    pattern,
    rule,
    sized_type,
)

from .torch_simplify_movement import MOVEMENT, order_of, permuted

_SMALL = 16  # elements; larger literals are left to `torch-share-weights`


class TorchSimplify(Pass, name="torch-simplify"):
    """Compute equal ops once, drop arithmetic that changes nothing, and simplify movement. No value changes."""

    per_function = True
    merge_equal_ops: bool = option(True, "Compute equal ops once. If false, only those that move data are merged.")

    def run(self, module: Module, ctx: PassContext) -> None:
        identities = [dropped_arithmetic, joined_casts, transposed_products, sizes_read_earlier]
        ctx.rewrite(module, [*MOVEMENT, *identities])
        for function in module.functions():
            ctx.count("common subexpressions", _merge_equal_ops(module, function.regions[0], {}, self.merge_equal_ops))


def _without_effect(aten: Builder, x: Tensor) -> Tensor:
    """Adding zero is not among them: it turns -0 into 0."""
    return either(
        aten.op("aten.mul.Scalar", x, 1), aten.op("aten.mul.Tensor", x, 1), x.div(1), x**1, x - 0, x.neg().neg()
    )


@rule(_without_effect, shared=True)
def dropped_arithmetic(aten: Builder, x: Tensor) -> Tensor:
    return x  # where the op promotes or broadcasts, the types differ and the rule declines


def _cast_twice(aten: Builder, x: Tensor, wide: Any, dtype: Any) -> Tensor:
    return named("inner", x.to(wide)).to(dtype)


@rule(_cast_twice, shared=True)
def joined_casts(aten: Builder, result: Tensor, inner: Tensor, x: Tensor) -> Tensor:
    if before_widening(inner.value) is inner.value or not result.dtype.is_float:
        raise Declined("the first cast rounds")
    return x.to(result.dtype)


def _transposed_product(aten: Builder, a: Tensor, b: Tensor, order: Any, first: Any, second: Any) -> Tensor:
    return permuted(named("product", either(a.mm(b), a.bmm(b), a @ b)), order, first, second)


@rule(_transposed_product)
def transposed_products(aten: Builder, result: Tensor, product: Tensor, a: Tensor, b: Tensor) -> Tensor:
    def is_transposed(x: Tensor) -> bool:
        op = x.value.producer
        is_permuted = op is not None and op.family in ("aten.permute", "aten.transpose")
        return is_permuted and order_of(x) == [*range(x.rank - 2), x.rank - 1, x.rank - 2]

    if min(a.rank, b.rank) < 2 or not is_transposed(result) or not (is_transposed(a) or is_transposed(b)):
        raise Declined("no transpose would cancel")
    assert product.value.producer is not None
    return aten.op(product.value.producer.name, b.transpose(-2, -1), a.transpose(-2, -1))


@pattern("torch.aten.size.int")
def sizes_read_earlier(op: Op, rewriter: Rewriter) -> Decline | None:
    """A tensor is then not kept for its size alone, and equal sizes become one op."""
    if not is_tensor(op.self) or type(op.dim) is not int or op.self.producer is None or op.self.producer.regions:
        return Decline("nothing comes before it")
    wanted = sized_type(op.self).sizes[op.dim]
    for tensor in filter(is_tensor, op.self.producer.inputs()):
        if wanted in (sizes := sized_type(tensor).sizes):
            rewriter.replace(op, rewriter.wrap(tensor).size(sizes.index(wanted)))
            return None
    return Decline("no operand has this size")


def _merge_equal_ops(module: Module, block: Block, outside: dict[Hashable, Op], merges_all: bool) -> int:
    seen, count = dict(outside), 0
    for op in block:
        count += sum(_merge_equal_ops(module, region, seen, merges_all) for region in op.regions)
        key = _key(op, module) if merges_all or only_moves(op.name) else None
        if key is not None and (first := seen.setdefault(key, op)) is not op:
            Rewriter(module, op).replace(op, *first.results)
            count += 1
    return count


def _key(op: Op, module: Module) -> Hashable | None:
    """Equal for ops that give the same results. None for one that must stay."""
    schema = find_schema(op.name)
    if op.regions or not op.results or has_effects(op) or not on_values(op) or (schema and "random" in schema.tags):
        return None
    if any(value.type.kind not in ("tensor", "int", "float", "bool") for value in op.inputs() + op.results):
        return None  # a list may be written to
    types = tuple(result.type for result in op.results)
    if op.name != LITERAL:
        return op.name, _frozen(op.operands), types, repr(op.attributes)
    data = Rewriter(module, op).bytes_of(op.result) if (op.result.tensor_type.numel or 0) <= _SMALL else None
    return data and (data, types)


def _frozen(operands: list[Any]) -> Hashable:
    """`repr` tells 1 from 1.0 and True, and 0.0 from -0.0."""
    return tuple(x if type(x) is Value else _frozen(x) if isinstance(x, list) else repr(x) for x in operands)
