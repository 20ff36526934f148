"""Wording that the frontend and the contract check share."""

from __future__ import annotations

from torchopt._core.facts.schemas import all_names, find_schema, short_name
from torchopt._core.ir.graph import Op

FRONTEND_HELP = "run `torch-function-to-torch-backend-pipeline` first"


def spelling(op: Op) -> str:
    """The op's name as the input has it."""
    return op.operator or op.name


def nearest_op_name(name: str) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(short_name(name), all_names(), n=1, cutoff=0.8)), None)


def unknown_operator(op: Op) -> tuple[str, str]:
    """The message and the help for an operator that cannot be compiled."""
    name = short_name(op.name)
    keep = f"keep it for your own lowering with `backend-legal-ops={name}`, or give it a decomposition in a plugin"
    if find_schema(name):
        return f"the operator `{spelling(op)}` is not in the Torch dialect, and has no decomposition here", keep
    if name.startswith("onnx."):
        keep = "this is ONNX IR: run `torch-onnx-to-torch-backend-pipeline`"
    elif name.startswith("aten.") and (nearest := nearest_op_name(name)):
        keep = f"did you mean `{nearest}`? Otherwise {keep}"
    return f"unknown operator `{spelling(op)}`", keep
