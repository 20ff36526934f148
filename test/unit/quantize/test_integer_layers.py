"""Softmax, norms, attention, resizing and padding in integers, and the NPUs that take them."""

import re

import detector
import pytest
import quantize_for_npu
import torch
from torch import nn
from torch.nn import functional as F
from tosa_reference import run_flatbuffer

import torchopt
from torchopt._core.facts.records import INDEX_PATH
from torchopt._core.facts.tables import rows_starting

pytestmark = pytest.mark.filterwarnings("ignore")
OPS = torch.ops.quantized_decomposed
RANDOM = torch.Generator().manual_seed(0)
IMAGE, GAINS = torch.randn(1, 4, 6, 8, generator=RANDOM), torch.randn(8, generator=RANDOM)
KERNEL = torch.randint(-127, 128, (4, 4, 3, 3), generator=RANDOM, dtype=torch.int8)


def kernel():
    return OPS.dequantize_per_tensor(KERNEL, 0.002, 0, -127, 127, torch.int8)


LAYERS = {
    "softmax": lambda x: x.softmax(1),
    "layer norm": lambda x: F.layer_norm(x, [8], GAINS, -GAINS),
    "rms norm": lambda x: F.rms_norm(x, [8]),
    "causal attention": lambda x: F.scaled_dot_product_attention(x, x.flip(2), x, is_causal=True),
    "bilinear, doubled": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "bilinear, to any size": lambda x: F.interpolate(x, (11, 5), mode="bilinear", align_corners=True),
    "nearest": lambda x: F.interpolate(x, scale_factor=3),
    "reflected and repeated": lambda x: F.pad(F.pad(x, (1, 2, 2, 0), "reflect"), (0, 1, 1, 1), "replicate"),
    "circular and constant": lambda x: F.pad(F.pad(x, (1, 2, 2, 0), "circular"), (1, 1), value=0.7),
    "strided transposed convolution": lambda x: F.conv_transpose2d(x, kernel(), None, 3),
}


def grid_for(x, dtype):
    limits = torch.iinfo(dtype)
    low, high = min(x.min().item(), 0), max(x.max().item(), 0)
    scale = (high - low) / (limits.max - limits.min)
    return scale, round(limits.min - low / scale), limits.min, limits.max, dtype


def quantized_network(names, dtype=torch.int8):
    """A function from steps to each layer's steps, and its input."""
    grid = grid_for(IMAGE, dtype)
    grids = {name: grid_for(LAYERS[name](IMAGE), dtype) for name in names}

    def network(steps):
        x = OPS.dequantize_per_tensor(steps, *grid)
        return {name: OPS.quantize_per_tensor(LAYERS[name](x), *grids[name]) for name in names}

    return network, OPS.quantize_per_tensor(IMAGE, *grid)


def assert_within(steps, got, expected):
    got, expected = ({name: x.int() for name, x in each.items()} for each in (got, expected))
    torch.testing.assert_close(got, expected, rtol=0, atol=steps)


def assert_vela_takes(module, chip):
    (function,) = torchopt.device_functions(module)
    assert "CPU operators = 0" in detector.vela(function.lowered("tosa", detector.INTEGERS), chip)


def test_each_integer_op_gives_the_bits_of_tosas_reference_model():
    network, steps = quantized_network(LAYERS)
    module = torchopt.compile(network, steps, passes="torch-integer-kernels")
    ours = {name for name, home in rows_starting(INDEX_PATH) if home == "layers.integers"}
    assert len(ours) == 7 and ours <= set(re.findall(r"torchopt\.\w+", str(module))) and "f32" not in str(module)
    got = torchopt.load(module, engine="reference")(steps)
    assert_within(1, got, network(steps))
    lowered = torchopt.compile(network, steps, "tosa", backend_options={"profiles": "pro_int"})
    assert_within(0, dict(zip(LAYERS, map(torch.tensor, run_flatbuffer(lowered, [steps.numpy()])))), got)


