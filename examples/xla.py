"""Compiles a model to a portable StableHLO artifact, and runs that on XLA. It needs `pip install jax`."""

import jax
import jax.extend.backend
import numpy as np
import torch
from jaxlib import xla_client
from torch_mlir import ir

import torchopt


def run_artifact(module: ir.Module, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """For static sizes."""
    jax.config.update("jax_enable_x64", True)
    backend = jax.extend.backend.get_backend("cpu")
    devices = xla_client.DeviceList(tuple(backend.local_devices()[:1]))
    program = backend.compile_and_load(torchopt.serialize(module, "stablehlo-artifact"), devices)
    return [np.asarray(result) for result in program.execute([jax.device_put(x, devices[0]) for x in inputs])]


if __name__ == "__main__":
    model, x = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU()), torch.randn(2, 32)
    module = torchopt.compile(model, x, "stablehlo", backend_options={"portable": True})
    print("largest difference:", abs(run_artifact(module, [x.numpy()])[0] - model(x).detach().numpy()).max())
