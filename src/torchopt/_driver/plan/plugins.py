"""Loads plugins: Python modules that register passes, pipelines, type rules and decompositions when imported."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial

import torchopt
from torchopt._core.passes import registry
from torchopt._core.passes.declarations import REGISTERED
from torchopt._core.passes.syntax import PipelineError
from torchopt._driver import installed
from torchopt._driver.plan import library

ENTRY_POINT_GROUP = "torchopt.plugins"
_files: set[str] = set()


def load_plugins(names: Iterable[str]) -> None:
    """Each name is a `.py` file or a module. Loading one twice does nothing."""
    for name in names:
        if name.endswith((".so", ".dylib", ".dll")):
            raise PipelineError(f"the plugin `{name}` is a native library, and only Python plugins can be loaded")
        is_file = _is_file(name)
        if is_file and not os.path.isfile(name):
            raise PipelineError(f"the plugin `{name}` is not a file")
        _load(name, partial(_import_file if is_file else importlib.import_module, name))


def file_of(name: str) -> str | None:
    """The source of a plugin that is loaded."""
    return name if _is_file(name) else getattr(sys.modules.get(name), "__file__", None)


def _is_file(name: str) -> bool:
    return name.endswith(".py") or os.sep in name or "/" in name


@cache
def load_installed_plugins() -> None:
    if installed.any_entry_point_in(ENTRY_POINT_GROUP):
        from importlib.metadata import entry_points

        for entry in entry_points(group=ENTRY_POINT_GROUP):
            _load(entry.value, entry.load)


def _import_file(name: str) -> None:
    from importlib.machinery import SourceFileLoader
    from importlib.util import module_from_spec, spec_from_loader

    path = os.path.realpath(name)
    if path not in _files:
        module_name = f"torchopt_plugin_{len(_files)}_{os.path.basename(path).partition('.')[0]}"
        loader = SourceFileLoader(module_name, os.path.abspath(name))
        spec = spec_from_loader(module_name, loader)
        assert spec is not None
        sys.modules[module_name] = module_from_spec(spec)
        loader.exec_module(sys.modules[module_name])
        _files.add(path)


def _load(name: str, load: Callable[[], object]) -> None:
    from contextlib import redirect_stdout

    known = set(REGISTERED)
    try:
        with redirect_stdout(sys.stderr):
            load()
    except (Exception, SystemExit) as error:
        raise PipelineError(f"the plugin `{name}` could not be loaded: {describe(error)}") from error
    added = {new: kind for new, kind in REGISTERED.items() if new not in known and registry.origin_of(kind) == "plugin"}
    for new, kind in added.items():
        del REGISTERED[new]
        if library.knows(new) or registry.find_pass(new) or registry.find_pipeline(new):
            raise PipelineError(
                f"the plugin `{name}` defines `{new}`, which is the name of a built-in pass or pipeline"
            )
        REGISTERED[new] = kind


def describe(error: BaseException) -> str:
    """The exception, and the last line outside this package that it went through."""
    import traceback

    inside = (os.path.dirname(torchopt.__file__), os.path.dirname(importlib.__file__), "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(inside)]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
