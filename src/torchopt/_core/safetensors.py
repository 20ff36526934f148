"""The safetensors format, one tensor at a time. Its own package wants all tensors in memory, and torch for bf16."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from torchopt._core.facts.dtypes import DType

_DTYPES = {
    "i1": "BOOL", "ui8": "U8", "si8": "I8", "ui16": "U16", "si16": "I16", "ui32": "U32", "si32": "I32", "ui64": "U64",
    "si64": "I64", "f16": "F16", "bf16": "BF16", "f32": "F32", "f64": "F64", "f8E5M2": "F8_E5M2",
    "f8E4M3FN": "F8_E4M3", "f8E4M3FNUZ": "F8_E4M3FNUZ", "f8E5M2FNUZ": "F8_E5M2FNUZ", "f8E8M0FNU": "F8_E8M0",
    "complex<f32>": "C64",
}  # fmt: skip
_METADATA, _OURS = "__metadata__", "torchopt."
_MAX_HEADER = 100_000_000  # as the format has it
Path = str | os.PathLike[str]
# A file, a folder of shards, the index of one, or several of these.
Files = Path | Sequence[Path] | None


class WeightsError(ValueError):
    """The message says what is wrong with the file."""


class Layout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    size: int

    @classmethod
    def of(cls, dtype: DType, shape: Sequence[int]) -> Layout:
        """A dtype that the format lacks is stored as bytes, in one more dimension."""
        width = max(dtype.bits // 8, 1)
        if dtype.name in _DTYPES:
            return cls(_DTYPES[dtype.name], tuple(shape), math.prod(shape) * width)
        return cls("U8", (*shape, width), math.prod(shape) * width)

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
    read: Callable[[], Any]  # gives the bytes
    path: str = ""
    offset: int = 0


class WantedWeight(NamedTuple):
    """What a module knows of a tensor that it only names."""

    layout: Layout
    names: Sequence[str]  # under which a file may have it; tied weights have several
    dtype: str = ""  # as the file must spell it, where the layout has lost the sign
    digest: str = ""  # empty if the compiler never saw the data


def digest_of(layout: Layout, data: Any) -> str:
    digest = hashlib.sha256(str(layout).encode())
    digest.update(data)
    return digest.hexdigest()


def read_entries(path: str) -> tuple[dict[str, Entry], dict[str, str]]:
    """The tensors, and the notes of other tools. It reads only the header; each entry reads its data when asked."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise WeightsError("it is not a regular file")
    with open(path, "rb") as file:
        length, total = int.from_bytes(file.read(8), "little"), os.path.getsize(path)
        if length > min(_MAX_HEADER, total - 8):
            raise WeightsError("it is not a safetensors file, or it is cut short")
        text = file.read(length)
    try:
        header = json.loads(text)
        notes = header.pop(_METADATA, None) or {}
        entries = {name: _entry(path, 8 + length, fields, notes.get(_OURS + name)) for name, fields in header.items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise WeightsError("its header is not that of a safetensors file") from None
    if any(entry.offset + entry.layout.size > total for entry in entries.values()):
        raise WeightsError("it is cut short")
    return entries, {key: note for key, note in notes.items() if not key.startswith(_OURS)}


def _entry(path: str, base: int, fields: dict[str, Any], note: str | None) -> Entry:
    start, end = fields["data_offsets"]
    if not all(type(number) is int for number in (start, end, *fields["shape"])) or not 0 <= start <= end:
        raise ValueError
    digest, is_resource, name = (note or "").partition(" ")
    origin = Origin(digest, name if is_resource else None) if note else None
    layout = Layout(str(fields["dtype"]), tuple(fields["shape"]), end - start)
    return Entry(layout, origin, partial(_read, path, base + start, layout.size), path, base + start)


def _read(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(size)


def write_entries(path: str, entries: Mapping[str, Entry], foreign_notes: Mapping[str, str]) -> None:
    # The widest elements come first, so that each tensor is aligned.
    names = sorted(entries, key=lambda name: -entries[name].layout.size // (math.prod(entries[name].layout.shape) or 1))
    notes = dict(foreign_notes)
    header: dict[str, Any] = {_METADATA: notes}
    offset = 0
    for name in names:
        (dtype, shape, size), origin = entries[name][:2]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
        if origin:
            notes[_OURS + name] = " ".join(part for part in origin if part is not None)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(entries[name].read())


def find_weights(files: Files, wanted: Mapping[str, WantedWeight], allow_missing: bool = False) -> dict[str, Entry]:
    """The entry for each weight. Raises `WeightsError` if one is missing, or is not the tensor that was compiled."""
    if wanted and files is None:
        raise WeightsError(f"the weights are in a file, which must be named; `{next(iter(wanted))}` is one of them")
    entries: dict[str, Entry] = {}
    for path in _paths(files):
        try:
            entries = read_entries(path)[0] | entries
        except (OSError, WeightsError) as error:
            raise WeightsError(f"cannot read the weights file `{path}`: {reason_of(error)}") from None
    prefix, found = _wrapper_prefix(entries, wanted.values()), {}
    for key, weight in wanted.items():
        name = next((short for name in weight.names if (short := name.removeprefix(prefix)) in entries), None)
        if name is not None and (problem := _problem_with(entries[name], weight)):
            raise WeightsError(f"`{name}` in `{entries[name].path}` {problem}")
        if name is not None:
            found[key] = entries[name]
    if len(found) < len(wanted) and not allow_missing:
        missing = [weight.names[0] for key, weight in wanted.items() if key not in found]
        where = ", ".join(f"`{path}`" for path in _paths(files))
        raise WeightsError(
            f"{where} has no tensor named `{missing[0]}`; it lacks {len(missing)} of this module's weights"
        )
    return found


def reason_of(error: OSError | WeightsError) -> str:
    return str(error.strerror if isinstance(error, OSError) else error)


def _paths(files: Files) -> list[str]:
    found = []
    for each in [files] if isinstance(files, str | os.PathLike) else files or ():
        path = os.fspath(each)
        if os.path.isdir(path):
            shards = sorted(name for name in os.listdir(path) if name.endswith(".safetensors"))
            found += [os.path.join(path, name) for name in shards] or [path]
        elif path.endswith(".json"):
            found += [os.path.join(os.path.dirname(path), name) for name in _shards_in_index(path)]
        else:
            found.append(path)
    return found


def _shards_in_index(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return sorted(set(map(os.path.basename, json.load(file)["weight_map"].values())))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it has no `weight_map` of file names"
        raise WeightsError(f"cannot read the index of shards `{path}`: {reason}") from None


def _wrapper_prefix(entries: Mapping[str, Entry], wanted: Iterable[WantedWeight]) -> str:
    """A checkpoint's names lack the path of the model in a module that wraps it. That is the same for all of them."""
    weights = list(wanted)
    shared = os.path.commonprefix([name for weight in weights for name in weight.names])
    prefixes = ["", *(shared[: at + 1] for at, letter in enumerate(shared) if letter == ".")]
    return max(prefixes, key=lambda start: sum(any(n.removeprefix(start) in entries for n in w.names) for w in weights))


def _problem_with(entry: Entry, wanted: WantedWeight) -> str | None:
    if not entry.layout.fits(wanted.layout) or wanted.dtype not in ("", entry.layout.dtype):
        return (
            f"is {entry.layout}, but the IR needs {wanted.layout._replace(dtype=wanted.dtype or wanted.layout.dtype)}"
        )
    digest = digest_of(entry.layout, entry.read()) if entry.origin or wanted.digest else ""
    if entry.origin and entry.origin.digest != digest:
        return "is damaged: its data does not match its checksum"
    if not digest.startswith(wanted.digest):
        return "has other values than the module was compiled with; compile it again with these weights"
    return None
