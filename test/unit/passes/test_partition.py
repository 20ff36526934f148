"""Descriptions, the partition that follows from one, and running its parts."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional as F
from tosa_reference import run_flatbuffer

import torchopt
from torchopt._backends import backend
from torchopt._cli.import_model import main
from torchopt.api import Module

X = torch.randn(2, 5, 8, generator=torch.Generator().manual_seed(0))
FLOAT_PROFILE = {"profiles": "pro_fp"}


@torch.library.custom_op("acme::scale", mutates_args=())
def scale(x: torch.Tensor, factor: int) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * factor)


scale.register_fake(lambda x, factor: torch.empty_like(x))


@pytest.fixture
def describe(tmp_path):
    def write(ops, more="", dtypes=("f32",)):
        path = tmp_path / "chip one.toml"
        path.write_text(f'name = "acme"\ndtypes = {json.dumps(dtypes)}\nops = {json.dumps(ops.split())}\n{more}')
        return path

    return write


def families(function):
    return [
        op.family.partition(".")[2] for op in function.walk() if op.name.startswith(("torch.aten", "torch.torchopt"))
    ]


def split(model, inputs, chip, tolerance=1e-5, **options):
    """The host's ops and each device function's, once the whole has given the model's results."""
    module = torchopt.compile(model, inputs, accelerator=chip, **options)
    got = torchopt.load(module, engine="reference")(*inputs)
    torch.testing.assert_close(got, model(*inputs), atol=tolerance, rtol=tolerance)
    host, *others = Module(module).functions()
    return families(host), [families(each) for each in others if "torchopt.device" in each.attributes], module


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.out = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.out((self.q(x).tanh() @ self.k(x).tanh().mT).softmax(-1) @ x).erf()


def test_listed_ops_are_found_and_independent_ones_share_a_call(describe):
    host, devices, _ = split(Layer(), [X], describe("aten.linear aten.rms_norm aten.scaled_dot_product_attention"))
    assert host == ["tanh", "tanh", "erf"]
    assert devices == [["rms_norm", "linear", "linear"], ["scaled_dot_product_attention", "linear"]]


def test_an_op_is_decomposed_only_if_that_gives_work(describe):
    host, devices, _ = split(Layer(), [X], describe("aten.mm aten.bmm"))
    assert "rms_norm" in host and not {"linear", "matmul", "scaled_dot_product_attention"} & set(host)
    assert devices == [["mm", "mm"], ["bmm"], ["bmm"], ["mm"]]


def test_data_is_moved_on_the_device_only_between_its_computations(describe):
    model = lambda x: (x.transpose(0, 1).relu().flatten(1).relu().T.sin().T.cos()).view(-1)  # noqa: E731
    host, devices, _ = split(model, [X], describe("aten.relu aten.permute aten.view"))
    assert devices == [["relu", "view", "relu"]] and "relu" not in host


def test_an_op_gets_the_spelling_that_the_description_has(describe):
    layers = nn.Linear(8, 8), nn.LayerNorm(8), nn.Softmax(1), nn.Conv1d(5, 2, 3), nn.Flatten()
    model = nn.Sequential(*layers, nn.Hardtanh(0.1, 0.2))
    wanted = "addmm reshape native_layer_norm _softmax conv1d hardtanh".split()
    host, (device,), _ = split(model, [X], describe(" ".join(f"aten.{name}" for name in wanted)))
    assert host == ["reshape"] and set(device) == set(wanted)
    _, devices, _ = split(lambda x: x.bmm(x.mT).relu(), [X], describe("aten.matmul aten.clamp"))
    assert devices == [["matmul", "clamp"]]
    assert split(lambda x: x.clamp(0, 6).clamp(1, 6), [X], describe("aten.relu6"))[:2] == (["clamp"], [["relu6"]])


