"""Keeps large weights out of the IR while the passes run. Afterwards each is copied once: into the IR, or a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from torchopt._compile.errors import failure
from torchopt._compile.pipelines import ONE_AT_A_TIME
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir import literals
from torchopt._core.ir.stored_tensors import StoredTensor, native_stored_tensors, new_reference
from torchopt._driver import files
from torchopt._driver.weights_file import Entry, Layout, WeightsError, read_entries, write_entries

_LARGE = 1 << 20
_SMALLEST_IN_A_FILE = 1 << 12
_File = str | os.PathLike[str] | None


@contextlib.contextmanager
def kept_aside(file: _File, enabled: bool) -> Iterator[dict[str, Callable[[], Any]]]:
    """While it lasts, importers leave only the names of large tensors. It gives what reads each one's data."""
    with ONE_AT_A_TIME:
        if file is not None:
            with _reporting(file):
                read_entries(os.fspath(file), must_exist=False)  # so that no file of another kind is overwritten
        smallest = _SMALLEST_IN_A_FILE if file is not None else _LARGE
        outer, literals.aside = literals.aside, literals.Aside({}, smallest, file is not None) if enabled else None
        try:
            yield literals.aside.readers if literals.aside else {}
        finally:
            literals.aside = outer


def settle(module: Any, readers: dict[str, Callable[[], Any]], file: _File) -> Any:
    """Gives `module` the weights that it still names, or with `file`, writes those and its other large ones there."""
    if file is None:
        for tensor in native_stored_tensors(module.operation) if readers else ():
            if (name := tensor.resource_name) in readers:
                tensor.fill(readers[name]().copy(), name + "_data")
        return module
    path = os.fspath(file)
    with _reporting(file), files.transaction():
        present, notes = read_entries(path, must_exist=False)
        entries = {name: entry for name, entry in present.items() if entry.origin is None and name not in readers}
        entries |= dict(
            _moved(tensor, readers) for tensor in native_stored_tensors(module.operation) if _is_large(tensor)
        )
        write_entries(path, entries, notes)
        files.commit_staged()
    return module


def _is_large(tensor: StoredTensor) -> bool:
    return tensor.size >= _SMALLEST_IN_A_FILE and tensor.dtype.kind != "bool"


def _moved(tensor: StoredTensor, readers: dict[str, Callable[[], Any]]) -> tuple[str, Entry]:
    name, layout = tensor.resource_name or "constant", Layout.of(tensor)
    if name in readers:
        return name, Entry(layout, None, readers[name])
    original, reference = StoredTensor(tensor.attribute, tensor.dtype), new_reference(name + "_file", tensor)
    tensor.replace(reference.attribute)
    return str(reference.resource_name), Entry(layout, None, original.read)


@contextlib.contextmanager
def _reporting(file: _File) -> Iterator[None]:
    try:
        yield
    except (OSError, WeightsError) as error:
        message = f"cannot write the weights file `{file}`: {error.strerror if isinstance(error, OSError) else error}"
        raise failure("Writing the weights", [Diagnostic("error", codes.WEIGHTS_FILE, message)]) from None
