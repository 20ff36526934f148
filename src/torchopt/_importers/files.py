"""Loads saved programs. Unless a file is trusted, none of its code runs."""

from __future__ import annotations

import logging
import os
import pickle
import re
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO

import torch

from torchopt._compat.archives import PT2ArchiveReader, load_exported, script_records
from torchopt._compat.pytorch import has_script_method, load_script
from torchopt._importers.refusal import CannotImport, refusing
from torchopt._importers.untrusted import code_in_exported, code_in_script

_HOW_TO_SAVE = "save the model with `torch.export.save` or `torch.jit.save`"
_WEIGHTS_ONLY = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def load_program(
    path: str, name: str | None = None, trusted: bool = False
) -> torch.export.ExportedProgram | torch.jit.ScriptModule:
    """The program in a file, whatever the file is called. `name` picks one of several in a `.pt2` archive."""
    with refusing(f"cannot read `{path}`"), open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise CannotImport(
                f"`{path}` is neither a .pt2 file nor a TorchScript file, nor an ONNX model", help=_HOW_TO_SAVE
            )
        members = {member.rpartition("/")[2] for member in zipfile.ZipFile(file).namelist()}
        file.seek(0)
        if "archive_format" in members:
            return _load_archive(path, file, name, trusted)
        if name is not None:
            raise CannotImport(f"`{path}` is no archive of named programs", help="leave `--program` out")
        if "serialized_exported_program.json" in members:
            _refuse_code(path, [] if trusted else ["it has the format of PyTorch 2.7, whose weights are pickles"])
            logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs a traceback before it raises
            return torch.export.load(file)
        if "constants.pkl" in members:
            _refuse_code(path, [] if trusted else code_in_script(script_records(file, (".py", "model.json"))))
            file.seek(0)
            return load_script(file)
    what = (
        "holds what `torch.save` writes, which has no program" if "data.pkl" in members else "holds no PyTorch program"
    )
    raise CannotImport(f"`{path}` {what}", help=_HOW_TO_SAVE)


def _load_archive(path: str, file: BinaryIO, name: str | None, trusted: bool) -> torch.export.ExportedProgram:
    archive = PT2ArchiveReader(file)
    names = [found[1] for member in archive.get_file_names() if (found := re.fullmatch(r"models/(.*)\.json", member))]
    if not names:
        raise CannotImport(f"`{path}` holds no exported program, but at most compiled code", help=_HOW_TO_SAVE)
    if name is None:
        name = names[0] if len(names) == 1 else "model"
    if name not in names:
        listed = ", ".join(f"`{each}`" for each in names)
        raise CannotImport(f"`{path}` has no program `{name}`; it has {listed}", help="name one with `--program`")
    _refuse_code(path, [] if trusted else code_in_exported(archive, name))
    with nullcontext() if trusted else _unpickling_only_tensors(path):
        return load_exported(archive, name)


@contextmanager
def _unpickling_only_tensors(path: str) -> Iterator[None]:
    """The variable overrules the loader's own `weights_only=False`."""
    earlier, os.environ[_WEIGHTS_ONLY] = os.environ.get(_WEIGHTS_ONLY, "0"), "1"
    try:
        yield
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        _refuse_code(path, [f"a pickle in it names `{named[1]}`" if named else "a pickle in it has more than tensors"])
    finally:
        os.environ[_WEIGHTS_ONLY] = earlier


def _refuse_code(path: str, findings: Iterable[str]) -> None:
    for finding in findings:
        message = f"loading `{path}` could run code that it brings: {finding}"
        raise CannotImport(message, help="if you trust whoever made the file, add `--trust`")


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
