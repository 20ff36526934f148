"""A module runs only with its own weights, and what earlier releases stored still opens."""

import pytest
import safetensors.torch
import torch
from command import DATA
from torch import nn

import torchopt
from torchopt._core.ir.bindings import ir, new_context


@pytest.mark.parametrize("engine", ["iree", "reference"])
@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [("hashed_names", 8, torch.arange(8.0)), ("own_names", 33, torch.arange(32.0 * 33).view(32, 33).sum(1) + 1)],
)
def test_files_of_earlier_releases_open(engine, name, size, expected):
    module = ir.Module.parse((DATA / f"{name}.mlir").read_text(), new_context())
    program = torchopt.load(module, engine=engine, weights=DATA / f"{name}.safetensors")
    assert torch.equal(program(torch.ones(size)), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weight: weight + 1, "other values"),
        (lambda weight: weight.view(torch.int32), "the IR needs F32"),
        (lambda weight: weight.view(32, 128), r"the IR needs F32\[64, 64\]"),
    ],
)
def test_other_weights_are_refused(change, message, tmp_path):
    model = nn.Linear(64, 64)
    module = torchopt.compile(model, torch.ones(64), weights_file=tmp_path / "own.safetensors")
    safetensors.torch.save_file({"weight": change(model.weight.data)}, other := tmp_path / "other.safetensors")
    for engine in ("iree", "reference"):
        with pytest.raises(ValueError, match=message):
            torchopt.load(module, engine=engine, weights=other)


def test_a_model_on_the_meta_device_runs_from_its_checkpoints_shards(tmp_path):
    def make():
        return nn.Sequential(nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 8, 1)).eval()

    model, x = make(), torch.randn(1, 8, 6, 6)
    nn.init.uniform_(model[1].running_var, 1, 2)
    tensors = list(model.state_dict().items())
    for at in range(2):
        safetensors.torch.save_file(dict(tensors[at::2]), tmp_path / f"shard-{at}.safetensors")
    with torch.device("meta"):
        empty = make()
    module = torchopt.compile(empty, x.to("meta"), optimize=True)
    torch.testing.assert_close(torchopt.load(module, weights=tmp_path)(x), model(x), rtol=1e-4, atol=1e-4)
