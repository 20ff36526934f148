"""Our own ops for an accelerator that has its channels last. Each is PyTorch's op between two permutes.

The weight of a convolution has its second axis last too.
"""

from __future__ import annotations

from typing import Any

from torchopt._core.facts.records import find_rule
from torchopt.api import Builder, Tensor, TensorType, Trait, op, tensor_type


def _first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def _last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _register(name: str, traits: Trait = Trait.NONE) -> None:
    def permuted(x: Any, order: Any) -> Any:
        is_image = isinstance(x, Tensor | TensorType) and x.rank > 2
        if is_image and isinstance(x, TensorType):
            return tensor_type([x.sizes[dim] for dim in order(x.rank)], x.dtype)
        return x.permute(order(x.rank)) if is_image else x

    def rule(*operands: Any) -> TensorType:
        own = find_rule(name)
        assert own is not None
        return permuted(own(*(permuted(x, _first) for x in operands)), _last)

    @op(f"torchopt.channels_last_{name.partition('.')[2]}", type_rule=rule, traits=traits, on_demand=True)
    def between_permutes(aten: Builder, *operands: Any) -> Tensor:
        return permuted(aten.op(name, *(permuted(x, _first) for x in operands)), _last)


_register("aten.convolution", Trait.PRODUCT)
_register("torchopt.integer_convolution", Trait.PRODUCT)
for _kind in ("max", "avg"):
    for _rank in (1, 2, 3):
        _register(f"aten.{_kind}_pool{_rank}d")
