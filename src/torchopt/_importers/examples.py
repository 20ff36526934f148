"""Example arguments, and real tensors for the placeholders among them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from torchopt._compat.pytorch import pytree
from torchopt._importers.placeholders import TensorPlaceholder
from torchopt._importers.structure import argument_attributes

_TENSOR_LIKE = (torch.Tensor, TensorPlaceholder)
# Made-up dynamic sizes: one that survives five halvings, and one that fits a short table of positions.
_LARGE, _SMALL = 64, 8
_MOST_LARGE_AXES = 3


class Call(NamedTuple):
    """The arguments of an entry point: tensors, placeholders, constants and containers of them."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any] = {}
    is_flat: bool = False  # the callee takes only the tensors, one by one
    positional: Sequence[str] = ()  # the names of the parameters that the model takes by position

    def tensors(self) -> list[Any]:
        """The tensors and placeholders, depth first. They are the compiled function's arguments."""
        return [leaf for leaf in pytree.tree_leaves(self._tree()) if isinstance(leaf, _TENSOR_LIKE)]

    def attributes(self) -> dict[str, Any]:
        leaves, spec = pytree.tree_flatten(self._tree())
        constants = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, _TENSOR_LIKE)}
        return argument_attributes(spec, constants, self.positional)

    def map(self, convert: Callable[[Any], Any]) -> Call:
        return Call(*pytree.tree_map_only(_TENSOR_LIKE, convert, self._tree()))

    def with_tensors(self, tensors: Sequence[Any]) -> Call:
        remaining = iter(tensors)
        return self.map(lambda _: next(remaining))

    def sizes_to_try(self) -> tuple[int, ...]:
        """What to make up for the dynamic sizes of placeholders that have no example."""
        made_up = [len(dynamic_axes(x)) for x in self.tensors() if dynamic_axes(x) and x._example is None]
        return (_LARGE, _SMALL) if made_up and max(made_up) <= _MOST_LARGE_AXES else (_SMALL,)

    def concrete(self, size: int) -> Call:
        """A call on new contiguous tensors, which the model may write."""
        generator = torch.Generator().manual_seed(0)
        return self.map(lambda x: _example(x, size, generator).detach().clone(**_layout(x)))

    def _tree(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(self.args), dict(self.kwargs)


def _layout(tensor: Any) -> dict[str, Any]:
    return (
        {"memory_format": torch.contiguous_format} if getattr(tensor, "layout", torch.strided) is torch.strided else {}
    )


def dynamic_axes(tensor: torch.Tensor | TensorPlaceholder) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size < 0]


def _example(source: torch.Tensor | TensorPlaceholder, size: int, generator: torch.Generator) -> torch.Tensor:
    if isinstance(source, torch.Tensor):
        return source
    example = source._example
    if example is None or example.numel() == 0:
        shape = [size if given < 0 else given for given in source.shape]
        if source.dtype.is_floating_point or source.dtype.is_complex:
            return torch.randn(shape, generator=generator).to(source.dtype)
        return torch.zeros(shape, dtype=source.dtype)  # zero is valid as an index
    # PyTorch takes a size of 1 for a constant.
    return example.expand([2 if n == 1 and given < 0 else n for n, given in zip(example.shape, source.shape)])
