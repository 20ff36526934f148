"""Inputs and results in `.npz` files, as `in0`, `in1`, ... and `out0`, `out1`, ..."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def read_inputs(path: str, names: Sequence[str] = ()) -> list[np.ndarray]:
    """Raises ValueError."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise ValueError(f"cannot read the inputs in `{path}`: {error.strerror}") from None
    return unpack_inputs(data, f"`{path}`", names)


def unpack_inputs(data: bytes, source: str, names: Sequence[str] = ()) -> list[np.ndarray]:
    """The arrays with these names, or else `in0`, `in1`, ..., or else the unnamed ones. Others are ignored."""
    if not data.startswith(b"PK"):
        raise ValueError(f"{source} is not an .npz file, such as `numpy.savez(path, in0=x, in1=y)` writes")
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            if "in0" in archive.files or set(names).isdisjoint(archive.files):
                prefix = "arr_" if all(name.startswith("arr_") for name in archive.files) else "in"
                count = sum(bool(re.fullmatch(prefix + r"(0|[1-9]\d*)", name)) for name in archive.files)
                names = [f"{prefix}{index}" for index in range(count)]
            missing = [name for name in names if name not in archive.files]
            if not missing:
                return [archive[n].astype(archive[n].dtype.newbyteorder("="), order="C") for n in names]
    except Exception as error:  # numpy, zipfile and zlib each have their own errors for a damaged file
        raise ValueError(f"cannot read the inputs in {source}: {str(error).partition('. ')[0]}") from None
    raise ValueError(f"{source} has no array `{missing[0]}`, though it has later ones")


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Dtypes that NumPy's files lack widen to 32 bits, which loses nothing."""
    import zipfile

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # `savez` would take some names for its own parameters
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array if array.dtype.isbuiltin == 1 else array.astype(np.float32))
    return buffer.getvalue()


def preview(array: np.ndarray, type_text: str, limit: int) -> str:
    """Such as `f32[2, 8] = [1, 2, 3, 4, 5, 6, ...]`."""
    is_precise = array.dtype in (np.float64, np.complex128)
    items = [number_text(element.item(), is_precise) for element in array.reshape(-1)[:limit]]
    return f"{type_text} = " + (f"[{', '.join(items + ['...'] * (array.size > limit))}]" if array.ndim else items[0])


def number_text(value: Any, is_precise: bool) -> str:
    return format(value, ".15g" if is_precise else ".7g") if isinstance(value, float | complex) else str(value)
