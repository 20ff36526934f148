"""Quantized programs run as integers, within a few steps of PyTorch's result."""

import subprocess
import sysconfig
from pathlib import Path

import pytest
import quantize_for_npu
import torch
from torch import nn
from torch.nn import functional as F
from tosa_reference import run_flatbuffer

import torchopt

pytestmark = pytest.mark.filterwarnings("ignore")
OPS = torch.ops.quantized_decomposed
TARGETS = {
    "linalg-on-tensors": {"integer_kernels": True},
    "stablehlo": {"integer_kernels": True},
    "tosa": {"profiles": "pro_int,pro_fp", "extensions": "int16"},
}
torch.manual_seed(0)
KERNEL, MATRIX = (torch.randint(-127, 128, shape, dtype=torch.int8) for shape in ((4, 2, 3, 3), (5, 6)))
SCALES, BIAS = torch.tensor([0.001, 0.002, 0.003, 0.0005]), torch.randn(5) / 4
OFFSETS = BIAS[:4].clone()


def kernel():
    return OPS.dequantize_per_channel(KERNEL, SCALES, None, 0, -127, 127, torch.int8)


def with_zero_point(steps):
    return OPS.dequantize_per_tensor(steps, 0.002, 5, -128, 127, torch.int8)


LAYERS = {
    "grouped convolution": lambda x: F.conv2d(x, kernel(), OFFSETS, 2, 1, groups=2).clamp(0, 2),
    "transposed convolution": lambda x: F.conv_transpose2d(x, with_zero_point(KERNEL), None, 2, 1, groups=2),
    "linear": lambda x: F.linear(x, with_zero_point(MATRIX), BIAS),
    "batched product": lambda x: x @ x.transpose(2, 3) / 8,
    "sum and product": lambda x: x * x.flip(2) / 4 - x,
    "pooling": lambda x: F.avg_pool2d(F.max_pool2d(x, 2), 3, 1, 1, count_include_pad=False),
    "mean and concatenation": lambda x: torch.cat([x.mean(2, keepdim=True), x.tanh()], 2),
    "table": lambda x: F.leaky_relu(F.gelu(x) - 1),
}
GRIDS = {torch.int8: (0.03, -9), torch.uint8: (0.03, 120), torch.int16: (0.0002, 300)}


@pytest.mark.parametrize("dtype", GRIDS, ids=str)
@pytest.mark.parametrize("target", TARGETS)
def test_each_kind_of_layer(target, dtype):
    grid = (*GRIDS[dtype], torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype)
    layers = [layer for name, layer in LAYERS.items() if dtype is not torch.int16 or "product" not in name]

    def network(steps):
        x = OPS.dequantize_per_tensor(steps, *grid)
        return [OPS.quantize_per_tensor(layer(x), *grid) for layer in layers]

    steps = OPS.quantize_per_tensor(torch.randn(2, 4, 6, 6, generator=torch.Generator().manual_seed(0)), *grid)
    module = torchopt.compile(network, steps, target, backend_options=TARGETS[target])
    assert "f32" not in str(module)
    if target == "tosa":
        signed = steps.view(torch.int8) if dtype is torch.uint8 else steps
        results = [torch.tensor(x).to(dtype) for x in run_flatbuffer(module, [signed.numpy()])]
    else:
        results = torchopt.load(module, engine="reference")(steps)
    torch.testing.assert_close([x.int() for x in results], [x.int() for x in network(steps)], rtol=0, atol=2)


def steps_of(x, scale, dtype=torch.int8):
    return OPS.quantize_per_tensor(x, scale, 0, torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype)


def floats_of(steps, scale):
    info = torch.iinfo(steps.dtype)
    return OPS.dequantize_per_tensor(steps, scale, 3, info.min, info.max, steps.dtype)


def run(network, inputs, target, **settings):
    module = torchopt.compile(network, inputs, target, backend_options=TARGETS[target], **settings)
    if target == "tosa":
        return module, list(map(torch.tensor, run_flatbuffer(module, [x.numpy() for x in inputs])))
    return module, list(torchopt.load(module, engine="reference")(*inputs))


@pytest.mark.parametrize("target", ["linalg-on-tensors", "tosa"])
def test_a_far_finer_grid_saturates(target):
    def network(a, b):
        x, wide = floats_of(a, 0.05), floats_of(b, 1.0)
        by_channel = F.conv2d(x.view(1, 2, 3, 5), kernel())
        results = [x, x @ x.T, by_channel, wide, wide + wide.flip(0)]
        return [
            steps_of(y, scale, dtype) for y in results for scale, dtype in ((2**-23, torch.int8), (1e-13, torch.int16))
        ]

    inputs = MATRIX, torch.tensor([30000, 3, -30000, 4], dtype=torch.int16)
    torch.testing.assert_close(run(network, inputs, target)[1], network(*inputs), rtol=0, atol=0)


