"""Every pass and pipeline with its help, for listings and suggestions.

The bindings cannot list the library's passes, so `library_passes.tsv` does: name, C++ class, options and summary.
"""

from __future__ import annotations

import inspect
from textwrap import indent
from typing import TYPE_CHECKING

from torchopt._core.passes import registry
from torchopt._core.passes.declarations import Pipeline
from torchopt._core.passes.options import value_text
from torchopt._core.passes.syntax import Element, parse_options
from torchopt._driver.plan import library
from torchopt._driver.plan.library import Entry, OptionEntry, library_entries
from torchopt._driver.plan.plugins import load_installed_plugins

if TYPE_CHECKING:
    from torchopt._driver.plan.planner import Scheduled


def all_names() -> list[str]:
    load_installed_plugins()
    return [*library_entries(), *registry.load_all()]


def all_entries(upstream: bool) -> list[Entry]:
    load_installed_plugins()
    theirs = {name: _with_defaults(entry) for name, entry in library_entries().items()}
    ours = {name: _entry_of(kind) for name, kind in registry.load_all().items()}
    return sorted((ours | theirs if upstream else theirs | ours).values())


def describe_library_pass(name: str) -> Entry:
    """For one that the library registers, but does not list."""
    printed = parse_options(library.expand(Element(name))[0].options)
    return Entry(name, "library", name, tuple(OptionEntry(key, value or "") for key, value in printed), "")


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
        for field, option in kind.options.items()
    )
    summary, _, details = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")
    class_name = "" if issubclass(kind, Pipeline) else kind.__name__
    return Entry(
        kind.name, registry.origin_of(kind), class_name, options, " ".join(summary.split()), indent(details, "  ")
    )
