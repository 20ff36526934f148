"""Reading one program of a `.pt2` archive. `torch.export.load` reads all of them, and loads compiled libraries too."""

from __future__ import annotations

from typing import BinaryIO

import torch
from torch._export.serde.serialize import _SYM_OPS as SYMBOLIC_OPS
from torch.export.pt2_archive._package import PT2ArchiveReader, _load_exported_programs
from torch.utils._sympy import functions as sympy_functions

__all__ = ["PT2ArchiveReader", "SYMBOLIC_OPS", "sympy_functions"]


def load_exported(archive: PT2ArchiveReader, name: str) -> torch.export.ExportedProgram:
    return _load_exported_programs(archive, [f"models/{name}.json"], None)[name]


def script_records(file: BinaryIO, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    """Members of a TorchScript file as PyTorch's own reader sees them, which another reader of zip files may not."""
    reader = torch._C.PyTorchFileReader(file)
    return {name: reader.get_record(name) for name in reader.get_all_records() if name.lower().endswith(suffixes)}
