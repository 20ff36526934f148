"""The options of `torchopt.compile` that choose passes."""

import pytest
import torch
from models_under_test import check
from torch import nn

import torchopt
from torchopt.api import Pass

X = torch.tensor([[1.5, -2.0, 3.0], [0.25, 4.0, -1.0]])


class Complain(Pass, name="test-complain"):
    about: str = ""

    def run(self, module, ctx):
        ctx.warn(module.root, self.about)


@pytest.mark.parametrize("options", [{"use_tm_tensor": False}, {"use-tm-tensor": "false"}])
def test_backend_options(options):
    text = str(check(lambda x: x.cumsum(1), X, output_type="linalg-on-tensors", backend_options=options))
    assert "tm_tensor" not in text


def test_optimize():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).eval()
    assert str(check(model, X, output_type="torch", optimize=True)).count("vtensor.literal") == 2


@pytest.mark.parametrize("passes", ["test-complain{about={a, b}}", [Complain(about="a, b"), "builtin.module(cse)"]])
def test_passes(passes):
    with pytest.warns(UserWarning, match="a, b"):
        check(nn.ReLU(), X, output_type="torch", passes=passes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_type": "tosa", "backend_options": {"drop_assertion": True}}, "did you mean `drop-assertions`"),
        ({"output_type": "tosa", "backend_options": {"disabled_patterns": "a},cse,{b"}}, "unbalanced braces"),
        ({"backend_options": {"drop_assertions": True}}, "need a backend"),
        ({"output_type": "raw", "optimize": True}, "other than raw"),
        ({"passes": "no-such-pass"}, "no pass or pipeline `no-such-pass`"),
    ],
)
def test_a_wrong_option_is_found_before_the_model_runs(options, message):
    with pytest.raises(ValueError, match=message):
        torchopt.compile(pytest.fail, X, **options)
