"""Help, completion and suggestions."""

import ast
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from command import DATA, GOOD, TORCHOPT, torchopt, write

from torchopt._cli import import_model
from torchopt._cli.flags import parse_arguments
from torchopt._cli.helps.passes import pass_help
from torchopt._core.passes import registry
from torchopt._driver.plan.planner import make_plan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("torch-backend-to-linalg", "torch-backend-to-linalg-on-tensors-backend-pipeline"),
        ("torch-backend-to-linlag", "torch-backend-to-linalg-on-tensors-backend-pipeline"),
        ("torch-backend-to-stable-hlo", "torch-backend-to-stablehlo-backend-pipeline"),
        ("torch-export-to-torch-backend-pipeline", "torchdynamo-export-to-torch-backend-pipeline"),
        ("fold_constants", "torch-fold-constants"),
        ("canonicalise", "canonicalize"),
        ("xyzzy", None),
    ],
)
def test_a_suggestion_has_the_words_that_were_typed(typed, meant):
    ran = torchopt(f"-{typed}", stdin=GOOD)
    assert ran.status == 2 and re.findall("did you mean `--(.*)`", ran.err) == ([meant] if meant else [])


@pytest.mark.parametrize(("name", "data"), [("a b.onnx", b"\x08\x0a\x12"), ("model.pt2", b"PK\3\4\0\0")])
def test_a_model_gets_the_command_that_takes_it(name, data):
    ran = torchopt(write(name, data), "-cse")
    assert ran.status == 1 and f"torchopt-import {shlex.quote(name)} -o" in ran.err


def test_the_help_of_a_pass_has_its_options():
    ran = torchopt("-torch-decompose", "--help")
    assert "complex-ops=true" in ran.out and "torchopt model.mlir --torch-decompose=legal-ops=aten.linear" in ran.out
    assert torchopt("--help", "torch-decompose").out == ran.out
    assert "[plugin, pass]" in torchopt(f"--load-pass-plugin={DATA / 'faulty_plugin.py'}", "-swap-op", "-h").out
    assert "did you mean `--cse`" in torchopt("--help", "csee").err


def test_both_examples_of_each_pass_are_one_valid_pipeline():
    names = [name for name, kind in registry.load_all().items() if registry.origin_of(kind) == "torchopt"]
    assert len(names) >= 20
    for name in [*names, "canonicalize", "convert-torch-to-linalg", "tosa-to-linalg"]:
        flag, text = (parse_arguments(shlex.split(line)[1:]) for line in pass_help(name, False).splitlines()[-2:])
        assert make_plan(str(flag.passes[0])).text == make_plan(text.values["pass-pipeline"]).text


def test_bash_completes_flags_and_passes():
    script = """source <(torchopt --completion=bash)
        for word in -torch-deco --check-n model; do COMP_WORDS=(torchopt $word) COMP_CWORD=1
        _torchopt; echo "${COMPREPLY[*]}"; done"""
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(TORCHOPT), os.defpath])}
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=environment)
    assert done.stdout.splitlines() == ["-torch-decompose -torch-decompose-complex-ops", "--check-numerics", ""]


def test_shared_messages_name_only_flags_that_both_commands_have():
    """Any other flag must come with the name of its command."""
    known = {flag for parameter in import_model.main.params for flag in parameter.opts}
    source, named = Path(import_model.__file__).parents[1], []
    for path in set(source.rglob("*.py")) - set(source.glob("_cli/**/*.py")):
        if re.search(r"[ `]--[a-z]", code := path.read_text()):
            nodes = list(ast.walk(ast.parse(code)))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
            named += re.findall(r"[ `](--[a-z-]+)", re.sub(r"`torchopt[^`\n]*", "", "\n".join(texts)))
    assert len(named) >= 3 and set(named) <= known
