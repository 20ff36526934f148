"""Large tensors that stay out of the IR while the passes run. The IR has a `dense_resource` without data for each."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from torchopt._core.facts.dtypes import DType
from torchopt._core.ir.bindings import ir

Reader = Callable[[], Any]  # gives the bytes, as any buffer


class WeightStore:
    """A forked worker inherits it, and hands back the tensors that it computes as files in `folder`."""

    def __init__(self, folder: str, smallest: int, only_floats: bool) -> None:
        self._folder = folder
        self._smallest = smallest
        self._only_floats = only_floats
        self._readers: dict[str, Reader] = {}

    def takes(self, dtype: DType, size: int) -> bool:
        return size >= self._smallest and (dtype.is_float if self._only_floats else dtype.kind != "bool")

    def borrow(self, name: str, type_: Any, read: Reader) -> Any:
        """The attribute for data that stays where it is. Only the process that owns the store may add such."""
        attribute = new_reference(name, type_)
        self._readers[resource_name(attribute)] = read
        return attribute

    def keep(self, name: str, type_: Any, data: Any) -> Any:
        """The attribute for a copy of `data`."""
        count = 0
        while self.reader(resource_name(attribute := new_reference(f"{name}.{count}" if count else name, type_))):
            count += 1
        with open(os.path.join(self._folder, resource_name(attribute)), "wb") as file:
            file.write(data)
        return attribute

    def reader(self, name: str) -> Reader | None:
        path = os.path.join(self._folder, name)
        if name in self._readers or not (_is_plain(name) and os.path.isfile(path)):
            return self._readers.get(name)
        import numpy as np

        return lambda: np.memmap(path, np.uint8, "r")


current: WeightStore | None = None


@contextlib.contextmanager
def storing(smallest: int, only_floats: bool = False) -> Iterator[WeightStore]:
    import tempfile

    global current
    with tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
        outer, current = current, WeightStore(folder, smallest, only_floats)
        try:
            yield current
        finally:
            current = outer


def reader_of(attribute: Any) -> Reader | None:
    """Of a resource whose data is in the current store."""
    return current.reader(resource_name(attribute)) if current else None


def new_reference(name: str, type_: Any) -> Any:
    """A resource without data. Its name gets a suffix if this one is taken."""
    return ir.Attribute.parse(f"dense_resource<{resource_key(name)}> : {type_}", type_.context)


def resource_key(name: str) -> str:
    """The nearest name that a resource, and a file, can have."""
    return re.sub(r"[^\w.]", "_", name if name[:1].isalpha() or name[:1] == "_" else f"_{name}", flags=re.ASCII)[:200]


def resource_name(attribute: Any) -> str:
    name = str(attribute).removeprefix("dense_resource<").rpartition("> : tensor<")[0]
    return ir.Attribute.parse(name, attribute.context).value if name.startswith('"') else name


def _is_plain(name: str) -> bool:
    return re.fullmatch(r"\w[\w.]*", name, re.ASCII) is not None
