import re
import shlex
import textwrap
from pathlib import Path

import pytest
from command import torchopt, write

from torchopt._core.diagnostics import codes
from torchopt._core.diagnostics.explain import explanations

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
CODES = sorted(value for name, value in vars(codes).items() if name.isupper())
RUNNABLE = [code for code, text in explanations().items() if "    $ torchopt example.mlir" in text]


def test_every_code_is_explained_with_an_example_and_listed_in_the_docs():
    assert list(explanations()) == CODES
    page = (Path(__file__).parents[3] / "docs" / "diagnostics.md").read_text()
    for code, text in explanations().items():
        assert "\n    $ torchopt" in text
        assert f"| {code} |" in page


@pytest.mark.parametrize("code", RUNNABLE)
def test_the_example_gives_its_code(code):
    block = re.findall(r"^    .*\n", explanations()[code], re.MULTILINE)
    write("example.mlir", textwrap.dedent("".join(block[:-1])))
    ran = torchopt(*shlex.split(block[-1])[2:], "--no-repro")
    assert set(re.findall(r"T\d{4}", ran.err)) == {code}, ran.err


def test_a_code_may_be_abbreviated_and_a_wrong_one_is_refused():
    assert torchopt("--explain", "101").out.startswith("T0101: unknown operator\n")
    ran = torchopt("--explain=T0199")
    assert ran.status == 2 and "no diagnostic code `T0199`" in ran.err
