"""An accelerator answers one question: can it take this op, and if not, why?"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from torchopt._backends.target import Target
from torchopt._core.facts.dtypes import DType
from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.schemas import family_of, find_schema
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op
from torchopt._core.ir.module import Module

CHANNELS_LAST = "torchopt.channels_last_"  # in place of an op's namespace, for that op in this layout


def listed_name(op: Op) -> str:
    """A description names an op in the same way for either layout."""
    stem = op.name.partition(CHANNELS_LAST)[2]
    return next((name for name in (f"torch.aten.{stem}", f"torch.torchopt.{stem}") if find_schema(name)), op.name)


class Limits(NamedTuple):
    dtypes: tuple[DType, ...] = ()  # of one op, in place of the accelerator's
    max_rank: int | None = None
    max_length: int | None = None  # of the axis that an op works along
    max_kernel: int | None = None
    max_stride: int | None = None
    static_sizes: bool = False

    def objection(self, op: Op, tensors: list[TensorType]) -> str:
        if self.static_sizes and not all(type_.is_static for type_ in tensors):
            return "it needs static sizes"
        if self.max_rank is not None and (rank := max(type_.rank for type_ in tensors)) > self.max_rank:
            return f"its rank of {rank} is above the limit of {self.max_rank}"
        stride = getattr(op, "stride", None) or getattr(op, "kernel_size", [])  # a pooling's default
        for name, limit, sizes in (
            ("kernel", self.max_kernel, _kernel_of(op)),
            ("stride", self.max_stride, stride),
            ("axis", self.max_length, _lengths_of(op, tensors[0])),
        ):
            if limit is None:
                continue
            for size in sizes if isinstance(sizes, list) else [sizes]:
                if type(size) is not int:
                    return f"its {name} is known only at run time"
                if size > limit:
                    return f"its {name} is above the limit of {limit}"
        return ""


def _kernel_of(op: Op) -> list[int]:
    if not (hasattr(op, "weight") and hasattr(op, "stride")):
        return getattr(op, "kernel_size", [])
    shape = op.operands[1].type.shape
    return list(shape[1:-1] if CHANNELS_LAST in op.name else shape[2:])


def _lengths_of(op: Op, first: TensorType) -> list[int | None]:
    if not hasattr(op, "dim"):
        return []
    if (dims := op.dim) in (None, []) or not first.rank:
        return [first.numel]
    return [
        first.shape[dim % first.rank] if type(dim) is int else None
        for dim in (dims if isinstance(dims, list) else [dims])
    ]


class Accelerator(NamedTuple):
    name: str
    ops: frozenset[str] = frozenset()  # as the graph spells them
    dtypes: tuple[DType, ...] = ()
    layout: str = "channels-first"
    fused: Mapping[str, tuple[str, ...]] = {}  # the families in each sequence
    limits: Limits = Limits()
    limits_by_family: Mapping[str, Limits] = {}
    integer_kernels: bool = False
    target: Target | None = None  # a plugin's, which then answers in place of all the above

    def listed_ops(self) -> list[str]:
        return sorted(self.ops.union(*self.fused.values()))

    def objection(self, op: Op, module: Module, is_fused: bool = False) -> str:
        """Why it cannot take the op, or "" if it can. An op of a fused sequence need not be listed by itself."""
        tensors = [x.type for x in op.inputs() + op.results if isinstance(x.type, TensorType)]
        if not tensors or op.regions or not op.name.startswith("torch."):
            return "it is no op on tensors"
        if self.target is not None:
            return self.target.objection(op, module)
        if not (is_fused or listed_name(op) in self.ops):
            return "it is not listed"
        if self.layout == "channels-last" and has_trait(op.name, Trait.CHANNELS_FIRST):
            return "it has its channels first"
        limits = self.limits_by_family.get(family_of(listed_name(op)), self.limits)
        if others := sorted(type_.dtype.name for type_ in tensors if type_.dtype not in (limits.dtypes or self.dtypes)):
            return f"it has a tensor of {others[0]}"
        return limits.objection(op, tensors)
