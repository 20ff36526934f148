"""`torchopt-reduce`."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from command import COUNTER, CRASHES_THE_LIBRARY, FRONTEND, GOOD, REFUSED, function, torchopt, write

from torchopt._cli import reduce

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
BIN = Path(sys.executable).parent
LOOPS = """func.func @f(%a: i32, %n: index) -> i32 {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %r = scf.for %i = %0 to %n step %1 iter_args(%x = %a) -> i32 {
    %square = arith.muli %x, %x : i32
    %q = arith.divsi %square, %a : i32
    scf.yield %q : i32
  }
  return %r : i32
}
func.func @g(%a: i32) -> i32 {
  return %a : i32
}
"""


def reduced(*arguments):
    """The reduced text, and what its command prints."""
    ran = torchopt(*arguments, "-o", "small.mlir", main=reduce.main)
    assert ran.status == 0, ran.err
    return Path("small.mlir").read_text(), torchopt(*ran.command).err if "reproduce with" in ran.err else ""


def test_only_the_op_and_the_pass_of_the_first_error_stay():
    text = function(*["relu"] * 20, "vendor.fused", *["neg"] * 20, "vendor.other")
    failed = torchopt(write("f.mlir", text), "-cse", FRONTEND, "-torch-backend-to-tosa-backend-pipeline")
    small, errors = reduced(failed.command[0])
    assert "torch.aten" not in small and "vendor.other" not in small and "cse" not in small and "tosa" not in small
    assert "error: unknown operator `vendor.fused`" in errors


def test_an_object_graph_becomes_a_function():
    old = "torch.aten.mul_.Tensor %row, %total : !torch.tensor, !torch.tensor ->"
    text = COUNTER.replace(old, 'torch.operator "vendor.fused"(%row) : (!torch.tensor) ->')
    small, errors = reduced(write("f.mlir", text), "--pass-pipeline=torchscript-module-to-torch-backend-pipeline")
    assert "Net" not in small and "torch.aten" not in small and "unknown operator `vendor.fused`" in errors


def test_a_crash_stays_in_the_same_pass():
    text = CRASHES_THE_LIBRARY + function("relu", name="g")
    small, errors = reduced(torchopt(write("f.mlir", text), "-cse", "-torch-decompose-complex-ops").command[0])
    assert "relu" not in small and "cse" not in small and "`torch-decompose-complex-ops` crashed" in errors


def test_a_command_judges_ir_of_any_dialect():
    small, _ = reduced(write("f.mlir", LOOPS), "--test", "grep -q divsi")
    assert "divsi" in small and not any(word in small for word in ("scf", "muli", "constant", "@g"))
    assert torchopt("small.mlir").status == 0


def test_the_lit_test_passes_and_obeys_nothing_in_the_ir():
    text = function("relu", "vendor.RUN: touch touched")
    reduced(write("f.mlir", text), f"--pass-pipeline={FRONTEND[1:]}", "--lit")
    write(
        "lit.cfg.py",
        "import lit.formats\nconfig.suffixes = ['.mlir']\nconfig.test_format = lit.formats.ShTest()\n"
        f"config.substitutions.append(('FileCheck', 'filecheck'))\nconfig.environment['PATH'] = {str(BIN)!r}\n",
    )
    ran = subprocess.run([BIN / "lit", "-v", "small.mlir"], capture_output=True, text=True)
    assert ran.returncode == 0 and not Path("touched").exists(), ran.stdout


def test_ctrl_c_keeps_the_best_result():
    os.mkfifo("waiting")
    # Once a result is saved, the test command reports in and hangs.
    command = [BIN / "torchopt-reduce", write("f.mlir", LOOPS), "-o", "small.mlir"]
    test = "grep -q divsi {} && if [ -f small.mlir ]; then echo >waiting; sleep 60; fi"
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored
    with subprocess.Popen([*command, "--test", test], stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        Path("waiting").read_text()
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stderr.read()
    assert process.returncode == 130 and "divsi" in Path("small.mlir").read_text()


@pytest.mark.parametrize(
    "text, arguments, status, message",
    [
        (REFUSED, [], 1, "is not a reproducer"),
        (GOOD, ["--pass-pipeline=cse"], 1, "nothing to reduce"),
        (GOOD, ["--test=false"], 1, "must exit with status 0 on the original"),
        ("func.func @", ["--test=true"], 1, "only valid IR"),
        (GOOD, ["--pass-pipeline=no-such-pass"], 2, "no-such-pass"),
    ],
)
def test_what_cannot_be_reduced_is_explained(text, arguments, status, message):
    ran = torchopt(write("f.mlir", text), *arguments, "-o", write("small.mlir", "old"), main=reduce.main)
    assert ran.status == status and message in ran.err and Path("small.mlir").read_text() == "old"
