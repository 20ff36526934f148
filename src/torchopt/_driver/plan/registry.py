"""Finds our passes and pipelines by name, importing only what the name needs."""

from __future__ import annotations

import importlib
import os

from torchopt._driver.plan.passes import REGISTERED, Pass, Pipeline

Registered = type[Pass] | type[Pipeline]
_FOLDER = importlib.import_module("torchopt_passes").__path__[0]


def find_pass(name: str) -> Registered | None:
    """A built-in pass, or anything that is loaded already."""
    stem = name.replace("-", "_")
    if name not in REGISTERED and stem.isidentifier() and os.path.isfile(os.path.join(_FOLDER, stem + ".py")):
        importlib.import_module(f"torchopt_passes.{stem}")
    return REGISTERED.get(name)


def find_pipeline(name: str) -> Registered | None:
    for stem in ("frontend", *_modules_in("pipelines")):  # most runs need that one, and many no other
        if name in REGISTERED:
            break
        importlib.import_module(f"torchopt_passes.pipelines.{stem}")
    return REGISTERED.get(name)


def load_all() -> dict[str, Registered]:
    for stem in _modules_in(""):
        importlib.import_module(f"torchopt_passes.{stem}")
    find_pipeline("")
    return REGISTERED


def origin_of(kind: Registered) -> str:
    return "torchopt" if kind.__module__.startswith("torchopt_passes.") else "plugin"


def _modules_in(folder: str) -> list[str]:
    files = sorted(os.listdir(os.path.join(_FOLDER, folder)))
    return [file[:-3] for file in files if file.endswith(".py") and not file.startswith("_")]
