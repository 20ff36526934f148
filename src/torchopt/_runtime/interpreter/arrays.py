"""Inputs and results in `.npz` files, as `in0`, `in1`, ... and `out0`, `out1`, ..."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchopt._runtime.interpreter.errors import BadInputs


def load_inputs(path: str) -> list[torch.Tensor]:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise BadInputs(f"cannot read the inputs in `{path}`: {error.strerror}") from None
    return unpack_inputs(data, f"`{path}`")


def unpack_inputs(data: bytes, source: str) -> list[torch.Tensor]:
    """The arrays `in0`, `in1`, ... of an `.npz` archive, or else its unnamed ones. Other names are ignored."""
    if not data.startswith(b"PK"):
        raise BadInputs(f"{source} is not an .npz file, such as `numpy.savez(path, in0=x, in1=y)` writes")
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            prefix = "arr_" if all(name.startswith("arr_") for name in archive.files) else "in"
            arrays = {name: archive[name] for name in archive.files if re.fullmatch(prefix + r"(0|[1-9]\d*)", name)}
        names = [f"{prefix}{index}" for index in range(len(arrays))]
        missing = [name for name in names if name not in arrays]
        if not missing:
            return [torch.from_numpy(arrays[n].astype(arrays[n].dtype.newbyteorder("="), order="C")) for n in names]
    except Exception as error:  # numpy, zipfile and zlib each have their own errors for a damaged file
        raise BadInputs(f"cannot read the inputs in {source}: {str(error).partition('. ')[0]}") from None
    raise BadInputs(f"{source} has no array `{missing[0]}`, though it has later ones")


def pack(prefix: str, tensors: Sequence[torch.Tensor]) -> bytes:
    buffer = io.BytesIO()
    arrays: dict[str, Any] = {f"{prefix}{index}": to_array(t) for index, t in enumerate(tensors)}
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """Dtypes that numpy lacks widen to 32 bits, which loses nothing."""
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()
    return np.asarray(tensor.to_dense().numpy())
