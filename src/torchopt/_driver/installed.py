"""Quick looks at the installed packages. Importing `importlib.metadata` alone takes longer than a small compilation."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress


def _metadata_folders() -> Iterator[str]:
    for folder in sys.path:
        try:
            names = os.listdir(folder or ".")
        except OSError:
            continue
        prefix = os.path.join(folder, "")
        yield from [prefix + name for name in names if name.endswith((".dist-info", ".egg-info"))]


def version_of(package: str) -> str:
    for folder in _metadata_folders():
        name, _, version = os.path.splitext(os.path.basename(folder))[0].partition("-")
        if name == package and version:
            return version
    return "unknown"


def any_entry_point_in(group: str) -> bool:
    heading = f"[{group}]".encode()
    for folder in _metadata_folders():
        if os.access(path := f"{folder}{os.sep}entry_points.txt", os.R_OK):  # few packages have one
            with suppress(OSError), open(path, "rb", buffering=0) as file:
                if heading in file.readall():
                    return True
    return False
