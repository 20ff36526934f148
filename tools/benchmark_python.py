"""The parts of `benchmark.py` that need torch. Each runs in a process of its own."""

from __future__ import annotations

import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn

import torchopt


class Attention(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.norm, self.query, self.key, self.value = nn.LayerNorm(width), *(nn.Linear(width, width) for _ in range(3))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm(x)
        q, k, v = (f(normed).unflatten(2, (2, -1)).transpose(1, 2) for f in (self.query, self.key, self.value))
        x = x + ((q @ k.transpose(2, 3) / 2).softmax(-1) @ v).transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x)


def models() -> dict[str, tuple[nn.Module, torch.Tensor]]:
    """A narrow transformer and a narrow residual network."""
    torch.manual_seed(0)
    return {
        "transformer": (nn.Sequential(*(Attention() for _ in range(24))).eval(), torch.randn(2, 8, 8)),
        "convnet": (nn.Sequential(*(Residual() for _ in range(50))).eval(), torch.randn(2, 4, 8, 8)),
    }


def write_models(folder: str) -> None:
    """What the peer must read too comes from its own importers."""
    from torch_mlir import fx

    for name, (model, x) in models().items():
        stem, batch = f"{folder}/{name}", [{0: torch.export.Dim("batch")}]
        Path(stem + "_trace.mlir").write_text(str(torchopt.compile(model, x, "raw", capture="trace")))
        Path(stem + "_export.mlir").write_text(str(fx.export_and_import(model, x)))
        dynamic = fx.export_and_import(model, x, dynamic_shapes=batch, import_symbolic_shape_expressions=True)
        Path(stem + "_dynamic.mlir").write_text(str(dynamic))
        torch.onnx.export(model, (x,), stem + ".onnx", dynamo=False)
        importer = [sys.executable, "-m", "torch_mlir.tools.import_onnx"]
        subprocess.run([*importer, stem + ".onnx", "-o", stem + "_onnx.mlir"], check=True)


def time_compile(rounds: str) -> None:
    from torch_mlir import fx

    print("\n| From Python to linalg | torchopt.compile, s | fx.export_and_import, s | ratio |\n|---|---|---|---|")
    for name, (model, x) in models().items():
        seconds: list[list[float]] = [[], []]
        for _ in range(int(rounds)):
            for times, compile_model in zip(seconds, (torchopt.compile, fx.export_and_import)):
                start = time.perf_counter()
                compile_model(model, x, output_type="linalg-on-tensors")
                times.append(time.perf_counter() - start)
        ours, peer = map(statistics.median, seconds)
        print(f"| {name} | {ours:.2f} | {peer:.2f} | {ours / peer:.2f} |", flush=True)


def measure_memory(file: str) -> None:
    def peak() -> int:
        return 1024 * max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    model, x = nn.Sequential(*(Attention(1024) for _ in range(18))).eval(), torch.randn(1, 4, 1024)
    torch.export.export(model, (x,))
    before, start = peak(), time.perf_counter()
    torchopt.compile(model, x, "linalg-on-tensors", weights_file=file or None)
    growth = (peak() - before) / sum(weight.nbytes for weight in model.parameters())
    print(f"| In {'a file' if file else 'the module'} | {time.perf_counter() - start:.1f} | {growth:.2f} |")


if __name__ == "__main__":
    {"models": write_models, "time": time_compile, "memory": measure_memory}[sys.argv[1]](sys.argv[2])
