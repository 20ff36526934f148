"""Quantizes a small image model with PT2E, and writes a TOSA file for Arm's Vela.

pip install 'torchopt[tosa]' torchao ethos-u-vela
python examples/quantize_for_npu.py net.tosa && vela net.tosa --accelerator-config ethos-u85-256
"""

import sys
from pathlib import Path

import torch
from torch import nn
from torchao.quantization import pt2e
from torchao.quantization.pt2e import quantize_pt2e, quantizer

import torchopt

INTEGERS_ONLY = {"profiles": "pro_int", "quantized_io": True}
ACTIVATIONS = quantizer.QuantizationSpec(torch.int8, pt2e.MinMaxObserver, -128, 127, torch.per_tensor_affine)
WEIGHTS = quantizer.QuantizationSpec(
    torch.int8, pt2e.PerChannelMinMaxObserver, -127, 127, torch.per_channel_symmetric, ch_axis=0
)


def _is_float(node: torch.fx.Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) is torch.float32


class EveryTensor(quantizer.Quantizer):
    """Each op's result in int8, but for one that only a ReLU reads. Your device's maker has a finer quantizer."""

    def annotate(self, model: torch.fx.GraphModule) -> torch.fx.GraphModule:
        for node in model.graph.nodes:
            if node.op in ("placeholder", "call_function") and _is_float(node):
                has_weight = node.target in (torch.ops.aten.conv2d.default, torch.ops.aten.linear.default)
                is_fused = all("relu" in str(user.target) or "hardtanh" in str(user.target) for user in node.users)
                node.meta["quantization_annotation"] = quantizer.QuantizationAnnotation(
                    {node.args[1]: WEIGHTS} if has_weight else {}, None if is_fused else ACTIVATIONS, _annotated=True
                )
        return model

    def validate(self, model: torch.fx.GraphModule) -> None:
        """Nothing can be wrong."""


def quantized(model: nn.Module, batches: list[torch.Tensor]) -> torch.fx.GraphModule:
    observed = quantize_pt2e.prepare_pt2e(torch.export.export(model.eval(), (batches[0],)).module(), EveryTensor())
    for batch in batches:
        observed(batch)
    return quantize_pt2e.convert_pt2e(observed)


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.MaxPool2d(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)),
    )


if __name__ == "__main__":
    images = [torch.randn(1, 3, 32, 32) for _ in range(8)]
    module = torchopt.compile(quantized(network(), images), images[0], "tosa", backend_options=INTEGERS_ONLY)
    Path(sys.argv[1]).write_bytes(torchopt.serialize(module, "tosa-flatbuffer"))
