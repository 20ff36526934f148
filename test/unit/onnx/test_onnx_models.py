"""ONNX models give the standard's values, and bad files get clear errors."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from harness import assert_same, execute, run_passes
from onnx import numpy_helper, parser

import torchopt
from torchopt._core.ir.module import Module

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
PLAIN = {1, 2, 3, 5, 6, 7, 9, 10, 11}  # the element types that both numpy and PyTorch have
# Random, on text and images, or outside the standard domain; with a rank that depends on data;
# or their stored results wrap around where the standard saturates.
LEFT_OUT = """training_dropout bernoulli random tfidf image_decoder ai_onnx_ml momentum adam adagrad affine_grid_2d_
    affine_grid_3d_ qlinearmatmul_2D_int8 qlinearmatmul_3D_int8"""
HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "acme": 1]>\n'


def tensors(folder, prefix):
    paths = sorted(folder.glob(f"test_data_set_0/{prefix}_*.pb"), key=lambda path: int(path.stem.rpartition("_")[2]))
    return [torch.from_numpy(numpy_helper.to_array(onnx.load_tensor(path)).copy()) for path in paths]


@pytest.mark.parametrize("part", range(4))
def test_the_standards_node_tests(part, thorough):
    folders = [path for path in sorted(NODE_TESTS.iterdir()) if not any(word in path.name for word in LEFT_OUT.split())]
    for folder in (folders if thorough else random.Random(0).sample(folders, 400))[part::4]:
        model = onnx.load(folder / "model.onnx")
        if not all(x.type.tensor_type.elem_type in PLAIN for x in [*model.graph.input, *model.graph.output]):
            continue
        try:
            module = Module(torchopt.compile(model, (), "raw"))
            run_passes(module, "torch-onnx-to-torch-backend-pipeline")
            assert_same(execute(module, tensors(folder, "input")), tensors(folder, "output"), 5e-3)
        except Exception as error:
            error.add_note(folder.name)
            raise


MODELS = {
    "shape arithmetic": """g (float[n, 6] x) => (float[2, ?] y) {
        s = Shape(x)  at = Constant<value_ints = [0]>()  n = Gather(s, at)  three = Constant<value_ints = [3]>()
        rest = Mul(n, three)  two = Constant<value_ints = [2]>()
        new = Concat<axis = 0>(two, rest)  y = Reshape(x, new) }""",
    "loop with a scan output": """g (float[n, 6] x) => (float[3, n, 6] all) {
        trips = Constant<value = int64 {3}>()  yes = Constant<value = bool {1}>()
        last, all = Loop(trips, yes, x) <body = b (int64 i, bool go, float[n, 6] v)
            => (bool on, float[n, 6] w, float[n, 6] u) {
            on = Identity(go)  w = Add(v, x)  u = Tanh(w) }> }""",
    "branch": """g (float[n, 6] x) => (float[n, 6] y) {
        total = ReduceSum<keepdims = 0>(x)  zero = Constant<value = float {0}>()  positive = Greater(total, zero)
        y = If(positive) <then_branch = t () => (float[n, 6] a) { a = Relu(x) },
            else_branch = e () => (float[n, 6] b) { b = Neg(x) }> }""",
    "fused": """g (float[n, 6] x) => (float[n, 6] y) <float[6] bias = {1, 2, 3, -1, -2, 0}> {
        a = com.microsoft.BiasGelu(x, bias)  y = com.microsoft.QuickGelu(a) }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_onnxruntime_at_any_size(name):
    model = parser.parse_model(HEADER + MODELS[name])
    module = torchopt.compile(model, (), "linalg-on-tensors", check_numerics=name != "fused")
    program, session = (
        torchopt.load(module, engine="reference"),
        onnxruntime.InferenceSession(model.SerializeToString()),
    )
    for x in (torch.rand(2, 6), -torch.rand(5, 6)):
        np.testing.assert_allclose(program(x), session.run(None, {"x": x.numpy()})[0], rtol=1e-4, atol=1e-5)


def test_the_numeric_check_runs_onnx_ops():
    with pytest.warns(UserWarning, match="T0406"):
        torchopt.compile(parser.parse_model(HEADER + MODELS["branch"]), check_numerics=True)


def test_every_unsupported_node_is_named():
    model = parser.parse_model(HEADER + "g (float[2] x) => (float[2] y) { a = acme.First(x)  y = acme.Second(a) }")
    with pytest.raises(torchopt.CompileError, match="(?s)acme.First.*acme.Second"):
        torchopt.compile(model)


def test_a_plugin_adds_an_op_and_no_torch_is_imported(tmp_path):
    onnx.save(
        parser.parse_model(HEADER + "g (float[n] x) => (float[n] y) { y = acme.Scale<by = 3.0>(x) }"),
        tmp_path / "m.onnx",
    )
    script = """if True:
        import sys, torchopt
        from torchopt.api import onnx_op

        @onnx_op("Scale", domain="acme")
        def scale(node, x, *, by=1.0):
            return x * by

        print(torchopt.compile("m.onnx", dims={"n": 5}), "torch" in sys.modules)
    """
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert "mul.Scalar" in printed and "[5],f32" in printed and printed.endswith("False\n")


def test_a_cut_file_and_a_path_outside_the_folder_are_refused(tmp_path):
    model = parser.parse_model(HEADER + MODELS["fused"])
    (path := tmp_path / "inner" / "m.onnx").parent.mkdir()
    path.write_bytes(model.SerializeToString()[:60])
    with pytest.raises(torchopt.CompileError, match="cannot import"):
        torchopt.compile(path)
    (tmp_path / "secret").write_bytes(bytes(24))
    bias = model.graph.initializer[0]
    bias.ClearField("float_data")
    bias.data_location = onnx.TensorProto.EXTERNAL
    bias.external_data.add(key="location", value="../secret")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(torchopt.CompileError, match="cannot read the tensor `bias`"):
        torchopt.compile(path)
