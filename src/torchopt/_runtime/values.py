"""A caller's tensors, arrays and numbers as NumPy arrays that share their memory, and back."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from torchopt._runtime.signature import Slot, describe

_NUMBER_KINDS = {bool: "biuf", int: "iuf", float: "f"}  # the kinds of dtypes that hold each


@cache
def numpy_dtype(name: str) -> np.dtype:
    import ml_dtypes

    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        raise RuntimeError(f"a program cannot take or return tensors of {name}") from None


class NumpyValues:
    """One of the two kinds of tensors that callers use. The other is `TorchValues`."""

    def to_array(self, value: Any) -> np.ndarray:
        return np.asarray(value)

    def from_array(self, array: np.ndarray) -> Any:
        return array

    def write(self, target: Any, new: np.ndarray | None, name: str) -> None:
        """Gives a written argument its new value, which is None if the program wrote it in place."""
        if new is not None and new.shape != target.shape:
            raise ValueError(f"the program changes the shape of `{name}`, which only a torch tensor allows")
        if new is not None:
            np.copyto(target, new)

    def draw_seed(self) -> int:
        return int(np.random.randint(2**62, dtype=np.int64))


def checked(array: np.ndarray, value: Any, slot: Slot) -> np.ndarray:
    """`array`, which shows `value`, as the compiled code takes it."""
    wanted, held = numpy_dtype(slot.dtype), numpy_dtype(slot.held_as)
    if array.dtype is held is wanted and array.shape == slot.shape:
        return array
    is_number = type(value) in _NUMBER_KINDS or (slot.shape is None and array.size == 1)
    if is_number and not slot.shape and wanted.kind in _NUMBER_KINDS.get(type(array.item()), ""):
        array = _converted(array.reshape(()), wanted, slot)
    elif slot.any_sign and array.dtype.kind == "u" and array.itemsize == wanted.itemsize:
        array = array.view(wanted)
    shape = slot.shape or ()
    fits = array.ndim == len(shape) and all(size is None or size == own for size, own in zip(shape, array.shape))
    is_narrowed = array.dtype == held and held.itemsize < wanted.itemsize
    if not fits or not (array.dtype == wanted or is_narrowed):
        is_tensor = array.dtype.kind not in "OUS" and not isinstance(value, list | tuple)
        found = describe(array.dtype.name, array.shape) if is_tensor else f"a {type(value).__name__}"
        raise ValueError(f"`{slot.name}` is {found}, but must be {slot.describe()}")
    return array.view(held) if array.itemsize == held.itemsize else _converted(array, held, slot)


def restored(array: np.ndarray, slot: Slot) -> np.ndarray:
    """A result of the compiled code, in the model's dtype."""
    if slot.dtype == slot.held_as:
        return array
    wanted = numpy_dtype(slot.dtype)
    return array.view(wanted) if wanted.itemsize == array.itemsize else array.astype(wanted)


def _converted(array: np.ndarray, dtype: np.dtype, slot: Slot) -> np.ndarray:
    converted = array.astype(dtype)
    if dtype.kind in "iu" and not np.array_equal(converted, array):
        raise ValueError(f"`{slot.name}` has a value that does not fit in the {dtype} that the program holds it in")
    return converted
