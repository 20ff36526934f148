"""`precision=`, `torchopt.compare`, and the budget that joins them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import torchopt
from torchopt.api import Module, Pass, layer_of, pattern

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
X = torch.randn(3, 16, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


def deep(overflowing=None):
    """With a block's number, the values inside it are too large for f16, though its weights and its result are not."""
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(8))).eval().requires_grad_(False)
    if overflowing is not None:
        model[overflowing].up.weight.mul_(2e5)
        model[overflowing].down.weight.mul_(1e-3)
    return model


def ops_of(module):
    return [op for op in Module(module).walk() if op.name.startswith("torch.aten.") and op.results]


def dtypes_by_family(module):
    return {
        (op.family[5:], op.results[0].type.dtype.name) for op in ops_of(module) if op.results[0].type.kind == "tensor"
    }


def error_of(module, model, x=X):
    got, wanted = torchopt.load(module, engine="reference")(x), model(x)
    return float((got - wanted).norm() / wanted.norm())


@pytest.mark.parametrize(("precision", "bound"), [("bf16", 1e-2), ("f16", 2e-3)])
def test_products_are_narrow_and_norms_are_not(precision, bound):
    module = torchopt.compile(deep(), X, precision=precision, backend_legal_ops=["aten.linear", "aten.layer_norm"])
    found = dtypes_by_family(module) - {("to", precision), ("to", "f32")}
    assert found == {("linear", precision), ("gelu", precision), ("layer_norm", "f32"), ("add", "f32")}
    assert sum(op.family == "aten.to" for op in ops_of(module)) == 16  # none for a weight, nor around the GELU
    assert 0 < error_of(module, deep()) < bound


def test_a_residual_network_is_cast_only_at_its_ends():
    first, second = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
    model = lambda x: second(((y := F.max_pool2d(first(x).relu(), 2)) + first(y)).relu())  # noqa: E731
    assert (
        sum(op.family == "aten.to" for op in ops_of(torchopt.compile(model, torch.rand(1, 4, 8, 8), precision="bf16")))
        == 2
    )


def test_positions_and_huge_masks_stay_in_f32():
    def model(q, positions, shown):
        angles = (torch.rand(4, 1) @ positions[None].float()).T
        mask = torch.where(shown, 0, torch.finfo(torch.float32).min)
        return (q @ q.T + mask).softmax(-1) @ q, angles

    torch.manual_seed(0)
    inputs = X, torch.tensor([5000, 70001]), torch.tensor([[True, False, True]] * 2 + [[False] * 3])
    module = torchopt.compile(model, inputs, precision="f16")
    attended, angles = torchopt.load(module, engine="reference")(*inputs)
    torch.testing.assert_close(attended, model(*inputs)[0], atol=0.01, rtol=0.01)
    assert angles.isfinite().all()


def test_layers_and_ops_can_be_kept_and_the_signature_narrowed():
    module = torchopt.compile(deep(), X, precision="bf16", keep_in_f32=["2", "*.down"], narrow_io=True)
    narrow = {layer_of(op.loc) for op in ops_of(module) if op.family == "aten.mm" and op.result.type.dtype.bits == 16}
    assert narrow == {f"{block}.up" for block in (0, 1, 3, 4, 5, 6, 7)}
    assert torchopt.load(module, engine="reference")(X.bfloat16()).dtype == torch.bfloat16
    assert "bf16>" not in str(torchopt.compile(deep(), X, precision="bf16", keep_in_f32=["aten.linear"]))
    with pytest.warns(UserWarning, match="`9.up` is to stay in f32, but the model has no such layer"):
        torchopt.compile(deep(), X, precision="bf16", keep_in_f32=["9.up"])


def test_a_weight_that_would_overflow_keeps_its_layer():
    model = deep()
    model[1].up.weight[0, 0] = 1e5
    with pytest.warns(UserWarning, match=r"(?s)a weight of 1e\+05 would overflow f16.*in layer 1.up"):
        assert "16,32],f32>" in str(torchopt.compile(model, X, precision="f16"))


def test_dynamic_sizes_and_a_weights_file(tmp_path):
    model, file = nn.Sequential(nn.Linear(16, 256), nn.ReLU()), tmp_path / "weights.safetensors"
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    module = torchopt.compile(model, X, "stablehlo", precision="bf16", dynamic_shapes=shapes, weights_file=file)
    assert 8192 < file.stat().st_size < 9000
    torch.testing.assert_close(torchopt.load(module, weights=file)(X[:2]), model(X[:2]), atol=0.03, rtol=0.03)


