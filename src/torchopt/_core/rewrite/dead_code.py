"""Which ops have effects, and the removal of unused ones that have none."""

from __future__ import annotations

from functools import cache

from torchopt._core.facts.schemas import find_schema
from torchopt._core.ir.graph import Block, Op

_PURE = frozenset(
    "torch." + name
    for name in (
        "vtensor.literal", "tensor.literal", "tensor_static_info_cast", "derefine", "copy.to_tensor", "copy.to_vtensor",
        "constant.number", "symbolic_int", "prim.ListConstruct", "prim.TupleConstruct", "prim.DictConstruct",
        "prim.ListUnpack", "prim.TupleUnpack", "prim.TupleIndex", "prim.Uninitialized", "prim.unchecked_cast",
        "prim.If", "prim.If.yield", "prim.Loop", "prim.Loop.condition",
    )
)  # fmt: skip


@cache
def _is_pure(name: str) -> bool:
    if name in _PURE or name.startswith("torch_c.to_") or name.startswith("torch_c.from_"):
        return True
    schema = find_schema(name) if name.startswith("torch.") else None
    return schema is not None and bool(schema.results) and all(p.alias != "w" for p in schema.parameters)


def has_effects(op: Op) -> bool:
    """False if running the op matters only for its results. An op that we do not know may have effects."""
    return not _is_pure(op.name) or (bool(op.regions) and not all(_is_pure(inner.name) for inner in op.walk()))


def is_unused(op: Op) -> bool:
    """Whether it has results, and nothing reads them."""
    for result in op.results:
        if result._users:
            return False
    return bool(op.results)


def is_dead(op: Op) -> bool:
    for result in op.results:
        if result._users:
            return False
    return bool(op.results or op.regions) and not has_effects(op)


def erase_dead_ops(root: Op) -> None:
    for region in root.regions:
        _sweep(region)


def _sweep(block: Block) -> None:
    for op in reversed([*block]):
        if op.results and op.results[0]._users and not op.regions:
            continue  # as most ops do, and this runs for each of them several times
        if is_dead(op):
            op.erase()
        elif op.regions:
            erase_dead_ops(op)
