"""Nothing crashes the command, and nothing is lost."""

import os
import pty
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import CRASHES_THE_LIBRARY, FRONTEND, GOOD, REFUSED, TORCHOPT, function, misbehaving, torchopt, write

from torchopt._driver.job import Job, Source, run_job
from torchopt._driver.process import child as process

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("crash", "crashed with SIGSEGV"),
        ("throw", "raised KeyError: 'no such thing'"),
        ("leave", "raised SystemExit"),
        ("vanish", "ended the process with status 0"),
        ("recurse", "raised RecursionError"),
        ("erase_used", "misused the IR: cannot erase torch.aten.relu: torch.aten.neg still uses its result"),
        ("use_stale", "misused the IR: this torch.aten.relu is stale"),
        ("break_types", "left invalid IR: 'torch.aten.relu' op operand #0"),
    ],
)
def test_a_pass_that_goes_wrong_is_named_and_the_output_file_stays(how, message):
    ran = torchopt(write("in.mlir", GOOD), "-cse", *misbehaving(how), "-torch-decompose", "-cse", "-o", "in.mlir")
    assert ran.status == 70
    assert re.match(r"in.mlir:\d+:\d+: error: the pass `misbehave` " + re.escape(message), ran.err), ran.err
    assert len(ran.err.splitlines()) < 12
    assert Path("in.mlir").read_text() == GOOD and sorted(os.listdir()) == ["in.mlir", "reproducers"]


def test_the_time_limit_names_the_pass():
    ran = torchopt(*misbehaving("hang"), "--time-limit=1500ms", stdin=GOOD)
    assert ran.status == 70 and "the pass `misbehave` exceeded the time limit of 1.5 s" in ran.err


def test_the_memory_limit_names_the_pass():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
    ran = torchopt(*misbehaving("hoard"), f"--memory-limit={resident + 100}M", stdin=GOOD)
    assert ran.status == 70 and "the pass `misbehave` exceeded the memory limit" in ran.err


def test_the_other_chunks_run_after_a_crash():
    text = "// -----\n".join([function("neg", name="a"), CRASHES_THE_LIBRARY, function("neg", name="c")])
    ran = torchopt("-split-input-file", "-torch-decompose-complex-ops", stdin=text)
    assert ran.status == 70 and "@a" in ran.out and "@c" in ran.out
    assert "<stdin>:5:9: error: the pass `torch-decompose-complex-ops` crashed with SIGSEGV" in ran.err


