"""Finds our own modules by their names and reads their bytecode, in a fraction of the general machinery's steps."""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType

_OURS = ("torchopt.", "torchopt_passes.")
_BYTECODE = f".{sys.implementation.cache_tag}.pyc"


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, bytecode: str, source: os.stat_result) -> None:
        super().__init__(name, path)
        self._bytecode = bytecode
        self._stamp = (source.st_size << 64 | int(source.st_mtime) % 2**32 << 32).to_bytes(12, "little")

    def get_code(self, name: str) -> CodeType | None:
        try:
            with open(self._bytecode, "rb", buffering=0) as file:
                data = file.readall()
        except OSError:
            data = b""
        is_current = data[4:16] == self._stamp  # the header of PEP 552, after the magic number
        return marshal.loads(data[16:]) if is_current else super().get_code(name)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """None leaves the module to the finders that follow."""
        if not (path and name.startswith(_OURS)):
            return None
        last = name.rpartition(".")[2]
        for folder, stem in ((path[0], last), (path[0] + os.sep + last, "__init__")):
            source, bytecode = f"{folder}{os.sep}{stem}.py", f"{folder}{os.sep}__pycache__{os.sep}{stem}{_BYTECODE}"
            try:
                spec = ModuleSpec(name, _Loader(name, source, bytecode, os.stat(source)), origin=source)
            except OSError:
                continue
            spec.has_location, spec.cached = True, bytecode
            spec.submodule_search_locations = None if stem is last else [folder]
            return spec
        return None


def import_quickly() -> None:
    """It affects the whole process, so only a command calls it."""
    sys.meta_path.insert(0, _Finder())
