"""The one check, before any work starts, that no output of a command would destroy another of its files."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from torchopt._cli.flags import UsageError


class Use(NamedTuple):
    role: str  # as a message names it
    path: str | None
    is_written: bool = False
    replaces: str | None = None  # the input that this output is a new version of, and so may overwrite


def check_paths(uses: Iterable[Use]) -> None:
    seen: dict[object, list[Use]] = {}
    for use in uses:
        if use.path and use.path != "-" and (file := _identity(use.path)) is not None:
            for other in seen.setdefault(file, []):
                output, victim = (use, other) if use.is_written else (other, use)
                if output.is_written and (victim.is_written or output.replaces != victim.path):
                    raise UsageError(f"{output.role} would overwrite {victim.role}: both are `{victim.path}`")
            seen[file].append(use)


def _identity(path: str) -> object:
    """Equal for all names of one file, links included. None for a device or a pipe."""
    try:
        found = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    is_stream = not stat.S_ISREG(found.st_mode) or os.path.abspath(path).startswith(("/dev/", "/proc/"))
    return None if is_stream else (found.st_dev, found.st_ino)
