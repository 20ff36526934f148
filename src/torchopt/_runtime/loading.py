"""Makes a program of an artifact. That imports neither the compiler nor torch."""

from __future__ import annotations

import importlib.util

from torchopt._core.safetensors import Files
from torchopt._runtime.artifact import Artifact
from torchopt._runtime.program import Program


def load_artifact(artifact: Artifact, weights: Files, threads: int | None, prefers_torch: bool = False) -> Program:
    if not is_installed("iree.runtime"):
        raise RuntimeError("IREE's runtime is not installed; `pip install iree-base-runtime` adds it")
    from torchopt._runtime.iree_engine import IreeEngine

    return Program(IreeEngine(artifact, weights, threads), artifact.manifest.signatures, prefers_torch)


def is_installed(part: str) -> bool:
    return all(importlib.util.find_spec(name) for name in ("iree", part))
