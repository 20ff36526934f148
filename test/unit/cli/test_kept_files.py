"""No output of a command takes the place of a file that the command reads."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner
from command import DATA, GOOD, function, torchopt, write

from torchopt._cli import import_model, reduce

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
FAULTY = f"--load-pass-plugin={DATA / 'faulty_plugin.py'}"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


def assert_refused(*arguments, **options):
    before = contents()
    ran = torchopt(*arguments, **options)
    assert ran.status == 2 and "would overwrite" in ran.err and contents() == before, ran.err


@pytest.mark.parametrize(
    "flag", ["--list-unsupported", "-mlir-elide-elementsattrs-if-larger=0", "-mlir-print-skip-regions"]
)
def test_only_whole_ir_may_replace_its_input(flag):
    assert_refused(write("in.mlir", GOOD), flag, "-o", "in.mlir")
    assert torchopt("in.mlir", "-cse", "-o", "in.mlir").status == 0


def test_a_plugin_that_is_named_as_a_module(monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    assert_refused(write("in.mlir", GOOD), "--load-pass-plugin=kept_plugin", "-o", write("kept_plugin.py", "a = 1"))


def test_a_dump_that_is_compiled_again():
    assert torchopt(write("in.mlir", GOOD), "-cse", "-mlir-print-ir-after-all", "-mlir-print-ir-tree-dir=d").status == 0
    (dump,) = Path("d").rglob("*.mlir")
    assert_refused(dump, "-cse", "-mlir-print-ir-after-all", "-mlir-print-ir-tree-dir=d")


def test_the_inputs_that_a_reproducer_names():
    reproducer = torchopt(write("in.mlir", function("sin")), FAULTY, "-swap-op", "--check-numerics").command[0]
    (inputs,) = Path("reproducers").glob("*.npz")
    assert_refused(reproducer, FAULTY, "--run-reproducer", "-o", inputs)
    assert_refused(reproducer, FAULTY, "-o", inputs, main=reduce.main)


@pytest.mark.parametrize("flag", ["-o", "--weights-file"])
def test_the_external_data_of_a_subgraph(flag):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]> g (bool c) => (float[300] y) {
        y = If(c) <then_branch = a () => (float[300] p) { p = Neg(w) },
                   else_branch = b () => (float[300] q) { q = Abs(w) }>
    }""")
    for branch in model.graph.node[0].attribute:
        branch.g.initializer.append(onnx.numpy_helper.from_array(np.arange(300, dtype=np.float32), "w"))
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0, location="model.data")
    os.symlink("model.data", "link")
    before = contents()
    result = CliRunner().invoke(import_model.main, ["model.onnx", "--output-type=torch", flag, "link"])
    assert result.exit_code == 2 and "the model's external data" in result.output and contents() == before
