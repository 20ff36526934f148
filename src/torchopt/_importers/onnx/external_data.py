"""The files beside an ONNX model that hold its tensors."""

from __future__ import annotations

import os
from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]


def external_files(path: str) -> set[str]:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        return set()  # the importer says what is wrong
    return {os.path.join(os.path.dirname(path), os.fsdecode(name)) for name in _locations(model) if name}


def _locations(message: Message) -> Iterator[str]:
    """Tensors also stand in attributes, subgraphs, functions and sparse tensors, so this visits every message."""
    if isinstance(message, onnx.TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _locations(inner)
