"""An artifact: IREE's bytecode module, which is a zip archive, with one more entry that says how to call it."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

from torchopt._core.safetensors import Layout, WantedWeight
from torchopt._runtime.signature import Signature
from torchopt._version import VERSION

FORMAT = 1
WEIGHTS_SCOPE = "model"  # of the parameters that stay in files
_MANIFEST = "torchopt.json"
_START = b"PK\x03\x04"
_FIRST_ENTRY = slice(30, 39)


class Manifest(NamedTuple):
    device: str
    signatures: Mapping[str, Signature]
    overwritten: Mapping[str, list[int]]  # for each function, the arguments whose memory IREE may write its results to
    weights: Mapping[str, WantedWeight]  # those that stay in files
    is_small: bool  # so that waking threads would take longer than the work
    kernels: Mapping[str, list[tuple[str, str]]]  # for each function, the kernels that it calls and the layer of each
    arithmetic: Mapping[str, int]  # the operations of each layer, if the module was Torch IR of static sizes

    def add_to(self, path: str) -> None:
        fields = {"format": FORMAT, "producer": f"torchopt {VERSION}", **self._asdict()}
        fields["signatures"] = {name: signature.to_json() for name, signature in self.signatures.items()}
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(fields))


class Artifact(NamedTuple):
    data: mmap.mmap  # in memory of our own, so that nothing which happens to the file can end the process
    manifest: Manifest


def is_artifact(start: bytes) -> bool:
    """Judges by the first 64 bytes of a file."""
    return start.startswith(_START) and start[_FIRST_ENTRY] == b"module.fb"


def read_artifact(path: str) -> Artifact:
    """Raises ValueError for a file that we cannot use, and OSError for one that we cannot read."""
    with open(path, "rb") as file:
        if not is_artifact(file.read(64)):
            raise ValueError(f"`{path}` is not an artifact; `torchopt-import MODEL --emit vmfb` writes one")
        try:
            manifest = _read_manifest(zipfile.ZipFile(file), path)
        except (zipfile.BadZipFile, EOFError, NotImplementedError, KeyError, TypeError, SyntaxError, OSError):
            raise ValueError(f"the artifact `{path}` is cut short or damaged") from None
        data = _private_memory(os.fstat(file.fileno()).st_size)
        file.seek(0)
        file.readinto(data)
    return Artifact(data, manifest)


def _read_manifest(archive: zipfile.ZipFile, path: str) -> Manifest:
    if _MANIFEST not in archive.namelist():
        raise ValueError(f"`{path}` is a module of IREE's that torchopt did not write, so it has no signature")
    fields: dict[str, Any] = json.loads(archive.read(_MANIFEST))
    if fields["format"] != FORMAT:
        written = f"has format {fields['format']}, from {fields.get('producer', 'a newer release')}"
        raise ValueError(f"the artifact `{path}` {written}, but torchopt {VERSION} reads format {FORMAT}; upgrade it")
    if archive.testzip() is not None:  # damaged machine code would end the process
        raise zipfile.BadZipFile
    fields["signatures"] = {name: Signature.from_json(each) for name, each in fields["signatures"].items()}
    fields["weights"] = {
        name: WantedWeight(Layout(dtype, tuple(shape), size), *rest)
        for name, ((dtype, shape, size), *rest) in fields["weights"].items()
    }
    return Manifest(*(fields[name] for name in Manifest._fields))


def _private_memory(size: int) -> mmap.mmap:
    if not hasattr(mmap, "MADV_HUGEPAGE"):
        return mmap.mmap(-1, size)
    data = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # each call reads all weights, and large pages make that cheaper
        data.madvise(mmap.MADV_HUGEPAGE)
    return data
