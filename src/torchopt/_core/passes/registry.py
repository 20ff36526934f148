"""Finds our passes and pipelines by name, importing only what the name needs."""

from __future__ import annotations

import importlib
import os

from torchopt._core.passes.declarations import REGISTERED, Pass, Pipeline

Registered = type[Pass] | type[Pipeline]
_PACKAGE = "torchopt_passes"
_FOLDER = importlib.import_module(_PACKAGE).__path__[0]


def find_pass(name: str) -> Registered | None:
    """A built-in pass, whose file has its name, or anything that is loaded already."""
    stem = name.replace("-", "_")
    for stage in () if name in REGISTERED else _stages():
        if stem in _modules_in(stage):
            importlib.import_module(f"{_PACKAGE}.{stage}.{stem}")
    return REGISTERED.get(name)


def find_pipeline(name: str) -> Registered | None:
    for stem in ("frontend", *_modules_in("pipelines")):  # most runs need that one, and many no other
        if name in REGISTERED:
            break
        importlib.import_module(f"{_PACKAGE}.pipelines.{stem}")
    return REGISTERED.get(name)


def load_all() -> dict[str, Registered]:
    for stage in _stages():
        for stem in _modules_in(stage):
            importlib.import_module(f"{_PACKAGE}.{stage}.{stem}")
    return REGISTERED


def origin_of(kind: Registered) -> str:
    return "torchopt" if kind.__module__.startswith("torchopt_passes.") else "plugin"


def _stages() -> list[str]:
    return sorted(entry.name for entry in os.scandir(_FOLDER) if entry.is_dir() and not entry.name.startswith("_"))


def _modules_in(folder: str) -> list[str]:
    files = sorted(os.listdir(os.path.join(_FOLDER, folder)))
    return [file[:-3] for file in files if file.endswith(".py") and not file.startswith("_")]
