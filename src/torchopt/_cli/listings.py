"""What `torchopt` prints about itself. Only the list of passes loads MLIR."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version

import click

from torchopt._cli.flags import SECTIONS, spelt
from torchopt._version import VERSION

DIALECTS = (
    "builtin chlo complex func linalg memref ml_program quant scf sparse_tensor stablehlo tensor tm_tensor torch "
    "torch_c tosa vhlo"
)
_ABOUT = """Runs passes on MLIR from PyTorch, as torch-mlir-opt does. It reads standard input if no file is named.
Flags take one dash or two. Every pass and pipeline is a flag too, and they run in order: -cse -canonicalize=top-down=0.

\b
Examples:
  torchopt model.mlir -torchscript-module-to-torch-backend-pipeline
  torchopt model.mlir -torchdynamo-export-to-torch-backend-pipeline \\
      -torch-backend-to-linalg-on-tensors-backend-pipeline -o linalg.mlir"""
_STATUSES = "Exit status: 0 success, 1 input refused or check failed, 2 wrong command line, 70 crash or limit."
_ORIGINS = {"torchopt": "ours", "plugin": "plugin", "library": "library"}


def help_text(all_flags: bool) -> str:
    formatter = click.HelpFormatter(max_width=110)
    formatter.write_usage("torchopt", "[FILE...] [PASSES] [FLAGS]")
    formatter.write_paragraph()
    formatter.write_text(_ABOUT)
    for title, flags in SECTIONS.items():
        with formatter.section(title):
            rows = [(spelt(flag.form), flag.help) for flag in flags if flag.common or all_flags]
            formatter.write_dl(rows, col_max=30, col_spacing=1)
    formatter.write_paragraph()
    formatter.write_text(_STATUSES)
    return formatter.getvalue()


def version_text() -> str:
    return f"torchopt {VERSION}\ntorch-mlir {version('torch-mlir')}\n"


def dialects_text() -> str:
    return f"Available Dialects: {DIALECTS.replace(' ', ',')}\n"


def passes_text(plugins: Sequence[str], upstream: bool) -> str:
    from torchopt._driver.plan.catalog import all_entries
    from torchopt._driver.plan.plugins import load_plugins

    load_plugins(plugins)
    entries = sorted(all_entries(upstream), key=lambda entry: list(_ORIGINS).index(entry.origin))
    lines = []
    for title, are_passes in (("Passes:", True), ("Pass Pipelines:", False)):
        lines.append(title)
        for entry in entries:
            if bool(entry.class_name) == are_passes:
                lines.append(f"  --{entry.name:<54} [{_ORIGINS[entry.origin]}] {entry.summary}")
                for option in entry.options:
                    setting = f"{option.name}={option.default}"
                    lines.append(f"      {setting:<52} {option.help}".rstrip())
    return "\n".join(lines) + "\n"
