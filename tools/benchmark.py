"""Time whole `torchopt` processes in turn with the installed `torch-mlir-opt` command.

Run it with the Python of a regular install, on an idle machine. It prints Markdown tables.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import benchmark_inputs

BIN = Path(sys.executable).parent
OURS, PEER = str(BIN / "torchopt"), str(BIN / "torch-mlir-opt")
TORCHSCRIPT = "torchscript-module-to-torch-backend-pipeline"
TO_TARGET = "torchdynamo-export-to-torch-backend-pipeline,torch-backend-to-{}-backend-pipeline"
EXPORT = TO_TARGET.format("linalg-on-tensors")
ONNX = "torch-onnx-to-torch-backend-pipeline,torch-backend-to-linalg-on-tensors-backend-pipeline"


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    status: int


def native_binary() -> str:
    """What the peer's command starts. It is faster than the command by Python's start-up."""
    package = importlib.util.find_spec("torch_mlir")
    assert package and package.submodule_search_locations
    return str(Path(next(iter(package.submodule_search_locations)), "_mlir_libs", "torch-mlir-opt"))


def measure(tool: str, path: Path, pipeline: str) -> Cost:
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "out.mlir"), "wb") as output:
        command = [tool, str(path), f"-pass-pipeline=builtin.module({pipeline})"]
        environment = {**os.environ, "TORCHOPT_REPRO_DIR": scratch}
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=environment)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024, process.returncode)


def in_turn(path: Path, pipeline: str, rounds: int) -> list[list[Cost]] | None:
    """Our costs, the peer's and its native binary's. None if the peer does not compile the file."""
    if measure(PEER, path, pipeline).status:
        return None
    if measure(OURS, path, pipeline).status:
        sys.exit(f"torchopt fails on {path}")
    tools = (OURS, PEER, native_binary())
    return [list(costs) for costs in zip(*([measure(tool, path, pipeline) for tool in tools] for _ in range(rounds)))]


def compare(title: str, paths: list[Path], pipeline: str, rounds: int) -> None:
    print(f"\n| {title} | torchopt, ms | torch-mlir-opt, ms | native binary, ms | ratio |\n|---|---|---|---|---|")
    ratios = []
    for path in paths:
        costs = in_turn(path, pipeline, rounds)
        if costs is None:
            print(f"| {path.stem} | {1000 * measure(OURS, path, pipeline).seconds:.0f} | fails | fails | |")
            continue
        ratios.append(statistics.median(ours.seconds / peer.seconds for ours, peer in zip(costs[0], costs[1])))
        medians = " | ".join(f"{1000 * statistics.median(cost.seconds for cost in runs):.0f}" for runs in costs)
        print(f"| {path.stem} | {medians} | {ratios[-1]:.2f} |", flush=True)
    if len(ratios) > 1:
        print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


def weights(scratch: Path) -> None:
    benchmark_inputs.write_heavy_model(path := scratch / "heavy.mlir")
    costs = in_turn(path, EXPORT, rounds=3)
    assert costs
    print("\n| 200 MB of weights | torchopt | torch-mlir-opt | native binary | ratio |\n|---|---|---|---|---|")
    for label, field, pick in (("best time, s", "seconds", min), ("peak memory, MB", "megabytes", max)):
        values = [pick(getattr(cost, field) for cost in runs) for runs in costs]
        print(f"| {label} | {' | '.join(f'{value:.4g}' for value in values)} | {values[0] / values[1]:.2f} |")


def growth(scratch: Path, rounds: int) -> None:
    print("\n| Growth | 1,000, ms | 10,000, ms | time | memory |\n|---|---|---|---|---|")
    for name, make in benchmark_inputs.GROWTH.items():
        costs = []
        for count in (1_000, 10_000):
            (path := scratch / "growth.mlir").write_text(make(count))
            costs.append(sorted(measure(OURS, path, TORCHSCRIPT) for _ in range(rounds))[rounds // 2])
            if os.waitstatus_to_exitcode(costs[-1].status) != (name == "errors"):
                sys.exit(f"torchopt gives the wrong status on {count} of {name}")
        small, large = costs
        factors = f"{large.seconds / small.seconds:.1f}x | {large.megabytes / small.megabytes:.1f}x"
        print(f"| {name} | {1000 * small.seconds:.0f} | {1000 * large.seconds:.0f} | {factors} |", flush=True)


def kind_of(path: Path) -> str:
    text = path.read_bytes()
    marks = {b"torch.nn_module": "traced", b'"onnx.': "onnx", b"torch.symbolic_int": "dynamic"}
    return next((kind for mark, kind in marks.items() if mark in text), "exported")


def in_python(*arguments: str) -> None:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    subprocess.run(
        [sys.executable, "-Wignore", Path(__file__).with_name("benchmark_python.py"), *arguments], check=True
    )


def main() -> None:
    of_models = ["traced", "exported", "dynamic", "onnx", "tosa", "stablehlo"]
    parts = [*of_models, "start-up", "weights", "growth", "python", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="models to time, in place of our own")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.folder is None and set(of_models) & set(options.only):
            in_python("models", name)
        models = {path: kind_of(path) for path in sorted((options.folder or scratch).glob("*.mlir"))}
        for part, title, kind, pipeline in (
            ("traced", "TorchScript to backend form", "traced", TORCHSCRIPT),
            ("exported", "Export to linalg", "exported", EXPORT),
            ("dynamic", "Dynamic sizes to linalg", "dynamic", EXPORT),
            ("onnx", "ONNX to linalg", "onnx", ONNX),
            ("tosa", "Export to TOSA", "exported", TO_TARGET.format("tosa")),
            ("stablehlo", "Export to StableHLO", "exported", TO_TARGET.format("stablehlo")),
        ):
            if part in options.only and kind in models.values():
                compare(title, [path for path in models if models[path] == kind], pipeline, options.rounds)
        if "start-up" in options.only:
            (tiny := scratch / "canonicalize.mlir").write_text(benchmark_inputs.TINY)
            compare("Start-up", [tiny], "canonicalize", 5 * options.rounds)
        if "weights" in options.only:
            weights(scratch)
        if "growth" in options.only:
            growth(scratch, rounds=3)
        if "python" in options.only:
            in_python("time", str(options.rounds))
        if "memory" in options.only:
            print("\n| 0.5 GiB of weights | seconds | peak beyond export's, in weights |\n|---|---|---|", flush=True)
            in_python("memory", "")
            in_python("memory", str(scratch / "weights.safetensors"))


if __name__ == "__main__":
    main()
