"""`torchopt-import`."""

import jit
import pytest
import torch
from click.testing import CliRunner
from harness import context
from models_under_test import assert_matches
from torch import Tensor, nn
from torch_mlir import ir

from torchopt._cli.import_model import main

pytestmark = pytest.mark.filterwarnings(r"ignore:.*torch\.jit\.")
X = torch.tensor([[1.5, -2.0, 3.0], [0.25, 4.0, -1.0]])


class Scale(nn.Module):
    def forward(self, pair: tuple[Tensor, Tensor], factor: int):
        return pair[0] * factor + pair[1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jit.save(jit.script(Scale()), "scale.pt")
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_exported_file(folder):
    model = nn.Linear(3, 100)
    torch.export.save(torch.export.export(model, (X,)), "linear.pt2")
    result = run("linear.pt2", "-o", "out.mlirbc", "--emit-bytecode", "--check-numerics")
    assert (result.exit_code, result.output) == (0, "")
    assert_matches(ir.Module.parse((folder / "out.mlirbc").read_bytes(), context()), model, X)
    assert run("linear.pt2", "--input", "2x3xf32").exit_code == 2


def test_torchscript_file(folder):
    inputs = ["--input", "?x3xf32", "--input", "i64", "--input", "2"]
    assert run("scale.pt", *inputs, "--output-type", "torch", "-o", "out.mlir").exit_code == 0
    text = (folder / "out.mlir").read_text()
    assert "!torch.vtensor<[?,3],f32>" in text and __file__ in text
    assert_matches(ir.Module.parse(text, context()), Scale(), (X, torch.tensor(4)), 2)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["scale.pt"], 2, "give `pair` one"),
        (["scale.pt", "--input", "2x3"], 2, "neither a tensor type"),
        (["missing.pt"], 2, "does not exist"),
        (["scale.pt", *3 * ["--input", "f32"]], 1, "`factor` is a tensor, but TorchScript expects `int`"),
        (["weights.pt"], 1, "what `torch.save` writes"),
        (["cut.pt"], 1, "neither a .pt2 file nor a TorchScript file"),
    ],
)
def test_bad_input_leaves_the_output_file(folder, arguments, status, message):
    torch.save({"weight": X}, "weights.pt")
    (folder / "cut.pt").write_bytes((folder / "scale.pt").read_bytes()[:200])
    (folder / "out.mlir").write_text("kept")
    result = run(*arguments, "-o", "out.mlir")
    assert result.exit_code == status and message in result.output
    assert (folder / "out.mlir").read_text() == "kept"


@pytest.mark.parametrize("form", ["text", "bytecode", "iree", "tosa-flatbuffer", "stablehlo-artifact"])
def test_no_locations_leaves_no_path_in_any_format(folder, form):
    flags = ["scale.pt", "--input", "2xf32", "--input", "2xf32", "--input", "2", "--emit", form]
    assert run(*flags, "--no-locations", "-o", "out").exit_code == 0
    data = (folder / "out").read_bytes()
    assert data and b".py" not in data


@pytest.mark.thorough
def test_unchecked_numerics_fail_unless_allowed():
    torch.export.save(torch.export.export(nn.Dropout(), (torch.ones(64),)), "random.pt2")
    flags = ["random.pt2", "--output-type=stablehlo", "--check-numerics", "-o", "out.mlir"]
    assert run(*flags).exit_code == 1
    result = run(*flags, "--allow-unchecked")
    assert result.exit_code == 0 and "warning: could not check" in result.output
