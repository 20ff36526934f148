"""Recognizes the files of models, which are imported and not parsed."""

from __future__ import annotations


def model_kind(name: str, start: bytes) -> str | None:
    """PyTorch's files are zip archives. ONNX has no signature, but it starts with the field of its version."""
    if start.startswith(b"PK"):
        return "PyTorch"
    return "ONNX" if start.startswith(b"\x08") or name.lower().endswith(".onnx") else None
