"""`--check-numerics`: what it must catch, what it must let pass, and what it must own up to."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import torch
from command import COUNTER, DATA, GOOD, TENSOR, function, torchopt, write

from torchopt import compile
from torchopt._cli import reduce
from torchopt._debug import numerics_check  # noqa: F401 (loaded before the forks)
from torchopt._runtime.interpreter import onnx_ops
from torchopt._runtime.interpreter.compare import Tolerance, compare

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
FAULTY = f"--load-pass-plugin={DATA / 'faulty_plugin.py'}"
SCRIPT_FRONTEND = "-torchscript-module-to-torch-backend-pipeline"


def check(text, *arguments):
    return torchopt(write("f.mlir", text), "--check-numerics", FAULTY, *arguments)


def with_operands(op, *constants):
    """A function of one op, on its argument and these constants, such as `int 1`."""
    kinds = [f"!torch.{constant.split()[0]}" for constant in constants]
    lines = [f"%c{i} = torch.constant.{constant}" for i, constant in enumerate(constants)]
    names = [f"%c{i}" for i in range(len(constants))]
    lines.append(f"%0 = torch.aten.{op} {', '.join(['%x', *names])} : {', '.join([TENSOR, *kinds])} -> {TENSOR}")
    return "\n".join([f"func.func @f(%x: {TENSOR}) -> {TENSOR} {{", *lines, f"return %0 : {TENSOR}", "}"])


def test_it_names_the_pass_the_op_and_both_values_and_reproduces():
    np.savez("in.npz", in0=np.array([0, 0], "f4"))
    ran = check(function("neg", "sin", "exp"), "--inputs=in.npz", "-canonicalize", "-swap-op", "-cse")
    assert ran.status == 1 and not ran.stdout
    assert "f.mlir:3:9: error: `swap-op` changed the results of `f`: result 0 at [0] is 2.718282, but was 1" in ran.err
    assert "the first op that differs is `torch.aten.sin`" in ran.err and "input 0 is f32[2] = [0, 0]" in ran.err
    Path("in.npz").unlink()
    assert "is 2.718282, but was 1" in torchopt(*ran.command).err


def test_ops_that_share_a_python_line_are_told_apart():
    lines = function("exp", "sin", "neg").splitlines()
    text = "\n".join(line + ' loc("model.py":7:0)' * ("aten" in line) for line in lines)
    ran = check(text, "-delegate")
    assert "f.mlir:3:9: error: `swap-op`, run by `delegate`, changed" in ran.err and "model.py:7" in ran.err


def test_it_names_a_library_pass_inside_a_backend_pipeline():
    np.savez("in.npz", in0=np.array([-3, 1], "f4"))
    flags = "--inputs=in.npz", "--upstream", "-torch-backend-to-stablehlo-backend-pipeline"
    ran = check(with_operands("remainder.Scalar", "float 2.0"), *flags)
    assert "`convert-torch-to-stablehlo` changed the results" in ran.err and "is -1, but was 1" in ran.err


@pytest.mark.parametrize("options", ["", "=return-mutated-inputs=true"])
def test_state_containers_and_written_inputs_raise_no_alarm(options):
    ran = check(COUNTER, SCRIPT_FRONTEND + options, "-torch-backend-to-linalg-on-tensors-backend-pipeline")
    assert ran.status == 0 and "the results of `forward` matched" in ran.err and "@initial_state" in ran.out


def test_a_lost_write_is_caught_though_no_result_shows_it():
    text = """func.func @f(%x: !torch.tensor<[2],f32>) {
      %0 = torch.aten.neg_ %x : !torch.tensor<[2],f32> -> !torch.tensor<[2],f32>
      return
    }"""
    assert "after the call, input 0 at" in check(text, "-erase-op=op=torch.aten.neg_").err


def test_a_lost_update_of_state_shows_on_the_second_call():
    lines = COUNTER.splitlines()
    at = next(index for index, line in enumerate(lines) if "add_" in line)
    lines[at], lines[at + 1] = lines[at + 1], lines[at]
    assert "on the second call, result 0" in check("\n".join(lines), "-erase-op=op=torch.aten.add_.Tensor").err


@pytest.mark.parametrize(
    "text, reason",
    [
        (function("vendor.fused"), "no operator `vendor.fused`"),
        (with_operands("empty_like", *["none"] * 5), "leaves unset"),
        (
            f"func.func @f() -> {TENSOR} {{ %0 = torch.vtensor.literal(dense_resource<__elided__> : tensor<2xf32>)"
            f" : {TENSOR}\nreturn %0 : {TENSOR} }}",
            "is elided",
        ),
    ],
)
def test_what_cannot_be_checked_is_never_a_match(text, reason):
    ran = check(text, "-cse")
    assert ran.status == 1 and "error: could not check" in ran.err and reason in ran.err and not ran.stdout
    ran = check(text, "-cse", "--allow-unchecked")
    assert ran.status == 0 and "warning: could not check" in ran.err and reason in ran.err and "matched" not in ran.err


def test_random_ops_match_only_if_they_draw_the_same_numbers():
    text = with_operands("rand_like", *["none"] * 5)
    assert "matched" in check(text, "-cse").err
    ran = check(text, "-swap-op=old=torch.aten.rand_like new=torch.aten.randn_like")
    assert ran.status == 1 and "could not check" in ran.err and "draws random numbers" in ran.err


FUSION = """
from torchopt.api import op

