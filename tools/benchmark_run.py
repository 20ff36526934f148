"""Time compiled models in turn with onnxruntime and eager PyTorch. It prints Markdown tables.

Run it on an idle machine, with `pip install transformers onnxruntime onnxscript`. The weights are random.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from torch import nn

import torchopt

SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
IMAGE, TEXT = torch.randn(1, 3, 224, 224), torch.arange(128).mul(7).view(1, 128)
MODELS = {
    "ResNet-34": ("resnet", {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}, IMAGE),
    "ResNet-50": ("resnet", {}, IMAGE),
    "MobileNet V1": ("mobilenet_v1", {}, IMAGE),
    "DeiT-S": ("deit", SMALL, IMAGE),
    "DistilBERT": ("distilbert", {}, TEXT),
    "MiniLM": ("bert", {**SMALL, "num_attention_heads": 12, "num_hidden_layers": 6}, TEXT),
    "Qwen2, 6 layers": ("qwen2", {**SMALL, "num_key_value_heads": 2, "num_hidden_layers": 6, "use_cache": False}, TEXT),
}
BILLION = transformers.LlamaConfig(
    hidden_size=2048, intermediate_size=5632, num_hidden_layers=22, num_key_value_heads=4, use_cache=False
)
FIRST_CALL = "import numpy, sys, torchopt; torchopt.load(sys.argv[1])(numpy.load(sys.argv[2]))"


class FirstResult(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


def seconds_of(work: Callable[[], Any], times: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - start) / times


def session_for(model: nn.Module, x: torch.Tensor, threads: int, folder: Path) -> onnxruntime.InferenceSession:
    torch.onnx.export(model, (x,), folder / "model.onnx", verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it takes the others' cores
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def time_model(name: str, threads: int, rounds: int, folder: Path) -> list[float]:
    """Seconds until it is ready, of a fresh process up to its first result, and of a call of ours and the others'."""
    kind, settings, x = MODELS[name]
    model = FirstResult(transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))).eval()
    start = time.perf_counter()
    program = torchopt.load(torchopt.compile(model, x, optimize=True), threads=threads)
    ready = time.perf_counter() - start
    expected, session = model(x), session_for(model, x, threads, folder)
    assert (program(x) - expected).norm() <= 1e-4 * expected.norm(), f"{name} is wrong"
    program.save(folder / "model.vmfb")
    np.save(folder / "x.npy", x.numpy())
    fresh = [sys.executable, "-c", FIRST_CALL, folder / "model.vmfb", folder / "x.npy"]
    calls = [lambda: program(x), lambda: session.run(None, {"x": x.numpy()}), lambda: model(x)]
    times = zip(*([seconds_of(call) for call in calls] for _ in range(rounds)))
    return [ready, seconds_of(lambda: subprocess.run(fresh, check=True)), *map(statistics.median, times)]


def models(threads: int, rounds: int, folder: Path) -> None:
    print(
        "| Model | Ready, s | First result, s | torchopt, ms | Over onnxruntime | Over eager |",
        "|---" * 6 + "|",
        sep="\n",
    )
    ratios = []
    for name in MODELS:
        ready, first, ours, *others = time_model(name, threads, rounds, folder)
        ratios.append([ours / other for other in others])
        print(f"| {name} | {ready:.1f} | {first:.2f} | {ours * 1e3:.1f} | {ratios[-1][0]:.2f} | {ratios[-1][1]:.2f} |")
    print("| Geometric mean | | | | {:.2f} | {:.2f} |".format(*map(statistics.geometric_mean, zip(*ratios))))


def call(threads: int, rounds: int, folder: Path) -> None:
    x = torch.randn(1, 8)
    program = torchopt.load(torchopt.compile(nn.Linear(8, 8), x))
    best = min(seconds_of(lambda: program(x), 1000) for _ in range(rounds))
    print(f"A call of a one-layer model takes {best * 1e6:.0f} µs.")


def write_checkpoint(folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_config(BILLION, dtype=torch.bfloat16).eval()
    model.save_pretrained(folder, max_shard_size="1GB")
    with torch.no_grad():
        torch.save(model(TEXT[:, :8]).logits, folder / "expected.pt")


def compile_from_meta(folder: Path) -> tuple[float, float]:
    """Seconds, and the GiB of this process and of its largest child together."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(BILLION, dtype=torch.bfloat16).eval()
    model.model.rotary_emb = type(model.model.rotary_emb)(BILLION)  # no checkpoint has its frequencies
    start = time.perf_counter()
    module = torchopt.compile(FirstResult(model), TEXT[:, :8].clone())
    (folder / "model.vmfb").write_bytes(torchopt.serialize(module, "vmfb"))
    peaks = [resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return time.perf_counter() - start, sum(peaks) / 2**20


def large(threads: int, rounds: int, folder: Path) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        fresh.submit(write_checkpoint, folder).result()
        seconds, peak = fresh.submit(compile_from_meta, folder).result()
    program = torchopt.load(folder / "model.vmfb", weights=folder, threads=threads)
    expected = torch.load(folder / "expected.pt").float()
    error = (program(TEXT[:, :8]).float() - expected).norm() / expected.norm()
    print(f"A Llama of 1.1 billion parameters compiles in {seconds:.0f} s and {peak:.1f} GiB.", end=" ")
    print(f"Eight tokens take {seconds_of(lambda: program(TEXT[:, :8])):.2f} s, and differ from eager by {error:.1e}.")


def main() -> None:
    tables = {table.__name__: table for table in (models, call, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            tables[name](arguments.threads, arguments.rounds, Path(folder))
        print()


if __name__ == "__main__":
    main()
