"""Compiles a model to a TOSA flatbuffer, and runs that on Arm's reference model. It needs `torchopt[tosa]`."""

import json
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch_mlir import ir

import torchopt


def run_flatbuffer(module: ir.Module, inputs: list[np.ndarray]) -> list[np.ndarray]:
    entry = next(op for op in module.body if "sym_visibility" not in op.attributes)
    results = len(entry.attributes["function_type"].value.results)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.tosa").write_bytes(torchopt.serialize(module, "tosa-flatbuffer"))
        description: dict[str, object] = {"tosa_file": "graph.tosa"}
        for kind, name, count in (("ifm", "TosaInput", len(inputs)), ("ofm", "TosaOutput", results)):
            description[kind + "_name"] = [f"{name}_{at}" for at in range(count)]
            description[kind + "_file"] = [f"{kind}{at}.npy" for at in range(count)]
        for at, array in enumerate(inputs):
            np.save(Path(folder, f"ifm{at}.npy"), array)
        Path(folder, "test.json").write_text(json.dumps(description))
        tool = Path(sysconfig.get_path("scripts"), "tosa_reference_model")
        subprocess.run([tool, "--test_desc", Path(folder, "test.json"), "--tosa_level", "EIGHTK"], check=True)
        return [np.load(Path(folder, f"ofm{at}.npy")) for at in range(results)]


if __name__ == "__main__":
    model, x = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()), torch.randn(1, 3, 8, 8)
    module = torchopt.compile(model, x, "tosa", backend_options={"profiles": "pro_fp"})
    print("largest difference:", abs(run_flatbuffer(module, [x.numpy()])[0] - model(x).detach().numpy()).max())