op("acme.wave", type_rule=lambda x: x)(lambda aten, x: aten.op("acme.phase", x + 1.5707963))
op("acme.phase", type_rule=lambda x: x)(lambda aten, x: x.sin())
"""
CALLER = f"""func.func @main(%x: {TENSOR}) -> {TENSOR} {{
  %0 = func.call @f(%x) : ({TENSOR}) -> {TENSOR}
  return %0 : {TENSOR}
}}"""


@pytest.mark.parametrize(("fused", "status"), [("cos", 0), ("sin", 1)])
def test_the_op_of_a_plugin_runs_as_its_decomposition_in_a_private_function(fused, status):
    text = function(fused).replace("func.func", "func.func private") + CALLER
    flags = "--load-pass-plugin", write("fusion.py", FUSION), f"-swap-op=old=torch.aten.{fused} new=torch.acme.wave"
    ran = check(text, *flags)
    assert ran.status == status and ("T0401" if status else "T0406") in ran.err, ran.err
    assert "acme.wave" in ran.out or f"the first op that differs is `torch.aten.{fused}`" in ran.err
    assert check(text, *flags, "-torch-backend-to-tosa-backend-pipeline").status == status


def test_quantized_torch_ops_run():
    text = f"""func.func @f(%x: {TENSOR}) -> !torch.vtensor<[2],si8> {{
      %scale = torch.constant.float 0.1
      %0 = torch.constant.int 0
      %int8 = torch.constant.int 1
      %high = torch.constant.int 127
      %q = torch.operator "quantized_decomposed.quantize_per_tensor"(%x, %scale, %0, %0, %high, %int8)
        : ({TENSOR}, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int) -> !torch.vtensor<[2],si8>
      return %q : !torch.vtensor<[2],si8>
    }}"""
    assert "matched" in check(text, "-torch-backend-to-linalg-on-tensors-backend-pipeline").err


@pytest.mark.parametrize("has_onnxruntime", [True, False])
@pytest.mark.parametrize(("opset", "storage"), [(13, "uint8"), (21, "int4")])
def test_quantized_onnx_runs(monkeypatch, opset, storage, has_onnxruntime):
    monkeypatch.setattr(onnx_ops, "find_spec", lambda name: has_onnxruntime)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}]>
        g (float[64] x) => (float[64] y) <float s = {{0.05}}, {storage} z = {{3}}> {{
            q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)
        }}""")
    with pytest.warns(UserWarning, match="matched"):
        compile(model, check_numerics=True)


def test_it_says_from_which_pass_on_it_could_not_check():
    ran = check(function("sin"), "-cse", "-swap-op=new=torch.vendor.sin", "-canonicalize")
    assert "could not check the numerics of `f` from `swap-op` on" in ran.err


def test_tolerances_can_be_set():
    np.savez("in.npz", in0=np.array([0.01, 0.01], "f4"))
    flags = "--inputs=in.npz", "-swap-op=new=torch.aten.tan"
    assert check(function("sin"), *flags).status == 0
    assert check(function("sin"), *flags, "--rtol=1e-6").status == 1


def test_inputs_that_do_not_fit_are_an_error():
    np.savez("in.npz", in0=np.zeros(3, "f4"))
    ran = check(GOOD, "--inputs=in.npz", "-cse")
    assert ran.status == 1 and "input 0 of `f` is f32[3], but must be f32[2]" in ran.err


def test_a_mismatch_reduces_to_one_op_with_its_real_input():
    np.savez("in.npz", in0=np.array([1, 2], "f4"))
    ran = check(function("neg", "sin", "exp"), "--inputs=in.npz", "-swap-op", "-cse")
    reduced = torchopt(ran.command[0], FAULTY, "-o", "small.mlir", main=reduce.main)
    assert Path("small.mlir").read_text().count("= torch.aten") == 1
    assert "input 0 is f32[2] = [-1, -2]" in torchopt(*reduced.command).err


@pytest.mark.parametrize(
    "expected, actual, same",
    [
        ([float("nan"), float("inf")], [float("nan"), float("inf")], True),
        ([float("inf")], [3e38], False),
        ([1.0], [float("nan")], False),
        ([1e-9, 2e-9], [0.0, 0.0], False),
        ([-3e38, -3e38, 1.0], [-3e38, -3e38, 1.1], False),
        ([1.0, 1.0, 0.0], [1.0, 1.0, 1e-6], True),
        ([1 << 60], [(1 << 60) + 1], False),
    ],
)
def test_tolerances_follow_the_size_of_the_values(expected, actual, same):
    assert (compare(torch.tensor(expected), torch.tensor(actual), Tolerance()) is None) == same


def test_rounding_noise_is_excused_by_the_float64_result():
    noise, other = torch.tensor([3e-8, -6e-8]), torch.tensor([-6e-8, 0.0])
    assert compare(noise, other, Tolerance()) is not None
    assert compare(noise, other, Tolerance(), exact=torch.zeros(2, dtype=torch.float64)) is None


def test_a_loop_that_no_longer_stops_early_is_blamed_itself():
    text = f"""func.func @f(%x: {TENSOR}) -> {TENSOR} {{
      %true = torch.constant.bool true
      %false = torch.constant.bool false
      %3 = torch.constant.int 3
      %r = torch.prim.Loop %3, %true, init(%x) {{
      ^bb0(%i: !torch.int, %v: {TENSOR}):
        %0 = torch.aten.sin %v : {TENSOR} -> {TENSOR}
        torch.prim.Loop.condition %false, iter(%0 : {TENSOR})
      }} : (!torch.int, !torch.bool, {TENSOR}) -> {TENSOR}
      return %r : {TENSOR}
    }}"""
    assert "the first op that differs is `torch.prim.Loop`" in check(text, "-convert-torch-to-scf").err
