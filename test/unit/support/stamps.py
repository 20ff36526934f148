"""The stamp that says which versions a generated table came from."""

import re
from importlib.metadata import version
from pathlib import Path

DEFAULT_TORCH = re.search(r"TORCH_VERSION:-([\d.]+)", (Path(__file__).parents[3] / "tools" / "run").read_text())[1]


def stamp(*packages):
    """Such as `torch 2.13.0 and torch-mlir 20261001`. All builds of one release count as the same."""
    return " and ".join(f"{package} {version(package).partition('+')[0]}" for package in packages)


def has_default_torch():
    return stamp("torch") == f"torch {DEFAULT_TORCH}"
