"""A quantized detector: its network goes to an Ethos NPU through Vela, and its box selection stays on the host.

pip install 'torchopt[tosa]' torchao ethos-u-vela
python examples/detector.py ethos-u55
"""

import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import torch
from quantize_for_npu import quantized
from torch import nn
from torch.nn import functional as F
from torch_mlir import ir
from tosa_reference import run_flatbuffer

import torchopt

SIZE, CELL = 48, 8  # pixels, of an image and of each cell that proposes a box
INTEGERS = {"profiles": "pro_int", "extensions": "int16"}


class Network(nn.Module):
    """For each cell: a score, and the distances from its center to the four sides of a box."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(*self.layer(3, 8, 2), *self.layer(8, 16, 2), *self.layer(16, 16, 2))
        self.coarse = nn.Sequential(*self.layer(16, 16, 2), nn.Upsample(scale_factor=2, mode="bilinear"))
        self.score, self.sides = nn.Conv2d(16, 1, 3, padding=1), nn.Conv2d(16, 4, 3, padding=1)

    def layer(self, inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.fine(image)
        features = features + self.coarse(features)
        return self.score(features), self.sides(features)


class Detector(nn.Module):
    """The two best boxes that overlap no better one, each as left, top, right, bottom and score."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits, sides = self.network(image)
        scores, cells = logits.flatten().sigmoid().topk(12)
        boxes = boxes_from(sides)[0, cells]
        common = torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - torch.maximum(boxes[:, None, :2], boxes[:, :2])
        is_covered = (common > 2).all(-1).triu(1).any(0)
        scores, best = scores.masked_fill(is_covered, 0).topk(2)
        return torch.cat([boxes[best], scores[:, None]], 1)


def centers() -> torch.Tensor:
    line = torch.arange(CELL / 2, SIZE, CELL)
    return torch.cartesian_prod(line, line).flip(1)


def boxes_from(sides: torch.Tensor) -> torch.Tensor:
    distances = sides.flatten(2).mT * CELL
    return torch.cat([centers() - distances[..., :2], centers() + distances[..., 2:]], -1)


def squares(corners: torch.Tensor) -> torch.Tensor:
    """Noisy images with a bright square of 12 pixels at each of their corners."""
    x, y = (torch.arange(SIZE) - corners[..., at, None] for at in (0, 1))
    is_inside = ((y >= 0) & (y < 12))[..., None] & ((x >= 0) & (x < 12))[..., None, :]
    return is_inside.any(1, keepdim=True) + torch.randn(len(corners), 3, SIZE, SIZE) / 8


def trained() -> nn.Module:
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(150):
        corners = torch.randint(SIZE - 12, (16, 1, 2))
        logits, sides = network(squares(corners))
        is_near = ((centers() - corners - 6).abs() <= CELL / 2).all(-1)
        error = (boxes_from(sides) - torch.cat([corners, corners + 12], -1))[is_near].abs().mean() / CELL
        optimizer.zero_grad()
        (F.binary_cross_entropy_with_logits(logits.flatten(1), is_near.float()) * 10 + error).backward()
        optimizer.step()
    return network


def on_the_simulator(function: torchopt.DeviceFunction, arrays: list[np.ndarray]) -> list[np.ndarray]:
    arrays = [x.astype(np.int32) if x.dtype == np.int64 else x for x in arrays]  # TOSA's indices have 32 bits
    return run_flatbuffer(function.lowered("tosa", INTEGERS), arrays)


def vela(module: ir.Module, chip: str) -> list[str]:
    """What Vela says about who runs the ops."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "part.tosa").write_bytes(torchopt.serialize(module, "tosa-flatbuffer"))
        command = [Path(sysconfig.get_path("scripts"), "vela"), "part.tosa", "--accelerator-config", f"{chip}-256"]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return re.findall(r".PU operators = \d+", said)


def example() -> tuple[nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    network = quantized(trained(), [squares(torch.randint(SIZE - 12, (1, 2, 2))) for _ in range(16)])
    return Detector(network), squares(torch.tensor([[[5, 7], [30, 28]]]))


if __name__ == "__main__":
    (detector, image), chip = example(), sys.argv[1]
    module = torchopt.compile(detector, image, accelerator=chip)
    print(torchopt.partition_report(module))
    for function in torchopt.device_functions(module):
        print(f"Vela on {function.name}:", ", ".join(vela(function.lowered("tosa", INTEGERS), chip)))
    np.set_printoptions(precision=2, suppress=True)
    print("PyTorch:", detector(image).detach().numpy(), sep="\n")
    print("Simulator and host:", torchopt.load(module, run_device=on_the_simulator)(image).numpy(), sep="\n")
