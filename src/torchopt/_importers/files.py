"""Loads saved programs. PyTorch's loaders can run code that the file brings."""

from __future__ import annotations

import logging
import zipfile
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from torchopt._compat.pytorch import has_script_method
from torchopt._importers.refusal import CannotImport, refusing

_HOW_TO_SAVE = "save the model with `torch.export.save` or `torch.jit.save`"


def load_program(path: str) -> Any:
    """The ExportedProgram or ScriptModule in a file, whatever the file is called."""
    with refusing(f"cannot read `{path}`"), open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise CannotImport(
                f"`{path}` is neither a .pt2 file nor a TorchScript file, nor an ONNX model", help=_HOW_TO_SAVE
            )
        members = {name.rpartition("/")[2] for name in zipfile.ZipFile(file).namelist()}
        file.seek(0)
        if members & {"archive_format", "serialized_exported_program.json"}:
            logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs a traceback before it raises
            return torch.export.load(file)
        if "constants.pkl" in members:
            return torch.jit.load(file, map_location="cpu")
    what = (
        "holds what `torch.save` writes, which has no program" if "data.pkl" in members else "holds no PyTorch program"
    )
    raise CannotImport(f"`{path}` {what}", help=_HOW_TO_SAVE)


def nest_arguments(module: Any, flat: Sequence[Any]) -> tuple[Any, ...]:
    """Groups values as the tuples in `forward`'s signature want. A list takes all that are left."""
    left = deque(flat)

    def take(type_: Any) -> Any:
        if type_.kind() == "OptionalType" and left and left[0] is not None:
            return take(type_.getElementType())
        if type_.kind() == "TupleType":
            return tuple(take(element) for element in type_.elements() if left)
        if type_.kind() == "ListType" and not isinstance(left[0], list):
            return [left.popleft() for _ in range(len(left))]
        return left.popleft()

    parameters = module.forward.schema.arguments[1:] if has_script_method(module, "forward") else []
    return (*[take(parameter.type) for parameter in parameters if left], *left)
