"""The tensors of `.npz` files."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from torchopt._runtime import npz
from torchopt._runtime.interpreter.errors import BadInputs


def load_inputs(path: str, names: Sequence[str] = ()) -> list[torch.Tensor]:
    return _tensors(lambda: npz.read_inputs(path, names))


def unpack_inputs(data: bytes, source: str) -> list[torch.Tensor]:
    return _tensors(lambda: npz.unpack_inputs(data, source))


def _tensors(read: Callable[[], list[np.ndarray]]) -> list[torch.Tensor]:
    try:
        return list(map(torch.from_numpy, read()))
    except ValueError as error:
        raise BadInputs(str(error)) from None
    except TypeError as error:
        raise BadInputs(f"cannot read the inputs: {str(error).partition('. ')[0]}") from None


def pack(prefix: str, tensors: Sequence[torch.Tensor]) -> bytes:
    return npz.pack_arrays({f"{prefix}{index}": to_array(tensor) for index, tensor in enumerate(tensors)})


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """Dtypes that numpy lacks widen to 32 bits, which loses nothing."""
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()
    return np.asarray(tensor.to_dense().resolve_conj().resolve_neg().numpy())


def as_unsigned(x: torch.Tensor) -> torch.Tensor:
    return x.view(getattr(torch, f"uint{8 * x.element_size()}"))
