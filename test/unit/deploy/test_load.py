"""`torchopt.load`, weights in a file, and the examples that build on them."""

import sys

import generate
import pytest
import safetensors.torch
import torch
import train
from torch import nn

import torchopt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Accumulating(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(600, 600)
        self.register_buffer("total", torch.zeros(600))

    def forward(self, x, factor):
        self.total.add_(self.layer(x).sum(0))
        return {"total": self.total * factor, "rest": [(x > 0).to(torch.uint8) * 200, x.bfloat16()]}


@pytest.mark.parametrize(
    ("engine", "output_type", "in_a_file"),
    [
        ("iree", "linalg-on-tensors", True),
        ("iree", "stablehlo", False),
        ("reference", "torch", True),
        ("reference", "tosa", False),
    ],
)
def test_it_keeps_state_and_nesting(engine, output_type, in_a_file, tmp_path):
    model, x, file = Accumulating(), torch.randn(2, 600), tmp_path / "a {b}.safetensors" if in_a_file else None
    module = torchopt.compile(model, (x, 3), output_type, weights_file=file)
    program = torchopt.load(module, engine=engine, weights=file)
    first = model(x, 3)
    for expected in (first, model(x, 3)):
        torch.testing.assert_close(program(x, 3), expected, rtol=1e-3, atol=1e-3)
    program.reset()
    torch.testing.assert_close(program(x, 3), first, rtol=1e-3, atol=1e-3)
    if file:
        assert len(str(module)) < 50_000
        assert torch.equal(safetensors.torch.load_file(file)["layer.weight"], model.layer.weight)


def test_a_large_weight_is_copied_not_borrowed():
    model, x = nn.Linear(600, 600), torch.randn(1, 600)
    module, expected = torchopt.compile(model, x), model(x)
    nn.init.zeros_(model.weight)
    torch.testing.assert_close(torchopt.load(module, engine="reference")(x), expected)


def test_the_weights_file_never_replaces_another_kind_of_file(tmp_path):
    (file := tmp_path / "notes.txt").write_text("keep me")
    with pytest.raises(torchopt.CompileError, match="not a safetensors file"):
        torchopt.compile(nn.Linear(64, 64), torch.ones(64), weights_file=file)
    assert file.read_text() == "keep me"


def test_wrong_inputs_and_broken_guards_raise():
    size = torch.export.Dim("n", max=8)
    program = torchopt.load(torchopt.compile(lambda a, b: a + b, [torch.ones(4)] * 2, dynamic_shapes=[{0: size}] * 2))
    assert program(torch.ones(3), torch.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="must be f32"):
        program(torch.ones(3), torch.ones(3).int())
    for sizes in ((3, 1), (9, 9)):
        with pytest.raises(RuntimeError, match="the program failed"):
            program(*map(torch.ones, sizes))


def test_backward_in_a_model_that_could_be_scripted_is_refused_with_the_way_out():
    def step(x):
        x.sum().backward()
        return x

    with pytest.raises(torchopt.CompileError, match=r"torch\.autograd\.grad\(loss, weights\)"):
        torchopt.compile(step, torch.ones(2, requires_grad=True))


def test_the_text_for_iree_is_written_where_iree_is_not_installed(monkeypatch):
    for name in ("iree", "iree.compiler"):
        monkeypatch.setitem(sys.modules, name, None)
    module = torchopt.compile(nn.Linear(3, 2), torch.ones(1, 3))
    assert b'"linalg.' in torchopt.serialize(module, "iree", chip="znver2")


def test_the_training_example_learns():
    losses = train.train(200)
    assert losses[-1] < losses[0] / 2


def test_the_language_model_example_generates_eagers_text():
    torch.manual_seed(0)
    model = generate.Decoder().eval()
    assert generate.generate(*generate.compiled(model), "ab", 9) == generate.generate(model, model, "ab", 9)


def test_an_old_iree_is_refused(monkeypatch):
    module = torchopt.compile(lambda x: x + 1, torch.ones(2))
    monkeypatch.setattr("iree.compiler.version.VERSION", "3.9.0rc1")
    with pytest.raises(RuntimeError, match=r"IREE 3\.9\.0rc1 computes some programs wrongly"):
        torchopt.load(module)
