"""The safetensors format, one tensor at a time. Its own package wants all tensors in memory, and torch for bf16."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torchopt._core.diagnostics import codes
from torchopt._core.ir.module import Module
from torchopt._core.ir.stored_tensors import StoredTensor
from torchopt._core.passes.context import PassContext
from torchopt._driver import files

_DTYPES = {
    "i1": "BOOL", "ui8": "U8", "si8": "I8", "ui16": "U16", "si16": "I16", "ui32": "U32", "si32": "I32", "ui64": "U64",
    "si64": "I64", "f16": "F16", "bf16": "BF16", "f32": "F32", "f64": "F64", "f8E5M2": "F8_E5M2",
    "f8E4M3FN": "F8_E4M3", "f8E4M3FNUZ": "F8_E4M3FNUZ", "f8E5M2FNUZ": "F8_E5M2FNUZ", "f8E8M0FNU": "F8_E8M0",
    "complex<f32>": "C64",
}  # fmt: skip
_METADATA = "__metadata__"
_MAX_HEADER = 100_000_000  # as the format has it


class WeightsError(Exception):
    """The message says what is wrong with the file."""


class Layout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    size: int

    @classmethod
    def of(cls, tensor: StoredTensor) -> Layout:
        """A dtype that the format lacks is stored as bytes, in one more dimension."""
        if tensor.dtype.name in _DTYPES:
            return cls(_DTYPES[tensor.dtype.name], tuple(tensor.shape), tensor.size)
        return cls("U8", (*tensor.shape, tensor.element_bytes), tensor.size)

    def fits(self, wanted: Layout) -> bool:
        """Lowering drops the sign of an integer type, so either sign will do. Format 1 had some float8 as bytes."""
        if wanted.dtype.startswith("F8") and self == ("U8", (*wanted.shape, 1), wanted.size):
            return True
        return self[1:] == wanted[1:] and self.dtype.replace("U", "I") == wanted.dtype.replace("U", "I")

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} in {self.size} bytes"


class Origin(NamedTuple):
    """What we note about a tensor in the file's metadata."""

    digest: str
    resource_name: str | None  # None if the data was written in place


class Entry(NamedTuple):
    layout: Layout
    origin: Origin | None
    read: Callable[[], Any]


def digest_of(layout: Layout, data: bytes) -> str:
    digest = hashlib.sha256(str(layout).encode())
    digest.update(data)
    return digest.hexdigest()


@contextmanager
def reporting(module: Module, ctx: PassContext, verb: str, path: str) -> Iterator[None]:
    """Turns a problem with the file into an error of the pass."""
    try:
        yield
    except (OSError, WeightsError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        where = f" `{path}`" if path else ""
        ctx.error(module.root, f"cannot {verb} the weights file{where}: {reason}", code=codes.WEIGHTS_FILE)


def read_entries(path: str, must_exist: bool) -> tuple[dict[str, Entry], dict[str, str]]:
    """The tensors, and the notes of other tools. It reads only the header; each entry reads its data when asked."""
    if path in ("", "-"):
        raise WeightsError("name the file with the option `file=`")
    path = files.current(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise WeightsError("it is not a regular file")
    if not must_exist and not (os.path.exists(path) and os.path.getsize(path)):
        return {}, {}
    with open(path, "rb") as file:
        length, total = int.from_bytes(file.read(8), "little"), os.path.getsize(path)
        if length > min(_MAX_HEADER, total - 8):
            raise WeightsError("it is not a safetensors file, or it is cut short")
        text = file.read(length)
    try:
        header = json.loads(text)
        notes = header.pop(_METADATA, None) or {}
        entries = {
            name: _entry(path, 8 + length, fields, notes.get("torchopt." + name)) for name, fields in header.items()
        }
        return entries, {key: note for key, note in notes.items() if not key.startswith("torchopt.")}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise WeightsError("its header is not that of a safetensors file") from None


def _entry(path: str, base: int, fields: dict[str, Any], note: str | None) -> Entry:
    start, end = fields["data_offsets"]
    if not all(type(number) is int for number in (start, end, *fields["shape"])) or not 0 <= start <= end:
        raise ValueError

    def read() -> bytes:
        if base + end > os.path.getsize(path):
            raise WeightsError("it is cut short")
        with open(path, "rb") as file:
            file.seek(base + start)
            return file.read(end - start)

    digest, is_resource, name = (note or "").partition(" ")
    origin = Origin(digest, name if is_resource else None) if note else None
    return Entry(Layout(str(fields["dtype"]), tuple(fields["shape"]), end - start), origin, read)


def write_entries(path: str, entries: dict[str, Entry], foreign_notes: dict[str, str]) -> None:
    """The file changes when the whole run has succeeded."""
    # The widest elements come first, so that each tensor is aligned.
    names = sorted(entries, key=lambda name: -entries[name].layout.size // (math.prod(entries[name].layout.shape) or 1))
    notes = dict(foreign_notes)
    header: dict[str, Any] = {_METADATA: notes}
    offset = 0
    for name in names:
        (dtype, shape, size), origin, _ = entries[name]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
        if origin:
            notes["torchopt." + name] = " ".join(part for part in origin if part is not None)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    temporary = files.stage(path)
    try:
        with open(temporary, "wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for name in names:
                file.write(entries[name].read())
    except BaseException:
        files.discard([temporary])
        raise
    files.staged[os.path.realpath(path)] = temporary
