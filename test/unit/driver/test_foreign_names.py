"""A name in the IR may hold any bytes."""

import pytest
from command import COUNTER, FRONTEND, TENSOR, function, torchopt, write

from torchopt._debug import numerics_check  # noqa: F401 (loaded before the forks)

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
LINALG = "-torch-backend-to-linalg-on-tensors-backend-pipeline"
NAMES = pytest.mark.parametrize(
    "name", [r"r\E9duire", pytest.param(r"r\C3\A9duire", marks=pytest.mark.thorough)], ids=["latin-1", "utf-8"]
)


@NAMES
@pytest.mark.parametrize("old", ["Net.forward", "Net", "total", "forward", "y"])
def test_a_name_in_an_object_graph(old, name):
    text = (
        COUNTER.replace(f'"{old}"', f'"{name}"').replace("@Net.forward", '@"Net.forward"').replace("@Net ", '@"Net" ')
    )
    text = text.replace(f'@"{old}"', f'@"{name}"')
    ran = torchopt(FRONTEND, "--check-numerics", "--report=report.html", stdin=text)
    assert ran.status == 0 and "matched" in ran.err, ran.err
    assert old != "forward" or f'@"{name}"' in ran.out
    assert torchopt(LINALG, "-mlir-print-ir-after-all", stdin=ran.stdout).status == 0


@NAMES
def test_a_callee_and_the_message_of_an_assertion(name):
    text = function("tanh", name=f'"{name}"').replace("func.func", "func.func private")
    text += f"""func.func @forward(%x: {TENSOR}, %ok: !torch.bool) -> {TENSOR} {{
      torch.runtime.assert %ok, "{name}"
      %y = func.call @"{name}"(%x) : ({TENSOR}) -> {TENSOR}
      return %y : {TENSOR}
    }}"""
    ran = torchopt(FRONTEND, LINALG, stdin=text)
    assert ran.status == 0 and "math.tanh" in ran.out and name in ran.out, ran.err


@NAMES
@pytest.mark.parametrize("prefix", ["vendor.", "aten.", "onnx."])
@pytest.mark.parametrize(
    "flags",
    [[FRONTEND], [LINALG, "--error-format=json"], ["-torch-onnx-to-torch-backend-pipeline"], ["--check-numerics"]],
)
def test_an_unknown_operator_is_refused_by_name(prefix, name, flags):
    ran = torchopt(write("in.mlir", function(prefix + name)), *flags)
    assert ran.status == 1 and "duire" in ran.err, ran.err


@pytest.mark.parametrize("op", [r'"a.\E9"() : () -> ()', r'"a.b"() {"\E9" = 1} : () -> ()'])
def test_names_that_the_bindings_cannot_read_are_refused(op):
    text = f"func.func @f() {{ {op}\nreturn }}"
    ran = torchopt("-allow-unregistered-dialect", FRONTEND, stdin=text)
    assert ran.status == 1 and "is not UTF-8" in ran.err, ran.err


@NAMES
def test_the_name_of_a_weight(name):
    text = f"""func.func @f() -> {TENSOR} {{
      %w = torch.vtensor.literal(dense_resource<"{name}"> : tensor<2xf32>) : {TENSOR}
      %y = torch.aten.neg %w : {TENSOR} -> {TENSOR}
      return %y : {TENSOR}
    }}
    {{-# dialect_resources: {{ builtin: {{ "{name}": "0x040000000000803F00000040" }} }} #-}}"""
    ran = torchopt(FRONTEND, "-torch-optimize-pipeline", LINALG, "--check-numerics", stdin=text)
    assert ran.status == 0 and "matched" in ran.err, ran.err
