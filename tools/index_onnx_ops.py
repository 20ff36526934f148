"""Write the table of ops in `docs/onnx.md`, from the ops that we register."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from pathlib import Path

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._core.rewrite.onnx_table import OURS
from torchopt._importers.onnx import control_flow, evaluation, ops

PAGE = Path(__file__).parents[1] / "docs/onnx.md"
MARK = "<!-- tools/index_onnx_ops.py replaces all below this line. -->\n"


def table() -> str:
    for family in pkgutil.walk_packages(ops.__path__, ops.__name__ + "."):
        importlib.import_module(family.name)
    rows = {
        "The default domain": [*control_flow.HANDLERS, *(name for name in OURS if "" in OURS[name])],
        f"`{MICROSOFT}`": [name for name in OURS if MICROSOFT in OURS[name]],
        f"In opset {evaluation.NEWEST_OPSET}, but refused": list(evaluation.REFUSED),
    }
    lines = [f"| {which} | {len(names)} | {', '.join(sorted(names))} |" for which, names in rows.items()]
    return "\n".join(["", "| Which | Count | Ops |", "|---|--:|---|", *lines, ""])


if __name__ == "__main__":
    text = PAGE.read_text().partition(MARK)[0] + MARK + table()
    if "--check" in sys.argv:
        sys.exit(None if text == PAGE.read_text() else f"{PAGE} is out of date")
    PAGE.write_text(text)
