"""Flags, pipelines, plugins, repairs and the forms of diagnostics."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from command import FRONTEND, GOOD, REFUSED, TENSOR, TORCHOPT, function, misbehaving, torchopt, write

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
PLUGINS = Path(__file__).parents[3] / "examples" / "plugins"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-canonicalise"], "did you mean `--canonicalize`?"),
        (["--mlir-timeing"], "did you mean `--mlir-timing`?"),
        (["-pass-pipeline=builtin.module(torch-specialise)"], "did you mean `torch-specialize`?"),
        (["-pass-pipeline=builtin.module(func.fnc(cse))"], "did you mean `func.func`?"),
        (["-canonicalize=topdown=1"], "did you mean `top-down`?"),
        (["-canonicalize=top-down=maybe"], "'maybe' is invalid value"),
        (["-canonicalize{top-down=1}"], "write `--canonicalize=top-down=1`"),
        ([FRONTEND + "=backend-legal-op=a"], "did you mean `backend-legal-ops`?"),
        ([FRONTEND + "=backend-legal-op=a", "--upstream"], "did you mean `backend-legal-ops`?"),
        ([FRONTEND + "=max-ops=many"], "must be an integer, not `many`"),
        (["-torch-legalize=target=tossa"], "did you mean `tosa`?"),
        ([f"-pass-pipeline=builtin.module(func.func({LINALG}))"], f"write `builtin.module({LINALG})`"),
        ([f"-pass-pipeline=builtin.module(func.func({LINALG}))", "--upstream"], f"write `builtin.module({LINALG})`"),
        ([f"-inline=op-pipelines=func.func({LINALG})"], "`inline` refuses the options"),
        (["-pass-pipeline=builtin.module(cse"], "expected `,` or `)` but found the end"),
        (["-mlir-print-ir-after=cs"], "did you mean `cse`?"),
        (["--time-limit=soon"], "must be a time"),
        (["-o"], "`-o` needs a value"),
        (["--rtol=1"], "no effect without `--check-numerics`"),
        (["--report", "missing.mlir"], "`--report` would overwrite an input"),
        (["other.mlir"], "`--output-dir` is needed"),
        (["--load-pass-plugin=missing.py"], "`missing.py` is not a file"),
        (["--load-pass-plugin=no_such_module"], "No module named 'no_such_module'"),
        (["--load-pass-plugin=libPasses.so"], "only Python plugins"),
        ([misbehaving("")[0], "-endless"], "`endless` contains itself"),
    ],
)
def test_a_wrong_command_line_is_refused_before_the_input_is_read(arguments, message):
    ran = torchopt("missing.mlir", *arguments)
    assert ran.status == 2 and message in ran.err and len(ran.err.splitlines()) == 1, ran.err


@pytest.mark.parametrize("target", ["linalg-on-tensors", "tosa", "stablehlo"])
def test_the_dumped_pipeline_gives_the_same_output(target):
    flags = [FRONTEND + "=backend-legal-ops=aten.gelu,aten.mish", f"-torch-backend-to-{target}-backend-pipeline"]
    ran = torchopt(*flags, "-dump-pass-pipeline", stdin=function("silu", "neg"))
    assert "torch-specialize{" in ran.err and "-pipeline" not in ran.err
    assert torchopt("-pass-pipeline", ran.err, stdin=function("silu", "neg")).out == ran.out != ""


def test_old_commands_run():
    old = "builtin.func(torch-refine-types),torch-verify-invariants-before-backend-lowering,convert-torch-to-tosa"
    text = function("relu").replace("-> !torch.vtensor<[2],f32>\n", "-> !torch.vtensor<[2],unk>\n")
    text = text.replace(
        "  return %v1",
        "  %v2 = torch.tensor_static_info_cast %v1 : !torch.vtensor<[2],unk> to !torch.vtensor<[2],f32>\n  return %v2",
    )
    ran = torchopt("-pass-pipeline", old, "-print-ir-after-all", stdin=text)
    assert "tosa.clamp" in ran.out and "IR Dump After" in ran.err and ran.err.count("no longer exists") == 2


def test_a_response_file_holds_flags():
    ran = torchopt("@" + write("flags.txt", "-pass-pipeline='func.func(convert-torch-to-tosa)' # to TOSA"), stdin=GOOD)
    assert "tosa.negate" in ran.out


def test_dumps_and_reports_cover_our_passes():
    flags = ["-mlir-print-ir-after-all", "-mlir-print-ir-after-change", "-mlir-timing", "-mlir-pass-statistics"]
    ran = torchopt("-torch-decompose", "-torch-check-contract", "-cse", *flags, stdin=function("silu"))
    assert re.findall(r"IR Dump After (\w+)", ran.err) == ["TorchDecompose"]
    assert re.search(r"TorchDecompose \(torch-decompose\)\n  \(S\) 1 ", ran.err)
    rows = re.findall(r"\d\.\d{4} \( *[\d.]+%\)  (\w+)", ran.err)
    assert rows == ["Parser", "TorchDecompose", "TorchCheckContract", "CSEPass", "Output", "Rest", "Total"]
    report = json.loads(torchopt("-cse", "-mlir-timing", "-mlir-output-format=json", stdin=GOOD).err)
    assert [row["name"] for row in report] == ["Parser", "CSEPass", "Output", "Rest", "Total"]


def test_a_library_pass_inside_another_pass_shows_in_dumps_and_timing():
    ran = torchopt(*misbehaving("use_stale"), "-mlir-print-ir-after=cse", "-mlir-timing", stdin=GOOD)
    assert "IR Dump After CSEPass" in ran.err and re.search(r"\)  Misbehave.*\n.*\)    CSEPass", ran.err)


def test_help_fits_two_screens():
    assert len(torchopt("--help").out.splitlines()) < 60 < len(torchopt("--help-hidden").out.splitlines())
    assert re.fullmatch(r"torchopt [\d.]+\ntorch-mlir \d+\n", torchopt("--version").out)


def test_an_installed_plugin_is_found():
    write("site/acme_ops.py", (PLUGINS / "custom_op.py").read_text())
    write("site/acme-1.0.dist-info/METADATA", "Name: acme\nVersion: 1.0\n")
    write("site/acme-1.0.dist-info/entry_points.txt", "[torchopt.plugins]\nacme = acme_ops\n")
    text = (
        function("acme.swiglu")
        .replace("-> !torch.vtensor<[2]", "-> !torch.vtensor<[1]")
        .replace("%v1 : !torch.vtensor<[2]", "%v1 : !torch.vtensor<[1]")
    )
    command = [sys.executable, TORCHOPT, write("in.mlir", text), FRONTEND]
    assert b"torch.aten.sigmoid" in subprocess.check_output(command, env={"PYTHONPATH": "site"})


def test_plugins_are_listed_and_cannot_take_a_name():
    listing = torchopt("--list-passes", "--load-pass-plugin", PLUGINS / "op_budget.py").out
    assert re.search(r"--op-budget +\[plugin\] Refuse functions.*\n +limit=1000 +The most", listing)
    for name in ("cse", "torch-specialize", LINALG):
        plugin = write("taken.py", f"from torchopt.api import Pass\nclass Taken(Pass, name={name!r}): pass")
        ran = torchopt("--load-pass-plugin", plugin)
        assert ran.status == 2 and f"`{name}`" in ran.err


def test_a_plugin_that_raises_is_located():
    ran = torchopt("--load-pass-plugin", write("broken.py", "\n1 / 0"))
    assert ran.status == 2 and re.search(r"ZeroDivisionError: .*broken.py, line 2", ran.err)


LOG = f"""$ torch-mlir-opt model.mlir -mlir-print-ir-after-all
// -----// IR Dump After Canonicalizer //----- //
{function("exp")}
model.mlir:3:8: error: it {{ failed
// -----// IR Dump After Lower Failed (lower) //----- //
{REFUSED}
Traceback (most recent call last):
  File "model.py", line 1, in <module>
"""


@pytest.mark.parametrize(
    ("text", "repair", "line"),
    [
        (REFUSED.encode("utf-8-sig"), "byte order mark", 3),
        (REFUSED.replace("\n", "\r\n").encode("utf-16"), "to UTF-8", 3),
        (REFUSED.encode("utf-16-be"), "to UTF-8", 3),
        (REFUSED.replace("  ", "\u00a0\u00a0"), "non-breaking", 3),
        (f"It fails:\n```sh\ntorch-mlir-opt a.mlir\n```\n```mlir\n{REFUSED}```\nWhy?", "Markdown fence", 8),
        (LOG, "last IR dump", 12),
        (f"```\n{LOG}```".replace("\n", "\r\n"), "fence; took the last IR dump", 13),
        (REFUSED.replace("func.func", "func"), "`func.func`", 3),
        (REFUSED + "func.func private @g(!torch.list<!torch.optional<!torch.vtensor<[2],f32>>>)", "container types", 3),
        (REFUSED.replace("\n}", " loc(#loc3)\n} loc(#loc)"), "`#loc`", 3),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_repair_is_announced_once_and_keeps_the_lines(text, repair, line):
    ran = torchopt(FRONTEND, "--no-repro", stdin=text)
    (warning,) = re.findall("warning: (.*)", ran.err)
    assert repair in warning and re.findall(r":(\d+):\d+: error: .*vendor.fused", ran.err) == [str(line)], ran.err


def test_a_repair_leaves_strings_and_valid_input_alone():
    kept = "func @x\u00a0#loc9 !torch.list<!torch.int>"
    ran = torchopt(stdin=f'func private\u00a0@f() attributes {{a.b = "{kept}"}}')
    assert kept.replace("\u00a0", "\\C2\\A0") in ran.out
    assert torchopt(stdin=f"// ``` func @x\n// -----// IR Dump After A\n{GOOD}".replace("\n", "\r\n")).err == ""


def test_json_has_one_object_for_each_error():
    text = function("vendor.a", "vendor.b").replace("f32>\n", 'f32> loc("net.py":7:1)\n', 1)
    first, second = map(json.loads, torchopt(FRONTEND, "--error-format=json", stdin=text).err.splitlines())
    assert (first["code"], first["location"]) == ("T0101", {"file": "<stdin>", "line": 2, "column": 9})
    assert first["origins"] == [{"file": "net.py", "line": 7, "column": 1}] and "backend-legal-ops" in first["help"]
    assert "vendor.b" in second["message"] and Path(second["reproducer"]).exists()


def test_the_python_line_is_shown_but_no_other_file():
    for name in ("net.py", "secret.txt"):
        write(name, "y = fused(x)\n")
        ran = torchopt(FRONTEND, stdin=function("vendor.a").replace("f32>\n", f'f32> loc("{name}":1:4)\n', 1))
        assert f"from {name}:1:4" in ran.err and ("y = fused(x)" in ran.err) == (name == "net.py")


def test_colour_is_on_request_and_the_input_cannot_bring_its_own():
    text = function("vendor.\\1B[2J").replace("f32>\n", "f32> // \x1b[2J\n", 1)
    plain, coloured = torchopt(FRONTEND, stdin=text).err, torchopt(FRONTEND, "--color", stdin=text).err
    assert "\x1b" not in plain and coloured != plain and re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain


def test_a_library_failure_gets_our_notes_and_never_blames_a_constant():
    ran = torchopt("-convert-torch-to-linalg", stdin=function("relu", type="!torch.tensor<[2],f32>"))
    assert re.search(r"error: failed to legalize(?s:.*)note: .* is a mutable tensor(?s:.*)help: run `torch-fu", ran.err)
    assert "note" not in torchopt("-convert-torch-to-linalg", "-mlir-disable-diagnostic-notes", stdin=REFUSED).err

    text = function("glu").replace("  %v1", "  %dim = torch.constant.int 0\n  %v1")
    text = text.replace(f"%v0 : {TENSOR}", f"%v0, %dim : {TENSOR}, !torch.int")
    ran = torchopt("--upstream", "-" + LINALG, stdin=text)
    assert ran.err.startswith("<stdin>:3:9: error: `torch.aten.glu` was not lowered"), ran.err