@pytest.mark.parametrize(
    ("layer", "name", "limit", "reason"),
    [
        (nn.Conv1d(5, 2, 3), "conv1d", "max_kernel = 2", "its kernel is above the limit of 2"),
        (nn.MaxPool1d(4), "max_pool1d", "max_stride = 3", "its stride is above the limit of 3"),
        (nn.Softmax(1), "softmax", "max_length = 4", "its axis is above the limit of 4"),
    ],
)
def test_a_limit_is_the_reason_in_the_report(describe, layer, name, limit, reason):
    module = torchopt.compile(layer, X, accelerator=describe(f"aten.{name}", f"[limits]\n{limit}"))
    assert [row["reason"] for row in torchopt.partition_report(module).rows] == [reason]


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 5), nn.ReLU()
    return nn.Sequential(*layers).eval(), [torch.randn(1, 3, 14, 14)]


def test_dtype_and_layout_change_at_the_borders_alone(describe):
    chip = describe("aten.convolution aten.relu aten.max_pool2d", 'layout = "channels-last"', ["bf16"])
    host, (device,), module = split(*network(), chip, 0.03, optimize=True)
    assert sorted(host) == ["permute", "permute", "to", "to"]
    assert [name.removeprefix("channels_last_") for name in device] == [
        "convolution",
        "relu",
        "max_pool2d",
        "convolution",
        "relu",
    ]
    assert "f32>" not in str(torchopt.device_functions(module)[0].module)


def test_a_chip_without_f32_gets_attention_with_its_mask(describe):
    def model(x, shown, added):
        return F.scaled_dot_product_attention(x, x, x, shown) + F.scaled_dot_product_attention(x, x, x, added)

    shown = torch.ones(5, 5).tril(-1).bool()  # the first row is all hidden
    added = torch.zeros(5, 5).masked_fill(~shown, torch.finfo(torch.float32).min)
    chip = describe("aten.scaled_dot_product_attention", dtypes=["bf16"])
    assert split(model, [X, shown, added], chip, 0.05)[1] == [["scaled_dot_product_attention"] * 2]


def test_limits_and_fused_sequences(describe):
    more = 'fused = { conv_relu = ["aten.convolution", "aten.relu"] }\n[limits]\nmax_kernel = 3'
    host, devices, module = split(*network(), describe("aten.max_pool2d", more), optimize=True)
    assert host == ["convolution", "relu"] and devices == [["max_pool2d"]]
    (fused,) = (each for each in Module(module).functions() if "torchopt.fused" in each.attributes)
    assert families(fused) == ["convolution", "relu"]


def test_the_report_says_what_would_gain_most(describe):
    chip = describe("aten.convolution aten.relu", "[limits]\nmax_kernel = 5")
    report = torchopt.partition_report(split(*network(), chip, optimize=True)[2])
    assert [(row["op"], row["calls_saved"], row["reason"]) for row in report.rows] == [
        ("aten.max_pool2d", 1, "it is not listed")
    ]
    assert report.facts["calls"] == 2 and report.facts["bytes_out"] == 4 * (4 * 12 * 12 + 4 * 2 * 2)
    assert 0.9 < report.facts["share_of_arithmetic"] < 1 and "First in" in str(report)


def test_an_op_saves_a_call_even_if_conversions_stand_around_it():
    module = torchopt.compile(*network(), accelerator=Path(__file__).parents[3] / "examples/acme.toml", optimize=True)
    first = torchopt.partition_report(module).rows[0]
    assert (first["op"], first["calls_saved"]) == ("aten.max_pool2d", 1)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        for _ in range(x.size(0)):
            x = self.layer(x).tanh()
        if x.sum() > 0:
            x = self.layer(x.flatten(0, 1)).view(x.shape)
        self.total += x.sum((0, 1))
        return x + self.total


@pytest.mark.parametrize("engine", ["reference", "iree"])
def test_dynamic_sizes_state_and_control_flow(describe, engine):
    model, example = Stateful().requires_grad_(False), torchopt.TensorPlaceholder([-1, 5, 8], torch.float32)
    module = torchopt.compile(model, example, capture="script", accelerator=describe("aten.linear aten.add"))
    assert str(module).count("call @acme") == 3
    program = torchopt.load(module, engine=engine)
    for x in (X, -X[:1], X):
        torch.testing.assert_close(program(x), model(x))


