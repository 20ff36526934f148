"""What the library's patterns get right, as `tools/measure_library.py` has measured it."""

from __future__ import annotations

import os
from functools import cache

from torchopt._backends.lowerings.reductions import is_long_sum
from torchopt._facts.types import TensorType
from torchopt._ir.graph import Op

TABLE_PATH = os.path.join(os.path.dirname(__file__), "support.tsv")


@cache
def _measured(target: str) -> dict[str, dict[str, list[str]]]:
    """For each op, the dtypes that it is right for with static sizes, and with dynamic ones."""
    with open(TABLE_PATH, encoding="ascii") as file:
        rows = [line.split("\t") for line in file if line.startswith(target + "\t")]
    return {"torch." + op: {"static": static.split(), "dynamic": dynamic.split()} for _, op, static, dynamic in rows}


def plain_form(op: Op) -> tuple[str, str] | None:
    """The op's dtype and whether it is "static" or "dynamic"; None if it is not of the plain kind that is measured.

    In a plain op all tensors have one dtype, a rank above 0 and some elements, and all other operands are constants.
    """
    inputs = op.inputs()
    if op.operator is not None or not inputs:
        return None
    dtype, sizes = None, "static"
    for value in inputs + op.results:
        type_ = value.type
        if type(type_) is not TensorType or not type_.shape or 0 in type_.shape or dtype not in (None, type_.dtype):
            return None
        dtype = type_.dtype
        if None in type_.shape:
            sizes = "dynamic"
    return None if dtype is None else (dtype.name, sizes)


def library_supports(target: str, op: Op, *, dynamic: bool = False) -> bool:
    """True if the op is plain and every sample like it came out right. Dynamic sizes count only on request."""
    row = _measured(target).get(op.name)
    if op.name == "torch.aten.sum.dim_IntList" and is_long_sum(
        [(op.operands[0].type.numel or 0) // (op.result.tensor_type.numel or 1)]
    ):
        return False
    form = row and plain_form(op)
    return bool(row and form and form[0] in row[form[1]] and (dynamic or form[1] == "static"))
