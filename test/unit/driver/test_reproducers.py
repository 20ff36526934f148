import os
import re
from pathlib import Path

import pytest
from command import CRASHES_THE_LIBRARY, DATA, FRONTEND, GOOD, REFUSED, function, misbehaving, torchopt, write

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
FORMAT_1 = DATA / "format_1_reproducer.mlir"
CRASH = "-torch-decompose-complex-ops"


def errors(ran):
    return ran.status, re.findall(r"error: (.*)", ran.err)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (REFUSED, [FRONTEND + "=backend-legal-ops=aten.relu,aten.neg"]),
        (REFUSED, [FRONTEND, "--upstream"]),
        (REFUSED.replace("func.func", "func").encode("utf-16"), [FRONTEND]),
        (f"{GOOD}// -----\n{REFUSED}", [FRONTEND, "-split-input-file"]),
        ('"a.b"() : () -> ()\n' + CRASHES_THE_LIBRARY, [CRASH, "-allow-unregistered-dialect"]),
        (CRASHES_THE_LIBRARY, ["-cse", CRASH, "-no-implicit-module"]),
        (GOOD, misbehaving("crash")),
    ],
    ids=["refusal", "upstream", "repaired", "chunk", "crash", "no module", "plugin"],
)
def test_the_last_line_reproduces_the_failure(text, flags):
    ran = torchopt(*flags, "--repro-dir", "it's a $folder", stdin=text)
    again = torchopt(*ran.command)
    assert ran.status and errors(again) == errors(ran)


def test_the_name_comes_from_the_content_and_the_folder_is_private(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    paths = [
        Path(torchopt(FRONTEND, stdin=text, env={"TORCHOPT_REPRO_DIR": ""}).command[0])
        for text in (REFUSED, REFUSED, REFUSED + "// another")
    ]
    assert paths[0] == paths[1] != paths[2] and paths[0].parent.stat().st_mode & 0o777 == 0o700
    paths[0].parent.chmod(0o777)
    assert Path(torchopt(FRONTEND, stdin=REFUSED, env={"TORCHOPT_REPRO_DIR": ""}).command[0]).parent != paths[0].parent


def test_none_is_written_if_unwanted_or_for_a_parse_error():
    assert "reproduce" not in torchopt(FRONTEND, "--no-repro", stdin=REFUSED).err
    assert "reproduce" not in torchopt(FRONTEND, stdin="nonsense").err
    assert os.listdir() == []


def test_a_folder_that_cannot_be_made_does_not_hide_the_error():
    ran = torchopt(FRONTEND, "--repro-dir", write("file", ""), stdin=REFUSED)
    assert ran.status == 1 and "vendor.fused" in ran.err and "the reproducer could not be written" in ran.err


def test_bytecode_input_gives_a_text_reproducer():
    ran = torchopt(FRONTEND, stdin=torchopt("-emit-bytecode", stdin=REFUSED).stdout)
    assert '"vendor.fused"' in Path(ran.command[0]).read_text() and errors(torchopt(*ran.command)) == errors(ran)


def test_a_local_reproducer_holds_one_pass_and_its_input():
    flags = ["-mlir-pass-pipeline-crash-reproducer=r.mlir", "-mlir-pass-pipeline-local-reproducer"]
    ran = torchopt("-symbol-dce", CRASH, "-cse", *flags, stdin=CRASHES_THE_LIBRARY + "func.func private @unused()")
    text = Path("r.mlir").read_text()
    assert '"builtin.module(func.func(torch-decompose-complex-ops))"' in text and "@unused" not in text
    assert errors(torchopt("-run-reproducer", stdin=text)) == errors(ran)


def with_weights(text):
    literal = f'dense<"0x{bytes(range(256)).hex() * 4096}"> : tensor<1048576xsi8>) : !torch.vtensor<[1048576],si8>'
    return text.replace("{\n", f"{{\n  %w = torch.vtensor.literal({literal}\n", 1)


def test_data_is_dropped_only_if_the_failure_stays():
    ran = torchopt(FRONTEND, stdin=with_weights(REFUSED))
    assert os.path.getsize(ran.command[0]) < 2000 and errors(torchopt(*ran.command)) == errors(ran)

    plugin = """from torchopt.api import *
class NeedsData(Pass, name="needs-data"):
    def run(self, module, ctx):
        op = module.walk()[1]
        if Rewriter(module, op).bytes_of(op.result):
            ctx.error(op, "it has data")
"""
    ran = torchopt("--load-pass-plugin", write("plugin.py", plugin), "-needs-data", stdin=with_weights(GOOD))
    assert len(ran.err) < 1000  # the op's line is two megabytes long
    assert errors(torchopt(*ran.command)) == (1, ["it has data"])


def test_a_reproducer_never_loads_a_plugin():
    ran = torchopt(torchopt(*misbehaving("crash"), stdin=GOOD).command[0], "--run-reproducer")
    assert ran.status == 2 and "misbehaving_plugin.py" in ran.err and "--load-pass-plugin" in ran.err


def test_a_numeric_mismatch_comes_with_its_inputs():
    plugin = """from torchopt.api import *
class Wrong(Pass, name="wrong"):
    def run(self, module, ctx):
        module.walk()[1].name = "torch.aten.exp"
"""
    ran = torchopt("--load-pass-plugin", write("p.py", plugin), "-wrong", "--check-numerics", stdin=function("tanh"))
    assert "T0401" in ran.err and len(list(Path("reproducers").glob("inputs-*.npz"))) == 1
    assert errors(torchopt(*ran.command)) == errors(ran)


def test_format_1_is_still_read():
    ran = torchopt(FORMAT_1, "--run-reproducer", "-dump-pass-pipeline")
    assert ran.status == 1 and "max-iterations=3" in ran.err and "the library's pass" in ran.err
    assert ran.command == [str(FORMAT_1), "--run-reproducer"]
    overridden = torchopt(FORMAT_1, "--run-reproducer", "--upstream=false")
    assert errors(torchopt(*overridden.command)) == errors(overridden) != errors(ran)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "a reproducer of format 2"),
        ('"upstream": true', '"upstream": []', "a wrong value for `upstream`"),
        ('{"format"', "{format", "not a JSON object"),
        ("mlir_reproducer", "other", "is not a reproducer"),
    ],
)
def test_a_damaged_reproducer_is_refused(old, new, message):
    ran = torchopt("--run-reproducer", stdin=FORMAT_1.read_text().replace(old, new))
    assert ran.status == 1 and message in ran.err
