"""One file that runs without the compiler, and the tables that say where its time and memory go."""

import json
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import torchopt

BIN = Path(sys.executable).parent


class Lopsided(nn.Module):
    """`layers.1` does nearly all of the arithmetic."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 64, 1), nn.Conv2d(64, 64, 5, padding=2), nn.Conv2d(64, 2, 1))

    def forward(self, image, gain):
        return {"scores": self.layers(image) * gain}


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    model, inputs = Lopsided().eval(), (torch.randn(1, 2, 32, 32), torch.randn(1))
    module, path = torchopt.compile(model, inputs), tmp_path_factory.mktemp("shipped") / "model.vmfb"
    torchopt.load(module).save(path)
    path.with_suffix(".mlir").write_bytes(torchopt.serialize(module, "text"))
    return path, [x.numpy() for x in inputs], model(*inputs)["scores"].detach().numpy()


def table(command, *arguments):
    return json.loads(subprocess.run([BIN / command, *arguments, "--json"], check=True, capture_output=True).stdout)


def test_it_runs_by_name_without_torch_or_the_compiler(shipped):
    path, (image, gain), expected = shipped
    np.savez(path.with_suffix(".npz"), image=image, gain=gain, expected=expected)
    script = """
import sys
sys.modules.update({"torch": None, "torch_mlir": None, "iree.compiler": None})
import numpy as np, torchopt
saved = np.load(sys.argv[2])
found = torchopt.load(sys.argv[1])(gain=saved["gain"], image=saved["image"])["scores"]
np.testing.assert_allclose(found, saved["expected"], atol=1e-4)
"""
    subprocess.run([sys.executable, "-c", script, path, path.with_suffix(".npz")], check=True)


def test_irees_own_tool_runs_it(shipped):
    flags = [f"--module={shipped[0]}", "--function=forward", "--input=1x2x32x32xf32=1", "--input=1xf32=0"]
    done = subprocess.run([BIN / "iree-run-module", *flags], check=True, capture_output=True, text=True)
    assert "1x2x32x32xf32=" in done.stdout


@pytest.mark.parametrize("kept", [0.0001, 0.5, 0.999])
def test_one_that_is_cut_short_is_refused(shipped, kept, tmp_path):
    data = shipped[0].read_bytes()
    (path := tmp_path / "short.vmfb").write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(ValueError, match="cut short|not an artifact"):
        torchopt.load(path)


def test_one_with_a_changed_byte_is_refused(shipped, tmp_path):
    data = bytearray(shipped[0].read_bytes())
    data[1000] ^= 1
    (path := tmp_path / "damaged.vmfb").write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        torchopt.load(path)


def test_a_newer_format_is_refused(shipped, tmp_path):
    with zipfile.ZipFile(shipped[0]) as old, zipfile.ZipFile(path := tmp_path / "newer.vmfb", "w") as new:
        new.writestr("module.fb", old.read("module.fb"))
        new.writestr("torchopt.json", json.dumps({"format": 2, "producer": "torchopt 9"}))
    with pytest.raises(ValueError, match="has format 2, from torchopt 9"):
        torchopt.load(path)


@pytest.fixture(scope="module")
def small():
    return torchopt.compile(nn.Sequential(nn.Linear(8, 8), nn.ReLU()), torch.ones(4, 8))


def test_one_for_another_cpu_is_refused(small, tmp_path):
    other = "x86_64" if platform.machine() in ("aarch64", "arm64") else "aarch64"
    (path := tmp_path / "other.vmfb").write_bytes(torchopt.serialize(small, "vmfb", triple=f"{other}-linux-gnu"))
    with pytest.raises(RuntimeError, match=f"built for {other}"):
        torchopt.load(path)


@pytest.mark.parametrize("device", ["cuda", "hip", "vulkan", "metal"])
def test_it_compiles_for_each_gpu(small, device, tmp_path):
    (path := tmp_path / "gpu.vmfb").write_bytes(torchopt.serialize(small, "vmfb", device=device))
    assert json.loads(zipfile.ZipFile(path).read("torchopt.json"))["device"] == device


def test_the_summary_counts_by_layer(shipped):
    rows = {row["layer"]: row for row in table("torchopt", shipped[0].with_suffix(".mlir"), "--summary")["layers"]}
    assert rows["layers.1"]["parameters"] == 64 * 64 * 25 + 64
    assert rows["layers.1"]["arithmetic"] == pytest.approx(2 * 64 * 64 * 25 * 32 * 32, rel=0.01)


def test_the_benchmark_gives_latency_and_memory(shipped):
    facts = table("torchopt-run", shipped[0], "--benchmark")
    assert 0 < facts["fastest_milliseconds"] <= facts["median_milliseconds"] and facts["peak_memory_bytes"] > 2**20


def test_the_profile_has_each_layer_with_the_slowest_first(shipped):
    rows = table("torchopt-run", shipped[0], "--profile", "--threads=1")["layers"]
    assert {"layers.0", "layers.1", "layers.2"} <= {row["layer"] for row in rows}
    assert [row["milliseconds"] for row in rows] == sorted((row["milliseconds"] for row in rows), reverse=True)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16))
        self.attend = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)

    def forward(self, x):
        return self.attend(self.convolve(x).flatten(2).transpose(1, 2))


@pytest.mark.parametrize("level", [pytest.param("O2", marks=pytest.mark.thorough), "O3"])
def test_tuned_code_is_right_at_irees_higher_levels(level, tmp_path):
    model, x = Mixed().eval(), torch.randn(1, 3, 9, 11)
    module = torchopt.compile(model, x, optimize=True)
    (path := tmp_path / "m.vmfb").write_bytes(
        torchopt.serialize(module, "vmfb", iree_flags=[f"--iree-opt-level={level}"])
    )
    torch.testing.assert_close(torchopt.load(path)(x), model(x), rtol=1e-4, atol=1e-4)


def test_the_command_gives_lowered_bytes_their_sign(tmp_path):
    module = torchopt.compile(lambda x: (x > -99).to(torch.uint8) * 200, torch.ones(2), "linalg-on-tensors")
    (path := tmp_path / "bytes.mlir").write_text(str(module))
    assert "[200, 200]" in subprocess.run([BIN / "torchopt-run", path], capture_output=True, text=True).stdout
