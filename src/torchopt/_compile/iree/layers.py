"""Finds out which layer each of IREE's kernels belongs to, for a profile."""

from __future__ import annotations

import pathlib
import re
from typing import Any

from torchopt._core.ir.bindings import ir
from torchopt._core.ir.locations import layer_of
from torchopt._driver.reading.loading import located_things, set_location

_CALL = re.compile(
    r'util\.func \w+ @"?([^"(]+)|stream\.cmd\.dispatch @\S+::@"?([^\s"\[(]+).*?^ *\} (loc\([^\n]*)', re.S | re.M
)


def number_layers(root: Any) -> list[str]:
    """Makes each location the index of its layer among those returned. So no path of a file reaches an artifact."""
    layers: dict[str, int] = {}
    numbered: dict[Any, Any] = {}
    for thing in located_things(root):
        if (key := thing.location.attr) not in numbered:
            index = layers.setdefault(layer_of(thing.location), len(layers))
            numbered[key] = ir.Location.name(f"#{index}", context=root.context)
        set_location(thing, numbered[key])
    return list(layers)


def dumping_flags(folder: str) -> list[str]:
    """IREE then writes its schedule into the folder."""
    return [
        "--mlir-print-ir-after=iree-stream-schedule-allocation", f"--mlir-print-ir-tree-dir={folder}",
        "--mlir-print-debuginfo", "--mlir-print-local-scope", "--mlir-elide-elementsattrs-if-larger=4",
        "--mlir-elide-resource-strings-if-larger=4",
    ]  # fmt: skip


def kernels_in(folder: str, layers: list[str]) -> dict[str, list[tuple[str, str]]]:
    """For each function, its calls of kernels in order, each with its layer. Equal layers share a kernel."""
    found: dict[str, list[tuple[str, str]]] = {}
    calls: list[tuple[str, str]] = []
    for path in pathlib.Path(folder).rglob("*.mlir"):
        for function, kernel, location in _CALL.findall(path.read_text(errors="replace")):
            if function:
                calls = found[function] = []
            else:
                index = re.search(r'"#(\d+)"', location)
                calls.append((kernel, layers[int(index[1])] if index else ""))
    return found
