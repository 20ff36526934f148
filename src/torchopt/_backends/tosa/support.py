"""What the library's patterns for TOSA get right, as `tools/measure_library.py` has measured it."""

from __future__ import annotations

import os
from functools import cache

from torchopt._backends.lowerings.reductions import is_long_sum
from torchopt._core.facts.dtypes import FLOAT32
from torchopt._core.facts.tables import rows_starting
from torchopt._core.facts.types import TensorType, Type
from torchopt._core.ir.graph import Op

TABLE_PATH = os.path.join(os.path.dirname(__file__), "support.tsv")


@cache
def _is_right(op_name: str) -> bool:
    return any(row[1] == "right" for row in rows_starting(TABLE_PATH, op_name.removeprefix("torch.") + "\t"))


@cache
def _is_plain_type(type_: Type) -> bool:
    return type(type_) is TensorType and type_.dtype is FLOAT32 and bool(type_.shape) and all(type_.shape)


def is_plain(op: Op) -> bool:
    """The kind that is measured: f32 tensors of a rank above 0 and static sizes above 0, and otherwise constants."""
    inputs = op.inputs()
    return op.operator is None and bool(inputs) and all(_is_plain_type(value.type) for value in inputs + op.results)


def library_supports(op: Op) -> bool:
    """True if the op is plain and every sample like it came out right."""
    if not (_is_right(op.name) and is_plain(op)):
        return False
    terms = (op.inputs()[0].tensor_type.numel or 0) // (op.result.tensor_type.numel or 1) if "sum" in op.name else 1
    return not is_long_sum([terms])
