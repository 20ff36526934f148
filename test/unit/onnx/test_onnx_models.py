"""ONNX models give the standard's values, and bad files get clear errors."""

import random
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from harness import Refused, run_passes
from onnx import helper, numpy_helper, parser
from onnx_checking import check
from onnx_node_tests import node_tests

import torchopt
from torchopt._core.ir.locations import layer_of
from torchopt._core.ir.module import Module
from torchopt._importers.onnx.evaluation import NEWEST_OPSET
from torchopt._importers.onnx.models import import_onnx
from torchopt._importers.onnx.protos import BadModel

# Ops that we refuse, and graphs with a rank that depends on data.
REFUSED = re.compile(r"image_decoder|dequantizepacked|affine_grid_(2d|\w+_corners)_expanded")
HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "acme": 1]>\n'


@pytest.mark.parametrize("part", range(2))
def test_the_standards_node_tests(part, thorough):
    tests = node_tests()
    tests = (tests if thorough else random.Random(0).sample(tests, 200))[part::2]
    assert len(tests) >= 100
    for name, load in tests:
        if (case := load()) is None or REFUSED.search(name):
            continue
        try:
            check(*case)
        except Exception as error:
            error.add_note(name)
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


def parsed(text, opset=21):
    return parser.parse_model(HEADER.replace("21", str(opset)) + text)


