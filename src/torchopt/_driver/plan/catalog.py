"""Every pass and pipeline with its help, for listings and suggestions.

The bindings cannot list the library's passes, so `library_passes.tsv` does: name, C++ class, options and summary.
"""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple

from torchopt._driver.plan import library, registry
from torchopt._driver.plan.options import value_text
from torchopt._driver.plan.passes import Pipeline
from torchopt._driver.plan.planner import Scheduled
from torchopt._driver.plan.plugins import load_installed_plugins
from torchopt._driver.plan.syntax import Element, parse_options


class OptionEntry(NamedTuple):
    name: str
    default: str = ""
    help: str = ""


class Entry(NamedTuple):
    name: str
    origin: str
    class_name: str  # empty for a pipeline
    options: tuple[OptionEntry, ...]
    summary: str


@cache
def library_entries() -> dict[str, Entry]:
    with open(os.path.join(os.path.dirname(__file__), "library_passes.tsv"), encoding="utf-8") as table:
        rows = [line.rstrip("\n").split("\t") for line in table if not line.startswith("#")]
    return {
        name: Entry(name, "library", class_name, tuple(map(OptionEntry, options.split())), summary)
        for name, class_name, options, summary in rows
    }


def all_names() -> list[str]:
    return [*library_entries(), *registry.load_all()]


def all_entries(upstream: bool) -> list[Entry]:
    load_installed_plugins()
    theirs = {name: _with_defaults(entry) for name, entry in library_entries().items()}
    ours = {name: _entry_of(kind) for name, kind in registry.load_all().items()}
    return sorted((ours | theirs if upstream else theirs | ours).values())


def class_name_of(item: Scheduled) -> str:
    """What MLIR calls a pass in dumps and reports."""
    if item.instance is not None:
        return type(item.instance).__name__
    entry = library_entries().get(item.name)
    return entry.class_name if entry else item.name.title().replace("-", "") + "Pass"


def _with_defaults(entry: Entry) -> Entry:
    printed = dict(parse_options(library.expand(Element(entry.name))[0].options)) if entry.class_name else {}
    return entry._replace(options=tuple(OptionEntry(name, printed.get(name) or "") for name, *_ in entry.options))


def _entry_of(kind: registry.Registered) -> Entry:
    options = tuple(
        OptionEntry(
            field.replace("_", "-"),
            value_text(option.default),
            option.help + (f" One of: {', '.join(option.choices)}." if option.choices else ""),
        )
        for field, option in sorted(kind.options.items())
    )
    summary = " ".join((kind.__doc__ or "").split("\n\n")[0].split())
    return Entry(
        kind.name, registry.origin_of(kind), "" if issubclass(kind, Pipeline) else kind.__name__, options, summary
    )
