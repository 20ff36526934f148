"""What `torchopt` prints about itself. Only what it says of passes loads MLIR."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import click

from torchopt._cli.flags import FLAGS, SECTIONS, Arguments, spelt
from torchopt._cli.settings import is_upstream
from torchopt._compat.command_start import import_bindings_for_a_command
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
_BASH = """_torchopt() { COMPREPLY=($(torchopt "--complete=${COMP_WORDS[COMP_CWORD]}" 2>/dev/null)); }
complete -o default -F _torchopt torchopt
"""
_COMPLETION_SCRIPTS = {
    "bash": _BASH,
    "zsh": "autoload -Uz compinit bashcompinit\n(( $+functions[compdef] )) || compinit\nbashcompinit\n" + _BASH,
    "fish": "complete -c torchopt -a '(torchopt --complete=(commandline -ct) 2>/dev/null)'\n",
}


def listing(arguments: Arguments) -> str:
    values = arguments.values
    wants_help = values.get("help") or values.get("help-hidden")
    # Both `-cse --help` and `--help cse` ask about a pass.
    bare = [word for word in arguments.inputs if re.fullmatch(r"\w[\w-]*", word) and not os.path.exists(word)]
    asked = [*(element.name for element in arguments.passes), *bare] if wants_help else []
    if wants_help and not asked:
        return _help_text(all_flags=bool(values.get("help-hidden")))
    if asked or "complete" in values or values.get("list-passes"):
        return _about_passes(asked, values)
    if shell := values.get("completion"):
        return _COMPLETION_SCRIPTS[shell]
    if values.get("version"):
        return f"torchopt {VERSION}\ntorch-mlir {version('torch-mlir')}\n"
    return f"Available Dialects: {DIALECTS.replace(' ', ',')}\n"


def _about_passes(asked: Sequence[str], values: dict[str, Any]) -> str:
    import_bindings_for_a_command()
    from torchopt._cli.helps.passes import pass_help, passes_text
    from torchopt._driver.plan.catalog import all_names
    from torchopt._driver.plan.plugins import load_plugins

    load_plugins(values.get("load-pass-plugin", ()))
    if asked:
        return "\n".join(pass_help(name, is_upstream(values)) for name in asked)
    return _completions(values["complete"], all_names()) if "complete" in values else passes_text(is_upstream(values))


def _help_text(all_flags: bool) -> str:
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


def _completions(word: str, pass_names: Sequence[str]) -> str:
    """Nothing for a word without a dash, so that the shell goes on to the names of files."""
    dashes = word[: len(word) - len(word.lstrip("-"))]
    candidates = [dashes + name for name in sorted({*FLAGS, *pass_names})] if dashes else []
    return "".join(f"{candidate}\n" for candidate in candidates if candidate.startswith(word))