@pytest.mark.filterwarnings("ignore:(?s).*outside TOSA 1.0")
@pytest.mark.parametrize("target", ["linalg-on-tensors", "stablehlo", "tosa"])
def test_calls_pass_through_each_backend(describe, target):
    chip = describe("aten.linear aten.add", 'fused = { smooth = ["aten.linear", "aten.tanh"] }')
    model, example = Stateful().requires_grad_(False), torchopt.TensorPlaceholder([-1, 5, 8], torch.float32)
    module = torchopt.compile(model, example, target, capture="script", accelerator=chip)
    assert "call @acme" in str(module) and "!torch" not in str(module)
    assert ('composite "fused.smooth"' in str(module)) == (target == "stablehlo")
    torch.testing.assert_close(torchopt.load(module, engine="reference")(X), model(X))


def test_the_float_profile_of_tosa_gets_what_its_reference_model_runs():
    def model(x):
        return F.layer_norm(x @ x.mT, [5]).relu().cumprod(1)

    module = torchopt.compile(model, X, accelerator="tosa-pro-fp")
    assert torchopt.partition_report(module).facts["share_of_arithmetic"] > 0.8
    program = torchopt.load(module, run_device=lambda f, x: run_flatbuffer(f.lowered("tosa", FLOAT_PROFILE), x))
    torch.testing.assert_close(program(X), model(X), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("target", "options", "format", "forms"),
    [
        ("stablehlo", {"portable": True}, "stablehlo-artifact", ['composite "aten.layer_norm"', "call @acme.scale"]),
        ("tosa", FLOAT_PROFILE | {"custom_ops": "aten.layer_norm"}, "tosa-flatbuffer", ['"layer_norm"', '"scale"']),
    ],
)
def test_whole_ops_survive_serializing(target, options, format, forms):
    def model(x):
        return scale(F.layer_norm(x, [8]), 3)

    legal = ["acme.scale", "aten.layer_norm"]
    module = torchopt.compile(model, X, target, backend_legal_ops=legal, backend_options=options)
    assert all(form in str(module) for form in forms)
    data = torchopt.serialize(module, format)
    assert all(word in data for word in (b"acme", b"scale", b"layer_norm", b"normalized_shape"))
    with pytest.raises(RuntimeError, match="only the consumer has the kernel") as refusal:
        torchopt.load(module, engine="reference")(X)
    assert "Traceback" not in str(refusal.value)


@pytest.fixture
def toy_target(monkeypatch):
    """Other tests in this process must not see it."""
    monkeypatch.setattr(backend, "_BY_TARGET", backend.backends(private=True))
    yield importlib.import_module("toy_target")


def test_a_plugins_target_answers_in_code(toy_target):
    weight = torch.randn(8, 8)
    host, devices, _ = split(lambda x: F.silu(x[0] @ weight).double().relu(), [X], "toy")
    assert devices == [["mm", "sigmoid", "mul"]] and host[-2:] == ["to", "relu"]
    assert "toy.sigmoid" in str(torchopt.compile(torch.sigmoid, X, "toy"))


def test_the_caller_can_run_the_device(describe):
    model, inputs = network()
    module = torchopt.compile(model, inputs, accelerator=describe("aten.convolution"))
    functions, called = torchopt.device_functions(module, inputs), []

    def run(function, arrays):
        called.append(function.name)
        return torchopt.load(function.module, engine="reference")(*arrays)

    torch.testing.assert_close(torchopt.load(module, run_device=run)(*inputs), model(*inputs))
    assert called == [each.name for each in functions] == ["acme_0", "acme_1"]
    np.testing.assert_allclose(functions[0].results[0], model[0](*inputs).detach(), atol=1e-5)
    with pytest.raises(RuntimeError, match=r"`result 0 of acme_0` is f32\[1\], but must be f32\[1, 4, 12, 12\]"):
        torchopt.load(module, run_device=lambda *_: [np.zeros(1, np.float32)])(*inputs)


