"""What a program does for a caller who uses torch. No other caller imports this."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from torchopt._runtime.values import NumpyValues, numpy_dtype

_CARRIERS = {1: "int8", 2: "int16", 4: "int32"}  # for the dtypes that torch does not exchange with NumPy


class TorchValues(NumpyValues):
    def to_array(self, value: Any) -> np.ndarray:
        if not isinstance(value, torch.Tensor):
            return np.asarray(value)
        try:
            return value.numpy()
        except (TypeError, RuntimeError):  # it needs a gradient, is conjugated or sparse, or NumPy lacks its dtype
            if not value.is_cpu:
                raise ValueError(f"a program takes tensors on the CPU, not on {value.device}") from None
        plain = value.detach().to_dense().resolve_conj().resolve_neg()
        dtype = numpy_dtype(str(plain.dtype).removeprefix("torch."))
        if dtype.isbuiltin == 1:
            return plain.numpy()
        return plain.view(getattr(torch, _CARRIERS[dtype.itemsize])).numpy().view(dtype)

    def from_array(self, array: np.ndarray) -> torch.Tensor:
        if array.dtype.isbuiltin == 1:
            return torch.from_numpy(array)
        return torch.from_numpy(array.view(_CARRIERS[array.itemsize])).view(getattr(torch, array.dtype.name))

    def write(self, target: Any, new: np.ndarray | None, name: str) -> None:
        if not isinstance(target, torch.Tensor):
            super().write(target, new, name)
        elif new is None:
            torch.autograd.graph.increment_version(target)
        else:
            with torch.no_grad():
                (target.copy_ if new.shape == target.shape else target.set_)(self.from_array(new))

    def draw_seed(self) -> int:
        return int(torch.randint(2**62, (), device="cpu"))
