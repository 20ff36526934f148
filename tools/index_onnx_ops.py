"""Write the table of ops in `docs/onnx.md`, from the installed `onnx` and the ops that we register."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections import defaultdict
from pathlib import Path

import onnx

from torchopt._core.ir.onnx_form import MICROSOFT
from torchopt._core.rewrite.onnx_table import OURS
from torchopt._importers.onnx import control_flow, ops

PAGE = Path(__file__).parents[1] / "docs/onnx.md"
MARK = "<!-- tools/index_onnx_ops.py replaces all below this line. -->\n"


def table() -> str:
    for family in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{family.name}")
    rows = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name):
        if schema.domain:
            continue
        if "" in OURS.get(schema.name, ()) or schema.name in control_flow.HANDLERS:
            rows["Converted by us"].append(schema.name)
        elif schema.has_function or schema.has_context_dependent_function:
            rows["Through the standard's function body"].append(schema.name)
        else:
            rows["Refused"].append(schema.name)
    rows[f"`{MICROSOFT}`, converted by us"] = sorted(name for name in OURS if MICROSOFT in OURS[name])
    lines = [f"| {how} | {len(names)} | {', '.join(names)} |" for how, names in sorted(rows.items())]
    return "\n".join([f"\nWith onnx {onnx.__version__}:\n", "| How | Count | Ops |", "|---|--:|---|", *lines, ""])


if __name__ == "__main__":
    text = PAGE.read_text().partition(MARK)[0] + MARK + table()
    if "--check" in sys.argv:
        sys.exit(None if text == PAGE.read_text() else f"{PAGE} is out of date")
    PAGE.write_text(text)
