"""Every pass and pipeline with its help, for listings and suggestions."""

from __future__ import annotations

from typing import Any

from torchopt._pipeline import registry


def library_entries() -> dict[str, Any]:
    return {}


def all_names() -> list[str]:
    return [*library_entries(), *registry.load_all()]