def test_device_functions_take_their_weights_from_a_file(describe, tmp_path):
    model, path = nn.Linear(8, 64), tmp_path / "weights.safetensors"
    module = torchopt.compile(model, X, accelerator=describe("aten.linear"), weights_file=path)
    (function,) = torchopt.device_functions(module, X, weights=path)
    np.testing.assert_allclose(function.results[0], model(X).detach(), atol=1e-5)


def test_the_samples_have_the_files_dtypes_and_overwrite_no_input(describe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = "g (float[2, 5, 8] x) => (int64[1, 5, 8] y) { y = ArgMax(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {graph}'), "model.onnx")
    np.savez("acme_0.npz", in0=X)
    chip = str(describe("aten.argmax", dtypes=["f32", "i64"]))
    words = ["model.onnx", "--accelerator", chip, "--emit", "tosa-flatbuffer", "--sample-inputs", "acme_0.npz"]
    refused, done = (CliRunner().invoke(main, [*words, "--device-functions", folder]) for folder in (".", "parts"))
    assert refused.exit_code and "`--device-functions` would overwrite `--sample-inputs`" in refused.output
    assert list(np.load("acme_0.npz")) == ["in0"] and done.exit_code == 0, done.output
    np.testing.assert_array_equal(np.load("parts/acme_0.npz")["out0"], X.argmax(0, True).int().numpy(), strict=True)


def test_the_command_writes_a_test_for_each_device_function(describe, tmp_path):
    model, inputs = network()
    torch.export.save(torch.export.export(model, tuple(inputs)), tmp_path / "model.pt2")
    np.savez(tmp_path / "samples.npz", in0=inputs[0])
    flags = ["--accelerator", describe("aten.convolution"), "--device-functions", "parts", "--output-type", "tosa"]
    command = [Path(sys.executable).with_name("torchopt-import"), "model.pt2", *flags, "--sample-inputs", "samples.npz"]
    done = subprocess.run([*command, "--summary", "-o", "host.mlir"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "in 2 calls" in done.stderr, done.stderr
    assert (
        "tosa.conv2d" in (tmp_path / "parts/acme_1.mlir").read_text()
        and "call @acme_1" in (tmp_path / "host.mlir").read_text()
    )
    with np.load(tmp_path / "parts/acme_1.npz") as arrays:
        np.testing.assert_allclose(arrays["out0"], model[4](torch.tensor(arrays["in0"])).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'name = "a"\ndtypes = ["f32"]\nops = [\n  "aten.relu",\n  "aten.convolusion",\n]',
            r":5: .*did you mean `aten.convolution`",
        ),
        ('name = "a"\ndtypes = ["fp16"]\nops = ["aten.relu"]', r":2: there is no dtype `fp16`; did you mean `.?f16`"),
        ('name = "a"\ndtypes = ["f32"]\nops = ["linear"]', r":3: .*did you mean `aten.linear`"),
        ('name = "a"\ndtypes = ["f32"]\nops = ["aten.mm"]\n[limits]\nmax_rnak = 3', r":5: .*did you mean `max_rank`"),
        ('name = "a"\ndtypes = "f32"\nops = ["aten.mm"]', r":2: `dtypes` must be a list"),
        ('name = "a"\ndtypes = ["f32"]\nlayout = "channels-last"\nops = ["aten.conv2d"]', ":4: .*`aten.convolution`"),
        ('name = "a"\nops = ["aten.mm"]', "needs `dtypes`"),
        ('name = "a"\ndtypes = [f32]', ":2: this is not TOML"),
    ],
)
def test_a_mistake_has_its_line_and_a_suggestion(text, message, tmp_path):
    (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        torchopt.compile(torch.relu, X, accelerator=tmp_path / "chip.toml")
