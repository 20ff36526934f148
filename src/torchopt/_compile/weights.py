"""Keeps large weights out of the IR while the passes run. Afterwards each is copied once: into the IR, or a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from torchopt._compile.errors import failure
from torchopt._compile.pipelines import ONE_AT_A_TIME
from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.records import Diagnostic
from torchopt._core.ir.bindings import ir
from torchopt._core.ir.import_attributes import WEIGHTS
from torchopt._core.ir.stored_tensors import StoredTensor, native_stored_tensors
from torchopt._core.ir.weight_store import WeightStore, storing
from torchopt._core.safetensors import Entry, Path, WeightsError, digest_of, reason_of
from torchopt._driver import files
from torchopt._driver.weights_file import WeightsFile

_LARGE = 1 << 20
SMALLEST_IN_A_FILE = 1 << 12


@contextlib.contextmanager
def kept_aside(file: Path | None, enabled: bool) -> Iterator[WeightStore | None]:
    """While it lasts, importers and passes leave only the names of large tensors in the IR."""
    if file is not None:
        with _reporting(file):
            WeightsFile(os.fspath(file)).entries()  # a file of another kind is refused before the long work
    store = storing(_LARGE, only_floats=True) if file is None else storing(SMALLEST_IN_A_FILE)
    with ONE_AT_A_TIME, store if enabled else contextlib.nullcontext() as found:
        yield found


def settle(module: Any, store: WeightStore | None, file: Path | None) -> Any:
    """Gives `module` the weights that it still names, or with `file`, writes those and its other large ones there."""
    if file is not None:
        with _reporting(file), files.transaction():
            _move_to_file(module, store, WeightsFile(os.fspath(file)))
            files.commit_staged()
    elif store is not None:
        for tensor in native_stored_tensors(module.operation):
            if (name := tensor.resource_name) and (read := store.reader(name)):
                tensor.fill(read().copy(), name + "_data")
    return module


def _move_to_file(module: Any, store: WeightStore | None, file: WeightsFile) -> None:
    """No tensor of the file changes. Where one has the name of a weight but other data, the weight gets a suffix."""
    present, added, notes = file.entries(), {}, {}
    for tensor in native_stored_tensors(module.operation):
        name, layout = tensor.resource_name or "constant", tensor.layout
        borrowed = store and store.reader(name)
        read = borrowed or StoredTensor(tensor.attribute, tensor.dtype).read
        if tensor.size < SMALLEST_IN_A_FILE or tensor.dtype.kind == "bool" or (data := read()) is None:
            continue
        digest = digest_of(layout, data)
        if not borrowed:
            name = tensor.refer_to(name + "_file")
        while name in present and digest_of(present[name].layout, present[name].read()) != digest:
            name = tensor.refer_to(f"{name}_{digest[:8]}")
        if name not in present:
            added[name] = Entry(layout, None, read)
        notes[name] = f'{{digest = "{digest[:16]}"}}'
    if added or not present:
        file.write(present | added)
    attributes = module.operation.attributes
    known = {each.name: each.attr for each in attributes[WEIGHTS]} if WEIGHTS in attributes else {}
    known |= {name: ir.Attribute.parse(note, module.context) for name, note in notes.items()}
    attributes[WEIGHTS] = ir.DictAttr.get(known, module.context)


@contextlib.contextmanager
def _reporting(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, WeightsError) as error:
        message = f"cannot write the weights file `{file}`: {reason_of(error)}"
        raise failure("Writing the weights", [Diagnostic("error", codes.WEIGHTS_FILE, message)]) from None