def test_what_a_pass_prints_stays_out_of_the_output():
    ran = torchopt(*misbehaving("chatter"), stdin=GOOD)
    assert ran.err == "hello from a pass\n" and ran.out == torchopt(stdin=GOOD).out


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_no_child_outlives_the_command(sent, status):
    command = [TORCHOPT, write("in.mlir", GOOD), *misbehaving("hang"), "-o", "in.mlir"]
    listens = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (background jobs ignore it)
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=listens) as running:
        children = running.stderr.readline().decode().split()
        running.send_signal(sent)
        assert running.wait() == status and running.stderr.read() == b""
    deadline = time.monotonic() + 30
    while any(map(is_running, children)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert Path("in.mlir").read_text() == GOOD and os.listdir() == ["in.mlir"]


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([TORCHOPT, write("in.mlir", GOOD)], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_output_goes_through_links_and_keeps_the_mode():
    Path(write("real.mlir", "old")).chmod(0o640)
    Path("link.mlir").symlink_to("real.mlir")
    assert torchopt("-o", "link.mlir", stdin=GOOD).status == 0
    assert Path("link.mlir").is_symlink() and Path("real.mlir").stat().st_mode & 0o777 == 0o640
    assert Path("real.mlir").read_text() == torchopt("-o", "/dev/stdout", stdin=GOOD).out


def test_output_goes_to_devices_and_pipes():
    assert torchopt("-o", os.devnull, stdin=GOOD) == (0, b"", "")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert torchopt("-o", "pipe", stdin=GOOD).status == 0 and b"torch.aten.relu" in os.read(reader, 4096)
    os.close(reader)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mlir"], "`missing.mlir`: No such file"),
        (["."], "`.`: Is a directory"),
        (["-o", "."], "`.`: Is a directory"),
        (["-o", "no/out.mlir"], "`no/out.mlir`: No such file"),
        (["-o", "/dev/full"], "`/dev/full`: No space left"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(arguments, message):
    ran = torchopt(*arguments, stdin=GOOD)
    assert ran.status == 1 and message in ran.err


@pytest.mark.parametrize(
    "text",
    [
        "module {" * 6000 + "}" * 6000,
        "module attributes {a.b = " + "[" * 200_000,
        "func.func private @f(!torch." + "list<" * 100_000 + "int" + ">" * 100_000 + ")",
        "module { // }}\n" * 50_000,
    ],
    ids=["modules", "arrays", "types", "hidden by comments"],
)
def test_deep_nesting_is_refused(text):
    ran = torchopt("-cse", stdin=text)
    assert ran.status == 1 and "brackets are nested more than 1000 deep" in ran.err and len(ran.err) < 1000


def test_nesting_below_the_limit_and_brackets_in_comments_are_accepted():
    assert torchopt("-torch-decompose", stdin="module {" * 990 + "}" * 990).status == 0
    assert torchopt(stdin=f"// {'(' * 5000}\n{GOOD}").status == 0


def test_truncated_and_binary_input_gets_a_short_located_error():
    bytecode = torchopt("-emit-bytecode", stdin=GOOD).stdout
    in_resource = GOOD + '{-# dialect_resources: { builtin: { w: "0x0100'
    for data in (
        GOOD[:90],
        in_resource,
        bytecode[:40],
        GOOD.encode("utf-16")[:91],
        b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 999,
        b"PK\3\4" + b"\0" * 99,
    ):
        ran = torchopt(stdin=data)
        assert ran.status == 1 and re.match(r"<stdin>:\d+:\d+: error: ", ran.err) and len(ran.err) < 600, ran.err


def test_ir_that_our_passes_cannot_take_is_refused():
    ran = torchopt(
        "-allow-unregistered-dialect", "-torch-decompose", stdin='"a.b"(%x) : (i1) -> ()\n%x = "a.c"() : () -> i1'
    )
    assert ran.status == 1 and "uses a value before its definition" in ran.err
    ran = torchopt("-no-implicit-module", FRONTEND, stdin=GOOD)
    assert ran.status == 1 and "'builtin.module' pass manager on 'func.func'" in ran.err


def test_jobs_work_where_there_is_no_fork(monkeypatch):
    expected = run_job(Job(Source("good.mlir", GOOD.encode()), "canonicalize")).output
    monkeypatch.setattr(process, "CAN_FORK", False)
    assert run_job(Job(Source("good.mlir", GOOD.encode()), "canonicalize")).output == expected != b""
    crash = run_job(
        Job(Source("bad.mlir", CRASHES_THE_LIBRARY.encode()), "torch-decompose-complex-ops", reproducing=None)
    )
    assert (crash.status, crash.crashed, crash.failed_pass) == (70, True, "torch-decompose-complex-ops")


@pytest.mark.parametrize("jobs", ["-j1", "-j3"])
def test_many_files_go_on_after_a_failure(jobs):
    inputs = {"a/x.mlir": GOOD, "b/x.mlir": function("tanh"), "refused.mlir": REFUSED}
    write("out/refused.mlir", "earlier")
    ran = torchopt(*map(write, inputs, inputs.values()), "missing.mlir", FRONTEND, "--output-dir=out", jobs)
    assert ran.status == 1 and "refused.mlir:3:9: error:" in ran.err
    assert ran.err.endswith("2 of 4 files compiled; 2 failed: refused.mlir, missing.mlir\n")
    assert Path("out/b/x.mlir").read_text() == torchopt("b/x.mlir", FRONTEND).out
    assert Path("out/refused.mlir").read_text() == "earlier" and sorted(os.listdir("out")) == ["a", "b", "refused.mlir"]


def test_a_terminal_gets_progress_and_colour():
    controller, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    command = [TORCHOPT, write("in.mlir", GOOD), *misbehaving("hang"), "--time-limit=3", "--no-repro"]
    assert subprocess.run(command, stderr=terminal, env=environment).returncode == 70
    os.close(terminal)
    shown = b""
    while b"T0003" not in shown:
        shown += os.read(controller, 1 << 16)
    os.close(controller)
    assert b"[1/1] running the pass `misbehave`" in shown and b"\x1b[1;31merror: " in shown


@pytest.mark.parametrize(
    ("flags", "unwanted"),
    [
        (["--help"], "torch torch_mlir numpy rich"),
        (["-canonicalize"], "torch numpy rich click inspect json torchopt._core.ir.graph"),
        ([FRONTEND, "-torch-backend-to-linalg-on-tensors-backend-pipeline"], "torch numpy rich click"),
    ],
)
def test_the_plain_path_imports_little(flags, unwanted):
    command = [sys.executable, "-X", "importtime", TORCHOPT, write("in.mlir", GOOD), *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    if sys.version_info >= (3, 14):
        imported.discard("inspect")  # the bindings import `logging`, which now brings it
    # The bindings try to import numpy, and find it masked.
    assert imported & {name + "._core" * (name == "numpy") for name in unwanted.split()} == set()