def test_the_check_compares_with_the_f32_model():
    torchopt.compile(deep(), X, precision="f16", check_numerics=True)
    with pytest.raises(torchopt.CompileError, match="is off by inf"):
        torchopt.compile(deep(3), X, precision="f16", check_numerics=True)


class Spoil(Pass, name="precision-test-spoil"):
    layer: str = ""
    fault: str = ""

    def run(self, module, ctx):
        (op,) = (op for op in module.walk() if op.family == "aten.linear" and layer_of(op.loc) == self.layer)

        @pattern()
        def spoil(op, aten):
            x, weight, bias = aten.wrap(op.operands)
            aten.replace(
                op, x.linear(weight, bias) * 1.01 if self.fault == "scale" else x.flip([1]).linear(weight, bias)
            )

        torchopt.api.try_pattern(module, op, spoil)


def source_of(kind, model, folder):
    if kind == "pytorch":
        return model, X
    torch.onnx.export(model, (X,), folder / "model.onnx", dynamo=False)
    return onnx.load(folder / "model.onnx"), ()


@pytest.mark.parametrize("kind", ["pytorch", "onnx"])
@pytest.mark.parametrize(("fault", "layer"), [("overflow", "5.up"), ("scale", "2.down"), ("rewrite", "6.up")])
def test_compare_names_the_layer_with_the_fault(kind, fault, layer, tmp_path):
    model = deep(5 if fault == "overflow" else None)
    source = source_of(kind, model, tmp_path)
    options = {"precision": "f16"} if fault == "overflow" else {"passes": Spoil(layer=layer, fault=fault)}
    spoilt = torchopt.compile(*source, **options)
    for first in (torchopt.compile(*source), model):
        found = torchopt.compare(first, spoilt, X)
        assert found.first_wrong == layer and f"goes wrong is `{layer}`" in str(found)
        if fault == "overflow":
            assert (found.first_non_finite["layer"], found.first_non_finite["kind"]) == (layer, "an infinity")
        else:
            assert [row["layer"] for row in found.layers if row["verdict"]] == [layer]
    assert kind == "onnx" or __file__ in str(torchopt.compare(model, spoilt, X))


@pytest.mark.parametrize("options", [{"optimize": True}, {"precision": "bf16"}, {"output_type": "linalg-on-tensors"}])
def test_compare_finds_nothing_in_a_sound_model(options):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Conv1d(4, 4, 1), nn.Flatten()
    )
    model(torch.randn(9, 3, 16) * 3)
    found = torchopt.compare(model.eval(), torchopt.compile(model, X[None], **options), X[None])
    assert found.first_wrong is found.first_non_finite is None and {"2", "3"} <= {row["layer"] for row in found.layers}


@pytest.mark.parametrize("samples", [None, X.numpy()], ids=["the example", "arrays"])
def test_the_budget_keeps_few_layers(samples):
    with pytest.warns(UserWarning, match="these layers stay in f32") as said:
        module = torchopt.compile(deep(3), X, precision="f16", max_error=5e-3, sample_inputs=samples)
    assert set(re.search(r"stay in f32: (.*)", str(said[-1].message))[1].split(", ")) == {"3.up", "3.down"}
    assert error_of(module, deep(3)) < 5e-3
    promised = float(re.search(r"an error of (\S+)", str(said[-1].message))[1])
    assert samples is not None or torchopt.compare(deep(3), module, X).error == pytest.approx(promised, rel=0.1)


def test_the_command(tmp_path):
    for name, options in {"a": {}, "b": {"precision": "f16"}}.items():
        (tmp_path / f"{name}.mlir").write_bytes(torchopt.serialize(torchopt.compile(deep(1), X, **options), "text"))
    command = [Path(sys.executable).with_name("torchopt-run"), "a.mlir", "--compare", "b.mlir", "--json"]
    done = subprocess.run(
        [*command, "--report", "r.html", "--dump", "v.npz"], cwd=tmp_path, capture_output=True, text=True
    )
    assert json.loads(done.stdout)["first_wrong"] == "1.up", done.stderr
    assert "<title>1.up: inf</title>" in (tmp_path / "r.html").read_text()
    with np.load(tmp_path / "v.npz") as values:
        assert np.isfinite(values["a/1.up"]).all() and not np.isfinite(values["b/1.up"]).all()
