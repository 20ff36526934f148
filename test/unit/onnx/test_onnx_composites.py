"""ONNX's layers become PyTorch's whole ops, so that a backend which names one legal gets it."""

import re

import pytest
from harness import run_passes
from onnx import parser

from torchopt._core.ir.module import Module
from torchopt._importers.onnx.models import import_onnx

GRAPH = """<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
    g (float[n, 4, 8] x, float[n, 8] rows, float[8, 8] w, float[8, 24] qkv, float[8] last, float[4] first,
       float[4, 4, 3] kernel, int32[n] lengths, int32 total) => (float[?] y) {{ y = {} }}"""
CALLS = {
    "LayerNormalization(x, last, last)": "layer_norm",
    "com.microsoft.SkipLayerNormalization(x, x, last, last, last)": "layer_norm",
    "RMSNormalization(x, last)": "rms_norm",
    "SimplifiedLayerNormalization(x, last)": "rms_norm",
    "com.microsoft.SkipSimplifiedLayerNormalization(x, x, last)": "rms_norm",
    "GroupNormalization<num_groups = 2>(x, first, first)": "group_norm",
    "InstanceNormalization(x, first, first)": "group_norm",
    "BatchNormalization(x, first, first, first, first)": "batch_norm",
    "Gelu(x)": "gelu",
    "com.microsoft.BiasGelu(x, last)": "gelu",
    "com.microsoft.FastGelu(x)": "gelu",
    "com.microsoft.QuickGelu<alpha = 1.0>(x)": "silu",
    "Softmax<axis = 1>(x)": "softmax.int",
    "Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(x, x, x)": "scaled_dot_product_attention",
    "com.microsoft.Attention<num_heads = 2>(x, qkv, , lengths)": "scaled_dot_product_attention",
    "com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x)": "scaled_dot_product_attention",
    "com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(x, x, x, , , lengths, total)": (
        "scaled_dot_product_attention"
    ),
    "Gemm(rows, w, last)": "linear",
    "Gemm<transB = 1>(rows, w, last)": "linear",
    "MatMul(x, w)": "linear",
    "Conv(x, kernel, first)": "convolution",
}


@pytest.mark.parametrize("call", CALLS)
def test_a_layer_that_is_named_legal_stays_whole(call):
    module, name = Module(import_onnx(parser.parse_model(GRAPH.format(call)))), "aten." + CALLS[call]
    run_passes(module, f"torch-onnx-to-torch-backend-pipeline{{backend-legal-ops={name}}}")
    found = re.findall(r"torch\.(aten\.[\w.]+)", str(module._snapshot()))
    assert found.count(name) == 1
    assert not {"aten.rsqrt", "aten.exp", "aten.erf", "aten.tanh", "aten.bmm"} & set(found)
