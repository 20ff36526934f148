"""Stand-ins for example tensors. This module does not import torch until a tensor is needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


class TensorPlaceholder:
    """The shape and dtype of an argument. A size of -1 or None is known only at run time."""

    def __init__(self, shape: Iterable[int | None], dtype: torch.dtype) -> None:
        import torch

        self.shape = [-1 if size is None else size for size in shape]
        self.dtype = dtype
        self._example: torch.Tensor | None = None
        if not all(type(size) is int and size >= -1 for size in self.shape):
            raise ValueError(f"each size must be -1, None or an int that is not negative: {self.shape}")
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")

    @staticmethod
    def like(tensor: torch.Tensor, dynamic_axes: Iterable[int] | None = None) -> TensorPlaceholder:
        """A placeholder for `tensor`, which still serves as the example where the model has to run."""
        shape = list(tensor.shape)
        for axis in dynamic_axes or ():
            if not -len(shape) <= axis < len(shape):
                raise ValueError(f"the dynamic axis {axis} is out of range for a tensor of rank {len(shape)}")
            shape[axis] = -1
        placeholder = TensorPlaceholder(shape, tensor.dtype)
        placeholder._example = tensor
        return placeholder

    def __repr__(self) -> str:
        return f"TensorPlaceholder({self.shape}, {self.dtype})"
