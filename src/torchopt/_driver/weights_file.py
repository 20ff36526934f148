"""A safetensors file that a run reads or adds to. It changes only when the whole run has succeeded."""

from __future__ import annotations

import os
from collections.abc import Mapping

from torchopt._core.safetensors import Entry, WantedWeight, WeightsError, find_weights, read_entries, write_entries
from torchopt._driver import files


class WeightsFile:
    """Its methods raise OSError and `WeightsError`."""

    def __init__(self, path: str) -> None:
        if path in ("", "-"):
            raise WeightsError("name the file with the option `file=`")
        self.path = path

    def entries(self) -> dict[str, Entry]:
        """None of a file that is missing or empty. A file of another kind raises, so it is never overwritten."""
        return self._read()[0]

    def find(self, wanted: Mapping[str, WantedWeight], allow_missing: bool) -> dict[str, Entry]:
        return find_weights(files.current(self.path), wanted, allow_missing)

    def write(self, entries: Mapping[str, Entry]) -> None:
        """Keeps what other tools have noted in the file."""
        notes, temporary = self._read()[1], files.stage(self.path)
        try:
            write_entries(temporary, entries, notes)
        except BaseException:
            files.discard([temporary])
            raise
        files.staged[os.path.realpath(self.path)] = temporary

    def _read(self) -> tuple[dict[str, Entry], dict[str, str]]:
        path = files.current(self.path)
        is_new = not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path))
        return ({}, {}) if is_new else read_entries(path)
