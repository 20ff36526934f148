"""The matcher of `torchopt.api`, and the example plugin that is written with it."""

import conv_relu  # noqa: F401
import onnx
import pytest
import torch
from harness import run_passes
from torch import nn

import torchopt
from torchopt._core.passes.context import PassContext
from torchopt.api import Declined, Module, Tensor, either, named, pattern, rule

X = torch.rand(2, 3)


def rewritten(model, patterns, *inputs):
    """The families of the ops that are left, and the remarks about near misses."""
    module, remarks = Module(torchopt.compile(model, inputs or X)), []
    PassContext(remarks.append, run_passes, near_misses=True).rewrite(module, patterns)
    return [op.family for op in module.walk() if op.family.startswith("aten.")], [d.message for d in remarks]


def scaled_sum(aten, x: Tensor, y: Tensor, factor: float):
    return (x.sin() * y * factor + 1).exp()


@rule(scaled_sum)
def marker(aten, x, y, factor):
    if factor != 6:
        raise Declined(f"the factor is {factor}")
    return x.atan2(y)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, y: (1 + 6 * (y * x.sin())).exp(),
        lambda x, y: ((x.sin() * 3) * (y / 0.5) + torch.tensor(1.0)).exp(),
    ],
)
def test_operands_commute_and_numbers_count_as_one(model):
    assert rewritten(model, [marker], X, X + 1) == (["aten.atan2"], [])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x, y: (x.sin() * y * 5 + 1).exp(), "the factor is 5"),
        (lambda x, y: (x.cos() * y * 6 + 1).exp(), "it needs `aten.sin` where there is"),
        (lambda x, y: (((s := x.sin()) * y * 6 + 1).exp(), -s), "`aten.sin` is also used by `aten.neg`"),
    ],
)
def test_a_near_miss_says_why(model, reason):
    left, (remark,) = rewritten(model, [marker], X, X + 1)
    assert "aten.exp" in left and "`marker`" in remark and reason in remark


def test_an_operand_that_is_left_out_must_have_its_default():
    replace = rule(lambda aten, x, y: (x + y).relu())(lambda aten, x, y: x.maximum(y))
    assert rewritten(lambda x, y: (x + y).relu(), [replace], X, X + 1)[0] == ["aten.maximum"]
    assert "aten.relu" in rewritten(lambda x, y: x.add(y, alpha=2).relu(), [replace], X, X + 1)[0]


def test_a_name_of_another_alternative_is_none():
    def find(aten, x):
        return either(named("sine", x.sin()), x.cos()).neg()

    replace = rule(find)(lambda aten, x, sine: x.exp() if sine is None else x.log())
    assert rewritten(lambda x: (-x.sin(), -x.cos()), [replace])[0] == ["aten.log", "aten.exp"]


def test_a_replacement_of_another_type_is_refused():
    replace = rule(lambda aten, x: x.sin().neg())(lambda aten, x: x.sum())
    left, (remark,) = rewritten(lambda x: -x.sin(), [replace])
    assert left == ["aten.sin", "aten.neg"] and "the replacement has the type" in remark


def test_operands_have_their_schemas_names_and_a_pattern_may_raise():
    @pattern("torch.aten.cumsum")
    def along_rows(op, rewriter):
        if op.dim != 1:
            raise Declined("it is along another axis")
        assert not hasattr(op, "keepdim")
        rewriter.replace(op, op.self)

    assert rewritten(lambda x: x.cumsum(1).cumsum(0), [along_rows])[0] == ["aten.cumsum"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", ["export", "trace", "onnx"])
def test_the_example_fuses_from_any_source(source, tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Conv2d(4, 2, 1), nn.ReLU()
    model, x = nn.Sequential(*layers).eval(), torch.randn(1, 3, 6, 6)
    if source == "onnx":
        torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=False, do_constant_folding=False)
        module = torchopt.compile(onnx.load(tmp_path / "model.onnx"), passes="fuse-conv-relu")
    else:
        module = torchopt.compile(model, x, capture=source, passes="fuse-conv-relu")
    assert str(module).count("acme.conv_relu") == 2 and "aten." not in str(module)
    torch.testing.assert_close(torchopt.load(module, engine="reference")(x), model(x))


@pytest.mark.filterwarnings("ignore:.*matched on the given inputs")
def test_the_fused_op_keeps_its_lists_from_one_stage_to_the_next():
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3, stride=2), nn.ReLU()).eval(), torch.randn(1, 3, 6, 6)
    module = torchopt.compile(model, x, "linalg-on-tensors", passes="fuse-conv-relu", check_numerics=True)
    assert "linalg.conv_2d" in str(module)
    options = {"custom_ops": ["acme.conv_relu"]}
    module = torchopt.compile(model, x, "stablehlo", passes="fuse-conv-relu", backend_options=options)
    assert "stablehlo.custom_call @acme.conv_relu" in str(module)


def test_passes_see_composites_and_the_result_has_none():
    class Witness(torchopt.api.Pass, name="rules-test-witness"):
        def run(self, module, ctx):
            ctx.warn(module.root, " ".join(op.family for op in module.walk() if op.family.startswith("aten.")))

    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Softmax(1))
    with pytest.warns(UserWarning, match="aten.linear aten.layer_norm aten.softmax"):
        module = torchopt.compile(model, X, passes=Witness(), backend_legal_ops=["aten.softmax"])
    assert "softmax" in str(module) and "layer_norm" not in str(module) and "linear" not in str(module)
