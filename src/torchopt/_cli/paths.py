"""The one check, before any work starts, that no output of a command would destroy another of its files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from torchopt._cli.flags import Arguments, UsageError
from torchopt._driver.files import is_stream


class Use(NamedTuple):
    role: str  # as a message names it
    path: str | None
    is_written: bool = False
    replaces: str | None = None  # the input that this output is a new version of, and so may overwrite


def output_paths(arguments: Arguments) -> dict[str, str]:
    """The output of each input.

    In a folder, it has its input's name. If two names are equal, the folders that tell them apart are kept too.
    """
    inputs, folder = arguments.inputs, arguments.values.get("output-dir")
    if folder is None:
        return {inputs[0] if inputs else "-": arguments.values.get("o", "-")}
    if not inputs or "-" in inputs:
        raise UsageError("`--output-dir` needs the names of input files; for standard input, use `-o`")
    paths = {os.path.abspath(name): name for name in inputs}
    if len({os.path.basename(path) for path in paths}) == len(paths):
        return {name: os.path.join(folder, os.path.basename(path)) for path, name in paths.items()}
    common = os.path.commonpath([os.path.dirname(path) for path in paths])
    return {name: os.path.join(folder, os.path.relpath(path, common)) for path, name in paths.items()}


def check_paths(uses: Iterable[Use]) -> None:
    seen: dict[object, list[Use]] = {}
    for use in uses:
        is_standard_output = use.path == "-" and use.is_written
        if use.path and not is_standard_output and (file := _identity(use.path)) is not None:
            for other in seen.setdefault(file, []):
                output, victim = (use, other) if use.is_written else (other, use)
                if output.is_written and (victim.is_written or output.replaces != victim.path):
                    raise UsageError(f"{output.role} would overwrite {victim.role}: both are `{output.path}`")
            seen[file].append(use)


def _identity(path: str) -> object:
    """Equal for all names of one file, links included. None for a device or a pipe."""
    try:
        found = os.stat(0 if path == "-" else path)
    except OSError:
        return os.path.realpath(path)
    return None if is_stream(path, found) else (found.st_dev, found.st_ino)