def floats(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def agrees(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    check(model, inputs, session.run(None, {each.name: x for each, x in zip(model.graph.input, inputs)}), "linalg")


def backend_form(model):
    module = Module(import_onnx(model))
    run_passes(module, "torch-onnx-to-torch-backend-pipeline")
    return str(module._snapshot())


CORNERS = {
    "a half product that only its bias brings back": (
        "g (float16[1, 2] a, float16[2, 1] b, float16[1] c) => (float16[1, 1] y) { y = Gemm(a, b, c) }",
        [np.float16([[200, 200]]), np.float16([[200], [200]]), np.float16([-30000])],
    ),
    "the product of no sizes": (
        """g (float[1] x) => (float[1, 1] y) { none = Shape<start = 1>(x)  one = ReduceProd(none)
        shape = Concat<axis = 0>(one, one)  y = Reshape(x, shape) }""",
        [floats(1)],
    ),
    "a 4-bit zero point that is cast to 8 bits": (
        """g (float[2] x) => (int8[2] y) <float scale = {0.1}, int4 narrow = {1}> {
        zero = Cast<to = 3>(narrow)  y = QuantizeLinear(x, scale, zero) }""",
        [np.float32([5, -5])],
    ),
    "one name for sizes that never meet": (
        "g (float[n, 4] a, float[n, 4] b) => (float[?, 4] y) { y = Concat<axis = 0>(a, b) }",
        [floats(2, 4), floats(5, 4)],
    ),
    "one name for both sides of an image": (
        "g (float[n, n] a, float[n] b) => (float[?, ?] y) { y = Add(a, b) }",
        [floats(2, 5), floats(5)],
    ),
    "one name for the lengths of queries and keys": (
        """g (float[b, s, 4] q, float[b, s, 4] k) => (float[?, ?, 4] y) {
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, k) }""",
        [floats(2, 3, 4), floats(2, 5, 4)],
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_agrees_with_onnxruntime(name):
    text, inputs = CORNERS[name]
    agrees(parsed(text), *inputs)


def test_a_zero_point_keeps_its_4_bits_through_a_branch_and_a_loop():
    model = parsed("""g (float[3] x, bool go) => (float[3] y) <float scale = {0.5}, float big = {3}, int64 n = {2}> {
        first = If(go) <then_branch = a () => (int4 u) { u = Cast<to = 22>(big) },
            else_branch = b () => (int4 v) { v = Cast<to = 22>(scale) }>
        zero = Loop(n, , first) <body = c (int64 i, bool on, int4 z) => (bool on, int4 w) { w = Identity(z) }>
        q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero) }""")
    check(model, [np.float32([9, -9, 1]), np.array(True)], [np.float32([2, -5.5, 1])])


def test_a_scan_over_nothing_gathers_nothing():
    model = parsed("""g (float[2] first, float[0, 2] x) => (float[2] y, float[0, 2] rows) {
        y, rows = Scan(first, x) <num_scan_inputs = 1, body = b (float[2] v, float[2] item)
            => (float[2] w, float[2] row) { w = Add(v, item)  row = Neg(w) }> }""")
    check(model, [floats(2), floats(0, 2)], [floats(2), floats(0, 2)])


def test_the_mean_of_the_largest_integers_is_exact():
    model = parsed("g (int64[2, 2] x) => (int64[2, 1] y) <int64[1] axes = {1}> { y = ReduceMean(x, axes) }")
    check(model, [np.int64([[2**63 - 1, 2**63 - 4], [-(2**63), 1 - 2**63]])], [np.int64([[2**63 - 3], [1 - 2**63]])])


def test_outputs_without_names_do_not_turn_training_on():
    model = parsed("g (float[2, 1] x, float[1] p) => (float[2, 1] y) { y = BatchNormalization(x, p, p, p, p) }", 9)
    model.graph.node[0].output.extend([""] * 4)
    check(model, [np.float32([[3], [5]]), np.float32([1])], [np.float32([[3], [5]])])


def test_sizes_of_one_name_become_one_where_they_meet():
    model = parsed("""g (float[n, 8] a, float[n, 8] b, float[n] c) => (float[?, ?, ?] y, float[?] z)
        <int64[2] rest = {-1, 4}> {
        n = Shape<end = 1>(b)  shape = Concat<axis = 0>(n, rest)  y = Reshape(a, shape)  z = Neg(c) }""")
    text = backend_form(model)
    first, second, third = re.findall(r"bind_symbolic_shape %arg\d, \[(.*?)\]", text)
    assert first == second != third and "-> (!torch.vtensor<[?,2,4],f32>" in text


def test_a_node_that_pytorch_exported_knows_its_layer():
    model = parsed("g (float[2] x) => (float[2] y) { a = Neg(x)  b = Neg(a)  y = Neg(b) }")
    model.graph.node[0].name = "/layer1/layer1.0/act/Neg"
    model.graph.node[1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head', 'head.act', 'neg']")
    found = [layer_of(op.loc) for op in Module(import_onnx(model)).walk() if op.name == "torch.onnx.Neg"]
    assert found == ["layer1.0.act", "head.act", ""]


def test_given_shapes_may_differ_where_names_do_not():
    model = parsed("g (float[n] a, float[n] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    assert "[7],f32" in str(torchopt.compile(model, [torch.zeros(2), torch.zeros(5)]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ('Pad<mode = "mirror">(x, pads)', "its `mode` is 'mirror'"),
        ('MaxPool<kernel_shape = [1], auto_pad = "SAME">(x)', "its `auto_pad` is 'SAME'"),
        ("MaxPool<kernel_shape = [1], flavor = 1>(x)", "its attribute `flavor` is not supported"),
        ("com.microsoft.Attention<num_heads = 1, do_rotary = 1>(x, w)", "its `do_rotary` is 1"),
    ],
)
def test_an_attribute_that_we_cannot_honour_is_refused(call, cause):
    model = parsed(f"g (float[1, 1, 3] x, int64[6] pads, float[3, 3] w) => (float[?] y) {{ y = {call} }}")
    with pytest.raises(Refused, match=cause):
        backend_form(model)


def test_an_opset_from_the_future_is_refused_unless_onnx_says_that_the_op_is_as_it_was(monkeypatch):
    model = parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }", NEWEST_OPSET + 1)
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: NEWEST_OPSET)
    with pytest.raises(Refused, match=f"may have changed since opset {NEWEST_OPSET}"):
        backend_form(model)
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: NEWEST_OPSET + 1)
    assert "aten.neg" in backend_form(model)


def test_the_newest_opset_needs_no_onnx_that_knows_it():
    a, b = floats(2, 3, 5), floats(7, 5)
    model = parsed("g (float[2, 3, 5] a, float[7, 5] b) => (float[?] y) { y = Gemm<transB = 1>(a, b) }", NEWEST_OPSET)
    check(model, [a, b], [a @ b.T])


def test_a_sparse_initializer_is_read_from_beside_the_model(tmp_path):
    model = parsed("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([5, 6]), "w")
    (tmp_path / "w.bin").write_bytes(values.raw_data)
    onnx.external_data_helper.set_external_data(values, "w.bin")
    values.ClearField("raw_data")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([1, 3])), [4])
    )
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    check(tmp_path / "m.onnx", [np.zeros(4, np.float32)], [np.float32([0, 5, 0, 6])])


@pytest.mark.parametrize("name", [b"Softmax", b"axis", b"given", b"result", b"rows"])
def test_a_name_that_is_not_utf8_is_refused(name, tmp_path):
    model = parsed("g (float[rows] given) => (float[?] result) { result = Softmax<axis = 0>(given) }")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(name, name[:-1] + b"\xff"))
    with pytest.raises(BadModel, match="is not UTF-8"):
        import_onnx(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", MODELS)
def test_a_damaged_file_compiles_or_gets_a_clear_error(name, tmp_path, thorough):
    whole, draw, path = parsed(MODELS[name]).SerializeToString(), random.Random(0), tmp_path / "m.onnx"
    outcomes = set()
    for _ in range(3000 if thorough else 60):
        at = draw.randrange(len(whole))
        path.write_bytes(whole[:at] + bytes([draw.choice([0, 1, 0xFF, draw.randrange(256)])]) + whole[at + 1 :])
        try:
            outcomes.add(type(backend_form(path)))
        except (BadModel, Refused) as error:
            assert "internal error" not in str(error) and "Traceback" not in str(error)
            outcomes.add(type(error))
    assert outcomes == {str, BadModel, Refused}
