"""The stamp that says which versions a generated table came from."""

from importlib.metadata import version


def stamp(*packages):
    """Such as `torch 2.13.0 and torch-mlir 20261001`. All builds of one release count as the same."""
    return " and ".join(f"{package} {version(package).partition('+')[0]}" for package in packages)