def test_a_limit_between_two_steps_is_kept():
    def network(a, b):
        x, y = floats_of(a, 1.0).clamp(0.4, 1.4), floats_of(b, 0.01)
        results = [
            x + y,
            x * y,
            x.mean(1),
            x @ y.T / 4,
            F.pad(x, (1, 1)),
            F.pad(x, (1, 1)).tanh(),
            x.clamp(200) / 99 - y,
        ]
        return [steps_of(result, 0.02) for result in results]

    inputs = MATRIX // 30, MATRIX.flip(0)
    torch.testing.assert_close(run(network, inputs, "linalg-on-tensors")[1], network(*inputs), rtol=0, atol=1)


def test_a_product_of_dynamic_depth_does_not_overflow():
    def network(a):
        return steps_of(floats_of(a, 0.01) @ floats_of(a, 0.01).T, 4000.0)

    depth, deep = [{1: torch.export.Dim.DYNAMIC}], torch.full((1, 140000), -128, dtype=torch.int8)
    module = torchopt.compile(
        network, MATRIX[:1], "linalg-on-tensors", backend_options={"integer_kernels": True}, dynamic_shapes=depth
    )
    torch.testing.assert_close(torchopt.load(module, engine="reference")(deep), network(deep), rtol=0, atol=1)
    only_integers = {"profiles": "pro_int", "version": "1.1", "extensions": "shape"}
    module = torchopt.compile(network, MATRIX[:1], "tosa", backend_options=only_integers, dynamic_shapes=depth)
    assert "at most 16384 terms" in str(module)


def test_what_stays_in_floats_is_named():
    def network(steps):
        return OPS.quantize_per_tensor(with_zero_point(steps).cumsum(0), 0.1, 0, -128, 127, torch.int8)

    with pytest.warns(UserWarning, match="cumsum` is left in floats"):
        torchopt.compile(network, MATRIX, "stablehlo", backend_options={"integer_kernels": True}, check_numerics=True)
    with pytest.raises(torchopt.CompileError, match="left in floats"):
        torchopt.compile(network, MATRIX, "tosa", backend_options={"profiles": "pro_int"})


def test_the_example_goes_to_the_npu_whole(tmp_path):
    pytest.importorskip("ethosu", reason="Vela has no wheel for this Python")
    torch.manual_seed(0)
    images = [torch.randn(1, 3, 32, 32) for _ in range(4)]
    model = quantize_for_npu.quantized(quantize_for_npu.network(), images)
    module = torchopt.compile(model, images[0], "tosa", backend_options=quantize_for_npu.INTEGERS_ONLY)
    assert str(module).count("tosa.transpose ") == 1 and "torchopt.quantized_results" in str(module)
    (tmp_path / "net.tosa").write_bytes(torchopt.serialize(module, "tosa-flatbuffer"))
    vela = [Path(sysconfig.get_path("scripts"), "vela"), "net.tosa", "--accelerator-config", "ethos-u85-256"]
    assert "CPU operators = 0 " in subprocess.run(vela, cwd=tmp_path, capture_output=True, text=True).stdout
    torchopt.compile(
        model, images[0], "linalg-on-tensors", backend_options={"integer_kernels": True}, check_numerics=True
    )


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_packed_weights_of_torch_ao(is_dynamic):
    from torch.ao import quantization

    torch.manual_seed(0)
    x, layers = torch.randn(4, 1, 5, 5), [nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(18, 3)]
    if is_dynamic:
        model = quantization.quantize_dynamic(nn.Sequential(*layers).eval(), {nn.Linear})
    else:
        model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
        model.qconfig = quantization.get_default_qconfig("x86")
        (model := quantization.prepare(model))(x)
        model = quantization.convert(model)
    module = torchopt.compile(model, x, "linalg-on-tensors", capture="trace", backend_options={"integer_kernels": True})
    torch.testing.assert_close(torchopt.load(module, engine="reference")(x), model(x), rtol=0, atol=0.03)


@pytest.mark.parametrize("bits", [8, 4])
def test_narrow_weights_stay_narrow(bits):
    from torchao import quantization

    model, x = nn.Sequential(nn.Linear(256, 256, bias=False)), torch.randn(2, 256)
    config = quantization.Int8WeightOnlyConfig() if bits == 8 else quantization.IntxWeightOnlyConfig(torch.int4)
    quantization.quantize_(model, config)
    module = torchopt.compile(model, x, "linalg-on-tensors", optimize=True)
    assert len(torchopt.serialize(module, "bytecode")) < 1.2 * 256 * 256 * bits / 8
    torch.testing.assert_close(torchopt.load(module, engine="reference")(x), model(x), rtol=1e-3, atol=1e-3)