@pytest.mark.parametrize("chip", ["ethos-u55", "ethos-u85", "tosa-pro-int"])
def test_a_built_in_description_takes_a_whole_classifier(chip):
    def classify(steps):
        x = F.conv2d(OPS.dequantize_per_tensor(steps, *grid), kernel()).relu()
        x = OPS.dequantize_per_tensor(OPS.quantize_per_tensor(x, *grid), *grid)
        return x.argmax(1)

    grid = grid_for(IMAGE, torch.int8)
    steps = OPS.quantize_per_tensor(IMAGE, *grid)
    module = torchopt.compile(classify, steps, accelerator=chip)
    assert not torchopt.partition_report(module).rows
    assert torch.equal(torchopt.load(module, run_device=detector.on_the_simulator)(steps), classify(steps))


def test_integer_convolutions_can_have_their_channels_last(tmp_path):
    ops = '"torchopt.integer_convolution", "torchopt.rescale"'
    text = f'name = "a"\ndtypes = ["i8", "i32"]\nlayout = "channels-last"\ninteger_kernels = true\nops = [{ops}]'
    (tmp_path / "chip.toml").write_text(text)
    network, steps = quantized_network(["strided transposed convolution"])
    module = torchopt.compile(network, steps, accelerator=tmp_path / "chip.toml")
    assert "channels_last_integer_convolution" in str(torchopt.device_functions(module)[0].module)
    assert_within(1, torchopt.load(module, run_device=detector.on_the_simulator)(steps), network(steps))


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [torch.int8, torch.int16], ids=str)
@pytest.mark.parametrize("chip", ["ethos-u55", "ethos-u85"])
def test_vela_takes_the_layers(chip, dtype):
    names = [name for name in LAYERS if name != "bilinear, to any size"]
    network, steps = quantized_network(
        [name for name in names if dtype is torch.int8 or "attention" not in name], dtype
    )
    module = torchopt.compile(network, steps, accelerator=chip)
    assert_within(2, torchopt.load(module, run_device=detector.on_the_simulator)(steps), network(steps))
    assert_vela_takes(module, chip)


@pytest.mark.thorough
def test_the_detector_agrees_with_pytorch():
    model, image = detector.example()
    for chip in ("ethos-u55", "ethos-u85"):
        module = torchopt.compile(model, image, accelerator=chip)
        assert torchopt.partition_report(module).facts["share_of_arithmetic"] > 0.98
        boxes = torchopt.load(module, run_device=detector.on_the_simulator)(image)
        torch.testing.assert_close(boxes, model(image), rtol=0, atol=0.3)  # pixels; a step is about 0.1
        assert_vela_takes(module, chip)


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.norm, self.head = nn.Conv2d(3, 32, 8, 8), nn.LayerNorm(32), nn.Linear(32, 10)
        self.token, self.places = nn.Parameter(torch.randn(1, 1, 32)), nn.Parameter(torch.randn(1, 17, 32) / 10)
        layers = (nn.TransformerEncoderLayer(32, 4, 64, 0, "gelu", batch_first=True, norm_first=True) for _ in range(2))
        self.layers = nn.Sequential(*layers)

    def forward(self, image):
        x = torch.cat([self.token, self.patches(image).flatten(2).mT], 1) + self.places
        return self.head(self.norm(self.layers(x))[:, 0])


@pytest.mark.thorough
def test_a_vision_transformer_goes_to_the_npu_whole():
    torch.manual_seed(0)
    images = [torch.randn(1, 3, 32, 32) for _ in range(8)]
    model = quantize_for_npu.quantized(VisionTransformer(), images)
    module = torchopt.compile(model, images[0], accelerator="ethos-u85")
    assert all("quantize" in row["op"] for row in torchopt.partition_report(module).rows)
    step = model.graph.output_node().args[0][0].args[1]
    got = torchopt.load(module, run_device=detector.on_the_simulator)(images[0])
    torch.testing.assert_close(got, model(images[0]), rtol=0, atol=4.01 * step)
    assert_vela_takes(module, "ethos-u85")
