"""With only library passes, `torchopt` must print what `torch-mlir-opt` prints, and fail when it fails."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from command import GOOD, REFUSED, function, torchopt, write

from torchopt._cli.flags import ALIASES, FLAGS
from torchopt._cli.flags import REFUSED as REFUSED_FLAGS
from torchopt._core.ir.bindings import ir, new_context
from torchopt._driver import request
from torchopt._driver.plan.library import library_entries
from torchopt._driver.reading.large_text import parse_in_parts

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PEER = str(Path(ir.__file__).with_name("_mlir_libs") / "torch-mlir-opt")

MODULE = (
    function("relu", "neg", "tanh")
    + function("exp", name="g").replace("func.func", "func.func private")
    + """
func.func @data() -> (!torch.vtensor<[4],si8>, !torch.vtensor<[3],si8>) {
  %unused = torch.constant.int 7
  %a = torch.vtensor.literal(dense_resource<blob> : tensor<4xsi8>) : !torch.vtensor<[4],si8> loc("weight"("net.py":3:1))
  %b = torch.vtensor.literal(dense<[1, 2, 3]> : tensor<3xsi8>) : !torch.vtensor<[3],si8> loc("-":9:9)
  return %a, %b : !torch.vtensor<[4],si8>, !torch.vtensor<[3],si8>
}
{-# dialect_resources: { builtin: { blob: "0x0100000001020304" } } #-}
"""
)
MUTABLE = function("relu", type="!torch.tensor<[2],f32>")
CHUNKS = f"{GOOD}// -----\nnot_an_op\n// -----\n\n  // -----\n// ----0\n{MUTABLE}// -----\n{MODULE}"
EXTERNAL = 'external_resources: { tool: { a: "x", b: true } }'
INPUTS = {
    "module": MODULE,
    "chunks": CHUNKS,
    "good": GOOD,
    "explicit": f"module @named attributes {{a.b = 1}} {{\n{GOOD}}}",
    "refused": REFUSED,
    "mutable": MUTABLE + MUTABLE.replace("@f", "@g"),
    "foreign": '"acme.op"() : () -> ()\n',
    "external": f"{GOOD}{{-# {EXTERNAL} #-}}\n",
    "both": MODULE.replace(" #-}", f", {EXTERNAL} #-}}"),
    "empty": "",
}
BACKENDS = [f"torch-backend-to-{target}-backend-pipeline" for target in ("linalg-on-tensors", "tosa", "stablehlo")]

SAME_OUTPUT = (
    """
module
empty
empty -split-input-file
module -cse -convert-torch-to-linalg -symbol-dce --canonicalize="top-down=false max-iterations=2"
module -pass-pipeline='builtin.module(func.func(canonicalize, cse), symbol-dce)'
module --pass-pipeline 'any(cse)'
module -pass-pipeline='builtin.module(convert-torch-to-linalg)'
module -pass-pipeline='builtin.module(cse)' -cse
module -canonicalize=no-such-option=1
good -convert-torch-to-tosa="require-full-tosa-conversion=false disabled-patterns=torch.aten.neg"
mutable -convert-torch-to-linalg
module -mlir-print-op-generic
module -mlir-print-op-generic=false -mlir-print-assume-verified
module -mlir-print-debuginfo
module -mlir-print-debuginfo -mlir-print-local-scope
module -mlir-print-debuginfo -mlir-pretty-debuginfo
module -mlir-use-nameloc-as-prefix
module -mlir-print-skip-regions
module -mlir-elide-elementsattrs-if-larger=2
module -mlir-elide-resource-strings-if-larger 4
module -emit-bytecode
module -emit-bytecode -emit-bytecode-version=1
module -emit-bytecode -emit-bytecode-version=99
module -emit-bytecode-version=1
module -cse -verify-each -mlir-disable-threading -mlir-timing -mlir-pass-statistics
module -cse -verify-each=false -o -
module -verify-roundtrip
foreign
foreign -allow-unregistered-dialect -verify-roundtrip
good -no-implicit-module -canonicalize -convert-torch-to-linalg -mlir-print-debuginfo
good -no-implicit-module -pass-pipeline='func.func(cse)' -verify-roundtrip
good -no-implicit-module -pass-pipeline='builtin.module(cse)'
explicit -no-implicit-module -cse
module -no-implicit-module
chunks -split-input-file -convert-torch-to-linalg -mlir-print-debuginfo
chunks -split-input-file -output-split-marker='// next'
chunks -split-input-file=not_an_op
external
both
good --show-dialects
refused --upstream -torchdynamo-export-to-torch-backend-pipeline
module --upstream -torchscript-module-to-torch-backend-pipeline=backend-legal-ops=aten.a,aten.b
good -torch-simplification-pipeline
""".strip().splitlines()
    + [f"good --upstream -torch-function-to-torch-backend-pipeline -{name}" for name in BACKENDS]
)

PASSES = "-pass-pipeline='builtin.module(func.func(cse,convert-torch-to-linalg),symbol-dce,func.func(cse))'"
SAME_LOG = f"""
module {PASSES} -dump-pass-pipeline
empty -dump-pass-pipeline
good --upstream -cse -convert-torch-to-scf -{BACKENDS[2]} -dump-pass-pipeline
module {PASSES} -mlir-print-ir-after-all
module {PASSES} -mlir-print-ir-before-all -mlir-print-debuginfo
module {PASSES} -mlir-print-ir-before=symbol-dce -mlir-print-ir-after=cse,symbol-dce
module {PASSES} -mlir-print-ir-after-all -mlir-print-ir-after-change -mlir-elide-elementsattrs-if-larger=2
module {PASSES} -mlir-print-ir-after=cse -mlir-print-ir-module-scope
module {PASSES} -mlir-print-ir-after-all -mlir-print-ir-after-failure
""".strip().splitlines()


def peer(*arguments, stdin=b""):
    ours_only = ("--upstream",)
    command = [PEER, *(word for word in arguments if word not in ours_only)]
    return subprocess.run(command, input=stdin, capture_output=True)


def both(line, *more):
    name, *flags = shlex.split(line)
    arguments = [write("in.mlir", INPUTS[name]), *flags, *more]
    ours, theirs = torchopt(*arguments), peer(*arguments)
    assert (ours.status == 0) == (theirs.returncode == 0), ours.err
    assert ours.stdout == theirs.stdout
    return ours, theirs


@pytest.mark.parametrize("line", SAME_OUTPUT)
def test_standard_output_and_success_agree(line):
    both(line)


@pytest.mark.parametrize("line", SAME_LOG)
def test_dumps_agree(line):
    ours, theirs = both(line, "-mlir-disable-threading")
    assert ours.err == theirs.stderr.decode()


def test_dumps_after_a_failure_agree():
    ours, theirs = both("mutable -convert-torch-to-linalg -mlir-print-ir-after-failure -mlir-disable-threading")
    dumps = re.compile(r"^// -----// IR Dump.*?^}", re.MULTILINE | re.DOTALL)
    assert dumps.findall(ours.err) == dumps.findall(theirs.stderr.decode()) != []


def test_the_tree_of_dumps_agrees():
    flags = [write("in.mlir", MODULE), *shlex.split(PASSES), "-mlir-print-ir-after-all", "-mlir-print-ir-before=cse"]
    torchopt(*flags, "-mlir-print-ir-tree-dir=ours")
    peer(*flags, "-mlir-print-ir-tree-dir=theirs", "-mlir-disable-threading")
    ours, theirs = ({p.relative_to(d): p.read_text() for p in Path(d).rglob("*.mlir")} for d in ("ours", "theirs"))
    assert ours == theirs != {}


@pytest.mark.parametrize("name", ["good", "module"])
def test_standard_input_and_bytecode_input_agree(name):
    text = INPUTS[name].encode()
    for data in (text, peer("-emit-bytecode", stdin=text).stdout):
        assert torchopt("-mlir-print-debuginfo", stdin=data).stdout == peer("-mlir-print-debuginfo", stdin=data).stdout


def test_the_environment_can_choose_upstream():
    flags = [write("in.mlir", GOOD), "-" + BACKENDS[1], "-dump-pass-pipeline"]
    assert torchopt(*flags, env={"TORCHOPT_UPSTREAM": "1"}).err == peer(*flags).stderr.decode()
    assert "torch-legalize" in torchopt(*flags, "--upstream=false", env={"TORCHOPT_UPSTREAM": "1"}).err


BAD = "func.func @f() { foo }"
REDEFINED = "func.func private @f() // {}\nfunc.func private @f() // expected-error {{{{redefinition}}}}"


@pytest.mark.parametrize(
    "text",
    [
        BAD + " // expected-error {{custom op 'foo'}}  ",
        BAD + " // expected-error {{custom}} trailing",
        BAD + " // expected-warning {{custom}}",
        BAD + " // expected-error {{other}}",
        BAD + " // expected-error-re {{custom {{[[:alpha:]]+}} 'foo' {{.*}}(tried}}",
        BAD + " // expected-error-re {{custom {{(}}}}",
        BAD + "\n// expected-error @-1 {{custom}}",
        BAD + "\n// expected-error@above {{custom}}",
        "// expected-error @+2 {{custom}}\n\n" + BAD,
        "// expected-error @below {{custom}}\n\n" + BAD,
        "// expected-error @below {{custom}}\n// expected-error @below {{foo}}\n" + BAD,
        '// expected-error @unknown {{terminator}}\n"func.func"() <{function_type = () -> (), sym_name = "f"}> '
        "({ ^bb0: }) : () -> () loc(unknown)",
        REDEFINED.format("expected-note {{existing symbol}}"),
        REDEFINED.format(""),
        "// expected-remark {{never}}\n" + GOOD,
        "func @old() { return }",
        INPUTS["mutable"].replace("  return", "  // expected-error @above {{failed to legalize}}\n  return"),
        f"{GOOD}// -----\n{BAD} // expected-error {{{{custom}}}}\n",
    ],
)
@pytest.mark.parametrize("mode", ["-verify-diagnostics", "-verify-diagnostics=only-expected"])
def test_expected_diagnostics_agree(text, mode, monkeypatch):
    monkeypatch.setitem(INPUTS, "expectations", text)
    both("expectations -split-input-file -convert-torch-to-linalg", mode)


def test_each_reads_the_reproducers_of_the_other():
    flags = [write("in.mlir", MODULE), "-symbol-dce", "-convert-torch-to-linalg"]
    expected = peer(*flags, "-mlir-generate-reproducer=theirs.mlir").stdout
    torchopt(*flags, "-mlir-generate-reproducer=ours.mlir")
    assert torchopt("theirs.mlir", "-run-reproducer").stdout == peer("ours.mlir", "-run-reproducer").stdout == expected

    flags = [write("in.mlir", MUTABLE), "-cse", "-convert-torch-to-linalg", "-mlir-disable-threading"]
    for local in ([], ["-mlir-pass-pipeline-local-reproducer"]):
        torchopt(*flags, *local, "-mlir-pass-pipeline-crash-reproducer=ours.mlir")
        peer(*flags, *local, "-mlir-pass-pipeline-crash-reproducer=theirs.mlir")
        assert b"failed to legalize" in peer("ours.mlir", "-run-reproducer").stderr
        assert "failed to legalize" in torchopt("theirs.mlir", "-run-reproducer").err


def test_every_flag_of_the_peer_is_taken_or_refused_and_is_in_the_docs():
    names = set(re.findall(r"^  --?([\w-]+)", peer("--help-hidden").stdout.decode(), re.MULTILINE))
    assert names - {*FLAGS, *ALIASES} == set(REFUSED_FLAGS)
    page = (Path(__file__).parents[3] / "docs" / "command-line.md").read_text()
    assert [name for name in sorted(names | set(FLAGS)) if not re.search(rf"`--?{name}[`= \[]", page)] == []
    ran = torchopt("-irdl-file=x")
    assert ran.status == 2 and "`--irdl-file` is not supported" in ran.err


def test_every_pass_of_the_peer_is_listed_with_its_options():
    listing = peer("--help").stdout.decode().partition("    Passes:")[2].partition("\n  --verify")[0]
    theirs = {}
    for indent, name in re.findall(r"^( +)--([\w-]*\w)", listing, re.MULTILINE):
        if len(indent) == 6:
            theirs[name] = []
        else:
            theirs[next(reversed(theirs))].append(name)
    ours = torchopt("--list-passes").out
    assert len(theirs) > 70
    for name, options in theirs.items():
        assert [option.name for option in library_entries()[name].options] == options
        assert f"  --{name} " in ours
    assert re.search(r"--torch-specialize +\[ours\]", ours) and re.search(r"--cse +\[library\]", ours)


@pytest.mark.parametrize(
    ("old", "new", "in_parts"),
    [
        ("", "", True),
        ("dense<[1, 2, 3]> : tensor<3xsi8>", "dense_resource<blob> : tensor<3xsi8>", False),
        ("constant.int 7", "constant.int 7 {a.b = [dense_resource<blob> : tensor<4xsi8>]}", False),
        ("0x0100000001", "0x0300000001", False),
        ("01020304", "0102030x", False),
    ],
    ids=["plain", "two types", "nested", "bad alignment", "bad digit"],
)
def test_large_resources_are_read_as_the_library_reads_them(old, new, in_parts, monkeypatch):
    text = MODULE.replace('01020304"', f'01020304{"AB" * 4096}", small: "0x01000000FF"').replace(old, new)
    context = new_context()
    assert (parse_in_parts(text.encode(), lambda part: ir.Module.parse(part, context)) is not None) == in_parts
    monkeypatch.setitem(INPUTS, "large", text)
    monkeypatch.setattr(request, "LARGE_BYTES", 1)
    both("large -mlir-print-debuginfo")
    both("large -emit-bytecode")
